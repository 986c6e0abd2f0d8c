"""Gradient-boosted trees for regression."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from numbers import Real
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
from sklearn.utils import Tags

from daskml_cocoa._migrations import Migration
from daskml_cocoa._sklearn import Interval, StrOptions
from daskml_cocoa._typing import Array, Data
from daskml_cocoa.data import Dataset
from daskml_cocoa.estimators.base import Regressor
from daskml_cocoa.metrics.metric import Metric
from daskml_cocoa.metrics.xgboost_names import PROPORTIONS, REAL, Shape, explained, make_metric
from daskml_cocoa.trees import losses, survey
from daskml_cocoa.trees.boosting.loading import BASE_MARGIN
from daskml_cocoa.trees.boosting.metric_functions import Function, function_metric
from daskml_cocoa.trees.boosting.validation import final_score

from .base import RowwiseTrees, has_several_columns
from .constraints import as_floats
from .fitted import Finish, Task, by_row
from .inputs import Examples
from .options import LOSSES, describe_objective
from .parameters import SHARED_ATTRIBUTES, SHARED_PARAMETERS, parameter_constraints, with_shared
from .refusals import check_margin, check_targets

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
    sort_quantiles : bool, default=True
        Sort each row's predicted quantiles, so that they never cross.
    huber_slope : float, optional
        The size of residual at which "reg:pseudohubererror" turns from squared to absolute. By
        default it is the interquartile range of y, less any base margin.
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

    _parameter_constraints: ClassVar = parameter_constraints(
        objective=[StrOptions({*_NAMES, *_SYNONYMS}), callable],
        quantile_alpha=[Interval(Real, 0, 1, closed="neither"), "array-like"],
        sort_quantiles=["boolean"],
        huber_slope=[Interval(Real, 0, None, closed="neither")],
        tweedie_variance_power=[Interval(Real, 1, 2, closed="neither")],
    ) | {"scale_pos_weight": "no_validation"}
    _migrations = (
        Migration(2, "sort_quantiles", False, False),
        Migration(2, "huber_slope", 1.0, 1.0),
    )
    _sorted_alphas: tuple[float, ...] = ()  # the quantiles, if they are to be sorted
    _huber_slopes: tuple[float, ...] = ()  # each target's, if the fit chose them

    def __init__(
        self,
        *,
        objective: str | Callable[[Array, Array], tuple[Array, Array]] = "reg:squarederror",
        quantile_alpha: float | Sequence[float] = 0.5,
        sort_quantiles: bool = True,
        huber_slope: float | None = None,
        tweedie_variance_power: float = 1.5,
        scale_pos_weight: float | None = None,
        **shared: object,
    ) -> None:
        self._store_with_shared(locals(), shared)

    def score(
        self,
        X: Data,
        y: Data,
        sample_weight: Data | None = None,
        *,
        base_margin: Data | None = None,
    ) -> float:
        """D²: the share of a constant's loss that the model saves, by its own objective.

        For squared error, and for a custom objective, that is R². With several targets or
        quantiles it is the mean of each one's.
        """
        self._check_fitted()
        if self._objective == "reg:squarederror":
            return self._score(X, y, sample_weight, self._margin(base_margin))
        options, n_outputs = self._options(), self._forest.n_outputs
        one_target = self._objective == "reg:quantileerror" and np.size(options.quantile_alpha) > 1
        loss = self._loss(options, self._objective, 1 if one_target else n_outputs)
        with self._judged(Examples(X, y, sample_weight, base_margin), self._task(y)) as judged:
            data, trees = judged
            if (width := int(np.prod(data.target_shape))) not in (n_outputs, int(one_target)):
                raise ValueError(f"y has {width} targets, but the model has {n_outputs}.")
            check_targets(self._objective, loss, data)
            metric = explained(loss.metric, self._shape(options))
            return final_score(data, trees, loss, metric, self._threads())

    def _link(self) -> losses.Objective:
        if alphas := self._sorted_alphas:
            return losses.QuantileError(len(alphas), alphas, sort=True)
        return super()._link()

    def _finish(self) -> Finish:
        return partial(_values, self._link())

    def _exported_objective(self) -> dict[str, object]:
        """XGBoost sorts quantiles from 3.4 on, so unsorted ones are exported as plain targets."""
        options, name, n_outputs = self._options(), self._objective, self._forest.n_outputs
        options.huber_slope = np.ravel(self._shape(options).slope)[0]
        if self._sorted_alphas:
            _check_xgboost_sorts(self._sorted_alphas)
        elif name == "reg:quantileerror" and n_outputs > 1:
            name = "reg:squarederror"
        return describe_objective(options, name, n_outputs)

    def _task(self, y: Data) -> Task:
        return "multioutput" if has_several_columns(y) else "regression"

    def _choose_loss(self, options: SimpleNamespace, data: Dataset) -> tuple[str, losses.Objective]:
        name = "reg:squarederror" if callable(options.objective) else options.objective
        name, n_targets = _SYNONYMS.get(name, name), int(np.prod(data.target_shape))
        self._huber_slopes = ()
        if name == "reg:pseudohubererror" and options.huber_slope is None:
            check_margin(data, BASE_MARGIN, n_targets)
            self._huber_slopes = survey.target_scales(data, self._threads())
        loss = self._loss(options, name, n_targets)
        sorts = isinstance(loss, losses.QuantileError) and loss.sort
        self._sorted_alphas = loss.leaf_quantiles() if sorts else ()
        check_targets(name, loss, data)
        return name, loss

    def _loss(self, options: SimpleNamespace, name: str, n_targets: int) -> losses.Objective:
        if name == "reg:quantileerror":
            return _quantile_loss(options, n_targets)
        if name == "reg:pseudohubererror":
            slopes = np.resize(self._shape(options).slope, n_targets).tolist()
            return losses.PseudoHuberError(n_targets, tuple(slopes), bool(self._huber_slopes))
        if name == "reg:tweedie":
            return losses.TweedieObjective(n_targets, float(options.tweedie_variance_power))
        if name == "count:poisson" and options.max_delta_step is not None:
            return losses.PoissonObjective(n_targets, float(options.max_delta_step))
        return LOSSES[name](n_targets)

    def _shape(self, options: SimpleNamespace) -> Shape:
        slope = self._huber_slopes or float(options.huber_slope or 1)
        alphas = tuple(np.ravel(options.quantile_alpha).tolist())
        return Shape(slope, alphas, options.tweedie_variance_power)

    def _metric(
        self, options: SimpleNamespace, loss: losses.Objective, given: str | Function | None
    ) -> Metric:
        if callable(given):
            return function_metric(given, loss, classifies=False)
        known = PROPORTIONS if isinstance(loss, losses.LogisticObjective) else REAL
        return make_metric(given or loss.metric, known, self._shape(options))

    def _check_loaded(self) -> None:
        super()._check_loaded()
        for own in (self._sorted_alphas, self._huber_slopes):
            if own and not (len(own) == self._forest.n_outputs and min(own) > 0):
                raise ValueError("the quantiles or slopes do not match the forest")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _check_xgboost_sorts(alphas: tuple[float, ...]) -> None:
    """The file cannot say that it needs sorting, so the XGBoost that is installed must do it."""
    version = import_module("xgboost").__version__ if find_spec("xgboost") else "0.0"
    if tuple(map(int, version.split(".")[:2])) < (3, 4) or list(alphas) != sorted(alphas):
        raise ValueError(
            "XGBoost would not sort the quantiles, unless 3.4 or later is installed and "
            "quantile_alpha rises. Or fit with sort_quantiles=False, which grows the same trees, "
            "and sort XGBoost's predictions."
        )


def _quantile_loss(options: SimpleNamespace, n_targets: int) -> losses.QuantileError:
    alphas = as_floats(options.quantile_alpha, "quantile_alpha").ravel()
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
