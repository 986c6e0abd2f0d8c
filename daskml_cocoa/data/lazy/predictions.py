"""The dask array that lazy prediction returns."""

import operator
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.array as da
import numpy as np

from daskml_cocoa._typing import Array, Data
from daskml_cocoa.data._dask import shuffles
from daskml_cocoa.data.convert import is_frame

Step = Callable[[Any], Any]

_OTHER_ORDER = (
    "These predictions may come in another order than the rows of X, or of y, when those are "
    f"computed apart. {shuffles.REMEDY}, or keep predictions beside their rows with "
    "`df.assign(p=model.predict(X))`."
)


@dataclass(frozen=True)
class Source:
    """How predictions follow from the partitions of a lazy frame."""

    frame: Data
    model: Any  # a Delayed function of a list that holds one partition
    steps: tuple[Step, ...] = ()  # what was then done to each row

    def function(self) -> Any:
        """The model and then the steps, as one Delayed function."""
        return dask.delayed(_Composition(self.steps).after, traverse=False)(self.model)


class Predictions(da.Array):
    """A dask array that stays beside its rows in `assign`, and that scikit-learn can read.

    An array's graph is fixed, while Dask goes on rewriting that of a frame, and may give it other
    partitions or another shuffle. So `assign` cannot pair a plain array with the frame. It does
    call what is callable, and gets from this array a column that is rewritten with the frame.
    """

    _shuffled: bool
    _sources: dict[str, Source]  # under the array's name, which changes if it is written to

    @classmethod
    def of(cls, array: da.Array, source: Source | None, shuffled: bool) -> "Predictions":
        self = cls(array.dask, array.name, array.chunks, meta=array)
        self._shuffled, self._sources = shuffled, {array.name: source} if source else {}
        return self

    @property
    def source(self) -> Source | None:
        return self._sources.get(self.name)

    def __call__(self, frame: Any) -> Any:
        """These values as a column of `frame`, by position."""
        if not dask.is_dask_collection(frame):
            return self
        import dask.dataframe as dd

        from daskml_cocoa.data._dask import expressions

        if self.ndim != 1:
            raise ValueError("A column has one dimension. Pick one, as in `predictions[:, 1]`.")
        if self.follows(frame):
            source = self._sources[self.name]
            function = source.function()
            return expressions.column(frame, source.frame, function, self.dtype, self._shuffled)
        if self._shuffled or shuffles.pending(frame):
            warnings.warn(_OTHER_ORDER, stacklevel=3)
        return dd.from_dask_array(plain(self), index=frame.index)

    def follows(self, frame: Data) -> bool:
        """Whether these values come from the partitions that `frame` comes from."""
        from daskml_cocoa.data._dask import expressions

        source = self.source
        return source is not None and expressions.same_partitions(frame, source.frame)

    # Computing the array, or building another on it, asks for one of these two.
    def __dask_keys__(self) -> Any:
        self._warn_if_shuffled()
        return super().__dask_keys__()

    def __dask_layers__(self) -> Any:
        self._warn_if_shuffled()
        return super().__dask_layers__()

    def _warn_if_shuffled(self) -> None:
        if self._shuffled:
            warnings.warn(_OTHER_ORDER, stacklevel=1)

    def __len__(self) -> int:
        """The number of rows, counted if need be, as for a lazy frame."""
        if not np.isnan(self.shape[0]):
            return int(self.shape[0])
        source = self.source
        return len(source.frame if source else plain(self).compute_chunk_sizes())

    def __iter__(self) -> Iterator[Any]:
        return iter(self.compute()) if np.isnan(self.shape[0]) else super().__iter__()

    def __getitem__(self, index: Any) -> Any:
        rows, *columns = index if isinstance(index, tuple) and index else (index,)
        every_row = isinstance(rows, slice) and rows == slice(None)
        every_row |= rows is Ellipsis and len(columns) < self.ndim
        by_row = every_row and not any(map(dask.is_dask_collection, columns))
        return self._derive(operator.getitem, (self, index), {}, by_row)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        # Dask can neither write to NumPy's memory, nor cut it to chunks of unknown size.
        writes = any(isinstance(out, np.ndarray) for out in kwargs.get("out", ()))
        columns = [a for a in args if isinstance(a, np.ndarray) and a.ndim == self.ndim == 1]
        if writes or (any(len(a) > 1 for a in columns) and np.isnan(self.size)):
            return getattr(ufunc, method)(*dask.compute(*args), **kwargs)
        by_row = method == "__call__" and not ufunc.signature and self._only_scalars(args, kwargs)
        return self._derive(getattr(ufunc, method), args, kwargs, by_row)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.ravel and self.ndim == 1:
            return self
        if function in (np.where, np.clip, np.round):
            by_row = len(args) > 1 and self._only_scalars(args, kwargs)
            return self._derive(function, args, kwargs, by_row)
        types = [da.Array if kind is Predictions else kind for kind in types]
        return super().__array_function__(function, types, args, kwargs)

    def _only_scalars(self, args: Any, kwargs: dict[str, Any]) -> bool:
        """Whether an element-wise operation reads no array but this one."""
        others = [arg for arg in (*args, *kwargs.values()) if arg is not self]
        scalar = type | np.dtype | None
        return all(np.isscalar(arg) or isinstance(arg, scalar) for arg in others)

    def _derive(self, function: Any, args: Any, kwargs: dict[str, Any], by_row: bool) -> Any:
        """Apply a function lazily. If it reads each row apart, the link to the frame is kept."""
        result = function(*map(plain, args), **{key: plain(v) for key, v in kwargs.items()})
        source = self.source if by_row else None
        if source:
            places = [index for index, arg in enumerate(args) if arg is self]
            step = _ElementWiseStep(
                function, [None if arg is self else arg for arg in args], places, kwargs
            )
            source = replace(source, steps=(*source.steps, step))
        shuffled = any(arg._shuffled for arg in (self, *args) if isinstance(arg, Predictions))

        def wrap(value: Any) -> Any:
            lazy = isinstance(value, da.Array)
            return Predictions.of(value, source, shuffled) if lazy else value

        if isinstance(result, tuple):
            source = None
            return tuple(map(wrap, result))
        return wrap(result)


