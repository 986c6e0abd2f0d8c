"""Many calls of kernels, made by one compiled loop with no Python between them.

A kernel that called them all would compile each of them again, since numba optimises a callee anew
in every caller. A program calls their finished code by its address instead. That relies on how
numba passes arguments, which `tests/test_program.py` checks.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from ._jit import intrinsic, ir, kernel, types
from ._lazy import deferred
from ._typing import Array

if TYPE_CHECKING:
    from llvmlite.ir import IRBuilder, Value
    from numba.core.base import BaseContext
    from numba.core.types import Type

numba = deferred("numba")

# A kernel with its arguments, which are arrays, integers, None, or tuples of those.
Call: TypeAlias = "partial[bool] | partial[None]"

_WORDS = 160  # that every kernel is passed. As in C, it ignores those that it does not expect.
_addresses: dict[Hashable, int] = {}


class Program:
    """Calls that take their orders from their arrays, and so can be made again and again."""

    def __init__(self, calls: Iterable[Call]) -> None:
        self._calls = list(calls)  # which keeps their arrays alive
        self._frames = np.zeros((len(self._calls), 1 + _WORDS), np.int64)
        for frame, call in zip(self._frames, self._calls, strict=True):
            words: list[int] = []
            key = call.func, _flatten(call.args, words)
            if key not in _addresses:
                _addresses[key] = _compile(call.func, call.args)
            frame[: 1 + len(words)] = _addresses[key], *words

    def run(self, repeat: bool = False) -> bool:
        """Make the calls in order, once or round and round, until one returns True."""
        outcome = _run(self._frames, repeat)
        if outcome < 0:
            raise RuntimeError(f"The kernel {self._calls[~outcome].func.__name__} failed.")
        return bool(outcome)


def _flatten(value: object, words: list[int]) -> Hashable:
    """Append the words in which numba passes a value, and return all that its type depends on."""
    if isinstance(value, np.ndarray):
        owners = 0, 0  # so the kernel counts no references
        words += *owners, value.size, value.itemsize, value.ctypes.data, *value.shape
        words += value.strides
        flags = value.flags
        return value.dtype, value.ndim, flags.c_contiguous, flags.f_contiguous, flags.behaved
    if isinstance(value, tuple):
        return type(value), *[_flatten(item, words) for item in value]
    if not (value is None or isinstance(value, int)):
        raise TypeError(f"A program cannot pass a {type(value).__name__}.")
    words.append(int(value or 0))
    return type(value).__name__


def _compile(function: Any, args: tuple[object, ...]) -> int:
    signature = tuple(map(numba.typeof, args))
    function.dispatcher.compile(signature)
    compiled = function.dispatcher.overloads[signature]
    return compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)


@intrinsic
def _call(typing_context: object, frame: "Type") -> tuple[object, Callable[..., "Value"]]:
    """What the frame's kernel returns, as 0 or 1, or else -1 if it raises."""

    def generate(
        context: "BaseContext", builder: "IRBuilder", signature: object, args: Sequence["Value"]
    ) -> "Value":
        word, status = ir.IntType(64), ir.IntType(32)
        data = context.make_array(frame)(context, builder, args[0]).data
        address, *words = (builder.load(builder.gep(data, [word(i)])) for i in range(1 + _WORDS))
        with builder.goto_entry_block():
            result, exception = builder.alloca(word), builder.alloca(word)
        builder.store(word(0), result)
        prototype = ir.FunctionType(status, [result.type, exception.type, *[word] * _WORDS])
        function = builder.inttoptr(address, prototype.as_pointer())
        code = builder.call(function, [result, exception, *words])
        # 0 is a return, and -2 a return of None.
        returned = builder.or_(*(builder.icmp_signed("==", code, status(ok)) for ok in (0, -2)))
        return builder.select(returned, builder.and_(builder.load(result), word(1)), word(-1))

    return types.int64(frame), generate


@kernel
def _run(frames: Array, repeat: bool) -> int:
    """1 if a call returned True, 0 if none did, and ~i if the i-th raised."""
    while True:
        for i in range(len(frames)):
            outcome = _call(frames[i])
            if outcome:
                return ~i if outcome < 0 else 1
        if not repeat:
            return 0
