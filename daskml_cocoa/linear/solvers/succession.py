"""One solver on blocks of rows, and another that takes over from its model if the gap stalls."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.linear.certificate import Round, StallDetector
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solver import Run, Shape, Solver, many_row_blocks
from daskml_cocoa.runtime import Blocks, Shard, ShardCalls, record

from .quasi_newton.layout import head_share, survey

# If the heaviest few columns hold more than this share of Σ x², they set a row's whole step.
_UNEVEN = 0.7


@record
class SuccessionState:
    inner: Any
    detector: StallDetector | None  # None once the second solver runs
    stalled: bool = False

    def coefficients(self, run: Run, shards: ShardCalls) -> Array:
        return self.inner.coefficients(run, shards)


class Succession(Solver):
    """The `first` gives way if its gap does not halve in `patience` rounds, or if it ends short.

    With `needs_even_columns`, it does not begin on data in which a few columns outweigh the rest.
    """

    name = "auto"

    def __init__(
        self, first: Solver, second: Solver, patience: int, needs_even_columns: bool = False
    ) -> None:
        self.first = first
        self.second = second
        self.patience = patience
        self.needs_even_columns = needs_even_columns

    def obstacle(self, problem: Problem, shape: Shape) -> str | None:
        return self.first.obstacle(problem, shape)

    def blocks(self, problem: Problem, data: Dataset) -> Blocks:
        blocks = self.first.blocks(problem, data)
        if self.first.by_tasks and data.sparse and not Shape.of(data).small:
            return many_row_blocks(problem, data)  # such blocks are large enough to need few rounds
        return blocks

    def running(self, state: SuccessionState | None) -> Solver:
        return self.first if state is None or state.detector else self.second

    def start(self, run: Run, shards: ShardCalls, coef: Array) -> SuccessionState:
        if self.needs_even_columns and head_share(shards.map_reduce(survey, run.problem)) > _UNEVEN:
            return SuccessionState(self.second.start(run, shards, coef), None)
        detector = StallDetector(self.patience, 0.5)
        return SuccessionState(self.first.start(run, shards, coef), detector)

    def iterate(self, run: Run, shards: ShardCalls, state: SuccessionState) -> Iterator[Round]:
        if state.detector:
            for found in () if state.stalled else self.first.iterate(run, shards, state.inner):
                gap = found.primal - found.dual
                state.stalled = bool(np.isfinite(gap) and state.detector.stalled(gap))
                yield found
                if state.stalled:
                    break
            coef = state.coefficients(run, shards)
            shards.map(forget)
            state.inner, state.detector = self.second.start(run, shards, coef), None
        yield from self.second.iterate(run, shards, state.inner)


def forget(shard: Shard) -> None:
    shard.state, shard.cache = {}, {}
