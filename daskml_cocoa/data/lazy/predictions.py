"""The dask array that lazy prediction returns."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import dask
import dask.array as da
import numpy as np

from daskml_cocoa._typing import Array, Data
from daskml_cocoa.data._dask import shuffles

from .labels import Labels
from .source import Formula, Source

REMEDY = (
    "Dask does not keep one order of rows after a merge, shuffle, sort or set_index. Call "
    "`df = df.persist()` after that step, before you take columns from df"
)
_OTHER_ORDER = (
    "These predictions cannot be paired with rows that are computed apart from them. "
    f"{REMEDY}, or keep predictions beside their rows with `df.assign(p=model.predict(X))`. If "
    "their order does not matter, call `compute()` on them."
)

SHUFFLED = "predict-shuffled"  # starts the name of predictions of a shuffled X

_ELEMENT_WISE = (np.where, np.clip, np.round, np.isclose)
_PAIR_ROWS = (np.allclose, np.array_equal, np.average, np.corrcoef, np.cov, np.dot)
_STACK = (np.stack, np.column_stack, np.hstack, np.vstack)
_REDUCTIONS = ("all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "std", "sum", "var")
_REDUCE = {getattr(np, name): name for name in _REDUCTIONS} | {np.amax: "max", np.amin: "min"}


class Predictions(da.Array):
    """A dask array that is also a column of its frame, and that scikit-learn can read.

    An array's graph is fixed, while Dask goes on rewriting that of a frame, and may give it other
    partitions or another shuffle. So Dask cannot pair a plain array with the frame. This one keeps
    its `Source`, from which it makes a column that is rewritten with the frame. `assign` gets that
    column by calling it, and the frame's operators through `intercept_arrays`.
    """

    _shuffled: bool
    _strings: bool  # whether its objects, if it holds any, are strings
    _sources: dict[str, Source]  # under the array's name, which changes if it is written to

    @classmethod
    def of(cls, array: da.Array, source: Source | None, shuffled: bool, strings: bool) -> Self:
        self = cls(array.dask, array.name, array.chunks, meta=array)
        self._shuffled, self._strings = shuffled, strings
        self._sources = {array.name: source} if source else {}
        if source:
            from daskml_cocoa.data._dask import expressions

            expressions.intercept_arrays(_as_operand, ufuncs_to=Predictions)
        return self

    @property
    def source(self) -> Source | None:
        return self._sources.get(self.name)

    def __call__(self, frame: Data) -> Data:
        """These values as a column of `frame`, by position."""
        if not dask.is_dask_collection(frame):
            return self
        if self.ndim != 1:
            raise ValueError("A column has one dimension. Pick one, as in `predictions[:, 1]`.")
        return self._beside(frame)

    def _beside(self, frame: Data, columns: Data = None) -> Data:
        import dask.dataframe as dd
        import pandas as pd

        from daskml_cocoa.data._dask import expressions, lineage

        source = self.source
        if not (source and lineage.same_partitions(frame, source.frame)):
            self._check_order()
            if shuffles.pending(frame) and not lineage.has_one_order(frame):
                raise ValueError(_OTHER_ORDER)
            return dd.from_dask_array(plain(self), columns, frame.index)
        if self.ndim == 2:
            empty = pd.DataFrame(np.empty((0, self.shape[1]), self.dtype), columns=columns)
        else:
            text = self.dtype.kind == "U" or (self.dtype.kind == "O" and self._strings)
            empty = pd.Series([], dtype=pd.StringDtype("pyarrow") if text else self.dtype)
        function = _Column(source.formula)
        return expressions.column(frame, function, source.inputs, empty, self._shuffled)

    def _with_index(self) -> Data:
        """After a shuffle, only the index tells which row is which, so results carry it."""
        source, dense = self.source, isinstance(self._meta, np.ndarray) and self.ndim <= 2
        return self._beside(source.frame) if source and self._shuffled and dense else None

    @property
    def expr(self) -> object:
        """What Dask computes in place of the array's graph, in one plan with any other frames."""
        if (column := self._with_index()) is None:
            raise AttributeError("expr")
        return column.expr

    def persist(self, **options: object) -> Data:
        column = self._with_index()
        return super().persist(**options) if column is None else column.persist(**options)

    def __dask_postpersist__(self) -> tuple[Callable[..., Data], tuple[object, ...]]:
        if (column := self._with_index()) is not None:
            return column.__dask_postpersist__()
        rebuild, args = super().__dask_postpersist__()
        return partial(_rebuild_shuffled, rebuild) if self._shuffled else rebuild, args

    def _check_order(self) -> None:
        """Refuse to part with the index, unless the rows come in one order every time."""
        if self._shuffled and (source := self.source):
            from daskml_cocoa.data._dask import lineage

            if lineage.has_one_order(source.frame):
                return
        if self._shuffled:
            raise ValueError(_OTHER_ORDER)

    def __array__(self, *args: object, **options: object) -> Array:
        self._check_order()  # scikit-learn's metrics would pair it with y, computed apart
        return plain(self).__array__(*args, **options)

    def __len__(self) -> int:
        """The number of rows, counted if need be, as for a lazy frame."""
        if not np.isnan(self.shape[0]):
            return int(self.shape[0])
        source = self.source
        return len(source.frame if source else plain(self).compute_chunk_sizes())

    def __iter__(self) -> Iterator[Data]:
        return iter(np.asarray(self)) if np.isnan(self.shape[0]) else super().__iter__()

    def __getitem__(self, index: object) -> Data:
        rows, *columns = index if isinstance(index, tuple) and index else (index,)
        every_row = isinstance(rows, slice) and rows == slice(None)
        every_row |= rows is Ellipsis and len(columns) < self.ndim
        if np.ndim(rows) and not isinstance(rows, slice):
            _check_pairs([self, rows])
        by_row = every_row and not any(map(dask.is_dask_collection, columns))
        return self._derive(operator.getitem, (self, index), {}, by_row)

    def __matmul__(self, other: Data) -> Data:
        if self.ndim == 1:
            _check_pairs([self, other])
        by_row = self.ndim == 2 and not dask.is_dask_collection(other)
        return self._derive(operator.matmul, (self, other), {}, by_row)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Data, **kwargs: Data) -> Data:
        # Dask can neither write to NumPy's memory, nor cut it to chunks of unknown size.
        columns = [a for a in args if isinstance(a, np.ndarray) and a.ndim == self.ndim == 1]
        if _writes(kwargs) or (any(len(a) > 1 for a in columns) and np.isnan(self.size)):
            return _in_memory(getattr(ufunc, method), args, kwargs)
        if method == "__call__" and not ufunc.signature:
            return self._element_wise(ufunc, args, kwargs)
        return self._derive(getattr(ufunc, method), args, kwargs, by_row=False)

    def __array_function__(
        self, function: Callable[..., Data], types: Sequence[type], args: Data, kwargs: Data
    ) -> Data:
        if _writes(kwargs):
            return _in_memory(function, args, kwargs)
        if function is np.ravel and self.ndim == 1:
            return self
        if function in _REDUCE and args[0] is self:
            return getattr(self, _REDUCE[function])(*args[1:], **kwargs)
        if function in _ELEMENT_WISE and (function is not np.where or args[1:]):
            return self._element_wise(function, args, kwargs)
        if function in _STACK:
            _check_pairs(args[0])
        elif function in _PAIR_ROWS:
            _check_pairs([arg for arg in (*args, *kwargs.values()) if np.ndim(arg) >= self.ndim])
        types = [da.Array if kind is Predictions else kind for kind in types]
        return super().__array_function__(function, types, args, kwargs)

    def _elemwise(self, ufunc: np.ufunc, *args: Data, **kwargs: Data) -> Data:
        """What dask.array's ufuncs call, such as `da.exp`."""
        return ufunc(*args, **kwargs)

    def _element_wise(
        self, function: Callable[..., Data], args: Sequence[Data], kwargs: Mapping[str, Data]
    ) -> Data:
        operands = [*args, *kwargs.values()]
        if frames := [each for each in operands if _is_lazy_frame(each)]:
            if function in _ELEMENT_WISE:  # NumPy would compute each frame apart
                _check_pairs([each for each in operands if _ndim(each)])
                return self._derive(function, args, kwargs, by_row=False)
            columns = [_as_operand(a, frames[0]) if isinstance(a, Predictions) else a for a in args]
            if isinstance(function, np.ufunc) and shared_sources(list(filter(_is_lazy, columns))):
                import dask.dataframe as dd

                # Dask's own ufuncs would shuffle two columns of one frame by their index.
                return dd.map_partitions(function, *columns, align_dataframes=False, **kwargs)
            return function(*columns, **kwargs)
        ndim = max(map(_ndim, operands))
        rows = [each for each in operands if _ndim(each) == ndim and np.shape(each)[0] != 1]
        others = [each for each in operands if not any(each is one for one in rows)]
        fixed = not any(dask.is_dask_collection(each) and each.ndim for each in others)
        return self._derive(function, args, kwargs, by_row=_check_pairs(rows) and fixed)

    def _derive(
        self,
        function: Callable[..., Data],
        args: Sequence[Data],
        kwargs: Mapping[str, Data],
        by_row: bool,
    ) -> Data:
        """Apply a function lazily. If it reads each row apart, the link to the frame is kept."""
        result = function(*map(plain, args), **{key: plain(v) for key, v in kwargs.items()})
        source = None
        if by_row and self.source and isinstance(result, da.Array):
            options = {key: _as_source(value) for key, value in kwargs.items()}
            source = Source.applying(function, *map(_as_source, args), **options)
        shuffled = any(arg._shuffled for arg in (self, *args) if isinstance(arg, Predictions))

        def wrap(value: Data) -> Data:
            rows = isinstance(value, da.Array) and value.ndim
            return Predictions.of(value, source, shuffled, self._strings) if rows else value

        return tuple(map(wrap, result)) if isinstance(result, tuple) else wrap(result)


