"""Packed gradients choose splits as well as exact ones, and leaves never depend on them."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import log_loss, mean_squared_error

from daskml_cocoa import GBDTClassifier, GBDTRegressor
from daskml_cocoa.trees.growing import histogram, packing
from daskml_cocoa.trees.growing.fixed_point import Scale, Totals, WeightBounds, quantise
from daskml_cocoa.trees.storage import partition
from tests.thresholds import trees_split_by_columns
from tests.trees.helpers import assert_same_forest, frame, labels, table

N_ROWS = 40_000


@pytest.fixture
def verdicts(monkeypatch):
    """Whether each tree was packed. Steps are as coarse as they would be with 5 million rows."""
    found, is_faithful = [], packing.is_faithful

    def recorded(*totals):
        found.append(is_faithful(*totals))
        return found[-1]

    monkeypatch.setattr(packing, "is_faithful", recorded)
    monkeypatch.setattr(packing, "_SUM_BITS", 23)
    monkeypatch.setattr(packing, "_MEAN_BITS", 0)
    return found


def unpacked(model, *data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, "LEAST_ROWS", np.inf)
        return clone(model).fit(*data)


@given(st.integers(0, 2**32), st.integers(-40, 40))
def test_quantising_is_plain_rounding(seed, exponent):
    rng = np.random.default_rng(seed)
    floats = rng.normal(size=(101, 2)) * 10.0 ** rng.integers(-9, 1, (101, 2)) * 2.0**exponent
    weight = 10 ** rng.uniform(-6, 6, 101) * (rng.random(101) < 0.8)
    scale = Scale.of(*abs(floats).max(axis=0), WeightBounds(weight.sum(), weight.max(), False))
    grad, hess = np.rint(floats * [scale.grad, scale.hess]).T
    expected = np.rint(np.c_[grad, hess.clip(1)] * (weight * scale.weight)[:, None]).astype(int)
    expected[:, 1] = expected[:, 1].clip(weight > 0)
    pairs = floats.view(np.int64)
    weight.flags.writeable = False
    totals = Totals(*quantise(pairs.reshape(-1), weight, weight, scale))
    np.testing.assert_array_equal(pairs, expected)
    assert [totals.grad, totals.hess] == expected.sum(axis=0).tolist()
    assert (totals.absolute_grad, totals.n_rows) == (abs(expected[:, 0]).sum(), (weight > 0).sum())


def test_rounding_is_unbiased_and_keeps_zeros():
    pairs = np.array([[-1300, 2600], [100, 1024], [0, 0], [1023, 5]])
    words = np.empty((4000, len(pairs)), np.int64)
    for key, out in zip(
        np.random.SeedSequence(0).generate_state(4000, np.uint64), words, strict=True
    ):
        packing.pack_rows(pairs.reshape(-1), packing.Packing(10, 10), key, 7, out)
    grad, hess = np.divmod(words, 2**32)
    np.testing.assert_allclose(grad.mean(axis=0), pairs[:, 0] / 1024, atol=0.03)
    np.testing.assert_allclose(hess.mean(axis=0), [2600 / 1024, 1, 0, 1], atol=0.03)
    assert not words[:, 2].any()


def test_leaves_come_from_the_exact_sums(verdicts):
    df, y = frame(N_ROWS)
    weight = np.random.default_rng(0).uniform(0.5, 2, N_ROWS)
    model = GBDTRegressor(n_estimators=1, learning_rate=1, base_score=0.0, max_leaves=40)
    leaves = model.fit(df, y, weight).apply(df)[:, 0]
    sums, cover = np.bincount(leaves, weight * y)[leaves], np.bincount(leaves, weight)[leaves]
    assert verdicts == [True]
    np.testing.assert_allclose(model.predict(df), sums / (cover + 1), atol=1e-9)
    np.testing.assert_allclose(model._forest.cover[leaves], cover)


def test_monotone_constraints_hold_for_the_exact_leaves(verdicts):
    X, y = table(N_ROWS, missing=0)
    model = GBDTRegressor(n_estimators=10, monotone_constraints={2: 1}).fit(X, y)
    grid = [np.where(np.arange(6) == 2, value, X[:500]) for value in np.linspace(-3, 3, 40)]
    assert set(verdicts) == {True}
    assert np.diff(list(map(model.predict, grid)), axis=0).min() >= 0


@pytest.mark.parametrize("trouble", ["outlier", "outliers", "weights", "rare class"])
def test_troubled_data_is_fitted_as_well_as_without_packing(trouble, verdicts):
    X, y = table(2 * N_ROWS)
    rng, weight = np.random.default_rng(0), np.ones(N_ROWS)
    model = GBDTRegressor(n_estimators=20, max_depth=4, learning_rate=0.3, base_score=0.0)
    if trouble == "weights":
        weight[::10] = 1e6
    elif trouble == "rare class":
        y = y + rng.normal(size=len(y))
        model, y = GBDTClassifier(n_estimators=20, max_depth=2), y > np.quantile(y, 0.999)
    else:
        wild = np.arange(1 if trouble == "outlier" else 400)
        X[wild, 3], y[wild] = 99, 1e9
    data = X[:N_ROWS], y[:N_ROWS], weight
    ours, exact = (
        log_loss(y[N_ROWS:], each.predict_proba(X[N_ROWS:]))
        if trouble == "rare class"
        else mean_squared_error(y[N_ROWS:], each.predict(X[N_ROWS:]))
        for each in (model.fit(*data), unpacked(model, *data))
    )
    assert ours < 1.005 * exact
    assert verdicts[0] == (trouble == "rare class")


def test_every_storage_and_chunking_gives_one_model(verdicts, monkeypatch):
    X, y = table(N_ROWS, 9)
    model = GBDTClassifier(n_estimators=3, subsample=0.9, random_state=0)
    expected = clone(model).fit(X, labels(y))
    monkeypatch.setattr(partition, "PAGE_ROWS", 7000)
    monkeypatch.setattr(histogram, "BUDGET_BYTES", 100_000)
    for wide in (False, True):
        with trees_split_by_columns(wide):
            for given_X in (da.from_array(X, (9001, -1)), sparse.csr_array(X)):
                assert_same_forest(model.fit(given_X, labels(y)), expected)
    assert verdicts == [True] * 15


def test_rows_too_many_for_one_word_are_packed_by_pages(verdicts, monkeypatch):
    """The steps are those of a billion rows, and three pages' sums overflow half a word."""
    X, y = table(N_ROWS, 9)
    model = GBDTClassifier(n_estimators=3, n_jobs=1)
    expected = unpacked(model, X, labels(y))
    monkeypatch.setattr(packing, "_SUM_BITS", 15)
    monkeypatch.setattr(packing, "_MEAN_BITS", 18)
    monkeypatch.setattr(partition, "PAGE_ROWS", 2000)
    first = clone(model).fit(X, labels(y))
    assert verdicts == [False, True] * 3
    np.testing.assert_array_equal(first._forest.cover[:15], expected._forest.cover[:15])
    losses = [log_loss(labels(y), each.predict_proba(X)) for each in (first, expected)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
    model.set_params(n_jobs=2)
    assert_same_forest(model.fit(da.from_array(X, (9001, -1)), labels(y)), first)


def test_rows_are_counted_by_their_packed_hessians_if_those_are_all_one(verdicts):
    X, y = table(N_ROWS)
    model = GBDTRegressor(n_estimators=2, min_child_samples=700, max_depth=8).fit(X, y)
    assert verdicts == [True, True]
    sizes = np.bincount(model.apply(X)[:, 1])
    assert 700 <= sizes[sizes > 0].min() < 720
