"""Predictions as a step of a lazy frame's plan, which Dask then optimises with the rest."""

import uuid
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, cached_property, wraps
from typing import ClassVar

import dask  # noqa: F401  (a package before its modules: see `_lazy`)
import dask.array as da
import dask.dataframe as dd
import pandas as pd
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._collection import FrameBase
from dask.dataframe.dask_expr._expr import Elemwise, Expr, Tail, _DelayedExpr
from dask.dataframe.dask_expr.io.io import FromGraph
from dask.delayed import Delayed
from dask.typing import Key

from daskml_cocoa._typing import Shaped

from .lineage import Frame, origin, renumbering

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_OPERATORS = (*_ARITHMETIC, "and", "or", "xor")
_TAKE_A_COLUMN = (
    *(f"{side}{name}" for name in (*_ARITHMETIC, "div") for side in ("", "r")),
    *(f"__{side}{name}__" for name in _OPERATORS for side in ("", "r")),
    *(form.format(name) for name in _COMPARISONS for form in ("{}", "__{}__")),
    *("__getitem__", "assign", "where", "mask", "fillna", "corr", "cov", "groupby"),
)


def from_graph(like: Frame, graph: Mapping[Key, object], keys: list[Key]) -> Frame:
    """A frame or series with the columns of `like`. Dask's would hash the data for a name."""
    divisions, token = (None,) * (len(keys) + 1), uuid.uuid4().hex
    return new_collection(
        FromGraph(graph, like._meta, divisions, keys, "rows", _determ_token=token)
    )


def column(
    frame: Frame,
    function: Callable[..., Shaped],
    inputs: Sequence[Frame | Delayed],
    empty: pd.Series | pd.DataFrame,
    shuffled: bool,
) -> Frame:
    """A column for `frame`: `function` of each partition's index, and of those of the inputs."""
    steps = [DelayedValue(each) if isinstance(each, Delayed) else each.expr for each in inputs]
    whole = origin(frame) if shuffled else None
    numbered = renumbering(frame)
    return new_collection(Predict(frame.index.expr, function, empty, whole, numbered, *steps))


@cache
def intercept_arrays(convert: Callable[[da.Array, Frame], Shaped], ufuncs_to: type) -> None:
    """Have the operators of Dask's frames pass each operand that is a dask array to `convert`.

    They never defer to the other operand, and they pair any dask array by its fixed chunks. So
    `df.y - predictions` has no other way to reach the predictions' own code. NumPy's ufuncs are
    left to any operand of the type `ufuncs_to`.
    """

    def accepting(method: Callable[..., Shaped]) -> Callable[..., Shaped]:
        @wraps(method)
        def call(self: Frame, /, *args: object, **options: object) -> Shaped:
            def operand(value: object) -> object:
                return convert(value, self) if isinstance(value, da.Array) else value

            return method(self, *map(operand, args), **{k: operand(v) for k, v in options.items()})

        return call

    def deferring(method: Callable[..., Shaped]) -> Callable[..., Shaped]:
        @wraps(method)
        def call(*args: object, **options: object) -> Shaped:
            theirs = any(isinstance(arg, ufuncs_to) for arg in args)
            return NotImplemented if theirs else method(*args, **options)

        return call

    for owner in (dd.Series, dd.DataFrame):
        owner.__array_ufunc__ = deferring(owner.__array_ufunc__)
    for owner in (FrameBase, dd.Series, dd.DataFrame):
        for name in vars(owner).keys() & _TAKE_A_COLUMN:
            setattr(owner, name, accepting(getattr(owner, name)))


class Predict(Elemwise):
    """It is element-wise, so that `head` and `tail` cut it as they cut the frame.

    Dask copies a shuffle for each reader that can do with fewer of its columns or rows, and the
    copies may order rows differently. This step asks for all of `origin`, so there is only one.
    It asks for `numbered` likewise: a copy with a filter moved before it would get other labels.
    """

    _parameters: ClassVar = ["labels", "function", "empty", "origin", "numbered"]  # then inputs

    @staticmethod
    def operation(
        labels: pd.Index,
        function: Callable[..., Shaped],
        empty: pd.Series | pd.DataFrame,
        *more: Shaped,
    ) -> Shaped:
        values = function(labels, *more[2:])  # `origin` and `numbered` are only held
        if empty.ndim == 1:
            return pd.Series(values, labels, empty.dtype)
        return pd.DataFrame(values, labels, empty.columns)

    @cached_property
    def _meta(self) -> Shaped:
        return self.operand("empty").set_axis(self.labels._meta)

    def __dask_graph__(self) -> Mapping[Key, object]:
        """Dask 2025.12 asks this of any step from another package, before the plan is lowered."""
        return Expr.__dask_graph__(self.lower_completely())

    def _divisions(self) -> tuple[object, ...]:
        return tuple(self.labels.divisions)  # the other inputs may have another index

    @property
    def _projection_columns(self) -> list[Hashable]:
        return [name for step in self.dependencies()[1:] if step.ndim for name in step.columns]


class DelayedValue(_DelayedExpr):
    """A Delayed value for all partitions. Dask spares one from `head`, but not from `tail`."""

    def _simplify_up(self, parent: Expr, dependents: object) -> Expr | None:
        return self if isinstance(parent, Tail) else None
