"""The boosted-tree estimators."""

from .classifier import GBDTClassifier
from .ranker import GBDTRanker
from .regressor import GBDTRegressor

__all__ = ["GBDTClassifier", "GBDTRanker", "GBDTRegressor"]