def plain(value: Data) -> Data:
    """Predictions as an ordinary dask array, which refuses nothing. Any other value as it is."""
    return da.Array.copy(value) if isinstance(value, Predictions) else value


def source_of(data: Data) -> Source | None:
    """How the data follows from lazy frames, if it is one, or was predicted from one."""
    if isinstance(data, Predictions):
        return data.source
    return Source.of(data) if _is_lazy_frame(data) else None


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

    def __call__(self, labels: Data, first: Data, *others: object) -> Data:
        if not labels.equals(first.index) and Labels.of(labels).contradict(Labels.of(first.index)):
            raise ValueError(
                "These predictions were made from the frame's rows in another order. Take X from "
                "the frame after the step that reorders it."
            )
        return self.formula(first, *others)

    def __dask_tokenize__(self) -> object:
        return self.formula.result


def _check_pairs(columns: Sequence[Data]) -> bool:
    """Refuse values whose rows may be in different orders. True if they have one frame's rows."""
    if shared_sources(columns) and all(isinstance(each, Predictions) for each in columns):
        return True
    if len({getattr(each, "name", None) if _is_lazy(each) else id(each) for each in columns}) > 1:
        for each in columns:
            if isinstance(each, Predictions):
                each._check_order()
            elif _is_lazy(each) and shuffles.pending(each):
                raise ValueError(_OTHER_ORDER)
    return False


