"""What the tree kernels need from the machine and from numba, beyond plain array code."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .._typing import Array

_WORD = ir.IntType(32)
_PAIR = ir.VectorType(ir.IntType(64), 2)


def readonly(array: Any, dtype: Any = None) -> Array:
    """A read-only, contiguous, aligned view of `array`, or such a copy if need be.

    Arrays from a socket or a disk are read-only and others are not. Numba would compile a kernel
    once for each mixture of the two.
    """
    view = np.require(array, dtype, "CAE").view()
    view.flags.writeable = False
    return view


def _address(context: Any, builder: Any, kind: Any, array: Any, position: Any, item: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, item.as_pointer()), [position])


@intrinsic
def prefetch(typing_context: Any, array: Any, position: Any) -> Any:
    """Start loading `array.flat[position]` into the cache. Any position is safe."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        item = context.get_data_type(array.dtype)
        byte = ir.IntType(8).as_pointer()
        address = builder.bitcast(_address(context, builder, array, *args, item), byte)
        kind = ir.FunctionType(ir.VoidType(), [byte, _WORD, _WORD, _WORD])
        function = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        for_reading, keep_close, is_data = _WORD(0), _WORD(3), _WORD(1)
        builder.call(function, [address, for_reading, keep_close, is_data])

    return types.void(array, types.intp), generate


@intrinsic
def add_pair(typing_context: Any, cells: Any, position: Any, first: Any, second: Any) -> Any:
    """`cells.reshape(-1, 2)[position] += first, second` on int64, as one vector instruction."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, cells, args[0], args[1], _PAIR)
        pair = builder.insert_element(_PAIR(ir.Undefined), args[2], _WORD(0))
        pair = builder.insert_element(pair, args[3], _WORD(1))
        builder.store(builder.add(builder.load(address, align=8), pair), address, align=8)

    return types.void(cells, types.intp, types.int64, types.int64), generate
