"""Validation sets, and functions as metrics."""

from functools import partial
from unittest import mock

import dask.array as da
import numpy as np
import pytest
import sklearn
from scipy import special, stats
from sklearn import metrics
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from daskml_cocoa import GBDTClassifier, GBDTRegressor
from daskml_cocoa.runtime import loop
from daskml_cocoa.trees.boosting import validation
from tests.thresholds import small_blocks_for_trees
from tests.trees.helpers import assert_same_forest, labels, table

X, y = table()


@pytest.mark.parametrize("options", [{"scale_pos_weight": 8}, {"class_weight": {1: 8}}])
def test_held_out_rows_keep_their_class_weights(options):
    target = (y > 1.5).astype(int)
    model = GBDTClassifier(validation_fraction=0.3, early_stopping_rounds=3, learning_rate=0.5)
    expected = clone(model).fit(X, target, np.where(target, 8, 1))
    assert_same_forest(model.set_params(**options).fit(X, target), expected)
    assert model.evals_result_ == expected.evals_result_


def test_a_function_sees_all_the_rows_at_once(backend, monkeypatch):
    small_blocks_for_trees(monkeypatch)
    monkeypatch.setattr(validation, "_GATHERED_VALUES", 1600)
    order = 700 + np.argsort(y[700:])  # so that most blocks have one class
    target, weight = labels(y), np.random.default_rng(0).uniform(0, 2, 800)
    model = GBDTClassifier(eval_metric=metrics.roc_auc_score, early_stopping_rounds=3, max_depth=3)
    valid = {"X_val": da.from_array(X[order], (100, -1)), "y_val": target[order]}
    model.set_params(learning_rate=0.5).fit(
        X[:700], target[:700], **valid, sample_weight_val=weight
    )
    curve = model.evals_result_["validation_0"]["roc_auc_score"]
    assert model.best_iteration_ == np.argmax(curve) > 2
    expected = [
        metrics.roc_auc_score(target[order], p[:, 1], sample_weight=weight)
        for p in model.staged_predict_proba(X[order])
    ]
    np.testing.assert_allclose(curve[: len(expected)], expected)


@pytest.mark.parametrize(
    ("function", "n_classes", "method", "best"),
    [
        (metrics.r2_score, 0, "predict", np.argmax),
        (metrics.median_absolute_error, 0, "predict", np.argmin),
        (metrics.f1_score, 2, "predict", np.argmax),
        (metrics.matthews_corrcoef, 3, "predict", np.argmax),
        (metrics.zero_one_loss, 3, "predict", np.argmin),
        (metrics.brier_score_loss, 3, "predict_proba", np.argmin),
        (partial(metrics.roc_auc_score, multi_class="ovr"), 3, "predict_proba", np.argmax),
    ],
)
def test_scikit_learns_metrics_get_what_they_expect(function, n_classes, method, best):
    kind, target = (GBDTClassifier, labels(y, n_classes)) if n_classes else (GBDTRegressor, y)
    model = kind(n_estimators=8, max_depth=3, eval_metric=function, early_stopping_rounds=8)
    model.fit(X[:700], target[:700], eval_set=[(X[700:], target[700:])])
    (curve,) = model.evals_result_["validation_0"].values()
    assert model.best_iteration_ == best(curve) > 0
    expected = [function(target[700:], p) for p in getattr(model, f"staged_{method}")(X[700:])]
    np.testing.assert_allclose(curve[: len(expected)], expected)


@pytest.mark.parametrize(("maximize", "best"), [(None, 4), (False, 0), (True, 4)])
def test_ones_own_function_goes_the_way_that_maximize_says(maximize, best):
    def my_score(y_true, y_pred):
        return np.corrcoef(y_true, y_pred)[0, 1]

    model = GBDTRegressor(n_estimators=5, eval_metric=my_score, early_stopping_rounds=5)
    assert model.set_params(maximize=maximize).fit(X, y, X_val=X, y_val=y).best_iteration_ == best


def exponential_loss(y_true, margin):
    return np.exp(margin) - y_true, np.exp(margin)


QUANTILES = GBDTRegressor(objective="reg:quantileerror", quantile_alpha=[0.2, 0.8])


