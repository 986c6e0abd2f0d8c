"""The boosted trees' parameters and methods, without a cluster."""

import pickle
import sys

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import r2_score
from sklearn.utils.class_weight import compute_sample_weight

from daskml_cocoa import GBDTClassifier, GBDTRanker, GBDTRegressor, load_model
from tests.thresholds import small_blocks_for_trees
from tests.trees.helpers import assert_same_forest, frame, labels, table

X, y = table()


@pytest.mark.parametrize("alpha", [0.1, 0.5, 0.93])
def test_quantile_leaves_are_weighted_quantiles(alpha):
    weight = np.random.default_rng(0).uniform(0, 2, len(y))
    model = GBDTRegressor(objective="reg:quantileerror", quantile_alpha=alpha, learning_rate=1)
    model.set_params(n_estimators=1, max_depth=3).fit(X, y, weight)

    def quantile(rows):
        return np.quantile(y[rows], alpha, weights=weight[rows], method="inverted_cdf")

    assert model._forest.base[0] == quantile(...)
    leaves = model.apply(X)[:, 0]
    for leaf in np.unique(leaves):
        np.testing.assert_allclose(
            model.predict(X[leaves == leaf]), quantile(leaves == leaf), atol=1e-5
        )


def test_several_quantiles_cover_their_share():
    model = GBDTRegressor(objective="reg:quantileerror", quantile_alpha=[0.1, 0.9], max_depth=3)
    covered = (y[:, None] <= model.fit(X, y).predict(X)).mean(axis=0)
    np.testing.assert_allclose(covered, [0.1, 0.9], atol=0.02)


def test_absolute_error_ignores_outliers():
    spoiled = np.where(np.arange(len(y)) % 50, y, 1e9)
    model = GBDTRegressor(objective="reg:absoluteerror", min_child_weight=20, n_estimators=50)
    assert r2_score(y, model.fit(X, spoiled).predict(X)) > 0.6


def test_a_callable_objective_equals_the_one_it_copies():
    def softmax(labels, margin):
        p = np.exp(margin) / np.exp(margin).sum(axis=1, keepdims=True)
        return p - np.eye(3)[labels], 2 * p * (1 - p)

    model = GBDTRegressor(n_estimators=5)
    copy = clone(model).set_params(objective=lambda y, margin: (margin - y, np.ones_like(y)))
    assert_same_forest(model.fit(X, y), copy.fit(X, y))
    model = GBDTClassifier(n_estimators=5, max_depth=2).fit(X, labels(y, 3))
    copy = clone(model).set_params(objective=softmax).fit(X, labels(y, 3))
    np.testing.assert_allclose(copy.predict_proba(X), model.predict_proba(X), atol=1e-9)


def test_a_callable_objective_may_have_its_own_link():
    counts = 1000 * np.exp(y / 4)
    model = GBDTRegressor(objective=lambda y, m: (np.exp(m) - y, np.exp(m)), max_delta_step=1)
    margin = model.set_params(learning_rate=0.5, n_estimators=30).fit(X, counts).predict(X)
    assert np.exp(margin).mean() == pytest.approx(counts.mean(), rel=0.01)


@pytest.mark.parametrize("objective", ["reg:squarederror", "reg:absoluteerror"])
@pytest.mark.parametrize("method", ["hist", "exact"])
@pytest.mark.parametrize("given", [{"a": 1, "c": -1}, "(1,0,-1,0,0)", np.array([1, 0, -1, 0, 0])])
def test_monotone_constraints_hold_everywhere(objective, method, given):
    df, target = frame()
    model = GBDTRegressor(n_estimators=10, objective=objective, tree_method=method)
    model.set_params(monotone_constraints=given).fit(df, target)
    for column, sign in (("a", 1), ("c", -1)):
        curves = [model.predict(df[:100].assign(**{column: v})) for v in np.linspace(-3, 3, 9)]
        assert (sign * np.diff(curves, axis=0) >= 0).all()
        assert np.ptp(curves, axis=0).any()


