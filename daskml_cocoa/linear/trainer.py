"""Runs a plan of solvers on a dataset, and keeps its history."""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Self, TypeVar, cast

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import (
    Algorithm,
    Checkpoint,
    Leader,
    Observer,
    Report,
    ShardCalls,
    Shards,
    TeamCalls,
    drive,
    record,
)
from daskml_cocoa.runtime.loop import Batch, worker_loop

from .certificate import Certificate, Round, Shortfall
from .conditioning.audit import REFINING_ROUNDS, Audit
from .duals import confirmed, dual_values
from .partition.columns import targets_of
from .plan import Plan, Position, States, turn
from .problem import Problem
from .projection import Projection
from .sizes import SIZES
from .solver import Details, Run, Shape, Solver, SolverState, TaskSolver

T = TypeVar("T")

_HISTORY = ("seconds", "primal", "dual", "bytes")


@dataclass(frozen=True)
class Solution:
    coef: Array
    history: dict[str, Array]
    gap: float
    short: bool  # whether it ended before reaching `tol`, without being asked to
    info: dict[str, Any]  # for `solver_info_`
    duals: Array | None = None  # if asked for: a row for each output, with the rows' costs

    @property
    def solver(self) -> str:
        """The name of the one that took the last step."""
        return self.info["stages"][-1]


class Trainer:
    """Solves problems on one dataset with one plan, loading the blocks once.

    `on_short` hears of each solve that ends short of `tol` without being asked to. If it may
    `overrun`, a solve that has used up its rounds gets a few more for a refinement.
    """

    def __init__(
        self,
        data: Dataset,
        problem: Problem,
        plan: Plan,
        *,
        tol: float,
        max_iter: int,
        seed: int,
        threads: int | None = None,
        on_short: Callable[[Shortfall], None] | None = None,
        overrun: bool = False,
    ) -> None:
        self.plan, self.shape, self.seed = plan, Shape.of(data), seed
        self.tol, self.max_iter, self._on_short, self._overrun = tol, max_iter, on_short, overrun
        self.solver = plan.stages[0].solver  # the first
        blocks = (plan.cut_for or self.solver).blocks(problem, data)
        if by_columns := self.solver.by_columns(problem, self.shape):
            blocks = data.with_targets(blocks)
        blocks = blocks.holding(self.solver.footprint(problem, self.shape, blocks))
        self.shards = Shards(blocks, seed, threads)
        self.audit = Audit(data, self.shards, by_columns, threads)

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
        keep_duals: bool = False,
    ) -> Solution:
        run = Run(problem, self.shape, self.tol, None, Certificate(), keep_duals)
        solution = drive(fit := _LinearFit(self, run, start), observer, checkpoint)
        left = max(self.max_iter - len(fit.state.history), REFINING_ROUNDS * self._overrun)
        if (shortfall := fit.review(solution, left)) and self._on_short:
            self._on_short(shortfall)
        solution = fit.result()
        return replace(solution, duals=fit.read(dual_values)) if keep_duals else solution


@record
class SolveState:
    """What travels between the client and the leader, which keeps the solvers' own states."""

    certificate: Certificate
    start: Array | None  # the first coefficients, unless they are zero
    position: Position
    stages: list[str] = field(default_factory=list)  # the names of the solvers that have run
    rounds: list[int] = field(default_factory=list)  # of each
    details: Details = field(default_factory=dict)
    final: Array | None = None  # the coefficients, once they have converged
    states: States | None = None  # of a solver that runs on the client
    projection: Projection | None = None

    @classmethod
    def at(cls, plan: Plan, coef: Array | None) -> Self:
        if coef is None or not coef.any():
            return cls(Certificate(), None, Position.first(plan))
        # A warm start's first objective may be anything, so it cannot stand for the null model's.
        return cls(Certificate(null_objective=0.0), coef.copy(), Position.first(plan))

    def count(self, solver: str, details: Details) -> None:
        """A round."""
        if self.stages[-1:] != [solver]:
            self.stages.append(solver)
            self.rounds.append(0)
        self.rounds[-1] += 1
        self.details |= details
        self.start = None  # which need travel no more


