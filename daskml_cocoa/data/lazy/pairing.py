"""Rows are paired by position, so several inputs must have theirs in one order.

Columns of one lazy frame do, because they are computed in one graph. Any other inputs are probed
while they are computed, and refused if a shuffle may have left them in different orders.

Beside a shuffled frame, a pandas object is put in order by its unique index, and a dask array made
from that frame is paired if its shuffle cuts the rows at the same places. Anything is paired by
position if the frame is sorted by keys without ties.
"""

import uuid
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

import dask  # noqa: F401  (a package before its modules: see `_lazy`)
import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from daskml_cocoa._typing import Array, Data, Frame, Shaped
from daskml_cocoa.data._dask import shuffles
from daskml_cocoa.data.convert import unmask
from daskml_cocoa.runtime.cluster.session import Session

from .column import REMEDY
from .labels import Labels, counts_rows
from .plan import Input, plan

if TYPE_CHECKING:
    import pandas as pd


class Paired(NamedTuple):
    chunks: list[object]  # the value of each key that was asked for, or a handle to it
    data: list[Data]  # each input; a pandas one may have been put in the order of the first
    heights: list[list[int]]  # of each input's bands, if they were probed


@dataclass(frozen=True)
class _Probe:
    """What one chunk shows about its rows."""

    n_rows: int
    labels: Labels | None = None
    index: Data | None = None
    only_value: float | None = None  # if all its rows have the same


def compute_paired(
    session: Session,
    inputs: Sequence[Input],
    keys: Sequence[Key],
    may_spill: Container[Key] = (),
    count: bool = False,
) -> Paired:
    """Compute `keys`, and raise unless the inputs' rows pair up. To `count` gives the heights."""
    graph = HighLevelGraph.merge(*(each.graph for each in inputs if each.graph is not None))
    graph, data = shuffles.repeatable(graph), [each.data for each in inputs]
    _check_sorting(inputs)
    doubts = _doubts(inputs)
    if not (count or doubts or _may_contradict(inputs)):
        return Paired(session.evaluate(graph, list(keys), may_spill), data, [])

    name = f"probe-{uuid.uuid4().hex}"
    fetch_index = any(_has_index(each) and each.graph is None for each in inputs) and bool(doubts)
    rows = [each.labelled or [band[0] for band in each.bands] for each in inputs]
    wanted = {key: fetch_index for own in rows for key in own}
    if doubts:
        more = [band[0] for each in inputs[1:] for band in each.bands]
        more += [key for each in inputs for parts in each.shuffles.values() for key in parts]
        wanted = dict.fromkeys(more, False) | wanted
    tasks = {
        (name, i): Task((name, i), _probe, TaskRef(key), with_index, bool(doubts))
        for i, (key, with_index) in enumerate(wanted.items())
    }
    layers, needs = {**graph.layers, name: tasks}, {**graph.dependencies, name: set(graph.layers)}
    results = session.evaluate(HighLevelGraph(layers, needs), [*keys, *tasks], may_spill)
    probed = dict(zip(wanted, session.fetch(results[len(keys) :]), strict=True))
    found = [
        [probed[key] for key in own] or [_probe(each.data, False, bool(doubts))]
        for each, own in zip(inputs, rows, strict=True)
    ]
    heights = [[probe.n_rows for probe in own] for own in found]

    for place in doubts:
        first, other = inputs[0], inputs[place]
        values = [probed[band[0]] for band in other.bands] or found[place]
        if sum(heights[0]) != sum(heights[place]) or _constant(values):
            continue  # the caller refuses other lengths, unless they are not meant for rows
        if _cuts(first, probed) != _cuts(other, probed):
            data[place] = _in_order_of(first, other, found[0], found[place])
            found[place] = []
    for (one, ours), (other, theirs) in combinations(zip(inputs, found, strict=True), 2):
        _compare_labels(one.name, ours, other.name, theirs)
    return Paired(results[: len(keys)], data, heights)


def side_by_side(
    names: Sequence[str], values: Sequence[Data], check_lengths: Callable[[list[int]], None]
) -> list[list[Delayed]]:
    """Bands with the chunks of every input, cut where those of the first lazy one are."""
    inputs = plan(names, values)
    if (bands := unprobed_bands(inputs, check_lengths)) is not None:
        return bands
    with Session(limit_blas=False) as session:
        _, values, heights = compute_paired(session, inputs, [], count=True)
    return _cut_alike(inputs, values, heights, check_lengths)


