"""Models that are made of others' rounds, and the learning rate that is left unset."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from daskml_cocoa import GBDTClassifier, GBDTRegressor, load_model
from daskml_cocoa.trees.model.forest import Forest
from tests.fixtures.models import FOLDER
from tests.trees.helpers import assert_same_forest, frame, labels, table


def stopped_early(**options):
    X, y = table(300)
    model = GBDTRegressor(learning_rate=0.5, early_stopping_rounds=4, **options)
    model.fit(X, y, eval_set=[table(300, seed=1)])
    assert model.n_iter_ == model.best_iteration_ + 5
    return model, X, y


def test_a_slice_is_the_model_that_fewer_rounds_give(tmp_path):
    df, y = frame(300)
    model, shorter = (GBDTClassifier(n_estimators=n).fit(df, labels(y, 3)) for n in (7, 4))
    model[:4].save_model(tmp_path / "part")
    for part in (model[:4], model[:-3], model[:6][:4], load_model(tmp_path / "part")):
        assert_same_forest(part, shorter)
        assert (part.n_iter_, part.best_iteration_) == (4, 3)
    assert model.n_iter_ == model[:99].n_iter_ == 7
    expected = model.predict_proba(df, iteration_range=(2, 5))
    assert_array_equal(model[2:5].predict_proba(df), expected)


def test_an_open_slice_ends_at_the_best_round():
    model, X, _ = stopped_early()
    assert_array_equal(model[:].predict(X), model.predict(X))
    assert model[:].best_score == model.best_score
    assert len(model[: model.n_iter_].evals_result_["validation_0"]["rmse"]) == model.n_iter_


@pytest.mark.parametrize("rounds", [0, "a", slice(0, 4, 2), slice(0, 0), slice(500, None)])
def test_what_is_no_run_of_rounds_is_refused(rounds):
    with pytest.raises((TypeError, ValueError), match="rounds"):
        stopped_early()[0][rounds]


def test_an_early_stopped_model_continues_from_its_best_round():
    model, X, y = stopped_early()
    total = model.best_iteration_ + 3
    expected = GBDTRegressor(learning_rate=0.5, n_estimators=total).fit(X, y)
    more = GBDTRegressor(learning_rate=0.5, n_estimators=2).fit(X, y, xgb_model=model)
    assert_same_forest(more, expected)
    model.set_params(warm_start=True, n_estimators=total, early_stopping_rounds=None)
    assert_same_forest(model.fit(X, y), expected)


def test_the_mean_of_forests_has_the_mean_of_their_margins():
    df, y = frame(300)
    forests = [
        GBDTClassifier(n_estimators=n, max_depth=n).fit(df, labels(y, 3))._forest for n in (3, 5)
    ]
    X = df.assign(city=df.city.astype("category").cat.codes.replace(-1, np.nan)).to_numpy(float)
    expected = 0.25 * forests[0].margin(X) + 0.75 * forests[1].margin(X)
    assert_allclose(Forest.mean(forests, [0.25, 0.75]).margin(X), expected, atol=1e-12)


@pytest.mark.parametrize(("n_rows", "rate"), [(10_000, 0.1), (31_600, 0.2), (100_000, 0.3)])
def test_an_unset_learning_rate_rises_with_the_rows(n_rows, rate):
    X, y = table(n_rows, 3)
    unset, given = (GBDTRegressor(n_estimators=1, learning_rate=r).fit(X, y) for r in (None, rate))
    assert unset.learning_rate_ == unset.get_xgb_params()["learning_rate"] == rate
    assert unset.learning_rate is None
    assert_same_forest(unset, given)
    assert unset.fit(X, y, np.arange(n_rows) < 500).learning_rate_ == 0.1
    counts = np.full(100, n_rows / 100)
    unset.set_params(frequency_weights=True)
    assert unset.fit(X[:100], y[:100], counts).learning_rate_ == rate


def test_a_released_model_knows_its_learning_rate():
    assert load_model(FOLDER / "v1/GBDTRegressor.cocoa").learning_rate_ == 0.5
