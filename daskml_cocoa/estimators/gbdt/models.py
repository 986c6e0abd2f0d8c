"""Gradient-boosted trees for classification and regression."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from numbers import Real
from operator import itemgetter
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskml_cocoa._sklearn import Interval, StrOptions
from daskml_cocoa._typing import Array, Data
from daskml_cocoa.data import Dataset
from daskml_cocoa.data.checks import as_values
from daskml_cocoa.estimators import scoring
from daskml_cocoa.estimators.base import Classifier, Regressor, _scoring
from daskml_cocoa.estimators.class_weight import class_weights
from daskml_cocoa.runtime.disk import Folder
from daskml_cocoa.trees.boosting import losses

from .base import BoostedTrees, Finish
from .parameters import LOSSES, SHARED_ATTRIBUTES, SHARED_CONSTRAINTS, SHARED_PARAMETERS

Objective = str | Callable[[Array, Array], tuple[Array, Array]]


class GBDTClassifier(Classifier, BoostedTrees):
    __doc__ = f"""Gradient-boosted trees for two or more classes, with XGBoost's parameters.

    Parameters
    ----------
    objective : str or callable, default="binary:logistic"
        More than two classes use "multi:softprob", which "multi:softmax" also means. A function
        `(y_true, margin) -> (grad, hess)` is called on each block, with labels as positions in
        `classes_`; for more than two classes the margin has a column for each.
    class_weight : dict or "balanced", optional
        Multiplies the sample weights.
    scale_pos_weight : float, default=1
        Multiplies the weights of the second of two classes.
    {SHARED_PARAMETERS}

    Attributes
    ----------
    classes_ : ndarray
    {SHARED_ATTRIBUTES}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from daskml_cocoa import GBDTClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> GBDTClassifier(n_estimators=20).fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **SHARED_CONSTRAINTS,
        "objective": [StrOptions({"binary:logistic", "multi:softprob", "multi:softmax"}), callable],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "scale_pos_weight": [Interval(Real, 0, None, closed="neither")],
    }
    objective: Objective
    class_weight: Mapping[Any, float] | str | None
    scale_pos_weight: float

    def __init__(
        self,
        *,
        objective: Objective = "binary:logistic",
        class_weight: Mapping[Any, float] | str | None = None,
        scale_pos_weight: float = 1.0,
        n_estimators: int = 100,
        learning_rate: float = 0.1,
        max_depth: int = 6,
        max_leaves: int | None = 0,
        grow_policy: str = "depthwise",
        tree_method: str = "hist",
        max_bin: int = 256,
        min_child_weight: float = 1.0,
        gamma: float = 0.0,
        reg_lambda: float = 1.0,
        reg_alpha: float = 0.0,
        max_delta_step: float | None = None,
        subsample: float = 1.0,
        colsample_bytree: float = 1.0,
        colsample_bylevel: float = 1.0,
        colsample_bynode: float = 1.0,
        monotone_constraints: Any = None,
        base_score: float | None = None,
        missing: float = np.nan,
        enable_categorical: bool = True,
        frequency_weights: bool = False,
        eval_metric: Any = None,
        maximize: bool | None = None,
        early_stopping_rounds: int | None = None,
        validation_fraction: float | None = None,
        importance_type: str = "gain",
        warm_start: bool = False,
        external_memory: Folder | Sequence[Folder] | None = None,
        checkpoint_dir: Folder | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def decision_function(self, X: Data) -> Any:
        """The margins: log-odds of shape (n_rows,) for two classes, else (n_rows, n_classes)."""
        check_is_fitted(self)
        return self._map_rows(self._through(_decisions), X)

    def predict_proba(self, X: Data) -> Any:
        """Probabilities of shape (n_rows, n_classes), in the order of `classes_`."""
        check_is_fitted(self)
        return self._map_rows(self._through(partial(_probabilities, self._link())), X)

    def staged_predict_proba(self, X: Data) -> Iterator[Any]:
        """Yield what `predict_proba` would give after each round, up to `best_iteration_`."""
        check_is_fitted(self)
        return self._staged(partial(_probabilities, self._link()), X)

    def _finish(self) -> Finish:
        return partial(_labels, self.classes_)

    def _choose_loss(self, data: Dataset) -> tuple[str, losses.Objective]:
        n_classes = len(self.classes_)
        if n_classes > 2 or self.objective in ("multi:softprob", "multi:softmax"):
            return "multi:softprob", losses.SoftmaxObjective(n_classes)
        return "binary:logistic", losses.LogisticObjective()

    def _class_weight(self, data: Dataset) -> Array | None:
        weight = class_weights(self.class_weight, data)
        if self.scale_pos_weight == 1:
            return weight
        if len(self.classes_) > 2:
            raise ValueError("scale_pos_weight is for two classes. Use class_weight for more.")
        return np.array([1.0, self.scale_pos_weight]) * (1 if weight is None else weight)

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if len(self.classes_) != max(self._forest.n_outputs, 2):
            raise ValueError("the forest does not match classes_")


class GBDTRegressor(Regressor, BoostedTrees):
    __doc__ = f"""Gradient-boosted trees for a real target, with XGBoost's parameters.

    Parameters
    ----------
    objective : str or callable, default="reg:squarederror"
        Also "reg:absoluteerror", "reg:pseudohubererror", "reg:quantileerror", "reg:logistic" and
        "count:poisson". A function `(y_true, margin) -> (grad, hess)` is called on each block.
    quantile_alpha : float or list of floats, default=0.5
        The quantile that "reg:quantileerror" predicts. Several give one column each.
    huber_slope : float, default=1
        The size of residual at which "reg:pseudohubererror" turns from squared to absolute.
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

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **SHARED_CONSTRAINTS,
        "objective": [StrOptions({n for n in LOSSES if n.startswith(("reg", "count"))}), callable],
        "quantile_alpha": [Interval(Real, 0, 1, closed="neither"), "array-like"],
        "huber_slope": [Interval(Real, 0, None, closed="neither")],
    }
    objective: Objective
    quantile_alpha: float | Sequence[float]
    huber_slope: float
    max_delta_step: float | None

    def __init__(
        self,
        *,
        objective: Objective = "reg:squarederror",
        quantile_alpha: float | Sequence[float] = 0.5,
        huber_slope: float = 1.0,
        n_estimators: int = 100,
        learning_rate: float = 0.1,
        max_depth: int = 6,
        max_leaves: int | None = 0,
        grow_policy: str = "depthwise",
        tree_method: str = "hist",
        max_bin: int = 256,
        min_child_weight: float = 1.0,
        gamma: float = 0.0,
        reg_lambda: float = 1.0,
        reg_alpha: float = 0.0,
        max_delta_step: float | None = None,
        subsample: float = 1.0,
        colsample_bytree: float = 1.0,
        colsample_bylevel: float = 1.0,
        colsample_bynode: float = 1.0,
        monotone_constraints: Any = None,
        base_score: float | None = None,
        missing: float = np.nan,
        enable_categorical: bool = True,
        frequency_weights: bool = False,
        eval_metric: Any = None,
        maximize: bool | None = None,
        early_stopping_rounds: int | None = None,
        validation_fraction: float | None = None,
        importance_type: str = "gain",
        warm_start: bool = False,
        external_memory: Folder | Sequence[Folder] | None = None,
        checkpoint_dir: Folder | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """R². With several quantiles, the mean of each one's R²."""
        check_is_fitted(self)
        n_outputs = self._forest.n_outputs
        if n_outputs == 1 or _width(y) > 1:
            return super().score(X, y, sample_weight)
        with _scoring(self, X, y, sample_weight, "multioutput") as data:
            outputs = (self._through(itemgetter(output)) for output in range(n_outputs))
            return float(np.mean([scoring.r2(data, predict) for predict in outputs]))

    def _finish(self) -> Finish:
        return partial(_values, self._link())

    def _choose_loss(self, data: Dataset) -> tuple[str, losses.Objective]:
        name = "reg:squarederror" if callable(self.objective) else self.objective
        loss = LOSSES[name]()
        if name == "reg:quantileerror":
            alphas = np.ravel(self.quantile_alpha).astype(float)
            if not (len(alphas) and ((alphas > 0) & (alphas < 1)).all()):
                raise ValueError(f"quantile_alpha must lie in (0, 1), not {self.quantile_alpha}.")
            loss = losses.QuantileError(len(alphas), tuple(alphas.tolist()))
        elif name == "reg:pseudohubererror":
            loss = losses.PseudoHuberError(slope=float(self.huber_slope))
        elif name == "count:poisson" and self.max_delta_step is not None:
            loss = losses.PoissonObjective(max_delta_step=float(self.max_delta_step))
        (low, high), (least, most) = loss.domain, data.target_range
        if least < low or most > high:
            raise ValueError(
                f"objective={name!r} needs y within [{low}, {high}], but y runs from {least} to "
                f"{most}. Transform y, or choose another objective."
            )
        return name, loss


def _width(y: Data) -> int:
    y = as_values(y, "y")
    return 1 if y.ndim == 1 else y.shape[1]


def _values(link: losses.Objective, margin: Array) -> Array:
    return link.predict(margin[0] if len(margin) == 1 else margin.T)


def _decisions(margin: Array) -> Array:
    if len(margin) > 2:
        return margin.T
    return margin[0] if len(margin) == 1 else margin[1] - margin[0]


def _probabilities(link: losses.Objective, margin: Array) -> Array:
    p = link.predict(margin)
    return np.column_stack([1 - p[0], p[0]]) if len(p) == 1 else p.T


def _labels(classes: Array, margin: Array) -> Array:
    return classes.take(margin[0] > 0 if len(margin) == 1 else margin.argmax(axis=0))
