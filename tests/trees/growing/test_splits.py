"""Trees against a naive search and against XGBoost, and the ways of growing one against another."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import log_loss

from daskml_cocoa import GBDTClassifier, GBDTRegressor
from daskml_cocoa.data.quantiles import sorting
from daskml_cocoa.trees.growing import histogram
from daskml_cocoa.trees.growing.sorting import COUNTERS, item, sort
from daskml_cocoa.trees.storage import level_ranks, pages, partition
from tests.thresholds import trees_split_by_columns
from tests.trees.helpers import assert_same_forest, frame, labels, table

METHODS = ["hist", "approx", "exact"]


def naive_gain(X, grad, l2):
    def score(rows):
        return grad[rows].sum() ** 2 / (rows.sum() + l2)

    lefts = [
        (column <= value) | (np.isnan(column) & missing_left)
        for column in X.T
        for value in np.unique(column)
        for missing_left in (False, True)
    ]
    best = max((score(left) + score(~left) for left in lefts if 0 < left.sum() < len(X)), default=0)
    return max(best - score(np.ones(len(X), bool)), 0)


@given(st.integers(0, 2**32), st.integers(2, 60), st.sampled_from(METHODS), st.booleans())
def test_a_stump_has_the_highest_gain(seed, n_rows, method, as_sparse):
    X, y = table(n_rows, 11, seed, missing=0.2)
    model = GBDTRegressor(n_estimators=1, max_depth=1, base_score=0.0, tree_method=method)
    model.fit(sparse.csr_array(X) if as_sparse else X, y)
    assert model._forest.gain[0] == pytest.approx(naive_gain(X, y, 1.0))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reg_alpha": 2.0, "reg_lambda": 5.0},
        {"gamma": 4.0},
        {"max_delta_step": 0.4, "max_depth": 2},
        {"monotone_constraints": (0, 0, 1, 0, 0, -1)},
        {"objective": "reg:pseudohubererror", "huber_slope": 3.0},
        {"objective": "count:poisson", "max_depth": 2},
        {"objective": "reg:logistic"},
    ],
    ids=str,
)
def test_exact_grows_the_trees_of_xgboost(options):
    X, y = table(decimals=4)
    y = {"count:poisson": np.exp(y / 4).round(), "reg:logistic": 1 / (1 + np.exp(-y))}.get(
        options.get("objective"), y
    )
    weight = np.random.default_rng(0).uniform(0.5, 2, len(y))
    options = {
        **{"n_estimators": 8, "max_depth": 4, "learning_rate": 0.3, "min_child_weight": 8},
        **{"base_score": 0.5, "tree_method": "exact", **options},
    }
    ours = GBDTRegressor(**options).fit(X, y, weight)
    theirs = xgboost.XGBRegressor(**options).fit(X, y, sample_weight=weight)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)
    assert len(ours._forest.left) == len(theirs.get_booster().trees_to_dataframe())
    np.testing.assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=1e-4)


@pytest.mark.parametrize(("n_classes", "options"), [(2, {"scale_pos_weight": 3.0}), (3, {})])
def test_exact_classifies_like_xgboost(n_classes, options):
    X, y = table(decimals=4)
    # Uneven weights break the ties between splits that labels and equal Hessians give.
    y, weight = labels(y, n_classes), np.random.default_rng(0).uniform(0.5, 2, len(y))
    options = options | {"n_estimators": 6, "max_depth": 3, "learning_rate": 0.3}
    options |= {"base_score": 0.5, "tree_method": "exact", "min_child_weight": 5}
    ours = GBDTClassifier(**options).fit(X, y, weight)
    theirs = xgboost.XGBClassifier(**options).fit(X, y, sample_weight=weight)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("policy", ["lossguide", "depthwise"])
def test_a_budget_of_leaves_is_spent_as_xgboost_spends_it(policy):
    X, y = table(missing=0)
    options = {"n_estimators": 5, "max_depth": 0, "max_leaves": 13, "grow_policy": policy}
    options |= {"learning_rate": 0.3, "base_score": 0.0}
    ours, theirs = GBDTRegressor(**options).fit(X, y), xgboost.XGBRegressor(**options).fit(X, y)
    assert (np.diff(ours._forest.tree_starts) == 2 * 13 - 1).all()
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)


@pytest.mark.parametrize("missing", [np.nan, 0.0, 0.5])
@pytest.mark.parametrize("method", METHODS)
def test_every_storage_gives_one_model(method, missing, monkeypatch):
    X, y = table(n_features=19)
    model = {"n_estimators": 4, "tree_method": method, "missing": missing, "max_bin": 24}
    model |= {"subsample": 0.8, "colsample_bynode": 0.7, "monotone_constraints": {18: 1}}
    expected = GBDTClassifier(**model).fit(X, labels(y))
    monkeypatch.setattr(partition, "PAGE_ROWS", 400)
    monkeypatch.setattr(sorting, "STRIP_ENTRIES", 3000)
    monkeypatch.setattr(histogram, "BUDGET_BYTES", 40_000)
    either = [trees_split_by_columns(False), trees_split_by_columns(True)]
    for layout in either if method == "hist" else [nullcontext()]:  # "exact" has only one
        with layout:
            for given_X in (X, sparse.csr_array(X)):
                fitted = GBDTClassifier(**model).fit(given_X, labels(y))
                assert_same_forest(fitted, expected)
                np.testing.assert_array_equal(fitted.apply(given_X), expected.apply(X))


def test_missing_zero_reads_sparse_data_as_xgboost_does():
    X, y = table(missing=0, decimals=4)
    X = sparse.csr_matrix(X)
    options = {"n_estimators": 5, "max_depth": 3, "learning_rate": 0.3, "tree_method": "exact"}
    ours = GBDTRegressor(missing=0, **options).fit(X, y)
    theirs = xgboost.XGBRegressor(**options).fit(X, y)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)


def test_approx_places_its_bins_where_the_hessians_are():
    x = np.linspace(0, 1, 2000)[:, None]

    def objective(y, margin):
        hess = np.where(y > 0.9, 1.0, 1e-6)
        return hess * (margin - y), hess

    options = {"objective": objective, "n_estimators": 1, "max_bin": 2, "min_child_weight": 0}
    for method, edge in (("hist", 0.5), ("approx", 0.95)):
        model = GBDTRegressor(tree_method=method, reg_lambda=0, **options).fit(x, x[:, 0])
        assert model._forest.threshold[0] == pytest.approx(edge, abs=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_one_split_finds_a_set_of_categories(method):
    df, y = frame()
    model = GBDTRegressor(n_estimators=1, max_depth=1, tree_method=method).fit(df, y)
    leaves = model.apply(df)[:, 0]
    assert set(df.city[leaves == 2]) == {"q", "t", "w"}
    assert set(model.apply(df.assign(city="unseen")).flat) == set(leaves[df.city.isna()])


def test_rare_categories_do_not_fit_noise():
    rng = np.random.default_rng(1)
    X, y = table(16_000)
    y = labels(y + rng.normal(size=len(y)))
    plain = pd.DataFrame(X, columns=list("abcdef"))
    noisy = plain.assign(id=pd.Categorical(rng.integers(0, 1000, len(y))))
    losses = [
        log_loss(
            y[4000:],
            GBDTClassifier(n_estimators=30).fit(df[:4000], y[:4000]).predict_proba(df[4000:]),
        )
        for df in (plain, noisy)
    ]
    assert losses[1] < 1.005 * losses[0]


def test_many_rare_categories_that_matter_are_learned():
    rng = np.random.default_rng(0)
    ids, effect = rng.integers(0, 1000, 8000), rng.normal(size=1000)
    df = pd.DataFrame({"id": pd.Categorical(ids)})
    model = GBDTRegressor(n_estimators=40).fit(df, effect[ids] + 0.5 * rng.normal(size=8000))
    assert model.score(df, effect[ids]) > 0.9


def test_ordering_many_levels_by_frequency_changes_no_split(monkeypatch):
    rng = np.random.default_rng(0)
    ids = rng.permutation(5000)[(5000 ** rng.random((2, 70_000))).astype(int)]
    y = rng.normal(size=5000)[ids].sum(axis=0) + rng.normal(size=70_000)
    df = pd.DataFrame({"a": ids[0], "b": ids[1]}).astype("category").mask(ids[0, 0] == ids.T)
    model, ranked = GBDTRegressor(n_estimators=2, max_depth=3), []
    rank = pages._ranked
    monkeypatch.setattr(pages, "_ranked", lambda *args: ranked.append(args[2]) or rank(*args))
    found = model.fit(df, y).predict(df)
    assert ranked[0].keys() == {0, 1}
    monkeypatch.setattr(level_ranks, "_MANY_LEVELS", np.inf)
    np.testing.assert_allclose(found, model.fit(df, y).predict(df), atol=1e-9)


@given(st.lists(st.floats(allow_nan=False, width=16), max_size=40), st.integers(1, 5))
def test_items_are_sorted_as_numpy_would(keys, copies):
    keys = np.tile(np.array(keys) + 0.0, copies)
    items = np.array([item(key, i) for i, key in enumerate(keys)], np.int64)
    sort(items, len(items), np.empty(len(items) + COUNTERS, np.int64))
    np.testing.assert_array_equal(items & 0xFFFFFFFF, keys.argsort(kind="stable"))
