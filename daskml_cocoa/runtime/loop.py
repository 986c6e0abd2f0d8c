"""The one loop on the workers: many rounds in a task, with no word to the scheduler.

A task costs a trip through the scheduler, and is the least that a lost worker makes us repeat. So
it lasts about a second. How rounds are grouped into tasks never changes a result.
"""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, TypeAlias

from .collectives.team import Team
from .shards import Shards

#: `rounds(team, state)` advances `state` in place, and yields something small after each round.
Rounds: TypeAlias = Callable[[Team, Any], Iterator[Any]]

_TASK_SECONDS = 1.0
_GUESSED_ENTRIES_PER_SECOND = 1 << 26
_MOST_ROUNDS_PER_TASK = 1000
_CLOCK_TICK = 0.016  # on Windows, a shorter task may seem to take no time


class Batch(NamedTuple):
    reports: list[Any]
    ages: list[float]  # seconds from each round's end to the batch's
    state: Any


def worker_loop(
    shards: Shards,
    rounds: Rounds,
    state: Any,
    limit: float,
    entries: float = math.inf,
    singly: bool = False,
    most: int | None = None,
) -> Iterator[Batch]:
    """Run until `rounds` ends, or for `limit` rounds, and at `most` so many in a task.

    The first task is sized by the `entries` that a round reads, if known, and later ones by the
    clock.
    """
    most = 1 if singly else most or _MOST_ROUNDS_PER_TASK
    rounds_per_second = _GUESSED_ENTRIES_PER_SECOND / max(entries, 1)
    while limit > 0:
        count = int(max(min(rounds_per_second * _TASK_SECONDS, most, limit), 1))
        began = time.perf_counter()
        batch, shards.round = shards.together(run_rounds, rounds, state, count)
        rounds_per_second = count / max(time.perf_counter() - began, _CLOCK_TICK)
        yield batch
        if len(batch.reports) < count:
            return
        state, limit = batch.state, limit - count


def run_rounds(team: Team, rounds: Rounds, state: Any, count: int) -> tuple[Batch, int]:
    team.round -= 1  # this call only carries others
    timed = [(report, time.perf_counter()) for report in islice(rounds(team, state), count)]
    ages = [timed[-1][1] - ended for _, ended in timed]
    return Batch([report for report, _ in timed], ages, state), team.round


def on_one_worker(rounds: Callable[[Any, Any], Iterator[Any]]) -> Rounds:
    """Fit `rounds(shards, state)`, which is written for the client, to the loop. One block only."""
    return partial(_with_local_shards, rounds)


def _with_local_shards(rounds: Any, team: Team, state: Any) -> Iterator[Any]:
    return rounds(_LocalShards(team), state)


class _LocalShards:
    """`Shards`, for a shard in this process. It counts rounds alike, so the seeds are the same."""

    def __init__(self, team: Team) -> None:
        self._team, (self._shard,) = team, team.shards

    def __len__(self) -> int:
        return 1

    def together(self, function: Callable[..., Any], *args: Any) -> Any:
        self._shard.round, self._team.round = self._team.round, self._team.round + 1
        return function(self._team, *args)

    def map_reduce(self, function: Callable[..., Any], *args: Any, combine: Any = None) -> Any:
        return self.together(lambda _: function(self._shard, *args))

    def map(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        return [self.map_reduce(function, *args)]