def plain(value: Any) -> Any:
    """Predictions as an ordinary dask array, which never warns. Any other value as it is."""
    return da.Array.copy(value) if isinstance(value, Predictions) else value


def predictions(array: da.Array, X: Data, model: Any, shuffled: bool) -> Predictions:
    """`array`, which holds what the Delayed function `model` gives for each band of X."""
    source = Source(X, model) if is_frame(X) else None
    if isinstance(X, Predictions) and (earlier := X.source):  # as in a pipeline
        both = dask.delayed(_chain)(earlier.function(), model)
        source = Source(earlier.frame, both)
    return Predictions.of(array, source, shuffled)


def _chain(first: Step, second: Step) -> Step:
    """`second` of the one chunk that `first` gives."""
    return _Composition((first, _as_band, second))


def _as_band(chunk: Any) -> list[Any]:
    return [chunk]


@dataclass(frozen=True)
class _ElementWiseStep:
    function: Any
    args: list[Any]
    places: list[int]  # of the arguments that are the predictions
    kwargs: dict[str, Any]

    def __call__(self, values: Array) -> Array:
        args = [values if index in self.places else arg for index, arg in enumerate(self.args)]
        return self.function(*args, **self.kwargs)


@dataclass(frozen=True)
class _Composition:
    steps: tuple[Step, ...]

    def after(self, first: Step) -> "_Composition":
        return _Composition((first, *self.steps))

    def __call__(self, value: Any) -> Any:
        for step in self.steps:
            value = step(value)
        return value


def _call_method(name: str) -> Callable[..., Any]:
    return lambda values, *args, **kwargs: getattr(values, name)(*args, **kwargs)


def _element_wise(name: str) -> Callable[..., Any]:
    def method(self: Predictions, *args: Any, **kwargs: Any) -> Any:
        by_row = self._only_scalars(args, kwargs)
        return self._derive(_call_method(name), (self, *args), kwargs, by_row)

    return method


_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_OPERATORS = ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert", *_ARITHMETIC)
for _name in (
    *("astype", "clip", "copy", "round"),
    *(f"__{name}__" for name in _OPERATORS),
    *(f"__r{name}__" for name in _ARITHMETIC),
):
    setattr(Predictions, _name, _element_wise(_name))
