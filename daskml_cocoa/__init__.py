"""Certified linear models and boosted trees for scikit-learn users, on Dask."""

from typing import TYPE_CHECKING

# Old pickles name modules that the first stands in for, and every estimator needs both.
from . import _pickles, _sklearn  # noqa: F401
from ._lazy import exports

__version__ = "0.4.0"

if TYPE_CHECKING:
    from .data.indexing.indexable import indexable
    from .estimators.gbdt import GBDTClassifier, GBDTRanker, GBDTRegressor
    from .estimators.label_spreading import LabelSpreading
    from .estimators.linear.cv.least_squares import ElasticNetCV, LassoCV
    from .estimators.linear.cv.logistic import LogisticRegressionCV
    from .estimators.linear.cv.ridge import RidgeCV
    from .estimators.linear.glm import GammaRegressor, PoissonRegressor, TweedieRegressor
    from .estimators.linear.least_squares import ElasticNet, Lasso, Ridge
    from .estimators.linear.logistic import LogisticRegression
    from .estimators.linear.ordinary import LinearRegression
    from .estimators.linear.svm import LinearSVC, LinearSVR
    from .estimators.persistence import load_model, save_model
    from .estimators.table_encoder import TableEncoder
    from .io.svmlight import read_svmlight
else:
    __getattr__, __dir__ = exports(__name__)

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "GBDTClassifier",
    "GBDTRanker",
    "GBDTRegressor",
    "GammaRegressor",
    "LabelSpreading",
    "Lasso",
    "LassoCV",
    "LinearRegression",
    "LinearSVC",
    "LinearSVR",
    "LogisticRegression",
    "LogisticRegressionCV",
    "PoissonRegressor",
    "Ridge",
    "RidgeCV",
    "TableEncoder",
    "TweedieRegressor",
    "indexable",
    "load_model",
    "read_svmlight",
    "save_model",
]
