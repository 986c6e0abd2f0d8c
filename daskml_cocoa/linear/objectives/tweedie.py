"""Half the deviance of the Tweedie family, whose variance is the mean to some power.

A deviance is zero for a perfect fit, as the certificate needs, and a log-likelihood is not.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from daskml_cocoa._typing import Array

from .logistic import p_log_p
from .loss import Balance, Loss
from .squared import Squared

# Exponents stop here, so that too long a step meets a huge loss and backs off, and not NaN.
_LARGEST_EXPONENT = 300.0
_MOST_OFFSET = 100.0
_TINY = 1e-300
_ROUNDING = 1e-13  # a deviance is a difference of terms, and below this share of them it is noise


def _exp(exponent: Array) -> Array:
    clipped = np.minimum(exponent, _LARGEST_EXPONENT)
    return np.exp(clipped, out=clipped)


def _times(y: Array, function: Callable[[Array], Array], values: Array) -> Array:
    """y · function(values). Most counts and claims are zero, and there it is not evaluated."""
    y, values = np.broadcast_arrays(y, values)
    some = np.flatnonzero(y != 0)
    if 2 * len(some) > y.size:
        return y * function(values)
    product = np.zeros(y.shape)
    product.put(some, y.take(some) * function(values.take(some)))
    return product


def _log(values: Array) -> Array:
    return np.log(np.maximum(values, _TINY))


@dataclass(frozen=True)
class Tweedie(Loss):
    """With a log link: the mean is exp(margin). It is convex for powers from 1 to 2."""

    power: float

    smoothness = np.inf

    @property
    def smooth(self) -> bool:
        return True

    @property
    def convex(self) -> bool:
        return 1 <= self.power <= 2

    @property
    def parameter(self) -> float:
        return float(self.power)

    def mean(self, margin: Array) -> Array:
        return np.exp(margin)

    def value(self, y: Array, margin: Array) -> Array:
        return self._value(y, margin, self._pull(y, margin), self.information(y, margin))

    def dual(self, y: Array, margin: Array) -> Array:
        return self._pull(y, margin) - self.information(y, margin)

    def curvature(self, y: Array, margin: Array) -> Array:
        return self._curvature(self._pull(y, margin), self.information(y, margin))

    def expansion(self, y: Array, margin: Array) -> tuple[Array, Array, Array]:
        pull, push = self._pull(y, margin), self.information(y, margin)
        return self._value(y, margin, pull, push), pull - push, self._curvature(pull, push)

    def _pull(self, y: Array, margin: Array) -> Array:
        """y · mean ** (1 - power), which raises the margin, as `information` pushes it down."""
        return y if self.power == 1 else _times(y, lambda m: _exp((1 - self.power) * m), margin)

    def _value(self, y: Array, margin: Array, pull: Array, push: Array) -> Array:
        """Exactly zero for a perfect fit, or no relative gap could certify one."""
        value = self._deviance(y, margin, pull, push)
        value[value < _ROUNDING * push] = 0
        return value

    def _deviance(self, y: Array, margin: Array, pull: Array, push: Array) -> Array:
        if self.power == 1:
            return _times(y, _log, y) - y * (margin + 1) + push
        if self.power == 2:
            return margin - np.log(y) + pull - 1
        below, above = 1 - self.power, 2 - self.power
        perfect = _times(np.maximum(y, 0), lambda y: _exp(below * _log(y)), y) / (below * above)
        return perfect - pull / below + push / above

    def _curvature(self, pull: Array, push: Array) -> Array:
        if self.power == 1 or not self.convex:
            return push
        return (self.power - 1) * pull + (2 - self.power) * push

    def information(self, y: Array, margin: Array) -> Array:
        return np.ones_like(margin) if self.power == 2 else _exp((2 - self.power) * margin)

    def observed_curvature(self, y: Array, margin: Array) -> Array:
        return self.information(y, margin) + (self.power - 1) * self.dual(y, margin)

    def curvature_near(self, mean: float) -> float:
        return max(mean, _TINY) ** (2 - self.power)

    def absorb(self, y: Array, cost: Array, offset: Array) -> tuple[Array, Array]:
        """Scaling both y and the mean by c scales the deviance by c ** (2 - power)."""
        if (largest := np.abs(offset).max(initial=0)) * max(abs(2 - self.power), 1) > _MOST_OFFSET:
            raise ValueError(
                f"offset reaches ±{largest:g}, which is too large for its exponential. With a log "
                "link, pass the logarithm of the exposure."
            )
        return _times(y, np.exp, -offset), cost * np.exp((2 - self.power) * offset)

    def best_constant(self, mean: Array) -> Array:
        return np.log(np.where(mean > 0, mean, 1))

    def best_shift(self, y: Array, cost: Array, margin: Array) -> Array:
        def log_sum(exponent: Array, weight: Array) -> Array:
            highest = exponent.max(axis=1, keepdims=True, where=weight > 0, initial=-1e300)
            total = np.vecdot(weight, np.exp(np.minimum(exponent - highest, 0)))
            return _log(total)[:, None] + highest

        pull = log_sum((1 - self.power) * margin, cost * y)
        return np.maximum(pull - log_sum((2 - self.power) * margin, cost), -1e6)

    def dual_value(self, y: Array, dual: Array) -> Array:
        y, dual = np.broadcast_arrays(y, dual)
        # Where y is zero, the mean with this dual is (-dual) ** (1 / (2 - power)).
        size, some = np.maximum(-dual, _TINY), np.flatnonzero(y != 0)
        values = size * (1 - np.log(size)) / (2 - self.power)
        y, dual = y.take(some), dual.take(some)
        margin = self._margin_with(y, dual)
        values.put(some, self.value(y, margin) + dual * margin)
        return values

    def _margin_with(self, y: Array, dual: Array) -> Array:
        """The margin with this dual, where mean + dual · mean ** (power - 1) = y.

        With the dual's term on the side where it is positive, the logarithms of both sides are
        nearly straight in the margin, and Newton's method needs few steps.
        """
        slope, log_y, log_dual = self.power - 1, np.log(y), _log(np.abs(dual))
        up = dual > 0
        margin = np.where(
            up,
            np.minimum(log_y, (log_y - log_dual) / slope),
            np.maximum(log_y, log_dual / (1 - slope)),
        )
        for _ in range(100):
            term = log_dual + slope * margin
            total = np.logaddexp(term, np.where(up, margin, log_y))
            share = np.exp(term - total)
            error = np.where(up, total - log_y, margin - total)
            step = error / (1 - share * np.where(up, 1 - slope, slope))
            margin -= step
            if np.abs(step).max(initial=0) < 1e-5:  # the value's error is its fourth power
                break
        return margin

    def dual_bounds(self, y: Array) -> tuple[Array | float, Array | float]:
        return -np.inf, np.where(y > 0, np.inf, 0)

    def balance(self, mean_dual: Array, mean: Array) -> Balance:
        return Balance(share=-mean_dual / np.maximum(mean, _TINY))

    @staticmethod
    def dual_step(dual: float, y: float, margin: float, stiffness: float, power: float) -> float:
        # The new margin t solves t + stiffness · (push - pull) = target, where the new dual is
        # pull - push. The left side rises, so bisection can step in when Newton's method is slow.
        target, low, high = margin - stiffness * dual, -700.0, 300.0
        t, last, new = min(max(margin, -30.0), 30.0), 1000.0, dual
        for _iteration in range(200):
            pull = y * math.exp(min((1.0 - power) * t, 300.0))
            push = math.exp((2.0 - power) * t)
            curvature = (power - 1.0) * pull + (2.0 - power) * push
            change = (target - t - stiffness * (push - pull)) / (1.0 + stiffness * curvature)
            new = pull - push
            if abs(change) < 1e-5:
                return new - change * curvature
            low, high = (t, high) if change > 0 else (low, t)
            if not low < t + change < high or (abs(change) > 0.9 * last and abs(change) > 0.5):
                change = 0.5 * (low + high) - t
            t, last = t + change, abs(change)
        return new


@dataclass(frozen=True)
class Poisson(Tweedie):
    """y · log(y / mean) - y + mean. A row's dual is y minus its mean."""

    power: float = 1.0

    def dual_value(self, y: Array, dual: Array) -> Array:
        return _times(y, _log, y) - p_log_p(np.maximum(y - dual, 0)) - dual

    def dual_bounds(self, y: Array) -> tuple[float, Array]:
        return -np.inf, y

    def balance(self, mean_dual: Array, mean: Array) -> Balance:
        """Scale all the means."""
        keep = mean / np.maximum(mean - mean_dual, _TINY)
        return Balance(keep, 1 - keep)


