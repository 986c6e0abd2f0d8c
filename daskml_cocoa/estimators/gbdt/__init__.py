"""The boosted-tree estimators."""

from typing import TYPE_CHECKING

from daskml_cocoa._lazy import exports

if TYPE_CHECKING:
    from .classifier import GBDTClassifier
    from .ranker import GBDTRanker
    from .regressor import GBDTRegressor
else:
    __getattr__, __dir__ = exports(__name__)

__all__ = ["GBDTClassifier", "GBDTRanker", "GBDTRegressor"]
