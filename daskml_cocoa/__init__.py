"""Certified linear models and boosted trees for scikit-learn users, on Dask."""

from daskml_cocoa.estimators._gbdt import GBDTClassifier, GBDTRegressor
from daskml_cocoa.estimators._label_spreading import LabelSpreading
from daskml_cocoa.estimators._persistence import load_model
from daskml_cocoa.io.svmlight import read_svmlight

__all__ = [
    "GBDTClassifier",
    "GBDTRegressor",
    "LabelSpreading",
    "load_model",
    "read_svmlight",
]
