"""Dask's shuffles, which decide the order of rows after a merge, a sort or `set_index`.

Dask optimises each collection apart, so two columns of one frame may each run a shuffle of their
own. We know them by the private names of their tasks.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import TypeAlias

import dask
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph, Layer
from dask.task_spec import Task
from dask.typing import Key

from daskml_cocoa._typing import Array, Frame, Lazy

_PartitionKey: TypeAlias = tuple[str, int]

_OUTPUT = re.compile(r"(stage-\d+-)?((disk|p2p|task|simple)shuffle|hashjoinp2p|broadcastjoin)-")
_DISK_WRITE = "shuffle-partition-"


def unoptimised(data: Lazy) -> Array | list[Delayed]:
    """The collection's chunks as Delayed values, with the tasks that it shares left as they are."""
    try:
        return data.to_delayed(optimize_graph=False)
    except AssertionError:
        # To plan a sort, Dask samples its column. If it fuses Parquet files for that, it may leave
        # fewer partitions than an earlier `repartition` was going to reduce them to.
        with dask.config.set({"optimization.tune.active": False}):
            return data.to_delayed(optimize_graph=False)


def outputs(graph: HighLevelGraph, frame: Frame | None = None) -> dict[str, list[Key]]:
    """The keys of the partitions that each shuffle yet to run will give, by the shuffle's name.

    Given the `frame` whose graph it is, those that cannot affect its order are left out.
    """
    tasks = [each for layer in graph.layers.values() for each in _tasks(layer)]
    names = {name for name in {key[0] for key, _ in tasks} if _OUTPUT.match(name)}
    names |= {key[0] for key, task in tasks if _joins_to_one(key, task)}
    if names and frame is not None:
        from .lineage import steps_behind_scalars

        harmless = tuple(map(str, steps_behind_scalars(frame)))
        names = {name for name in names if not name.endswith(harmless)}
    found = defaultdict(set)
    for key, _ in tasks:
        if key[0] in names:
            found[key[0]].add(key)
    return {name: sorted(keys) for name, keys in found.items()}


def pending(data: Lazy) -> bool:
    """Whether computing this collection would run a shuffle."""
    if hasattr(data, "to_dask_array"):
        return bool(outputs(unoptimised(data)[0].dask, data))
    return bool(outputs(data.dask))


def repeatable(graph: HighLevelGraph) -> HighLevelGraph:
    """The graph, with each shuffle on disk keeping rows in the order of their partitions.

    The other kinds do so already. This kind appends each partition as its thread gets there.
    """
    layers = dict(graph.layers)
    for name, layer in graph.layers.items():
        writes = {
            key: (_after, (key[0], key[1] - 1), *task)
            for key, task in _tasks(layer)
            if key[0].startswith(_DISK_WRITE)
            and key[1]
            and isinstance(task, tuple)
            and task[0] is not _after
        }
        if writes:
            layers[name] = {**layer, **writes}
    return HighLevelGraph(layers, graph.dependencies)


def _tasks(layer: Layer) -> Iterator[tuple[_PartitionKey, object]]:
    if not layer.is_materialized():  # a frame's tasks always are
        return
    for key, task in layer.items():
        # A persisted partition keeps its key, but is a value or a future.
        if isinstance(key, tuple) and isinstance(key[0], str) and isinstance(task, tuple | Task):
            yield key, task


def _joins_to_one(key: _PartitionKey, task: object) -> bool:
    """Whether this is the second partition of an inner merge whose left side has only one.

    That sorts each partition of the right side by the left, so the order depends on where Dask
    cuts the right side. The merge may have been fused into a task that holds a graph.
    """
    if key[1:2] != (1,) or not isinstance(task, Task) or not task.args:
        return False
    if isinstance(task.args[0], dict):
        return any(_joins_to_one(k, t) for k, t in task.args[0].items() if isinstance(k, tuple))
    merges = str(key[0]).startswith("blockwisemerge-") and task.kwargs.get("how") == "inner"
    return merges and task.args[0].key[1] == 0


def _after(_previous: None, write: Callable[..., None], *args: object) -> None:
    write(*args)
