"""σ′ for a loss whose curvature has no bound (Dünner et al., ICML 2018)."""

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.problem import Problem, Rows
from daskml_cocoa.runtime import record

from .tuning import TUNING


@record
class TrustRegion:
    """σ′ is the curvature that the last step met, over what the blocks modelled apart."""

    sigma: float
    last_sigma: float

    def adapt(self, problem: Problem, rows: Rows, old: Array, new: Array, modelled: Array) -> None:
        """After a step from the `old` margins to the `new`."""
        fall = problem.loss.dual(rows.y, old) - problem.loss.dual(rows.y, new)
        met, self.last_sigma = problem.weigh(rows, fall * (new - old)).sum(), self.sigma
        if modelled.sum() > 0:
            limits = max(self.sigma / TUNING.most_change, 0.5), self.sigma * TUNING.most_change
            self.sigma = float(np.clip(met / modelled.sum(), *limits))

    def shrink(self) -> None:
        """After a step that was undone."""
        self.sigma = min(max(self.sigma, 2 * self.last_sigma), TUNING.most_caution)
