"""Nearly collinear and nearly constant columns are fitted as their well-behaved twins are."""

import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone

import daskml_cocoa as ours
from daskml_cocoa.solvers import CoCoA

pytestmark = pytest.mark.filterwarnings("error")

N = 2000
rng = np.random.default_rng(0)
x, noise, u = rng.normal(size=N), rng.normal(size=N), rng.exponential(1, N)
year, start = rng.integers(2015, 2025, N) * 1.0, np.round(1.7e9 + rng.uniform(0, 3e8, N))
TIMES = np.c_[start, start + u]
DURATIONS = np.c_[(start - 1.8e9) / 1e8, TIMES[:, 1] - start]  # the same span
LAYOUTS = pytest.mark.parametrize("layout", [np.asarray, sp.csr_array], ids=["dense", "sparse"])


def objective(model):
    return model.history_["primal"][-1]


def powers(values):
    return np.c_[x, values[:, None] ** [1, 2, 3, 4]]


@LAYOUTS
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("parameters", [{"penalty_factor": [1, 0, 0, 0, 0]}, {"C": np.inf}])
def test_powers_of_years_give_the_model_of_centred_years(parameters, classes, layout):
    y = np.digitize(np.cos(year - 2020) + x + 2 * noise, [0, 2][: classes - 1])
    raw = ours.LogisticRegression(**parameters).fit(layout(powers(year)), y)
    centred = ours.LogisticRegression(**parameters, tol=1e-8).fit(powers(year - 2020), y)
    assert objective(raw) == pytest.approx(objective(centred), rel=1e-4)
    assert not objective(raw) - objective(centred) > raw.dual_gap_
    assert np.max(raw.n_iter_) < 40
    expected = centred.predict_proba(powers(year - 2020))
    np.testing.assert_allclose(raw.predict_proba(powers(year)), expected, atol=0.02)


@LAYOUTS
@pytest.mark.parametrize(
    "model",
    [
        ours.LinearRegression(),
        ours.LinearRegression(fit_intercept=False),
        ours.LinearRegression(solver="quasi_newton"),
        ours.Lasso(1e-3),
        ours.Ridge(),
        ours.RidgeCV(cv=3),
        ours.RidgeCV([1e-2, 1e5]),
        ours.LassoCV(alphas=[1.0, 1e-3], cv=3),
    ],
    ids=repr,
)
def test_the_difference_of_two_timestamps_is_found(model, layout):
    best = ours.LinearRegression().fit(DURATIONS, u + x).score(DURATIONS, u + x)
    assert best > 0.45
    fitted = clone(model).fit(layout(TIMES), u + x)
    assert fitted.score(TIMES, u + x) == pytest.approx(best, abs=2e-3)


@pytest.mark.parametrize("kind", [ours.PoissonRegressor, ours.GammaRegressor])
def test_an_unpenalised_glm_finds_it_too(kind):
    y = np.exp(0.3 * u + 0.3 * noise)
    expected = kind(alpha=0).fit(DURATIONS, y).predict(DURATIONS)
    np.testing.assert_allclose(kind(alpha=0).fit(TIMES, y).predict(TIMES), expected, rtol=1e-3)


def test_a_search_scores_its_folds_rightly():
    search = ours.LassoCV(alphas=[1e-4], cv=3)
    expected = clone(search).fit(DURATIONS, u + x).mse_path_
    np.testing.assert_allclose(search.fit(TIMES, u + x).mse_path_, expected, rtol=1e-3)


@LAYOUTS
def test_leave_one_out_errors_see_the_difference(layout):
    search = ours.RidgeCV([1e-6], store_cv_results=True)
    expected = clone(search).fit(DURATIONS, u + x).cv_results_
    np.testing.assert_allclose(search.fit(layout(TIMES), u + x).cv_results_, expected, atol=1e-4)


def test_leave_one_out_errors_of_few_rows_are_refused_if_rounding_spoils_them():
    X = np.c_[start[:20], np.random.default_rng(1).normal(size=(20, 30))]
    with pytest.raises(ValueError, match="standardize=True"):
        ours.RidgeCV().fit(X, x[:20])
    assert ours.RidgeCV(standardize=True).fit(X, X[:, 1]).score(X, X[:, 1]) > 0.9


def test_a_path_has_true_gaps():
    alphas, y = np.array([0.1, 1e-3]), u + x
    _, coefs, gaps = ours.Lasso.path(TIMES, y, alphas=alphas, fit_intercept=True)
    slope = np.cov(u, y, bias=True)[0, 1] - 2 * alphas  # both coefficients are penalised
    np.testing.assert_allclose(coefs[1], slope / u.var(), atol=0.01)
    assert (gaps < 1e-4).all()


