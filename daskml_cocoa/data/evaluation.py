"""Computing several inputs together, so that their rows stay paired."""

import uuid
import warnings
from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from daskml_cocoa._typing import Array, Data
from daskml_cocoa.runtime.cluster.memory import SMALL_BYTES
from daskml_cocoa.runtime.cluster.session import Session, holds_futures

from ._dask import shuffles
from .convert import unmask
from .lazy.predictions import plain


def evaluate(session: Session, inputs: Sequence[Data], spill: bool = False) -> list[Array]:
    """Each input's chunks, as a 2-D object array of futures or values.

    All inputs are computed in one unoptimised graph. Optimising would fuse the tasks that they
    share into each of them, and so run those tasks once per input. It warns if shuffles may have
    left the inputs' rows in different orders. With `spill`, chunks that the workers have no room
    for go to their disks, unless they come from persisted data, which Dask holds anyway.
    """
    grids, graphs, shuffled = [], [], []
    lazy: list[tuple[Any, Any]] = []
    may_spill: set[Any] = set()
    for data in map(plain, inputs):
        if dask.is_dask_collection(data):
            delayed = shuffles.unoptimised(data)  # a list, or an array of them
            grid = np.fromiter(getattr(delayed, "flat", delayed), object).reshape(len(delayed), -1)
            graphs.append(grid[0, 0].dask)
            shuffled.append(shuffles.outputs(graphs[-1]))
            if spill and session.client and _may_outgrow_memory(data, graphs[-1]):
                may_spill.update(chunk.key for chunk in grid.flat)
            lazy += [(grid, index) for index in np.ndindex(grid.shape)]
        else:
            grid = np.empty((1, 1), object)
            grid[0, 0] = data
            shuffled.append({})
        grids.append(grid)
    if lazy:
        keys = [grid[index].key for grid, index in lazy]
        chunks = _evaluate_aligned(
            session, HighLevelGraph.merge(*graphs), keys, shuffled, may_spill
        )
        for (grid, index), chunk in zip(lazy, chunks, strict=True):
            grid[index] = chunk
    return grids


def collect(*inputs: Data) -> list[Data]:
    """The inputs in this process, with their rows paired as by `evaluate`. None stays None."""
    if not any(dask.is_dask_collection(data) for data in inputs):
        return list(inputs)
    with Session(limit_blas=False) as session:
        grids = iter(evaluate(session, [data for data in inputs if data is not None]))
        values = []
        for data in inputs:
            if data is None or not dask.is_dask_collection(data):
                values.append(None if data is None else next(grids)[0, 0])
                continue
            bands = [
                [np.asarray(unmask(chunk)) for chunk in session.fetch(list(band))]
                for band in next(grids)
            ]
            filled = [band for band in bands if len(band[0])] or bands  # empty ones guess a type
            values.append(np.concatenate([np.hstack(band) for band in filled]))
        return values


def _may_outgrow_memory(data: Data, graph: HighLevelGraph) -> bool:
    small = isinstance(data, da.Array) and data.nbytes < SMALL_BYTES  # an unknown size is NaN
    return not small and not holds_futures(graph)


def _evaluate_aligned(
    session: Session,
    graph: HighLevelGraph,
    keys: list[Any],
    shuffled: list[dict[str, list[Any]]],
    may_spill: set[Any],
) -> list[Any]:
    """Compute `keys`, and warn unless the shuffles of each input put its rows in one order.

    Arrays made from one frame each have a copy of its shuffles. The copies keep the order in which
    rows arrive, so they agree if they cut the rows into the same partitions. Sizes show that.
    """
    if not any(shuffled):
        return session.evaluate(graph, keys, may_spill)
    graph = shuffles.repeatable(graph)
    if all(each.keys() == shuffled[0].keys() for each in shuffled):
        return session.evaluate(graph, keys, may_spill)
    name = f"count-rows-{uuid.uuid4().hex}"
    parts = list({key for each in shuffled for keys in each.values() for key in keys})
    counts = {(name, i): Task((name, i), _height, TaskRef(key)) for i, key in enumerate(parts)}
    layers, needs = {**graph.layers, name: counts}, {**graph.dependencies, name: set(graph.layers)}
    results = session.evaluate(HighLevelGraph(layers, needs), [*keys, *counts], may_spill)
    size = dict(zip(parts, session.fetch(results[len(keys) :]), strict=True))
    cuts = [{tuple(size[key] for key in keys) for keys in each.values()} for each in shuffled]
    if any(cut != cuts[0] for cut in cuts):
        warnings.warn(
            "The rows of X may be paired with the wrong rows of y or of the weights, because they "
            f"do not come from the same shuffle. {shuffles.REMEDY}, or give them all as lazy "
            "columns of df, and not as arrays.",
            stacklevel=2,
        )
    return results[: len(keys)]


def _height(chunk: Any) -> tuple[int, ...]:
    return tuple(getattr(chunk, "shape", ())[:1])