class Refined(NamedTuple):
    """In place of a solver's state, once a refinement has moved on from it."""

    coef: Array

    def coefficients(self, run: Run, shards: ShardCalls) -> Array:
        return self.coef


@record
class LinearFitState:
    solve: SolveState
    history: list[list[float]]


class _LinearFit(Algorithm[Solution]):
    state: LinearFitState
    shards: Shards

    def __init__(self, trainer: Trainer, run: Run, start: Array | None) -> None:
        self._trainer, self.shards, self._short = trainer, trainer.shards, False
        self._converged = False
        self._refined: Refined | None = None
        self._run = run
        self.state = LinearFitState(SolveState.at(trainer.plan, start), [])

    def restart(self, model: Mapping[str, Array]) -> None:
        self.state = LinearFitState(SolveState.at(self._trainer.plan, model["coef"]), [])

    def model(self) -> dict[str, Array]:
        final = self.state.solve.final
        return {"coef": self.read(coefficients) if final is None else final}

    def read(self, reader: Callable[[Run, ShardCalls, SolverState], T]) -> T:
        """Something of the latest solver's state, wherever that is kept."""
        if (states := self.state.solve.states) and not self._refined:
            return reader(self._run, self.shards, states.latest)
        return self.shards.lead(read_state, reader, self._run, self._refined, peek=True)

    def result(self) -> Solution:
        columns = dict(zip(_HISTORY, np.transpose(self.state.history), strict=True))
        columns["bytes"] = columns["bytes"].astype(np.int64)
        gap = float(columns["primal"][-1] - columns["dual"][-1])
        solve = self.state.solve
        info = {"stages": list(solve.stages), "rounds": list(solve.rounds), **solve.details}
        return Solution(self.model()["coef"], columns, gap, self._short, info)

    def review(self, found: Solution, rounds: int) -> Shortfall | None:
        """Have the end audited, and refined in at most so many rounds unless it was stopped."""
        solve, history = self.state.solve, self.state.history
        run = self._run._replace(certificate=solve.certificate)
        stopped = not (found.short or self._converged)
        began, sent = time.perf_counter(), self.shards.bytes
        solve.final, more, settled, blamed = self._trainer.audit.review(
            run, found.coef, found.solver, self._converged, 0 if stopped else rounds
        )
        seconds, moved = time.perf_counter() - began, self.shards.bytes - sent
        for primal, dual, _ in more:
            history.append([history[-1][0] + seconds / len(more), primal, dual, moved / len(more)])
            solve.count("refinement", {})
            self._refined = Refined(solve.final)
        bound = run.certificate.bound()
        for line in history:
            line[2] = min(line[2], bound)  # which leaves a NaN as it is
        self._short = not (settled or stopped)
        gap = run.certificate.relative_gap() if run.problem.has_gap else np.nan
        return Shortfall(gap, solve.stages[-1], len(history), blamed) if self._short else None

    def batches(self, singly: bool) -> Iterator[list[Report]]:
        history, sent = self.state.history, self.shards.bytes
        began = time.perf_counter() - (history[-1][0] if history else 0)
        for rounds, ages, state in self._rounds(singly):
            self.state.solve, seconds = state, time.perf_counter() - began
            if not rounds:
                continue
            moved, sent = self.shards.bytes - sent, self.shards.bytes
            self._converged = rounds[-1].converged
            for (primal, dual, _), age in zip(rounds, ages, strict=True):
                history.append([seconds - age, primal, dual, moved / len(rounds)])
            yield [
                Report({"objective": primal, "gap": (primal - dual) / (primal or 1)}, converged)
                for primal, dual, converged in rounds
            ]
        self._short = True

    def _rounds(self, singly: bool) -> Iterator[Batch[Round, SolveState]]:
        """A batch ends where a turn does, so that each solver runs on its own transport."""
        while solver := self.state.solve.position.solver(self._trainer.plan):
            trainer, objectives = self._trainer, [line[1] for line in self.state.history]
            if (left := trainer.max_iter - len(objectives)) <= 0:
                return
            if not (limit := trainer.audit.allowed(self._run, solver.name, objectives, left)):
                return
            self.shards.require(
                solver.footprint(self._run.problem, trainer.shape, self.shards.blocks)
            )
            began = self.state.solve.position.turn
            for batch in self._batches_of(solver, limit, singly):
                yield batch
                if batch.state.position.turn != began:
                    break

    def _batches_of(
        self, solver: Solver, limit: int, singly: bool
    ) -> Iterator[Batch[Round, SolveState]]:
        plan, run, state = self._trainer.plan, self._run, self.state.solve
        if not solver.portable:
            state.states = state.states or States()
            rounds = _certified(plan, run, self.shards, state, state.states)
            return (Batch([found], [0.0], state) for found in islice(rounds, limit))
        by_tasks = isinstance(solver, TaskSolver)
        overhead = SIZES.task if by_tasks else SIZES.message
        entries = run.shape.nnz * run.problem.n_outputs + overhead * len(self.shards)
        launch = self._lead_by_tasks if by_tasks else self.shards.lead
        lead, name = partial(_lead, plan, run), f"{solver.name}_rounds"
        return worker_loop(launch, lead, state, limit, entries, singly, name=name)

    def _lead_by_tasks(
        self, task: Callable[..., T], rounds: object, state: SolveState, count: int
    ) -> T:
        return self.shards.lead_by_tasks(task, rounds, state, count, likely_calls=count)