def unprobed_bands(
    inputs: Sequence[Input], check_lengths: Callable[[list[int]], None]
) -> list[list[Delayed]] | None:
    """What `side_by_side` gives, or None if it would have to compute the inputs to pair them."""
    if _same_rows(inputs):
        return _zipped([each.delayed for each in inputs])
    _check_sorting(inputs)
    heights = list(map(_known_heights, inputs))
    if not all(heights) or _doubts(inputs) or _may_contradict(inputs):
        return None
    return _cut_alike(inputs, [each.data for each in inputs], heights, check_lengths)


def _cut_alike(
    inputs: Sequence[Input],
    values: Sequence[Data],
    heights: list[list[int]],
    check_lengths: Callable[[list[int]], None],
) -> list[list[Delayed]]:
    check_lengths([sum(own) for own in heights])
    cuts = next(own for each, own in zip(inputs, heights, strict=True) if each.graph)
    return _zipped([_recut(*each, cuts) for each in zip(inputs, values, heights, strict=True)])


def _zipped(columns: list[list[list[Delayed]]]) -> list[list[Delayed]]:
    return [[chunk for band in bands for chunk in band] for bands in zip(*columns, strict=True)]


def _known_heights(each: Input) -> list[int]:
    if each.graph is None:
        return [len(each.data)]
    if not isinstance(each.data, da.Array):
        return list(vars(each.data).get("partition_lengths", ()))
    return [] if np.isnan(each.data.shape[0]) else list(each.data.chunks[0])


def _recut(each: Input, data: Shaped, heights: list[int], cuts: list[int]) -> list[list[Delayed]]:
    if each.graph is None:
        array = da.from_array(np.asarray(unmask(data)), -1, name=False)
    elif heights == cuts:
        return each.delayed
    else:
        name, needs = f"values-{uuid.uuid4().hex}", [each.delayed[0][0]]
        tasks = {
            (key := (name, i, *(0,) * (data.ndim - 1))): Task(key, _values, *map(TaskRef, band))
            for i, band in enumerate(each.bands)
        }
        width = len(data.columns) if hasattr(data, "columns") else data.shape[-1]
        graph = HighLevelGraph.from_collections(name, tasks, needs)
        array = da.Array(graph, name, (tuple(heights), (width,))[: data.ndim], float)
    chunks = array.rechunk((tuple(cuts), -1)[: array.ndim]).to_delayed(optimize_graph=False)
    return [[chunk] for chunk in chunks.flat]


def _values(*band: Shaped) -> Data:
    return np.hstack([np.asarray(unmask(chunk)) for chunk in band])


def _doubts(inputs: Sequence[Input]) -> list[int]:
    """The places of the inputs that do not come from the same shuffles as the first."""
    first = inputs[0].shuffles.keys()
    return [place for place, each in enumerate(inputs) if each.shuffles.keys() != first]


def _check_sorting(inputs: Sequence[Input]) -> None:
    """Refuse a frame that `from_pandas` sorted beside values that may be in its former order."""
    frames = [each for each in inputs if each.frame is not None]
    held = [each for each in inputs if _is_held(each) and not _has_index(each)]
    if not (frames and held):
        return
    from daskml_cocoa.data._dask import lineage

    if (table := lineage.sorted_table(frames[0].frame)) is None:
        return
    for each in held:
        if np.shape(each.data)[:1] == (len(table),) and not _follows(each.data, table):
            raise ValueError(
                f"dd.from_pandas sorted the rows of {frames[0].name} by their index, and "
                f"{each.name} has no index to show whether it is in the old order or the new. Pass "
                f"sort=False to from_pandas to keep the old order, or make {each.name} a column of "
                "the table first."
            )


def _is_held(each: Input) -> bool:
    """Whether it is in memory, even if `da.from_array` has cut it into chunks."""
    return each.graph is None or all(str(name).startswith("array-") for name in each.graph.layers)


