"""Runs a solver on a dataset, and keeps its history."""

import time
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Algorithm, Checkpoint, Observer, Report, Shards, drive, record
from daskml_cocoa.runtime.loop import Batch, on_one_worker, worker_loop

from .certificate import Certificate, Round
from .problem import Problem
from .solver import Run, Shape, Solver, SolverState

_HISTORY = ("seconds", "primal", "dual", "bytes")


class Solution(NamedTuple):
    coef: Array
    history: dict[str, Array]
    gap: float
    short: bool  # whether it ended before reaching `tol`, without being asked to


class Trainer:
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
        self.tol, self.max_iter = tol, max_iter
        self.shards = Shards(solver.blocks(problem, data), seed, threads)
        self.targets = data.targets() if solver.by_columns(problem, self.shape) else None
        self.shards.send_once(*self.targets or ())

    def __enter__(self) -> Self:
        self.shards.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self.shards.__exit__(*error)

    def solve(
        self,
        problem: Problem,
        start: Array | None = None,
        observer: Observer[Solution] | None = None,
        checkpoint: Checkpoint | None = None,
    ) -> Solution:
        if start is None:
            start = np.zeros((problem.n_outputs, self.shape.n_features + 1))
        return drive(_LinearFit(self, problem, start), observer, checkpoint)


@record
class SolveState:
    start: Array | None  # the first coefficients, until the solver has taken them
    certificate: Certificate
    solver: SolverState | None = None

    @classmethod
    def at(cls, coef: Array) -> Self:
        # A warm start's first objective may be anything, so it cannot stand for the null model's.
        return cls(coef.copy(), Certificate(0.0 if coef.any() else None))


@record
class LinearFitState:
    solve: SolveState
    history: list[list[float]]


class _LinearFit(Algorithm[Solution]):
    state: LinearFitState
    shards: Shards

    def __init__(self, trainer: Trainer, problem: Problem, start: Array) -> None:
        self._trainer, self.shards, self._short = trainer, trainer.shards, False
        self._run = Run(problem, trainer.shape, trainer.tol, trainer.targets, Certificate())
        self.restart({"coef": start})

    def restart(self, model: Mapping[str, Array]) -> None:
        self.state = LinearFitState(SolveState.at(model["coef"]), [])

    def model(self) -> dict[str, Array]:
        assert self.state.solve.solver is not None
        return {"coef": self.state.solve.solver.coefficients(self._run, self.shards)}

    def result(self) -> Solution:
        columns = dict(zip(_HISTORY, np.transpose(self.state.history), strict=True))
        columns["bytes"] = columns["bytes"].astype(np.int64)
        gap = float(columns["primal"][-1] - columns["dual"][-1])
        return Solution(self.model()["coef"], columns, gap, self._short)

    def batches(self, singly: bool) -> Iterator[list[Report]]:
        history, sent = self.state.history, self.shards.bytes
        began = time.perf_counter() - (history[-1][0] if history else 0)
        for rounds, ages, state in self._rounds(singly):
            self.state.solve, seconds = state, time.perf_counter() - began
            moved, sent = self.shards.bytes - sent, self.shards.bytes
            for (primal, dual, _), age in zip(rounds, ages, strict=True):
                history.append([seconds - age, primal, dual, moved / len(rounds)])
            yield [
                Report({"objective": primal, "gap": (primal - dual) / (primal or 1)}, converged)
                for primal, dual, converged in rounds
            ]
        self._short = True

    def _rounds(self, singly: bool) -> Iterator[Batch]:
        solver, shape, state = self._trainer.solver, self._run.shape, self.state.solve
        limit = self._trainer.max_iter - len(self.state.history)
        rounds = partial(solve_rounds, solver, self._run)
        # With one block there is nothing to reduce, so the rounds go to its worker.
        if len(self.shards) == 1 and self.shards.remote and solver.portable:
            entries = shape.nnz * self._run.problem.n_outputs
            return worker_loop(self.shards, on_one_worker(rounds), state, limit, entries, singly)
        return (Batch([found], [0.0], state) for found in islice(rounds(self.shards, state), limit))


def solve_rounds(solver: Solver, run: Run, shards: Any, state: SolveState) -> Iterator[Round]:
    """The solver's rounds, up to the first whose gap is within `tol` of its objective."""
    run = run._replace(certificate=state.certificate)
    if state.start is not None:
        state.solver, state.start = solver.start(run, shards, state.start), None
    for found in solver.iterate(run, shards, state.solver):
        if not np.isfinite(found.primal):
            raise ValueError(
                f"The objective overflowed with solver={solver.name!r}. Scale X and y down, or if "
                "you set the solver's step (such as sigma), make it more cautious."
            )
        yield found
        if found.converged:
            return
