"""The calls that an algorithm makes on all the shards, from the client or from a worker."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar, TypeVarTuple

from .collectives.fold import Combine, Node, add, fold
from .shard import Shard

T = TypeVar("T")
Result = TypeVar("Result", covariant=True)
Args = TypeVarTuple("Args")


@dataclass(frozen=True)
class Call(Generic[Result]):
    """One request to every shard. Running the same calls in order gives the same state."""

    kind: Literal["prepare", "map", "peek", "together", "lead"]
    function: Callable[..., Result]
    args: tuple[object, ...]
    round: int
    combine: Combine | None = None
    by_tasks: bool = False  # whether a leader's calls go out through Dask's scheduler
    likely_calls: int | None = None  # how many of those it is expected to make

    @property
    def name(self) -> str:
        """A label for Dask's dashboard."""
        return getattr(self.function, "__name__", self.kind).strip("_<>").replace("_", "-")

    def on(self, shard: Shard) -> tuple[Node, Result]:
        shard.round = self.round
        return (0, shard.index), self.function(shard, *self.args)

    def collect(self, parts: Iterable[tuple[Node, T]], n_blocks: int) -> dict[Node, T]:
        return dict(parts) if self.combine is None else fold(parts, n_blocks, self.combine)


class ShardCalls(ABC):
    """Runs functions on every block, beside state of their own.

    A function must give the same result, and leave the same state, wherever and however often it
    runs. It must not change its arguments.
    """

    round: int  # the number of calls so far, not counting `prepare` and `peek`

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _run(self, call: Call[T]) -> dict[Node, T]: ...

    @abstractmethod
    def ask_for(self, nbytes: float) -> None:
        """Have room beside block 0 for an amount that only the data could tell, or MemoryError."""

    def prepare(self, function: Callable[[Shard, *Args], T], *args: *Args) -> list[T]:
        """Like `map`, for a function that fills `shard.cache`.

        After a loss it runs again before state is restored, so it must not read `shard.state`.
        """
        return self._by_block(self._run(Call("prepare", function, args, self.round)))

    def peek(self, function: Callable[[Shard, *Args], T], *args: *Args) -> list[T]:
        """Like `map`, for a function that changes nothing. Later rounds do not feel it."""
        return self._by_block(self._run(Call("peek", function, args, self.round)))

    def map(self, function: Callable[[Shard, *Args], T], *args: *Args) -> list[T]:
        """`function(shard, *args)` for every shard, in block order."""
        return self._by_block(self._advance(Call("map", function, args, self.round)))

    def map_reduce(
        self, function: Callable[[Shard, *Args], T], *args: *Args, combine: Combine = add
    ) -> T:
        """The results of `map`, combined pairwise in an order that placement cannot change."""
        (result,) = self._advance(Call("map", function, args, self.round, combine)).values()
        return result

    def _advance(self, call: Call[T]) -> dict[Node, T]:
        results = self._run(call)
        self.round += 1
        return results

    def _by_block(self, results: dict[Node, T]) -> list[T]:
        return [results[0, index] for index in range(len(self))]


class TeamCalls(ShardCalls):
    """Also has the workers talk among themselves, which Dask's tasks cannot carry."""

    def together(self, function: Callable[[Any, *Args], T], *args: *Args) -> T:
        """Run `function(team, *args)` once on each worker, and return the first one's result."""
        (result,) = self._advance(Call("together", function, args, self.round)).values()
        return result
