"""Predictions as a step of a lazy frame's plan, which Dask then optimises with the rest.

Import it only once there is a lazy frame, because pandas is optional.
"""

import uuid
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import pandas as pd
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._expr import Blockwise, Elemwise, Tail, _DelayedExpr, are_co_aligned
from dask.dataframe.dask_expr.io.io import FromGraph

from daskml_cocoa._typing import Array, Data


def same_partitions(frame: Data, other: Data) -> bool:
    """Whether two frames come, partition by partition, from the same source or shuffle."""
    return bool(are_co_aligned(frame.expr, other.expr))


def from_graph(like: Data, graph: dict[Any, Any], keys: list[Any]) -> Data:
    """A frame or series with the columns of `like`. Dask's would hash the data for a name."""
    divisions, token = (None,) * (len(keys) + 1), uuid.uuid4().hex
    return new_collection(
        FromGraph(graph, like._meta, divisions, keys, "rows", _determ_token=token)
    )


def column(frame: Data, features: Data, function: Any, dtype: Any, shuffled: bool) -> Data:
    """A column for `frame`: the Delayed `function` of each partition of `features`, in a list."""
    origin = _origin(features.expr) if shuffled else None
    step = Predict(frame.index.expr, features.expr, DelayedFunction(function), dtype, origin)
    return new_collection(step)


class Predict(Elemwise):
    """It is element-wise, so that `head` and `tail` cut it as they cut the frame.

    Dask copies a shuffle for each reader that can do with fewer of its columns or rows, and the
    copies may order rows differently. This step asks for all of `origin`, so there is only one.
    """

    _parameters: ClassVar = ["labels", "features", "function", "result_type", "origin"]

    @staticmethod
    def operation(
        labels: Any, features: Any, function: Callable[[list[Any]], Array], *_: Any
    ) -> pd.Series:
        return pd.Series(function([features]), index=labels)

    @cached_property
    def _meta(self) -> pd.Series:
        return pd.Series([], index=self.labels._meta, dtype=self.result_type)

    def _divisions(self) -> Any:
        return self.labels.divisions  # the other inputs may have another index

    @property
    def _projection_columns(self) -> list[Any]:
        return [*self.features.columns, *([] if self.origin is None else self.origin.columns)]


class DelayedFunction(_DelayedExpr):
    """A Delayed value for all partitions. Dask spares one from `head`, but not from `tail`."""

    def _simplify_up(self, parent: Any, dependents: Any) -> Any:
        return self if isinstance(parent, Tail) else None


def _origin(step: Any) -> Any:
    """The last step that moved rows between partitions."""
    while isinstance(step, Blockwise) and (
        inputs := [each for each in step.dependencies() if each.ndim]
    ):
        step = max(inputs, key=lambda each: each.npartitions)
    return step
