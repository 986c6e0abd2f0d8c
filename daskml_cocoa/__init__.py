"""Certified linear models and boosted trees for scikit-learn users, on Dask."""

from daskml_cocoa.estimators._gbdt import GBDTClassifier, GBDTRegressor
from daskml_cocoa.estimators._label_spreading import LabelSpreading
from daskml_cocoa.estimators._least_squares import ElasticNet, Lasso, Ridge
from daskml_cocoa.estimators._least_squares_cv import ElasticNetCV, LassoCV
from daskml_cocoa.estimators._logistic import LogisticRegression
from daskml_cocoa.estimators._persistence import load_model
from daskml_cocoa.estimators._svm import LinearSVC, LinearSVR
from daskml_cocoa.io.svmlight import read_svmlight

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
