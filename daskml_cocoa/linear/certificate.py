"""The bounds on the optimum that a fit has found, and the rule for stopping."""

from dataclasses import field
from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import record

# An objective this far below that of no model counts as zero, where a relative gap means nothing.
_FLOOR = 1e-8
# Beside the other outputs, one this small is what rounding leaves of a perfect fit.
_NOISE = 1e-24
# Without a penalty, the gain left is weighed against this share of one row's loss. A level with a
# single row is then fitted to a fraction of a percent, however many other rows there are.
_ROW = 0.1


class Round(NamedTuple):
    primal: float
    dual: float  # the best bound so far; NaN without a penalty
    converged: bool


class Shortfall(NamedTuple):
    """How a solve ended that did not reach `tol`."""

    gap: float  # of the worst output, as a share of its objective; NaN without a penalty
    solver: str
    rounds: int
    columns: Array  # those whose rounding is to blame, if any are


@record
class Certificate:
    """Each output is held to `tol` by itself, or a large target would hide a small one's error."""

    null_objective: Array | float | None = None  # that of no model; by default, the first round's
    primal: Array = field(default_factory=lambda: np.zeros(1))  # each objective in the last round
    dual: Array = field(default_factory=lambda: np.zeros(1))  # the greatest lower bound on each

    def update(
        self, primal: Array, dual: Array | None, gain: Array | float, tol: float, n_rows: int
    ) -> Round:
        """Without a penalty there is no `dual`, and what a further step would `gain` stands in."""
        self.primal, objective = primal.copy(), float(primal.sum())
        if self.null_objective is None:
            self.null_objective = self.primal
        if dual is None:
            flat = gain <= tol * np.maximum(min(tol, _ROW / n_rows) * primal, _FLOOR * self.sizes())
            return Round(objective, np.nan, bool((flat | (primal == 0)).all()))
        self.dual = np.fmax(self.dual, dual)
        return Round(objective, self.bound(), self.relative_gap() <= tol)

    def bound(self) -> float:
        return float(np.minimum(self.dual, self.primal).sum())

    def sizes(self) -> Array:
        """What each output's gap is measured against."""
        floor = np.maximum(_FLOOR * np.asarray(self.null_objective), _NOISE * self.primal.sum())
        return np.maximum(self.primal, floor)

    def relative_gap(self) -> float:
        """That of the worst output."""
        gaps, sizes = np.maximum(self.primal - self.dual, 0), self.sizes()
        if not np.isfinite(gaps).all():
            return np.inf
        return float(np.divide(gaps, sizes, out=np.zeros(len(gaps)), where=sizes > 0).max())

    def gap(self, primal: Array) -> float:
        return float((primal - self.dual).sum())


@record
class Best:
    """Each objective's lowest value and its model, for a solver whose objective can rise."""

    primal: Array = field(default_factory=lambda: np.full(1, np.inf))
    model: Array = field(default_factory=lambda: np.empty(0))  # with a row for each output

    def update(self, primal: Array, model: Array) -> Array:
        """Returns, as a column, which objectives this model is the best for."""
        better = (primal <= self.primal)[:, None]
        self.primal = np.minimum(primal, self.primal)  # NaN must show
        first = not self.model.size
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
