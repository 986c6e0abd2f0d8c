import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse

from daskml_cocoa import GBDTClassifier, GBDTRegressor, load_model
from tests.trees.helpers import frame, labels, table

SORTS = tuple(map(int, xgboost.__version__.split(".")[:2])) >= (3, 4)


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
        {"objective": "reg:quantileerror", "quantile_alpha": 0.9},
        {"objective": "reg:quantileerror", "quantile_alpha": [0.55, 0.5], "sort_quantiles": False},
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


def test_sorted_quantiles_are_exported_only_to_an_xgboost_that_sorts(path):
    X, y = table()
    model = GBDTRegressor(objective="reg:quantileerror", quantile_alpha=[0.45, 0.5, 0.55])
    model.set_params(n_estimators=10).fit(X, y)
    if SORTS:
        model.to_xgboost(path)
        theirs = xgboost.Booster(model_file=path).inplace_predict(X)
        np.testing.assert_allclose(theirs, model.predict(X), atol=1e-5)
    else:
        with pytest.raises(ValueError, match=r"3\.4 or later"):
            model.to_xgboost(path)


@pytest.mark.parametrize("form", ["csr", "csc", "lazy", "wide", "missing=0"])
def test_xgboost_agrees_on_the_sparse_matrix_of_the_fit(form, tmp_path):
    X, y = table(n_features=300 if form == "wide" else 6, missing=0)
    rows = sparse.csr_matrix(X)
    given = {"csc": rows.tocsc(), "lazy": da.from_array(X, 400).map_blocks(sparse.csr_matrix)}
    model = GBDTRegressor(n_estimators=5, missing=0 if form == "missing=0" else np.nan)
    model.fit(given.get(form, rows), y).save_model(tmp_path / "model")
    booster = load_model(tmp_path / "model").get_booster()
    np.testing.assert_allclose(booster.inplace_predict(rows), model.predict(rows), atol=1e-5)
    found = booster.predict(xgboost.DMatrix(X, missing=model.missing))
    np.testing.assert_allclose(found, model.predict(rows), atol=1e-5)


def test_sparse_rows_with_both_zeros_and_gaps_are_refused(path):
    X, y = table(missing=0)
    X[y > 1, 2] = np.nan
    with pytest.raises(ValueError, match=r"sparse column 2 .* missing=0"):
        GBDTRegressor(n_estimators=5).fit(sparse.csr_array(X), y).to_xgboost(path)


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


def assert_xgboost_agrees(model, df, path):
    model.to_xgboost(path)
    theirs = xgboost.Booster(model_file=path).predict(xgboost.DMatrix(df, enable_categorical=True))
    np.testing.assert_allclose(theirs, model.predict(df), 1e-5, 1e-5)


def every_level(levels):
    """A row for each level and for a gap, and training rows that lack three of the levels."""
    codes = np.tile([-1, 1, 2, 2, 4], 40)
    every, train = (pd.Categorical.from_codes(c, levels) for c in (np.arange(-1, 6), codes))
    return pd.DataFrame({"x": 0.0, "c": every}), pd.DataFrame({"x": 0.0, "c": train}), codes


@pytest.mark.parametrize("gap_effect", [0, 100])
@pytest.mark.parametrize(
    "levels",
    [
        pd.Index(["f", "b", "", "a", "B", "ab"]),
        *(pd.Index([5, 3, 0, 100, 7, 9], f"{u}int{n}") for u in ("", "u") for n in (8, 16, 32, 64)),
        pd.Index([5, -3, 0, -(2**62), 7, 2**62]),
        pytest.param(
            pd.Index([5, 2**63 + 1, 0, 2**63 + 2, 7, 9], "uint64"),
            marks=pytest.mark.skipif(SORTS, reason="XGBoost 3.4 refuses a frame with such levels"),
        ),
    ],
    ids=lambda levels: str(levels.dtype),
)
def test_unused_and_integer_levels(path, levels, gap_effect):
    every, train, codes = every_level(levels)
    y = np.array([0, 100, 0, 0, 50, gap_effect])[codes]
    assert_xgboost_agrees(GBDTRegressor(n_estimators=3).fit(train, y), every, path)


def test_levels_that_only_the_partitions_declare_outlast_a_model_file(backend, path, tmp_path):
    every, train, codes = every_level(pd.Index([*"abcdef"]))
    lazy = dd.from_pandas(train, 3)
    lazy["c"] = lazy.c.cat.as_unknown()
    GBDTRegressor(n_estimators=3).fit(lazy, codes**2).save_model(tmp_path / "model")
    assert_xgboost_agrees(load_model(tmp_path / "model"), every, path)


