"""What a fitted estimator predicts, as scikit-learn's conventions and its parameters show it."""

import inspect
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from daskml_cocoa._lazy import deferred
from daskml_cocoa._typing import Array, Data
from daskml_cocoa.data import Offset
from daskml_cocoa.metrics.metric import Response
from daskml_cocoa.metrics.scorer_names import Kind, Task

pipeline = deferred("sklearn.pipeline")

# By the model's objective in XGBoost or LightGBM, its loss in scikit-learn, or its class.
_POWERS = {
    **dict.fromkeys(("count:poisson", "poisson", "PoissonRegressor"), 1.0),
    **dict.fromkeys(("reg:gamma", "gamma", "GammaRegressor"), 2.0),
}
_OF_QUANTILES = ("reg:quantileerror", "quantile", "QuantileRegressor")


def is_lazy(data: object) -> bool:
    """`dask.is_dask_collection`, for a process that has not imported Dask."""
    return hasattr(type(data), "__dask_graph__")


@dataclass(frozen=True)
class Model:
    """An estimator taken apart, so that a pipeline transforms its rows once for all responses."""

    steps: tuple[BaseEstimator, ...]
    last: BaseEstimator

    @classmethod
    def of(cls, estimator: BaseEstimator) -> Self:
        check_is_fitted(estimator)
        steps: list[BaseEstimator] = []
        while True:
            if type(estimator) is pipeline.Pipeline:  # a subclass may treat its steps otherwise
                *before, estimator = (step for _, step in estimator.steps)
                steps += [step for step in before if step not in (None, "passthrough")]
            elif type(estimator).__name__ == "FrozenEstimator":
                estimator = estimator.estimator
            elif hasattr(estimator, "best_estimator_"):
                estimator = estimator.best_estimator_
            else:
                break
        if not hasattr(estimator, "predict"):
            raise ValueError(f"{type(estimator).__name__} does not predict, so it has no score.")
        return cls(tuple(steps), estimator)

    def __str__(self) -> str:
        return type(self.last).__name__

    def transform(self, X: Data) -> Data:
        for step in self.steps:
            X = step.transform(X)
        return X

    @property
    def classes(self) -> Array:
        return np.asarray(self.last.classes_)

    @property
    def responses(self) -> set[Response]:
        if not is_classifier(self.last):
            return {"prediction", "margin"}
        if hasattr(self.last, "predict_proba"):
            return {"label", "margin", "prediction"}
        return {"label", "margin"} if hasattr(self.last, "decision_function") else {"label"}

    @property
    def ranks(self) -> bool:
        return self._objective.startswith(("rank:", "lambdarank"))

    @property
    def score_method(self) -> str:
        """As in scikit-learn, margins come first: probabilities near 1 are rounded to ties."""
        return "decision_function" if hasattr(self.last, "decision_function") else "predict_proba"

    def check_lazy(self, X: Data) -> None:
        """This package's estimators can refuse a lazy X before any of it is computed."""
        first = (*self.steps, self.last)[0]
        if is_lazy(X) and hasattr(first, "_check_lazy"):
            first._check_lazy(first._features(X) if hasattr(first, "_features") else X)

    def check_offset(self, offset: Offset | None) -> None:
        """Refuse an offset that the model does not take, or the lack of one that it needs."""
        if offset is not None:
            self.offset_name()
        elif hasattr(self.last, "_check_offset"):
            self.last._check_offset(None, "offset")

    def offset_name(self) -> str:
        """The argument by which `predict` takes an offset."""
        for name in ("offset", "base_margin"):
            if name in inspect.signature(self.last.predict).parameters:
                return name
        raise ValueError(f"An offset was given, but {self} takes none when it predicts.")

    @property
    def has_exposure(self) -> bool:
        """Whether an offset multiplies the predictions, as it does under a log link."""
        link = getattr(self.last, "link", "auto")
        return link == "log" or (link == "auto" and self._power > 0)

    def task(self, n_targets: int, grouped: bool) -> Task:
        if grouped or self.ranks:
            return Task("ranking", exponential_gain=self._setting("ndcg_exp_gain", default=1) != 0)
        if not is_classifier(self.last):
            kind: Kind = "quantiles" if len(self._alphas) > 1 else "regression"
            return Task(kind, power=self._power, alphas=self._alphas)
        if n_targets > 1:
            return Task("multilabel", n_targets)
        if isinstance(self.last.classes_, list) and np.ndim(self.last.classes_[0]):
            raise ValueError(f"y has 1 target, but the model has {len(self.last.classes_)}.")
        return Task.of_classes(self.classes)

    @property
    def _objective(self) -> str:
        names = (getattr(self.last, name, None) for name in ("_objective", "objective", "loss"))
        return next((name for name in names if isinstance(name, str)), str(self))

    @property
    def _power(self) -> float:
        if self._objective in ("reg:tweedie", "tweedie"):
            return float(self._setting("tweedie_variance_power", default=1.5))
        return float(_POWERS.get(self._objective) or self._setting("power", default=0))

    @property
    def _alphas(self) -> tuple[float, ...]:
        if self._objective not in _OF_QUANTILES:
            return ()
        given = self._setting("quantile_alpha", "quantile", "alpha", default=0.5)
        return tuple(np.ravel(given).tolist())

    def _setting(self, *names: str, default: float) -> float:
        """The first of these parameters that is set."""
        values = (getattr(self.last, name, None) for name in names)
        return next((value for value in values if value is not None), default)
