"""σ′ for a loss whose curvature has no bound (Dünner et al., ICML 2018)."""

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.problem import Problem, Rows
from daskml_cocoa.runtime import record

from .tuning import TUNING


@record
class TrustRegion:
    """Each output's σ′ is the curvature that its last step met, over what the blocks modelled."""

    sigma: Array

    def adapt(
        self, problem: Problem, rows: Rows, old: Array, new: Array, modelled: Array, kept: Array
    ) -> None:
        """After a step from the `old` margins to the `new`, which some outputs have not `kept`."""
        fall = problem.loss.dual(rows.y, old) - problem.loss.dual(rows.y, new)
        met, last = problem.weigh(rows, fall * (new - old)), self.sigma
        shown = np.divide(met, modelled, out=last.copy(), where=modelled > 0)
        sigma = shown.clip(np.maximum(last / TUNING.most_change, 0.5), last * TUNING.most_change)
        self.sigma = np.where(kept, sigma, sigma.clip(2 * last, TUNING.most_caution))
