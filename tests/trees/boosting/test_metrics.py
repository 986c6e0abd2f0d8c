import dask.array as da
import numpy as np
import pytest
import xgboost
from sklearn import metrics

from daskml_cocoa import GBDTClassifier, GBDTRegressor
from tests.thresholds import small_blocks_for_trees
from tests.trees.helpers import labels, table


@pytest.mark.parametrize(
    ("kind", "n_classes", "options", "names"),
    [
        (GBDTClassifier, 2, {}, ["logloss", "error", "error@0.7", "auc", "aucpr", "rmse"]),
        (GBDTClassifier, 3, {}, ["mlogloss", "merror", "auc"]),
        (GBDTRegressor, 0, {}, ["rmse", "rmsle", "mae", "mape", "mphe"]),
        (GBDTRegressor, 0, {"objective": "count:poisson"}, ["poisson-nloglik"]),
    ],
)
def test_metrics_over_blocks_equal_xgboosts(kind, n_classes, options, names, tmp_path, monkeypatch):
    small_blocks_for_trees(monkeypatch)
    X, y = table(3000)
    y = labels(y, n_classes) if n_classes else np.exp(y / 3)
    order = np.argsort(y[1500:])  # so that most blocks have one class
    X_valid, y_valid = X[1500:][order], y[1500:][order]
    weight = np.random.default_rng(0).uniform(0, 2, 1500)
    model = kind(n_estimators=5, eval_metric=names, **options)
    model.fit(X[:1500], y[:1500], None, [(da.from_array(X_valid, (200, -1)), y_valid)], [weight])

    model.to_xgboost(tmp_path / "model.json")
    valid = xgboost.DMatrix(X_valid, y_valid, weight=weight)
    for name in names:
        booster = xgboost.Booster({"eval_metric": name}, model_file=tmp_path / "model.json")
        expected = float(booster.eval(valid).rpartition(":")[2])
        assert model.evals_result_["validation_0"][name][-1] == pytest.approx(expected, rel=1e-4)


def test_auc_is_exact_while_margins_barely_move():
    X, y = table(3000)
    y = y > 2
    model = GBDTClassifier(n_estimators=3, learning_rate=1e-6, eval_metric="auc")
    model.fit(X, y, eval_set=[(X, y)])
    expected = [metrics.roc_auc_score(y, p[:, 1]) for p in model.staged_predict_proba(X)]
    np.testing.assert_allclose(model.evals_result_["validation_0"]["auc"], expected, atol=1e-4)


def test_the_quantile_metric_and_a_callable():
    X, y = table()
    model = GBDTRegressor(n_estimators=3, objective="reg:quantileerror", quantile_alpha=0.8)
    model.set_params(eval_metric=["quantile", metrics.max_error]).fit(X, y, eval_set=[(X, y)])
    found, p = model.evals_result_["validation_0"], model.predict(X)
    assert found["quantile"][-1] == pytest.approx(metrics.mean_pinball_loss(y, p, alpha=0.8))
    assert found["max_error"][-1] == pytest.approx(metrics.max_error(y, p))
