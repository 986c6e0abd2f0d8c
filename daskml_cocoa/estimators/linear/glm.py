"""PoissonRegressor, GammaRegressor and TweedieRegressor."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import ClassVar

import numpy as np
from sklearn.utils import Tags

from daskml_cocoa._files import Location
from daskml_cocoa._migrations import Migration
from daskml_cocoa._sklearn import Interval, StrOptions
from daskml_cocoa._typing import Array, Data, Matrix
from daskml_cocoa.data import Dataset
from daskml_cocoa.estimators.base import Constraints, Predictor, Regressor, Seed
from daskml_cocoa.linear.diagnostics.likelihood import deviances
from daskml_cocoa.linear.objectives import ElasticNetPenalty, Loss, elastic_net
from daskml_cocoa.linear.objectives.tweedie import tweedie
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solver import Solver
from daskml_cocoa.runtime import Shards

from .base import LINEAR_CONSTRAINTS, NON_NEGATIVE, RATIO
from .coef_table import WithCoefTable
from .penalty_factor import Factors

FAMILY_CONSTRAINTS: Constraints = {
    "power": [Interval(Real, None, None, closed="neither")],
    "link": [StrOptions({"auto", "identity", "log"})],
}
_GLM_CONSTRAINTS: Constraints = {
    **LINEAR_CONSTRAINTS,
    "alpha": [NON_NEGATIVE],
    "l1_ratio": [RATIO],
    "positive": ["boolean"],
}


class TweedieModel(WithCoefTable, Regressor):
    """A family and a link, whatever chooses the penalty."""

    _task = "regression"
    power: float
    link = "log"

    def score(
        self, X: Data, y: Data, sample_weight: Data | None = None, offset: Data | None = None
    ) -> float:
        """D², the share of the deviance of a model with only an intercept (and the offset) that
        this one explains."""
        with self._reading(X, y, sample_weight, offset) as data:
            super()._check_data(data)
            coef = np.append(self._coef_rows()[0], self.intercept_)
            problem = Problem(self._checked_loss(data), (ElasticNetPenalty(),), 1.0)
            with Shards(data.row_blocks(), threads=self._threads()) as shards:
                own, null = deviances(shards, problem, coef)
        return 1 - own / null if null > 0 else float(own <= 0)

    def _loss(self) -> Loss:
        return tweedie(self.power, self._has_log_link())

    def _has_log_link(self) -> bool:
        return self.link == "log" or (self.link == "auto" and self.power > 0)

    def _checked_loss(self, data: Dataset) -> Loss:
        lowest, power = data.target_range[0], self.power
        if (power > 0 and lowest < 0) or (power >= 2 and lowest == 0):
            raise ValueError(
                f"y holds {lowest:g}, which is out of the valid range of {type(self).__name__} "
                f"(power={power:g}): y must be {'above 0' if power >= 2 else '0 or above'}. "
                "TweedieRegressor takes zeros with a power below 2, and any y with a power of 0."
            )
        if "offset" in data.extra_shapes and self.link == "identity" and power:
            raise ValueError("An offset needs link='log', unless power=0.")
        return self._loss()

    def _check_data(self, data: Dataset) -> None:
        super()._check_data(data)
        loss = self._checked_loss(data)
        if not loss.quadratic and self.fit_intercept and data.target_range[1] <= 0:
            raise ValueError("y has no value above 0, so no positive mean fits it.")
        if not self.fit_intercept and not np.isfinite(loss.value(np.ones(1), np.zeros(1))).all():
            raise ValueError(
                f"With power={self.power:g} and an identity link, the mean must stay above 0, "
                "which needs fit_intercept=True."
            )

    def _shaped(self, coef: Array, intercept: Array, data: Dataset) -> tuple[Array, Array | float]:
        return coef[0], float(intercept[0])

    def _predictor(self) -> Predictor:
        return partial(_means, self._margins(), self._loss())

    def _has_dispersion(self) -> bool:
        return self.power != 1

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = not isinstance(self.power, Real) or self.power > 0
        return tags


def _means(margins: Callable[..., Array], loss: Loss, X: Matrix, *offset: Array) -> Array:
    return loss.mean(margins(X, *offset))


class GeneralizedLinearModel(TweedieModel):
    _parameter_constraints: ClassVar[Constraints] = _GLM_CONSTRAINTS
    _migrations = (Migration(2, "positive", False, False),)
    alpha: float
    l1_ratio: float
    positive: bool

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        solver: str | Solver = "auto",
        max_iter: int | None = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        verbose: int = 0,
        random_state: Seed = None,
        checkpoint_dir: Location | None = None,
        penalty_factor: Factors = None,
        standardize: bool = False,
        positive: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def _problem(self, data: Dataset) -> Problem:
        penalties = (elastic_net(self.alpha, self.l1_ratio, self.positive),)
        scale = 1 / data.total_weight
        return Problem(self._checked_loss(data), penalties, scale, float(self.fit_intercept))


class PoissonRegressor(GeneralizedLinearModel):
    """Counts and rates, with a mean of exp(Xw + b + offset).

    It minimises::

        mean(half the Poisson deviance)
        + alpha * l1_ratio * ||w||₁ + 0.5 * alpha * (1 - l1_ratio) * ||w||²

    Parameters
    ----------
    alpha : float, default=1.0
    l1_ratio : float in [0, 1], default=0.0
    positive : bool, default=False
        Keep the coefficients at zero or above.
    %(parameters)s

    Attributes
    ----------
    %(attributes)s

    Examples
    --------
    >>> import numpy as np
    >>> from daskml_cocoa import PoissonRegressor
    >>> claims, years = [2, 12], [4.0, 8.0]
    >>> model = PoissonRegressor(alpha=0).fit([[0], [1]], claims, offset=np.log(years))
    >>> np.exp(model.coef_).round(2)
    array([3.])
    """

    power = 1.0


class GammaRegressor(GeneralizedLinearModel):
    """Positive amounts whose spread grows with their mean, exp(Xw + b + offset).

    It minimises::

        mean(half the Gamma deviance)
        + alpha * l1_ratio * ||w||₁ + 0.5 * alpha * (1 - l1_ratio) * ||w||²

    Parameters
    ----------
    alpha : float, default=1.0
    l1_ratio : float in [0, 1], default=0.0
    positive : bool, default=False
        Keep the coefficients at zero or above.
    %(parameters)s

    Attributes
    ----------
    %(attributes)s

    Examples
    --------
    >>> from daskml_cocoa import GammaRegressor
    >>> GammaRegressor(alpha=0).fit([[0], [0], [1]], [1.0, 3.0, 8.0]).predict([[0]]).round(2)
    array([2.])
    """

    power = 2.0


class TweedieRegressor(GeneralizedLinearModel):
    """A generalised linear model whose variance is the mean to some power.

    It minimises::

        mean(half the Tweedie deviance)
        + alpha * l1_ratio * ||w||₁ + 0.5 * alpha * (1 - l1_ratio) * ||w||²

    Parameters
    ----------
    power : float, default=0.0
        0 is normal, 1 Poisson, 2 Gamma and 3 inverse Gaussian. Between 1 and 2 it suits amounts
        that are often exactly zero.
    link : {"auto", "identity", "log"}, default="auto"
        "auto" is the identity up to a power of 0, and log above. There is a duality gap for the
        identity at 0, and for log from 1 to 2.
    alpha : float, default=1.0
    l1_ratio : float in [0, 1], default=0.0
    positive : bool, default=False
        Keep the coefficients at zero or above.
    %(parameters)s

    Attributes
    ----------
    %(attributes)s

    Examples
    --------
    >>> from daskml_cocoa import TweedieRegressor
    >>> model = TweedieRegressor(power=1.5, alpha=0).fit([[0], [0], [1]], [0.0, 4.0, 8.0])
    >>> model.predict([[0], [1]]).round(2)
    array([2., 8.])
    """

    _parameter_constraints: ClassVar[Constraints] = _GLM_CONSTRAINTS | FAMILY_CONSTRAINTS

    def __init__(
        self,
        *,
        power: float = 0.0,
        alpha: float = 1.0,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        link: str = "auto",
        solver: str | Solver = "auto",
        max_iter: int | None = 1000,
        tol: float = 1e-4,
        warm_start: bool = False,
        verbose: int = 0,
        random_state: Seed = None,
        checkpoint_dir: Location | None = None,
        penalty_factor: Factors = None,
        standardize: bool = False,
        positive: bool = False,
    ) -> None:
        self._store_parameters(locals())
