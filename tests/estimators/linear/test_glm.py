"""Poisson, Gamma and Tweedie regression against scikit-learn, glum and statsmodels."""

import warnings
from functools import cache
from types import SimpleNamespace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn import linear_model
from sklearn.metrics import d2_tweedie_score, mean_tweedie_deviance

import daskml_cocoa
from daskml_cocoa import GammaRegressor, PoissonRegressor, TweedieRegressor
from daskml_cocoa.solvers import CoCoA
from tests.linear.reference import make_amounts

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

ALPHA = 0.03
SOLVERS = {
    "newton": "newton",
    "quasi_newton": "quasi_newton",
    "working_set": "working_set",
    "primal": CoCoA("primal", 3),
    "dual": CoCoA("dual", 3),
    "published": CoCoA("dual", 2, damping=None),
    "strads": "strads",
    "parameter_server": "parameter_server",
}


def objective(model, power, l1_ratio):
    X, y, weight, offset = make_amounts(power)
    mean = np.exp(X @ model.coef_ + model.intercept_ + offset)
    penalty = l1_ratio * np.abs(model.coef_).sum() + (1 - l1_ratio) * model.coef_ @ model.coef_ / 2
    return mean_tweedie_deviance(y, mean, sample_weight=weight, power=power) / 2 + ALPHA * penalty


@cache
def optimum(power, l1_ratio, intercept=True):
    X, y, weight, offset = make_amounts(power)
    glum = pytest.importorskip("glum")
    model = glum.GeneralizedLinearRegressor(
        family=glum.TweedieDistribution(power), link="log", alpha=ALPHA, l1_ratio=l1_ratio,
        fit_intercept=intercept, gradient_tol=1e-10,
    )  # fmt: skip
    with warnings.catch_warnings(action="ignore"):
        return objective(model.fit(X, y, weight, offset), power, l1_ratio)


@pytest.mark.grid
@pytest.mark.parametrize("power", [1, 1.4, 2])
@pytest.mark.parametrize(
    ("solver", "l1_ratio", "intercept", "layout"),
    [
        *((solver, 0.5, True, np.asarray) for solver in SOLVERS),
        *(
            (solver, 0, True, sp.csr_array)
            for solver in ("newton", "quasi_newton", "primal", "dual")
        ),
        *((solver, 1, False, sp.csr_array) for solver in ("newton", "primal", "working_set")),
    ],
)
def test_every_solver_reaches_glums_optimum_with_true_bounds(
    power, solver, l1_ratio, intercept, layout
):
    X, y, weight, offset = make_amounts(power)
    model = TweedieRegressor(
        power=power, alpha=ALPHA, l1_ratio=l1_ratio, fit_intercept=intercept,
        solver=SOLVERS[solver], tol=1e-6, max_iter=2000,
    ).fit(layout(X), y, weight, offset)  # fmt: skip
    best, reached = optimum(power, l1_ratio, intercept), objective(model, power, l1_ratio)
    assert reached == pytest.approx(best, rel=2e-6)
    assert model.history_["primal"][-1] == pytest.approx(reached, rel=1e-10)
    assert model.history_["dual"].max() <= best * (1 + 1e-11)
    assert model.dual_gap_ <= 1e-6 * reached


@pytest.mark.parametrize(
    ("name", "parameters", "power"),
    [
        ("PoissonRegressor", {}, 1),
        ("GammaRegressor", {"fit_intercept": False}, 2),
        ("TweedieRegressor", {}, 1),
        ("TweedieRegressor", {"power": 1.5, "alpha": 0}, 1.5),
        ("TweedieRegressor", {"power": 3}, 2),
        ("TweedieRegressor", {"power": 0, "link": "log"}, 1),
        ("TweedieRegressor", {"power": 2, "link": "identity", "alpha": 0.5}, 2),
        ("TweedieRegressor", {"power": -1, "link": "log"}, 2),
    ],
)
def test_the_model_and_its_score_are_scikit_learns(name, parameters, power):
    X, y, weight, _ = make_amounts(power)
    parameters = {"alpha": 0.05, "tol": 1e-10, "max_iter": 2000} | parameters
    certified = name != "TweedieRegressor" or len(parameters) == 3
    ours = getattr(daskml_cocoa, name)(**parameters | {"tol": 1e-10 if certified else 1e-7})
    ours.fit(X, y, weight)
    with warnings.catch_warnings(action="ignore"):
        theirs = getattr(linear_model, name)(**parameters).fit(X, y, weight)
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=2e-4, atol=1e-6)
    assert ours.score(X, y, weight) == pytest.approx(theirs.score(X, y, weight), abs=1e-5)
    assert np.isnan(ours.dual_gap_) != certified


@pytest.mark.parametrize("power", [0, 1, 2])
def test_an_offset_in_fit_predict_and_score(power, backend):
    X, y, weight, offset = make_amounts(power or 1)
    log = sm.families.links.Log()
    family = [sm.families.Gaussian(), sm.families.Poisson(), sm.families.Gamma(log)][power]
    theirs = sm.GLM(y, sm.add_constant(X), family, offset=offset, freq_weights=weight).fit(
        tol=1e-12
    )
    table = dd.from_pandas(pd.DataFrame(X).add_prefix("x").assign(y=y, offset=offset), 3)
    features, lazy = table.drop(columns=["y", "offset"]), da.from_array(offset, 37)
    ours = TweedieRegressor(power=power, alpha=0, tol=1e-7).fit(features, table.y, weight, lazy)
    assert_allclose(ours.predict(features, table.offset).compute(), theirs.mu, rtol=1e-5)
    score = ours.score(features, table.y, weight, table.offset)
    null = sm.GLM(y, np.ones(len(y)), family, offset=offset, freq_weights=weight).fit(tol=1e-12)
    assert score == pytest.approx(1 - theirs.deviance / null.deviance)


