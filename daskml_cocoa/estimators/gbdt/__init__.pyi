from .auto import AutoGBDTClassifier as AutoGBDTClassifier
from .auto import AutoGBDTRegressor as AutoGBDTRegressor
from .classifier import GBDTClassifier as GBDTClassifier
from .ranker import GBDTRanker as GBDTRanker
from .regressor import GBDTRegressor as GBDTRegressor
