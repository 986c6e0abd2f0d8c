"""The objectives: derivatives with respect to the margin, and the link to predictions."""

import inspect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from daskml_cocoa._jit import kernel, readonly
from daskml_cocoa._typing import Array

_MIN_HESSIAN = 1e-16
_TAYLOR = tuple(1 / math.factorial(power) for power in range(11, -1, -1))
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in a float's lowest bits


def target_of(y: Array, output: int) -> Array:
    return y if y.ndim == 1 else readonly(y[:, output])


@dataclass(frozen=True)
class Objective(ABC):
    """The interface of all losses. Margins have shape (n_outputs, n_rows).

    The targets `y` are a vector, which all outputs share, or have a column for each output.

    Attributes
    ----------
    metric : str
        The default `eval_metric`.
    peaks : (float, float) or None
        Bounds on the gradient and the Hessian, which save measuring them.
    domain : (float, float)
        The range of predictions, and of the targets that make sense.
    takes_lowest : bool
        Whether a target may be the lower end of `domain`.
    constant_hessian : bool
    by_queries : bool
        Whether the second column of y names each row's query, as `ranking` describes.
    """

    metric: ClassVar[str] = "rmse"
    peaks: ClassVar[tuple[float, float] | None] = None
    domain: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    constant_hessian: ClassVar[bool] = True
    takes_lowest: ClassVar[bool] = True
    by_queries: ClassVar[bool] = False
    n_outputs: int = 1

    @abstractmethod
    def derivatives(self, y: Array, margin: Array, out: Array) -> Iterator[None]:
        """Write one output's gradients and Hessians to `out`'s columns at each step.

        The margins of outputs that have had their step may change in between.
        """

    def by_output(self, y: Array, margin: Array) -> Iterator[tuple[Array, Array]]:
        """Each output's targets and margins."""
        return ((target_of(y, output), own) for output, own in enumerate(margin))

    def predict(self, margin: Array) -> Array:
        return margin

    def link(self, prediction: Array) -> Array:
        return prediction

    def start_quantiles(self) -> tuple[float, ...]:
        """The quantiles of y at which the outputs start. With none, they start at the mean."""
        return self.leaf_quantiles()

    def leaf_quantiles(self) -> tuple[float, ...]:
        """For a loss without curvature: the quantile of its residuals that a leaf is set to."""
        return ()


@dataclass(frozen=True)
class SquaredError(Objective):
    def derivatives(self, y: Array, margin: Array, out: Array) -> Iterator[None]:
        for target, own in self.by_output(y, margin):
            np.subtract(own, target, out=out[:, 0])
            out[:, 1] = 1
            yield


@dataclass(frozen=True)
class QuantileError(Objective):
    """`alphas` has an entry for each output. Sorting a row's quantiles never raises their loss."""

    metric = "quantile"
    peaks = (1.0, 1.0)
    alphas: tuple[float, ...] = (0.5,)
    sort: bool = False

    def derivatives(self, y: Array, margin: Array, out: Array) -> Iterator[None]:
        for (target, own), alpha in zip(self.by_output(y, margin), self.alphas, strict=True):
            # Zero at a tie, or a model that starts at the largest y could never leave it.
            out[:, 0] = np.where(own == target, 0.0, (own > target) - alpha)
            out[:, 1] = 1
            yield

    def predict(self, margin: Array) -> Array:
        if not self.sort:
            return margin
        return np.sort(margin, axis=0)[np.argsort(self.alphas).argsort()]

    def leaf_quantiles(self) -> tuple[float, ...]:
        return self.alphas


@dataclass(frozen=True)
class AbsoluteError(Objective):
    metric = "mae"
    peaks = (1.0, 1.0)

    def derivatives(self, y: Array, margin: Array, out: Array) -> Iterator[None]:
        for target, own in self.by_output(y, margin):
            np.sign(own - target, out=out[:, 0])
            out[:, 1] = 1
            yield

    def leaf_quantiles(self) -> tuple[float, ...]:
        return (0.5,) * self.n_outputs


@dataclass(frozen=True)
class PseudoHuberError(Objective):
    """`slopes` has an entry for each output.

    The Hessian vanishes for residuals far beyond the slope, so that Newton's steps stall or
    overshoot. With `reweighted` it is the gradient over the residual, as in iteratively reweighted
    least squares. That bounds the loss from above, so no step overshoots.
    """

    metric = "mphe"
    constant_hessian = False
    slopes: tuple[float, ...] = (1.0,)
    reweighted: bool = False

    def derivatives(self, y: Array, margin: Array, out: Array) -> Iterator[None]:
        for (target, own), slope in zip(self.by_output(y, margin), self.slopes, strict=True):
            residual = own - target
            damping = 1 / np.hypot(1, residual / slope)
            out[:, 0] = residual * damping
            out[:, 1] = damping if self.reweighted else damping * damping * damping
            yield

    def start_quantiles(self) -> tuple[float, ...]:
        return (0.5,) * self.n_outputs


@dataclass(frozen=True)
class LogLinkObjective(Objective):
    """The margin is the logarithm of the predicted mean."""

    domain = (0, np.inf)
    constant_hessian = False

    def predict(self, margin: Array) -> Array:
        return np.exp(margin)

    def link(self, prediction: Array) -> Array:
        return np.log(np.maximum(prediction, _MIN_HESSIAN))


