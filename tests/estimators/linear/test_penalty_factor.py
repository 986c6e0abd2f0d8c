"""`penalty_factor` and `standardize`, against glum and against scaling the columns by hand."""

import warnings
from functools import cache

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.preprocessing import StandardScaler

from daskml_cocoa import ElasticNet, Lasso, LassoCV, LinearSVC, LogisticRegression, Ridge
from daskml_cocoa.solvers import CoCoA
from tests.catalogue import LINEAR, make, response, table
from tests.data.several_blocks import several_blocks
from tests.linear.reference import make_amounts, make_data, objective, optimum, ours

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

SOLVERS = {
    "g": "gram",
    "n": "newton",
    "q": "quasi_newton",
    "w": "working_set",
    "s": "strads",
    "p": CoCoA("primal", 3),
    "d": CoCoA("dual", 3),
    "a": "auto",
}
UNEVEN = np.array([0.2, 1, 3, 1, 0.5, 1, 8, 1, 1, 0.1, 1, 2])
FACTORS = {"uneven": UNEVEN, "zeros": np.where(np.arange(12) % 5 == 0, 0, UNEVEN)}
# name: (estimator, parameters, glum's family, the solvers that can)
MODELS = {
    "lasso": ("Lasso", {"alpha": 0.05}, "normal", "gnwsp"),
    "origin": ("Lasso", {"alpha": 0.05, "fit_intercept": False}, "normal", "nw"),
    "positive": ("ElasticNet", {"alpha": 0.05, "positive": True}, "normal", "gnwpd"),
    "ridge": ("ElasticNet", {"alpha": 0.2, "l1_ratio": 0}, "normal", "gnpd"),
    "logistic": ("LogisticRegression", {"C": 0.2, "l1_ratio": 0.5}, "binomial", "nwspd"),
    "poisson": ("PoissonRegressor", {"alpha": 0.05, "l1_ratio": 0.5}, "poisson", "nwpd"),
    "gamma": ("GammaRegressor", {"alpha": 0.05}, "gamma", "npd"),
}


def data_of(family):
    if family in ("poisson", "gamma"):
        return make_amounts(1 if family == "poisson" else 2)[:3]
    return make_data("real" if family == "normal" else "binary")


@cache
def glum_case(model, factors):
    """A function that gives our objective for any fitted model, and its least value."""
    name, parameters, family, _ = MODELS[model]
    (X, y, weight), given, estimator = data_of(family), FACTORS[factors], ours(name, parameters)
    unit = estimator.C * weight.sum() if family == "binomial" else 1
    alpha, ratio = 1 / unit if hasattr(estimator, "C") else estimator.alpha, estimator.l1_ratio
    glum = pytest.importorskip("glum")
    theirs = glum.GeneralizedLinearRegressor(
        family=family, alpha=alpha, l1_ratio=ratio, P1=given, P2=given, gradient_tol=1e-11,
        fit_intercept=estimator.fit_intercept, solver="irls-cd",
        lower_bounds=np.zeros(12) if parameters.get("positive") else None,
    )  # fmt: skip
    with warnings.catch_warnings(action="ignore"):
        theirs.fit(X, y.astype(float), weight)

    def value(fitted):
        coef = np.ravel(fitted.coef_)
        mean = theirs.link_instance.inverse(X @ coef + fitted.intercept_)
        loss = theirs.family_instance.deviance(y.astype(float), mean, weight) / 2 / weight.sum()
        return unit * (loss + alpha * given @ (ratio * np.abs(coef) + (1 - ratio) * coef**2 / 2))

    return value, value(theirs)


@pytest.mark.grid
@pytest.mark.parametrize(
    ("model", "solver", "factors"),
    [
        (model, solver, factors)
        for model, (*_, able) in MODELS.items()
        for solver in able
        for factors in FACTORS
        if (solver, factors) != ("d", "zeros")
    ],
)
def test_the_optimum_is_reached_and_every_bound_is_true(model, solver, factors):
    name, parameters, family, _ = MODELS[model]
    (X, y, weight), (value, best) = data_of(family), glum_case(model, factors)
    settings = {"solver": SOLVERS[solver], "tol": 1e-6, "penalty_factor": FACTORS[factors]}
    X = sp.csr_array(X) if solver in "nwd" else X
    fitted = ours(name, parameters | settings).fit(X, y, weight)
    assert value(fitted) == pytest.approx(best, rel=2e-6)
    assert fitted.history_["primal"][-1] == pytest.approx(value(fitted), rel=1e-9)
    assert fitted.history_["dual"].max() <= best * (1 + 1e-10)


@pytest.mark.parametrize("solver", "np")
@pytest.mark.parametrize("name", ["LogisticRegression", "LinearSVC"])
def test_several_classes_with_unpenalised_columns(name, solver):
    """A ridge factor f is a column over √f, and a tiny factor is nearly none."""
    X, y, weight = make_data("classes")
    factors = FACTORS["zeros"]
    scale = np.sqrt(np.maximum(factors, 1e-7))
    theirs = optimum(
        name, {"C": 0.3} | ({"dual": False} if "SVC" in name else {}), X / scale, y, weight
    )
    best = objective(theirs, X / scale, y, weight)
    settings = {"C": 0.3, "solver": SOLVERS[solver], "tol": 1e-6, "penalty_factor": factors}
    fitted = ours(name, settings).fit(X, y, weight)
    assert fitted.history_["primal"][-1] == pytest.approx(best, rel=2e-6)
    assert fitted.history_["dual"].max() <= best
    assert_allclose(fitted.coef_, theirs.coef_ / scale, atol=0.02)


