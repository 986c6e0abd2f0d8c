"""Reduction over a fixed binary tree of block indices.

Floating-point sums depend on their order. Every worker combines only whole subtrees, and so the
result is the same wherever the blocks were placed.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Node: TypeAlias = tuple[int, int]  # (level, position): the 2**level blocks from position << level
Combine: TypeAlias = Callable[[Any, Any], Any]


def add(left: Any, right: Any) -> Any:
    """Add numbers and arrays, also field by field inside tuples, named tuples and dicts."""
    if isinstance(left, tuple):
        return getattr(left, "_make", tuple)(map(add, left, right))
    if isinstance(left, dict):
        return {key: add(value, right[key]) for key, value in left.items()}
    return None if left is None else left + right


def fold(parts: Iterable[tuple[Node, T]], n_blocks: int, combine: Combine) -> dict[Node, T]:
    """Combine each node with its sibling as soon as both are there, and return those left over."""
    waiting: dict[Node, T] = {}
    for (level, position), value in parts:
        while (1 << level) < n_blocks:
            sibling = (level, position ^ 1)
            if sibling in waiting:
                other = waiting.pop(sibling)
                value = combine(other, value) if position & 1 else combine(value, other)
            elif (position ^ 1) << level < n_blocks:
                break
            level, position = level + 1, position >> 1
        waiting[level, position] = value
    return waiting


def count_partials(indices: Iterable[int], n_blocks: int) -> int:
    """How many values remain once the results of these blocks are folded."""
    return len(fold((((0, index), None) for index in indices), n_blocks, add))
