"""The dask array that lazy prediction returns."""

import operator
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from daskml_cocoa._typing import Frame, Shaped
from daskml_cocoa.data._dask import shuffles

from .column import OTHER_ORDER, ColumnArray, as_operand, is_lazy_frame, plain, shared_sources
from .source import Source

_ELEMENT_WISE = (np.where, np.clip, np.round, np.isclose)
_LOOK_UP = (np.digitize, np.isin)  # element-wise in their first argument
_PAIR_ROWS = (np.allclose, np.array_equal, np.average, np.corrcoef, np.cov, np.dot)
_STACK = (np.stack, np.column_stack, np.hstack, np.vstack)
_REDUCTIONS = ("all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "std", "sum", "var")
_REDUCE = {getattr(np, name): name for name in _REDUCTIONS} | {np.amax: "max", np.amin: "min"}


class Predictions(ColumnArray):
    """Whatever reads each row apart gives a column again. What would mispair rows is refused."""

    def __getitem__(self, index: object) -> Shaped:
        rows, *columns = index if isinstance(index, tuple) and index else (index,)
        every_row = isinstance(rows, slice) and rows == slice(None)
        every_row |= rows is Ellipsis and len(columns) < self.ndim
        if _ndim(rows):
            _check_pairs([self, rows])
        by_row = every_row and not any(map(dask.is_dask_collection, columns))
        return self._derive(operator.getitem, (self, index), {}, by_row)

    def __matmul__(self, other: Shaped) -> Shaped:
        if self.ndim == 1:
            _check_pairs([self, other])
        by_row = self.ndim == 2 and not dask.is_dask_collection(other)
        return self._derive(operator.matmul, (self, other), {}, by_row)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object
    ) -> object:
        # Dask can neither write to NumPy's memory, nor cut it to chunks of unknown size.
        columns = [a for a in args if isinstance(a, np.ndarray) and a.ndim == self.ndim == 1]
        if _writes(kwargs) or (any(len(a) > 1 for a in columns) and np.isnan(self.size)):
            return _in_memory(getattr(ufunc, method), args, kwargs)
        if method == "__call__" and not ufunc.signature:
            return self._element_wise(ufunc, args, kwargs)
        return self._derive(getattr(ufunc, method), args, kwargs, by_row=False)

    def __array_function__(
        self,
        function: Callable[..., object],
        types: Sequence[type],
        args: Any,
        kwargs: Mapping[str, Any],
    ) -> object:
        if _writes(kwargs):
            return _in_memory(function, args, kwargs)
        if function is np.ravel and self.ndim == 1:
            return self
        if function in _REDUCE and args[0] is self:
            return getattr(self, _REDUCE[function])(*args[1:], **kwargs)
        if function is np.where and not args[1:]:  # positions, which scikit-learn iterates over
            return self._derive(function, args, kwargs, by_row=False)
        if function in _ELEMENT_WISE:
            return self._element_wise(function, args, kwargs)
        if function in _LOOK_UP and args[0] is self and not any(map(_is_lazy, args[1:])):
            return self._derive(function, args, kwargs, by_row=True)
        if function in _STACK:
            _check_pairs(args[0])
        elif function in _PAIR_ROWS:
            _check_pairs([arg for arg in (*args, *kwargs.values()) if np.ndim(arg) >= self.ndim])
        types = [da.Array if kind is Predictions else kind for kind in types]
        return super().__array_function__(function, types, args, kwargs)

    def _elemwise(self, ufunc: np.ufunc, *args: object, **kwargs: object) -> object:
        """What dask.array's ufuncs call, such as `da.exp`."""
        return ufunc(*args, **kwargs)

    def _element_wise(
        self, function: Callable[..., object], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> object:
        frames = [each for each in args if is_lazy_frame(each)]
        if frames and function not in _ELEMENT_WISE:  # pandas would give a Series too
            return _as_series(function, frames[0], args, kwargs)
        args = [self._as_array(each) for each in args]
        operands = [*args, *kwargs.values()]
        ndim = max(map(_ndim, operands))
        rows = [each for each in operands if _ndim(each) == ndim and np.shape(each)[0] != 1]
        others = [each for each in operands if not any(each is one for one in rows)]
        fixed = not any(dask.is_dask_collection(each) and each.ndim for each in others)
        return self._derive(function, args, kwargs, by_row=_check_pairs(rows) and fixed)

    def _as_array(self, operand: Any) -> Shaped:
        """A lazy column or number as a dask array, since NumPy would compute it apart."""
        if not hasattr(type(operand), "to_dask_array"):
            return operand
        if not operand.ndim:
            return da.from_delayed(operand.to_delayed(), (), operand.dtype)
        if not shared_sources([self, operand]):
            return operand.to_dask_array()
        from dask.dataframe.utils import make_meta

        name, source = f"values-{uuid.uuid4().hex}", Source.applying(np.asarray, Source.of(operand))
        graph = shuffles.repeatable(source.graph(name, operand.ndim)[0])
        chunks = (self.chunks[0], (len(operand.columns),)) if operand.ndim == 2 else self.chunks[:1]
        array = da.Array(graph, name, chunks, meta=np.asarray(make_meta(operand)))
        return Predictions.of(array, source, self.shuffled, strings=False)

    def _derive(
        self,
        function: Callable[..., object],
        args: Sequence[Any],
        kwargs: Mapping[str, object],
        by_row: bool,
    ) -> da.Array:
        """Apply a function lazily. If it reads each row apart, the link to the frame is kept."""
        result = function(*map(plain, args), **{key: plain(v) for key, v in kwargs.items()})
        source = None
        if by_row and self.source and isinstance(result, da.Array):
            options = {key: _as_source(value) for key, value in kwargs.items()}
            source = Source.applying(function, *map(_as_source, args), **options)
        shuffled = any(arg.shuffled for arg in (self, *args) if isinstance(arg, Predictions))

        def wrap(value: Any) -> object:
            rows = isinstance(value, da.Array) and value.ndim
            return Predictions.of(value, source, shuffled, self._strings) if rows else value

        return tuple(map(wrap, result)) if isinstance(result, tuple) else wrap(result)


def _check_pairs(columns: Sequence[Shaped]) -> bool:
    """Refuse values whose rows may be in different orders. True if they have one frame's rows."""
    if shared_sources(columns) and all(isinstance(each, Predictions) for each in columns):
        return True
    if len({getattr(each, "name", None) if _is_lazy(each) else id(each) for each in columns}) > 1:
        for each in columns:
            if isinstance(each, Predictions):
                each.check_order()
            elif _is_lazy(each) and shuffles.pending(each):
                raise ValueError(OTHER_ORDER)
    return False


def _as_series(
    function: Callable[..., object], frame: Frame, args: Sequence[Any], kwargs: Mapping[str, object]
) -> Frame:
    import dask.dataframe as dd

    columns = [as_operand(each, frame) if isinstance(each, Predictions) else each for each in args]
    if isinstance(function, np.ufunc) and shared_sources(list(filter(_is_lazy, columns))):
        # Dask's own ufuncs would shuffle two columns of one frame by their index.
        return dd.map_partitions(function, *columns, align_dataframes=False, **kwargs)
    return function(*columns, **kwargs)


def _writes(kwargs: Mapping[str, object]) -> bool:
    out = kwargs.get("out")
    return any(isinstance(each, np.ndarray) for each in (out if type(out) is tuple else [out]))


def _in_memory(function: Callable[..., object], args: Any, kwargs: Mapping[str, object]) -> object:
    values = [np.asarray(arg) if isinstance(arg, da.Array) else arg for arg in args]
    return function(*dask.compute(*values), **kwargs)


def _as_source(operand: Any) -> Any:
    if isinstance(operand, Predictions):
        return operand.source
    if isinstance(operand, da.Array):  # one number, such as a mean
        (number,) = np.ravel(shuffles.unoptimised(operand))  # which keeps any futures
        return Source.constant(dask.delayed(np.asarray)(number))
    return operand


def _is_lazy(value: object) -> bool:
    return isinstance(value, da.Array) or is_lazy_frame(value)


def _ndim(value: Any) -> int:
    return 0 if isinstance(value, type | np.dtype) else int(np.ndim(value))


def _call_method(name: str, values: Shaped, *args: object, **kwargs: object) -> object:
    return getattr(values, name)(*args, **kwargs)


def _element_wise(name: str) -> Callable[..., object]:
    def method(self: Predictions, *args: object, **kwargs: object) -> object:
        return self._element_wise(partial(_call_method, name), (self, *args), kwargs)

    return method


def _reduction(name: str) -> Callable[..., object]:
    def method(self: Predictions, axis: Any = None, *args: object, **kwargs: object) -> object:
        if axis is None or 0 in np.mod(axis, self.ndim).ravel():
            return _call_method(name, plain(self), axis, *args, **kwargs)
        by_row = not kwargs.keys() & {"split_every", "out"}
        return self._derive(partial(_call_method, name), (self, axis, *args), kwargs, by_row)

    return method


def _rearranging(name: str) -> Callable[..., object]:
    def method(self: Predictions, *args: object, **kwargs: object) -> object:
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
