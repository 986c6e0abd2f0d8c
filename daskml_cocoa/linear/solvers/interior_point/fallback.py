"""The interior-point method in reserve, behind a solver that is usually much faster."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.linear.certificate import Round, StallDetector
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solver import Run, Shape, Solver
from daskml_cocoa.runtime import Blocks, ShardCalls, record

from .solver import InteriorPoint, InteriorPointState

_PROGRESS = 0.25
# A round counts `_FUTILE` times if it moves the objective by under this share of `tol`, while the
# bound is still far off. The model is then as good as found, and only its proof is missing.
_SETTLED, _FUTILE = 0.1, 2
_ROUNDING = 1e-8  # a relative gap that the reserve could hardly improve on


@record
class FallbackState:
    inner: Any
    detector: StallDetector | None  # None once the reserve has been called
    stalled: bool = False
    last: tuple[float, float] = (np.inf, 0.0)  # the first solver's objective and its bound
    reserve: InteriorPointState | None = None

    def coefficients(self, run: Run, shards: ShardCalls) -> Array:
        return (self.reserve or self.inner).coefficients(run, shards)


class Fallback(Solver):
    """The `first` gives way if its gap does not fall to a quarter in `patience` rounds, or if it
    ends short. It goes on where it was if the reserve declines, or finds no better model."""

    name = "auto"

    def __init__(self, first: Solver, patience: int) -> None:
        self.first = first
        self.patience = patience

    def obstacle(self, problem: Problem, shape: Shape) -> str | None:
        return self.first.obstacle(problem, shape)

    def by_columns(self, problem: Problem, shape: Shape) -> bool:
        return self.first.by_columns(problem, shape)

    def blocks(self, problem: Problem, data: Dataset) -> Blocks:
        return self.first.blocks(problem, data)

    def running(self, state: FallbackState | None) -> Solver:
        if state and state.reserve:
            return InteriorPoint()
        return self.first.running(state and state.inner)

    def start(self, run: Run, shards: ShardCalls, coef: Array) -> FallbackState:
        detector = StallDetector(self.patience, _PROGRESS)
        return FallbackState(self.first.start(run, shards, coef), detector)

    def iterate(self, run: Run, shards: ShardCalls, state: FallbackState) -> Iterator[Round]:
        if state.detector:
            for found in () if state.stalled else self.first.iterate(run, shards, state.inner):
                settled = abs(state.last[0] - found.primal) < _SETTLED * run.tol * found.primal
                weight = _FUTILE if settled and found.dual < found.primal / 2 else 1
                state.last = found.primal, found.dual
                state.stalled = state.detector.stalled(found.primal - found.dual, weight)
                yield found
                if state.stalled:
                    break
            if state.last[1] < (1 - _ROUNDING) * state.last[0]:
                state.reserve = InteriorPoint().start(run, shards, state.coefficients(run, shards))
            state.detector = None
        if state.reserve:
            yield from InteriorPoint().iterate(run, shards, state.reserve)
            if not state.stalled or np.sum(state.reserve.best.primal) < (1 - 1e-12) * state.last[0]:
                return
            state.reserve = None
        if state.stalled:
            yield from self.first.iterate(run, shards, state.inner)
