"""What the cross-validated estimators share."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.multiclass import type_of_target

from daskml_cocoa._sklearn import StrOptions
from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.estimators.linear.base import LinearModel
from daskml_cocoa.estimators.linear.classifier import likeliest
from daskml_cocoa.estimators.linear.logistic import log_probabilities
from daskml_cocoa.estimators.progress import Reporter
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.selection.fold_search import FoldResults, FoldSearch, Score, folds_at_once
from daskml_cocoa.linear.selection.folds import Folds
from daskml_cocoa.runtime import Observer, drive

SCORING = [StrOptions(set(get_scorer_names())), callable, None]


class CrossValidated(LinearModel):
    cv: Any

    def get_metadata_routing(self) -> Any:
        """The metadata that this estimator asks for. By default, `groups` if its splitter does."""
        routing = super().get_metadata_routing()
        if routing.fit.requests.get("groups", False) is None:
            wanted = get_routing_for_object(self.cv).split.requests.get("groups", False)
            routing.fit.add_request(param="groups", alias=wanted)
        return routing

    def _search(self, search: Any, data: Dataset, seed: int, folds: Folds, report: Reporter) -> Any:
        observer: Observer[Any] = Observer(lambda figures, _: report.show(figures), live=False)
        return drive(search, observer, self._checkpoint(data, seed, "folds", folds))

    def _search_folds(
        self, search: FoldSearch, data: Dataset, seed: int, folds: Folds, report: Reporter
    ) -> FoldResults:
        found = self._search(search, data, seed, folds, report)
        if short := np.count_nonzero(found.short):
            warnings.warn(
                f"{short} of the {found.short.size} fits on folds stopped short of tol. Raise "
                "max_iter or tol, leave out the weakest penalties, or scale the features.",
                ConvergenceWarning,
                stacklevel=3,
            )
        if not np.isfinite(found.scores).all(axis=2).any():
            raise ValueError("No setting has a finite score on every fold. Use other folds.")
        return found


def widest_problem(problems: list[Problem], folds: Folds) -> Problem:
    """One with the penalties of all these, and outputs for the folds, to choose a solver by."""
    first = problems[0]
    penalties = tuple(problem.penalties[0] for problem in problems)
    spare = first.n_outputs * folds_at_once(first, folds) - len(penalties)
    return replace(first, penalties=penalties + first.penalties[:1] * spare)


def best_of(scores: Array) -> tuple[Any, ...]:
    """The index of the first highest score. NaN never wins."""
    return np.unravel_index(np.where(np.isnan(scores), -np.inf, scores).argmax(), scores.shape)


def held_out_score(scoring: Any, data: Dataset, targets: Any = slice(None)) -> Score:
    """A scorer gets a model whose features are the margins, since X stays on the workers."""
    scorer: Callable[..., float] = get_scorer(scoring)
    y, weight = data.targets()
    if y.ndim == 2:
        y = _Regressed().predict(y[:, targets])
    classes = data.classes
    if classes is not None and type_of_target(classes[:2]) == "unknown":  # such as intervals
        classes = np.arange(len(classes))
    model = _Regressed() if classes is None else _Classified(classes)

    def score(rows: Array, margins: Array) -> float:
        labels = y[rows] if classes is None else classes[y[rows]]
        weights = {} if weight is None else {"sample_weight": weight[rows]}
        return float(scorer(model, margins, labels, **weights))

    return score


class _Regressed(RegressorMixin, BaseEstimator):
    def predict(self, margins: Array) -> Array:
        return margins[:, 0] if margins.shape[1] == 1 else margins


class _Classified(ClassifierMixin, BaseEstimator):
    def __init__(self, classes_: Array) -> None:
        self.classes_ = classes_

    def decision_function(self, margins: Array) -> Array:
        return margins[:, 0] if margins.shape[1] == 1 else margins

    def predict(self, margins: Array) -> Array:
        return likeliest(self.decision_function, self.classes_, margins)

    def predict_proba(self, margins: Array) -> Array:
        return np.exp(log_probabilities(self.decision_function, margins))