def test_rows_and_columns_are_sampled():
    wide, target = table(n_features=20, missing=0)

    def forest(**options):
        return GBDTRegressor(n_estimators=6, **options).fit(wide, target)._forest

    def used(forest):
        return [frozenset(forest.rounds(k, k + 1).feature) - {-1} for k in range(6)]

    by_tree = used(forest(colsample_bytree=0.2))
    assert {len(features) for features in by_tree} == {4}
    assert len(set(by_tree)) > 1
    assert max(map(len, used(forest(colsample_bylevel=0.05, max_depth=3)))) == 3
    assert max(map(len, used(forest(colsample_bynode=0.05, max_depth=3)))) > 3
    sampled = forest(subsample=0.3)
    covers = sampled.cover[sampled.tree_starts[:-1]]
    np.testing.assert_allclose(covers, 0.3 * len(wide), rtol=0.15)
    assert len(set(covers)) > 1
    assert not np.array_equal(forest(subsample=0.3, random_state=1).value[:1], sampled.value[:1])


@pytest.mark.parametrize("given", ["balanced", {"b": 4.0}])
def test_class_weights_are_sample_weights(given):
    target = np.where(y > 1, "b", np.where(y > 0, "c", "a"))
    model = GBDTClassifier(n_estimators=5, max_depth=2)
    expected = clone(model).fit(X, target, compute_sample_weight(given, target)).predict_proba(X)
    found = model.set_params(class_weight=given).fit(X, target).predict_proba(X)
    np.testing.assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize(("metric", "best"), [("logloss", np.argmin), ("auc", np.argmax)])
def test_early_stopping(metric, best):
    target = labels(y)
    model = GBDTClassifier(
        learning_rate=0.5, early_stopping_rounds=4, eval_metric=["error", metric]
    )
    model.fit(X[:700], target[:700], eval_set=[(X[:700], target[:700]), (X[700:], target[700:])])
    curve = model.evals_result_["validation_1"][metric]
    assert model.best_iteration_ == best(curve)
    assert len(curve) == model.n_iter_ == model.best_iteration_ + 5
    shorter = GBDTClassifier(learning_rate=0.5, n_estimators=model.best_iteration_ + 1)
    shorter.fit(X[:700], target[:700])
    np.testing.assert_array_equal(model.predict_proba(X), shorter.predict_proba(X))
    np.testing.assert_array_equal(model.feature_importances_, shorter.feature_importances_)


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_held_out_rows_are_not_trained_on(method):
    noise = np.random.default_rng(0).normal(size=len(y))
    model = GBDTRegressor(validation_fraction=0.25, max_depth=0, tree_method=method)
    model.set_params(n_estimators=1, learning_rate=1, reg_lambda=0).fit(X, noise)
    assert model._forest.cover[0] == pytest.approx(0.75 * len(y), rel=0.05)
    assert model.evals_result_["validation_0"]["rmse"][0] > 1.2


@pytest.mark.parametrize("method", ["hist", "approx", "exact"])
def test_a_warm_start_equals_one_longer_fit(method):
    df, target = frame()
    whole = GBDTClassifier(n_estimators=7, tree_method=method, subsample=0.7, colsample_bytree=0.8)
    whole.set_params(validation_fraction=0.2).fit(df, labels(target, 3))
    parts = clone(whole).set_params(warm_start=True)
    for total in (3, 7):
        parts.set_params(n_estimators=total).fit(df, labels(target, 3))
    with pytest.warns(UserWarning, match="adds no trees"):
        parts.fit(df, labels(target, 3))
    assert_same_forest(parts, whole)
    assert parts.evals_result_ == whole.evals_result_
    with pytest.raises(ValueError, match="the classes"):
        parts.fit(df, labels(target, 3) + 1)
    with pytest.raises(ValueError, match="at least the 7 rounds"):
        parts.set_params(n_estimators=5).fit(df, labels(target, 3))
    assert_same_forest(parts, whole)


@pytest.mark.parametrize("given", [X, da.from_array(X, (400, -1))], ids=["numpy", "dask"])
def test_stages_are_the_shorter_fits(given):
    target = np.array(["no", "yes"])[labels(y)]
    model = GBDTClassifier(n_estimators=3).fit(X, target)
    stages = list(zip(model.staged_predict(given), model.staged_predict_proba(given), strict=True))
    assert len(stages) == 3
    for n_rounds, (predicted, probabilities) in enumerate(stages, 1):
        shorter = GBDTClassifier(n_estimators=n_rounds).fit(X, target)
        assert isinstance(predicted, type(given))
        np.testing.assert_array_equal(predicted, shorter.predict(X))
        np.testing.assert_array_equal(probabilities, shorter.predict_proba(X))


