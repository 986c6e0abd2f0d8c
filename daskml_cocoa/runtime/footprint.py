"""What an algorithm says that it will hold in memory, before any block is built."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from operator import add
from typing import Self


@dataclass(frozen=True)
class Footprint:
    """Bytes beside the blocks, at their peak, by where they are. It knows nothing of the cluster.

    `a + b` is for what is held at the same time, and `a | b` for one after the other. The runtime
    adds the blocks themselves, the partial sums and the snapshots: see `cluster/account.py`.
    """

    #: State of all the blocks together, such as their rows' margins. Workers share it out.
    spread: float = 0
    #: What every worker has a copy of, such as the coefficients that a round sends.
    per_worker: float = 0
    #: The temporaries of one call on the largest block.
    per_thread: float = 0
    #: What only the worker with block 0 holds.
    leader: float = 0
    #: The largest result of a block in a sum over all the blocks.
    term: float = 0
    #: Like `spread`, but it goes to disk when `shard.spill` has no room. Blocks go there first.
    spillable: float = 0
    #: For each worker: buffers that can be smaller. `shard.buffer_bytes` is what it may have.
    buffers: float = 0
    #: On the leader: what a call found that it needs, and got by `Leader.ask_for`.
    asked: float = 0
    #: What the user can change about the model to need less, as in "fewer folds".
    remedy: str = ""

    def __add__(self, other: Self) -> Self:
        return self._merged(other, add)

    def __or__(self, other: Self) -> Self:
        return self._merged(other, max)

    def _merged(self, other: Self, merge: Callable[[float, float], float]) -> Self:
        names = (field.name for field in fields(self) if field.name != "remedy")
        sizes = {name: merge(getattr(self, name), getattr(other, name)) for name in names}
        return replace(self, **sizes, remedy=other.remedy or self.remedy)
