"""The objectives: derivatives with respect to the margin, and the link to predictions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import special

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array

_MIN_HESSIAN = 1e-16
_TAYLOR = tuple(1 / math.factorial(power) for power in range(11, -1, -1))
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in a float's lowest bits


@dataclass(frozen=True)
class Objective(ABC):
    """The interface of all losses. Margins have shape (n_outputs, n_rows).

    Attributes
    ----------
    metric : str
        The default `eval_metric`.
    peaks : (float, float) or None
        Bounds on the gradient and the Hessian, which save measuring them.
    domain : (float, float)
        The range of predictions, and of the targets that make sense.
    constant_hessian : bool
    """

    metric: ClassVar[str] = "rmse"
    peaks: ClassVar[tuple[float, float] | None] = None
    domain: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    constant_hessian: ClassVar[bool] = True
    n_outputs: int = 1

    @abstractmethod
    def derivatives(self, y: Array, margin: Array, out: Array) -> Iterator[None]:
        """Write one output's gradients and Hessians to `out`'s columns at each step.

        The margins of outputs that have had their step may change in between.
        """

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
        np.subtract(margin[0], y, out=out[:, 0])
        out[:, 1] = 1
        yield


@dataclass(frozen=True)
class QuantileError(Objective):
    metric = "quantile"
    peaks = (1.0, 1.0)
    alphas: tuple[float, ...] = (0.5,)

    def derivatives(self, y: Array, margin: Array, out: Array) -> Iterator[None]:
        for own, alpha in zip(margin, self.alphas, strict=True):
            # Zero at a tie, or a model that starts at the largest y could never leave it.
            out[:, 0] = np.where(own == y, 0.0, (own > y) - alpha)
            out[:, 1] = 1
            yield

    def leaf_quantiles(self) -> tuple[float, ...]:
        return self.alphas


@dataclass(frozen=True)
class AbsoluteError(QuantileError):
    metric = "mae"

    def derivatives(self, y: Array, margin: Array, out: Array) -> Iterator[None]:
        np.sign(margin[0] - y, out=out[:, 0])
        out[:, 1] = 1
        yield


@dataclass(frozen=True)
class PseudoHuberError(Objective):
    metric = "mphe"
    constant_hessian = False
    slope: float = 1.0

    def derivatives(self, y: Array, margin: Array, out: Array) -> Iterator[None]:
        residual = margin[0] - y
        damping = 1 / np.hypot(1, residual / self.slope)
        out[:, 0], out[:, 1] = residual * damping, damping * damping * damping
        yield

    def start_quantiles(self) -> tuple[float, ...]:
        return (0.5,)


@dataclass(frozen=True)
class PoissonObjective(Objective):
    """As in XGBoost, the Hessian is taken `max_delta_step` further on, which shortens steps."""

    metric = "poisson-nloglik"
    domain = (0, np.inf)
    constant_hessian = False
    max_delta_step: float = 0.7

    def derivatives(self, y: Array, margin: Array, out: Array) -> Iterator[None]:
        mean = np.exp(margin[0])
        out[:, 0], out[:, 1] = mean - y, mean * np.exp(self.max_delta_step)
        yield

    def predict(self, margin: Array) -> Array:
        return np.exp(margin)

    def link(self, prediction: Array) -> Array:
        return np.log(np.maximum(prediction, _MIN_HESSIAN))


@dataclass(frozen=True)
class LogisticObjective(Objective):
    metric = "logloss"
    peaks = (1.0, 0.25)
    domain = (0, 1)
    constant_hessian = False

    def derivatives(self, y: Array, margin: Array, out: Array) -> Iterator[None]:
        _logistic(y, margin[0], out.reshape(-1))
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
    function: Callable[[Array, Array], Any]
    like: Objective

    def derivatives(self, y: Array, margin: Array, out: Array) -> Iterator[None]:
        given = margin[0].copy() if self.n_outputs == 1 else margin.T.copy()
        result = self.function(y, given)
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


@kernel(inline="always")
def _exp(x: float) -> float:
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
        p = 1 / (1 + _exp(-margin[i]))
        out[2 * i], out[2 * i + 1] = p - y[i], p * (1 - p)


@kernel
def _log_sum_exp(margin: Array) -> Array:
    top, total = margin[0].copy(), np.zeros(margin.shape[1])
    for own in margin:
        for i in range(len(own)):
            top[i] = max(top[i], own[i])
    for own in margin:
        for i in range(len(own)):
            total[i] += _exp(own[i] - top[i])
    for i in range(len(top)):
        top[i] += np.log(total[i])
    return top


@kernel
def _softmax(y: Array, label: int, margin: Array, normaliser: Array, out: Array) -> None:
    for i in range(len(y)):
        p = _exp(margin[i] - normaliser[i])
        out[2 * i], out[2 * i + 1] = p - (y[i] == label), 2 * p * (1 - p)