@dataclass(frozen=True)
class Gamma(Tweedie):
    """y / mean - log(y / mean) - 1. A row's dual is y / mean - 1."""

    power: float = 2.0

    def dual_value(self, y: Array, dual: Array) -> Array:
        return dual * (np.log(y) + 1) - p_log_p(np.maximum(1 + dual, 0))

    def dual_bounds(self, y: Array) -> tuple[float, float]:
        return -1.0, np.inf

    def balance(self, mean_dual: Array, mean: Array) -> Balance:
        """Scale all the means."""
        keep = 1 / np.maximum(1 + mean_dual, _TINY)
        return Balance(keep, 0.0, 1 - keep)


@dataclass(frozen=True)
class IdentityTweedie(Loss):
    """With an identity link: the mean is the margin, which must stay above zero."""

    power: float

    smoothness = np.inf

    @property
    def smooth(self) -> bool:
        return True

    @property
    def convex(self) -> bool:
        return False

    def value(self, y: Array, margin: Array) -> Array:
        inside = Tweedie(self.power).value(y, _log(margin))
        return np.where(margin > 0, inside, np.inf)

    def dual(self, y: Array, margin: Array) -> Array:
        wall = math.exp(_LARGEST_EXPONENT)
        return np.where(margin > 0, (y - margin) * self.information(y, margin), wall)

    def information(self, y: Array, margin: Array) -> Array:
        return _exp(-self.power * _log(margin))

    def curvature(self, y: Array, margin: Array) -> Array:
        return self.information(y, margin)

    def observed_curvature(self, y: Array, margin: Array) -> Array:
        return self.information(y, margin) + self.power * self.dual(y, margin) / margin

    def dual_value(self, y: Array, dual: Array) -> Array:
        return np.full(dual.shape, -np.inf)  # no bound is known


def tweedie(power: float, log_link: bool) -> Loss:
    if not log_link:
        return IdentityTweedie(power) if power else Squared()
    return Poisson() if power == 1 else Gamma() if power == 2 else Tweedie(power)
