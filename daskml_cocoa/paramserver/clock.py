"""The clock of one range, which decides when a push is applied, and that it is applied once."""

from collections import Counter
from collections.abc import Collection
from typing import Generic, TypeVar

P = TypeVar("P")


class RangeClock(Generic[P]):
    """How many pushes of each worker a range has applied, and the pushes still waiting.

    `applied` is replicated with the values. The waiting pushes are not: their senders keep them
    until they are acknowledged, and send them again to whichever server takes the range over.
    """

    def __init__(self, session: int = 0) -> None:
        self.session = session
        self.applied: Counter[int] = Counter()
        self.waiting: dict[tuple[int, int], P] = {}

    def has_applied(self, rank: int, tick: int) -> bool:
        return tick < self.applied[rank]

    def due(self, ranks: Collection[int], together: bool) -> dict[int, P]:
        """The next push of each of these workers: of all of them or of none, if `together`."""
        ready = {
            rank: self.waiting[rank, self.applied[rank]]
            for rank in ranks
            if (rank, self.applied[rank]) in self.waiting
        }
        return {} if together and len(ready) < len(ranks) else ready

    def advance(self, ranks: Collection[int]) -> None:
        for rank in ranks:
            self.waiting.pop((rank, self.applied[rank]), None)
            self.applied[rank] += 1
