"""Calibrated probabilities, and a threshold on them, for a classifier that is already fitted."""

import copy
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import ClassVar, Literal, Self, cast

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from daskml_cocoa._sklearn import Interval, StrOptions
from daskml_cocoa._typing import Array, Data, Predicted
from daskml_cocoa.metrics import calibration, scorer_names
from daskml_cocoa.metrics.distribution import COARSE
from daskml_cocoa.metrics.labels import Tally
from daskml_cocoa.metrics.metric import Scored
from daskml_cocoa.metrics.ranks import Ranking, Rankings, RankTable
from daskml_cocoa.metrics.scorer_names import Task

from .evaluation.model import Model
from .evaluation.responses import OnRows, Responder, map_chunks
from .evaluation.scoring import usual_score
from .evaluation.summaries import Rows, as_offset, summarise
from .persistence import SavableEstimator
from .stored import Floats


class CalibratedClassifier(ClassifierMixin, SavableEstimator):
    """Turn a fitted classifier's scores into probabilities that match the observed rates.

    `fit` reads held-out rows once, on the workers, and never refits the classifier. With more than
    two classes, each is calibrated against the rest, and the results are scaled to add up to 1.

    Parameters
    ----------
    estimator : fitted classifier or Pipeline
        It needs `decision_function` or `predict_proba`. `clone` keeps it fitted.
    method : {"sigmoid", "isotonic"}, default="sigmoid"
        Platt's logistic curve, or any rising curve, which needs a thousand rows or more.
    threshold : float or str, optional
        For two classes, the probability from which `pos_label` is predicted, or the name of a
        metric of labels to maximise, such as "f1". By default the likeliest class is predicted.
    pos_label : label, optional
        The class that `threshold` is about. By default it is the label 1 if there is one, and
        otherwise the second class.

    Attributes
    ----------
    classes_ : ndarray
    estimator_ : estimator
        A copy of `estimator`, which a later fit of that one does not change.
    threshold_ : float or None
        The probability of the second class from which that is predicted, whatever `pos_label` is.
    method_, response_method_ : str
        The method that was fitted, and the method of `estimator` that gives the scores.
    slopes_, intercepts_ : ndarray or None
        Of each sigmoid. Two classes have one, and more have one each.
    knots_, levels_ : list of ndarray, or None
        The scores at which each isotonic curve bends, and its probabilities there.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from daskml_cocoa import CalibratedClassifier, LinearSVC
    >>> X, y = make_classification(1000, random_state=0)
    >>> model = LinearSVC().fit(X[:500], y[:500])
    >>> final = CalibratedClassifier(model, threshold="f1").fit(X[500:], y[500:])
    >>> final.predict_proba(X[:3]).shape
    (3, 2)
    """

    # An offset that is given is always meant for the model, so routing needs no request for it.
    __metadata_request__fit: ClassVar = {"offset": True}
    __metadata_request__predict: ClassVar = {"offset": True}
    __metadata_request__predict_proba: ClassVar = {"offset": True}
    __metadata_request__score: ClassVar = {"offset": True}
    _parameter_constraints: ClassVar = {
        "estimator": [BaseEstimator],
        "method": [StrOptions({"sigmoid", "isotonic"})],
        "threshold": [Interval(Real, 0, 1, closed="both"), str, None],
        "pos_label": [Real, str, "boolean", None],
    }
    estimator_: BaseEstimator
    classes_: Array
    threshold_: float | None
    method_: str
    response_method_: str
    slopes_: Floats | None
    intercepts_: Floats | None
    knots_: list[Floats] | None
    levels_: list[Floats] | None

    def __init__(
        self,
        estimator: BaseEstimator,
        method: Literal["sigmoid", "isotonic"] = "sigmoid",
        threshold: float | str | None = None,
        pos_label: Hashable = None,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.threshold = threshold
        self.pos_label = pos_label

    def fit(
        self, X: Data, y: Data, sample_weight: Data | None = None, offset: Data | None = None
    ) -> Self:
        """Calibrate on rows that the classifier was not fitted on.

        Parameters
        ----------
        X, y, sample_weight : arrays, sparse matrices or tables, in memory or Dask
        offset : array or Series, in memory or Dask, optional
            The classifier's `offset` or `base_margin`.
        """
        self._check_parameters()
        model, rows = _classifier(self.estimator), Rows.of(X, y, sample_weight, offset)
        model.check_offset(rows.offset)
        task = model.task(n_targets=1, grouped=False).about(self.pos_label, model.classes)
        goal, scale = self._goal(task), _Scale(_response_method(model), self.method)
        _, sums = summarise(model, task, rows, [scale], [scale.reads])
        tables = [each.table() for each in cast(tuple[Ranking, ...], sums[scale])]
        _check_classes(tables, model.classes)

        slopes = intercepts = knots = levels = None
        if self.method == "sigmoid":
            slopes, intercepts = np.transpose(list(map(calibration.fit_sigmoid, tables)))
        else:
            knots, levels = map(list, zip(*map(calibration.fit_isotonic, tables), strict=True))
        self.slopes_, self.intercepts_, self.knots_, self.levels_ = (
            slopes,
            intercepts,
            knots,
            levels,
        )
        self.estimator_, self.classes_ = copy.deepcopy(self.estimator), model.classes
        self.method_, self.response_method_ = scale.method, scale.response_method
        if self.threshold is None:
            self.threshold_ = None
        elif goal is None:
            given = float(self.threshold)
            self.threshold_ = given if task.positive else min(math.nextafter(1 - given, 2), 1.0)
        else:
            probability = self._probabilities(tables[0].scores[:, None])[:, 1]
            self.threshold_ = calibration.best_threshold(tables[0], probability, goal)
        return self

    def predict_proba(self, X: Data, offset: Data | None = None) -> Predicted:
        """Probabilities of shape (n_rows, n_classes), which are lazy for Dask input."""
        check_is_fitted(self)
        return self._map_scores(type(self)._probabilities, X, offset)

    def predict(self, X: Data, offset: Data | None = None) -> Predicted:
        """Each row's class by `threshold_`, or else the likeliest. It is lazy for Dask input."""
        check_is_fitted(self)
        return self._map_scores(type(self)._labels, X, offset)

    def score(
        self, X: Data, y: Data, sample_weight: Data | None = None, offset: Data | None = None
    ) -> float:
        """The weighted share of rows predicted right. For Dask X, the workers count."""
        return usual_score(self, Rows.of(X, y, sample_weight, offset))

    @property
    def n_features_in_(self) -> int:
        """That of the classifier."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Array:
        """Those of the classifier."""
        return self.estimator_.feature_names_in_

    def get_params(self, deep: bool = True) -> dict[str, object]:
        """The parameters, without those of the classifier, which no longer change its model."""
        return super().get_params(deep=False)

    def set_params(self, **params: object) -> Self:
        """Set parameters, other than those of the classifier."""
        if inner := [name for name in params if name.startswith("estimator__")]:
            raise ValueError(
                f"{inner[0]} would have no effect, because the classifier is never fitted again. "
                "Tune and fit it first, and then calibrate it."
            )
        return super().set_params(**params)

    def _goal(self, task: Task) -> Callable[[Tally], Array] | None:
        """What the threshold is to maximise."""
        if self.threshold is None and self.pos_label is not None:
            raise ValueError("pos_label is the class that threshold is about. Set threshold too.")
        if self.threshold is not None and task.kind != "binary":
            raise ValueError(f"A threshold is for two classes, but the model has {task.n_classes}.")
        if not isinstance(self.threshold, str):
            return None
        if (metric := scorer_names.find(self.threshold, task)).reads != "label":
            raise ValueError(
                f"No threshold changes {self.threshold!r}. Name a metric of labels, such as 'f1', "
                "'balanced_accuracy' or 'matthews_corrcoef'."
            )
        return cast(Callable[[Tally], Array], metric.finish)

    def _map_scores(
        self, finish: Callable[[Self, Array], Array], X: Data, given: Data
    ) -> Predicted:
        model, offset = Model.of(self.estimator_), as_offset(given)
        model.check_offset(offset)
        model.check_lazy(X)
        scale = _Scale(self.response_method_, self.method_)
        scores = Responder(model, model.task(1, grouped=False), {scale.reads: self._n_outputs})
        fixed = partial(finish, copy.copy(self))  # which a later fit leaves as it is
        return map_chunks(partial(_through, scores, scale, fixed), X, offset, fixed(scores.example))

    @property
    def _n_outputs(self) -> int:
        return 1 if len(self.classes_) == 2 else len(self.classes_)

    def _probabilities(self, scores: Array) -> Array:
        if self.knots_ is not None and self.levels_ is not None:
            p = np.column_stack(list(map(np.interp, scores.T, self.knots_, self.levels_)))
        else:
            assert self.slopes_ is not None
            p = special.expit(np.where(self.slopes_, scores, 0) * self.slopes_ + self.intercepts_)
        if self._n_outputs == 1:
            return np.hstack([1 - p, p])
        p[~p.any(axis=1)] = 1
        return p / p.sum(axis=1, keepdims=True)

    def _positions(self, probabilities: Array) -> Array:
        """Of the predicted classes. With this, `evaluate` runs the classifier only once."""
        if self.threshold_ is None:
            return probabilities.argmax(axis=1)
        return (probabilities[:, 1] >= self.threshold_).astype(np.intp)

    def _labels(self, scores: Array) -> Array:
        return self.classes_[self._positions(self._probabilities(scores))]

    def _check_loaded(self) -> None:
        super()._check_loaded()
        model, n_outputs = _classifier(self.estimator_), self._n_outputs
        if not np.array_equal(self.classes_, model.classes):
            raise ValueError("classes_ does not match the classifier")
        if self.response_method_ != _response_method(model):
            raise ValueError("response_method_ does not match the classifier")
        if self.threshold_ is not None and not (n_outputs == 1 and 0 <= self.threshold_ <= 1):
            raise ValueError("threshold_ is not a probability of one of two classes")
        lines, curves = (self.slopes_, self.intercepts_), (self.knots_, self.levels_)
        if self.method_ == "sigmoid" and curves == (None, None):
            sound = all(
                each is not None and np.shape(each) == (n_outputs,) and np.isfinite(each).all()
                for each in lines
            )
        else:
            sound = self.method_ == "isotonic" and all(each is None for each in lines)
            sound &= all(len(each or ()) == n_outputs for each in curves)
            sound &= all(map(_is_curve, self.knots_ or (), self.levels_ or ()))
        if not sound:
            raise ValueError("the calibration does not match method_ and classes_")

    def __sklearn_clone__(self) -> Self:
        hollow = copy.copy(self)
        hollow.estimator = None
        twin = BaseEstimator.__sklearn_clone__(hollow)
        twin.estimator = self.estimator
        return twin

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if isinstance(self.estimator, BaseEstimator):
            tags.input_tags = get_tags(self.estimator).input_tags
        tags.classifier_tags.multi_class = self.threshold is None
        return tags


@dataclass(frozen=True)
class _Scale:
    """The scores that are calibrated, and their summary. A sigmoid suits log-odds."""

    response_method: str
    method: str

    @property
    def reads(self) -> Literal["margin", "prediction"]:
        return "prediction" if self.response_method == "predict_proba" else "margin"

    def of(self, responses: Array) -> Array:
        as_odds = self.reads == "prediction" and self.method == "sigmoid"
        return calibration.log_odds(responses) if as_odds else responses

    def __call__(self, rows: Scored) -> tuple[Ranking, ...]:
        scores = self.of(getattr(rows, self.reads))
        return Rankings("margin", COARSE)(replace(rows, margin=scores))


def _response_method(model: Model) -> str:
    """With many classes, a margin says little until it is set against the other margins."""
    many = len(model.classes) > 2 and "prediction" in model.responses
    return "predict_proba" if many else model.score_method


def _classifier(estimator: BaseEstimator) -> Model:
    if not is_classifier(estimator):
        raise ValueError(
            f"Only a classifier can be calibrated, and not {type(estimator).__name__}."
        )
    check_is_fitted(
        estimator, msg="This %(name)s is not fitted. Fit it first, and calibrate it on other rows."
    )
    if "margin" not in (model := Model.of(estimator)).responses:
        raise ValueError(f"{model} has neither decision_function nor predict_proba to calibrate.")
    return model


def _check_classes(tables: list[RankTable], classes: Array) -> None:
    present = [table.positive.any() for table in tables]
    present = [tables[0].negative.any(), *present] if len(tables) == 1 else present
    if not all(present):
        absent = classes.tolist()[np.argmin(present)]
        only = "only one class, and " if sum(present) == 1 else ""
        raise ValueError(
            f"y has {only}no row of the class {absent!r} with any weight. Calibrate on rows of "
            "every class, such as those of a stratified split."
        )


def _through(
    scores: OnRows,
    scale: _Scale,
    finish: Callable[[Array], Array],
    X: Data,
    offset: Array | float | None,
) -> Array:
    return finish(scale.of(scores(X, offset).T).T)


def _is_curve(knots: Array, levels: Array) -> bool:
    if not (knots.ndim == 1 and knots.size and knots.shape == levels.shape):
        return False
    rising = np.isfinite(knots).all() and (knots[1:] > knots[:-1]).all()
    return bool(rising and ((levels >= 0) & (levels <= 1)).all())
