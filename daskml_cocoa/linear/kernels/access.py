"""How a kernel reads `Lines`, whether they are dense or sparse.

These write LLVM's instructions directly. As numba's inlined overloads they would be compiled again
at each use, which takes a third of a small kernel's time.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from daskml_cocoa._jit import emit_prefetch, intrinsic, types

if TYPE_CHECKING:  # numba is slow to import
    from llvmlite.ir import IRBuilder, Value
    from numba.core.base import BaseContext
    from numba.core.types import Array, Type
    from numba.core.types.containers import NamedTuple
    from numba.core.typing import Signature

    #: An intrinsic's signature, and the function that emits its instructions.
    Typed: TypeAlias = tuple[Signature, Callable[..., Value | None]]

# A shorter vector stays in the second-level cache, and asking for it would only cost time.
_UNCACHED_BYTES = 1 << 19


class _Reader:
    """Emits the reads of one `Dense` or `Sparse`, which is the call's first argument."""

    def __init__(
        self, context: BaseContext, builder: IRBuilder, signature: Signature, args: Sequence[Value]
    ) -> None:
        self._context, self._builder = context, builder
        self._kind, self._lines = signature.args[0], args[0]
        self.is_dense = "stride" in self._kind.fields

    def field(self, name: str) -> tuple[Array, Value]:
        """Its type and its value."""
        place = self._kind.fields.index(name)
        return self._kind[place], self._builder.extract_value(self._lines, place)

    def item(self, kind: Array, array: Value, index: Value, to: Type) -> Value:
        """`to(array[index])`. The index is unsigned: a check for negatives prevents vectorising."""
        get = self._context.get_function(operator.getitem, kind.dtype(kind, types.uint64))
        return self._context.cast(self._builder, get(self._builder, (array, index)), kind.dtype, to)

    def start(self, i: Value) -> Value:
        if self.is_dense:
            return self._builder.mul(i, self.field("stride")[1], flags=["nsw"])
        return self.item(*self.field("starts"), i, types.uint64)

    def prefetch(self, name: str, position: Value) -> None:
        emit_prefetch(self._context, self._builder, *self.field(name), position)


@intrinsic
def extent(_: object, lines: NamedTuple, i: Type) -> Typed:
    """`extent(lines, i)` is where line i begins and ends in `lines.values`."""

    def generate(
        context: BaseContext, builder: IRBuilder, signature: Signature, args: Sequence[Value]
    ) -> Value:
        read, i = _Reader(context, builder, signature, args), args[1]
        start = read.start(i)
        if read.is_dense:
            stop = builder.add(start, read.field("length")[1], flags=["nsw"])
        else:
            stop = read.start(builder.add(i, i.type(1), flags=["nsw"]))
        return context.make_tuple(builder, signature.return_type, (start, stop))

    return types.UniTuple(types.uint64, 2)(lines, types.int64), generate


@intrinsic
def position(_: object, lines: NamedTuple, k: Type, start: Type) -> Typed:
    """`position(lines, k, start)` is the place in its line of the entry `lines.values[k]`."""
    result = types.uint64 if "stride" in lines.fields else types.uint32

    def generate(
        context: BaseContext, builder: IRBuilder, signature: Signature, args: Sequence[Value]
    ) -> Value:
        read = _Reader(context, builder, signature, args)
        if read.is_dense:
            return builder.sub(args[1], args[2])
        return read.item(*read.field("indices"), args[1], result)

    return result(lines, types.uint64, types.uint64), generate


@intrinsic
def entry(_: object, lines: NamedTuple, k: Type, j: Type, shift: Array) -> Typed:
    """`entry(lines, k, j, shift)` is `lines.values[k] - shift[j]`, where `shift` may be None.

    If lines are sparse, only what all of them store may shift.
    """
    result = lines[0].dtype if shift == types.none else types.float64

    def generate(
        context: BaseContext, builder: IRBuilder, signature: Signature, args: Sequence[Value]
    ) -> Value:
        read = _Reader(context, builder, signature, args)
        value = read.item(*read.field("values"), args[1], result)
        if shift == types.none:
            return value
        return builder.fsub(value, read.item(shift, args[3], args[2], result))

    return result(lines, types.uint64, types.uint64, shift), generate


@intrinsic
def fetch_start(_: object, lines: NamedTuple, i: Type) -> Typed:
    """Ask the cache for where line i begins, well before `fetch_entries` needs that."""

    def generate(
        context: BaseContext, builder: IRBuilder, signature: Signature, args: Sequence[Value]
    ) -> None:
        read = _Reader(context, builder, signature, args)
        if not read.is_dense:
            read.prefetch("starts", args[1])

    return types.void(lines, types.int64), generate


@intrinsic
def fetch_entries(_: object, lines: NamedTuple, i: Type) -> Typed:
    """Ask the cache for the first entries of line i. Hardware cannot foresee a shuffled order."""

    def generate(
        context: BaseContext, builder: IRBuilder, signature: Signature, args: Sequence[Value]
    ) -> None:
        read = _Reader(context, builder, signature, args)
        start = read.start(args[1])
        wanted = (
            {"values": [0]} if read.is_dense else {"values": [0, 8, 16, 24], "indices": [0, 16]}
        )
        for name, distances in wanted.items():
            for ahead in distances:
                read.prefetch(name, builder.add(start, start.type(ahead)))

    return types.void(lines, types.int64), generate


@intrinsic
def fetch_place(_: object, lines: NamedTuple, k: Type, vector: Array) -> Typed:
    """Ask the cache for the number in `vector` that a sparse entry k meets. Any k is safe."""

    def generate(
        context: BaseContext, builder: IRBuilder, signature: Signature, args: Sequence[Value]
    ) -> None:
        read = _Reader(context, builder, signature, args)
        if read.is_dense:
            return
        kind, indices = read.field("indices")
        stored = context.make_array(kind)(context, builder, indices).nitems
        array = context.make_array(vector)(context, builder, args[2])
        stride = builder.extract_value(array.strides, 0)
        far = builder.icmp_signed(
            ">", builder.mul(array.nitems, stride), stride.type(_UNCACHED_BYTES)
        )
        with builder.if_then(far), builder.if_then(builder.icmp_unsigned("<", args[1], stored)):
            j = read.item(kind, indices, args[1], types.intp)
            if vector.layout != "C":
                j = builder.mul(j, builder.lshr(stride, stride.type(3)))  # of float64
            emit_prefetch(context, builder, vector, args[2], j)

    return types.void(lines, types.uint64, vector), generate