@dataclass(frozen=True)
class PoissonObjective(LogLinkObjective):
    """As in XGBoost, the Hessian is taken `max_delta_step` further on, which shortens steps."""

    metric = "poisson-nloglik"
    max_delta_step: float = 0.7

    def derivatives(self, y: Array, margin: Array, out: Array) -> Iterator[None]:
        for target, own in self.by_output(y, margin):
            mean = np.exp(own)
            out[:, 0], out[:, 1] = mean - target, mean * np.exp(self.max_delta_step)
            yield


@dataclass(frozen=True)
class TweedieObjective(LogLinkObjective):
    """The variance is the mean to this `power`."""

    metric = "tweedie-nloglik"
    power: float = 1.5

    def derivatives(self, y: Array, margin: Array, out: Array) -> Iterator[None]:
        for target, own in self.by_output(y, margin):
            _tweedie(target, own, self.power, out.reshape(-1))
            yield


@dataclass(frozen=True)
class GammaObjective(TweedieObjective):
    metric = "gamma-deviance"
    takes_lowest = False
    power: float = 2.0


@dataclass(frozen=True)
class LogisticObjective(Objective):
    metric = "logloss"
    peaks = (1.0, 0.25)
    domain = (0, 1)
    constant_hessian = False

    def derivatives(self, y: Array, margin: Array, out: Array) -> Iterator[None]:
        for target, own in self.by_output(y, margin):
            _logistic(target, own, out.reshape(-1))
            yield

    def predict(self, margin: Array) -> Array:
        return special.expit(margin)

    def link(self, prediction: Array) -> Array:
        return special.logit(np.clip(prediction, 1e-15, 1 - 1e-15))


@dataclass(frozen=True)
class SoftmaxObjective(Objective):
    metric = "mlogloss"
    peaks = (1.0, 0.5)
    constant_hessian = False

    def derivatives(self, y: Array, margin: Array, out: Array) -> Iterator[None]:
        normaliser = _log_sum_exp(margin)
        for label, own in enumerate(margin):
            _softmax(y, label, own, normaliser, out.reshape(-1))
            yield

    def predict(self, margin: Array) -> Array:
        return special.softmax(margin, axis=0)

    def link(self, prediction: Array) -> Array:
        logs = np.log(np.maximum(prediction, _MIN_HESSIAN))
        return logs - logs.mean()


@dataclass(frozen=True, kw_only=True)
class CustomObjective(Objective):
    """A user's `function(y, margin) -> (grad, hess)`, with the link of the loss `like`."""

    constant_hessian = False
    function: Callable[..., tuple[Array, Array]]
    like: Objective

    def derivatives(self, y: Array, margin: Array, out: Array) -> Iterator[None]:
        given = margin[0].copy() if self.n_outputs == 1 else margin.T.copy()
        # XGBoost leaves weighting to such a function. Here the rows are weighted afterwards.
        weights = {"sample_weight": np.ones(len(y))} if _needs_weights(self.function) else {}
        result = self.function(y, given, **weights)
        try:
            grad, hess = (np.broadcast_to(np.asarray(a, float), given.shape) for a in result)
        except (TypeError, ValueError) as error:
            raise ValueError(
                "The objective must return (grad, hess), each with the margin's shape "
                f"{given.shape}: {error}"
            ) from error
        for own in zip(np.atleast_2d(grad.T), np.atleast_2d(hess.T), strict=True):
            out[:, 0], out[:, 1] = own
            yield

    def predict(self, margin: Array) -> Array:
        return self.like.predict(margin)

    def link(self, prediction: Array) -> Array:
        return self.like.link(prediction)


def _needs_weights(function: Callable[..., tuple[Array, Array]]) -> bool:
    parameter = inspect.signature(function).parameters.get("sample_weight")
    return parameter is not None and parameter.default is parameter.empty


@kernel(inline="always")
def exp(x: float) -> float:
    """exp to 13 digits. Unlike the C library's it vectorises, and is the same on every machine."""
    x = min(max(x, -700.0), 700.0)
    rounded = np.float64(x * (1 / math.log(2)) + _ROUNDER)
    rest = x - (rounded - _ROUNDER) * math.log(2)
    series = 0.0
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    return series * np.int64((rounded.view(np.int64) + 1023) << 52).view(np.float64)


@kernel
def _logistic(y: Array, margin: Array, out: Array) -> None:
    for i in range(len(y)):
        p = 1 / (1 + exp(-margin[i]))
        out[2 * i], out[2 * i + 1] = p - y[i], p * (1 - p)


@kernel
def _tweedie(y: Array, margin: Array, power: float, out: Array) -> None:
    for i in range(len(y)):
        observed, expected = y[i] * exp((1 - power) * margin[i]), exp((2 - power) * margin[i])
        out[2 * i] = expected - observed
        out[2 * i + 1] = (2 - power) * expected + (power - 1) * observed


@kernel
def _log_sum_exp(margin: Array) -> Array:
    top, total = margin[0].copy(), np.zeros(margin.shape[1])
    for own in margin:
        for i in range(len(own)):
            top[i] = max(top[i], own[i])
    for own in margin:
        for i in range(len(own)):
            total[i] += exp(own[i] - top[i])
    for i in range(len(top)):
        top[i] += np.log(total[i])
    return top


@kernel
def _softmax(y: Array, label: int, margin: Array, normaliser: Array, out: Array) -> None:
    for i in range(len(y)):
        p = exp(margin[i] - normaliser[i])
        out[2 * i], out[2 * i + 1] = p - (y[i] == label), 2 * p * (1 - p)
