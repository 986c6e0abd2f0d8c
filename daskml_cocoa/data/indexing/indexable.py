"""`indexable`, and the arrays that it returns."""

import uuid
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.task_spec import Alias
from sklearn.utils import check_consistent_length

from daskml_cocoa._typing import Array, Data
from daskml_cocoa.data import checks
from daskml_cocoa.data.evaluation import evaluate
from daskml_cocoa.data.lazy.rowwise import bands_of
from daskml_cocoa.runtime.cluster.session import Session, name_chunks

from .take import Chunks, in_order, positions, take


def indexable(*arrays: Data) -> list[Data]:
    """Make Dask collections fit for scikit-learn's splitters, searches and scorers.

    They are computed together, once, so that their rows line up even after a merge or a shuffle.
    The results stay on the workers, or in this process if there is no client.

    Parameters
    ----------
    *arrays : Dask DataFrames, Series or arrays, data in memory, or None
        All with the same number of rows, in any chunks.

    Returns
    -------
    list
        For each Dask input, a collection of its kind, with its names, types and categories. Its
        length is known, and rows can be picked by position. Any other input is returned as it is.

    Examples
    --------
    >>> import dask.dataframe as dd
    >>> from sklearn.model_selection import train_test_split
    >>> from daskml_cocoa import indexable
    >>> table = dd.from_dict({"town": ["Ayr", "Bath"] * 5, "y": range(10)}, npartitions=2)
    >>> X, y = indexable(table[["town"]], table.y)
    >>> X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=3)
    >>> X_train.shape, y_test.shape
    ((7, 1), (3,))
    """
    lazy = {place: data for place, data in enumerate(arrays) if dask.is_dask_collection(data)}
    for place, data in lazy.items():
        checks.check_collection(data, f"Argument {place + 1}")
        if data.ndim not in (1, 2):
            raise ValueError(f"Argument {place + 1} has {data.ndim} dimensions, not one or two.")
    results = list(arrays)
    if lazy:
        with Session(limit_blas=False) as session:
            grids = dict(zip(lazy, evaluate(session, list(lazy.values())), strict=True))
            for place, grid in grids.items():
                name_chunks(f"argument {place + 1} of indexable", grid)
            jobs = [(np.shape, chunk) for grid in grids.values() for chunk in grid.flat]
            shapes = iter(session.apply(jobs))
            for place, grid in grids.items():
                sizes = np.reshape([(*next(shapes), 1)[:2] for _ in grid.flat], (*grid.shape, 2))
                lengths = tuple(sizes[:, 0, 0].tolist())
                widths = tuple(sizes[np.argmax(lengths), :, 1].tolist())
                results[place] = _like(lazy[place], _held(session, grid, lengths), widths)
    check_consistent_length(*results)
    return results


def take_rows(data: Data, lengths: tuple[int, ...], key: Any) -> Data:
    """Some rows of a collection whose chunks have these lengths."""
    rows, bands = positions(key, sum(lengths)), bands_of(data, prune=False)
    chunks = Chunks(
        dict(bands[0][0].dask), [[each.key for each in band] for band in bands], lengths
    )
    widths = data.chunks[-1] if isinstance(data, da.Array) else ()
    taken = _like(data, take(chunks, rows), widths)
    # Rows out of order cross the cluster, which should happen once, and not in every fit.
    return taken if in_order(rows) else indexable(taken)[0]


def _held(session: Session, grid: Array, lengths: tuple[int, ...]) -> Chunks:
    name = f"indexable-{uuid.uuid4().hex}"
    graph: dict[Any, Any] = {}
    for index, chunk in np.ndenumerate(grid):
        graph |= session.keep(chunk, (name, *index))
    n_bands, n_across = grid.shape
    return Chunks(graph, [[(name, i, j) for j in range(n_across)] for i in range(n_bands)], lengths)


def _like(data: Data, chunks: Chunks, widths: tuple[int, ...]) -> Data:
    """The chunks as a collection of the same kind as `data`."""
    if not isinstance(data, da.Array):
        from .frames import indexable_frame

        return indexable_frame(data, chunks)
    name, graph = f"rows-{uuid.uuid4().hex}", dict(chunks.graph)
    for i, band in enumerate(chunks.bands):
        for j, key in enumerate(band):
            own = (name, i, j)[: 1 + data.ndim]
            graph[own] = Alias(own, key)
    return IndexableArray(graph, name, (chunks.lengths, widths)[: data.ndim], meta=data)


class IndexableArray(da.Array):
    """Dask's own way to pick rows works only on dense chunks."""

    def __getitem__(self, index: Any) -> Any:
        rows, *others = index if isinstance(index, tuple) and index else (index,)
        whole = all(
            each is Ellipsis or (isinstance(each, slice) and each == slice(None)) for each in others
        )
        if isinstance(rows, list | np.ndarray) and np.ndim(rows) == 1 and whole:
            return take_rows(self, self.chunks[0], rows)
        return super().__getitem__(index)

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexableArray, super().__reduce__()[1]