def _writes(kwargs: Mapping[str, Data]) -> bool:
    out = kwargs.get("out")
    return any(isinstance(each, np.ndarray) for each in (out if type(out) is tuple else [out]))


def _in_memory(function: Callable[..., Data], args: Data, kwargs: Mapping[str, Data]) -> Data:
    values = [np.asarray(arg) if isinstance(arg, da.Array) else arg for arg in args]
    return function(*dask.compute(*values), **kwargs)


def _as_operand(values: da.Array, frame: Data) -> Data:
    """What an operator of a lazy frame should get in place of a dask array."""
    if isinstance(values, Predictions):
        as_table = values.ndim == frame.ndim == 2 and values.shape[1] == len(frame.columns)
        return values._beside(frame, frame.columns) if as_table else values(frame)
    if values.ndim and any(str(name).startswith(SHUFFLED) for name in values.dask.layers):
        raise ValueError(_OTHER_ORDER)  # a function of dask.array made it, and lost the source
    return values


def _as_source(operand: Data) -> Data:
    if isinstance(operand, Predictions):
        return operand.source
    if isinstance(operand, da.Array):  # one number, such as a mean
        return Source.constant(dask.delayed(np.asarray)(operand.to_delayed().item()))
    return operand


def _is_lazy(value: object) -> bool:
    return isinstance(value, da.Array) or _is_lazy_frame(value)


def _is_lazy_frame(value: object) -> bool:
    return hasattr(type(value), "to_dask_array") and bool(_ndim(value))


def _ndim(value: Data) -> int:
    return 0 if isinstance(value, type | np.dtype) else int(np.ndim(value))


def _rebuild_shuffled(rebuild: Callable[..., da.Array], *args: object, **options: object) -> Data:
    return Predictions.of(rebuild(*args, **options), None, shuffled=True, strings=False)


def _call_method(name: str, values: Data, *args: object, **kwargs: object) -> Data:
    return getattr(values, name)(*args, **kwargs)


def _element_wise(name: str) -> Callable[..., Data]:
    def method(self: Predictions, *args: Data, **kwargs: Data) -> Data:
        return self._element_wise(partial(_call_method, name), (self, *args), kwargs)

    return method


def _reduction(name: str) -> Callable[..., Data]:
    def method(self: Predictions, axis: Data = None, *args: Data, **kwargs: Data) -> Data:
        if axis is None or 0 in np.mod(axis, self.ndim).ravel():
            return _call_method(name, plain(self), axis, *args, **kwargs)
        by_row = not kwargs.keys() & {"split_every", "out"}
        return self._derive(partial(_call_method, name), (self, axis, *args), kwargs, by_row)

    return method


def _rearranging(name: str) -> Callable[..., Data]:
    def method(self: Predictions, *args: Data, **kwargs: Data) -> Data:
        result = self._derive(partial(_call_method, name), (self, *args), kwargs, by_row=False)
        return self if result.name == self.name else result

    return method


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_OPERATORS = ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert", *_ARITHMETIC)
for _name in (
    *("astype", "clip", "copy", "round"),
    *(f"__{name}__" for name in _OPERATORS),
    *(f"__r{name}__" for name in _ARITHMETIC),
):
    setattr(Predictions, _name, _element_wise(_name))
for _name in _REDUCTIONS:
    setattr(Predictions, _name, _reduction(_name))
for _name in ("flatten", "ravel", "rechunk", "reshape", "squeeze"):
    setattr(Predictions, _name, _rearranging(_name))