def test_blocks_on_workers_give_the_same_model(client):
    lazy = da.from_array(TIMES, chunks=(500, 2))
    for solver in CoCoA("dual", 4), CoCoA("primal", 2):
        model = ours.Ridge(solver=solver, max_iter=3)
        with pytest.warns(match="duality gap"):
            model.fit(lazy, u + x)
        assert model.n_blocks_ > 1
        assert objective(model) - model.dual_gap_ <= objective(ours.Ridge().fit(TIMES, u + x))
    model = ours.Lasso(1e-3).fit(lazy, u + x)
    np.testing.assert_allclose(model.coef_, [-1, 1], atol=0.05)


def test_digits_that_are_not_there_are_refused_by_name():
    table = pd.DataFrame({"x": x, "sent": 1e15 * noise, "seen": 1e15 * noise + u})
    for model in ours.LinearRegression(), ours.Ridge(penalty_factor={"sent": 0, "seen": 0}):
        with pytest.raises(ValueError, match="cause is column 'sent', 'seen'"):
            model.fit(table, u + x)


def test_so_are_relations_among_too_many_columns_to_factorise():
    wide = sp.hstack([sp.random_array((N, 4300), density=3e-4, rng=0), TIMES], "csr")
    with pytest.raises(ValueError, match="cause is column 4300, 4301"):
        ours.LinearRegression(fit_intercept=False).fit(sp.vstack([wide] * 3), np.tile(u + x, 3))


@LAYOUTS
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("rows", [5, 300])
def test_collinear_columns_get_the_shortest_solution(rows, dtype, layout):
    a, b = x[:rows].astype(dtype), u[:rows].astype(dtype)
    X = np.c_[np.eye(4, dtype=dtype)[np.arange(rows) % 4], a, a, b, a + b, 0 * a]
    y = X[:, 0] + a + noise[:rows]
    centred = X - X.mean(axis=0, dtype=float)
    expected = np.linalg.pinv(centred, rcond=1e-6) @ (y - y.mean())
    np.testing.assert_allclose(ours.LinearRegression().fit(layout(X), y).coef_, expected, atol=1e-5)


@pytest.mark.parametrize("solver", ["auto", "newton", "working_set"])
def test_unpenalised_levels_beside_an_intercept_are_ordinary(solver):
    levels = np.eye(10)[(year - 2015).astype(int)]
    y, model = x + np.cos(year) + noise, ours.Lasso(0.01, solver=solver)
    every = clone(model).set_params(penalty_factor=[1] + [0] * 10).fit(np.c_[x, levels], y)
    model.set_params(penalty_factor=[1] + [0] * 9).fit(np.c_[x, levels[:, 1:]], y)
    assert objective(every) == pytest.approx(objective(model), rel=1e-4)
    assert "refinement" not in every.solver_info_["stages"]


@LAYOUTS
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "model",
    [
        ours.LinearRegression(),
        ours.LinearRegression(positive=True),
        ours.Ridge(standardize=True),
        ours.Lasso(1e-4, standardize=True),
        ours.Ridge(penalty_factor=[1, 0]),
        ours.PoissonRegressor(alpha=0),
        ours.PoissonRegressor(alpha=1e-3, standardize=True),
    ],
    ids=repr,
)
def test_a_column_that_only_rounding_varies_is_constant(model, dtype, layout):
    net, y = (1 + 100 * u).astype(dtype), np.exp(0.3 * x + 0.1 * noise)
    X = np.c_[x.astype(dtype), net * dtype(0.2) / net]
    assert np.ptp(X[:, 1]) > 0
    # A gap covers the noise in an unpenalised column too, so it may be just over `tol`.
    with warnings.catch_warnings(action="ignore" if model.penalty_factor else "error"):
        fitted = clone(model).fit(layout(X), y)
    np.testing.assert_allclose(fitted.predict([[1, 0.21]]), fitted.predict([[1, 0.2]]), rtol=1e-5)
    assert fitted.predict([[1, 0.21]]) == pytest.approx(np.exp(0.3), rel=0.05)


