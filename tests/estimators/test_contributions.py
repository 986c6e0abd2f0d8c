"""`predict_contributions`, for linear models, trees and pipelines."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from daskml_cocoa import (
    CalibratedClassifier,
    GBDTClassifier,
    GBDTRegressor,
    LinearSVC,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    TableEncoder,
    load_model,
    predict_contributions,
    save_model,
)
from tests.catalogue import LINEAR, clean_fit, table

rng, N_ROWS = np.random.default_rng(0), 400
PEOPLE = pd.DataFrame(
    {
        "age": np.where(rng.random(N_ROWS) < 0.1, np.nan, rng.uniform(20, 70, N_ROWS)),
        "empty": None,
        "plan": rng.choice(["free", "basic", "pro"], N_ROWS),
        "joined": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 900, N_ROWS), "D"),
        "note": rng.choice(["very happy", "not happy"], N_ROWS),
    }
)
SPEND = PEOPLE.age.fillna(0) / 20 + 2 * (PEOPLE.plan == "pro") + rng.normal(size=N_ROWS)


def encoder(**options):
    return TableEncoder(text="note", n_text_features=4096, **options)


@pytest.mark.parametrize("name", LINEAR)
def test_a_linear_model_is_measured_from_its_average_row(name):
    (X, _), model = table(name), clean_fit(name)
    found, coef = predict_contributions(model, X[:9]), model.coef_.ravel()
    assert_allclose(found[:, :-1], (X[:9] - X.mean(axis=0)) * coef, atol=1e-12)
    assert_allclose(found.sum(axis=1), X[:9] @ coef + model.intercept_)
    assert_allclose(predict_contributions(model, sp.csr_array(X[:9])), found, atol=1e-12)


def test_the_average_is_weighted_and_is_saved(tmp_path):
    X, y = table("Ridge")
    save_model(Ridge().fit(X, y, sample_weight=np.arange(60)), tmp_path / "model")
    found = predict_contributions(load_model(tmp_path / "model"), X)
    assert_allclose(np.average(found[:, :-1], axis=0, weights=np.arange(60)), 0, atol=1e-12)


def test_a_columns_contribution_is_what_changing_it_alone_would_do():
    model = make_pipeline(encoder(splines={"age": 4}), Ridge()).fit(PEOPLE, SPEND)
    found = predict_contributions(model, PEOPLE[:1])[0]
    others = {name: PEOPLE[:1].drop(columns=name).merge(PEOPLE[[name]], "cross") for name in PEOPLE}
    expected = [
        model.predict(PEOPLE[:1]) - model.predict(t[PEOPLE.columns]) for t in others.values()
    ]
    assert_allclose(found, [*np.mean(expected, axis=1), SPEND.mean()], atol=1e-3)


def test_an_interaction_is_shared_equally():
    X = pd.DataFrame({"a": [-1.0, -1, 1, 1] * 5, "b": [-1.0, 1, -1, 1] * 5})
    model = make_pipeline(TableEncoder(interactions=[("a", "b")]), Ridge(1e-9))
    found = predict_contributions(model.fit(X, 7 + X.a + 4 * X.a * X.b), X[3:4])
    assert_allclose(found, [[3, 2, 7]], atol=1e-6)


def test_trees_after_an_encoder_sum_their_features_values():
    model = make_pipeline(encoder(), GBDTRegressor(n_estimators=5)).fit(PEOPLE, SPEND)
    by_feature = model[-1].predict_contributions(model[0].transform(PEOPLE))
    sources = [name.split("_")[0] for name in model[0].get_feature_names_out()]
    sums = pd.DataFrame(by_feature.T).groupby(np.array([*sources, "bias"])).sum()
    expected = sums.reindex([*PEOPLE, "bias"], fill_value=0).T
    assert_allclose(predict_contributions(model, PEOPLE), expected, atol=1e-12)


@pytest.mark.parametrize(
    "last", [LogisticRegression(), LinearSVC(), GBDTClassifier(n_estimators=3)], ids=type
)
def test_several_classes_and_calibration(last):
    y = pd.qcut(SPEND, 3, labels=False)
    model = make_pipeline(encoder(), last).fit(PEOPLE, y)
    found = predict_contributions(CalibratedClassifier(model).fit(PEOPLE, y), PEOPLE)
    assert found.shape == (N_ROWS, 3, 6)
    assert_allclose(found.sum(axis=2), model.decision_function(PEOPLE), atol=1e-10)


@pytest.mark.parametrize("name", ["Ridge", "GBDTRegressor"])
def test_another_baseline(name):
    (X, _), model = table(name), clean_fit(name)
    found = predict_contributions(model, X, baseline=da.from_array(X[:7], 3))
    assert_allclose(found[:7, :-1].mean(axis=0), 0, atol=1e-12)
    assert_allclose(found[:, -1], model.predict(X[:7]).mean())
    assert_allclose(found.sum(axis=1), model.predict(X))


def test_an_offset_joins_the_baseline():
    (X, y), offset = table("PoissonRegressor"), np.linspace(-1, 1, 60)
    trees = GBDTRegressor(n_estimators=3, objective="count:poisson")
    for model, name in (PoissonRegressor(), "offset"), (trees, "base_margin"):
        model.fit(X, y, **{name: offset})
        found = predict_contributions(model, X, offset=offset)
        assert_allclose(np.exp(found.sum(axis=1)), model.predict(X, **{name: offset}))
        assert_allclose(np.ptp(found[:, -1] - offset), 0, atol=1e-12)
        with pytest.raises(ValueError, match=f"fitted with {name}"):
            predict_contributions(model, X)


def test_lazy_rows_give_lazy_contributions(client):
    lazy = dd.from_pandas(PEOPLE.assign(y=SPEND, offset=SPEND / 9), npartitions=3)
    X = lazy[list(PEOPLE)]
    model = make_pipeline(encoder(), Ridge()).fit(X, lazy.y, ridge__offset=lazy.offset)
    found = predict_contributions(model, X, offset=lazy.offset)
    assert isinstance(found, da.Array)
    assert_allclose(found.compute(), predict_contributions(model, PEOPLE, offset=SPEND / 9))
    assert_allclose(found[:, :-1].mean(axis=0).compute(), 0, atol=1e-9)


def test_refusals():
    X, y = table("Ridge")
    by_hand = Ridge()
    by_hand.coef_, by_hand.intercept_ = np.arange(5.0), 1.0
    with pytest.raises(ValueError, match="no record of an average row"):
        predict_contributions(by_hand, X)
    assert_allclose(predict_contributions(by_hand, X, baseline=0 * X[:1])[:, :-1], X * range(5))
    with pytest.raises(ValueError, match="not this StandardScaler"):
        predict_contributions(make_pipeline(StandardScaler(), Ridge()).fit(X, y), X)
    with pytest.raises(ValueError, match="offset"):
        predict_contributions(LinearSVC().fit(X, y > 0), X, offset=y)
    with pytest.raises(ValueError, match=r"no rows|0 sample"):
        predict_contributions(clean_fit("Ridge"), X, baseline=X[:0])
