from .classifier import GBDTClassifier as GBDTClassifier
from .ranker import GBDTRanker as GBDTRanker
from .regressor import GBDTRegressor as GBDTRegressor
