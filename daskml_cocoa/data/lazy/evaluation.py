"""Computing several inputs together, so that their rows stay paired."""

import operator
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import dask
import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from daskml_cocoa._typing import Array, Data, Shaped
from daskml_cocoa.data import checks
from daskml_cocoa.data._dask.persisted import holds_futures
from daskml_cocoa.data.convert import unmask
from daskml_cocoa.runtime.cluster.memory import SMALL_BYTES
from daskml_cocoa.runtime.cluster.session import Session

from .pairing import compute_paired, unprobed_bands
from .plan import Input, plan

T = TypeVar("T")

_USUAL_NAMES = ("X", "y", "sample_weight")


def evaluate(
    session: Session, inputs: Sequence[Data], spill: bool = False, names: Sequence[str] = ()
) -> list[Array]:
    """Each input's chunks, as a 2-D object array of futures or values.

    It raises a ValueError if the inputs' rows may be in different orders. With `spill`, chunks that
    the workers have no room for go to their disks, unless they come from persisted data, which Dask
    holds anyway.
    """
    if not any(map(dask.is_dask_collection, inputs)):
        return [_grid([data], 1) for data in inputs]
    planned = plan(_named(names, len(inputs)), inputs)
    keys = [[key for band in each.bands for key in band] for each in planned]
    large = [spill and session.client and _may_outgrow_memory(each) for each in planned]
    may_spill = {key for own, flag in zip(keys, large, strict=True) if flag for key in own}
    found = compute_paired(session, planned, [key for own in keys for key in own], may_spill)
    chunks = iter(found.chunks)
    return [
        _grid([next(chunks) for _ in own] or [data], len(each.bands) or 1)
        for each, own, data in zip(planned, keys, found.data, strict=True)
    ]


def collect(*inputs: Data, names: Sequence[str] = ()) -> list[Shaped]:
    """The inputs in this process, with their rows paired as by `evaluate`. None stays None."""
    if not any(map(dask.is_dask_collection, inputs)):
        return list(inputs)
    given = {place: data for place, data in enumerate(inputs) if data is not None}
    names = _named(names, len(inputs))
    with Session(limit_blas=False) as session:
        grids = evaluate(session, list(given.values()), names=[names[place] for place in given])
        for place, grid in zip(given, grids, strict=True):
            lazy = dask.is_dask_collection(given[place])
            given[place] = _fetched(session, grid) if lazy else grid[0, 0]
    return [given.get(place) for place in range(len(inputs))]


def sum_by_band(function: Callable[..., T], inputs: Mapping[str, Shaped]) -> T | None:
    """The sum of `function` of the inputs' chunks, each of which is dropped once it has been read.

    It is None, and nothing is computed, unless all are lazy and their graphs show how rows pair up.
    """
    if not all(map(dask.is_dask_collection, inputs.values())):
        return None

    def check_lengths(lengths: list[int]) -> None:
        for name, length in zip(inputs, lengths, strict=True):
            checks.check_values([], name, lengths[0], length)

    values = list(map(_in_whole_rows, inputs.values()))
    if (bands := unprobed_bands(plan(list(inputs), values), check_lengths)) is None:
        return None
    name = f"summarise-{uuid.uuid4().hex}"
    shared = dask.delayed(function, name=f"function-{name}", traverse=False)  # sent only once
    tasks: dict[Key, Task] = {}

    def total(start: int, stop: int) -> TaskRef:
        """Over a fixed tree, so that the sum does not depend on where its parts are made."""
        key, middle = (name, start, stop), (start + stop) // 2
        if start == middle:
            chunks = (TaskRef(each.key) for each in (shared, *bands[start]))
            tasks[key] = Task(key, operator.call, *chunks)
        else:
            tasks[key] = Task(key, operator.add, total(start, middle), total(middle, stop))
        return TaskRef(key)

    whole = total(0, len(bands))
    with Session(limit_blas=False) as session:
        graph = HighLevelGraph.from_collections(name, tasks, [shared, *bands[0]])
        return session.compute(graph, whole.key)


def _in_whole_rows(values: Shaped) -> Shaped:
    if isinstance(values, da.Array) and values.npartitions > values.numblocks[0]:
        return da.rechunk(values, {1: -1})
    return values


def _named(names: Sequence[str], count: int) -> Sequence[str]:
    return names or [*_USUAL_NAMES, *["a further argument"] * count][:count]


def _grid(chunks: Sequence[object], n_bands: int) -> Array:
    return np.fromiter(chunks, object, len(chunks)).reshape(n_bands, -1)


def _fetched(session: Session, grid: Array) -> Array:
    bands = [[np.asarray(unmask(chunk)) for chunk in session.fetch(list(band))] for band in grid]
    filled = [band for band in bands if len(band[0])] or bands  # empty ones guess a type
    return np.concatenate([np.hstack(band) for band in filled])


def _may_outgrow_memory(each: Input) -> bool:
    small = isinstance(each.data, da.Array) and each.data.nbytes < SMALL_BYTES  # unknown is NaN
    return each.graph is not None and not small and not holds_futures(each.graph)
