"""What limits a tree's splits: interactions, rows in a leaf, and the order of categories."""

import dask.array as da
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from daskml_cocoa import GBDTClassifier, GBDTRegressor
from daskml_cocoa.trees.growing import fixed_point
from tests.thresholds import small_blocks_for_trees, trees_split_by_columns
from tests.trees.helpers import assert_same_forest, frame, labels, table


def fit(model, *data, **options):
    return model.set_params(**options).fit(*data)


@pytest.mark.parametrize("groups", [((0, 1), (2, 3, 4, 5)), ((0, 1, 2), (2, 5), (1, 5)), ((0, 1),)])
def test_interactions_are_constrained_as_in_xgboost(groups):
    X, y = table(decimals=4)
    options = {"n_estimators": 8, "max_depth": 4, "learning_rate": 0.3, "min_child_weight": 8}
    options |= {"base_score": 0.5, "tree_method": "exact"}
    ours = fit(GBDTRegressor(**options), X, y, interaction_constraints=groups)
    theirs = xgboost.XGBRegressor(interaction_constraints=str(list(map(list, groups))), **options)
    np.testing.assert_allclose(ours.predict(X), theirs.fit(X, y).predict(X), atol=1e-4)
    assert abs(ours.predict(X) - GBDTRegressor(**options).fit(X, y).predict(X)).max() > 0.1


def test_groups_that_share_no_feature_give_an_additive_model():
    df, y = frame()
    model = GBDTRegressor(n_estimators=10, colsample_bynode=0.8, max_leaves=12)
    fit(
        model, df, y * df.city.isin(["p", "q"]), interaction_constraints=[["a", "b", "c"], ["d", 4]]
    )
    other = df[::-1].reset_index(drop=True)
    mixed = [a[["a", "b", "c"]].join(b[["d", "city"]]) for a, b in ((df, other), (other, df))]
    np.testing.assert_allclose(*(sum(map(model.predict, two)) for two in (mixed, (df, other))))


def test_min_child_samples_grows_the_trees_of_lightgbm():
    """LightGBM infers counts from Hessians, which is exact for squared error without weights."""
    X, y = table(missing=0)
    options = {"n_estimators": 5, "max_depth": 5, "learning_rate": 0.3, "reg_lambda": 1.0}
    ours = fit(GBDTRegressor(**options), X, y, min_child_samples=40)
    theirs = lightgbm.LGBMRegressor(min_child_samples=40, min_data_in_bin=1, verbose=-1, n_jobs=1)
    theirs.set_params(num_leaves=32, **options).fit(X, y)
    np.testing.assert_allclose(ours.predict(X), theirs.booster_.predict(X), atol=1e-5)


@given(st.integers(0, 2**32), st.integers(2, 30), st.sampled_from(["hist", "exact"]))
def test_min_child_samples_counts_rows_whatever_they_weigh(seed, least, method):
    X, y = table(80, 3, seed, missing=0)
    weight = 10 ** np.random.default_rng(seed).uniform(-3, 3, len(y)) * (np.arange(len(y)) > 9)

    def score(rows):
        return (weight * y)[rows].sum() ** 2 / (weight[rows].sum() + 1)

    lefts = [column <= value for column in X.T for value in column]
    legal = [left for left in lefts if least <= left[10:].sum() <= 70 - least]
    best = max((score(left) + score(~left) - score(weight > 0) for left in legal), default=0)
    model = GBDTRegressor(n_estimators=1, max_depth=1, base_score=0.0, min_child_weight=0)
    fit(model.set_params(tree_method=method), X, y, weight, min_child_samples=least)
    assert model._forest.gain[0] == pytest.approx(max(best, 0), abs=1e-6)


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:absoluteerror", "count:poisson"])
def test_no_leaf_has_too_few_rows(objective):
    df, y = frame()
    model = GBDTRegressor(n_estimators=5, max_depth=8, objective=objective)
    leaves = fit(model, df, np.exp(y / 3), min_child_samples=17).apply(df)
    assert min(np.unique(tree, return_counts=True)[1].min() for tree in leaves.T) == 17