def _follows(data: Data, table: Frame) -> bool:
    """Whether these values, or their first column, are all alike or are a column of the table."""
    if sp.issparse(getattr(data, "_meta", data)):
        return False
    import pandas as pd

    values = pd.Series(np.asarray(data).reshape(len(table), -1)[:, 0], table.index, object)
    return values.nunique(dropna=False) == 1 or any(
        all(values.iloc[:n].equals(column.iloc[:n].astype(object)) for n in (10, None))
        for _, column in table.items()
    )


def _has_index(each: Input) -> bool:
    if each.graph is None:
        return hasattr(each.data, "iloc") and not counts_rows(each.data.index)
    return each.frame is not None


def _same_rows(inputs: Sequence[Input]) -> bool:
    if any(each.frame is None for each in inputs):
        return False
    from daskml_cocoa.data._dask import lineage

    return lineage.same_rows(*(each.frame for each in inputs))


def _may_contradict(inputs: Sequence[Input]) -> bool:
    indexed = list(filter(_has_index, inputs))
    return len(indexed) > 1 and not _same_rows(indexed)


def _probe(chunk: Any, with_index: bool, with_value: bool) -> _Probe:
    shape = (len(chunk),) if isinstance(chunk, Sequence) else getattr(chunk, "shape", ())
    n_rows, value = shape[0] if shape else 0, None
    if with_value and n_rows and len(shape) == 1:
        values = np.asarray(chunk)
        if values.dtype.kind in "biuf" and (values == values[0]).all():
            value = values[0]
    if not hasattr(chunk, "iloc"):
        return _Probe(n_rows, only_value=value)
    return _Probe(n_rows, Labels.of(chunk.index), chunk.index if with_index else None, value)


def _constant(chunks: Sequence[_Probe]) -> bool:
    values = {chunk.only_value for chunk in chunks if chunk.n_rows}
    return len(values) <= 1 and None not in values


def _cuts(each: Input, probed: dict[Key, _Probe]) -> set[tuple[int, ...]]:
    """The sizes of the partitions that each of its shuffles gave.

    Arrays made from one frame each have a copy of its shuffles. The copies keep the order in which
    rows arrive, so they agree if they cut the rows into the same partitions.
    """
    return {tuple(probed[key].n_rows for key in keys) for keys in each.shuffles.values()}


def _in_order_of(first: Input, other: Input, ours: list[_Probe], theirs: list[_Probe]) -> Data:
    """The data of `other`, which no shuffle shared with `first` has put in the same order."""
    for lazy, held, probes in ((first, other, ours), (other, first, theirs)):
        if lazy.frame is not None and held.graph is None and _has_index(held):
            rows = _rows_by_label(lazy.frame, probes, held.data.index)
            if rows is not None and held is other:
                return held.data.iloc[rows]
            if rows is not None and (np.diff(rows) > 0).all():  # results follow the order of X
                return other.data
    frames = [each.frame for each in (first, other) if each.shuffles and each.frame is not None]
    if frames:
        from daskml_cocoa.data._dask import lineage

        if all(map(lineage.has_one_order, frames)):
            _compare_labels(first.name, ours, other.name, theirs)
            return other.data
    raise ValueError(
        f"The rows of {first.name} cannot be paired with those of {other.name}, because they do "
        f"not come from the same shuffle. {REMEDY}, or give both as lazy columns of df."
    )


def _rows_by_label(frame: Frame, chunks: Sequence[_Probe], index: "pd.Index") -> Array | None:
    """Where each row of a shuffled frame is in `index`, if the labels show that beyond doubt."""
    from daskml_cocoa.data._dask import lineage

    if not (index.is_unique and lineage.labels_follow_rows(frame)):
        return None
    rows = np.concatenate([index.get_indexer(chunk.index) for chunk in chunks])
    return rows if np.array_equal(np.sort(rows), np.arange(len(index))) else None


def _compare_labels(one: str, ours: list[_Probe], other: str, theirs: list[_Probe]) -> None:
    labels = [[chunk.labels for chunk in own if chunk.labels] for own in (ours, theirs)]
    if Labels.joined(labels[0]).contradict(Labels.joined(labels[1])):
        raise ValueError(
            f"The indexes of {one} and {other} show the same rows in two orders, but rows are "
            "paired by position. That happens if they were persisted or computed apart after a "
            "shuffle, or if dd.from_pandas sorted one of them. Take both from one DataFrame, after "
            "`df = df.persist()` if you persist. If the positions are right, drop the index with "
            "`reset_index(drop=True)`."
        )
