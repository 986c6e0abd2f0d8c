"""Long vectors travel as float32, which halves a round's bytes, and the gap stays true.

The rounded model is the one whose objective is reported. Rounded updates make the shared vector
drift from the one that the duals imply, so the dual bound allows for the most that it can have.
"""

from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.partition.rows import DualCorrection
from daskml_cocoa.linear.problem import Feasibility, Problem
from daskml_cocoa.runtime import record

from .own_columns import OwnColumns, Scattered

LONG = 1 << 15  # entries; a shorter message takes no time beside a round's latency
_FINEST_GAP = 1e-5  # of the objective; from here on, the model needs its last digits
_SHARE_OF_GAP = 0.05  # that the allowance for drift may take

#: What blocks send: their change to the shared vector, or their exact part of it, to end the drift.
Mode: TypeAlias = Literal["rounded", "exact", "recount"]


class Message(NamedTuple):
    """Vectors with a row per output, which add field by field. An intercept is never rounded."""

    body: Array | Scattered
    intercept: Array
    norm: Array  # of each row's body; in a sum, the sum of the norms

    @classmethod
    def of(cls, vectors: Array, rounded: bool) -> "Message":
        body = vectors[:, :-1]
        norm = np.sqrt(np.vecdot(body, body))
        in_range = ((norm == 0) | ((norm > 1e-20) & (norm < 1e30))).all()
        return cls(body.astype(np.float32) if rounded and in_range else body, vectors[:, -1:], norm)

    def unpacked(self) -> Array:
        return np.hstack([np.asarray(self.body), self.intercept])

    def taken(self, own: OwnColumns) -> "Message":
        return self._replace(body=own.take(np.asarray(self.body)))

    def spread(self, own: OwnColumns) -> "Message":
        return self._replace(body=own.spread(np.asarray(self.body)))

    def drift(self, n_blocks: int) -> Array:
        """How far rounding can move a sum: once in each block, and once at each level above."""
        return self.norm * (1 + (n_blocks - 1).bit_length()) * 6e-8


def allowing_for(drift: Array, problem: Problem, feasibility: Feasibility) -> Feasibility:
    """What holds for every shared vector within `drift` of the one that gave `feasibility`.

    The root of the conjugate of a penalty with an L2 term has a slope of at most 1 / √(2 · l2).
    """
    if not drift.any():
        return feasibility
    l2 = np.array([np.min(penalty.l2) for penalty in problem.penalties])
    conjugate = (np.sqrt(feasibility.conjugate) + drift / np.sqrt(2 * l2)) ** 2
    return Feasibility(conjugate, np.zeros_like(conjugate))


@record
class Rounding:
    active: bool
    worthwhile: bool
    drift: Array  # for each output, a bound on the shared vector's error

    @classmethod
    def start(cls, model: Array, n_blocks: int, warm: bool) -> Self:
        worthwhile = model.size >= LONG and n_blocks > 1
        return cls(worthwhile and not warm, worthwhile, np.zeros(len(model)))

    @property
    def mode(self) -> Mode:
        return "rounded" if self.active else "recount" if self.drift.any() else "exact"

    def pack(self, model: Array) -> Message:
        return Message.of(model, self.active)

    def unpack_change(self, message: Message, shared: Array) -> Array:
        return message.unpacked() - shared if self.mode == "recount" else message.unpacked()

    def allow_for_drift(self, problem: Problem, exact: DualCorrection) -> DualCorrection:
        return exact._replace(feasibility=allowing_for(self.drift, problem, exact.feasibility))

    def adapt(
        self,
        problem: Problem,
        received: Message,
        n_blocks: int,
        exact: DualCorrection,
        gap: float,
        objective: float,
    ) -> None:
        """Count a round's drift, and go on rounding only if the gap can afford another like it."""
        fresh = received.drift(n_blocks)
        self.drift = self.drift + fresh if self.active else np.zeros_like(self.drift)
        self.active = self.worthwhile and gap > _FINEST_GAP * objective
        if self.active:
            ahead = allowing_for(self.drift + fresh, problem, exact.feasibility)
            allowance = (ahead.conjugate - exact.feasibility.conjugate).sum()
            self.active = bool(allowance < _SHARE_OF_GAP * gap)