@pytest.mark.parametrize(
    ("model", "target", "function"),
    [
        (GBDTClassifier(), labels(y), lambda a, b: metrics.roc_auc_score(a, b)),
        (
            GBDTClassifier(),
            labels(y),
            lambda a, b: np.mean(a * np.log(b) + (1 - a) * np.log(1 - b)),
        ),
        (GBDTClassifier(), y > 1, lambda a, b: np.mean(b[a == 0] < 0.1)),
        (GBDTClassifier(), labels(y, 3), lambda a, b: np.mean(b.argmax(axis=1) == a)),
        (GBDTClassifier(), X[:, :2] > 0, lambda a, b: -np.mean((a - b) ** 2)),
        (GBDTRegressor(), y, lambda a, b: stats.spearmanr(a, b)[0]),
        (GBDTRegressor(base_score=5), y, lambda a, b: -abs(np.mean(a - b))),
        (QUANTILES, y, lambda a, b: -np.mean(abs(a[:, None] - b))),
        (
            GBDTRegressor(objective=exponential_loss),
            np.exp(y / 3),
            lambda a, b: metrics.r2_score(a, np.exp(b)),
        ),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_functions_direction_is_found(model, target, function, sign):
    model = clone(model).set_params(n_estimators=6, learning_rate=0.3, early_stopping_rounds=6)
    model.set_params(eval_metric=lambda a, b: sign * function(a, b))
    model.fit(X, target, X_val=X, y_val=target)
    curve = sign * np.array(model.evals_result_["validation_0"]["<lambda>"])
    assert model.best_iteration_ == curve.argmax() != curve.argmin()


def test_a_function_without_a_direction_needs_maximize():
    model = GBDTRegressor(n_estimators=2, eval_metric=lambda a, b: 1.0).fit(X, y, X_val=X, y_val=y)
    with pytest.raises(ValueError, match="Set maximize=True or maximize=False"):
        model.set_params(early_stopping_rounds=1).fit(X, y, X_val=X, y_val=y)


def test_a_function_that_takes_no_weights_is_refused_unless_they_are_equal():
    model = GBDTClassifier(n_estimators=1, eval_metric=lambda y, p: abs(y - p).mean())
    kept = np.arange(len(y)) % 2 == 0
    model.fit(X, labels(y), X_val=X, y_val=labels(y), sample_weight_val=3.0 * kept)
    expected = abs(labels(y) - model.predict_proba(X)[:, 1])[kept].mean()
    assert model.evals_result_["validation_0"]["<lambda>"] == [pytest.approx(expected)]
    with pytest.raises(ValueError, match="no sample_weight"):
        model.set_params(validation_fraction=0.2).fit(X, labels(y), 1 + kept)


@pytest.mark.parametrize("options", [{"scale_pos_weight": 3}, {"class_weight": "balanced"}])
def test_class_weights_reach_only_the_functions_that_take_weights(options):
    def plain(a, b):
        return metrics.roc_auc_score(a, b)

    def share(a, b, sample_weight=None):
        return np.average(a, weights=sample_weight)

    target = y > np.quantile(y, 0.75)
    model = GBDTClassifier(n_estimators=6, validation_fraction=0.2, early_stopping_rounds=3)
    model.set_params(eval_metric=[share, metrics.roc_auc_score, plain], **options).fit(X, target)
    curves = model.evals_result_["validation_0"]
    np.testing.assert_allclose(curves["plain"], curves["roc_auc_score"])
    np.testing.assert_allclose(curves["share"], 0.5)
    assert model.best_iteration_ == np.argmax(curves["plain"])


@pytest.mark.parametrize("n_rare", [2, 15, 400])
def test_held_out_rows_are_stratified_whatever_the_chunks(n_rare):
    target, seen = np.arange(len(y)) < n_rare, []

    def count(y_true, y_pred):
        seen.append(np.bincount(y_true).tolist())
        return 0.0

    model = GBDTClassifier(n_estimators=1, validation_fraction=0.1, eval_metric=count)
    for seed in range(4):
        expected = clone(model.set_params(random_state=seed)).fit(X, target)
    assert_same_forest(model.fit(da.from_array(X, (400, -1)), da.from_array(target, 7)), expected)
    assert seen == [[round(0.1 * (len(y) - n_rare)), max(round(0.1 * n_rare), 1)]] * 5


@pytest.mark.parametrize("warm", [False, True])
def test_only_new_rounds_can_be_the_best(warm):
    old = GBDTRegressor(n_estimators=30, max_depth=3).fit(X, y)
    drifted = {"X": X[:1000], "y": -y[:1000], "eval_set": [(X[1000:], -y[1000:])]}
    options = {"n_estimators": 100, "max_depth": 3, "early_stopping_rounds": 3}
    if warm:
        model = old.set_params(warm_start=True, **options).fit(**drifted)
    else:
        model = GBDTRegressor(**options).fit(**drifted, xgb_model=old)
    assert model.best_iteration_ == 30 + np.argmin(model.evals_result_["validation_0"]["rmse"][30:])
    assert model.score(X[1000:], -y[1000:]) > 0.4  # the best of the old rounds gives under 0


@pytest.mark.parametrize("class_weight", [None, "balanced", {"c": 2}])
@pytest.mark.parametrize("kept", [["a", "c"], ["c"]])
def test_more_rounds_on_a_batch_that_lacks_a_class(kept, class_weight):
    target = np.array(["a", "b", "c"])[labels(y, 3)]
    model, rows = GBDTClassifier(n_estimators=3, class_weight=class_weight), np.isin(target, kept)
    old = clone(model).fit(X, target)
    expected = clone(model).fit(X, target, rows * 1.0, xgb_model=old)
    model.fit(da.from_array(X[rows], 200), target[rows], xgb_model=old, eval_set=[(X, target)])
    assert model.classes_.tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(model.predict_proba(X[rows]), expected.predict_proba(X[rows]))
    assert model.n_iter_ == 6


@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler()])
@pytest.mark.parametrize("raw", [100 * X + 1000, 100 * X, X / 100], ids=["far", "wide", "narrow"])
@pytest.mark.parametrize("lazy", [False, True])
def test_validation_rows_that_a_pipeline_left_unscaled_are_refused(scaler, raw, lazy):
    model = GBDTRegressor(n_estimators=1)
    held = da.from_array(raw[700:], (300, -1)) if lazy else raw[700:]
    steps, message = make_pipeline(scaler, model), r"another scale.*X_val.*transform_input"
    with pytest.raises(ValueError, match=message):
        steps.fit(raw[:700], y[:700], gbdtregressor__eval_set=[(held, y[700:])])
    with pytest.raises(ValueError, match=message):
        model.fit(scaler.transform(raw[:700]), y[:700], X_val=held, y_val=y[700:])