@pytest.mark.parametrize("kind", ["weight", "gain", "cover", "total_gain", "total_cover"])
def test_importances_are_xgboosts(kind, tmp_path):
    import xgboost

    model = GBDTRegressor(n_estimators=5, importance_type=kind).fit(X, y)
    model.to_xgboost(tmp_path / "model.json")
    scores = xgboost.Booster(model_file=tmp_path / "model.json").get_score(importance_type=kind)
    expected = np.array([scores[f"f{j}"] for j in range(X.shape[1])])
    np.testing.assert_allclose(model.feature_importances_, expected / expected.sum(), rtol=1e-4)


@pytest.mark.parametrize("method", ["hist", "approx", "exact"])
def test_useless_columns_change_nothing(method):
    useless = np.tile(np.float32([np.nan, 0, 7]), (len(X), 1))
    padded = np.hstack([useless, X, X])
    model = GBDTClassifier(n_estimators=5, tree_method=method)
    expected = clone(model).fit(X, labels(y)).decision_function(X)
    np.testing.assert_array_equal(model.fit(padded, labels(y)).decision_function(padded), expected)
    assert not model.fit(useless, labels(y)).feature_importances_.any()


def test_nan_first_seen_in_predict_follows_most_rows():
    x = np.arange(100.0)[:, None]
    for cut in (20, 80):
        model = GBDTRegressor(max_depth=1).fit(x, x[:, 0] > cut)
        assert model.predict([[np.nan]]) == model.predict([[50]])


def test_chunking_changes_nothing_while_bins_hold_every_value(monkeypatch):
    model = GBDTRegressor(n_estimators=5, subsample=0.8)
    expected = clone(model).fit(X, y)
    small_blocks_for_trees(monkeypatch)
    assert_same_forest(model.fit(da.from_array(X, ((1, 0, 900, 599), 4)), y), expected)


