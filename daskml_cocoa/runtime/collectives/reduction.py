"""The blocks' results, combined over a team in the order of the fixed tree.

Small results meet in a binomial tree. Large sums are cut into a slice for each member but the
first, which only collects the slices. With the broadcast that follows, no member then sends or
receives more than two copies, however many members there are.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from daskml_cocoa._typing import Array

from .fold import Combine, Node, add, fold
from .team import SLICED_BYTES, Team

T = TypeVar("T")


@dataclass(frozen=True)
class _Placeholder:
    """Keeps a large array's place in a result while the rest is summed."""

    shape: tuple[int, ...]

    def __add__(self, other: object) -> "_Placeholder":
        if not isinstance(other, _Placeholder) or other != self:
            raise ValueError(f"Every block's term of a sum must have the shape {self.shape}.")
        return self

    __radd__ = __add__


def reduce_to_first(team: Team, own: dict[Node, T], combine: Combine | None) -> dict[Node, T]:
    """All members' nodes, folded if there is a way to `combine` them. Only rank 0 gets them."""
    if combine is not add or team.size <= 2:
        return _by_tree(team, own, combine)
    large: dict[Node, list[Array]] = {node: [] for node in own}
    small = {node: _map_leaves(partial(_set_aside, large[node]), own[node]) for node in own}
    summed = _by_tree(team, small, add)
    if not any(large.values()):
        return summed
    wholes = iter(_by_slices(team, large))

    def put_back(leaf: object) -> object:
        return next(wholes).reshape(leaf.shape) if isinstance(leaf, _Placeholder) else leaf

    return {node: _map_leaves(put_back, value) for node, value in summed.items()}


def _by_tree(team: Team, own: dict[Node, T], combine: Combine | None) -> dict[Node, T]:
    """Neighbours in rank meet first, as they tend to hold neighbouring blocks."""
    distance = 1
    while distance < team.size:
        if team.rank & distance:
            team.trade({team.rank - distance: own}, [])
            return {}
        if team.rank + distance < team.size:
            own = _merged(team, [own, *team.trade({}, [team.rank + distance])], combine)
        distance *= 2
    return own


def _by_slices(team: Team, arrays: dict[Node, list[Array]]) -> list[Array]:
    def slices(rank: int) -> dict[Node, tuple[Array, ...]]:
        return {
            node: tuple(a[team.slice_of(rank, len(a))] for a in arrays[node]) for node in arrays
        }

    outgoing = {rank: slices(rank) for rank in team.others if rank}
    if team.rank == 0:
        team.trade(outgoing, [])
        return [np.concatenate(parts) for parts in zip(*team.trade({}, team.others), strict=True)]
    (summed,) = _merged(team, [slices(team.rank), *team.trade(outgoing, team.others)], add).values()
    team.trade({0: summed}, [])
    return []


def _merged(team: Team, parts: Iterable[dict[Node, T]], combine: Combine | None) -> dict[Node, T]:
    nodes = chain.from_iterable(part.items() for part in parts)
    return dict(nodes) if combine is None else fold(nodes, len(team.owners), combine)


def _set_aside(large: list[Array], leaf: object) -> object:
    if not isinstance(leaf, np.ndarray) or leaf.nbytes < SLICED_BYTES:
        return leaf
    large.append(leaf.reshape(-1))
    return _Placeholder(leaf.shape)


def _map_leaves(function: Callable[[object], object], value: Any) -> Any:
    """Through the tuples and named tuples that `add` goes through."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)([_map_leaves(function, part) for part in value])
    return function(value)
