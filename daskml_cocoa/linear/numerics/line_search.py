"""The length of a step along a direction, for several convex objectives at once.

Along a line, a convex function's slope only rises, and its minimum is where the slope passes zero.
The search keeps that point in a bracket, and narrows the bracket until the slope at one end is
gentle enough to trust the secant. It uses slopes because they stay well above rounding error until
the very end, when values no longer differ.

Solvers differ in what a *probe* costs them, and so in how many lengths each one tries.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.objectives import Penalty

#: With a kinked penalty, a slope is taken this much short of its length, since a step can end on
#: the kink of a coefficient that it sets to zero.
JUST_SHORT = 1 - 1e-9
_JUST_BEGUN = 1e-12  # likewise, a length by which coefficients that start at zero have left it
_MOST_GROWTH = 8  # of a stride past the last trial, where two slopes are too alike to extrapolate
_SECANT_LIMITS = 0.02, 0.9  # as shares of the bracket, so that it always shrinks
_RETREAT = 0.1  # a step that is too long from the start may be so by orders of magnitude


@dataclass(frozen=True)
class Search:
    """How a solver searches. A slope's *steepness* is its size as a share of the first slope's."""

    near: float  # the steepness from which the secant's zero is taken
    most_probes: int
    flat: float = 0.0  # the steepness at which a trial itself is taken
    opening: tuple[float, ...] = (1.0,)  # the lengths in the first probe
    width: int = 1  # how many each later probe has
    bold: bool = False  # whether a whole step just past the minimum is taken, however steep its end


class _Trial(NamedTuple):
    length: float
    slope: float


_UNTRIED = _Trial(math.inf, math.inf)


class _Bracket:
    """One objective's search, with the four trials that are nearest to its minimum."""

    def __init__(self, first: float, most: float, search: Search) -> None:
        self._first, self._most, self._search = first, most, search
        self._before = self._low = _Trial(0.0, first)  # the slope is negative up to `_low`
        self._high = self._after = _UNTRIED
        self.found = None if first < 0 else 0.0

    def narrow(self, lengths: list[float], slopes: list[float]) -> None:
        """By trials inside it, in rising order. One that overflowed counts as too far."""
        for length, slope in zip(lengths, slopes, strict=True):
            trial = _Trial(length, math.inf if math.isnan(slope) else slope)
            if length > self._high.length:
                self._after = min(self._after, trial)
            elif slope < 0:
                self._before, self._low = self._low, trial
            else:
                self._after, self._high = self._high, trial
        self.found = self._choice()

    def _choice(self) -> float | None:
        low, high, search = self._low, self._high, self._search
        if low.length == self._most or self._slightly_overshot():
            return self._most
        nearest = high if high.slope < -low.slope else low
        steepness = abs(nearest.slope / self._first)
        if steepness <= search.flat:
            return nearest.length
        if steepness <= search.near:
            return self._onward() if high == _UNTRIED else self._at(self._secant())
        return None

    def _slightly_overshot(self) -> bool:
        """Only a whole step sets coefficients to zero, which is worth passing the minimum for."""
        high, near = self._high, self._search.near
        gentle = high.slope <= -near * self._first and (high.length == 1 or self._search.bold)
        return self._most == 1 and gentle and self._at(self._secant()) >= 1 / (1 + near)

    @property
    def settled(self) -> bool:
        """A grid narrows a found bracket for nothing, while other objectives still need probes."""
        free = self._search.width > 1 and self._first < 0 and self._high != _UNTRIED
        return self.found is not None and not free

    def next_trials(self, probes: int) -> list[float]:
        """Evenly spread, or if there is only one, at the secant's zero."""
        width, low = self._search.width, self._low.length
        if self.found is not None and self.settled:
            return [self.found] * width
        if self._high == _UNTRIED:
            return np.linspace(low, self._onward(), width + 1)[1:].tolist()
        if width > 1:
            return [self._at(k / (width + 1)) for k in range(1, width + 1)]
        if probes % 2:
            return [self._at(min(max(self._secant(), _SECANT_LIMITS[0]), _SECANT_LIMITS[1]))]
        # The secant creeps where the slope bends sharply, so every other trial bisects.
        return [self._at(0.5 if low else _RETREAT)]

    def past_kink(self) -> float:
        """For a slope that is still steep at both ends, and so has a kink between them.

        The zero is just past the kink, on the line through the two trials that follow it. Only a
        step that gets there brings the row at the kink into the next Hessian.
        """
        high, after = self._high, self._after
        if high == _UNTRIED:
            return self._low.length
        if not high.slope < after.slope < math.inf:
            return self._at(self._secant())
        back = high.slope * (after.length - high.length) / (after.slope - high.slope)
        return max(self._at(self._secant()), high.length - back)

    def _secant(self) -> float:
        """How far through the bracket the line between its ends has its zero."""
        return self._low.slope / (self._low.slope - self._high.slope)

    def _at(self, share: float) -> float:
        return self._low.length + share * (self._high.length - self._low.length)

    def _onward(self) -> float:
        """While every slope has been negative, the zero of the line through the last two."""
        before, low = self._before, self._low
        rise = abs(low.slope - before.slope)
        growth = min(-low.slope / rise, _MOST_GROWTH) if rise else _MOST_GROWTH
        return min(low.length + growth * (low.length - before.length), self._most)


def step_lengths(
    slopes_at: Callable[[Array], Array], first: Array, slopes: Array, most: float, search: Search
) -> Array:
    """Near each objective's minimum, between 0 and `most`.

    `first` is the slope at 0, and `slopes` are those at the opening lengths up to `most`. These,
    and the argument and result of `slopes_at`, have a row for each trial and a column for each
    objective.
    """
    brackets = [_Bracket(slope, most, search) for slope in first.tolist()]
    trials = [list(search.opening[: len(slopes)])] * len(brackets)
    for probes in range(1, search.most_probes + 1):
        for bracket, lengths, own in zip(brackets, trials, slopes.T.tolist(), strict=True):
            if not bracket.settled:
                bracket.narrow(lengths, own)
        if probes == search.most_probes or all(each.found is not None for each in brackets):
            break
        trials = [bracket.next_trials(probes) for bracket in brackets]
        with np.errstate(all="ignore"):
            slopes = slopes_at(np.transpose(trials))
    return np.array([b.past_kink() if b.found is None else b.found for b in brackets], float)


def penalty_slopes(penalty: Penalty, coef: Array, direction: Array, lengths: Array) -> Array:
    """At each of these lengths along a direction. With a kinked penalty, they are at most 1."""
    inside = lengths.clip(_JUST_BEGUN, JUST_SHORT) if penalty.kinked else lengths
    return np.vecdot(penalty.slope(coef + inside[:, None] * direction), direction)
