"""LassoCV and ElasticNetCV."""

from numbers import Integral
from typing import ClassVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from daskml_cocoa._files import Location
from daskml_cocoa._sklearn import Interval
from daskml_cocoa._typing import Data
from daskml_cocoa.data import Dataset
from daskml_cocoa.estimators.base import Constraints, Seed
from daskml_cocoa.estimators.linear.base import POSITIVE, RATIO
from daskml_cocoa.estimators.linear.least_squares import (
    ELASTIC_CONSTRAINTS,
    ElasticNet,
    Lasso,
    LeastSquares,
)
from daskml_cocoa.estimators.linear.penalty_factor import Factors
from daskml_cocoa.estimators.progress import Reporter
from daskml_cocoa.linear.objectives import Squared, elastic_net
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.selection.fitters import PathFitter
from daskml_cocoa.linear.selection.folds import CV, make_folds
from daskml_cocoa.linear.selection.grids import (
    alpha_grids,
    check_size,
    elastic_path,
    path_problem,
    read_alphas,
    read_grid,
)
from daskml_cocoa.linear.selection.scorers import by_loss
from daskml_cocoa.linear.selection.search import Search
from daskml_cocoa.linear.solver import Solver

from .base import CrossValidated, best_of

_CV_CONSTRAINTS: Constraints = {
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
    _parameter_constraints: ClassVar[Constraints] = {
        **_CV_CONSTRAINTS,
        "l1_ratio": [RATIO, "array-like"],
    }
    path = staticmethod(ElasticNet.path)
    alphas: int | ArrayLike
    eps: float
    l1_ratio: float | ArrayLike

    def __init__(
        self,
        *,
        l1_ratio: float | ArrayLike = 0.5,
        eps: float = 1e-3,
        alphas: int | ArrayLike = 100,
        fit_intercept: bool = True,
        precompute: bool | str | ArrayLike = "auto",
        max_iter: int | None = 1000,
        tol: float = 1e-4,
        cv: CV = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Seed = None,
        selection: str = "cyclic",
        solver: str | Solver = "auto",
        warm_start: bool = False,
        checkpoint_dir: Location | None = None,
        penalty_factor: Factors = None,
        standardize: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def _cross_validate(self, data: Dataset, groups: Data, reporter: Reporter) -> None:
        alphas, ratios = read_alphas(self.alphas), read_grid(self.l1_ratio, "l1_ratio").tolist()
        if not all(0 <= ratio <= 1 for ratio in ratios):
            raise ValueError(f"Every l1_ratio must be in [0, 1]. Got {self.l1_ratio!r}.")
        folds = make_folds(self.cv, data, groups)
        n_alphas = alphas if isinstance(alphas, int) else len(alphas)
        check_size(n_alphas * len(ratios), folds, "alphas, l1_ratio")
        kind = path_problem(alphas, ratios, self.positive, self.fit_intercept)
        with self._training(data, kind) as (trainer, factors):
            fitter = PathFitter.of(trainer, kind, factors, folds, averaged=True, together=False)
            grids = alpha_grids(fitter, alphas, self.eps, ratios, self.positive)
            paths = [
                elastic_path(kind, grid, ratio, self.positive)
                for ratio, grid in zip(ratios, grids, strict=True)
            ]
            search = Search(fitter, by_loss(fitter), paths, keep="means")
            found = self._search(search, data, folds, reporter)
            assert found.means is not None
            ratio, alpha = best_of(found.scores.mean(axis=2))
            self.alpha_, self.l1_ratio_ = float(grids[ratio, alpha]), ratios[ratio]
            self.alphas_ = grids if len(ratios) > 1 and isinstance(alphas, int) else grids[0]
            self.mse_path_ = np.squeeze(-2 * found.scores)
            self.coef_path_ = sp.vstack(found.means[ratio], "csr")[:, :-1]
            problem = self._problem(data).times(factors)
            start = self._warm_coefficients(data, problem)
            if start is None:
                start = np.append(self.coef_path_[[alpha]].toarray(), 0.0)[None]
            self._solve(data, trainer, problem, start, reporter)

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

    _parameter_constraints: ClassVar[Constraints] = _CV_CONSTRAINTS
    l1_ratio = 1.0
    path = staticmethod(Lasso.path)

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: int | ArrayLike = 100,
        fit_intercept: bool = True,
        precompute: bool | str | ArrayLike = "auto",
        max_iter: int | None = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: CV = None,
        verbose: bool = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Seed = None,
        selection: str = "cyclic",
        solver: str | Solver = "auto",
        warm_start: bool = False,
        checkpoint_dir: Location | None = None,
        penalty_factor: Factors = None,
        standardize: bool = False,
    ) -> None:
        self._store_parameters(locals())
