"""The bounds on the optimum that a fit has found, and the rule for stopping."""

from typing import Any, NamedTuple

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import record

# An objective this far below that of no model counts as zero, where a relative gap means nothing.
_FLOOR = 1e-8


class Round(NamedTuple):
    primal: float
    dual: float  # the best bound so far; NaN without a penalty
    converged: bool


@record
class Certificate:
    null_objective: float | None = None  # that of no model; by default, the first round's
    dual: Any = 0.0  # the greatest lower bound on each objective

    def update(self, primal: Array, dual: Array | None, gain: float, tol: float) -> Round:
        """Without a penalty there is no `dual`, and what a gradient step would `gain` stands in."""
        objective = float(primal.sum())
        if self.null_objective is None:
            self.null_objective = objective
        size = max(objective, _FLOOR * self.null_objective)
        if dual is None:
            flat = gain <= tol * max(tol * objective, _FLOOR * size)
            return Round(objective, np.nan, bool(flat or objective == 0))
        self.dual = np.fmax(self.dual, dual)
        bound = min(float(self.dual.sum()), objective)
        return Round(objective, bound, bool(objective - bound <= tol * size))

    def gap(self, primal: Array) -> float:
        return float((primal - self.dual).sum())


@record
class Best:
    """Each objective's lowest value and its model, for a solver whose objective can rise."""

    primal: Any = np.inf
    model: Any = None  # with a row for each output

    def update(self, primal: Array, model: Array) -> Array:
        """Returns, as a column, which objectives this model is the best for."""
        better = (primal <= self.primal)[:, None]
        self.primal = np.minimum(primal, self.primal)  # NaN must show
        first = self.model is None
        self.model = model if first or better.all() else np.where(better, model, self.model)
        return better


@record
class StallDetector:
    patience: int  # rounds, in which the gap must fall to the share `progress`
    progress: float
    gap_to_beat: float = np.inf
    rounds_waited: int = 0

    def stalled(self, gap: float, weight: int = 1) -> bool:
        """Call it once in every round, which counts as `weight` of them."""
        if gap < self.progress * self.gap_to_beat:
            self.gap_to_beat, self.rounds_waited = gap, 0
        self.rounds_waited += weight
        return self.rounds_waited > self.patience
