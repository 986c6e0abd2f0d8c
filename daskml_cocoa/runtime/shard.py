"""A block with the state beside it."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from .storage.spill import SpillFile, unspilled

StatePiece: TypeAlias = tuple[int, bytes]  # a shard's index, and the next part of its saved state


class StateLost(RuntimeError):
    """Some shard is gone or out of step, so all must be rebuilt."""


class NeedsRoom(StateLost):
    """A leader needs more bytes than it has to spare, so the blocks must be placed again."""


@dataclass
class Shard:
    """What a function run by `Shards` receives.

    Attributes
    ----------
    index : int
        The block's position in its `Blocks`.
    block : RowBlock or ColumnBlock
        Read-only data. Its `X` may be read from disk at each use, so do not hold on to it.
    cache : dict
        Whatever can be derived again from the block. It is never saved.
    state : record
        All that must outlive a lost worker.
    leader_state : record
        Likewise, for a `Leader`. Only block 0 has one.
    buffer_bytes : float
        The worker's allowance for a `Footprint`'s buffers. It is the same on every worker.
    """

    index: int
    seed: int
    block: Any = None
    cache: dict[Hashable, Any] = field(default_factory=dict)
    state: Any = None
    leader_state: Any = None
    round: int = 0
    spill: SpillFile | None = None
    buffer_bytes: float = np.inf
    spare_bytes: float = np.inf  # for `Leader.ask_for`

    def keep(self, name: Hashable, value: object) -> None:
        """Cache a matrix that may be as large as the block's, on disk if there is no room."""
        self.cache[name] = self.spill.hold(value) if self.spill else value

    def kept(self, name: Hashable) -> Any:
        return unspilled(self.cache[name])

    def rng(self) -> np.random.Generator:
        """A generator that depends on the seed, this block and this round, and nothing else."""
        return np.random.default_rng([self.seed, self.index, self.round])
