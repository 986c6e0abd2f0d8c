"""SHAP values, against XGBoost's and against Shapley's definition."""

import math
from itertools import combinations

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from daskml_cocoa import GBDTClassifier, GBDTRegressor
from tests.trees.helpers import frame, labels, table


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (GBDTRegressor(), lambda y: y),
        (GBDTRegressor(max_depth=0, max_leaves=200, grow_policy="lossguide"), np.exp),
        (GBDTRegressor(objective="reg:tweedie"), lambda y: np.maximum(y, 0)),
        (GBDTRegressor(max_depth=1), lambda y: np.column_stack([y, y**2])),
        (GBDTRegressor(gamma=1e9), lambda y: y),
        (GBDTClassifier(), labels),
        (GBDTClassifier(subsample=0.7), lambda y: labels(y, 3)),
    ],
)
def test_they_equal_xgboosts_and_add_up_to_the_margin(model, target):
    df, y = frame()
    df["city"] = pd.Categorical(df.city)
    found = model.set_params(n_estimators=6).fit(df, target(y)).predict_contributions(df[:300])
    rows = xgboost.DMatrix(df[:300], enable_categorical=True)
    expected = model.get_booster().predict(rows, pred_contribs=True)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, atol=1e-4)
    np.testing.assert_allclose(found.sum(-1), model.predict(df[:300], output_margin=True), 0, 1e-9)


def expectation(forest, row, known, node=0):
    """The first tree's mean, by cover, over the features that are not known."""
    left, feature = forest.left[node], forest.feature[node]
    if not left:
        return forest.value[node]
    if feature in known:
        x = row[feature]
        right = forest.missing_right[node] if np.isnan(x) else x >= forest.threshold[node]
        return expectation(forest, row, known, left + int(right))
    sides = (forest.cover[n] * expectation(forest, row, known, n) for n in (left, left + 1))
    return sum(sides) / forest.cover[node]


@given(st.integers(0, 2**32), st.integers(0, 7))
def test_they_are_shapleys_values(seed, depth):
    X, y = table(60, 4, seed)
    weight = 10 ** np.random.default_rng(seed).uniform(-3, 3, len(y))
    model = GBDTRegressor(n_estimators=1, max_depth=depth, min_child_weight=0).fit(X, y, weight)
    forest, expected = model._forest, np.zeros(4)
    for feature in range(4):
        for size in range(4):
            for known in combinations(set(range(4)) - {feature}, size):
                after, before = (expectation(forest, X[0], s) for s in ((*known, feature), known))
                expected[feature] += (after - before) / (4 * math.comb(3, size))
    np.testing.assert_allclose(model.predict_contributions(X[:1])[0, :-1], expected, atol=1e-12)


def test_sparse_rows_and_a_marker_are_read_as_predict_reads_them():
    X, y = table()
    for missing in (0, np.nan, 0.5):
        model = GBDTRegressor(n_estimators=3, missing=missing).fit(X, y)
        found = model.predict_contributions(sparse.csr_array(X))
        np.testing.assert_array_equal(found, model.predict_contributions(X))
        np.testing.assert_allclose(found.sum(axis=1), model.predict(X), atol=1e-12)


def test_they_are_lazy_and_follow_the_arguments_of_predict(backend):
    df, y = frame()
    model = GBDTClassifier(n_estimators=3).fit(df, labels(y, 3))
    df.loc[:9, "city"] = "unseen"
    options = {"iteration_range": (1, 3), "base_margin": np.outer(y, [1, 0, -1])}
    found = model.predict_contributions(dd.from_pandas(df, 3), **options)
    assert isinstance(found, da.Array)
    assert found.shape[1:] == (3, 6)
    margin = model.predict(df, output_margin=True, **options)
    np.testing.assert_allclose(found.compute().sum(axis=-1), margin, atol=1e-12)
