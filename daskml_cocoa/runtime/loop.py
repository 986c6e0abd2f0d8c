"""The one loop on the workers: many rounds in a task, with no word to the scheduler.

A task costs a trip through the scheduler, and is the least that a lost worker makes us repeat. So
it lasts about a second. How rounds are grouped into tasks never changes a result.
"""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

Workers = TypeVar("Workers")  # a team, or a leader
State = TypeVar("State")
Found = TypeVar("Found")  # something small, in each round

_TASK_SECONDS = 1.0
_GUESSED_ENTRIES_PER_SECOND = 1 << 26
_MOST_ROUNDS_PER_TASK = 1000
_CLOCK_TICK = 0.016  # on Windows, a shorter task may seem to take no time


class Batch(NamedTuple, Generic[Found, State]):
    reports: list[Found]
    ages: list[float]  # seconds from each round's end to the batch's
    state: State


def worker_loop(
    launch: Callable[..., Batch[Found, State]],
    rounds: Callable[[Workers, State], Iterator[Found]],
    state: State,
    limit: float,
    entries: float = math.inf,
    singly: bool = False,
    most: int | None = None,
    name: str | None = None,
) -> Iterator[Batch[Found, State]]:
    """Run until `rounds` ends, or for `limit` rounds, and at `most` so many in a task.

    `rounds` advances `state` in place, and `launch` is a method of `Shards` that runs it. The first
    task is sized by the `entries` that a round reads, if known, and later ones by the clock. The
    tasks have this `name` on Dask's dashboard, or else that of `rounds`.
    """
    task = partial(run_rounds)
    vars(task)["__name__"] = name or getattr(getattr(rounds, "func", rounds), "__name__", "rounds")
    most = 1 if singly else most or _MOST_ROUNDS_PER_TASK
    rounds_per_second = _GUESSED_ENTRIES_PER_SECOND / max(entries, 1)
    while limit > 0:
        count = int(max(min(rounds_per_second * _TASK_SECONDS, most, limit), 1))
        began = time.perf_counter()
        batch = launch(task, rounds, state, count)
        rounds_per_second = count / max(time.perf_counter() - began, _CLOCK_TICK)
        yield batch
        if len(batch.reports) < count:
            return
        state, limit = batch.state, limit - count


def run_rounds(
    workers: Workers, rounds: Callable[[Workers, State], Iterator[Found]], state: State, count: int
) -> Batch[Found, State]:
    timed = [(report, time.perf_counter()) for report in islice(rounds(workers, state), count)]
    ages = [timed[-1][1] - ended for _, ended in timed]
    return Batch([report for report, _ in timed], ages, state)