def _lead(plan: Plan, run: Run, leader: Leader, state: SolveState) -> Iterator[Round]:
    run = run._replace(targets=targets_of(leader))
    if not state.stages:  # the last solve's may still be there
        leader.state = States()
    # Only a `TaskSolver`, which asks for no more, gets a leader without a team.
    for found in _certified(plan, run, cast(TeamCalls, leader), state, leader.state):
        if found.converged:  # which saves the client a task
            state.final = coefficients(run, leader, leader.state.latest)
        yield found


def read_state(
    leader: Leader,
    reader: Callable[[Run, ShardCalls, SolverState], T],
    run: Run,
    state: SolverState | None,
) -> T:
    return reader(run._replace(targets=targets_of(leader)), leader, state or leader.state.latest)


def coefficients(run: Run, shards: ShardCalls, state: SolverState) -> Array:
    return state.coefficients(run, shards)


def _certified(
    plan: Plan, run: Run, shards: TeamCalls, state: SolveState, states: States
) -> Iterator[Round]:
    """The rounds of one turn, up to the first whose gap is within `tol` of its objective."""
    run, at = run._replace(certificate=state.certificate), state.position
    solver = at.solver(plan)
    assert solver is not None
    if run.problem.has_gap and len(run.problem.unpenalised):
        state.projection = state.projection or Projection()
    for found in turn(plan, run, shards, at, states, state.start):
        state.count(solver.name, solver.details(states.latest))
        if not np.isfinite(found.primal):
            raise ValueError(
                f"The objective overflowed with solver={solver.name!r}. Scale X and y down, or if "
                "you set the solver's step (such as sigma), make it more cautious."
            )
        if state.projection:
            found = state.projection.certify(run, shards, states.latest)
        if found.converged and run.keep_duals:
            found = confirmed(run, shards, states.latest, found)
        at.hear(found, run.tol)
        if gives_way := at.stalled and not found.converged:
            at.end_turn(plan)  # before the yield, at which a batch may end
        yield found
        if gives_way or found.converged:
            return
    at.end_turn(plan)
