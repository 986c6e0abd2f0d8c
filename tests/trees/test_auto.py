"""Trees that choose their own size."""

import pickle
from unittest import mock

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import log_loss, mean_pinball_loss, r2_score

from daskml_cocoa import AutoGBDTClassifier, AutoGBDTRegressor, GBDTRegressor, load_model
from daskml_cocoa.trees.auto import recipe
from tests.clusters import kill, start_cluster, worker_pids
from tests.disturbance import AtRound, disturbed
from tests.thresholds import checkpoint_every_round, small_blocks_for_trees
from tests.trees.helpers import assert_same_forest, frame, labels, table


def distance(model):
    """How far boosting went: the rounds times the rate, on average over the members."""
    return sum(m["weight"] * m["n_estimators"] * m["learning_rate"] for m in model.members_)


def noise(n_rows=400, n_features=6, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n_rows, n_features)), rng.normal(size=n_rows)


@pytest.fixture(scope="module", autouse=True)
def _few_large_steps():
    with mock.patch.object(recipe, "_ROUNDS", 20):
        yield


@pytest.fixture(scope="module")
def fitted():
    df, y = frame(600)
    return AutoGBDTRegressor().fit(df, y)


def test_it_beats_the_defaults_of_xgboost_and_our_own(fitted):
    (df, y), (new, truth) = frame(600), frame(3000, seed=7)
    df, new = (each.astype({"city": "category"}) for each in (df, new))
    others = GBDTRegressor(), xgboost.XGBRegressor(enable_categorical=True, n_jobs=1)
    assert fitted.score(new, truth) > max(each.fit(df, y).score(new, truth) for each in others)


def test_noise_gets_a_nearly_constant_model(fitted):
    X, y = noise()
    model = AutoGBDTRegressor().fit(X, y)
    assert distance(model) < distance(fitted) / 2
    assert model.score(*noise(3000, seed=1)) > -0.05