def test_counts_with_an_offset_are_rates_with_weights():
    X, y, _, offset = make_amounts(1)
    exposure = np.exp(offset)
    counts = PoissonRegressor(alpha=0).fit(X, y, offset=offset)
    rates = PoissonRegressor(alpha=0).fit(X, y / exposure, exposure)
    assert_allclose(counts.coef_, rates.coef_, atol=1e-6)
    expected = d2_tweedie_score(y / exposure, rates.predict(X), sample_weight=exposure, power=1)
    assert counts.score(X, y, offset=offset) == pytest.approx(expected)


@pytest.mark.parametrize("solver", ["newton", "working_set", "primal", "dual", "strads"])
@pytest.mark.parametrize("power", [1, 1.5, 2])
def test_a_step_that_would_overflow_is_backed_off(power, solver):
    """One row of its own level is a million times the others, so Newton's first step is huge."""
    X, y = sp.eye_array(3000, 3, format="csr"), np.r_[1e6, 1e-3, np.ones(2998)]
    model = TweedieRegressor(power=power, alpha=1e-5, l1_ratio=0.5, solver=SOLVERS[solver])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore" if solver == "dual" else "error", message=".*short of")
        model.set_params(tol=1e-6 if solver == "newton" else 1e-3, max_iter=200).fit(X, y)
    assert np.isfinite(model.history_["primal"]).all()
    assert np.isfinite(model.dual_gap_)
    if solver != "dual":
        assert model.predict(X[:1])[0] > 5e5


def test_a_constant_column_needs_no_penalty():
    X, y, weight, _ = make_amounts(1)
    padded = np.c_[X, np.full(len(y), 0.7)]
    model = PoissonRegressor(alpha=0).fit(padded, y, weight / 3)
    assert model.coef_[-1] == 0
    assert_allclose(model.coef_[:-1], PoissonRegressor(alpha=0).fit(X, y, weight).coef_, atol=1e-6)


def test_a_level_without_events_has_a_mean_near_zero():
    X, y = np.repeat(np.eye(3)[:, 1:], 4, axis=0), [1, 2, 3, 2, 0, 0, 0, 0, 4, 4, 4, 4]
    assert_allclose(PoissonRegressor(alpha=0).fit(X, y).predict(X[::4]), [2, 0, 4], atol=1e-4)


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (PoissonRegressor(), {"y": [1, -2, 3]}, "y holds -2, .* 0 or above"),
        (GammaRegressor(), {"y": [1, 0, 3]}, "y holds 0, .* above 0"),
        (TweedieRegressor(power=3), {"y": [1, 0, 3]}, "y holds 0"),
        (PoissonRegressor(), {"y": [0, 0, 0]}, "no value above 0"),
        (PoissonRegressor(), {"offset": [0, 0]}, "3 rows and offset has 2"),
        (PoissonRegressor(), {"offset": [0, 0, -np.inf]}, "offset contains infinity"),
        (PoissonRegressor(), {"offset": np.ones((3, 2))}, "offset must have one column"),
        (PoissonRegressor(), {"offset": [30, 365, 90]}, "logarithm of the exposure"),
        (TweedieRegressor(power=1, link="identity"), {"offset": [0, 1, 0]}, "needs link='log'"),
        (TweedieRegressor(power=-1, fit_intercept=False), {}, "needs fit_intercept=True"),
        (TweedieRegressor(power=3, solver="cocoa"), {}, "needs a convex loss.*'newton'"),
    ],
)
def test_bad_input_is_named(model, change, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": [[0], [1], [2]], "y": [1, 2, 3]} | change)
    assert not hasattr(model, "n_features_in_")


def test_predict_and_score_check_their_input_too():
    model = PoissonRegressor().fit(X := [[0], [1], [2]], [1, 2, 3])
    with pytest.raises(ValueError, match="offset has 2"):
        model.predict(X, offset=[0, 0])
    with pytest.raises(ValueError, match="y holds -1"):
        model.score(X, [1, 2, -1])


@pytest.mark.parametrize("power", [1, 1.1, 1.5, 2, 3])
@pytest.mark.parametrize("settings", [{}, {"alpha": 0}, {"l1_ratio": 1}], ids=str)
def test_a_constant_target_is_certified_at_once(power, settings):
    X = np.random.default_rng(0).uniform(size=(70, 4))
    for value in (1e-6, 0.1, 3, 7, 1234.567, 1e9):
        model = TweedieRegressor(power=power, max_iter=2, **settings).fit(X, np.full(70, value))
        assert model.n_iter_ == 1
        assert_allclose(model.predict(X), value, rtol=1e-9)


@pytest.mark.parametrize("power", [1, 1.4, 2])
@pytest.mark.parametrize("solver", ["auto", "cocoa"])
def test_positive_coefficients_match_a_bounded_minimisation(power, solver):
    X, y, weight, offset = make_amounts(power)

    def at(point):
        return objective(SimpleNamespace(coef_=point[1:], intercept_=point[0]), power, 0)

    bounds = [(None, None)] + [(0, None)] * X.shape[1]
    best = minimize(at, np.zeros(len(bounds)), bounds=bounds, options={"ftol": 1e-14})
    model = TweedieRegressor(power=power, alpha=ALPHA, positive=True, solver=solver, tol=1e-7)
    assert model.fit(X, y, weight, offset).coef_.min() == 0
    assert objective(model, power, 0) == pytest.approx(best.fun, rel=1e-6)
