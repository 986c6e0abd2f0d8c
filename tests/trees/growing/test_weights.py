"""What weights mean to the guard against rare categories."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score

from daskml_cocoa import GBDTClassifier, GBDTRegressor
from daskml_cocoa.trees.boosting import rounds
from tests.thresholds import small_blocks_for_trees
from tests.trees.helpers import assert_same_forest, frame, labels, table

METHODS = ["hist", "approx", "exact"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "options",
    [
        {"scale_pos_weight": 5},
        {"class_weight": "balanced"},
        {"class_weight": {True: 20}, "frequency_weights": True},
    ],
)
def test_class_weights_do_not_make_identifiers_look_real(method, options):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"x": rng.normal(size=8000), "id": pd.Categorical(rng.integers(800, size=8000))}
    )
    y = X.x + rng.logistic(size=8000) > 2
    model = GBDTClassifier(n_estimators=30, max_depth=4, tree_method=method, **options)
    with_id, without = (
        roc_auc_score(y[4000:], model.fit(df[:4000], y[:4000]).decision_function(df[4000:]))
        for df in (X, X[["x"]])
    )
    assert with_id > without - 0.005


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("objective", ["reg:squarederror", "count:poisson", "binary:logistic"])
def test_the_unit_of_the_weights_does_not_matter(method, objective):
    df, y = frame()
    kind, y = (GBDTClassifier, labels(y)) if "binary" in objective else (GBDTRegressor, abs(y))
    weight = np.random.default_rng(0).lognormal(size=len(y))

    def predictions(unit):
        model = kind(objective=objective, n_estimators=5, max_depth=4, tree_method=method)
        model.set_params(reg_lambda=unit, min_child_weight=unit).fit(df, y, unit * weight)
        assert model.feature_importances_[-1] > 0
        return getattr(model, "decision_function", model.predict)(df)

    for unit in (1e-9, 0.02, 12, 1e9):
        np.testing.assert_allclose(predictions(unit), predictions(1), atol=1e-7)


def test_small_weights_keep_real_categories():
    rng = np.random.default_rng(0)
    ids, effect = rng.integers(200, size=4000), rng.normal(size=200)
    df, y = pd.DataFrame({"id": pd.Categorical(ids)}), effect[ids] + 0.2 * rng.normal(size=4000)
    model = GBDTRegressor(n_estimators=50).fit(df, y, rng.uniform(0.01, 0.03, 4000))
    assert model.score(df, effect[ids]) > 0.9


def test_each_nodes_noise_is_that_of_its_weighted_residuals(monkeypatch):
    df, y = frame()
    weight, found = np.random.default_rng(0).lognormal(3, 1, len(y)), []
    finish = rounds.finish
    monkeypatch.setattr(rounds, "finish", lambda *a: found.append(finish(*a)) or found[-1])
    small_blocks_for_trees(monkeypatch)
    GBDTRegressor(n_estimators=1, max_depth=2).fit(df, y, weight)
    side = GBDTRegressor(n_estimators=1, max_depth=1).fit(df, y, weight).apply(df)[:, 0]

    def expected(rows):
        w = weight[rows]
        return np.sum((w * (y[rows] - np.average(y[rows], weights=w))) ** 2) / w.sum()

    np.testing.assert_allclose(
        found[0]["noise"][:3], [expected(r) for r in (..., side == 1, side == 2)]
    )


@pytest.mark.parametrize("options", [{}, {"scale_pos_weight": 3}])
def test_a_table_of_counts_gives_the_model_of_its_rows(options):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"level": pd.Categorical(rng.integers(40, size=5000))})
    rows["y"] = rng.random(5000) < rng.uniform(0.1, 0.6, 40)[rows.level.cat.codes]
    counts = rows.value_counts().reset_index()
    model = GBDTClassifier(n_estimators=10, **options)
    expected = clone(model).fit(rows[["level"]], rows.y).decision_function(counts[["level"]])
    model.set_params(frequency_weights=True).fit(counts[["level"]], counts.y, counts["count"])
    np.testing.assert_allclose(model.decision_function(counts[["level"]]), expected, atol=1e-9)
    assert np.ptp(expected) > 1


@pytest.mark.parametrize("method", METHODS)
def test_a_weight_of_zero_drops_the_row(method):
    df, y = frame(600)
    weight = np.random.default_rng(0).integers(0, 4, len(y))
    model, kept = GBDTRegressor(n_estimators=5, tree_method=method), weight > 0
    assert_same_forest(clone(model).fit(df, y, weight), model.fit(df[kept], y[kept], weight[kept]))


@pytest.mark.parametrize("method", METHODS)
def test_without_categories_integer_weights_are_always_repeated_rows(method):
    X, y = table(600)
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    model, repeated = (
        GBDTRegressor(n_estimators=5, tree_method=method),
        np.arange(600).repeat(counts),
    )
    assert_same_forest(clone(model).fit(X, y, counts), model.fit(X[repeated], y[repeated]))


@pytest.mark.parametrize("n_levels", [4, 150])
@pytest.mark.parametrize("lazy", [False, True])
def test_a_table_of_counts_asks_what_its_weights_mean(n_levels, lazy):
    p = np.random.default_rng(0).uniform(0.05, 0.95, n_levels)
    cells = pd.DataFrame({"g": pd.Categorical(np.arange(n_levels).repeat(2))})
    y, counts = [0, 1] * n_levels, np.c_[1000 * (1 - p), 1000 * p].round().ravel()
    given = (dd.from_pandas(cells, 3), y, da.from_array(counts, 5)) if lazy else (cells, y, counts)
    for model in (GBDTClassifier(), GBDTRegressor()):
        with pytest.raises(ValueError, match=r"column 'g'.*frequency_weights=True"):
            model.fit(*given)
    found = GBDTClassifier(frequency_weights=True).fit(*given).predict_proba(cells)[::2, 1]
    np.testing.assert_allclose(found, p, atol=0.05)


def asks(model, *given, **more):
    with pytest.raises(ValueError, match=r"column 'g'.*frequency_weights=False") as caught:
        model.fit(*given, **more)
    return str(caught.value)


def test_counts_that_are_fractional_or_have_lost_a_column_ask_too():
    rng = np.random.default_rng(0)
    cells, y = pd.DataFrame({"g": pd.Categorical(np.arange(80) // 2)}), [0, 1] * 40
    asks(GBDTClassifier(), cells, y, rng.uniform(100, 900, 80))
    asks(GBDTClassifier(), pd.concat([cells] * 3), y * 3, rng.integers(100, 900, 240))


@pytest.mark.parametrize("n_levels", [5, 150])
@pytest.mark.parametrize("lazy", [False, True])
def test_a_rate_for_each_level_asks_what_its_weights_mean(n_levels, lazy):
    rng = np.random.default_rng(0)
    rate, exposure = rng.uniform(0.05, 0.95, n_levels), rng.uniform(500, 1500, n_levels)
    cells = pd.DataFrame({"g": pd.Categorical(range(n_levels))})
    X = dd.from_pandas(cells, 3) if lazy else cells
    for weight in (exposure, exposure.round(), 1000):
        assert "frequency_weights=True" in asks(GBDTRegressor(), X, rate, weight)
    found = GBDTRegressor(frequency_weights=True).fit(X, rate, exposure).predict(cells)
    np.testing.assert_allclose(found, rate, atol=0.01)

    counts, model = (rate * exposure).round(), GBDTRegressor(objective="count:poisson")
    assert "category_guard=0" in asks(model, X, counts, base_margin=np.log(exposure))
    model.set_params(category_guard=0).fit(X, counts, base_margin=np.log(exposure))
    np.testing.assert_allclose(model.predict(cells, base_margin=0), rate, atol=0.01)
    cells["x"] = rng.normal(size=n_levels)
    asks(GBDTRegressor(), cells, counts / exposure, exposure)


@pytest.mark.parametrize(
    "columns", [["job"], ["job", "sex"], ["state", "age"], ["id", "age"], ["id", "job", "state"]]
)
@pytest.mark.parametrize("kind", [GBDTClassifier, GBDTRegressor])
@pytest.mark.parametrize("fraction", [0, 0.01])
def test_survey_weights_need_no_explanation(columns, kind, fraction):
    rng = np.random.default_rng(0)
    sizes = {"job": 6, "sex": 2, "state": 50}
    df = pd.DataFrame({k: pd.Categorical(rng.integers(n, size=534)) for k, n in sizes.items()})
    df["id"], df["age"] = [f"n{i}" for i in range(534)], rng.integers(18, 65, 534)
    y = (df.job.cat.codes + df.age / 10 + rng.normal(size=534)).round(2)
    y = y > 6 if kind is GBDTClassifier else y
    given = df[columns], y, rng.integers(500, 9000, 534) + fraction
    default, told = (kind(n_estimators=2, frequency_weights=f) for f in (None, False))
    assert_same_forest(default.fit(*given), told.fit(*given))


@pytest.mark.parametrize(
    ("weight", "n_levels"),
    [
        (lambda rng: rng.uniform(1, 1000, 1500), 300),
        (lambda rng: rng.choice([1, 7, 500], 1500), 300),
        (lambda rng: rng.integers(1, 1000, 1500), 5),
    ],
    ids=["fractional", "a few values", "many rows for each level"],
)
def test_other_weights_need_no_explanation(weight, n_levels):
    df, y = frame()
    rng = np.random.default_rng(0)
    df["id"], weight = pd.Categorical(rng.integers(n_levels, size=len(y))), weight(rng)
    default, told = (GBDTRegressor(n_estimators=3, frequency_weights=f) for f in (None, False))
    assert_same_forest(default.fit(df, y, weight), told.fit(df, y, weight))


@pytest.mark.parametrize("kind", [GBDTClassifier, GBDTRegressor])
def test_weights_that_are_too_small_for_any_split_are_refused(kind):
    X, y = table()
    shares = np.full(len(y), 1 / len(y))
    with pytest.raises(ValueError, match=r"sample_weight adds up to 1 .* by their mean"):
        kind(n_estimators=2).fit(X, labels(y), shares)
    assert kind(n_estimators=2, min_child_weight=0).fit(X, labels(y), shares).n_iter_ == 2


@pytest.mark.parametrize("dtype", ["string", "category"])
def test_identifiers_are_neither_memorised_nor_stored(dtype):
    rng = np.random.default_rng(0)
    mail = np.array([f"user{n}@example.org" for n in range(900)], object)
    mail[::5], mail[1::9] = "withheld", None
    df = pd.DataFrame({"x": rng.normal(size=900), "mail": pd.array(mail, dtype)})
    y = df.x + 3 * (mail == "withheld") + rng.normal(size=900)
    blank = df.assign(mail=df.mail.where(mail == "withheld"))
    expected = GBDTRegressor(n_estimators=20).fit(blank, y).predict(blank)
    model = GBDTRegressor(n_estimators=10, warm_start=True).fit(df, y)
    model.set_params(n_estimators=20).fit(df, y)
    for each in (model, pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(each.predict(df), expected)
        np.testing.assert_array_equal(each.predict(df), each.predict(blank))
    assert b"example.org" not in pickle.dumps(model)
