"""Runs a solver on a dataset, and keeps its history."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import (
    Algorithm,
    Checkpoint,
    Leader,
    Observer,
    Report,
    Shards,
    drive,
    record,
)
from daskml_cocoa.runtime.loop import Batch, worker_loop

from .certificate import Certificate, Round
from .partition.columns import targets_of
from .problem import Problem
from .projection import Projection
from .solver import Run, Shape, Solver, SolverState

_HISTORY = ("seconds", "primal", "dual", "bytes")
# What a round costs per block besides its entries, counted in entries: by tasks, and otherwise.
_TASK_OVERHEAD, _MESSAGE_OVERHEAD = 1 << 19, 1 << 16
_STATE_BYTES = 32  # for each row and output: targets, margins and duals


class Solution(NamedTuple):
    coef: Array
    history: dict[str, Array]
    gap: float
    short: bool  # whether it ended before reaching `tol`, without being asked to
    solver: str  # the name of the one that took the last step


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
        blocks = solver.blocks(problem, data)
        if solver.by_columns(problem, self.shape):
            blocks = data.with_targets(blocks)
        else:
            row_bytes = _STATE_BYTES * problem.n_outputs
            blocks = replace(blocks, state_bytes=row_bytes * data.n_rows)
        self.shards = Shards(blocks, seed, threads)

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
        return drive(_LinearFit(self, problem, start), observer, checkpoint)


@record
class SolveState:
    """What travels between the client and the leader, which keeps the solver's own state."""

    certificate: Certificate
    start: Array | None  # the first coefficients, unless they are zero
    started: bool = False
    solver: str = ""
    final: Array | None = None  # the coefficients, once they have converged
    state: SolverState | None = None  # of a solver that runs on the client
    projection: Projection | None = None

    @classmethod
    def at(cls, coef: Array | None) -> Self:
        if coef is None or not coef.any():
            return cls(Certificate(), None)
        # A warm start's first objective may be anything, so it cannot stand for the null model's.
        return cls(Certificate(null_objective=0.0), coef.copy())


@record
class LinearFitState:
    solve: SolveState
    history: list[list[float]]


class _LinearFit(Algorithm[Solution]):
    state: LinearFitState
    shards: Shards

    def __init__(self, trainer: Trainer, problem: Problem, start: Array | None) -> None:
        self._trainer, self.shards, self._short = trainer, trainer.shards, False
        self._run = Run(problem, trainer.shape, trainer.tol, None, Certificate())
        self.state = LinearFitState(SolveState.at(start), [])

    def restart(self, model: Mapping[str, Array]) -> None:
        self.state = LinearFitState(SolveState.at(model["coef"]), [])

    def model(self) -> dict[str, Array]:
        solve = self.state.solve
        if solve.final is not None:
            return {"coef": solve.final}
        if solve.state is not None:
            return {"coef": solve.state.coefficients(self._run, self.shards)}
        return {"coef": self.shards.lead(fetch_coefficients, self._run, peek=True)}

    def result(self) -> Solution:
        columns = dict(zip(_HISTORY, np.transpose(self.state.history), strict=True))
        columns["bytes"] = columns["bytes"].astype(np.int64)
        gap = float(columns["primal"][-1] - columns["dual"][-1])
        return Solution(self.model()["coef"], columns, gap, self._short, self.state.solve.solver)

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
        if not solver.portable:
            rounds = _certified(solver, self._run, self.shards, state, keeper=state)
            return (Batch([found], [0.0], state) for found in islice(rounds, limit))
        overhead = _TASK_OVERHEAD if solver.by_tasks else _MESSAGE_OVERHEAD
        entries = shape.nnz * self._run.problem.n_outputs + overhead * len(self.shards)
        launch = partial(self.shards.lead, by_tasks=solver.by_tasks)
        return worker_loop(launch, partial(_lead, solver, self._run), state, limit, entries, singly)


def _lead(solver: Solver, run: Run, leader: Leader, state: SolveState) -> Iterator[Round]:
    run = run._replace(targets=targets_of(leader))
    for found in _certified(solver, run, leader, state, keeper=leader):
        if found.converged:  # which saves the client a task
            state.final = leader.state.coefficients(run, leader)
        yield found


def fetch_coefficients(leader: Leader, run: Run) -> Array:
    return leader.state.coefficients(run, leader)


def _certified(
    solver: Solver, run: Run, shards: Any, state: SolveState, keeper: Leader | SolveState
) -> Iterator[Round]:
    """The solver's rounds, up to the first whose gap is within `tol` of its objective."""
    run = run._replace(certificate=state.certificate)
    if not state.started:
        shape = run.problem.n_outputs, run.shape.n_features + 1
        keeper.state = solver.start(
            run, shards, np.zeros(shape) if state.start is None else state.start
        )
        state.start, state.started = None, True
        if run.problem.has_gap and len(run.problem.unpenalised):
            state.projection = Projection()
    for found in solver.iterate(run, shards, keeper.state):
        state.solver = solver.running(keeper.state).name
        if not np.isfinite(found.primal):
            raise ValueError(
                f"The objective overflowed with solver={state.solver!r}. Scale X and y down, or if "
                "you set the solver's step (such as sigma), make it more cautious."
            )
        if state.projection and keeper.state:
            bound = state.projection.bound(run, shards, keeper.state)
            found = run.certificate.update(np.array([found.primal]), bound, np.inf, run.tol)
        yield found
        if found.converged:
            return
