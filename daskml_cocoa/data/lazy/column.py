"""A dask array that is also a column of the lazy frame that it was made from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeGuard

import dask
import dask.array as da
import numpy as np

from daskml_cocoa._typing import Array, Data, Frame, Shaped
from daskml_cocoa.data._dask import shuffles

from .labels import Labels
from .source import Formula, Source

if TYPE_CHECKING:
    import pandas as pd

REMEDY = (
    "Dask does not keep one order of rows after a merge, shuffle, sort or set_index. Call "
    "`df = df.persist()` after that step, before you take columns from df"
)
OTHER_ORDER = (
    "These predictions cannot be paired with rows that are computed apart from them. "
    f"{REMEDY}, or keep predictions beside their rows with `df.assign(p=model.predict(X))`. If "
    "their order does not matter, call `compute()` on them."
)

SHUFFLED = "predict-shuffled"  # starts the name of predictions of a shuffled X


class ColumnArray(da.Array):
    """A dask array that stays beside its rows, and that scikit-learn can read.

    An array's graph is fixed, while Dask goes on rewriting that of a frame, and may give it other
    partitions or another shuffle. So Dask cannot pair a plain array with the frame. This one keeps
    its `Source`, from which it makes a column that is rewritten with the frame. `assign` gets that
    column by calling it, and the frame's operators through `intercept_arrays`.
    """

    shuffled: bool
    _strings: bool  # whether its objects, if it holds any, are strings
    _sources: dict[str, Source]  # under the array's name, which changes if it is written to

    @classmethod
    def of(cls, array: da.Array, source: Source | None, shuffled: bool, strings: bool) -> Self:
        self = cls(array.dask, array.name, array.chunks, meta=array)
        self.shuffled, self._strings = shuffled, strings
        self._sources = {array.name: source} if source else {}
        if source:
            from daskml_cocoa.data._dask import expressions

            expressions.intercept_arrays(as_operand, ufuncs_to=ColumnArray)
        return self

    @property
    def source(self) -> Source | None:
        return self._sources.get(self.name)

    def __call__(self, frame: Frame) -> Shaped:
        """These values as a column of `frame`, by position."""
        if not dask.is_dask_collection(frame):
            return self
        if self.ndim != 1:
            raise ValueError("A column has one dimension. Pick one, as in `predictions[:, 1]`.")
        return self._beside(frame)

    def _beside(self, frame: Frame, columns: "pd.Index | None" = None) -> Frame:
        import dask.dataframe as dd
        import pandas as pd

        from daskml_cocoa.data._dask import expressions, lineage

        source = self.source
        if not (source and lineage.same_partitions(frame, source.frame)):
            self.check_order()
            if shuffles.pending(frame) and not lineage.has_one_order(frame):
                raise ValueError(OTHER_ORDER)
            return dd.from_dask_array(plain(self), columns, frame.index)
        if self.ndim == 2:
            empty = pd.DataFrame(np.empty((0, self.shape[1]), self.dtype), columns=columns)
        else:
            text = self.dtype.kind == "U" or (self.dtype.kind == "O" and self._strings)
            empty = pd.Series([], dtype=pd.StringDtype("pyarrow") if text else self.dtype)
        function = _Column(source.formula)
        return expressions.column(frame, function, source.inputs, empty, self.shuffled)

    def _with_index(self) -> Frame | None:
        """After a shuffle, only the index tells which row is which, so results carry it."""
        source, dense = self.source, isinstance(self._meta, np.ndarray) and self.ndim <= 2
        return self._beside(source.frame) if source and self.shuffled and dense else None

    @property
    def expr(self) -> object:
        """What Dask computes in place of the array's graph, in one plan with any other frames."""
        if (column := self._with_index()) is None:
            raise AttributeError("expr")
        return column.expr

    def persist(self, **options: object) -> Shaped:
        column = self._with_index()
        return super().persist(**options) if column is None else column.persist(**options)

    def __dask_postpersist__(self) -> tuple[Callable[..., Shaped], tuple[object, ...]]:
        if (column := self._with_index()) is not None:
            return column.__dask_postpersist__()
        rebuild, args = super().__dask_postpersist__()
        return partial(_rebuild_shuffled, type(self), rebuild) if self.shuffled else rebuild, args

    def check_order(self) -> None:
        """Refuse to part with the index, unless the rows come in one order every time."""
        if self.shuffled and (source := self.source):
            from daskml_cocoa.data._dask import lineage

            if lineage.has_one_order(source.frame):
                return
        if self.shuffled:
            raise ValueError(OTHER_ORDER)

    def __array__(self, *args: object, **options: object) -> Array:
        self.check_order()  # scikit-learn's metrics would pair it with y, computed apart
        return plain(self).__array__(*args, **options)

    def __len__(self) -> int:
        """The number of rows, counted if need be, as for a lazy frame."""
        if not np.isnan(self.shape[0]):
            return int(self.shape[0])
        source = self.source
        return len(source.frame if source else plain(self).compute_chunk_sizes())

    def __iter__(self) -> Iterator[Shaped]:
        return iter(np.asarray(self)) if np.isnan(self.shape[0]) else super().__iter__()


