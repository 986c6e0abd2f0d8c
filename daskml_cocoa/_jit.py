"""The one way this package compiles a function, and what all its kernels share.

numba takes half a second to start, so it is imported only when a kernel is first called.
"""

from collections.abc import Callable
from functools import cached_property, partial, update_wrapper
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar, cast, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ._lazy import deferred
from ._typing import Array

if TYPE_CHECKING:
    from llvmlite.ir import IRBuilder, Value
    from numba.core.base import BaseContext
    from numba.core.dispatcher import Dispatcher
    from numba.core.types import Type
    from numba.core.typing import Signature

ir, types = deferred("llvmlite.ir"), deferred("numba.core.types")
_numba = deferred(f"{__package__}._numba")

F = TypeVar("F", bound=Callable[..., object])

# Lets sums vectorise, while NaN and infinity keep their meaning.
REORDER = {"reassoc", "contract", "nsz"}


class _Kernel:
    """Stands for two of numba's dispatchers: one that Python calls, and one that kernels call."""

    def __init__(self, function: Callable[..., object], options: dict[str, object]) -> None:
        update_wrapper(self, function)
        self.py_func, self.targetoptions = function, options  # numba's inliner reads these

    @cached_property
    def dispatcher(self) -> "Dispatcher":
        return _numba.entry_point(self)

    __call__ = property(attrgetter("dispatcher"))  # a method would add a frame to every call

    @property
    def _numba_type_(self) -> "Type":
        return _numba.subroutine_type(self)

    def __reduce__(self) -> str:
        return self.py_func.__qualname__


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(**options: object) -> Callable[[F], F]: ...
def kernel(function: Callable[..., object] | None = None, /, **options: object) -> object:
    """Compile with numba on first use: serial, free of the GIL, and cached on disk.

    Parallelism comes from blocks, because numba's own can hang in threaded workers.
    """
    return partial(kernel, **options) if function is None else _Kernel(function, options)


class _Intrinsic:
    def __init__(self, definition: Callable[..., object]) -> None:
        self._definition, self.__module__ = definition, definition.__module__

    @property
    def _numba_type_(self) -> "Type":
        return _numba.intrinsic_type(self._definition)


def intrinsic(definition: Callable[..., object]) -> Callable[..., Any]:
    """`numba.extending.intrinsic`, once a kernel needs it."""
    return cast(Any, _Intrinsic(definition))


def readonly(array: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """A read-only, contiguous, aligned view of `array`, or such a copy if need be.

    Arrays from a socket or a disk are read-only and others are not. Numba would compile a kernel
    once for each mixture of the two.
    """
    view = np.require(array, dtype, ["C", "A", "E"]).view()
    view.flags.writeable = False
    return view


def emit_prefetch(
    context: "BaseContext", builder: "IRBuilder", kind: "Type", array: "Value", position: "Value"
) -> None:
    """`prefetch`, for an intrinsic."""
    word, byte = ir.IntType(32), ir.IntType(8).as_pointer()
    data = context.make_array(kind)(context, builder, array).data
    address = builder.bitcast(builder.gep(data, [position]), byte)
    prototype = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
    function = builder.module.declare_intrinsic("llvm.prefetch", [byte], prototype)
    for_reading, keep_close, is_data = word(0), word(3), word(1)
    builder.call(function, [address, for_reading, keep_close, is_data])


@intrinsic
def prefetch(
    typing_context: object, array: "Type", position: "Type"
) -> tuple["Signature", Callable[..., None]]:
    """In a kernel, start loading `array.flat[position]` into the cache. Any position is safe."""

    def generate(
        context: "BaseContext", builder: "IRBuilder", signature: "Signature", args: list["Value"]
    ) -> None:
        emit_prefetch(context, builder, array, *args)

    return types.void(array, types.intp), generate
