"""Small compiled functions that kernels call by address.

A kernel that took the function itself would be compiled again for each loss, and in each process,
because numba's disk cache misses for such arguments. An address is only an integer.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import cast

from llvmlite import ir
from numba import types
from numba.core.base import BaseContext
from numba.core.ccallback import CFunc
from numba.core.typing import Signature
from numba.extending import intrinsic

from daskml_cocoa._numba import c_function

_NUMBER, _VECTOR = types.float64, types.CPointer(types.float64)


@cache
def _compiled(function: Callable[..., float]) -> CFunc:
    kinds = [kind for name, kind in function.__annotations__.items() if name != "return"]
    arguments = [{float: _NUMBER, int: types.int64}.get(kind, _VECTOR) for kind in kinds]
    return c_function(function, _NUMBER(*arguments))


def address(function: Callable[..., float]) -> int:
    """Where the function is in this process, compiled for the types that it is annotated with."""
    return cast(int, _compiled(function).address)


@intrinsic
def call(
    _: object, pointer: types.Integer, arguments: types.BaseTuple
) -> tuple[Signature, Callable[..., ir.Value]]:
    """In a kernel, `call(address, (a, b, ...))`. An array is passed as a pointer."""

    def generate(
        context: BaseContext,
        builder: ir.IRBuilder,
        signature: Signature,
        values: Sequence[ir.Value],
    ) -> ir.Value:
        passed = []
        for position, kind in enumerate(arguments):
            value = builder.extract_value(values[1], position)
            if isinstance(kind, types.Array):
                value = context.make_array(kind)(context, builder, value).data
            passed.append(value)
        prototype = ir.FunctionType(ir.DoubleType(), [value.type for value in passed])
        return builder.call(builder.inttoptr(values[0], prototype.as_pointer()), passed)

    return _NUMBER(pointer, arguments), generate
