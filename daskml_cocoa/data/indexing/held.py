"""Chunks that were computed once, and stay on the workers, or here if there is no client."""

import uuid

import dask  # noqa: F401  (a package before its modules: see `_lazy`)
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.typing import Key

from daskml_cocoa._typing import Array, Shaped
from daskml_cocoa.data.lazy.rowwise import bands_of
from daskml_cocoa.runtime.cluster.session import Session, name_chunks

from .take import Chunks, in_order, positions, take


def held(session: Session, grid: Array, lengths: tuple[int, ...]) -> Chunks:
    """A 2-D grid of evaluated chunks, kept beyond the end of their session."""
    name = f"indexable-{uuid.uuid4().hex}"
    graph: dict[Key, object] = {}
    for index, chunk in np.ndenumerate(grid):
        graph |= session.keep(chunk, (name, *index))
    n_bands, n_across = grid.shape
    return Chunks(graph, [[(name, i, j) for j in range(n_across)] for i in range(n_bands)], lengths)


def take_rows(data: Shaped, lengths: tuple[int, ...], key: object) -> Chunks:
    """Some rows of a collection whose chunks have these lengths."""
    rows, bands = positions(key, sum(lengths)), bands_of(data, prune=False)
    keys = [[each.key for each in band] for band in bands]
    taken = take(Chunks(dict(bands[0][0].dask), keys, lengths), rows)
    if in_order(rows):
        return taken
    # Rows out of order cross the cluster, which should happen once, and not in every fit.
    graph = HighLevelGraph.from_collections(f"take-rows-{uuid.uuid4().hex}", taken.graph)
    with Session(limit_blas=False) as session:
        chunks = session.evaluate(graph, [key for band in taken.bands for key in band])
        grid = np.fromiter(chunks, object, len(chunks)).reshape(len(taken.bands), -1)
        name_chunks("the rows picked from an indexable", grid)
        session.apply([(np.shape, chunk) for chunk in chunks])  # waits, and takes their digests
        return held(session, grid, taken.lengths)
