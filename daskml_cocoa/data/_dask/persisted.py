"""Collections that are persisted on a cluster."""

import dask  # noqa: F401  (a package before its modules: see `_lazy`)
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import TaskRef


def holds_futures(graph: HighLevelGraph) -> bool:
    """A future is the one kind of reference that stands in a graph for a task."""
    layers = (layer for layer in graph.layers.values() if layer.is_materialized())
    return any(isinstance(task, TaskRef) for layer in layers for task in layer.values())
