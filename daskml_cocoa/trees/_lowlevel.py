"""What the tree kernels need from the machine and from numba, beyond plain array code."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_WORD = ir.IntType(32)
_PAIR = ir.VectorType(ir.IntType(64), 2)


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
