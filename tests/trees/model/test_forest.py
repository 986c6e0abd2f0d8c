import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskml_cocoa import GBDTClassifier, GBDTRegressor
from tests.trees.helpers import frame, labels, table


@pytest.fixture(scope="module")
def forest():
    df, y = frame()
    return GBDTClassifier(n_estimators=3, max_depth=4).fit(df, labels(y, 3))._forest


@pytest.fixture(scope="module")
def X():
    df, _ = frame(70, seed=5)
    return df.assign(city=df.city.astype("category").cat.codes.replace(-1, np.nan)).to_numpy(float)


def walk(forest, tree, row):
    root = node = forest.tree_starts[tree]
    while forest.left[node]:
        value = row[forest.feature[node]]
        levels = forest.categories[forest.category_starts[node] : forest.category_starts[node + 1]]
        right = value in levels if len(levels) else value >= forest.threshold[node]
        node = root + forest.left[node] + (forest.missing_right[node] if np.isnan(value) else right)
    return node - root


def check_against_a_plain_walk(forest, X):
    leaves = np.array([[walk(forest, tree, row) for tree in range(forest.n_trees)] for row in X])
    np.testing.assert_array_equal(forest.apply(X, forest.n_rounds), leaves)
    values = forest.value[forest.tree_starts[:-1] + leaves].reshape(len(X), -1, forest.n_outputs)
    np.testing.assert_allclose(forest.margin(X).T, forest.base + values.sum(axis=1))


def test_prediction_is_a_walk_down_each_tree(forest, X):
    assert len(forest.categories)
    check_against_a_plain_walk(forest, X)
    check_against_a_plain_walk(pickle.loads(pickle.dumps(forest)), X)


@settings(max_examples=12)
@given(
    seed=st.integers(0, 999),
    max_bin=st.sampled_from([4, 256, 2000]),
    max_leaves=st.sampled_from([2, 9, 256, 300]),
    n_levels=st.sampled_from([2, 30, 400]),
    missing=st.sampled_from([np.nan, 0.0]),
)
def test_rows_get_the_same_bits_together_as_alone(seed, max_bin, max_leaves, n_levels, missing):
    """Many dense rows are swept, where the trees allow it, and a single row always walks."""
    rng = np.random.default_rng(seed)
    X, y = table(1200, 3, seed, decimals=4)
    codes = np.where(rng.random(1200) < 0.1, -1, rng.integers(n_levels, size=1200))
    df = pd.DataFrame(X).assign(c=pd.Categorical.from_codes(codes, range(n_levels)))
    options = {"max_bin": max_bin, "max_leaves": max_leaves, "missing": missing, "max_depth": 0}
    model = GBDTRegressor(n_estimators=8, category_guard=0, **options)
    forest = model.fit(df.set_axis([*"pqrs"], axis=1), np.c_[y, np.sin(codes)])._forest
    rows = np.c_[X, np.where(codes < 0, np.nan, codes)][:200]
    splits = rng.choice(np.flatnonzero((forest.left > 0) & ~forest.by_sets), 50)
    rows[np.arange(50), forest.feature[splits]] = forest.threshold[splits]
    alone = np.hstack([forest.margin(row[None]) for row in rows])
    np.testing.assert_array_equal(forest.margin(rows), alone)


def test_small_trees_are_swept(forest, X):
    longer = forest.extended([forest])
    check_against_a_plain_walk(longer, X)
    assert vars(longer._predictor)["_sweep"] is not None


def test_a_set_may_send_only_missing_values_right(forest, X):
    bare = forest.recoded({4: np.zeros(0, np.intp)})
    assert (bare.by_sets & bare.missing_right).any()
    assert bare.levels_needed() == {4: 0}
    check_against_a_plain_walk(bare, X)
    check_against_a_plain_walk(bare.extended([bare]), X)
    new_level, gap = (np.column_stack([X[:, :4], np.full(len(X), v)]) for v in (0, np.nan))
    widened = bare.recoded({4: np.array([-1])})
    np.testing.assert_array_equal(widened.margin(new_level), forest.margin(gap))


@pytest.mark.parametrize("name", ["base", "value", "gain", "cover"])
def test_a_number_that_is_nan_is_refused(forest, name):
    with pytest.raises(ValueError, match="not a valid forest"):
        replace(forest, **{name: np.r_[np.nan, getattr(forest, name)[1:]]})


def test_rounds_can_be_cut_and_joined(forest, X):
    joined = forest.rounds(0, 1).extended([forest.rounds(1, 1), forest.rounds(1, 3)])
    np.testing.assert_array_equal(joined.margin(X), forest.margin(X))


@settings(max_examples=300)
@given(
    name=st.sampled_from(["tree_starts", "left", "feature", "category_starts", "categories"]),
    where=st.integers(0, 999),
    value=st.integers(-3, 40) | st.integers(-(2**31), 2**31 - 1),
)
def test_a_damaged_index_is_refused_or_harmless(forest, X, name, where, value):
    array = getattr(forest, name).copy()
    array[where % len(array)] = value
    try:
        damaged = replace(forest, **{name: array})
    except ValueError:
        return
    leaves = damaged.apply(X, damaged.n_rounds)
    assert ((leaves >= 0) & (leaves < np.diff(damaged.tree_starts))).all()
    assert not damaged.left[damaged.tree_starts[:-1] + leaves].any()
    assert np.isfinite([walk(damaged, tree, X[0]) for tree in range(damaged.n_trees)]).all()


@pytest.mark.parametrize("name", ["left", "value", "tree_starts", "base", "categories"])
def test_an_array_of_another_length_or_type_is_refused(forest, name):
    array = getattr(forest, name)
    for damaged in (array[:-1], array.astype(np.float32), array[None], array.tolist()):
        with pytest.raises(ValueError, match="not a valid forest"):
            replace(forest, **{name: damaged})


def test_rows_of_another_width_are_refused(forest, X):
    with pytest.raises(ValueError, match="4 features"):
        forest.margin(X[:, :4])
