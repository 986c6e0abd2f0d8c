"""A model that was fitted with an offset is never used without one, and can always be given one."""

import pickle
import warnings

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline

from daskml_cocoa import GammaRegressor, PoissonRegressor, TableEncoder, load_model

rng = np.random.default_rng(0)
X, exposure = rng.normal(size=(600, 1)), rng.uniform(20, 200, 600)
y, offset = rng.poisson(exposure * np.exp(0.3 * X[:, 0] - 3)), np.log(exposure)
FORGOTTEN = "fitted with offset.*0 for one unit of exposure"
ALPHAS = {"alpha": [100, 0]}  # a search whose scores are all NaN takes the first
FOLDS = list(KFold(2).split(X))


def fitted(rows=slice(None), alpha=0):
    return PoissonRegressor(alpha=alpha, tol=1e-8).fit(X[rows], y[rows], offset=offset[rows])


@pytest.mark.parametrize("features", [X, X[:1], da.from_array(X, 200)], ids=["all", "one", "lazy"])
def test_every_method_refuses_a_forgotten_offset(features):
    model = fitted()
    with pytest.raises(ValueError, match=FORGOTTEN):
        model.predict(features)
    for method in (model.score, model.coef_table):
        with pytest.raises(ValueError, match=FORGOTTEN):
            method(features, y[: len(features)])


def test_the_need_is_stored_and_follows_the_last_fit(tmp_path):
    model = GammaRegressor().fit(X, y + 1, offset=offset)
    model.save_model(tmp_path / "model")
    for copy in (load_model(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        with pytest.raises(ValueError, match=FORGOTTEN):
            copy.predict(X)
    expected = GammaRegressor().fit(X, y + 1).predict(X)
    for none in (None, 0):
        assert_allclose(model.fit(X, y + 1, offset=none).predict(X), expected)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_number_is_the_offset_of_every_row(lazy):
    model = fitted()
    features = dd.from_pandas(pd.DataFrame(X), 3) if lazy else X
    rate = np.exp(X @ model.coef_ + model.intercept_)
    assert_allclose(np.asarray(model.predict(features, offset=0)), rate)
    assert_allclose(np.asarray(model.predict(features, offset=np.log(2))), 2 * rate)
    assert model.score(features, y, offset=0) == pytest.approx(model.score(X, y, offset=0 * offset))
    with pytest.raises(ValueError, match="offset contains NaN"):
        model.predict(features, offset=np.nan)


@pytest.mark.parametrize(
    ("routing", "options"),
    [
        (False, {}),
        (False, {"scoring": "neg_mean_poisson_deviance", "error_score": 0}),
        (True, {"scoring": "neg_mean_poisson_deviance"}),
        (True, {"scoring": ["r2", "neg_mean_poisson_deviance"], "refit": "r2"}),
    ],
)
def test_a_search_that_drops_the_offset_stops_even_with_warnings_off(routing, options):
    search = GridSearchCV(PoissonRegressor(), ALPHAS, cv=2, **options)
    with (
        sklearn.config_context(enable_metadata_routing=routing),
        warnings.catch_warnings(action="ignore"),
        pytest.raises(UserWarning, match=FORGOTTEN),
    ):
        search.fit(X, y, offset=offset)
    assert not hasattr(search, "best_params_")


def test_other_tools_that_drop_the_offset_are_refused():
    with pytest.raises(UserWarning, match=FORGOTTEN):
        cross_val_score(PoissonRegressor(), X, y, cv=2, params={"offset": offset})
    with pytest.raises(ValueError, match=FORGOTTEN):
        cross_val_predict(PoissonRegressor(), X, y, cv=2, params={"offset": offset})
    steps = make_pipeline(TableEncoder(), PoissonRegressor())
    with pytest.raises(ValueError, match=FORGOTTEN):
        steps.fit(X, y, poissonregressor__offset=offset).score(X, y)


def test_routing_takes_the_offset_through_searches_and_pipelines_unasked():
    expected = np.mean([fitted(a).score(X[b], y[b], offset=offset[b]) for a, b in FOLDS])
    steps = make_pipeline(TableEncoder(), PoissonRegressor())
    search = GridSearchCV(steps, {"poissonregressor__alpha": ALPHAS["alpha"]}, cv=2)
    with sklearn.config_context(enable_metadata_routing=True):
        best = search.fit(X, y, offset=offset).best_estimator_
        score, means = best.score(X, y, offset=offset), best.predict(X, offset=offset)
    assert search.best_score_ == pytest.approx(expected, rel=1e-4)
    assert score == pytest.approx(fitted().score(X, y, offset=offset), rel=1e-4)
    assert_allclose(means, fitted().predict(X, offset), rtol=1e-4)


def test_rates_with_weights_serve_named_scorers_and_cross_val_predict():
    means = np.concatenate([fitted(a).predict(X[b], offset[b]) for a, b in FOLDS])
    weights = {"sample_weight": exposure}
    rates = cross_val_predict(PoissonRegressor(alpha=0), X, y / exposure, cv=2, params=weights)
    assert_allclose(rates * exposure, means, rtol=1e-4)
    search = GridSearchCV(PoissonRegressor(), ALPHAS, cv=2, scoring="neg_mean_poisson_deviance")
    deviances = [mean_poisson_deviance(y[b], means[b]) / exposure[b].mean() for _, b in FOLDS]
    search.fit(X, y / exposure, **weights)
    assert -search.best_score_ == pytest.approx(np.mean(deviances), rel=1e-4)


def test_a_number_serves_in_fit_too():
    doubled = PoissonRegressor(alpha=0).fit(X, y, offset=np.log(2))
    plain = PoissonRegressor(alpha=0).fit(X, y)
    assert doubled.intercept_ == pytest.approx(plain.intercept_ - np.log(2))
    assert doubled.score(X, y, offset=np.log(2)) == pytest.approx(plain.score(X, y))


@pytest.mark.parametrize("solver", ["newton", "working_set"])
def test_rows_without_exposure_or_weight_are_dropped(solver, backend):
    kept = np.arange(600) % 7 > 0
    holed, features = np.where(kept, offset, -np.inf), da.from_array(X, 250)
    options = {"alpha": 0.01, "l1_ratio": 1, "tol": 1e-10, "solver": solver}
    model = PoissonRegressor(**options).fit(features, y, kept, da.from_array(holed, 170))
    clean = PoissonRegressor(**options).fit(X[kept], y[kept], offset=offset[kept])
    assert_allclose(model.predict(X, holed), kept * clean.predict(X, offset), rtol=1e-5)
    expected = clean.score(X[kept], y[kept], offset=offset[kept])
    assert model.score(features, y, kept, holed) == pytest.approx(expected)
    with pytest.raises(ValueError, match="give those rows a sample_weight of 0"):
        model.fit(features, y, np.ones(600), holed)
