"""LinearRegression."""

from numbers import Integral
from typing import ClassVar

from sklearn.base import MultiOutputMixin

from daskml_cocoa._files import Location
from daskml_cocoa.data import Dataset
from daskml_cocoa.estimators.base import Constraints, Seed
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solver import Solver

from .base import SOLVER_CONSTRAINTS
from .least_squares import LeastSquares, ridge_problem


class LinearRegression(MultiOutputMixin, LeastSquares):
    """Ordinary least squares. It minimises ``||y - Xw - b||²``, summed over targets.

    Up to a few thousand features it takes one pass, and of several solutions gives the shortest.

    Parameters
    ----------
    positive : bool, default=False
        Keep the coefficients at zero or above.
    n_jobs : int, default=None
        Local threads to use when there is no client. None is all.
    copy_X : bool, default=True
        Accepted as in scikit-learn. X is never changed.
    %(solver_parameters)s

    Attributes
    ----------
    %(attributes)s

    Examples
    --------
    >>> from daskml_cocoa import LinearRegression
    >>> LinearRegression().fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0]).coef_.round(3)
    array([2.])
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **SOLVER_CONSTRAINTS,
        "copy_X": ["boolean"],
        "n_jobs": [Integral, None],
        "positive": ["boolean"],
    }

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        positive: bool = False,
        max_iter: int | None = 1000,
        solver: str | Solver = "auto",
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: bool = False,
        checkpoint_dir: Location | None = None,
    ) -> None:
        self._store_parameters(locals())

    def _problem(self, data: Dataset) -> Problem:
        return ridge_problem(0.0, data, self.fit_intercept, self.positive)
