"""scikit-learn's own checks, on every estimator."""

import pytest
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_param_validation,
    parametrize_with_checks,
)

import daskml_cocoa
from tests.catalogue import ALL

# Defaults, but for shorter paths and fewer trees.
SETTINGS = {
    "LassoCV": {"alphas": 5, "cv": 3},
    "ElasticNetCV": {"alphas": 5, "cv": 3},
    "LogisticRegressionCV": {"Cs": [0.1, 10], "cv": 3},
    "TweedieRegressor": {"power": 1.5},
    "TweedieRegressorCV": {"power": 1.5, "alphas": 4, "cv": 3},
    "GBDTClassifier": {"n_estimators": 10, "learning_rate": 0.3},
    "GBDTRegressor": {"n_estimators": 10, "learning_rate": 0.3},
}
NAMES = [*ALL, "TableEncoder"]
ESTIMATORS = [getattr(daskml_cocoa, name)(**SETTINGS.get(name, {})) for name in NAMES]


@parametrize_with_checks(ESTIMATORS)
def test_common_check(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or one check skips itself
    check(estimator)


@pytest.mark.parametrize(
    "check", [check_dataframe_column_names_consistency, check_param_validation]
)
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=NAMES)
def test_further_check(estimator, check):
    check(type(estimator).__name__, estimator)
