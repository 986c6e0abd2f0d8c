"""One loop for every solver: history, progress and checkpoints."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from .._typing import Array
from ..runtime import Checkpoint, Dataset, Shards
from .certify import Report, certified
from .lone import visits
from .problem import Problem
from .solver import Run, Shape, Solver

_HISTORY = ("seconds", "primal", "dual", "bytes")


class Solution(NamedTuple):
    coef: Array
    history: dict[str, Array]
    gap: float
    short: bool  # whether it ended before reaching `tol`, without being asked to


@dataclass(frozen=True)
class Watcher:
    """Hears of each round, with a way to get its coefficients, and returns whether to stop."""

    on_round: Callable[[dict[str, float], Callable[[], Array]], bool]
    live: bool  # whether it must hear of each round before the next begins


class Driver:
    """Solves problems on one dataset with one solver, loading the blocks once."""

    def __init__(
        self,
        data: Dataset,
        problem: Problem,
        solver: Solver,
        *,
        tol: float,
        max_iter: int,
        seed: int,
        threads: int | None = None,
    ) -> None:
        self.solver, self.shape, self.seed = solver, Shape.of(data), seed
        self.shards = Shards(solver.blocks(problem, data), seed, threads)
        self.targets = data.targets() if solver.by_columns(problem, self.shape) else None
        self._tol, self._max_iter = tol, max_iter

    def __enter__(self) -> "Driver":
        self.shards.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self.shards.__exit__(*error)

    def solve(
        self,
        problem: Problem,
        start: Array | None = None,
        watcher: Watcher | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> Solution:
        if start is None:
            start = np.zeros((problem.n_outputs, self.shape.n_features + 1))
        run = Run(problem, self.shape, self._tol, self.targets, {"coef": start.copy()})
        history: list[list[float]] = []
        coef: Callable[[], Array] = start.copy
        if checkpoint and (resumed := checkpoint.load()):
            coef = resumed.model["coef"].copy
            run.state = {"coef": coef()}
            if resumed.state is not None:
                history, run.state = resumed.state.pop("history").tolist(), resumed.state
                checkpoint.restore(self.shards)

        began = time.perf_counter() - (history[-1][0] if history else 0)
        sent, ended = self.shards.bytes, False
        for reports in self._rounds(run, self._max_iter - len(history), watcher):
            seconds = time.perf_counter() - began
            moved, sent = self.shards.bytes - sent, self.shards.bytes
            for primal, dual, converged, coef, ago in reports:
                history.append([seconds - ago, primal, dual, moved / len(reports)])
                figures = {"objective": primal, "gap": (primal - dual) / (primal or 1)}
                ended = bool(watcher and watcher.on_round(figures, coef)) or converged
            if ended:
                break
            if checkpoint:
                checkpoint.offer(
                    self.shards,
                    lambda coef=coef: ({"coef": coef()}, {**run.state, "history": history}),  # type: ignore[misc]
                )
        columns = dict(zip(_HISTORY, np.transpose(history), strict=True))
        columns["bytes"] = columns["bytes"].astype(np.int64)
        gap = float(columns["primal"][-1] - columns["dual"][-1])
        solution = Solution(coef(), columns, gap, short=not ended)
        if checkpoint:
            checkpoint.finish()
        return solution

    def _rounds(self, run: Run, rounds: int, watcher: Watcher | None) -> Iterator[list[Report]]:
        lone = len(self.shards) == 1 and self.shards.remote
        if lone and self.solver.portable and not (watcher and watcher.live):
            return visits(self.solver, run, self.shards, rounds)
        return ([report] for report in islice(certified(self.solver, run, self.shards), rounds))
