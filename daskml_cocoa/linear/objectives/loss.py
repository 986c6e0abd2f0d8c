"""What a solver may ask of a loss."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array

from .pointer import address, call

_FAR = 1e150  # stands for infinity where that would make NaN, and can still be squared


class Balance(NamedTuple):
    """A map of duals that keeps them in bounds and gives them a mean of zero.

    Only such duals bound the objective of a model with an unpenalised intercept. The map is affine
    in the duals and y, so its effect on Σ dual · x follows from sums alone. Fields are columns.
    """

    keep: Array | float = 1.0
    share: Array | float = 0.0
    shift: Array | float = 0.0

    def __call__(self, y: Array, duals: Array) -> Array:
        return self.keep * duals + self.share * y - self.shift


@dataclass(frozen=True)
class Loss(ABC):
    """A convex function ℓ(y, margin), whose least value is zero.

    Methods work entry by entry on arrays of shape (outputs, rows). A row's *dual* is minus the
    loss's slope at the optimum: for squared loss, its residual.
    """

    #: A bound on the second derivative; infinite if the loss has a kink or grows exponentially.
    smoothness: ClassVar[float]
    #: The curvature that rows have on average near an optimum. It sets CoCoA's damping.
    typical_curvature: ClassVar[float] = 1.0
    #: Whether a row's outputs share one loss, and so cannot be solved apart.
    coupled: ClassVar[bool] = False
    quadratic: ClassVar[bool] = False
    #: Whether it has `dual_derivatives`.
    explicit_dual: ClassVar[bool] = False
    #: The target of a row outside the class. None for regression.
    negative: ClassVar[float | None] = None
    #: `(dual, y, margin, stiffness, parameter) -> new`, compiled by numba. It maximises
    #: `dual_value(new) - new * margin - stiffness / 2 * (new - dual) ** 2`.
    dual_step: ClassVar[Callable[..., float]]

    @property
    def smooth(self) -> bool:
        return self.smoothness < np.inf

    @property
    def convex(self) -> bool:
        """If not, there is no dual, and `curvature` is the expected one (Fisher scoring)."""
        return True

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

    def dual_bounds(self, y: Array) -> tuple[Array | float, Array | float]:
        """By default, the loss's slopes far out on either side, which are always within them."""
        with np.errstate(over="ignore"):
            return self.dual(y, np.full(y.shape, _FAR)), self.dual(y, np.full(y.shape, -_FAR))

    def dual_pieces(self, y: Array) -> Sequence[tuple[Array | float, Array | float]]:
        """The ranges in which `dual_value` is smooth. Several must meet at zero."""
        return [self.dual_bounds(y)]

    def dual_derivatives(self, y: Array, dual: Array) -> tuple[Array | float, Array | float]:
        """The slope of `dual_value` inside a piece, and minus its second derivative."""
        raise NotImplementedError

    def expansion(self, y: Array, margin: Array) -> tuple[Array, Array, Array]:
        """`value`, `dual` and `curvature`, for a loss that can share work among them."""
        return self.value(y, margin), self.dual(y, margin), self.curvature(y, margin)

    def hessian_times(self, y: Array, margin: Array, change: Array) -> Array:
        """How fast each row's duals fall as its margins move along `change`."""
        return self.curvature(y, margin) * change

    def information(self, y: Array, margin: Array) -> Array:
        """The curvature's expectation under the model."""
        return self.curvature(y, margin)

    def observed_curvature(self, y: Array, margin: Array) -> Array:
        """The second derivative, even of a loss that is not convex."""
        return self.curvature(y, margin)

    def curvature_near(self, mean: float) -> float:
        """`typical_curvature`, for rows with this mean target."""
        return self.typical_curvature

    def absorb(self, y: Array, cost: Array, offset: Array) -> tuple[Array, Array]:
        """The targets and costs that give the same losses as adding `offset` to the margins."""
        raise ValueError(f"The loss {self} takes no offset.")

    def response(self, y: Array) -> Array:
        """What `balance` and `best_constant` take for the targets."""
        return y

    def mean(self, margin: Array) -> Array:
        """A regression's prediction."""
        return margin

    def best_constant(self, mean: Array) -> Array:
        """A margin that suits rows with this mean target."""
        return mean

    def best_shift(self, y: Array, cost: Array, margin: Array) -> Array | None:
        """The best constant to add to each output's margins, as a column, if a formula gives it."""
        return None

    def balance(self, mean_dual: Array, mean: Array) -> Balance:
        """For duals and targets with these means, which are columns.

        It mixes in the least share of the extreme duals that lie opposite their mean. A real
        target's bounds are read at its mean, so `Problem` checks them against every row's.
        """
        if self.coupled:  # its domain is no box, and only zero is sure to be in it
            return Balance(keep=0.0)

        def extreme(y: Array) -> Array:
            return np.clip(np.where(mean_dual > 0, *self.dual_bounds(y)), -_FAR, _FAR)

        # As a function of the target, the extreme dual is `offset + slope * y`.
        offset, slope = extreme(mean), np.zeros_like(mean)
        if self.negative is not None:
            outside, inside = (extreme(np.full_like(mean, y)) for y in (self.negative, 1.0))
            slope = (inside - outside) / (1 - self.negative)
            offset = inside - slope
        distance = mean_dual - (offset + slope * mean)
        mix = np.divide(mean_dual, distance, out=np.zeros_like(mean), where=mean_dual != 0)
        return Balance(1 - mix, mix * slope, -mix * offset)

    def step(self, dual: Array, y: Array, margin: Array, stiffness: Array | float) -> Array:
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
