"""Variables that a logarithmic barrier keeps strictly between their bounds."""

from typing import NamedTuple, Self

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import record

_SIDES = np.array([1.0, -1.0])[:, None, None, None]  # how a rise changes each distance


class BoxStep(NamedTuple):
    values: Array
    multipliers: Array


@record
class Box:
    """Values have the shape (pieces, outputs, entries), and what belongs to a bound has two such.

    On the *central path*, each distance to a bound times its multiplier is the same number, μ. A
    variable whose bounds meet is fixed.
    """

    values: Array
    distances: Array  # 1 where there is no bound
    multipliers: Array  # 0 where there is no bound
    free: Array

    @classmethod
    def around(cls, guess: Array, lower: Array, upper: Array, mu: float) -> Self:
        """On the central path, at the guess or else well inside."""
        scale = 2 * (np.sqrt(np.mean(guess**2)) or 1.0)
        low = np.where(np.isfinite(lower), lower, np.minimum(upper, 0) - scale)
        high = np.where(np.isfinite(upper), upper, np.maximum(lower, 0) + scale)
        clearance = 1e-3 * (high - low)  # any nearer, and the first steps would be cut short
        inside = (guess > lower + clearance) & (guess < upper - clearance)
        values, free = np.where(inside, guess, (low + high) / 2), lower < upper
        distances = np.array([values - lower, upper - values])
        bounded = np.isfinite(distances) & free
        distances[~bounded] = 1
        return cls(values, distances, bounded * mu / distances, free)

    @property
    def n_bounds(self) -> int:
        return int(np.count_nonzero(self.multipliers))

    def complementarity(self, change: BoxStep | None = None, length: float = 0.0) -> float:
        """Σ distance · multiplier, which is the duality gap once all equations hold."""
        moved = self.moved(change, length) if change else self
        return float(np.vdot(moved.distances, moved.multipliers))

    def compliance(self, curvature: Array | float) -> Array:
        """How far Newton's method moves each variable for a unit of pull."""
        stiffness = curvature + (self.multipliers / self.distances).sum(axis=0)
        return np.divide(1, stiffness, out=np.zeros(stiffness.shape), where=self.free)

    def targets(self, mu: float, predicted: BoxStep | None, trust: float) -> Array:
        """The multipliers that the central path asks for, allowing for a `predicted` change."""
        second_order = _SIDES * predicted.values * predicted.multipliers if predicted else 0.0
        return (self.multipliers > 0) * (mu - trust * second_order) / self.distances

    def change(self, values: Array, targets: Array) -> BoxStep:
        """What goes with this change in the values."""
        return BoxStep(values, targets - self.multipliers * (1 + _SIDES * values / self.distances))

    def reach(self, change: BoxStep) -> float:
        """The length at which a distance or a multiplier would fall to zero."""
        bounded = self.multipliers > 0
        closing = bounded * _SIDES * change.values / self.distances
        fading = change.multipliers / np.where(bounded, self.multipliers, 1)
        return 1 / max(-closing.min(), -fading.min(), 1e-300)

    def moved(self, change: BoxStep, length: float) -> "Box":
        # Distances are not taken from the values, in which their digits would be lost.
        distances = self.distances + (self.multipliers > 0) * (length * _SIDES) * change.values
        multipliers = self.multipliers + length * change.multipliers
        return Box(self.values + length * change.values, distances, multipliers, self.free)
