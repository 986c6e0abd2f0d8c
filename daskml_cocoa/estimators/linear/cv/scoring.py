"""From the `scoring` of a cross-validated estimator to the scorer of its search."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils.multiclass import type_of_target

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.estimators.evaluation.scoring import Scorer as NamedScorer
from daskml_cocoa.estimators.linear.classifier import likeliest
from daskml_cocoa.estimators.linear.logistic import log_probabilities
from daskml_cocoa.linear.selection.fitters import PathFitter
from daskml_cocoa.linear.selection.scorers import Judge, Scorer, by_judge, by_metric
from daskml_cocoa.metrics.metric import Metric, Scored
from daskml_cocoa.metrics.scorer_names import Task, find, look_up

SCORING = [str, callable, None]
Scoring: TypeAlias = str | Callable[..., float] | None


def own_metric(scoring: Scoring, classes: Array | None) -> Metric | None:
    """The metric that `scoring` names, unless only scikit-learn or the user can compute it."""
    task = Task("regression") if classes is None else Task.of_classes(classes)
    if isinstance(scoring, NamedScorer):
        return find(scoring.name, task.about(scoring.pos_label, classes))
    if not isinstance(scoring, str):
        return None
    return look_up(scoring, task) if scoring in get_scorer_names() else find(scoring, task)


def scorer_of(scoring: Scoring, data: Dataset, fitter: PathFitter) -> Scorer:
    if metric := own_metric(scoring, data.classes):
        return by_metric(fitter, metric, classifies=data.classes is not None)
    return by_judge(fitter, judge_of(scoring, data))


def judge_of(scoring: Scoring, data: Dataset, targets: slice = slice(None)) -> Judge:
    """A scorer gets a model whose features are the margins, since X stays on the workers."""
    y, weight = data.targets()
    if y.ndim == 2:
        y = _Regressed().predict(y[:, targets])
    if data.classes is None and (metric := own_metric(scoring, None)):
        return partial(_measured, metric, y, np.ones(len(y)) if weight is None else weight)
    scorer, classes = get_scorer(scoring), data.classes
    if classes is not None and type_of_target(classes[:2]) == "unknown":  # such as intervals
        classes = np.arange(len(classes))
    model = _Regressed() if classes is None else Classified(classes)

    def score(rows: Array, margins: Array) -> float:
        labels = y[rows] if classes is None else classes[y[rows]]
        weights = {} if weight is None else {"sample_weight": weight[rows]}
        return float(scorer(model, margins, labels, **weights))

    return score


def _measured(metric: Metric, y: Array, weight: Array, rows: Array, margins: Array) -> float:
    return metric.finish(metric.summarise(Scored(y[rows], weight[rows], margins.T, margins.T)))


class _Regressed(RegressorMixin, BaseEstimator):
    def predict(self, margins: Array) -> Array:
        return margins[:, 0] if margins.shape[1] == 1 else margins


class Classified(ClassifierMixin, BaseEstimator):
    def __init__(self, classes_: Array) -> None:
        self.classes_ = classes_

    def decision_function(self, margins: Array) -> Array:
        return margins[:, 0] if margins.shape[1:] == (1,) else margins

    def predict(self, margins: Array) -> Array:
        return likeliest(self.decision_function, self.classes_, margins)

    def predict_proba(self, margins: Array) -> Array:
        return np.exp(log_probabilities(self.decision_function, margins))
