"""`indexable`, which computes its arguments together and keeps them."""

import dask
import dask.array as da
import numpy as np
from sklearn.utils import check_consistent_length

from daskml_cocoa._typing import Array, Data, Lazy
from daskml_cocoa.data import checks
from daskml_cocoa.data.lazy.evaluation import evaluate
from daskml_cocoa.runtime.cluster.session import Session, name_chunks

from .arrays import IndexableArray  # pickles of release 0.3 look for it in this module
from .held import held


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
        length is known, and rows can be picked by position. Any other input is returned as it is,
        unless its index shows how to put it in the order of a shuffled frame.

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
    lazy: dict[int, Lazy] = {
        place: data for place, data in enumerate(arrays) if dask.is_dask_collection(data)
    }
    for place, data in lazy.items():
        checks.check_collection(data, f"Argument {place + 1}")
        if data.ndim not in (1, 2):
            raise ValueError(f"Argument {place + 1} has {data.ndim} dimensions, not one or two.")
    results = list(arrays)
    if lazy:
        given = {place: data for place, data in enumerate(arrays) if data is not None}
        names = {place: f"argument {place + 1} of indexable" for place in given}
        with Session(limit_blas=False) as session:
            found = evaluate(session, list(given.values()), names=list(names.values()))
            grids = dict(zip(given, found, strict=True))
            for place, grid in grids.items():
                name_chunks(names[place], grid)
            jobs = [(np.shape, chunk) for place in lazy for chunk in grids[place].flat]
            shapes = iter(session.apply(jobs))
            for place, grid in grids.items():
                if place in lazy:
                    sizes = np.array([(*next(shapes), 1)[:2] for _ in grid.flat])
                    results[place] = _like(lazy[place], session, grid, sizes)
                else:
                    results[place] = grid[0, 0]
    check_consistent_length(*results)
    return results


def _like(data: Data, session: Session, grid: Array, sizes: Array) -> Data:
    """Chunks of these heights and widths, as a collection of the same kind as `data`."""
    heights, widths = np.moveaxis(sizes.reshape(*grid.shape, 2), -1, 0)
    chunks = held(session, grid, tuple(heights[:, 0].tolist()))
    if isinstance(data, da.Array):
        return IndexableArray.of(data, chunks, tuple(widths[heights[:, 0].argmax()].tolist()))
    from .frames import indexable_frame

    return indexable_frame(data, chunks)
