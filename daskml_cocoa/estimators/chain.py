"""The parts of a fitted model: an encoder and a predictor."""

from typing import NamedTuple

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.validation import check_is_fitted

from .calibration import CalibratedClassifier
from .gbdt.fitted import FittedTrees
from .linear.base import LinearModel
from .table_encoder import TableEncoder


class Chain(NamedTuple):
    """Trees or a linear model, perhaps after a `TableEncoder`."""

    encoder: TableEncoder | None
    model: FittedTrees | LinearModel

    @classmethod
    def of(cls, estimator: BaseEstimator, user: str) -> "Chain":
        """Take an estimator apart, or refuse it in the name of that function."""
        *before, model = steps_of(estimator) or [estimator]
        encoder = before.pop(0) if before and isinstance(before[0], TableEncoder) else None
        if before or not isinstance(model, FittedTrees | LinearModel):
            other = before[0] if before else model
            hint = " Pass its best_estimator_." * hasattr(other, "best_estimator_")
            raise ValueError(
                f"{user} takes daskml-cocoa's trees and linear models, alone or after one "
                f"TableEncoder, but not this {type(other).__name__}.{hint}"
            )
        for step in filter(None, (encoder, model)):
            check_is_fitted(step)
        return cls(encoder, model)

    @classmethod
    def calibrated(
        cls, estimator: BaseEstimator, user: str
    ) -> tuple["Chain", CalibratedClassifier | None]:
        """As `of`, for an estimator that may also end in a calibration."""
        *before, last = steps_of(estimator) or [estimator]
        if not isinstance(last, CalibratedClassifier):
            return cls.of(estimator, user), None
        check_is_fitted(last)
        return cls.of(make_pipeline(*before, last.estimator_), user), last


def steps_of(estimator: BaseEstimator) -> list[BaseEstimator]:
    """The steps that do something, however pipelines are nested."""
    if not isinstance(estimator, Pipeline):
        return [] if estimator is None or isinstance(estimator, str) else [estimator]
    return [each for _, step in estimator.steps for each in steps_of(step)]
