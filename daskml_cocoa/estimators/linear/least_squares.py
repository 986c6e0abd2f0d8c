"""Lasso, ElasticNet and Ridge."""

from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin
from sklearn.utils.metadata_routing import UNUSED

from daskml_cocoa._files import Location
from daskml_cocoa._sklearn import StrOptions
from daskml_cocoa._typing import Array, Data
from daskml_cocoa.data import Dataset
from daskml_cocoa.estimators.base import Constraints, Regressor, Seed, Task
from daskml_cocoa.estimators.progress import reporting
from daskml_cocoa.linear.objectives import ElasticNetPenalty, Squared, elastic_net
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.selection.choice import path_fitter
from daskml_cocoa.linear.selection.folds import ALL
from daskml_cocoa.linear.selection.grids import alpha_grids, elastic_path, path_problem, read_alphas
from daskml_cocoa.linear.solver import Solver

from .base import LINEAR_CONSTRAINTS, NON_NEGATIVE, RATIO
from .coef_table import WithCoefTable
from .penalty_factor import Factors

ELASTIC_CONSTRAINTS: Constraints = {
    **LINEAR_CONSTRAINTS,
    "copy_X": ["boolean"],
    "positive": ["boolean"],
    "precompute": ["boolean", "array-like", StrOptions({"auto"})],
    "selection": [StrOptions({"cyclic", "random"})],
}


class LeastSquares(WithCoefTable, Regressor):
    _task: ClassVar[Task] = "multioutput"
    positive: bool

    def score(
        self, X: Data, y: Data, sample_weight: Data | None = None, offset: Data | None = None
    ) -> float:
        """R², averaged over targets. For Dask X, the workers reduce."""
        return self._score(X, y, sample_weight, self._offset(offset))

    def _shaped(self, coef: Array, intercept: Array, data: Dataset) -> tuple[Array, Array | float]:
        as_given = intercept if data.target_shape else float(intercept[0])
        return coef[0] if len(coef) == 1 else coef, as_given if self.fit_intercept else 0.0