@pytest.mark.parametrize(
    ("model", "origin"),
    [
        (ours.LinearRegression(), 0),
        (ours.LinearRegression(), 1.7e9),
        (ours.Ridge(standardize=True), 1.7e9),
    ],
    ids=repr,
)
def test_each_column_of_a_table_has_the_rounding_of_its_own_type(model, origin):
    net = (1 + 100 * u).astype(np.float32)
    X = pd.DataFrame({"when": origin + x, "rate": net * np.float32(0.2) / net})
    assert np.ptp(X.rate) > 0
    fitted = clone(model).fit(X, 0.3 * x + 0.1 * noise)
    rows = pd.DataFrame({"when": origin + 1, "rate": [0.2, 0.21]})
    np.testing.assert_allclose(fitted.predict(rows), 0.3, atol=0.01)


def test_a_float32_column_does_not_hide_a_weak_effect_of_a_float64_one():
    X, y = pd.DataFrame({"when": 1.7e9 + x, "u": u.astype(np.float32)}), 0.05 * x + u + noise
    expected = np.linalg.lstsq(np.c_[x, u, np.ones(N)], y)[0][:2]
    np.testing.assert_allclose(ours.LinearRegression().fit(X, y).coef_, expected, rtol=1e-4)


@pytest.mark.parametrize(("dtype", "origin"), [(np.float64, 4e14), (np.float32, 5e6)])
def test_rounding_noise_is_not_fitted_along_with_a_faint_signal(dtype, origin):
    net = (1 + 100 * u).astype(dtype)
    rate = net * dtype(0.2) / net * dtype(0.7) / dtype(0.7) * net / net
    X = np.c_[rate, (origin + x).astype(dtype)]
    model = ours.LinearRegression().fit(X, 0.3 * x + 0.5 * noise)
    np.testing.assert_allclose(model.coef_, [0, 0.3], atol=0.05)


def test_standard_errors_of_powers_of_years_ask_for_centring():
    X, y = powers(year)[:, :4], x + noise
    with pytest.raises(ValueError, match="centre that feature"):
        ours.LinearRegression().fit(X, y).coef_table(X, y)
    X = powers(year - 2020)[:, :4]
    table = ours.LinearRegression().fit(X, y).coef_table(X, y)
    assert table.se["x0"] == pytest.approx(N**-0.5, rel=0.1)


def populations():
    """Rates and head counts in one table, each of which changes little from year to year."""
    rng = np.random.default_rng(0)
    growth = rng.normal(0.01, 0.01, (600, 1)) + rng.normal(0, 1e-4, (600, 12)).cumsum(axis=1)
    return 10 ** rng.uniform(-2, 10, (600, 1)) * np.exp(growth.cumsum(axis=1))


@LAYOUTS
@pytest.mark.parametrize("blur", [0, 1], ids=["separable", "overlapping"])
@pytest.mark.parametrize(
    ("model", "cuts"),
    [
        (ours.LogisticRegression(), [3]),
        (ours.LogisticRegression(l1_ratio=1), [3]),
        (ours.LogisticRegression(), [1, 10]),
        (ours.LinearSVC(), [3]),
    ],
    ids=repr,
)
def test_huge_rows_far_from_the_boundary_change_nothing(model, cuts, blur, layout):
    X = populations()
    y, small = np.digitize(X[:, 5] * np.exp(blur * noise[:600]), cuts), X[:, 5] < 1e4
    expected = clone(model).set_params(tol=1e-9).fit(X[small], y[small])
    assert expected.score(X[~small], y[~small]) == 1
    fitted = clone(model).fit(layout(X), y)
    assert objective(fitted) == pytest.approx(objective(expected), rel=fitted.tol)
    assert objective(fitted) - fitted.dual_gap_ <= objective(expected) * (1 + 1e-12)


def test_huge_rows_on_workers_change_nothing_either(client):
    X = populations()
    y, small = X[:, 5] * np.exp(noise[:600]) > 3, X[:, 5] < 1e4
    fitted = ours.LogisticRegression().fit(da.from_array(X, chunks=(200, -1)), y)
    assert fitted.solver_ == "refinement"
    expected = ours.LogisticRegression().fit(X[small], y[small])
    assert objective(fitted) == pytest.approx(objective(expected), rel=2e-4)


@pytest.mark.parametrize("degree", [20, 24, 30])
def test_a_polynomial_with_more_terms_than_digits_is_fitted(degree):
    at = np.linspace(0, 1, 100)
    X, curve = np.vander(at, degree + 1), np.sin(6 * at)
    for seed in range(8):
        y = curve + 0.1 * np.random.default_rng(seed).normal(size=100)
        theirs = X @ np.linalg.lstsq(X, y)[0]
        found = ours.LinearRegression().fit(X, y).predict(X)
        assert np.mean((found - y) ** 2) < 1.05 * np.mean((theirs - y) ** 2)
