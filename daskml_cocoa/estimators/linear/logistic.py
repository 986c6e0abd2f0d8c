"""LogisticRegression."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import ClassVar

import numpy as np
from scipy.special import expit, log_softmax, softmax

from daskml_cocoa._files import Location
from daskml_cocoa._sklearn import Hidden, Interval, StrOptions
from daskml_cocoa._typing import Array, Data, Matrix, Predicted
from daskml_cocoa.data import Dataset, Offset
from daskml_cocoa.data.lazy.offsets import without_zero
from daskml_cocoa.estimators.base import Constraints, Seed
from daskml_cocoa.estimators.class_weight import class_weights
from daskml_cocoa.linear.objectives import Logistic, OffsetLogistic, Softmax, elastic_net
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solver import Solver

from .base import LINEAR_CONSTRAINTS, NON_NEGATIVE, POSITIVE, RATIO
from .classifier import CLASS_WEIGHT, ClassWeight, LinearClassifier
from .coef_table import WithCoefTable
from .penalty_factor import Factors, read_factors

LOGISTIC_CONSTRAINTS: Constraints = {
    **LINEAR_CONSTRAINTS,
    "class_weight": CLASS_WEIGHT,
    "dual": ["boolean"],
    "intercept_scaling": [POSITIVE],
    "n_jobs": [Integral, None],
    "penalty": [StrOptions({"l1", "l2", "elasticnet"}), None, Hidden(StrOptions({"deprecated"}))],
}


class LogisticModel(LinearClassifier, WithCoefTable):
    penalty: str | None
    intercept_scaling: float
    __metadata_request__decision_function: ClassVar = {"offset": True}
    __metadata_request__predict_proba: ClassVar = {"offset": True}
    __metadata_request__predict_log_proba: ClassVar = {"offset": True}

    def decision_function(self, X: Data, offset: Data | None = None) -> Predicted:
        """Scores of shape (n_samples, n_classes), or the log-odds of the second of two classes."""
        self._check_fitted()
        return self._map_rows(self._margins(), X, self._offset(offset))

    def predict_proba(self, X: Data, offset: Data | None = None) -> Predicted:
        """Probabilities of shape (n_samples, n_classes), in the order of `classes_`."""
        self._check_fitted()
        return self._map_rows(partial(_probabilities, self._margins()), X, self._offset(offset))

    def predict_log_proba(self, X: Data, offset: Data | None = None) -> Predicted:
        """The logarithm of `predict_proba`, without its underflow."""
        self._check_fitted()
        return self._map_rows(partial(log_probabilities, self._margins()), X, self._offset(offset))

    def score(
        self, X: Data, y: Data, sample_weight: Data | None = None, offset: Data | None = None
    ) -> float:
        """The weighted share of rows predicted right. For Dask X, the workers count."""
        return self._score(X, y, sample_weight, self._offset(offset))

    def _offset(self, given: Data, width: int = 1) -> Offset | None:
        if without_zero(given) is not None:
            self._check_fitted()
            self._check_takes_offset()
        return super()._offset(given, width)

    def _check_takes_offset(self) -> None:
        if len(self.classes_) > 2:
            raise ValueError(
                f"An offset is the log-odds of one class against another, but there are "
                f"{len(self.classes_)} classes. Fit two classes, or make the offset a feature."
            )

    @abstractmethod
    def _setting(self) -> tuple[float, float]:
        """C and the L1 ratio."""

    def _has_dispersion(self) -> bool:
        return False

    def _problem(self, data: Dataset) -> Problem:
        return self._problem_at(data, *self._setting())

    def _problem_at(self, data: Dataset, C: float, l1_ratio: float) -> Problem:
        classes, penalised = self._outputs(), self.solver == "liblinear" and self.fit_intercept
        C = float(C)
        if self.solver == "liblinear" and len(classes) > 1:
            raise ValueError(
                "As in scikit-learn, solver='liblinear' is for two classes. Use solver='auto'."
            )
        if offset := "offset" in data.extra_shapes:
            self._check_takes_offset()
            if penalised:
                raise ValueError("An offset needs an unpenalised intercept. Use solver='auto'.")
        return Problem(
            OffsetLogistic() if offset else Logistic() if len(classes) == 1 else Softmax(),
            (elastic_net(float(np.isfinite(C)), l1_ratio, False),) * len(classes),
            C if np.isfinite(C) else 1.0,
            float(self.intercept_scaling if penalised else self.fit_intercept),
            bool(penalised),
            classes,
            class_weights(self.class_weight, data),
        )

    def _effective_l1_ratio(self, l1_ratio: float | None) -> float:
        if self.penalty == "elasticnet" and l1_ratio is None:
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        given = float(l1_ratio or 0)
        ratio = {"l1": 1.0, "l2": 0.0}.get(self.penalty or "", given)
        if given not in (0, ratio):
            raise ValueError(
                f"l1_ratio={given} contradicts penalty={self.penalty!r}. Give only one of them."
            )
        return ratio

    def _shaped(self, coef: Array, intercept: Array, data: Dataset) -> tuple[Array, Array | float]:
        if len(coef) == 1:
            return coef, intercept
        # Softmax ignores what all classes share, so only a penalty pins that down.
        free: bool | Array = self._setting()[0] == np.inf
        if self.penalty_factor is not None:
            free |= read_factors(self.penalty_factor, data) == 0
        coef -= free * _shared(coef)
        return coef, intercept - _shared(intercept)


def _shared(by_class: Array) -> Array:
    """The mean, unless it is only rounding: taking that off would round a certified model anew."""
    mean, largest = by_class.mean(axis=0), np.maximum(by_class.max(axis=0), -by_class.min(axis=0))
    return mean * (np.abs(mean) > 4 * np.finfo(float).eps * largest)


class LogisticRegression(LogisticModel):
    """Logistic regression, multinomial for three or more classes.

    It minimises::

        l1_ratio * ||w||₁ + 0.5 * (1 - l1_ratio) * ||w||² + C * Σ weight * log_loss

    Parameters
    ----------
    C : float, default=1.0
        Infinity means no penalty.
    alpha : float, default=1.0
        scikit-learn's newer way to set `C`, which is 1 / alpha. Set only one of them.
    l1_ratio : float in [0, 1], default=0.0
    penalty : {"l2", "l1", "elasticnet", None}, optional
        scikit-learn's older way to say the same. It must not contradict `l1_ratio`.
    class_weight : dict or "balanced", default=None
    intercept_scaling : float, default=1
        With `solver="liblinear"`, the intercept over this is penalised like a coefficient.
    dual : bool, default=False
        Accepted as in scikit-learn. `CoCoA(form=...)` picks a form.
    n_jobs : int, default=None
        Local threads to use when there is no client. None is all.
    %(parameters)s

    Attributes
    ----------
    classes_ : ndarray
    %(attributes)s

    Examples
    --------
    >>> from daskml_cocoa import LogisticRegression
    >>> LogisticRegression().fit([[-1.0], [1.0]], [0, 1]).predict_proba([[0.0]]).round(2)
    array([[0.5, 0.5]])
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **LOGISTIC_CONSTRAINTS,
        "C": [Interval(Real, 0, None, closed="right")],
        "alpha": [NON_NEGATIVE],
        "l1_ratio": [RATIO, None],
    }
    C: float
    alpha: float
    l1_ratio: float | None

    def __init__(
        self,
        penalty: str | None = "deprecated",
        *,
        C: float = 1.0,
        alpha: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: ClassWeight = None,
        random_state: Seed = None,
        solver: str | Solver = "auto",
        max_iter: int | None = 1000,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        checkpoint_dir: Location | None = None,
        penalty_factor: Factors = None,
        standardize: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def _setting(self) -> tuple[float, float]:
        if self.C != 1 and self.alpha != 1:
            raise ValueError(f"C={self.C} and alpha={self.alpha} both set the penalty. Give one.")
        C = np.inf if self.penalty is None or self.alpha == 0 else self.C / self.alpha
        return C, self._effective_l1_ratio(self.l1_ratio)

    def _fit(self, data: Dataset, *given: Data) -> None:
        super()._fit(data, *given)
        self.n_iter_ = np.array([self.n_iter_])  # scikit-learn's shape


def log_probabilities(margins: Callable[..., Array], X: Matrix, *offset: Array) -> Array:
    scores = margins(X, *offset)
    if scores.ndim == 1:
        scores = np.column_stack([np.zeros_like(scores), scores])
    return log_softmax(scores, axis=1)


def _probabilities(margins: Callable[..., Array], X: Matrix, *offset: Array) -> Array:
    scores = margins(X, *offset)
    return expit(scores[:, None] * (-1, 1)) if scores.ndim == 1 else softmax(scores, axis=1)
