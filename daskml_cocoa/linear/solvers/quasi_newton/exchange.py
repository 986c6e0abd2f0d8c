"""Vectors between the blocks of rows and the slices of the model. Sums follow the fixed tree."""

from collections.abc import Callable
from itertools import chain
from typing import TypeVar, cast

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import Shard, Team, add
from daskml_cocoa.runtime.collectives.fold import Node, fold
from daskml_cocoa.runtime.collectives.reduction import reduce_to_first

T = TypeVar("T")


def add_present(left: T | None, right: T | None) -> T | None:
    """`add`, where a block without a slice gives None."""
    return left if right is None else right if left is None else add(left, right)


def total(team: Team, function: Callable[[Shard], T], combine: Callable[[T, T], T] = add) -> T:
    """`function` of every block, combined. Only the member with block 0 may use the result."""
    summed = reduce_to_first(team, _folded(team, function, combine), combine)
    return cast(T, next(iter(summed.values()), None))


def total_by_slice(
    team: Team, function: Callable[[Shard], Array], slices: list[slice]
) -> Callable[[int], Array]:
    """The sum of every block's vector, of which block k may ask for slice k."""
    if len(slices) == 1:
        whole = total(team, function)
        return lambda _: whole
    own = _folded(team, function, add, whole=False)
    inbox = team.exchange(
        {
            k: [(node, vector[:, span]) for node, vector in own.items()]
            for k, span in enumerate(slices)
        }
    )
    return lambda k: fold(chain.from_iterable(inbox[k]), len(team.owners), add).popitem()[1]


def gathered(team: Team, own: list[Array | None], n_slices: int) -> list[Array]:
    """All the slices on every member, given what each of its blocks has."""
    if n_slices == 1:
        return [team.broadcast(own[0])]
    return cast(list[Array], team.by_block(own)[:n_slices])  # only later blocks have none


def _folded(
    team: Team, function: Callable[[Shard], T], combine: Callable[[T, T], T], whole: bool = True
) -> dict[Node, T]:
    parts = team.stream(lambda shard: ((0, shard.index), function(shard)))
    if not whole and len(team.shards) <= team.threads:  # each slice's thread can do its own adding
        return dict(parts)
    return fold(parts, len(team.owners), combine)
