"""Validation sets, and functions as metrics."""

from functools import partial

import dask.array as da
import numpy as np
import pytest
import sklearn
from sklearn import metrics
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from daskml_cocoa import GBDTClassifier, GBDTRegressor
from daskml_cocoa.runtime import loop
from daskml_cocoa.trees.boosting import loading, validation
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
    monkeypatch.setattr(loading, "_LEAST_BYTES", 1000)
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


@pytest.mark.parametrize(("maximize", "best"), [(None, 0), (False, 0), (True, 4)])
def test_ones_own_function_is_maximised_on_request(maximize, best):
    def my_score(y_true, y_pred):
        return np.corrcoef(y_true, y_pred)[0, 1]

    model = GBDTRegressor(n_estimators=5, eval_metric=my_score, early_stopping_rounds=5)
    assert model.set_params(maximize=maximize).fit(X, y, X_val=X, y_val=y).best_iteration_ == best


def test_a_function_that_takes_no_weights_is_warned_of():
    model = GBDTClassifier(n_estimators=1, scale_pos_weight=2, validation_fraction=0.2)
    with pytest.warns(UserWarning, match="no sample_weight"):
        model.set_params(eval_metric=lambda y, p: abs(y - p).mean()).fit(X, labels(y))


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


@pytest.mark.parametrize("given", [X, da.from_array(X, (400, -1))], ids=["numpy", "dask"])
def test_several_quantiles_are_scored(given):
    model = GBDTRegressor(objective="reg:quantileerror", quantile_alpha=[0.3, 0.7], n_estimators=5)
    weight, twice = np.arange(len(y)) % 3, np.column_stack([y, y])
    expected = metrics.r2_score(twice, model.fit(X, y).predict(X), sample_weight=weight)
    for target in (y, y[:, None], twice):
        assert model.score(given, target, weight) == pytest.approx(expected)


def test_a_clock_that_has_not_ticked(monkeypatch):
    expected = GBDTRegressor(n_estimators=5).fit(X, y)
    monkeypatch.setattr(loop, "time", type("Clock", (), {"perf_counter": lambda: 7.0}))
    assert_same_forest(clone(expected).fit(X, y), expected)
