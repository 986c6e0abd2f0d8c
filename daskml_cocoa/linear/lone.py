"""With one block there is nothing to reduce, so the solver's loop goes to the block's worker."""

import copy
import time
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, cast

from .._typing import Array
from ..runtime import Shard, Shards, Team
from .certify import Report, certified
from .solver import Run, Solver

_ENTRIES_A_VISIT = 1 << 26  # about a second's work
_MOST_ROUNDS_A_VISIT = 200


class _OneShard:
    """`Shards`, for a shard in this process. It counts rounds alike, so the seeds are the same."""

    def __init__(self, shard: Shard) -> None:
        self._shard, self.round = shard, shard.round

    def __len__(self) -> int:
        return 1

    def peek(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        return [function(self._shard, *args)]

    def map(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        self._shard.round, self.round = self.round, self.round + 1
        return self.peek(function, *args)

    def map_reduce(self, function: Callable[..., Any], *args: Any, combine: Any = None) -> Any:
        return self.map(function, *args)[0]

    def together(self, function: Callable[..., Any], *args: Any) -> Any:
        return self.map(lambda shard: function(Team([shard], map, owners=[0], threads=1), *args))[0]


def visits(solver: Solver, run: Run, shards: Shards, rounds: int) -> Iterator[list[Report]]:
    """`certified` for at most so many rounds, several a call. The model is the same."""
    work = max(run.shape.nnz * run.problem.n_outputs, 1)
    at_most = min(max(_ENTRIES_A_VISIT // work, 1), _MOST_ROUNDS_A_VISIT)
    while rounds > 0:
        asked = min(rounds, at_most)
        ((figures, coef, run.state, shards.round),) = shards.map(solve_alone, solver, run, asked)
        if coef is not None:
            yield (reports := [Report(*row, coef.copy, ago) for row, ago in figures])
        if len(figures) < asked or reports[-1].converged:
            return
        rounds -= asked


def solve_alone(
    shard: Shard, solver: Solver, run: Run, rounds: int
) -> tuple[list[tuple[tuple[float, float, bool], float]], Array | None, dict[str, Any], int]:
    shards, run = _OneShard(shard), copy.copy(run)
    run.state = copy.deepcopy(run.state)
    reports = islice(certified(solver, run, cast(Shards, shards)), rounds)
    timed = [(report, time.perf_counter()) for report in reports]
    coef = timed[-1][0].coef() if timed else None
    figures = [(report[:3], timed[-1][1] - ended) for report, ended in timed]
    return figures, coef, run.state, shards.round
