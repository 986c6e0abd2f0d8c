"""Long vectors travel as float32, which halves a round's bytes, and the gap stays true.

The rounded model is the one whose objective is reported. Rounded updates make the shared vector
drift from the one that the duals imply, so the dual bound allows for the most that it can have.
"""

from typing import NamedTuple

import numpy as np

from .._typing import Array
from .problem import Feasibility, Problem

LONG = 1 << 15  # entries; a shorter message takes no time beside a round's latency
_FINEST_GAP = 1e-5  # of the objective; from here on, the model needs its last digits
_SHARE_OF_GAP = 0.05  # that the allowance for drift may take


class Message(NamedTuple):
    """Vectors with a row an output, which add field by field. An intercept is never rounded."""

    body: Array
    intercept: Array
    norm: Array  # of each row's body; in a sum, the sum of the norms

    @classmethod
    def of(cls, vectors: Array, rounded: bool) -> "Message":
        body = vectors[:, :-1]
        norm = np.sqrt(np.vecdot(body, body))
        in_range = ((norm == 0) | ((norm > 1e-20) & (norm < 1e30))).all()
        return cls(body.astype(np.float32) if rounded and in_range else body, vectors[:, -1:], norm)

    def unpacked(self) -> Array:
        return np.hstack([self.body, self.intercept])

    def drift(self, n_blocks: int) -> Array:
        """How far rounding can move a sum: once in each block, and once at each level above."""
        return self.norm * (1 + (n_blocks - 1).bit_length()) * 6e-8


def allowing_for(drift: Array, problem: Problem, feasibility: Feasibility) -> Feasibility:
    """What holds for every shared vector within `drift` of the one that gave `feasibility`.

    The root of the conjugate of a penalty with an L2 term has a slope of at most 1 / √(2 · l2).
    """
    if not drift.any():
        return feasibility
    l2 = np.array([penalty.l2 for penalty in problem.penalties])
    conjugate = (np.sqrt(feasibility.conjugate) + drift / np.sqrt(2 * l2)) ** 2
    return Feasibility(conjugate, np.zeros_like(conjugate))


def affordable(
    drift: Array, problem: Problem, feasibility: Feasibility, gap: float, objective: float
) -> bool:
    allowance = allowing_for(drift, problem, feasibility).conjugate - feasibility.conjugate
    return bool(gap > _FINEST_GAP * objective and allowance.sum() < _SHARE_OF_GAP * gap)
