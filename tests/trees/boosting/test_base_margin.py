"""A base margin: the constant on top of it, and that a model is never used without it."""

import pickle

import dask.array as da
import numpy as np
import pytest
import sklearn
import xgboost
from scipy import special
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from daskml_cocoa import GBDTClassifier, GBDTRanker, GBDTRegressor, load_model
from tests.trees.helpers import assert_same_forest, labels, table

X, y = table(missing=0)
rng = np.random.default_rng(0)
margin, weight = np.log(rng.uniform(50, 500, len(y))), rng.uniform(0, 2, len(y))
counts = rng.poisson(0.002 * np.exp(margin + 0.3 * y))
margins = np.column_stack([margin, 3 * X[:, 0], -margin])
qid = np.arange(len(y)) // 30
SMALL = {"n_estimators": 3, "max_depth": 3}


def poisson(y, margin):
    return np.exp(margin) - y, np.exp(margin)


@pytest.mark.parametrize("shift", [-25, 0, 25])
@pytest.mark.parametrize(
    ("objective", "target", "gradient"),
    [
        ("reg:squarederror", 1e9 + y, lambda y, m: m - y),
        ("count:poisson", counts, lambda y, m: np.exp(m) - y),
        (poisson, counts, lambda y, m: np.exp(m) - y),
        ("reg:gamma", np.exp(y), lambda y, m: 1 - y / np.exp(m)),
        ("reg:tweedie", counts, lambda y, m: np.exp(m / 2) - y / np.exp(m / 2)),
        ("reg:logistic", y > 1, lambda y, m: special.expit(m) - y),
    ],
)
def test_the_fit_starts_where_the_gradients_add_up_to_zero(objective, target, gradient, shift):
    model = GBDTRegressor(objective=objective, n_estimators=1, learning_rate=0)
    model.fit(X, target, weight, base_margin=margin + shift)
    start = model.predict(X, base_margin=margin + shift, output_margin=True)
    assert np.average(gradient(target, start), weights=weight) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "alphas"),
    [
        ({"objective": "reg:absoluteerror"}, [0.5]),
        ({"objective": "reg:pseudohubererror", "tree_method": "exact"}, [0.5]),
        ({"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.7]}, [0.1, 0.7]),
    ],
)
def test_or_at_a_quantile_of_what_the_margin_leaves(options, alphas):
    start = np.column_stack([margin] * len(alphas))
    model = GBDTRegressor(n_estimators=1, **options).fit(X, y, weight, base_margin=start)
    expected = np.quantile(y - margin, alphas, weights=weight, method="inverted_cdf")
    np.testing.assert_array_equal(model.intercept_, expected)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifier_starts_from_the_weighted_share_of_each_class(n_classes):
    target, start = labels(y, n_classes), margins if n_classes > 2 else margin
    model = GBDTClassifier(n_estimators=1, learning_rate=0, class_weight={0: 5})
    found = model.fit(X, target, base_margin=start).predict_proba(X, base_margin=start)
    own = np.where(target == 0, 5, 1)
    expected = np.bincount(target, own) / own.sum()
    np.testing.assert_allclose(np.average(found, axis=0, weights=own), expected, atol=1e-5)


def test_predicted_counts_add_up_on_any_chunks(backend):
    model = GBDTRegressor(objective="count:poisson", n_estimators=10)
    expected = clone(model).fit(X, counts, base_margin=margin)
    lazy, start = da.from_array(X, (400, -1)), da.from_array(margin, 700)
    assert_same_forest(model.fit(lazy, counts, base_margin=start), expected)
    total = model.predict(lazy, base_margin=start).sum().compute()
    assert total == pytest.approx(counts.sum(), rel=0.03)
    np.testing.assert_allclose(
        model.predict(X, base_margin=0) * np.exp(margin), model.predict(X, base_margin=margin)
    )


def test_base_score_is_the_prediction_at_a_margin_of_zero():
    model = GBDTRegressor(objective="count:poisson", base_score=0.01, learning_rate=0, **SMALL)
    found = model.fit(X, counts, base_margin=margin).predict(X, base_margin=margin)
    np.testing.assert_allclose(found, 0.01 * np.exp(margin))


def test_a_margin_of_zero_changes_nothing():
    plain, zero = (GBDTRegressor(**SMALL).fit(X, y + 9, base_margin=m) for m in (None, 0))
    for model in (plain, zero):
        for start in (None, 0):
            np.testing.assert_allclose(model.predict(X, base_margin=start), plain.predict(X))
    more = [GBDTRegressor(**SMALL).fit(X, y + 9, xgb_model=m).predict(X) for m in (plain, zero)]
    np.testing.assert_allclose(*more)


CASES = [
    (GBDTRegressor(objective="count:poisson", **SMALL), counts, margin, {}),
    (GBDTRegressor(**SMALL), np.column_stack([y, -y, y]), margins, {}),
    (GBDTClassifier(**SMALL), labels(y), margin, {}),
    (GBDTClassifier(**SMALL), labels(y, 3), margins, {}),
    (GBDTClassifier(**SMALL), X[:, :3] > 0, margins, {}),
    (GBDTRanker(**SMALL), labels(y, 3), margin, {"qid": qid}),
]


@pytest.mark.parametrize(("model", "target", "start", "queries"), CASES)
def test_stages_shap_values_files_and_exports_agree(model, target, start, queries, tmp_path):
    model = clone(model).fit(X, target, base_margin=start, **queries)
    expected = model.predict(X, base_margin=start, output_margin=True)
    shap = model.predict_contributions(X, base_margin=start)
    np.testing.assert_allclose(shap.sum(axis=-1), expected, atol=1e-10)
    for rows in (X, da.from_array(X, (400, -1))):
        *_, last = model.staged_predict(rows, base_margin=start)
        np.testing.assert_array_equal(last, model.predict(X, base_margin=start))
    model.save_model(tmp_path / "model")
    for copy in (load_model(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_same_forest(copy, model)
        with pytest.raises(ValueError, match="fitted with base_margin"):
            copy.predict(X)
    model.to_xgboost(tmp_path / "model.json")
    for booster in (model.get_booster(), xgboost.Booster(model_file=tmp_path / "model.json")):
        rows = xgboost.DMatrix(X, base_margin=start)
        np.testing.assert_allclose(booster.predict(rows, output_margin=True), expected, atol=1e-5)
        np.testing.assert_allclose(booster.predict(rows, pred_contribs=True), shap, atol=1e-4)


@pytest.mark.parametrize(("model", "target", "start", "queries"), CASES)
def test_every_use_needs_the_margin(model, target, start, queries):
    model = clone(model).fit(X, target, base_margin=start, **queries)
    names = "predict predict_proba decision_function predict_contributions staged_predict"
    for rows in (X, X[:1], da.from_array(X, (400, -1))):
        for name in filter(lambda n: hasattr(model, n), [*names.split(), "staged_predict_proba"]):
            with pytest.raises(ValueError, match="Pass base_margin for"):
                getattr(model, name)(rows)
            assert getattr(model, name)(rows, base_margin=0) is not None
        with pytest.raises(ValueError, match="Pass base_margin for"):
            model.score(rows, target, **queries)
    at_zero, at_zeros = (model.score(X, target, base_margin=m, **queries) for m in (0, 0 * start))
    assert at_zero == pytest.approx(at_zeros)
    assert at_zero != pytest.approx(model.score(X, target, base_margin=start, **queries))
    held = {"eval_set": [(X, target)]} | {f"eval_{name}": [qid] for name in queries}
    with pytest.raises(ValueError, match="Pass base_margin_eval_set for"):
        clone(model).fit(X, target, base_margin=start, **held, **queries)
    with pytest.raises(ValueError, match="Pass base_margin for"):
        clone(model).fit(X, target, xgb_model=model, **queries)


def test_validation_rows_take_their_margin():
    model, given = GBDTRegressor(**SMALL), {"base_margin": margin, "X_val": X, "y_val": y}
    with pytest.raises(ValueError, match="Pass base_margin_val for"):
        model.fit(X, y, **given)
    for start in (margin, 0, 2.5):
        model.fit(X, y, **given, base_margin_val=start)
        expected = np.sqrt(np.mean((model.predict(X, base_margin=start) - y) ** 2))
        assert model.evals_result_["validation_0"]["rmse"][-1] == pytest.approx(expected)


def test_more_rounds_keep_the_constant_or_find_one():
    model = GBDTRegressor(objective="count:poisson", **SMALL)
    whole = clone(model).set_params(n_estimators=6).fit(X, counts, base_margin=margin)
    first = clone(model).fit(X, counts, base_margin=margin)
    assert_same_forest(model.fit(X, counts, base_margin=margin, xgb_model=first), whole)
    model.fit(X, counts, base_margin=margin, xgb_model=clone(model).fit(X, counts))
    assert model.predict(X, base_margin=margin).sum() == pytest.approx(counts.sum(), rel=0.02)


def test_scikit_learns_tools_pass_the_margin_on_or_stop():
    model = GBDTRegressor(objective="count:poisson", max_depth=2)
    with pytest.raises(ValueError, match="fitted with base_margin"):
        cross_val_predict(
            clone(model).set_params(**SMALL), X, counts, params={"base_margin": margin}
        )
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(model, {"n_estimators": [1, 20]}, cv=2)
        assert search.fit(X, counts, base_margin=margin).best_params_ == {"n_estimators": 20}
        steps = make_pipeline(StandardScaler(), search.best_estimator_)
        found = steps.fit(X, counts, base_margin=margin).score(X, counts, base_margin=margin)
    assert found == steps[-1].score(steps[0].transform(X), counts, base_margin=margin)
