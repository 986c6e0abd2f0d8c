"""LassoCV and ElasticNetCV."""

from itertools import product
from numbers import Integral
from typing import Any, ClassVar, Self

import dask
import numpy as np
import scipy.sparse as sp
from sklearn.utils._param_validation import Interval
from sklearn.utils.metadata_routing import get_routing_for_object

from .._typing import Array, Data
from ..linear.driver import Driver
from ..linear.folds import Folds, make_folds
from ..linear.path import Paths
from ..linear.problem import Problem
from ..objectives import Squared
from ..runtime import Dataset
from ._least_squares import ELASTIC_CONSTRAINTS, RATIO, LeastSquares
from ._linear import POSITIVE
from ._path import alpha_grids, elastic_net, enet_path, lasso_path, path_problem, warn_if_short
from ._progress import Reporter, reporting

_CV_CONSTRAINTS: dict[str, list[Any]] = {
    **ELASTIC_CONSTRAINTS,
    "alphas": [Interval(Integral, 1, None, closed="left"), "array-like"],
    "cv": ["cv_object"],
    "eps": [POSITIVE],
    "n_jobs": [Integral, None],
}


class ElasticNetCV(LeastSquares):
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
    path = staticmethod(enet_path)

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
    ) -> None:
        self.l1_ratio = l1_ratio
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.tol = tol
        self.cv = cv
        self.copy_X = copy_X
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.solver = solver
        self.warm_start = warm_start
        self.checkpoint_dir = checkpoint_dir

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
            kind = path_problem(self, self.alphas, ratios)
            with self._driver(data, kind) as driver:
                paths = Paths.of(driver, kind, folds)
                grids = alpha_grids(paths, self.alphas, self.eps, ratios, self.positive)
                errors, coefs = self._validate(data, driver, paths, folds, ratios, grids, reporter)
                ratio, alpha = np.unravel_index(errors.mean(axis=2).argmin(), grids.shape)
                self.alpha_, self.l1_ratio_ = float(grids[ratio, alpha]), ratios[ratio]
                one_grid = len(ratios) == 1 or not isinstance(self.alphas, Integral)
                self.alphas_, self.mse_path_ = grids[0] if one_grid else grids, np.squeeze(errors)
                self.coef_path_ = coefs[ratio * grids.shape[1] : (ratio + 1) * grids.shape[1]]
                problem = self._problem(data)
                start = self._warm_coefficients(data, problem)
                if start is None:
                    start = np.append(self.coef_path_[[alpha]].toarray(), 0.0)[None]
                self._solve(data, driver, problem, start, reporter)
        return self

    def get_metadata_routing(self) -> Any:
        """The metadata that this estimator asks for. By default, `groups` if its splitter does."""
        routing = super().get_metadata_routing()
        if routing.fit.requests.get("groups", False) is None:
            wanted = get_routing_for_object(self.cv).split.requests.get("groups", False)
            routing.fit.add_request(param="groups", alias=wanted)
        return routing

    def _problem(self, data: Dataset) -> Problem:
        penalty = elastic_net(self.alpha_, self.l1_ratio_, self.positive)
        return Problem(Squared(), (penalty,), 1 / data.total_weight, float(self.fit_intercept))

    def _validate(
        self,
        data: Dataset,
        driver: Driver,
        paths: Paths,
        folds: Folds,
        ratios: list[float],
        grids: Array,
        report: Reporter,
    ) -> tuple[Array, Any]:
        """Errors by ratio, alpha and fold; and the folds' mean coefficients, a row an alpha."""
        n_folds, shape = len(folds.splits), (grids.size, data.n_features)
        errors, coefs = np.full((*grids.shape, n_folds), np.nan), sp.csr_array(shape)
        checkpoint = self._checkpoint(data, driver.seed, "folds", folds)
        if checkpoint and (resumed := checkpoint.load()) and (saved := resumed.state):
            errors = saved["errors"]
            coefs = sp.csr_array((saved["data"], saved["indices"], saved["indptr"]), shape)
            checkpoint.restore(driver.shards)

        def progress() -> tuple[dict[str, Array], dict[str, Array]]:
            parts = {name: getattr(coefs, name) for name in ("data", "indices", "indptr")}
            return {}, {"errors": errors, **parts}

        for (index, ratio), fold in product(enumerate(ratios), range(n_folds)):
            if not np.isnan(errors[index, 0, fold]):
                continue
            penalties = [elastic_net(alpha, ratio, self.positive) for alpha in grids[index]]
            steps = [
                step._replace(coef=sp.csr_array(step.coef[None, :-1] / n_folds))
                for step in paths.trace(penalties, fold)
            ]
            warn_if_short(steps)
            errors[index, :, fold] = [step.error for step in steps]
            place = sp.eye_array(grids.size, len(steps), k=-index * len(steps), format="csr")
            coefs = coefs + place @ sp.vstack([step.coef for step in steps])
            report.show({"fold": fold + 1, "l1_ratio": ratio, "mse": errors[index, :, fold].min()})
            if checkpoint:
                checkpoint.offer(driver.shards, progress)
        if checkpoint:
            checkpoint.finish()
        return errors, coefs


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
    path = staticmethod(lasso_path)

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
    ) -> None:
        self.eps = eps
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.precompute = precompute
        self.max_iter = max_iter
        self.tol = tol
        self.copy_X = copy_X
        self.cv = cv
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.positive = positive
        self.random_state = random_state
        self.selection = selection
        self.solver = solver
        self.warm_start = warm_start
        self.checkpoint_dir = checkpoint_dir