def test_counted_rows_give_one_model_in_every_storage(monkeypatch):
    X, y = table()
    settings = {"min_child_samples": 25, "interaction_constraints": ((0, 1, 5), (2, 5))}
    expected = fit(GBDTClassifier(n_estimators=4), X, labels(y), **settings)
    small_blocks_for_trees(monkeypatch)
    for wide in (False, True):
        with trees_split_by_columns(wide):
            for given_X in (da.from_array(X, (400, -1)), sparse.csr_array(X)):
                model = fit(GBDTClassifier(n_estimators=4), given_X, labels(y), **settings)
                assert_same_forest(model, expected)


def test_more_rows_than_can_be_counted_are_refused(monkeypatch):
    monkeypatch.setattr(fixed_point, "_MOST_COUNTED_ROWS", 1000)
    X, y = table()
    with pytest.raises(ValueError, match="min_child_samples works on up to 1,000 rows, not 1,500"):
        fit(GBDTClassifier(), X, labels(y), min_child_samples=2)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("method", ["hist", "exact"])
def test_ordered_levels_are_constrained_as_their_ranks_would_be(sign, method):
    X, y = table(missing=0)
    order = np.array([3, 0, 6, 2, 5, 1, 4])
    rank = np.random.default_rng(1).integers(7, size=len(y))
    y = y + sign * (rank / 2 + np.sin(2 * rank) + (rank > 3) * X[:, 2])
    numbers = pd.DataFrame(X).add_prefix("x").assign(size=rank)
    df = numbers.assign(size=pd.Categorical(order[rank], order, ordered=True))
    options = {"n_estimators": 8, "max_depth": 3, "learning_rate": 0.3, "tree_method": method}
    constraint = {"monotone_constraints": {"size": sign}}
    ours = fit(GBDTRegressor(**options), df, y, **constraint)
    theirs = xgboost.XGBRegressor(monotone_constraints={"size": sign}, **options).fit(numbers, y)
    np.testing.assert_allclose(ours.predict(df), theirs.predict(numbers), atol=1e-4)

    df.loc[::7, "size"] = np.nan
    for objective in ("reg:squarederror", "reg:absoluteerror"):
        model = fit(GBDTRegressor(n_estimators=8, objective=objective), df, y, **constraint)
        steps = np.diff([model.predict(df.assign(size=level)) for level in order], axis=0)
        assert (sign * steps).min() >= 0
        assert (sign * steps).max() > 0.1


def test_features_are_sampled_by_their_weights():
    X, y = table(200, 4, missing=0)
    model = GBDTRegressor(n_estimators=400, max_depth=1, colsample_bytree=0.25, learning_rate=1e-3)
    forest = fit(model, X, y, feature_weights=np.array([6.0, 0.0, 3.0, 1.0]))._forest
    shares = np.bincount(forest.feature[forest.left > 0]) / 400
    np.testing.assert_allclose(shares, [0.6, 0, 0.3, 0.1], atol=0.06)
    assert shares[1] == 0


def test_without_the_guard_a_category_splits_as_its_means_would():
    rng = np.random.default_rng(0)
    df, y = pd.DataFrame({"id": pd.Categorical(rng.integers(50, size=500))}), rng.normal(size=500)
    means = pd.Series(y).groupby(df.id, observed=True).transform("mean").to_frame()
    options = {"n_estimators": 1, "max_depth": 1}
    unguarded = fit(GBDTRegressor(**options), df, y, category_guard=0.0)
    expected = GBDTRegressor(**options).fit(means, y).predict(means)
    np.testing.assert_allclose(unguarded.predict(df), expected)
    assert np.ptp(GBDTRegressor(**options).fit(df, y).predict(df)) == 0 < np.ptp(expected)
