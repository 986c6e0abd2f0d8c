"""Fixed-point gradients must cost nothing where they are most at risk."""

import numpy as np
import pytest
import xgboost
from sklearn.metrics import log_loss

from daskml_cocoa import GBDTClassifier, GBDTRegressor
from tests.trees.helpers import assert_same_forest, frame, labels, table


def leaf_sums(model, X, values):
    leaves = model.apply(X)[:, 0]
    return np.bincount(leaves, values)[leaves]


def test_an_outlier_a_million_times_the_spread_leaves_other_leaves_exact():
    X, y = table()
    y[0] = 1e6
    model = GBDTRegressor(n_estimators=1, learning_rate=1, base_score=0.0).fit(X, y)
    expected = leaf_sums(model, X, y) / (leaf_sums(model, X, None) + 1)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-6)
    assert len(np.unique(expected)) > 8


@pytest.mark.parametrize("unit", [1e-12, 1.0, 1e12])
def test_weights_over_twelve_orders_of_magnitude(unit):
    X, y = table()
    weight = unit * 10 ** np.random.default_rng(0).uniform(-6, 6, len(y))
    model = GBDTRegressor(n_estimators=1, learning_rate=1, reg_lambda=0, min_child_weight=unit)
    model.fit(X, y, weight)
    expected = leaf_sums(model, X, weight * y) / leaf_sums(model, X, weight)
    np.testing.assert_allclose(model.predict(X), expected, atol=1e-7)


def test_one_positive_in_a_thousand_is_fitted_as_xgboost_fits_it():
    X, y = table(60_000, missing=0)
    y = y > np.quantile(y, 0.999)
    options = {"n_estimators": 30, "max_depth": 3, "learning_rate": 0.2}
    ours, theirs = (
        log_loss(y, kind(**options).fit(X, y).predict_proba(X))
        for kind in (GBDTClassifier, xgboost.XGBClassifier)
    )
    assert ours < 1.005 * theirs


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_scale_of_y_does_not_matter(scale):
    X, y = table()
    plain, scaled = (GBDTRegressor(n_estimators=5).fit(X, s * y).predict(X) for s in (1, scale))
    np.testing.assert_allclose(scaled / scale, plain, atol=1e-9)


@pytest.mark.parametrize("method", ["hist", "approx", "exact"])
def test_integer_weights_are_repeated_rows(method):
    df, y = frame(600)
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    repeated = np.repeat(np.arange(len(y)), counts)
    for model, target in (
        (lambda: GBDTClassifier(), labels(y, 3)),
        (lambda: GBDTRegressor(), y),
        (lambda: GBDTRegressor(objective="reg:absoluteerror"), y),
    ):
        weighted, copied = (model().set_params(n_estimators=5, tree_method=method) for _ in "ab")
        weighted.set_params(frequency_weights=True).fit(df, target, counts)
        assert_same_forest(weighted, copied.fit(df.iloc[repeated], target[repeated]))
