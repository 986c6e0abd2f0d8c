"""Certified linear models and boosted trees for scikit-learn users, on Dask."""

from .estimators._gbdt import GBDTClassifier, GBDTRegressor
from .estimators._label_spreading import LabelSpreading
from .estimators._least_squares import ElasticNet, Lasso, Ridge
from .estimators._least_squares_cv import ElasticNetCV, LassoCV
from .estimators._logistic import LogisticRegression
from .estimators._persistence import load_model
from .estimators._svm import LinearSVC, LinearSVR
from .io.svmlight import read_svmlight

__all__ = [
    "ElasticNet",
    "ElasticNetCV",
    "GBDTClassifier",
    "GBDTRegressor",
    "LabelSpreading",
    "Lasso",
    "LassoCV",
    "LinearSVC",
    "LinearSVR",
    "LogisticRegression",
    "Ridge",
    "load_model",
    "read_svmlight",
]
