"""The length of a step along a direction, for several convex objectives at once.

Along a line, a convex function's slope only rises, and its minimum is where the slope passes zero.
The search keeps that point in a bracket, and narrows the bracket until the slope at one end is
gentle enough to trust the secant. It uses slopes because they stay well above rounding error until
the very end, when values no longer differ.

Solvers differ in what a *probe* costs them, and so in how many lengths each one tries.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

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


class _Trial(NamedTuple):
    length: Array
    slope: Array

    def where(self, chosen: Array, other: "_Trial") -> "_Trial":
        return _Trial(*np.where(chosen, self, other))


class _Bracket(NamedTuple):
    """The trials that are nearest to each minimum, in order. Those not yet made are infinite."""

    before: _Trial
    low: _Trial  # the longest whose slope is negative
    high: _Trial
    after: _Trial

    @classmethod
    def open(cls, first: Array) -> Self:
        start, far = _Trial(np.zeros_like(first), first), _Trial(*np.full((2, len(first)), np.inf))
        return cls(start, start, far, far)

    def narrowed(self, lengths: Array, slopes: Array) -> "_Bracket":
        """By trials inside it, with a row for each, in rising order."""
        ends = np.array(self).swapaxes(0, 1)
        trials = np.concatenate([ends[:, :2], [lengths, slopes], ends[:, 2:]], axis=1)
        places = np.count_nonzero(slopes < 0, axis=0) + np.arange(4)[:, None]
        return _Bracket(*map(_Trial, *trials[:, places, np.arange(places.shape[1])]))

    @property
    def closed(self) -> Array:
        return self.high.length < np.inf

    @property
    def secant_share(self) -> Array:
        """How far through the bracket the line between its ends has its zero."""
        return np.fmax(self.low.slope / (self.low.slope - self.high.slope), 0)

    def at(self, share: Array) -> Array:
        return self.low.length + share * (self.high.length - self.low.length)

    def secant(self, most: float) -> Array:
        """The zero between the ends, or while the slope still falls, that of the last two."""
        before, low = self.before, self.low
        growth = np.fmin(np.abs(low.slope / (before.slope - low.slope)), _MOST_GROWTH)
        onward = low.length + (low.length - before.length) * growth
        return np.fmin(np.where(self.closed, self.at(self.secant_share), onward), most)

    def past_kink(self) -> Array:
        """For a slope that is still steep at both ends, and so has a kink between them.

        The zero is just past the kink, on the line through the two trials that follow it. Only a
        step that gets there brings the row at the kink into the next Hessian.
        """
        high, after = self.high, self.after
        climb = (after.slope - high.slope) / (after.length - high.length)
        zero = np.where(climb > 0, high.length - high.slope / climb, 0)
        return np.where(self.closed, np.fmax(self.at(self.secant_share), zero), self.low.length)

    def next_trials(self, width: int, probes: int, most: float) -> Array:
        """Evenly spread, or if there is only one, at the secant's zero."""
        if width > 1:
            shares = np.arange(1, width + 1)[:, None] / (width + 1)
        elif probes % 2:
            shares = np.clip(self.secant_share, *_SECANT_LIMITS)[None]
        else:  # the secant creeps where the slope bends sharply, so every other trial bisects
            shares = np.where(self.low.length > 0, 0.5, _RETREAT)[None]
        if self.closed.all():
            return self.at(shares)
        onward = np.linspace(self.low.length, self.secant(most), width + 1)[1:]
        return np.where(self.closed, self.at(shares), onward)


def step_lengths(
    slopes_at: Callable[[Array], Array], first: Array, slopes: Array, most: float, search: Search
) -> Array:
    """Near each objective's minimum, between 0 and `most`.

    `first` is the slope at 0, and `slopes` are those at the opening lengths up to `most`. These,
    and the argument and result of `slopes_at`, have a row for each trial and a column for each
    objective.
    """
    lengths = np.outer(search.opening[: len(slopes)], np.ones_like(first))
    bracket, best, found = _Bracket.open(first), np.zeros_like(first), ~(first < 0)
    with np.errstate(all="ignore"):  # a trial may overflow, and then counts as too far
        for probes in range(1, search.most_probes + 1):
            bracket = bracket.narrowed(lengths, slopes)
            low, high = bracket.low, bracket.high
            nearest = high.where(high.slope < -low.slope, low)
            steepness = np.abs(nearest.slope / first)

            choice = np.where(steepness <= search.flat, nearest.length, bracket.secant(most))
            # Only a step of `most` sets coefficients to zero, which is worth a small overshoot.
            small_overshoot = (high.length == most) & (high.slope <= -search.near * first)
            whole = (low.length == most) | small_overshoot
            best = np.where(found, best, np.where(whole, most, choice))
            found |= whole | (steepness <= search.near)
            if found.all() or probes == search.most_probes:
                break
            lengths = np.where(found, best, bracket.next_trials(search.width, probes, most))
            slopes = slopes_at(lengths)
        return best if found.all() else np.where(found, best, bracket.past_kink())


def penalty_slopes(penalty: Penalty, coef: Array, direction: Array, lengths: Array) -> Array:
    """At each of these lengths along a direction. With a kinked penalty, they are at most 1."""
    inside = np.clip(lengths, _JUST_BEGUN, JUST_SHORT) if penalty.kinked else lengths
    return np.vecdot(penalty.slope(coef + inside[:, None] * direction), direction)
