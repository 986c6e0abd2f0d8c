"""Gradient-boosted trees for regression."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskml_cocoa._sklearn import Interval, StrOptions
from daskml_cocoa._typing import Array, Data
from daskml_cocoa.data import Dataset
from daskml_cocoa.estimators import scoring
from daskml_cocoa.estimators.base import Regressor
from daskml_cocoa.trees.boosting import losses
from daskml_cocoa.trees.boosting.metric_functions import function_metric
from daskml_cocoa.trees.boosting.metrics import Metric, make_metric, metric_names

from .base import RowwiseTrees, check_targets, has_several_columns
from .fitted import Finish, by_row
from .options import LOSSES
from .parameters import SHARED_ATTRIBUTES, SHARED_PARAMETERS, parameter_constraints, with_shared

_NAMES = [name for name in LOSSES if name.startswith(("reg:", "count:"))]
_SYNONYMS = {"reg:linear": "reg:squarederror", "binary:logistic": "reg:logistic"}


@with_shared
class GBDTRegressor(Regressor, RowwiseTrees):
    __doc__ = f"""Gradient-boosted trees for one or more real targets, with XGBoost's parameters.

    Parameters
    ----------
    objective : str or callable, default="reg:squarederror"
        Also "reg:absoluteerror", "reg:pseudohubererror", "reg:quantileerror", "reg:logistic" (or
        "binary:logistic"), "count:poisson", "reg:gamma" and "reg:tweedie". A function
        `(y_true, margin) -> (grad, hess)` is called on each block.
    quantile_alpha : float or list of floats, default=0.5
        The quantile that "reg:quantileerror" predicts. Several give one column each.
    sort_quantiles : bool, default=False
        Sort each row's predicted quantiles, so that they never cross.
    huber_slope : float, default=1
        The size of residual at which "reg:pseudohubererror" turns from squared to absolute.
    tweedie_variance_power : float, default=1.5
        For "reg:tweedie", the power of the mean that the variance grows with, between 1 and 2.
    scale_pos_weight : optional
        Only 1 is supported.
    {SHARED_PARAMETERS}

    Attributes
    ----------
    {SHARED_ATTRIBUTES}

    Examples
    --------
    >>> from daskml_cocoa import GBDTRegressor
    >>> X, y = [[0.0], [1.0], [float("nan")]] * 10, [2.0, 4.0, 9.0] * 10
    >>> GBDTRegressor().fit(X, y).predict(X[:3]).round(2)
    array([2., 4., 9.])
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = parameter_constraints(
        objective=[StrOptions({*_NAMES, *_SYNONYMS}), callable],
        quantile_alpha=[Interval(Real, 0, 1, closed="neither"), "array-like"],
        sort_quantiles=["boolean"],
        huber_slope=[Interval(Real, 0, None, closed="neither")],
        tweedie_variance_power=[Interval(Real, 1, 2, closed="neither")],
    ) | {"scale_pos_weight": "no_validation"}
    _sorted_alphas: tuple[float, ...] = ()  # the quantiles, if they are to be sorted

    def __init__(
        self,
        *,
        objective: str | Callable[[Array, Array], tuple[Array, Array]] = "reg:squarederror",
        quantile_alpha: float | Sequence[float] = 0.5,
        sort_quantiles: bool = False,
        huber_slope: float = 1.0,
        tweedie_variance_power: float = 1.5,
        scale_pos_weight: float | None = None,
        **shared: Any,
    ) -> None:
        self._store_with_shared(locals())

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """R². With several targets or quantiles, the mean of each one's R²."""
        check_is_fitted(self)
        n_outputs = self._forest.n_outputs
        if n_outputs == 1 or self._objective != "reg:quantileerror" or has_several_columns(y):
            return super().score(X, y, sample_weight)
        with self._scoring(X, y, sample_weight, "multioutput") as data:
            columns = (partial(_one_value, self._link(), output) for output in range(n_outputs))
            outputs = (self._through(column, self._rounds()) for column in columns)
            return float(np.mean([scoring.r2(data, predict) for predict in outputs]))

    def _link(self) -> losses.Objective:
        if alphas := self._sorted_alphas:
            return losses.QuantileError(len(alphas), alphas, sort=True)
        return super()._link()

    def _finish(self) -> Finish:
        return partial(_values, self._link())

    def _exported(self, keep_base: bool) -> str:
        if self._sorted_alphas:
            raise ValueError(
                "XGBoost would not sort the quantiles. Fit with sort_quantiles=False, which grows "
                "the same trees, and sort XGBoost's predictions."
            )
        return super()._exported(keep_base)

    def _task(self, y: Data) -> Any:
        return "multioutput" if has_several_columns(y) else "regression"

    def _choose_loss(self, options: Any, data: Dataset) -> tuple[str, losses.Objective]:
        name = "reg:squarederror" if callable(options.objective) else options.objective
        name, n_targets = _SYNONYMS.get(name, name), int(np.prod(data.target_shape))
        loss, self._sorted_alphas = LOSSES[name](n_targets), ()
        if name == "reg:quantileerror":
            loss = _quantile_loss(options, n_targets)
            self._sorted_alphas = loss.alphas if loss.sort else ()
        elif name == "reg:pseudohubererror":
            loss = losses.PseudoHuberError(n_targets, float(options.huber_slope))
        elif name == "reg:tweedie":
            loss = losses.TweedieObjective(n_targets, float(options.tweedie_variance_power))
        elif name == "count:poisson" and options.max_delta_step is not None:
            loss = losses.PoissonObjective(n_targets, float(options.max_delta_step))
        check_targets(name, loss, data)
        return name, loss

    def _metric(self, options: Any, loss: losses.Objective, given: Any) -> Metric:
        if callable(given):
            return function_metric(given, classifies=False)
        own = options.huber_slope, options.quantile_alpha, options.tweedie_variance_power
        return make_metric(given or loss.metric, metric_names(loss, classifies=False), *own)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _quantile_loss(options: Any, n_targets: int) -> losses.QuantileError:
    alphas = np.ravel(options.quantile_alpha).astype(float)
    if not (len(alphas) and ((alphas > 0) & (alphas < 1)).all()):
        raise ValueError(f"quantile_alpha must lie in (0, 1), not {options.quantile_alpha}.")
    if len(alphas) > 1 and n_targets > 1:
        raise ValueError(
            "Several quantiles need y to have one column. Fit a model for each target or quantile."
        )
    each, sort = tuple(alphas.tolist()) * n_targets, options.sort_quantiles and len(alphas) > 1
    return losses.QuantileError(len(each), each, bool(sort))


def _values(link: losses.Objective, margin: Array) -> Array:
    return by_row(link.predict(margin))


def _one_value(link: losses.Objective, output: int, margin: Array) -> Array:
    return link.predict(margin)[output]
