"""Solvers in a row, each of which starts from the model that the one before left."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import Shard, ShardCalls, TeamCalls, record

from .certificate import Round, StallDetector
from .solver import Run, Solver, SolverState

#: Whether a stage is to run, from the state of the one that ran before it, if any did.
Condition: TypeAlias = Callable[[Run, ShardCalls, SolverState | None], bool]

# A round is futile if it moves the objective by under this share of `tol` while the bound is under
# half of it. The model is then as good as found, and only its proof is missing.
_SETTLED = 0.1
_CLOSED = 1e-8  # a relative gap that a reserve could hardly improve on
_BETTER = 1e-12  # a relative fall in the objective that is more than rounding


@dataclass(frozen=True)
class StallRule:
    """Solvers have stalled if the gap does not fall to the share `progress` in `patience` rounds.

    A futile round counts as `futile` of them.
    """

    patience: int
    progress: float
    futile: int = 1


@dataclass(frozen=True)
class Stage:
    """It gives way to the next when it can gain no more, or earlier by its rule."""

    solver: Solver
    gives_way: StallRule | None = None
    only_if: Condition | None = None


@dataclass(frozen=True)
class Reserve:
    """A solver that is called once, when the stages have stalled by its rule or have all ended.

    It must leave the shards' state alone. If it finds no better model, the stages go on from where
    they were.
    """

    solver: Solver
    called: StallRule


@dataclass(frozen=True)
class Plan:
    """Its solvers share their blocks, which suit the first unless they are `cut_for` another."""

    stages: tuple[Stage, ...]
    reserve: Reserve | None = None
    cut_for: Solver | None = None

    @classmethod
    def of(cls, solver: Solver) -> Self:
        return cls((Stage(solver),))


@record
class States:
    """The solvers' own, which stay with whoever takes the steps."""

    stage: SolverState | None = None
    reserve: SolverState | None = None

    @property
    def latest(self) -> SolverState:
        state = self.reserve or self.stage
        assert state is not None, "a solver has started"
        return state


@record
class Watch:
    """A `StallRule` at work."""

    detector: StallDetector
    futile: int
    objective: float = np.inf
    bound: float = 0.0
    stalled: bool = False

    @classmethod
    def by(cls, rule: StallRule) -> Self:
        return cls(StallDetector(rule.patience, rule.progress), rule.futile)

    def hear(self, found: Round, tol: float) -> None:
        settled = abs(self.objective - found.primal) < _SETTLED * tol * found.primal
        weight = self.futile if settled and found.dual < found.primal / 2 else 1
        self.objective, self.bound, gap = found.primal, found.dual, found.primal - found.dual
        self.stalled = bool(np.isfinite(gap) and self.detector.stalled(gap, weight))


@record
class Position:
    """Where a solve is in its plan. A *turn* is one solver's rounds, until it ends or gives way."""

    turn: int = 0
    stage: int = 0
    begun: bool = False  # whether that stage has its state
    stage_watch: Watch | None = None
    reserve_watch: Watch | None = None  # until the reserve has been called
    to_beat: float | None = None  # while the reserve has its turn: the stages' objective
    objective: float = np.inf  # in the last round

    @classmethod
    def first(cls, plan: Plan) -> Self:
        return cls(reserve_watch=Watch.by(plan.reserve.called) if plan.reserve else None)

    def solver(self, plan: Plan) -> Solver | None:
        """Whose turn it is. None once the plan has ended."""
        if plan.reserve and self.to_beat is not None:
            return plan.reserve.solver
        return plan.stages[self.stage].solver if self.stage < len(plan.stages) else None

    def end_turn(self, plan: Plan) -> None:
        """The solver has stalled, ended short, or declined."""
        self.turn += 1
        if self.to_beat is not None:
            if self.objective < (1 - _BETTER) * self.to_beat:
                self.stage = len(plan.stages)
            self.to_beat = None
        elif not (self.reserve_watch and self.reserve_watch.stalled):
            self.stage, self.begun, self.stage_watch = self.stage + 1, False, None
        watch = self.reserve_watch
        if watch and (watch.stalled or self.stage == len(plan.stages)):
            self.reserve_watch = None
            if watch.bound < (1 - _CLOSED) * watch.objective:
                self.to_beat = watch.objective

    def hear(self, found: Round, tol: float) -> None:
        self.objective = found.primal
        for watch in self._watches():
            watch.hear(found, tol)

    @property
    def stalled(self) -> bool:
        return any(watch.stalled for watch in self._watches())

    def _watches(self) -> list[Watch]:
        watches = (self.stage_watch, self.reserve_watch) if self.to_beat is None else ()
        return [watch for watch in watches if watch]


def turn(
    plan: Plan, run: Run, shards: TeamCalls, at: Position, states: States, start: Array | None
) -> Iterator[Round]:
    """The rounds left in this turn. `start` is the first model, if it is not zero."""
    if plan.reserve and at.to_beat is not None:
        solver = plan.reserve.solver
        own = states.reserve or solver.start(run, shards, states.latest.coefficients(run, shards))
        for found in solver.iterate(run, shards, own):
            states.reserve = own  # only now, since it may decline
            yield found
        return
    stage = plan.stages[at.stage]
    if not at.begun:
        if stage.only_if and not stage.only_if(run, shards, states.stage):
            return
        states.stage = stage.solver.start(run, shards, _handed_over(run, shards, states, start))
        at.begun, at.stage_watch = True, Watch.by(stage.gives_way) if stage.gives_way else None
    for found in () if at.stalled else stage.solver.iterate(run, shards, states.stage):
        states.reserve = None  # its model is no longer the latest
        yield found


def _handed_over(run: Run, shards: ShardCalls, states: States, start: Array | None) -> Array:
    """The model that a stage starts from. Nothing else is left of the stage before."""
    if states.stage:
        coef = states.latest.coefficients(run, shards)
        shards.map(forget)
        return coef
    return np.zeros((run.problem.n_outputs, run.shape.n_features + 1)) if start is None else start


def forget(shard: Shard) -> None:
    shard.state, shard.cache = None, {}
