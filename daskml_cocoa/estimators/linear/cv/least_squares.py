"""LassoCV and ElasticNetCV."""

from numbers import Integral
from typing import Any, ClassVar, Self

import dask
import numpy as np

from daskml_cocoa._sklearn import Interval
from daskml_cocoa._typing import Data
from daskml_cocoa.data import Dataset
from daskml_cocoa.estimators.linear.base import POSITIVE, RATIO
from daskml_cocoa.estimators.linear.least_squares import (
    ELASTIC_CONSTRAINTS,
    ElasticNet,
    Lasso,
    LeastSquares,
)
from daskml_cocoa.estimators.progress import reporting
from daskml_cocoa.linear.objectives import Squared, elastic_net
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.selection.cross_validation import CrossValidation
from daskml_cocoa.linear.selection.folds import make_folds
from daskml_cocoa.linear.selection.path import Paths, alpha_grids, path_problem

from .base import CrossValidated

_CV_CONSTRAINTS: dict[str, list[Any]] = {
    **ELASTIC_CONSTRAINTS,
    "alphas": [Interval(Integral, 1, None, closed="left"), "array-like"],
    "cv": ["cv_object"],
    "eps": [POSITIVE],
    "n_jobs": [Integral, None],
}


class ElasticNetCV(CrossValidated, LeastSquares):
    """`ElasticNet`, with the penalty that has the least cross-validated squared error.

    The data is loaded once. Folds are row weights, and each fit on a path starts from the last.

    Parameters
    ----------
    l1_ratio : float or list of float, default=0.5
    alphas : int or array-like, default=100
        The values, or how many to spread from the largest useful one down to `eps` times it.
    eps : float, default=1e-3
    cv : int, splitter or list of (train, test), default=None
        None is five consecutive folds, which need no memory on the client.
    positive : bool, default=False
    n_jobs : int, default=None
        Local threads to use when there is no client. None is all.
    precompute, copy_X, selection
        Accepted as in scikit-learn, where they pick a serial algorithm. X is never changed.
    %(parameters)s

    Attributes
    ----------
    alpha_, l1_ratio_ : float
    alphas_, mse_path_ : ndarray
        Shaped as in scikit-learn.
    coef_path_ : CSR array of shape (n_alphas, n_features)
        The mean of the folds' coefficients, for the chosen `l1_ratio_`.
    %(attributes)s

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from daskml_cocoa import ElasticNetCV
    >>> ElasticNetCV(l1_ratio=[0.2, 1.0]).fit(*load_diabetes(return_X_y=True)).l1_ratio_
    1.0
    """

    _task = "regression"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **_CV_CONSTRAINTS,
        "l1_ratio": [RATIO, "array-like"],
    }
    path = staticmethod(ElasticNet.path)
    alphas: Any
    eps: float

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int | None = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        solver: Any = "auto",
        warm_start: bool = False,
        checkpoint_dir: Any = None,
        penalty_factor: Any = None,
        standardize: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def fit(self, X: Data, y: Data, sample_weight: Data = None, groups: Data = None) -> Self:
        """Cross-validate, then fit all the rows. `groups` needs a `cv` that uses them."""
        with (
            self._fitting(X, y, sample_weight, self._task) as data,
            reporting(self, None, X, y, sample_weight) as reporter,
        ):
            ratios = np.ravel(self.l1_ratio).astype(float).tolist()
            if not ratios or not all(0 <= ratio <= 1 for ratio in ratios):
                raise ValueError(f"Every l1_ratio must be in [0, 1]. Got {self.l1_ratio!r}.")
            folds = make_folds(self.cv, data, *dask.compute(groups))
            kind = path_problem(self.alphas, ratios, self.positive, self.fit_intercept)
            with self._training(data, kind) as (trainer, factors):
                paths = Paths.of(trainer, kind, factors, folds)
                grids = alpha_grids(paths, self.alphas, self.eps, ratios, self.positive)
                penalties = [
                    [elastic_net(alpha, ratio, self.positive) for alpha in grid]
                    for ratio, grid in zip(ratios, grids, strict=True)
                ]
                search = CrossValidation(paths, penalties, len(folds.splits))
                errors, coefs = self._search(search, data, trainer.seed, folds, reporter)
                ratio, alpha = np.unravel_index(errors.mean(axis=2).argmin(), grids.shape)
                self.alpha_, self.l1_ratio_ = float(grids[ratio, alpha]), ratios[ratio]
                one_grid = len(ratios) == 1 or not isinstance(self.alphas, Integral)
                self.alphas_, self.mse_path_ = grids[0] if one_grid else grids, np.squeeze(errors)
                self.coef_path_ = coefs[ratio * grids.shape[1] : (ratio + 1) * grids.shape[1]]
                problem = self._problem(data).times(factors)
                start = self._warm_coefficients(data, problem)
                if start is None:
                    start = np.append(self.coef_path_[[alpha]].toarray(), 0.0)[None]
                self._solve(data, trainer, problem, start, reporter)
        return self

    def _problem(self, data: Dataset) -> Problem:
        penalty = elastic_net(self.alpha_, self.l1_ratio_, self.positive)
        return Problem(Squared(), (penalty,), 1 / data.total_weight, float(self.fit_intercept))


class LassoCV(ElasticNetCV):
    """`Lasso`, with the alpha that has the least cross-validated squared error.

    Parameters and attributes are those of `ElasticNetCV`, with `l1_ratio` fixed at 1.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from daskml_cocoa import LassoCV
    >>> round(LassoCV().fit(*load_diabetes(return_X_y=True)).alpha_, 4)
    0.0038
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = _CV_CONSTRAINTS
    l1_ratio = 1.0
    path = staticmethod(Lasso.path)

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int | None = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        verbose: bool = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        solver: Any = "auto",
        warm_start: bool = False,
        checkpoint_dir: Any = None,
        penalty_factor: Any = None,
        standardize: bool = False,
    ) -> None:
        self._store_parameters(locals())