def check_array_backend() -> None:
    """Lazy results are arrays made from a graph, which Dask's planned arrays cannot be."""
    if da.array_expr_enabled():
        raise ValueError(
            "A lazy result cannot be made with Dask's setting array.query-planning. Set it to "
            "False before dask.array is imported, such as with DASK_ARRAY__QUERY_PLANNING=False."
        )


def plain(value: Shaped) -> Any:
    """A column as an ordinary dask array, which refuses nothing. Any other value as it is."""
    return da.Array.copy(value) if isinstance(value, ColumnArray) else value


def source_of(data: Data) -> Source | None:
    """How the data follows from lazy frames, if it is one, or was predicted from one."""
    if isinstance(data, ColumnArray):
        return data.source
    return Source.of(data) if is_lazy_frame(data) else None


def shared_sources(inputs: Sequence[Data]) -> list[Source]:
    """The source of each input, if all come from the same partitions of a frame, or else none."""
    sources = [source for source in map(source_of, inputs) if source]
    if len(sources) != len(inputs) or not sources:
        return []
    from daskml_cocoa.data._dask import lineage

    return sources if lineage.same_partitions(*(each.frame for each in sources)) else []


@dataclass(frozen=True)
class _Column:
    formula: Formula

    def __call__(self, labels: "pd.Index", first: Frame, *others: object) -> Shaped:
        if not labels.equals(first.index) and Labels.of(labels).contradict(Labels.of(first.index)):
            raise ValueError(
                "These predictions were made from the frame's rows in another order. Take X from "
                "the frame after the step that reorders it."
            )
        return self.formula(first, *others)

    def __dask_tokenize__(self) -> object:
        return self.formula.result


def as_operand(values: da.Array, frame: Frame) -> Shaped:
    """What an operator of a lazy frame should get in place of a dask array."""
    if isinstance(values, ColumnArray) and not frame.ndim:  # as in `df.y.mean() - predictions`
        return values._beside(values.source.frame) if values.source else values
    if isinstance(values, ColumnArray):
        as_table = values.ndim == frame.ndim == 2 and values.shape[1] == len(frame.columns)
        return values._beside(frame, frame.columns) if as_table else values(frame)
    if values.ndim and any(str(name).startswith(SHUFFLED) for name in values.dask.layers):
        raise ValueError(OTHER_ORDER)  # a function of dask.array made it, and lost the source
    return values


def is_lazy_frame(value: Shaped) -> TypeGuard[Frame]:
    return hasattr(type(value), "to_dask_array") and value.ndim > 0


def _rebuild_shuffled(
    kind: type[ColumnArray], rebuild: Callable[..., da.Array], *args: object, **options: object
) -> Shaped:
    return kind.of(rebuild(*args, **options), None, shuffled=True, strings=False)