def test_saved_and_pickled_models_predict_alike(tmp_path):
    df, target = frame()
    model = GBDTClassifier(n_estimators=5, validation_fraction=0.2).fit(df, labels(target, 3))
    model.save_model(tmp_path / "model")
    for copy in (load_model(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict_proba(df), model.predict_proba(df))
        assert copy.evals_result_ == model.evals_result_


@pytest.mark.parametrize(
    ("model", "fit", "message"),
    [
        (GBDTRegressor(early_stopping_rounds=3), {}, "needs an eval_set"),
        (GBDTRegressor(), {"eval_set": (X, y)}, "list of .X, y. pairs"),
        (GBDTRegressor(), {"eval_set": [(X[:, :2], y)]}, "2 features"),
        (GBDTRegressor(), {"eval_set": [(X, y)], "sample_weight_eval_set": []}, "one entry"),
        (GBDTRegressor(eval_metric="auc"), {}, "unknown for this model"),
        (GBDTRegressor(objective="count:poisson"), {}, r"needs y within \[0, inf\]"),
        (GBDTRegressor(objective="reg:quantileerror", quantile_alpha=[2]), {}, "quantile_alpha"),
        (GBDTRegressor(objective=lambda y, m: (y[:3], y)), {}, "margin's shape"),
        (GBDTRegressor(objective=lambda y, m: (np.nan * y, y)), {}, "gradient or Hessian is NaN"),
        (GBDTRegressor(missing=10**400), {}, "missing is too large"),
        (GBDTRegressor(base_score=["high"]), {}, "base_score must hold numbers"),
        (GBDTRegressor(monotone_constraints=[1]), {}, "has 1 entries"),
        (GBDTRegressor(monotone_constraints={"z": 1}), {}, "not a column"),
        (GBDTRegressor(monotone_constraints={0: 2}), {}, "only -1, 0 and 1"),
        (GBDTRegressor(monotone_constraints={"city": 1}), {"X": frame()[0]}, "has no order"),
        (GBDTRegressor(enable_categorical=False), {"X": frame()[0]}, "'city'.*Encode it"),
        (GBDTRegressor(validation_fraction=1 - 1e-12), {}, "No row with any weight"),
        (GBDTRegressor(validation_fraction=1e-12, early_stopping_rounds=1), {}, "undefined"),
        (GBDTClassifier(base_score=1.5), {"y": labels(y)}, r"must be in \(0, 1\)"),
        (GBDTClassifier(scale_pos_weight=2), {"y": labels(y, 3)}, "Use class_weight"),
        (GBDTClassifier(class_weight={0: -1}), {"y": labels(y)}, "not negative"),
    ],
)
def test_refusals_name_their_cause(model, fit, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": y} | fit)
    assert not hasattr(model, "n_features_in_")


def test_monotone_medians_do_not_depend_on_the_units_of_y():
    rng = np.random.default_rng(0)
    x = np.sort(rng.random((2000, 1)), axis=0)
    noisy = x[:, 0] + 0.2 * rng.normal(size=len(x))
    model = GBDTRegressor(objective="reg:absoluteerror", monotone_constraints=[1], n_estimators=40)
    for unit in (1e-4, 1e4):
        predicted = model.fit(x, unit * noisy).predict(x) / unit
        assert (np.diff(predicted) >= 0).all()
        assert np.abs(predicted - x[:, 0]).mean() < 0.03


def test_a_quantile_that_starts_at_the_largest_y_leaves_it():
    x = np.arange(1000.0)[:, None]
    model = GBDTRegressor(objective="reg:quantileerror", quantile_alpha=0.9)
    capped = np.minimum(x[:, 0], 800)
    assert np.abs(model.fit(x, capped).predict(x) - capped).mean() < 80  # a constant gives 320


def test_wild_rows_do_not_silence_the_categories_of_the_rest():
    rng = np.random.default_rng(0)
    level, wild = rng.integers(0, 8, 5000), rng.random(5000) < 0.05
    target = 2.0 * (level % 2) + wild * rng.normal(3e3, 1e3, 5000)
    df = pd.DataFrame({"wild": wild, "level": pd.Categorical(level)})
    assert GBDTRegressor(learning_rate=0.5).fit(df, target).score(df[~wild], target[~wild]) > 0.99


def test_missing_is_found_in_a_float32_column_beside_a_wider_one():
    df = pd.DataFrame({"a": np.float32([-999.9, 1, 2] * 50), "b": np.zeros(150, int)})
    blank, target = df.mask(df < -900), [9.0, 0, 1] * 50
    model = GBDTRegressor(n_estimators=3, missing=-999.9).fit(df, target)
    expected = GBDTRegressor(n_estimators=3).fit(blank, target).predict(blank)
    np.testing.assert_array_equal([model.predict(df), model.predict(blank)], [expected] * 2)


def test_a_warm_start_holds_out_the_same_rows_under_a_random_state():
    model = GBDTRegressor(n_estimators=3, validation_fraction=0.3, warm_start=True)
    model.set_params(random_state=np.random.RandomState(0))
    before = model.fit(X, y).evals_result_["validation_0"]["rmse"]
    after = model.set_params(n_estimators=4).fit(X, y).evals_result_["validation_0"]["rmse"]
    assert after[:3] == pytest.approx(before)


def test_export_refuses_a_float32_threshold_that_rounding_would_cross(tmp_path):
    seconds = (1.7e9 + np.arange(200.0))[:, None]
    model = GBDTClassifier(n_estimators=1).fit(seconds, seconds[:, 0] >= 1.7e9 + 128)
    with pytest.raises(ValueError, match="cannot separate"):
        model.to_xgboost(tmp_path / "model.json")


@pytest.mark.parametrize("kind", [GBDTRegressor, GBDTRanker])
def test_a_count_that_no_kernel_could_hold_is_refused_by_name(kind):
    counts = "n_estimators max_depth max_leaves max_bin min_child_samples early_stopping_rounds"
    extra = {"qid": np.arange(len(y)) // 30} if kind is GBDTRanker else {}
    for name in (*counts.split(), "n_jobs", *["lambdarank_num_pair_per_sample"] * len(extra)):
        with pytest.raises(ValueError, match=f"'{name}' parameter"):
            kind(**{name: 10**30}).fit(X, labels(y), **extra)
        if name not in ("n_estimators", "max_bin"):
            model = kind(n_estimators=1, validation_fraction=0.2, **{name: sys.maxsize})
            assert model.fit(X, labels(y), **extra).n_iter_ == 1
