"""What a solver may ask of a penalty."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array

from .pointer import address, call


class Penalty(ABC):
    """A convex function g, summed over coefficients, least at zero and smooth away from it."""

    #: The second derivative away from zero. The dual form needs it above zero.
    l2: float
    #: `(x, step, *parameters) -> w`, compiled by numba. It minimises `step·g(w) + (w - x)² / 2`.
    prox_step: ClassVar[Callable[..., float]]

    @property
    @abstractmethod
    def parameters(self) -> tuple[float, float, float]: ...

    @property
    @abstractmethod
    def kinked(self) -> bool:
        """Whether there is a kink at zero, so that solutions are sparse. If not, g is quadratic."""

    @property
    @abstractmethod
    def bounding(self) -> bool:
        """Whether g grows without bound. If not, there is no duality gap."""

    @property
    def bounds(self) -> tuple[float, float]:
        return -np.inf, np.inf

    @abstractmethod
    def value(self, coef: Array) -> float: ...

    @abstractmethod
    def slope(self, coef: Array) -> Array:
        """The derivative at each coefficient that is not zero."""

    @abstractmethod
    def excess(self, correlation: Array) -> Array:
        """How far each correlation (minus the loss's gradient) is past holding a zero at zero."""

    @abstractmethod
    def conjugate(self, correlation: Array) -> float:
        """g*, which may be infinite."""

    @abstractmethod
    def shrinkage(self, correlation: Array) -> float:
        """The largest factor, up to 1, that brings these correlations to where g* is zero."""

    def prox(self, x: Array, step: Any) -> Array:
        """`prox_step` for every entry."""
        out = np.array(x, np.float64)
        steps = np.broadcast_to(np.asarray(step, np.float64), out.shape).reshape(-1)
        _prox_each(address(type(self).prox_step), self.parameters, out.reshape(-1), steps)
        return out


@kernel
def _prox_each(prox: int, parameters: tuple[float, float, float], x: Array, step: Array) -> None:
    a, b, c = parameters
    for j in range(len(x)):
        x[j] = call(prox, (x[j], step[j], a, b, c))
