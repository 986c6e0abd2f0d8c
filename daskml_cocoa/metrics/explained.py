"""R² and D²: the share of the best constant's loss that a model saves, found in one pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from daskml_cocoa._typing import Array

from .distribution import Distribution
from .losses import Loss, squared_error, tweedie_deviance
from .metric import Metric, Scored


def share_explained(own: Array, null: Array) -> Array:
    """As in scikit-learn, a constant target scores 1 if it is matched exactly, and otherwise 0."""
    return 1 - np.divide(own, null, out=np.sign(own), where=null > 0)


@dataclass(frozen=True)
class Spread:
    """Each target's weight and mean, and its summed deviance from that mean.

    A deviance is a Bregman divergence. So, like a variance, it is the sum of what lies within the
    parts and what lies between their means, and no digits are lost to a subtraction.
    """

    deviance: Loss
    n_rows: int
    weight: Array
    mean: Array
    total: Array

    @classmethod
    def of(cls, deviance: Loss, y: Array, weight: Array) -> Self:
        weight = np.broadcast_to(weight, y.shape)
        whole = weight.sum(axis=1, keepdims=True)
        if not whole.all():
            return cls(deviance, 0, *np.zeros((3, len(y), 1)))
        first = y[:, :1]  # measured from here, the mean of a constant is exact
        mean = first + ((y - first) * weight).sum(axis=1, keepdims=True) / whole
        total = (deviance.of(y, mean) * weight).sum(axis=1, keepdims=True)
        return cls(deviance, y.shape[1], whole, mean, total)

    def __add__(self, other: Self) -> Self:
        if not (self.n_rows and other.n_rows):
            return self if self.n_rows else other
        weight = self.weight + other.weight
        mean = self.mean + (other.mean - self.mean) * (other.weight / weight)
        total = sum(p.total + p.weight * self.deviance.of(p.mean, mean) for p in (self, other))
        return type(self)(self.deviance, self.n_rows + other.n_rows, weight, mean, np.array(total))


def d2_of_mean(name: str, deviance: Loss) -> Metric:
    """The constant is the mean. With an exposure, it is the mean for one unit of that."""
    return Metric(name, _AroundMean(deviance), _against_mean, maximise=True)


@dataclass(frozen=True)
class _AroundMean:
    deviance: Loss

    def __call__(self, rows: Scored) -> tuple[Array, Spread]:
        y, weight = rows.targets, rows.weight
        if rows.exposure is not None and self.deviance.function is tweedie_deviance:
            # The deviance of y from e·c is e^(2 − power) times that of y / e from c.
            exposed, (power,) = rows.exposure > 0, self.deviance.settings
            exposure = np.where(exposed, rows.exposure, 1)
            y, weight = y / exposure, weight * exposed * exposure ** np.subtract(2, power)
        return self.deviance(rows), Spread.of(self.deviance, y, weight)


def _against_mean(summary: tuple[Array, Spread]) -> float:
    sums, spread = summary
    if spread.n_rows < 2:  # as in scikit-learn, since one row has no spread to explain
        return np.nan
    return float(share_explained(sums[:-1], spread.total[:, 0]).mean())


def spreads(rows: Scored) -> tuple[Spread, Spread]:
    """Of the residuals, and of y."""
    y, squares = rows.targets, Loss(squared_error)
    return Spread.of(squares, y - rows.prediction, rows.weight), Spread.of(squares, y, rows.weight)


def explained_variance(summary: tuple[Spread, Spread]) -> float:
    return float(share_explained(summary[0].total, summary[1].total).mean())


def d2_of_quantile(name: str, loss: Loss, alphas: tuple[float, ...]) -> Metric:
    """The constants are these quantiles of y: one for all the outputs, or one for each."""
    summarise = _AroundQuantile(loss, alphas)
    return Metric(name, summarise, summarise.finish, maximise=True)


@dataclass(frozen=True)
class _AroundQuantile:
    loss: Loss
    alphas: tuple[float, ...]

    def __call__(self, rows: Scored) -> tuple[Array, tuple[Distribution, ...]]:
        return self.loss(rows), tuple(Distribution.of(y, rows.weight) for y in rows.targets)

    def finish(self, summary: tuple[Array, tuple[Distribution, ...]]) -> float:
        sums, targets = summary
        null = np.empty(len(sums) - 1)
        for output, alpha in enumerate(np.resize(self.alphas, len(null))):
            y = targets[output % len(targets)]
            losses = self.loss.of(y.values[None], np.full((1, 1), y.quantile(alpha)))
            null[output] = (losses[output % len(losses)] * y.weights).sum()
        return float(share_explained(sums[:-1], null).mean())


def d2_of_shares(name: str, loss: Loss, class_weights: Callable[[Scored], Array]) -> Metric:
    """The constant gives each class its share of the weight."""

    def finish(summary: tuple[Array, Array]) -> float:
        sums, weights = summary
        classes, shares = np.arange(len(weights))[None], weights / weights.sum()
        outputs = shares[1:] if len(shares) == 2 else shares
        constant = np.broadcast_to(outputs[:, None], (len(outputs), len(shares)))
        return float(share_explained(sums[:1], loss.of(classes, constant) @ weights)[0])

    return Metric(name, lambda rows: (loss(rows), class_weights(rows)), finish, maximise=True)
