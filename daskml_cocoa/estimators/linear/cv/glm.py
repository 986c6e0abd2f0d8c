"""TweedieRegressorCV."""

from typing import ClassVar

from numpy.typing import ArrayLike

from daskml_cocoa._files import Location
from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.estimators.base import Constraints, Seed
from daskml_cocoa.estimators.linear.base import LINEAR_CONSTRAINTS, RATIO
from daskml_cocoa.estimators.linear.glm import FAMILY_CONSTRAINTS, TweedieModel
from daskml_cocoa.estimators.linear.penalty_factor import Factors
from daskml_cocoa.linear.objectives import Loss
from daskml_cocoa.linear.selection.fitters import PathFitter
from daskml_cocoa.linear.selection.folds import CV
from daskml_cocoa.linear.selection.grids import spanning_grids
from daskml_cocoa.linear.solver import Solver

from .elastic import SEARCH_CONSTRAINTS, ElasticSearch


class TweedieRegressorCV(ElasticSearch, TweedieModel):
    """`TweedieRegressor`, with the penalty that has the least cross-validated deviance.

    A power of 1 is Poisson, and 2 is Gamma. The data is loaded once, and each pass over it serves
    all the folds.

    Parameters
    ----------
    power : float, default=0.0
    alphas : int or array-like, default=30
        The values, or how many to spread from one that leaves almost no effect down to one that
        shrinks no coefficient noticeably.
    l1_ratio : float or list of float, default=0.0
    cv : int, splitter or list of (train, test), default=None
        None is five folds of consecutive rows, or of whole `groups`.
    link : {"auto", "identity", "log"}, default="auto"
        "auto" is the identity up to a power of 0, and log above.
    positive : bool, default=False
        Keep the coefficients at zero or above.
    n_jobs : int, default=None
        Local threads to use when there is no client. None is all.
    %(parameters)s

    Attributes
    ----------
    alpha_, l1_ratio_ : float
    alphas_ : ndarray of shape (n_alphas,) or (n_l1_ratios, n_alphas)
    deviance_path_ : ndarray of shape (n_l1_ratios, n_alphas, n_folds)
        The mean deviance of each fold's test rows. Axes of length 1 are left out.
    coef_path_ : CSR array of shape (n_alphas, n_features)
        The mean of the folds' coefficients, for the chosen `l1_ratio_`.
    %(attributes)s

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from daskml_cocoa import TweedieRegressorCV
    >>> X, y = load_diabetes(return_X_y=True)
    >>> TweedieRegressorCV(power=1, alphas=[10, 0.01]).fit(X, y).alpha_
    0.01
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **LINEAR_CONSTRAINTS,
        **FAMILY_CONSTRAINTS,
        **SEARCH_CONSTRAINTS,
        "l1_ratio": [RATIO, "array-like"],
        "positive": ["boolean"],
    }
    _deviances = "deviance_path_"

    def __init__(
        self,
        *,
        power: float = 0.0,
        alphas: int | ArrayLike = 30,
        l1_ratio: float | ArrayLike = 0.0,
        cv: CV = None,
        fit_intercept: bool = True,
        link: str = "auto",
        positive: bool = False,
        solver: str | Solver = "auto",
        max_iter: int | None = 1000,
        tol: float = 1e-6,
        warm_start: bool = False,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Seed = None,
        checkpoint_dir: Location | None = None,
        penalty_factor: Factors = None,
        standardize: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def _checked_loss(self, data: Dataset) -> Loss:
        return TweedieModel._checked_loss(self, data)

    def _grids(self, fitter: PathFitter, count: int, ratios: list[float]) -> Array:
        return spanning_grids(fitter, count, ratios, self.positive)
