"""A block with the state beside it."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

StatePiece: TypeAlias = tuple[int, bytes]  # a shard's index, and the next part of its saved state


class StateLost(RuntimeError):
    """Some shard is gone or out of step, so all must be rebuilt."""


@dataclass
class Shard:
    """What a function run by `Shards` receives.

    Attributes
    ----------
    index : int
        The block's position in its `Blocks`.
    block : RowBlock or ColumnBlock
        Read-only data.
    cache : dict
        Whatever can be derived again from the block. It is never saved.
    state : record
        All that must outlive a lost worker.
    leader_state : record
        Likewise, for a `Leader`. Only block 0 has one.
    """

    index: int
    seed: int
    block: Any = None
    cache: dict[str, Any] = field(default_factory=dict)
    state: Any = field(default_factory=dict)
    leader_state: Any = None
    round: int = 0

    def rng(self) -> np.random.Generator:
        """A generator that depends on the seed, this block and this round, and nothing else."""
        return np.random.default_rng([self.seed, self.index, self.round])
