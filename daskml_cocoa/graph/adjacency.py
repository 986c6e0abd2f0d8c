"""Opening an adjacency matrix as blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from daskml_cocoa._typing import Data
from daskml_cocoa.data import Dataset

MAX_VERTICES = 2**31 - 1
# Each further partition adds mirrors, and so messages: they are larger than other blocks.
PARTITION_BYTES = 128 << 20


@contextmanager
def opened(A: Data) -> Iterator[Dataset]:
    """Evaluate A once, and refuse it unless it is a square matrix of numbers."""
    with Dataset(A, raw=True) as data:
        if data.n_rows != data.n_features:
            raise ValueError(
                f"An adjacency matrix must be square, but this one has shape "
                f"{(data.n_rows, data.n_features)}. To build one from a list of edges, use "
                "graph.from_edges."
            )
        if data.schema.categories:
            raise ValueError("An adjacency matrix must hold numbers, not strings or categories.")
        if data.n_rows > MAX_VERTICES:
            raise ValueError(f"A graph may have {MAX_VERTICES:,} vertices at most.")
        yield data


def check_vertex(name: str, vertex: Any, n_vertices: int) -> int:
    if not isinstance(vertex, int | np.integer) or not 0 <= vertex < n_vertices:
        raise ValueError(
            f"{name} names {vertex!r}, which is not a vertex of this graph. Its vertices are the "
            f"integers from 0 to {n_vertices - 1}."
        )
    return int(vertex)