@pytest.mark.parametrize("raw", [X + 3, special.expit(X)], ids=["shifted", "shares"])
def test_a_nearer_scale_is_refused_only_behind_a_scaler(raw):
    model, held = GBDTRegressor(n_estimators=1), [(raw[700:], y[700:])]
    with pytest.raises(ValueError, match="eval_set are on another scale"):
        make_pipeline(StandardScaler(), model).fit(raw[:700], y[:700], gbdtregressor__eval_set=held)
    assert model.fit(X[:700], y[:700], eval_set=held).evals_result_
    scaled = StandardScaler().fit_transform(raw[:700])
    assert model.fit(scaled, y[:700], X_val=raw[700:], y_val=y[700:]).evals_result_


@pytest.mark.parametrize(
    "column", [np.linspace(0, 1, 1500), np.arange(1500.0) ** 4, np.exp(5 * y), X[:, 0] + 0.5]
)
@pytest.mark.parametrize("cut", [750, 1480])
def test_trends_and_long_tails_are_not_another_scale(column, cut):
    model, plain = GBDTRegressor(n_estimators=1), column[:, None]
    scaled = StandardScaler().fit(plain[:cut]).transform(plain)
    for rows in (plain, scaled):
        assert model.fit(rows[:cut], y[:cut], eval_set=[(rows[cut:], y[cut:])]).evals_result_


def test_a_pipeline_transforms_the_validation_rows():
    raw, scaler = 100 * X + 1000, StandardScaler()
    model = GBDTRegressor(early_stopping_rounds=3, learning_rate=0.5, max_depth=3)
    valid = [(scaler.fit(raw[:700]).transform(raw[700:]), y[700:])]
    expected = clone(model).fit(scaler.transform(raw[:700]), y[:700], eval_set=valid)
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(X_val=True, y_val=True)
        steps = make_pipeline(StandardScaler(), model, transform_input=["X_val"])
        steps.fit(raw[:700], y[:700], X_val=raw[700:], y_val=y[700:])
    assert model.evals_result_ == expected.evals_result_
    assert model.best_iteration_ > 3


@pytest.mark.parametrize("given", [{"X_val": X}, {"y_val": y}, {"sample_weight_val": y * y}])
def test_half_a_validation_set_is_refused(given):
    with pytest.raises(ValueError, match="both X_val and y_val"):
        GBDTRegressor().fit(X, y, **given)


def test_a_clock_that_has_not_ticked(monkeypatch):
    expected = GBDTRegressor(n_estimators=5).fit(X, y)
    monkeypatch.setattr(loop, "time", clock := mock.Mock(**{"perf_counter.return_value": 7.0}))
    assert_same_forest(clone(expected).fit(X, y), expected)
    clock.perf_counter.assert_called()
