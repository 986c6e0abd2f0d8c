"""Every estimator, set up to fit a small table quickly and tightly, and that table."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskml_cocoa

TIGHT = {"tol": 1e-11, "max_iter": 20_000}
SETTINGS = {
    "Lasso": {"alpha": 0.1, **TIGHT},
    "ElasticNet": {"alpha": 0.1, **TIGHT},
    "Ridge": TIGHT,
    "LassoCV": {"alphas": 3, "cv": 2, **TIGHT},
    "ElasticNetCV": {"alphas": 3, "cv": 2, **TIGHT},
    "LinearSVC": {"C": 0.05, **TIGHT},
    "LinearSVR": {"C": 0.05, "loss": "squared_epsilon_insensitive", **TIGHT},
    "LogisticRegression": {"C": 0.05, **TIGHT},
    "LogisticRegressionCV": {"Cs": [0.005, 0.05], "cv": 2, **TIGHT},
    "LinearRegression": TIGHT,
    "RidgeCV": {"alphas": [0.1, 10], "cv": 2, **TIGHT},
    "PoissonRegressor": {"alpha": 0.3, **TIGHT},
    "GammaRegressor": {"alpha": 0.3, **TIGHT},
    "TweedieRegressor": {"alpha": 0.3, "power": 1.5, **TIGHT},
    "TweedieRegressorCV": {"alphas": [1, 0.3], "power": 1.5, "cv": 2, **TIGHT},
    "GBDTClassifier": {"n_estimators": 3, "max_depth": 3, "learning_rate": 0.5},
    "GBDTRegressor": {"n_estimators": 3, "max_depth": 3, "learning_rate": 0.5},
    "LabelSpreading": {"n_neighbors": 5},
}
ALL = list(SETTINGS)
TREES = ["GBDTClassifier", "GBDTRegressor"]
GLMS = ["PoissonRegressor", "GammaRegressor", "TweedieRegressor", "TweedieRegressorCV"]
CLASSIFIERS = [
    "LinearSVC",
    "LogisticRegression",
    "LogisticRegressionCV",
    "GBDTClassifier",
    "LabelSpreading",
]
REGRESSORS = [name for name in ALL if name not in CLASSIFIERS]
SUPERVISED = [name for name in ALL if name != "LabelSpreading"]
LINEAR = [name for name in SUPERVISED if name not in TREES]
COLUMNS = list("abcde")


def make(name, **params):
    return getattr(daskml_cocoa, name)(**SETTINGS[name] | params)


def table(name, n_rows=60):
    """Small whole numbers, which every dtype holds exactly, a third of them zero."""
    rng = np.random.default_rng(0)
    X = np.maximum(rng.integers(-4, 10, (n_rows, len(COLUMNS))), 0).astype(float)
    y = X @ [1.0, -1.0, 0.5, 0.0, 0.0] + rng.normal(size=n_rows)
    y = np.exp(y / 12) if name in GLMS else y
    return X, (y > np.median(y)).astype(int) if name in CLASSIFIERS else y


def response(model, X):
    """The model's most informative output."""
    methods = ("decision_function", "predict_proba", "predict")
    return next(getattr(model, method) for method in methods if hasattr(model, method))(X)


@cache
def clean_fit(name, n_rows=60):
    return make(name).fit(*table(name, n_rows))


def assert_same(name, actual, expected):
    """Trees must be identical, and other models the same within their solver's tolerance."""
    if name in TREES:
        assert_array_equal(actual, expected)
    else:
        assert_allclose(actual, expected, atol=5e-4)


def one_of_each(names):
    """As parameters, with all but one estimator of each family marked as thorough."""
    leading = {"Lasso", "LogisticRegression", "GBDTClassifier", "LabelSpreading"}
    return [pytest.param(n, marks=[] if n in leading else pytest.mark.thorough) for n in names]
