"""CoCoA's local subproblem, as a user's own solver sees it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.linear.objectives import Loss


class Separable(Protocol):
    """A convex function that is a sum over the variables."""

    @property
    def bounds(self) -> tuple[Array | float, Array | float]: ...
    def value(self, variables: Array, /) -> float: ...
    def prox(self, x: Array, step: Array | float) -> Array: ...


@dataclass(frozen=True)
class Subproblem:
    """One block's share of a CoCoA round, for one class or target.

    A local solver, `local_solver(subproblem, rng)`, returns a `delta` that makes this small::

        u = delta @ block
        linear @ u + 0.5 * curvature @ u**2 + separable.value(variables + delta)

    Any decrease will do. Draw random numbers from `rng` alone, so that a fit repeats.

    Attributes
    ----------
    block : ndarray or CSR array of shape (n_variables, n_shared)
        A row for each variable: a feature in the primal form, and a sample in the dual form.
    variables : ndarray of shape (n_variables,)
        Their present values: coefficients in the primal form, and dual coefficients in the dual.
    linear : ndarray of shape (n_shared,)
    curvature : ndarray of shape (n_shared,)
    separable : object
        Has `value(variables)`, `bounds` (lower, upper), and `prox(x, step)`, which minimises
        `step * value(w) + (w - x)**2 / 2` for each variable. In the primal form it is the penalty,
        and also has `l1`, `l2` and `positive`.
    local_steps : int
        The paper's H: how many coordinate steps the default solver would take at most.
    block_index : int
        Which of the K blocks this is, from 0.
    round : int
        How many rounds of CoCoA came before this one.

    Examples
    --------
    >>> import numpy as np
    >>> from daskml_cocoa import Lasso
    >>> from daskml_cocoa.solvers import CoCoA
    >>> def proximal_gradient(sub, rng):
    ...     step = 1 / (sub.block**2 @ sub.curvature).sum()
    ...     target = sub.variables - step * (sub.block @ sub.linear)
    ...     return sub.separable.prox(target, step) - sub.variables
    >>> solver = CoCoA(local_solver=proximal_gradient)
    >>> Lasso(alpha=0.25, solver=solver).fit([[0.0], [1.0]], [0.0, 2.0]).coef_.round(3)
    array([1.])
    """

    block: Matrix
    variables: Array
    linear: Array
    curvature: Array
    separable: Separable
    local_steps: int
    block_index: int = 0
    round: int = 0

    def objective(self, delta: Array) -> float:
        """The value that a local solver lowers."""
        u = delta @ self.block
        smooth = self.linear @ u + 0.5 * self.curvature @ u**2
        return float(smooth + self.separable.value(self.variables + delta))


LocalSolver: TypeAlias = Callable[[Subproblem, np.random.Generator], Array]


@dataclass(frozen=True)
class DualLoss:
    """The separable term of the dual form. Its variables are cost · dual, for costs above zero."""

    loss: Loss
    y: Array
    cost: Array

    @property
    def bounds(self) -> tuple[Array, Array]:
        lower, upper = self.loss.dual_bounds(self.y)
        return lower * self.cost, upper * self.cost

    def value(self, variables: Array) -> float:
        return float(-self.cost @ self.loss.dual_value(self.y, variables / self.cost))

    def prox(self, x: Array, step: Array | float) -> Array:
        return self.cost * self.loss.step(x / self.cost, self.y, np.zeros(1), self.cost / step)


def solved_by(local_solver: LocalSolver, subproblem: Subproblem, rng: np.random.Generator) -> Array:
    """The new variables. They are kept in bounds, so the gap is true whatever the solver did."""
    old = subproblem.variables.copy()
    delta = np.asarray(local_solver(subproblem, rng), np.float64)
    if delta.shape != old.shape or not np.isfinite(delta).all():
        raise ValueError(
            f"local_solver must return {len(old)} finite numbers, the change in each of the "
            f"block's variables, but gave an array of shape {delta.shape}, or one with NaN."
        )
    return np.clip(old + delta, *subproblem.separable.bounds)
