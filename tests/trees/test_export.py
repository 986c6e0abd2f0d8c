import numpy as np
import pandas as pd
import pytest
import xgboost

from daskml_cocoa import GBDTClassifier, GBDTRegressor
from tests.trees.helpers import frame, labels, table


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("method", ["hist", "exact"])
def test_xgboost_gives_the_same_margins_and_leaves(path, n_classes, method):
    df, y = frame()
    df["zone"] = pd.Categorical(10 * labels(y + df.index % 3, 7))
    model = GBDTClassifier(n_estimators=10, tree_method=method).fit(df, labels(y, n_classes))
    model.to_xgboost(path)
    # Categories in another order show that XGBoost recodes by the levels in the file.
    recoded = df.assign(city=pd.Categorical(df.city, [*"wvutsrqp"]))
    booster, rows = (
        xgboost.Booster(model_file=path),
        xgboost.DMatrix(recoded, enable_categorical=True),
    )
    margin = model.decision_function(df)
    np.testing.assert_allclose(booster.predict(rows, output_margin=True), margin, 1e-5, 1e-6)
    np.testing.assert_array_equal(booster.predict(rows, pred_leaf=True), model.apply(df))
    shap = booster.predict(rows, pred_contribs=True)
    np.testing.assert_allclose(shap.sum(axis=-1), margin, atol=1e-4)
    loaded = xgboost.XGBClassifier(enable_categorical=True)
    loaded.load_model(path)
    np.testing.assert_allclose(loaded.predict_proba(recoded), model.predict_proba(df), atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:pseudohubererror"},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]},
        {"objective": "reg:logistic"},
        {"objective": "count:poisson"},
        {"objective": lambda y, margin: (margin - y, np.ones_like(y))},
        {"tree_method": "exact", "learning_rate": 1, "early_stopping_rounds": 1},
    ],
)
def test_xgboost_gives_the_same_predictions(path, options):
    X, y = table(decimals=9)
    y = 1 / (1 + np.exp(-y))
    model = GBDTRegressor(n_estimators=10, validation_fraction=0.2, **options).fit(X, y)
    model.to_xgboost(path)
    theirs = xgboost.Booster(model_file=path).predict(xgboost.DMatrix(X))
    np.testing.assert_allclose(theirs, model.predict(X), 1e-5, 1e-6)


def test_adjacent_float32_values_stay_apart(path):
    x = (np.float32(1.3).view(np.int32) + np.arange(50, dtype=np.int32)).view(np.float32)[:, None]
    model = GBDTRegressor(max_depth=0, reg_lambda=0, n_estimators=1).fit(x, np.arange(50.0))
    model.to_xgboost(path)
    leaves = xgboost.Booster(model_file=path).predict(xgboost.DMatrix(x), pred_leaf=True)
    assert len(np.unique(leaves)) == 50


def test_thresholds_finer_than_float32_are_refused(path):
    df = pd.DataFrame({"time": 1.7e9 + np.arange(100.0)})
    model = GBDTClassifier(n_estimators=3).fit(df, df.time > 1.7e9 + 40)
    assert model.score(df, df.time > 1.7e9 + 40) == 1
    with pytest.raises(ValueError, match=r"float32.*column time"):
        model.to_xgboost(path)
    assert not path.exists()
