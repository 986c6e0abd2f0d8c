"""A gradient and a Hessian side by side: a row's own, or their sums in a cell of a histogram.

A *wide* cell is two 64-bit words. A *packed* one is a single word, with the gradient in its upper
half. Either kind is added with one instruction, and sums of either are exact.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from daskml_cocoa._jit import intrinsic, ir, kernel, types
from daskml_cocoa._typing import Array, Integer

if TYPE_CHECKING:
    from llvmlite.ir import IRBuilder, Value
    from numba.core.base import BaseContext
    from numba.core.types import Type
    from numba.core.types.containers import UniTuple

PACKED, WIDE = 1, 2  # words in a cell, which are an array's last axis


@kernel(inline="always")
def pack(grad: Integer, hess: Integer) -> Integer:
    return (grad << 32) + hess


@kernel(inline="always")
def unpack(word: Integer) -> tuple[np.int32, np.int32]:
    return np.int32(word >> 32), np.int32(word)


@kernel(inline="always")
def read(cells: Array, i: Integer) -> tuple[Integer, Integer]:
    """The gradient and Hessian of `cells[i]`, whichever kind it is."""
    word = cells[i, 0]
    if cells.shape[1] == PACKED:
        return word >> 32, word & 0xFFFFFFFF
    return word, cells[i, 1]


@intrinsic
def add_to(
    typing_context: object, cells: "Type", start: "Type", offset: "Type", words: "UniTuple"
) -> tuple[object, Callable[..., None]]:
    """`cells.reshape(-1, len(words))[start + offset] += words`, for a tuple of one or two."""

    def generate(
        context: "BaseContext", builder: "IRBuilder", signature: object, args: Sequence["Value"]
    ) -> None:
        index, word = ir.IntType(32), ir.IntType(64)
        value = builder.extract_value(args[3], 0)
        if len(words) == WIDE:
            pair = builder.insert_element(ir.VectorType(word, 2)(ir.Undefined), value, index(0))
            value = builder.insert_element(pair, builder.extract_value(args[3], 1), index(1))
        data = context.make_array(cells)(context, builder, args[0]).data
        first = builder.gep(builder.bitcast(data, value.type.as_pointer()), [args[1]])
        address = builder.gep(first, [args[2]])
        builder.store(builder.add(builder.load(address, align=8), value), address, align=8)

    return types.void(cells, types.intp, types.intp, words), generate