@pytest.mark.parametrize("ids", [np.arange(200, dtype=np.int32), [f"n{i}" for i in range(200)]])
def test_identifiers_that_the_fit_read_as_missing(path, ids):
    X, y = table(200)
    df = pd.DataFrame({"x": X[:, -1], "id": pd.Categorical(ids)})
    model = GBDTRegressor(n_estimators=3).fit(df, y)
    assert model.feature_importances_[1] == 0
    assert_xgboost_agrees(model, df, path)


@pytest.mark.parametrize("name", [int, "shop {}".format])
@pytest.mark.parametrize(("n_levels", "n_rows"), [(60, 200), (300, 3000)])
def test_a_stored_model_keeps_its_unused_levels(path, tmp_path, name, n_levels, n_rows):
    rng = np.random.default_rng(0)
    g, x = rng.integers(n_levels, size=n_rows), rng.normal(size=n_rows)
    df, y = pd.DataFrame({"g": pd.Categorical(map(name, g)), "x": x}), 5 * x + (g == 3)
    model = GBDTRegressor(n_estimators=3, max_depth=2).fit(df, y)
    model.save_model(tmp_path / "model")
    expected = GBDTRegressor(n_estimators=2).fit(df[:50], y[:50], xgb_model=model).predict(df)
    for stored in (load_model(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert stored.get_booster().save_raw() == model.get_booster().save_raw()
        more = GBDTRegressor(n_estimators=2).fit(df[:50], y[:50], xgb_model=stored)
        np.testing.assert_array_equal(more.predict(df), expected)
        assert_xgboost_agrees(more, df, path)


@pytest.mark.parametrize("name", [np.int32, "{}@example.org".format])
@pytest.mark.parametrize("effect", [0, 5])
def test_identifiers_that_were_not_stored_can_be_given(name, effect):
    ids, x = np.maximum(np.arange(300), 99), np.random.default_rng(0).normal(size=300)
    df = pd.DataFrame({"x": x, "id": pd.Categorical(np.array([*map(name, ids)]))})
    model = GBDTRegressor(n_estimators=3, max_depth=1).fit(df, x + effect * (ids == 99))
    stored = pickle.loads(pickle.dumps(model))
    for levels in (df, {"id": df.id}):
        theirs = stored.get_booster(levels=levels).inplace_predict(df)
        np.testing.assert_allclose(theirs, model.predict(df), 1e-5, 1e-5)
    for levels, message in [(None, "levels={'id': values}"), ({"id": x}, "'id' must be")]:
        with pytest.raises(ValueError, match=message):
            stored.get_booster(levels=levels)


def test_levels_that_a_warm_start_added(path):
    every, train, codes = every_level(pd.Index([5, 3, 0, 100, 7, 9], "int32"))
    model = GBDTRegressor(n_estimators=3, warm_start=True).fit(train, codes**2)
    model.set_params(n_estimators=6).fit(pd.concat([every[:5]] * 30), [1, 50, 3, 9, -20] * 30)
    assert_xgboost_agrees(model, every, path)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["Zürich", "Bern"], "'c' has 'Zürich'"),
        (pd.Categorical(["a", "b"], ["é", "a", "b"]), "'c' has 'é'"),
        (pd.Categorical([0.5, 1.5]), "'c' has 0.5"),
        (pd.Categorical([True, False]), "'c' has False"),
        (pd.Categorical([1, 2], range(70_000)), "remove_unused_categories"),
    ],
)
def test_levels_that_xgboost_cannot_hold_are_refused(path, column, message):
    model = GBDTRegressor(n_estimators=1).fit(pd.DataFrame({"c": column}), [0, 1])
    with pytest.raises(ValueError, match=message):
        model.to_xgboost(path)
    assert not path.exists()


def test_huge_leaves_and_a_binary_path_are_refused(path):
    with pytest.raises(ValueError, match="Rescale y"):
        GBDTRegressor(n_estimators=1).fit([[0], [1]], [0, 1e40]).to_xgboost(path)
    with pytest.raises(ValueError, match="UBJSON"):
        GBDTRegressor(n_estimators=1).fit([[0], [1]], [0, 1]).to_xgboost(path.with_suffix(".ubj"))
