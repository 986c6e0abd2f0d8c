"""What a solver may ask of a loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .._jit import kernel
from .._typing import Array
from .pointer import address, call


@dataclass(frozen=True)
class Loss(ABC):
    """A convex function ℓ(y, margin), whose least value is zero.

    Methods work entry by entry on arrays of shape (outputs, rows). A row's *dual* is minus the
    loss's slope at the optimum: for squared loss, its residual.
    """

    #: A bound on the second derivative; infinite if the loss has a kink.
    smoothness: ClassVar[float]
    #: The curvature that rows have on average near an optimum. It sets CoCoA's damping.
    typical_curvature: ClassVar[float] = 1.0
    #: Whether a row's outputs share one loss, and so cannot be solved apart.
    coupled: ClassVar[bool] = False
    quadratic: ClassVar[bool] = False
    #: The target of a row outside the class. None for regression.
    negative: ClassVar[float | None] = None
    #: `(dual, y, margin, stiffness, parameter) -> new`, compiled by numba. It maximises
    #: `dual_value(new) - new * margin - stiffness / 2 * (new - dual) ** 2`.
    dual_step: ClassVar[Callable[..., float]]

    @property
    def smooth(self) -> bool:
        return self.smoothness < np.inf

    @property
    def parameter(self) -> float:
        return 0.0

    @abstractmethod
    def value(self, y: Array, margin: Array) -> Array: ...

    @abstractmethod
    def dual(self, y: Array, margin: Array) -> Array:
        """Minus a (sub)derivative."""

    @abstractmethod
    def curvature(self, y: Array, margin: Array) -> Array:
        """The second derivative, where there is one."""

    @abstractmethod
    def dual_value(self, y: Array, dual: Array) -> Array:
        """-ℓ*(-dual), for duals within `dual_bounds`."""

    def dual_bounds(self, y: Array) -> tuple[Any, Any]:
        return -np.inf, np.inf

    def best_constant(self, mean: Array) -> Array:
        """A margin that suits rows with this mean target."""
        return mean

    def rebalance(self, mean_dual: Array, mean: Array) -> tuple[float, Array]:
        """(t, shift) such that `(1 - t) * dual + t * y - shift` is in bounds, and has mean zero.

        Only such duals bound the objective of a model with an unpenalised intercept.
        """
        return 0.0, mean_dual

    def step(self, dual: Array, y: Array, margin: Array, stiffness: Any) -> Array:
        """`dual_step` for every entry."""
        arrays = np.broadcast_arrays(dual, y, margin, stiffness)
        flat = (np.array(array, np.float64).reshape(-1) for array in arrays)
        stepped = _step_each(address(type(self).dual_step), self.parameter, *flat)
        return stepped.reshape(arrays[0].shape)


@kernel
def _step_each(
    step: int, parameter: float, dual: Array, y: Array, margin: Array, stiffness: Array
) -> Array:
    for i in range(len(dual)):
        dual[i] = call(step, (dual[i], y[i], margin[i], stiffness[i], parameter))
    return dual