@pytest.mark.parametrize("solver", "nqwp")
def test_awkward_unpenalised_columns_are_still_certified(solver):
    """They are far from zero, constant, and all the levels of a category."""
    X, y, weight = make_data("binary")
    levels = np.eye(3)[np.arange(len(y)) % 3]
    settings = {"l1_ratio": 1, "C": 0.2, "tol": 1e-7, "solver": SOLVERS[solver]}
    plain = LogisticRegression(**settings, penalty_factor=dict.fromkeys(range(3), 0))
    plain.fit(np.c_[levels[:, 1:], X], y, weight)
    awkward = np.c_[levels, 0 * y + 7, 0 * y, X + 1e6 * (np.arange(12) == 0)]
    fitted = LogisticRegression(**settings, penalty_factor=dict.fromkeys(range(6), 0))
    with several_blocks():
        fitted.fit(awkward, y, weight)
    assert fitted.history_["dual"][-1] == pytest.approx(plain.history_["primal"][-1], rel=2e-7)


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize("name", [name for name in LINEAR if name != "LinearRegression"])
def test_standardize_is_a_fit_on_scaled_columns(name, layout):
    X, y = table(name)
    X, weight = np.c_[X * [1e-3, 1, 1e4, 1, 5], np.full(60, 0.1)], np.arange(60) % 3
    scaled = StandardScaler(with_mean=False).fit(X, sample_weight=weight).transform(X)
    factors = {"penalty_factor": [1, 2, 0.5, 1, 1, 1]}
    expected = response(make(name, **factors).fit(scaled, y, weight), scaled)
    fitted = make(name, standardize=True, **factors).fit(layout(X), y, weight)
    assert_allclose(response(fitted, X), expected, atol=5e-4)


@pytest.mark.parametrize("solver", ["a", "w", pytest.param("p", marks=pytest.mark.thorough)])
def test_factors_and_standardize_on_a_cluster(solver, client):
    X, y, weight = make_data("real")
    X, settings = X + 1e5, {"alpha": 0.05, "tol": 1e-9, "penalty_factor": FACTORS["zeros"]}
    scaler = StandardScaler().fit(X, sample_weight=weight)
    expected = Lasso(**settings).fit(scaler.transform(X), y, weight).coef_ / scaler.scale_
    with several_blocks():
        fitted = Lasso(**settings, standardize=True, solver=SOLVERS[solver])
        fitted.fit(da.from_array(X, (50, 4)), y, weight)
    assert_allclose(fitted.coef_, expected, atol=1e-3)


@pytest.mark.parametrize("solver", "gnqw")
def test_a_grid_begins_where_the_first_penalised_column_enters(solver):
    X, y, _ = make_data("real")
    settings = {"penalty_factor": FACTORS["zeros"], "standardize": True, "tol": 1e-10}
    top = LassoCV(alphas=2, eps=0.5, cv=2, solver=SOLVERS[solver], **settings).fit(X, y).alphas_[0]
    used = [np.count_nonzero(Lasso(top * f, **settings).fit(X, y).coef_) for f in (1.001, 0.999)]
    assert used == [3, 4]


def test_factors_go_by_name():
    X, y, _ = make_data("real", p=3)
    expected = Ridge(50, penalty_factor=[1, 0, 4]).fit(X, y).coef_
    for columns, factors in [
        (list("abc"), {"c": 4, "b": 0}),
        (list("abc"), pd.Series({"c": 4, "a": 1, "b": 0})),
        ([2, 0, 1], {1: 4, 0: 0}),
    ]:
        model = Ridge(50, penalty_factor=factors).fit(pd.DataFrame(X, columns=columns), y)
        assert_allclose(model.coef_, expected)


def test_all_factors_zero_is_no_penalty():
    X, y, _ = make_data("real")
    model = ElasticNet(penalty_factor=np.zeros(12)).fit(X, y)
    assert_allclose(model.coef_, ElasticNet(alpha=0).fit(X, y).coef_)
    assert np.isnan(model.dual_gap_)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Ridge(penalty_factor=[1, -1, 1]), "not negative, but is -1.0 for column 'b'"),
        (Ridge(penalty_factor={"c": np.nan}), "finite .* column 'c'"),
        (Ridge(penalty_factor=[1, 1]), "each of the 3 features"),
        (Ridge(penalty_factor={"z": 1}), r"names \['z'\]"),
        (Ridge(penalty_factor={"a": "high"}), "must hold numbers"),
        (Ridge(penalty_factor=[0, 0, 1]), "2 coefficients unpenalised, and the limit is 1"),
        (LinearSVC(loss="hinge", penalty_factor={"a": 0}), "0 for column 'a', but a loss with"),
        (Ridge(penalty_factor={"a": 0}, solver=CoCoA("dual")), "L2 term for every feature"),
        (Ridge(standardize=True, solver="parameter_server"), "one penalty for all features"),
    ],
)
def test_bad_factors_are_named(model, message, monkeypatch):
    monkeypatch.setattr("daskml_cocoa.estimators.linear.penalty_factor.MOST_UNPENALISED", 1)
    X, y, _ = make_data("binary", p=3)
    with pytest.raises(ValueError, match=message):
        model.fit(pd.DataFrame(X, columns=list("abc")), y)
