"""A block with the state beside it, and the calls that change that state."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import IO, Any, Literal, Protocol, TypeAlias

import numpy as np

from .collectives.fold import Combine, Node, fold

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
        Read-only data. When the data exceeds the cluster's memory it is here only for the length
        of a `map`, `map_reduce` or `prepare`, and is None in `together`.
    cache : dict
        Whatever can be derived again from the block. It is never saved.
    state : record
        All that must outlive a lost worker.
    """

    index: int
    seed: int
    block: Any = None
    cache: dict[str, Any] = field(default_factory=dict)
    state: Any = field(default_factory=dict)
    round: int = 0

    def rng(self) -> np.random.Generator:
        """A generator that depends on the seed, this block and this round, and nothing else."""
        return np.random.default_rng([self.seed, self.index, self.round])


@dataclass(frozen=True)
class Call:
    """One request to every shard. Running the same calls in order gives the same state."""

    kind: Literal["prepare", "map", "together"]
    function: Callable[..., Any]
    args: tuple[Any, ...]
    round: int
    combine: Combine | None = None

    @property
    def name(self) -> str:
        """A label for Dask's dashboard."""
        return getattr(self.function, "__name__", self.kind).strip("_<>").replace("_", "-")

    def on(self, shard: Shard) -> tuple[Node, Any]:
        shard.round = self.round
        return (0, shard.index), self.function(shard, *self.args)

    def collect(self, parts: Iterable[tuple[Node, Any]], n_blocks: int) -> dict[Node, Any]:
        return dict(parts) if self.combine is None else fold(parts, n_blocks, self.combine)


class Backend(Protocol):
    """One placement of all the shards. Any method may raise `StateLost`, which ends its use."""

    bytes: int

    def run(self, call: Call) -> dict[Node, Any]: ...
    def states(self) -> Iterable[StatePiece]: ...
    def restore(self, file: IO[Any]) -> None: ...
    def could_grow(self) -> bool: ...
    def close(self) -> None: ...
