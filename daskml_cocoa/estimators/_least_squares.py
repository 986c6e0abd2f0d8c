"""Lasso, ElasticNet and Ridge."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import MultiOutputMixin
from sklearn.utils._param_validation import Interval, StrOptions

from .._typing import Array, Data
from ..linear.problem import Problem
from ..objectives import ElasticNetPenalty, Squared
from ..runtime import Dataset
from ._base import Regressor
from ._linear import LINEAR_CONSTRAINTS, NON_NEGATIVE, LinearModel
from ._path import elastic_net, enet_path, lasso_path

RATIO = Interval(Real, 0, 1, closed="both")
ELASTIC_CONSTRAINTS: dict[str, list[Any]] = {
    **LINEAR_CONSTRAINTS,
    "copy_X": ["boolean"],
    "positive": ["boolean"],
    "precompute": ["boolean", "array-like", StrOptions({"auto"})],
    "selection": [StrOptions({"cyclic", "random"})],
}


class LeastSquares(LinearModel, Regressor):
    _task = "multioutput"

    def _shaped(self, coef: Array, intercept: Array, data: Dataset) -> tuple[Array, Any]:
        as_given = intercept if data.target_shape else float(intercept[0])
        return coef[0] if len(coef) == 1 else coef, as_given if self.fit_intercept else 0.0


class ElasticNet(MultiOutputMixin, LeastSquares):
    """Least squares with L1 and L2 penalties. It minimises, summed over targets::

        1 / (2 * n_samples) * ||y - Xw - b||²
        + alpha * l1_ratio * ||w||₁ + 0.5 * alpha * (1 - l1_ratio) * ||w||²

    Parameters
    ----------
    alpha : float, default=1.0
    l1_ratio : float in [0, 1], default=0.5
    positive : bool, default=False
        Keep the coefficients at zero or above.
    precompute, copy_X, selection
        Accepted as in scikit-learn, where they pick a serial algorithm. X is never changed.
    %(parameters)s

    Attributes
    ----------
    %(attributes)s

    Examples
    --------
    >>> from daskml_cocoa import ElasticNet
    >>> ElasticNet(alpha=0.1).fit([[0.0], [1.0], [2.0]], [0.0, 1.0, 2.0]).coef_.round(3)
    array([0.86])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **ELASTIC_CONSTRAINTS,
        "alpha": [NON_NEGATIVE],
        "l1_ratio": [RATIO],
    }
    __metadata_request__fit: ClassVar[dict[str, Any]] = {"check_input": "$UNUSED$"}
    path = staticmethod(enet_path)

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: Any = False,
        max_iter: int | None = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        solver: Any = "auto",
        verbose: bool = False,
        checkpoint_dir: Any = None,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.copy_X = copy_X
        self.tol = tol
        self.warm_start = warm_start
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.solver = solver
        self.verbose = verbose
        self.checkpoint_dir = checkpoint_dir

    def fit(self, X: Data, y: Data, sample_weight: Data = None, check_input: bool = True) -> Self:
        """Fit on the current Dask client, or on local threads. Input is always checked."""
        return super().fit(X, y, sample_weight)

    @property
    def sparse_coef_(self) -> Any:
        return sp.csr_array(np.atleast_2d(self.coef_))

    def _problem(self, data: Dataset) -> Problem:
        penalty = elastic_net(self.alpha, getattr(self, "l1_ratio", 1.0), self.positive)
        penalties = (penalty,) * int(np.prod(data.target_shape))
        return Problem(Squared(), penalties, 1 / data.total_weight, float(self.fit_intercept))


class Lasso(ElasticNet):
    """Least squares with an L1 penalty. It minimises, summed over targets::

        1 / (2 * n_samples) * ||y - Xw - b||² + alpha * ||w||₁

    Parameters
    ----------
    alpha : float, default=1.0
    positive : bool, default=False
        Keep the coefficients at zero or above.
    precompute, copy_X, selection
        Accepted as in scikit-learn, where they pick a serial algorithm. X is never changed.
    %(parameters)s

    Attributes
    ----------
    %(attributes)s

    Examples
    --------
    >>> from daskml_cocoa import Lasso
    >>> Lasso(alpha=0.1).fit([[0.0, 1.0], [1.0, 1.0], [2.0, 1.0]], [0.0, 1.0, 2.0]).coef_.round(3)
    array([0.85, 0.  ])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **ELASTIC_CONSTRAINTS,
        "alpha": [NON_NEGATIVE],
    }
    l1_ratio = 1.0
    path = staticmethod(lasso_path)

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: Any = False,
        copy_X: bool = True,
        max_iter: int | None = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        solver: Any = "auto",
        verbose: bool = False,
        checkpoint_dir: Any = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.warm_start = warm_start
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.solver = solver
        self.verbose = verbose
        self.checkpoint_dir = checkpoint_dir


class Ridge(MultiOutputMixin, LeastSquares):
    """Least squares with an L2 penalty. It minimises, summed over targets::

        ||y - Xw - b||² + alpha * ||w||²

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1.0
    positive : bool, default=False
        Keep the coefficients at zero or above.
    copy_X : bool, default=True
        Accepted as in scikit-learn. X is never changed.
    %(parameters)s

    Attributes
    ----------
    %(attributes)s

    Examples
    --------
    >>> from daskml_cocoa import Ridge
    >>> Ridge(alpha=2.0).fit([[0.0], [1.0], [2.0]], [0.0, 1.0, 2.0]).coef_.round(3)
    array([0.5])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **LINEAR_CONSTRAINTS,
        "alpha": [NON_NEGATIVE, "array-like"],
        "copy_X": ["boolean"],
        "positive": ["boolean"],
    }

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = 1000,
        tol: float = 1e-4,
        solver: Any = "auto",
        positive: bool = False,
        random_state: Any = None,
        warm_start: bool = False,
        verbose: bool = False,
        checkpoint_dir: Any = None,
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.copy_X = copy_X
        self.max_iter = max_iter
        self.tol = tol
        self.solver = solver
        self.positive = positive
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.checkpoint_dir = checkpoint_dir

    def _problem(self, data: Dataset) -> Problem:
        alphas, n_targets = np.ravel(self.alpha).astype(float), int(np.prod(data.target_shape))
        if len(alphas) not in (1, n_targets) or not (np.isfinite(alphas) & (alphas >= 0)).all():
            raise ValueError(
                f"alpha must be one number, or one for each of the {n_targets} targets, and not "
                f"negative. Got {self.alpha!r}."
            )
        alphas = np.broadcast_to(alphas, n_targets)
        penalties = tuple(ElasticNetPenalty(0.0, 2 * alpha, self.positive) for alpha in alphas)
        return Problem(Squared(), penalties, 2.0, float(self.fit_intercept))
