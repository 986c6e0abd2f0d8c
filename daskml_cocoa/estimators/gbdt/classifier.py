"""Gradient-boosted trees for classification."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from numbers import Real
from types import SimpleNamespace
from typing import ClassVar

import numpy as np

from daskml_cocoa._sklearn import Interval, StrOptions
from daskml_cocoa._typing import Array, Data, Predicted
from daskml_cocoa.data import Dataset
from daskml_cocoa.estimators.base import Classifier
from daskml_cocoa.estimators.class_weight import class_weights
from daskml_cocoa.metrics import xgboost_names
from daskml_cocoa.metrics.metric import Metric
from daskml_cocoa.trees import losses
from daskml_cocoa.trees.boosting.loading import BASE_MARGIN
from daskml_cocoa.trees.boosting.metric_functions import Function, function_metric

from .base import RowwiseTrees, has_several_columns
from .fitted import Finish, Rounds, Task, by_row
from .parameters import SHARED_ATTRIBUTES, SHARED_PARAMETERS, parameter_constraints, with_shared

_SOFTMAX = ("multi:softprob", "multi:softmax")


@with_shared
class GBDTClassifier(Classifier, RowwiseTrees):
    __doc__ = f"""Gradient-boosted trees for two or more classes, with XGBoost's parameters.

    Parameters
    ----------
    objective : str or callable, default="binary:logistic"
        Also spelt "reg:logistic". More than two classes use "multi:softprob", which "multi:softmax"
        also means. A function `(y_true, margin) -> (grad, hess)` is called on each block, with
        labels as positions in `classes_`; for more than two classes the margin has a column for
        each.
    class_weight : dict or "balanced", optional
        Multiplies the sample weights.
    scale_pos_weight : float, default=1
        Multiplies the weights of the second of two classes.
    {SHARED_PARAMETERS}

    Attributes
    ----------
    classes_ : ndarray
    n_classes_ : int
    {SHARED_ATTRIBUTES}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from daskml_cocoa import GBDTClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> GBDTClassifier(n_estimators=20).fit(X, y).predict(X[::50])
    array([0, 1, 2])
    """

    __metadata_request__predict_proba: ClassVar = {BASE_MARGIN: True}
    __metadata_request__decision_function: ClassVar = {BASE_MARGIN: True}
    _parameter_constraints: ClassVar = parameter_constraints(
        objective=[StrOptions({"binary:logistic", "reg:logistic", *_SOFTMAX}), callable],
        class_weight=[dict, StrOptions({"balanced"})],
        scale_pos_weight=[Interval(Real, 0, None, closed="neither")],
    )

    def __init__(
        self,
        *,
        objective: str | Callable[[Array, Array], tuple[Array, Array]] = "binary:logistic",
        class_weight: Mapping[Hashable, float] | str | None = None,
        scale_pos_weight: float = 1.0,
        **shared: object,
    ) -> None:
        self._store_with_shared(locals(), shared)

    @property
    def n_classes_(self) -> int:
        """The number of classes."""
        return len(self.classes_)

    def decision_function(self, X: Data, *, base_margin: Data | None = None) -> Predicted:
        """The margins: log-odds of shape (n_rows,) for two classes, else (n_rows, n_classes)."""
        self._check_fitted()
        finish = by_row if self._multilabel() else _decisions
        return self._finished(finish, X, True, base_margin, None)

    def predict_proba(
        self,
        X: Data,
        validate_features: bool = True,
        base_margin: Data | None = None,
        iteration_range: Rounds = None,
    ) -> Predicted:
        """Probabilities of shape (n_rows, n_classes), in the order of `classes_`.

        With several targets, each column is one target's probability of 1. The arguments are as in
        `predict`.
        """
        self._check_fitted()
        finish = partial(_probabilities, self._link())
        return self._finished(finish, X, validate_features, base_margin, iteration_range)

    def staged_predict_proba(
        self, X: Data, *, base_margin: Data | None = None
    ) -> Iterator[Predicted]:
        """Yield what `predict_proba` would give after each round, up to `best_iteration_`."""
        self._check_fitted()
        return self._staged(partial(_probabilities, self._link()), X, self._margin(base_margin))

    def score(
        self,
        X: Data,
        y: Data,
        sample_weight: Data | None = None,
        *,
        base_margin: Data | None = None,
    ) -> float:
        """The weighted share of rows predicted right: with several targets, in all of them."""
        self._check_fitted()
        return self._score(X, y, sample_weight, self._margin(base_margin))

    def _multilabel(self) -> bool:
        return self._objective == "binary:logistic" and self._forest.n_outputs > 1

    def _finish(self) -> Finish:
        return _flags if self._multilabel() else partial(_labels, self.classes_)

    def _task(self, y: Data) -> Task:
        return "multioutput" if has_several_columns(y) else "classification"

    def _choose_loss(self, options: SimpleNamespace, data: Dataset) -> tuple[str, losses.Objective]:
        if data.classes is None:
            self.classes_ = np.array([0, 1])
            return "binary:logistic", _multilabel_loss(options, data)
        if len(data.classes) > 2 or options.objective in _SOFTMAX:
            return "multi:softprob", losses.SoftmaxObjective(len(data.classes))
        return "binary:logistic", losses.LogisticObjective()

    def _metrics(
        self, options: SimpleNamespace, loss: losses.Objective, used: bool = True
    ) -> list[Metric]:
        # XGBoost's users often name "logloss" or "mlogloss" for any classes, with no eval_set.
        if not used and isinstance(options.eval_metric, str):
            xgboost_names.parse_metric(options.eval_metric, xgboost_names.CLASSES)
            return []
        return super()._metrics(options, loss, used)

    def _metric(
        self, options: SimpleNamespace, loss: losses.Objective, given: str | Function | None
    ) -> Metric:
        if callable(given):
            return function_metric(given, loss, classifies=True)
        loss = loss.like if isinstance(loss, losses.CustomObjective) else loss
        rivals = isinstance(loss, losses.SoftmaxObjective)
        known = xgboost_names.MORE_CLASSES if rivals else xgboost_names.TWO_CLASSES
        return xgboost_names.make_metric(given or loss.metric, known)

    def _class_weight(self, options: SimpleNamespace, data: Dataset) -> Array | None:
        if data.classes is None:
            return None
        weight = class_weights(options.class_weight, data)
        if options.scale_pos_weight == 1:
            return weight
        if len(data.classes) > 2:
            raise ValueError("scale_pos_weight is for two classes. Use class_weight for more.")
        return np.array([1.0, options.scale_pos_weight]) * (1 if weight is None else weight)

    def _check_loaded(self) -> None:
        super()._check_loaded()
        if len(self.classes_) != (2 if self._multilabel() else max(self._forest.n_outputs, 2)):
            raise ValueError("the forest does not match classes_")


def _multilabel_loss(options: SimpleNamespace, data: Dataset) -> losses.Objective:
    if options.objective in _SOFTMAX or data.target_range[0] < 0 or data.target_range[1] > 1:
        raise ValueError(
            f"y has {data.target_shape[0]} columns, so each must hold 0 or 1 and the objective "
            'must be "binary:logistic". For one class in each row, y should be a 1d array.'
        )
    if options.class_weight is not None or options.scale_pos_weight != 1:
        raise ValueError(
            "class_weight and scale_pos_weight need y to have one column. Use sample_weight, or "
            "fit a model for each target."
        )
    return losses.LogisticObjective(*data.target_shape)


def _decisions(margin: Array) -> Array:
    return margin[1] - margin[0] if len(margin) == 2 else by_row(margin)


def _probabilities(link: losses.Objective, margin: Array) -> Array:
    p = link.predict(margin)
    return np.column_stack([1 - p[0], p[0]]) if len(p) == 1 else p.T


def _labels(classes: Array, margin: Array) -> Array:
    return classes.take(margin[0] > 0 if len(margin) == 1 else margin.argmax(axis=0))


def _flags(margin: Array) -> Array:
    return (margin.T > 0).astype(int)
