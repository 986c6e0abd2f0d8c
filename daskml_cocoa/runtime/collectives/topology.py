"""The trees by which a call's vectors go down to the workers and come back, through futures.

Members are numbered by rank, and rank 0 holds the call and gets the result. The two trees fit
together so that no member sends or receives more than three copies.
"""

from typing import NamedTuple


def broadcast_parents(size: int) -> dict[int, int]:
    """Whom each member fetches from, parents first. Odd ranks relay, as they send least later."""
    order = [0, *range(1, size, 2), *range(2, size, 2)]
    return {rank: order[(place - 1) // 2] for place, rank in enumerate(order) if place}


class Merge(NamedTuple):
    """The results of the ranks in `left` and of those in `right` are combined on `host`."""

    left: range
    right: range
    host: int


def merges(ranks: range) -> list[Merge]:
    """Children first. Halves are powers of two, like those of the fixed tree over blocks."""
    if len(ranks) == 1:
        return []
    half = 1 << (len(ranks) - 1).bit_length() - 1
    left, right = ranks[:half], ranks[half:]
    return [*merges(left), *merges(right), Merge(left, right, right.start)]
