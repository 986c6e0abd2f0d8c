"""What a solver may ask of a penalty."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array

from .pointer import address, call


class PenaltyFactors(NamedTuple):
    """What multiplies each coefficient's L1 term, and its L2 term."""

    l1: Array
    l2: Array


class Penalty(ABC):
    """A convex function g, summed over coefficients, least at zero and smooth away from it.

    Unless it is `uniform`, it differs by coefficient: its methods then take all of them, and
    `take` gives the penalty on a subset.
    """

    #: The slope next to zero.
    l1: Array | float
    #: The second derivative away from zero. The dual form needs it above zero.
    l2: Array | float
    #: `(x, step, *parameters) -> w`, compiled by numba. It minimises `step·g(w) + (w - x)² / 2`.
    prox_step: ClassVar[Callable[..., float]]

    @property
    @abstractmethod
    def uniform(self) -> bool: ...

    @property
    @abstractmethod
    def parameters(self) -> Array:
        """Three numbers, in a row for each coefficient or in one row for all."""

    @property
    @abstractmethod
    def kinks(self) -> Array | bool:
        """For each coefficient or for all, whether g has a kink at zero."""

    @property
    @abstractmethod
    def growing(self) -> Array | bool:
        """For each coefficient or for all, whether g grows without bound."""

    @property
    def kinked(self) -> bool:
        """Whether solutions are sparse. If not, g is quadratic."""
        return _any(self.kinks)

    @property
    def bounding(self) -> bool:
        """Whether any coefficient is penalised. If not, there is no duality gap."""
        return _any(self.growing)

    @property
    def strongly_convex(self) -> bool:
        return bool(np.all(self.l2 > 0))

    @abstractmethod
    def times(self, factors: PenaltyFactors | None) -> Self:
        """This uniform penalty, with a factor for each coefficient."""

    @abstractmethod
    def take(self, indices: Array | slice) -> Self: ...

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
        """g*, which may be infinite. Like `shrinkage`, it skips a coefficient with factor 0."""

    @abstractmethod
    def shrinkage(self, correlation: Array) -> float:
        """The largest factor, up to 1, that brings these correlations to where g* is zero."""

    def prox(self, x: Array, step: Array | float) -> Array:
        """`prox_step` for every entry."""
        out = np.array(x, np.float64)
        steps = np.broadcast_to(np.asarray(step, np.float64), out.shape).reshape(-1)
        _prox_each(address(type(self).prox_step), self.parameters, out.reshape(-1), steps)
        return out


def _any(flags: Array | bool) -> bool:
    """Solvers ask in every round, and `np.any` takes a hundred times as long on one flag."""
    return bool(flags.any() if isinstance(flags, np.ndarray) else flags)


@kernel(inline="always")
def prox_at(prox: int, parameters: Array, j: int, x: float, step: float) -> float:
    """In a kernel, `prox_step` for coefficient j."""
    own = min(j, len(parameters) - 1)
    return call(prox, (x, step, parameters[own, 0], parameters[own, 1], parameters[own, 2]))


@kernel
def _prox_each(prox: int, parameters: Array, x: Array, step: Array) -> None:
    for j in range(len(x)):
        x[j] = prox_at(prox, parameters, j, x[j], step[j])
