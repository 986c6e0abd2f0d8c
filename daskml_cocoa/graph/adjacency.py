"""Opening an adjacency matrix as blocks."""

from collections.abc import Iterator
from contextlib import contextmanager

import dask  # noqa: F401  (a package before its modules: see `_lazy`)
import numpy as np
from dask.base import is_dask_collection

from daskml_cocoa._typing import Data
from daskml_cocoa.data import Dataset

from . import repeats

MAX_VERTICES = 2**31 - 1
# Each further partition adds mirrors, and so messages: they are larger than other blocks.
PARTITION_BYTES = 128 << 20


@contextmanager
def opened(A: Data, additive: bool = True) -> Iterator[Dataset]:
    """Evaluate A once, and refuse it unless it is a square matrix of numbers.

    If two edges side by side do not act as one of their `additive` weight, repeats are refused too.
    """
    if not additive and repeats.has_repeats(A):
        raise ValueError(repeats.REFUSAL)
    with Dataset(A, raw=True) as data:
        if data.n_rows != data.n_features:
            raise ValueError(
                f"An adjacency matrix must be square, but this one has shape "
                f"{(data.n_rows, data.n_features)}. To build one from a list of edges, use "
                "graph.from_edges."
            )
        if not data.schema.is_numeric:
            raise ValueError("An adjacency matrix must hold numbers, not strings or categories.")
        if data.infinite:
            raise ValueError("The adjacency matrix contains infinity. Leave those edges out.")
        if data.n_rows > MAX_VERTICES:
            raise ValueError(f"A graph may have {MAX_VERTICES:,} vertices at most.")
        if not additive and is_dask_collection(A) and any(data.map_chunks(repeats.has_repeats)):
            raise ValueError(repeats.REFUSAL)
        yield data


def check_vertex(name: str, vertex: object, n_vertices: int) -> int:
    if not isinstance(vertex, int | np.integer) or not 0 <= vertex < n_vertices:
        raise ValueError(
            f"{name} names {vertex!r}, which is not a vertex of this graph. Its vertices are the "
            f"integers from 0 to {n_vertices - 1}."
        )
    return int(vertex)
