"""Gamma and Tweedie losses, base margins, several targets and sorted quantiles."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import metrics
from sklearn.base import clone

from daskml_cocoa import GBDTClassifier, GBDTRegressor, load_model
from tests.thresholds import small_blocks_for_trees
from tests.trees.helpers import assert_same_forest, labels, table

X, y = table(missing=0)
rng = np.random.default_rng(0)
exposure = rng.uniform(0.1, 2, len(y))
cost = rng.gamma(2, np.exp(y / 3) * exposure)
claims = cost * (rng.random(len(y)) < 0.4)
OPTIONS = {"n_estimators": 6, "max_depth": 3, "learning_rate": 0.3, "min_child_weight": 5}


def twins(kind, **options):
    theirs = xgboost.XGBClassifier if kind is GBDTClassifier else xgboost.XGBRegressor
    return kind(**OPTIONS | options), theirs(n_jobs=1, **OPTIONS | options)


@pytest.mark.parametrize(
    ("kind", "options", "target", "margin"),
    [
        (GBDTRegressor, {"objective": "reg:gamma"}, cost, np.log(exposure)),
        (GBDTRegressor, {"objective": "reg:gamma", "eval_metric": "gamma-nloglik"}, cost, None),
        (GBDTRegressor, {"objective": "reg:tweedie"}, claims, None),
        (
            GBDTRegressor,
            {"objective": "reg:tweedie", "tweedie_variance_power": 1.2},
            claims,
            np.log(exposure),
        ),
        (GBDTRegressor, {"objective": "count:poisson"}, claims.round(), np.log(exposure)),
        (GBDTRegressor, {}, np.column_stack([y, cost]), None),
        (GBDTRegressor, {"base_score": [1.0, 2.0]}, np.column_stack([y, cost]), None),
        (GBDTRegressor, {"objective": "reg:gamma"}, np.column_stack([exposure, cost]), X[:, :2]),
        (GBDTClassifier, {}, labels(y), exposure),
        (GBDTClassifier, {}, labels(y, 3), X[:, :3]),
        (GBDTClassifier, {}, np.column_stack([y > 0, cost > 1, claims > 0]), None),
    ],
)
def test_fits_metrics_and_exports_equal_xgboosts(kind, options, target, margin, tmp_path):
    if margin is not None:  # XGBoost adds no constant to a base margin
        options = options | {"base_score": 0.5 if kind is GBDTClassifier else 1.0}
    ours, theirs = twins(kind, **options)
    for model in (ours, theirs):
        sets = {"eval_set": [(X, target)], "base_margin_eval_set": [margin]}
        model.fit(X, target, base_margin=margin, verbose=False, **sets)
    if margin is None:
        np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)
    for name, found in ours.evals_result().items():
        assert found.keys() == theirs.evals_result()[name].keys()
        for metric, values in found.items():
            np.testing.assert_allclose(values, theirs.evals_result()[name][metric], rtol=1e-3)
    ours.to_xgboost(tmp_path / "model.json")
    ours.save_model(tmp_path / "model.cocoa")
    loaded, exported = load_model(tmp_path / "model.cocoa"), tmp_path / "model.json"
    for start in [None] if margin is None else [margin, 0 * margin]:
        found = loaded.predict(X, base_margin=start, output_margin=True)
        expected = theirs.predict(X, base_margin=start, output_margin=True)
        np.testing.assert_allclose(found, expected, atol=1e-4)
        for booster in (ours.get_booster(), xgboost.Booster(model_file=exported)):
            rows = xgboost.DMatrix(X, base_margin=start)
            np.testing.assert_allclose(booster.predict(rows, output_margin=True), found, atol=1e-5)
    method = "predict_proba" if kind is GBDTClassifier else "predict"
    found, expected = (getattr(m, method)(X, base_margin=margin) for m in (ours, theirs))
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)
    if margin is None and "objective" not in options:
        assert ours.score(X, target) == pytest.approx(theirs.score(X, target), abs=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.8},
        {"objective": "reg:pseudohubererror", "tree_method": "exact"},
        {"objective": lambda y, margin: (margin - y, np.ones_like(y))},
    ],
)
def test_each_target_gets_the_trees_that_it_would_get_alone(options):
    model, targets = GBDTRegressor(n_estimators=3, **options), pd.DataFrame({"y": y, "c": cost})
    alone = {c: clone(model).fit(X, targets[c]) for c in targets}
    model.fit(da.from_array(X, (400, -1)), dd.from_pandas(targets, 3))
    np.testing.assert_array_equal(model.predict(X).T, [each.predict(X) for each in alone.values()])
    expected = np.mean([each.score(X, targets[c]) for c, each in alone.items()])
    assert model.score(da.from_array(X), targets) == pytest.approx(expected)


def test_metrics_of_several_labels():
    flags = np.column_stack([y > 0, cost > 3])
    model = GBDTClassifier(n_estimators=3, eval_metric=["auc", metrics.hamming_loss])
    found = model.fit(X, flags, eval_set=[(X, flags)]).evals_result()["validation_0"]
    auc = metrics.roc_auc_score(flags, model.predict_proba(X), average="weighted")
    assert found["auc"][-1] == pytest.approx(auc, abs=1e-4)
    assert found["hamming_loss"][-1] == pytest.approx(np.mean(model.predict(X) != flags))


@pytest.mark.parametrize("method", ["hist", "exact"])
def test_a_base_margin_is_a_shift_of_y_in_blocks_held_out_rows_and_warm_starts(method, monkeypatch):
    small_blocks_for_trees(monkeypatch)
    model = GBDTRegressor(n_estimators=4, base_score=0, validation_fraction=0.2, tree_method=method)
    shifted = clone(model).fit(X, y - exposure)
    lazy = {"X": da.from_array(X, (400, -1)), "y": y, "base_margin": da.from_array(exposure, 700)}
    whole = clone(model).fit(**lazy)
    np.testing.assert_allclose(
        whole.predict(X, base_margin=exposure), shifted.predict(X) + exposure
    )
    found, expected = (each.evals_result()["validation_0"]["rmse"] for each in (whole, shifted))
    np.testing.assert_allclose(found, expected)
    model.set_params(n_estimators=2).fit(**lazy)
    assert_same_forest(model.fit(**lazy, xgb_model=model), whole)


def test_a_lazy_prediction_pairs_each_row_with_its_margin(backend):
    table = pd.DataFrame(X, columns=list("abcdef")).assign(m=exposure, k=np.arange(len(y)) % 7)
    model = GBDTRegressor(n_estimators=2, base_score=0).fit(table[list("abcdef")], y)
    plain = model.predict(table[list("abcdef")])
    df = dd.from_pandas(table, 4)
    kept, rows = df[df.k > 0], table.k.to_numpy() > 0
    features = kept[list("abcdef")]
    for margin in (
        kept.m,
        kept[["m"]],
        kept.m.values,
        exposure[rows],
        kept.m.repartition(npartitions=2),
    ):
        found = model.predict(features, base_margin=margin).compute()
        np.testing.assert_allclose(found, (plain + exposure)[rows])
    stacked = model.predict(features, base_margin=model.predict(features))
    np.testing.assert_allclose(stacked.compute(), 2 * plain[rows])
    merged = df.assign(plain=df.a * 0 + pd.Series(plain)).merge(df[["k"]].drop_duplicates(), on="k")
    found = merged.assign(p=model.predict(merged[list("abcdef")], base_margin=merged.m)).compute()
    np.testing.assert_allclose(found.p, found.plain + found.m)

    model.fit(X, y)
    found = model.predict(da.from_array(X, (400, 4)), base_margin=df.m)
    np.testing.assert_array_equal(found.compute(), model.predict(X, base_margin=df.m))


def test_sorted_quantiles_never_cross_and_lose_nothing(tmp_path):
    alphas = np.array([0.55, 0.45, 0.5])
    model = GBDTRegressor(objective="reg:quantileerror", quantile_alpha=alphas, n_estimators=10)
    crossing = clone(model).set_params(sort_quantiles=False).fit(X, y).predict(X)
    model.fit(X, y, eval_set=[(X, y)]).save_model(tmp_path / "m")
    found = load_model(tmp_path / "m").predict(X)
    assert (np.diff(crossing[:, [1, 2, 0]]) < 0).any()
    np.testing.assert_array_equal(found[:, [1, 2, 0]], np.sort(crossing))

    def loss(p):
        return np.mean([metrics.mean_pinball_loss(y, p[:, k], alpha=alphas[k]) for k in range(3)])

    assert model.evals_result()["validation_0"]["quantile"][-1] == pytest.approx(loss(found))
    assert loss(found) < loss(crossing)
    with pytest.raises(ValueError, match="would not sort"):
        model.get_booster()


@pytest.mark.parametrize("unit", [1e-6, 1e3])
def test_the_default_huber_slope_follows_the_scale_of_y(unit):
    model = GBDTRegressor(objective="reg:pseudohubererror", n_estimators=50)
    spoiled = np.where(np.arange(len(y)) % 100, y, 1e6)
    plain, scaled = (model.fit(X, s * spoiled).predict(X) / s for s in (1, unit))
    np.testing.assert_allclose(scaled, plain, atol=1e-6)
    assert np.median(abs(plain - y)) < 0.25


@pytest.mark.parametrize("noise", [0, 1])
def test_the_default_huber_loss_reaches_a_far_minority(noise):
    target = 1000.0 * (X[:, 0] > 0.8) + noise * y
    model = GBDTRegressor(objective="reg:pseudohubererror").fit(X, target)
    assert metrics.r2_score(target, model.predict(X)) > 0.95


TWO = np.column_stack([y, y])


@pytest.mark.parametrize(
    ("model", "fit", "message"),
    [
        (GBDTRegressor(objective="reg:gamma"), {"y": claims}, r"'reg:gamma' needs y within \(0"),
        (GBDTRegressor(objective="reg:tweedie"), {}, r"'reg:tweedie' needs y within \[0"),
        (GBDTRegressor(eval_metric="tweedie-nloglik@2"), {}, "a power between 1 and 2"),
        (GBDTRegressor(), {"base_margin": y[1:]}, "1500 rows and base_margin has 1499"),
        (GBDTRegressor(), {"base_margin": TWO}, r"base_margin has 2 column.*\(n_rows,\)"),
        (GBDTClassifier(), {"y": labels(y, 3), "base_margin": y}, r"shape \(n_rows, 3\)"),
        (
            GBDTRegressor(),
            {"eval_set": [(X, y)], "base_margin_eval_set": [TWO]},
            "base_margin_eval_set has 2 column",
        ),
        (GBDTRegressor(), {"y": TWO, "eval_set": [(X, y)]}, "validation y has 1 column"),
        (GBDTRegressor(base_score=[1, 2]), {}, "base_score has 2 entries"),
        (
            GBDTRegressor(objective="reg:quantileerror", quantile_alpha=[0.1, 0.9]),
            {"y": TWO},
            "Several quantiles need y to have one column",
        ),
        (GBDTClassifier(), {"y": TWO}, "each must hold 0 or 1"),
        (GBDTClassifier(scale_pos_weight=2), {"y": TWO > 0}, "need y to have one column"),
    ],
)
def test_refusals_name_their_cause(model, fit, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X, "y": y} | fit)
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize("given", [X, da.from_array(X, (400, -1))], ids=["numpy", "dask"])
@pytest.mark.parametrize(
    ("margin", "message"),
    [(y[1:], "base_margin has 1499"), (TWO, "base_margin has 2 col"), (y * np.nan, "margin .*NaN")],
)
def test_predict_refuses_a_bad_margin_at_once(given, margin, message):
    with pytest.raises(ValueError, match=message):
        GBDTRegressor(n_estimators=1).fit(X, y).predict(given, base_margin=margin)
