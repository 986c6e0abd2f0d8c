"""LassoCV and ElasticNetCV."""

from typing import ClassVar

from numpy.typing import ArrayLike

from daskml_cocoa._files import Location
from daskml_cocoa._typing import Array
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
from daskml_cocoa.linear.objectives import Loss, Squared
from daskml_cocoa.linear.selection.fitters import PathFitter
from daskml_cocoa.linear.selection.folds import CV
from daskml_cocoa.linear.selection.grids import (
    alpha_grids,
)
from daskml_cocoa.linear.solver import Solver

from .elastic import SEARCH_CONSTRAINTS, ElasticSearch

_CV_CONSTRAINTS: Constraints = {**ELASTIC_CONSTRAINTS, **SEARCH_CONSTRAINTS, "eps": [POSITIVE]}


class ElasticNetCV(ElasticSearch, LeastSquares):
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
    _deviances = "mse_path_"
    eps: float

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

    def _checked_loss(self, data: Dataset) -> Loss:
        return Squared()

    def _grids(self, fitter: PathFitter, count: int, ratios: list[float]) -> Array:
        return alpha_grids(fitter, count, self.eps, ratios, self.positive)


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