def test_the_result_is_one_ordinary_forest(fitted, tmp_path):
    df = frame(200, seed=3)[0].astype({"city": "category"})
    expected = fitted.predict(df)
    assert sum(m["weight"] for m in fitted.members_) == pytest.approx(1)
    assert sum(m["n_estimators"] for m in fitted.members_) == fitted.n_iter_
    assert_allclose(fitted.predict_contributions(df).sum(axis=1), expected, atol=1e-9)
    assert_allclose(fitted.get_booster().inplace_predict(df), expected, atol=1e-4)
    assert_array_equal(fitted.predict(dd.from_pandas(df, 3)).compute(), expected)
    fitted.save_model(tmp_path / "model")
    for twin in (load_model(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        assert_array_equal(twin.predict(df), expected)
        assert twin.members_ == fitted.members_


@pytest.mark.parametrize("by_class", [False, True])
def test_copies_of_rows_stay_on_one_side_of_the_holdout(by_class):
    X, y = noise(300)
    y = y > 1
    rows = np.repeat(np.arange(len(y)), np.where(y, 5, 1) if by_class else 3)
    near_copies = X[rows] + 1e-4 * noise(len(rows), seed=2)[0]
    kept, split = (AutoGBDTClassifier().fit(each, y[rows]) for each in (X[rows], near_copies))
    assert distance(kept) < distance(split) / 10


@pytest.mark.parametrize("scatter", [0, 0.1])
def test_rows_that_agree_by_chance_are_not_taken_for_copies(scatter):
    """No level says anything about another, so a holdout of whole levels would see no signal."""
    rng = np.random.default_rng(0)
    effect, codes = rng.normal(size=80), rng.integers(80, size=1000)
    df, y = pd.DataFrame({"level": pd.Categorical(codes)}), effect[codes]
    assert AutoGBDTRegressor().fit(df, y + scatter * rng.normal(size=1000)).score(df, y) > 0.98


def clustered():
    """Each group's rows are nearly alike, and tell nothing of other groups."""
    X, y = noise(100)
    groups = np.tile(np.arange(100), 5)
    return X[groups] + 0.01 * noise(500, seed=1)[0], y[groups], groups


def test_groups_stay_on_one_side_of_the_holdout_whatever_their_type():
    X, y, groups = clustered()
    model = AutoGBDTRegressor().fit(X, y, groups=groups)
    named = AutoGBDTRegressor().fit(X, y, groups=groups.astype(str))  # other labels, other draws
    assert max(distance(model), distance(named)) < distance(AutoGBDTRegressor().fit(X, y)) / 5
    for same in (pd.Series(groups, dtype=float), da.from_array(groups, 70)):
        assert_same_forest(AutoGBDTRegressor().fit(X, y, groups=same), model)


@pytest.mark.thorough
def test_groups_are_kept_together_in_wide_data():
    X, y, groups = clustered()
    wide = sparse.hstack([sparse.csr_array(X), sparse.csr_array((len(y), 300))]).tocsr()
    assert distance(AutoGBDTRegressor().fit(wide, y, groups=groups)) < 2


@pytest.mark.parametrize(
    ("groups", "message"),
    [(np.arange(9), "groups has 9"), (np.ones((60, 2)), "one column"), ([None] * 60, "NaN")],
)
def test_bad_groups_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        AutoGBDTRegressor().fit(*noise(60), groups=groups)


def test_too_little_for_a_holdout_gets_a_fixed_model():
    X = np.linspace(0, 1, 200)[:, None]
    few_rows = AutoGBDTRegressor().fit(X[::10], X[::10, 0])
    one_group = AutoGBDTRegressor().fit(X, X[:, 0], groups=["all"] * 200)
    few_positives = AutoGBDTClassifier().fit(X, X[:, 0] > 0.99)
    assert few_rows.n_iter_ == one_group.n_iter_ == few_positives.n_iter_
    assert min(few_rows.score(X, X[:, 0]), one_group.score(X, X[:, 0])) > 0.95
    assert np.diff(few_positives.predict_proba([[0], [1]])[:, 1]) > 0
    assert_allclose(AutoGBDTRegressor().fit([[1.0]], [3.0]).predict([[2.0]]), 3)


def test_a_class_or_a_level_may_have_one_row():
    df, y = frame(300)
    y, df.loc[1, "city"] = labels(y), "once"
    y[0] = 2
    model = AutoGBDTClassifier().fit(df, y)
    assert model.predict_proba(df).shape == (300, 3)
    assert model.score(df, y) > 0.8


@pytest.mark.parametrize("objective", ["count:poisson", "reg:tweedie"])
def test_the_units_of_weights_and_targets_do_not_matter(objective):
    X, y = table(300)
    y, weight = np.exp(y / 3) / 4, np.random.default_rng(0).uniform(0.5, 2, 300)
    plain = AutoGBDTRegressor(objective=objective).fit(X, y, weight).predict(X)
    scaled = AutoGBDTRegressor(objective=objective).fit(X, y / 2**12, weight / 2**20).predict(X)
    assert r2_score(y, plain) > 0.5
    assert r2_score(plain, scaled * 2**12) > 0.95


def test_a_table_of_counts_is_refused_or_fitted():
    p = np.random.default_rng(0).uniform(0.05, 0.95, 150)
    df = pd.DataFrame({"g": pd.Categorical(np.repeat(range(150), 2))})
    y, counts = [0, 1] * 150, np.c_[1000 * (1 - p), 1000 * p].round().ravel()
    with pytest.raises(ValueError, match="frequency_weights=True"):
        AutoGBDTClassifier().fit(df, y, counts)
    model = AutoGBDTClassifier(frequency_weights=True).fit(df, y, counts)
    assert_allclose(model.predict_proba(df[::2])[:, 1], p, atol=0.05)


def test_totals_over_an_exposure_are_refused_or_fitted():
    rng = np.random.default_rng(0)
    rate, exposure = rng.uniform(0.5, 2, 100), rng.uniform(2000, 9000, 100)
    df, counts = pd.DataFrame({"g": pd.Categorical(range(100))}), rng.poisson(rate * exposure)
    model = AutoGBDTRegressor(objective="count:poisson")
    with pytest.raises(ValueError, match="frequency_weights=True"):
        model.fit(df, counts, base_margin=np.log(exposure))
    model.set_params(frequency_weights=True).fit(df, counts, base_margin=np.log(exposure))
    assert_allclose(model.predict(df, base_margin=0), rate, rtol=0.1)


def test_a_base_margin_and_a_constraint_hold_in_the_mean():
    rng = np.random.default_rng(0)
    X, exposure = rng.uniform(-1, 1, (600, 2)), rng.uniform(50, 500, 600)
    counts = rng.poisson(0.02 * exposure * np.exp(X[:, 0]))
    model = AutoGBDTRegressor(objective="count:poisson", monotone_constraints=[1, 0])
    model.fit(X, counts, base_margin=np.log(exposure))
    grid = np.c_[np.linspace(-0.9, 0.9, 50), np.zeros(50)]
    rates = model.predict(grid, base_margin=0)
    assert (np.diff(rates) >= 0).all()
    assert_allclose(rates, 0.02 * np.exp(grid[:, 0]), rtol=0.25)
    with pytest.raises(ValueError, match="base_margin"):
        model.predict(grid)


@pytest.mark.thorough
def test_quantiles_are_judged_by_their_own_loss():
    (X, y), (new, truth) = table(600), table(3000, seed=1)
    options = {"objective": "reg:quantileerror", "quantile_alpha": [0.2, 0.8]}
    ours, plain = (k(**options).fit(X, y).predict(new) for k in (AutoGBDTRegressor, GBDTRegressor))
    assert_allclose((truth[:, None] < ours).mean(axis=0), [0.2, 0.8], atol=0.1)
    losses = [mean_pinball_loss(truth, each[:, 1], alpha=0.8) for each in (ours, plain)]
    assert losses[0] < 1.05 * losses[1]


def test_a_function_is_refused_as_the_objective():
    with pytest.raises(ValueError, match="Use GBDTRegressor"):
        AutoGBDTRegressor(objective=lambda y, p: (p - y, 1)).fit(*noise())


def test_on_large_data_the_probe_is_the_model_unless_it_misses_groups(monkeypatch):
    monkeypatch.setattr(recipe, "_LARGE_ROWS", 1000)
    (X, y), (new, truth) = table(2000), table(2000, seed=1)
    counter = AtRound({})
    model = AutoGBDTClassifier().set_callbacks(counter).fit(X, y > 0)
    assert len(model.members_) == 1
    assert counter.rounds == model.n_iter_ + 20 + 1  # the patience, and the fit's own end
    assert log_loss(truth > 0, model.predict_proba(new)) < 0.45
    model = AutoGBDTRegressor().fit(X, y, groups=np.arange(2000) // 500)
    assert model.members_[0]["learning_rate"] != 0.1  # which is the probe's


@pytest.mark.thorough
def test_a_callback_may_stop_the_fit_in_any_stage(fitted):
    df, y = frame(600)
    counter = AtRound({})
    AutoGBDTRegressor().set_callbacks(counter).fit(df, y)
    in_probe = disturbed(AutoGBDTRegressor(), df, y, {3: lambda: True})
    near_end = disturbed(AutoGBDTRegressor(), df, y, {counter.rounds - 6: lambda: True})
    assert (in_probe.n_iter_, near_end.n_iter_) == (3, fitted.n_iter_ - 5)
    assert 0 < in_probe.score(df, y) < near_end.score(df, y)


def interrupt():
    raise KeyboardInterrupt


def test_a_fit_resumes_from_a_checkpoint_in_any_stage(fitted, tmp_path, monkeypatch):
    checkpoint_every_round(monkeypatch)
    df, y = frame(600)
    model, whole, rest = AutoGBDTRegressor(checkpoint_dir=tmp_path), AtRound({}), AtRound({})
    AutoGBDTRegressor().set_callbacks(whole).fit(df, y)
    for stop in (30, 90):
        with pytest.raises(KeyboardInterrupt):
            disturbed(model, df, y, {stop: interrupt})
    assert_same_forest(model.set_callbacks(rest).fit(df, y), fitted)
    assert rest.rounds < whole.rounds - 90
    assert not list(tmp_path.iterdir())


def lazy_groups():
    df, y = frame(400)
    df = dd.from_pandas(df.assign(y=y > 1, shop=(df.index % 37).map("shop {}".format)), 4)
    return df.drop(columns=["y", "shop"]), df.y, df.shop


def test_the_model_is_identical_on_two_workers(request, monkeypatch):
    small_blocks_for_trees(monkeypatch)
    X, y, groups = lazy_groups()
    expected = AutoGBDTClassifier().fit(X, y, groups=groups)
    request.getfixturevalue("client")
    assert_same_forest(AutoGBDTClassifier().fit(X, y, groups=groups), expected)


@pytest.mark.thorough
def test_the_model_is_identical_after_workers_die_in_a_probe_and_in_a_member(monkeypatch):
    small_blocks_for_trees(monkeypatch)
    X, y, _ = lazy_groups()
    counter = AtRound({})
    expected = AutoGBDTClassifier().set_callbacks(counter).fit(X, y)
    with start_cluster(3) as client:
        rounds = 5, counter.rounds - expected.n_iter_
        actions = dict.fromkeys(rounds, lambda: kill(min(worker_pids(client).values())))
        assert_same_forest(disturbed(AutoGBDTClassifier(), X, y, actions), expected)