class ElasticNet(MultiOutputMixin, LeastSquares):
    """Least squares with L1 and L2 penalties.

    It minimises, summed over targets::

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

    _parameter_constraints: ClassVar[Constraints] = {
        **ELASTIC_CONSTRAINTS,
        "alpha": [NON_NEGATIVE],
        "l1_ratio": [RATIO],
    }
    __metadata_request__fit: ClassVar[dict[str, object]] = {"check_input": UNUSED}
    alpha: float
    l1_ratio: float

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        l1_ratio: float = 0.5,
        fit_intercept: bool = True,
        precompute: bool | str | ArrayLike = False,
        max_iter: int | None = 1000,
        copy_X: bool = True,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Seed = None,
        selection: str = "cyclic",
        solver: str | Solver = "auto",
        verbose: bool = False,
        checkpoint_dir: Location | None = None,
        penalty_factor: Factors = None,
        standardize: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def fit(  # type: ignore[override]
        self,
        X: Data,
        y: Data,
        sample_weight: Data | None = None,
        check_input: bool = True,
        offset: Data | None = None,
    ) -> Self:
        """Fit on the current Dask client, or on local threads. Input is always checked."""
        return super().fit(X, y, sample_weight, offset)

    @staticmethod
    def path(
        X: Data,
        y: Data,
        *,
        l1_ratio: float = 0.5,
        eps: float = 1e-3,
        alphas: int | ArrayLike | None = None,
        coef_init: Array | None = None,
        return_n_iter: bool = False,
        sample_weight: Data | None = None,
        fit_intercept: bool = False,
        return_intercept: bool = False,
        **parameters: Any,
    ) -> tuple[Array | list[int], ...]:
        """Coefficients for a falling series of alphas, each fit starting from the last.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`, with one target.
        alphas : int or array-like, default=None
            The values, or how many to spread from the largest useful one down to `eps` times
            it. None is 100.
        coef_init : ndarray of shape (n_features,), default=None
        fit_intercept : bool, default=False
            As in scikit-learn, a path has none by default. True centres the data implicitly.
        return_intercept : bool, default=False
            Also return the intercepts, which are zero unless `fit_intercept` is True.
        **parameters
            Any others of `ElasticNet`, such as `positive`, `standardize` and `solver`.

        Returns
        -------
        alphas : ndarray of shape (n_alphas,)
        coefs : ndarray of shape (n_features, n_alphas)
        dual_gaps : ndarray of shape (n_alphas,)
        n_iters : list of int, if `return_n_iter`
        intercepts : ndarray of shape (n_alphas,), if `return_intercept`
        """
        if parameters.get("checkpoint_dir") is not None:
            raise ValueError("A path keeps no checkpoints. LassoCV and ElasticNetCV do.")
        wanted = read_alphas(parameters.pop("n_alphas", 100) if alphas is None else alphas)
        for serial_shortcut in ("check_input", "Xy"):
            parameters.pop(serial_shortcut, None)
        model = ElasticNet(l1_ratio=l1_ratio, fit_intercept=fit_intercept, **parameters)
        with model._fitting(X, y, sample_weight, "regression") as data:
            start = None if coef_init is None else np.append(coef_init, 0.0)[None, None]
            if start is not None and start.size != data.n_features + 1:
                raise ValueError(f"coef_init must have {data.n_features} entries, one per feature.")
            problem = path_problem(wanted, [l1_ratio], model.positive, fit_intercept, Squared())
            with (
                model._training(data, problem) as (trainer, factors),
                reporting(model, None) as report,
            ):
                fitter = path_fitter(trainer, problem, factors, averaged=True, together=False)
                (grid,) = alpha_grids(fitter, wanted, eps, [l1_ratio], model.positive)
                path, fits = elastic_path(problem, grid, l1_ratio, model.positive), []
                for alpha, fit in zip(grid, fitter.trace(path, [ALL], start), strict=True):
                    fits.append(fit)
                    report.show({"alpha": alpha, "gap": fit.gap})
        points = np.array([fit.coefs[0, 0] for fit in fits])
        found: list[Array | list[int]] = [
            grid,
            points[:, :-1].T,
            np.array([fit.gap for fit in fits]),
        ]
        if return_n_iter:
            found.append([fit.rounds for fit in fits])
        if return_intercept:
            found.append(problem.bias * points[:, -1])
        return tuple(found)

    @property
    def sparse_coef_(self) -> sp.csr_array:
        """`coef_` as a CSR array, with a row for each target."""
        return sp.csr_array(np.atleast_2d(self.coef_))

    def _problem(self, data: Dataset) -> Problem:
        penalty = elastic_net(self.alpha, self.l1_ratio, self.positive)
        penalties = (penalty,) * int(np.prod(data.target_shape))
        return Problem(Squared(), penalties, 1 / data.total_weight, float(self.fit_intercept))


class Lasso(ElasticNet):
    """Least squares with an L1 penalty.

    It minimises, summed over targets::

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

    _parameter_constraints: ClassVar[Constraints] = {
        **ELASTIC_CONSTRAINTS,
        "alpha": [NON_NEGATIVE],
    }
    l1_ratio = 1.0

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        fit_intercept: bool = True,
        precompute: bool | str | ArrayLike = False,
        copy_X: bool = True,
        max_iter: int | None = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        positive: bool = False,
        random_state: Seed = None,
        selection: str = "cyclic",
        solver: str | Solver = "auto",
        verbose: bool = False,
        checkpoint_dir: Location | None = None,
        penalty_factor: Factors = None,
        standardize: bool = False,
    ) -> None:
        self._store_parameters(locals())

    @staticmethod
    def path(
        X: Data, y: Data, *, l1_ratio: float = 1.0, **options: Any
    ) -> tuple[Array | list[int], ...]:
        """`ElasticNet.path`, but with `l1_ratio=1` by default."""
        return ElasticNet.path(X, y, l1_ratio=l1_ratio, **options)


class Ridge(MultiOutputMixin, LeastSquares):
    """Least squares with an L2 penalty.

    It minimises, summed over targets::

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

    _parameter_constraints: ClassVar[Constraints] = {
        **LINEAR_CONSTRAINTS,
        "alpha": [NON_NEGATIVE, "array-like"],
        "copy_X": ["boolean"],
        "positive": ["boolean"],
    }
    alpha: float | ArrayLike

    def __init__(
        self,
        alpha: float | ArrayLike = 1.0,
        *,
        fit_intercept: bool = True,
        copy_X: bool = True,
        max_iter: int | None = 1000,
        tol: float = 1e-4,
        solver: str | Solver = "auto",
        positive: bool = False,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: bool = False,
        checkpoint_dir: Location | None = None,
        penalty_factor: Factors = None,
        standardize: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def _problem(self, data: Dataset) -> Problem:
        return ridge_problem(self.alpha, data, self.fit_intercept, self.positive)


def ridge_problem(
    alpha: float | ArrayLike, data: Dataset, intercept: bool, positive: bool
) -> Problem:
    alphas, n_targets = np.ravel(alpha).astype(float), int(np.prod(data.target_shape))
    if len(alphas) not in (1, n_targets) or not (np.isfinite(alphas) & (alphas >= 0)).all():
        raise ValueError(
            f"alpha must be one number, or one for each of the {n_targets} targets, and not "
            f"negative. Got {alpha!r}."
        )
    alphas = np.broadcast_to(alphas, n_targets)
    penalties = tuple(ElasticNetPenalty(0.0, 2 * each, positive) for each in alphas)
    return Problem(Squared(), penalties, 2.0, float(intercept))
