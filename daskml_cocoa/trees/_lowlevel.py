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
    view = np.require(array, dtype, ["C", "A", "E"]).view()
    view.flags.writeable = False
    return view


@intrinsic
def add_pair(typing_context: Any, cells: Any, position: Any, first: Any, second: Any) -> Any:
    """`cells.reshape(-1, 2)[position] += first, second` on int64, as one vector instruction."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(cells)(context, builder, args[0]).data
        address = builder.gep(builder.bitcast(data, _PAIR.as_pointer()), [args[1]])
        pair = builder.insert_element(_PAIR(ir.Undefined), args[2], _WORD(0))
        pair = builder.insert_element(pair, args[3], _WORD(1))
        builder.store(builder.add(builder.load(address, align=8), pair), address, align=8)

    return types.void(cells, types.intp, types.int64, types.int64), generate
