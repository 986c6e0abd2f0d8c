"""Every model by every solver that can take it: the optimum, and a true bound on the error."""

import warnings
from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

from daskml_cocoa.linear.objectives import ElasticNetPenalty, Logistic
from daskml_cocoa.linear.partition.columns import duals_at
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solvers.cocoa import rounding
from daskml_cocoa.linear.solvers.working_set.duals import projected_duals
from daskml_cocoa.solvers import CoCoA
from tests.linear.reference import make_data, objective, optimum, ours

pytestmark = pytest.mark.filterwarnings("error")

SOLVERS = {
    "g": "gram",
    "n": "newton",
    "q": "quasi_newton",
    "w": "working_set",
    "p": CoCoA(form="primal", n_blocks=3),
    "d": CoCoA(form="dual", n_blocks=3),
}
WEIGHTS = {0: 0.5, 1: 2.0}
# name: (estimator, parameters, target, the solvers that can)
MODELS = {
    "lasso": ("Lasso", {"alpha": 0.02}, "real", "gnqwp"),
    "lasso-positive": ("Lasso", {"alpha": 0.01, "positive": True}, "real", "gnqwp"),
    "lasso-targets": ("Lasso", {"alpha": 0.02}, "targets", "gnqwp"),
    "lasso-origin": ("Lasso", {"alpha": 0.02, "fit_intercept": False}, "real", "gnqwp"),
    "net": ("ElasticNet", {"alpha": 0.03}, "real", "gnqwpd"),
    "net-positive": ("ElasticNet", {"alpha": 0.03, "positive": True}, "targets", "gnqwpd"),
    "ridge": ("Ridge", {"alpha": 3.0}, "real", "gnqpd"),
    "ridge-alphas": ("Ridge", {"alpha": np.array([2.0, 30.0])}, "targets", "gnqpd"),
    "ridge-positive": ("Ridge", {"alpha": 3.0, "positive": True}, "real", "gnqwpd"),
    "svc": ("LinearSVC", {"C": 0.3, "class_weight": WEIGHTS}, "binary", "nqpd"),
    "svc-hinge": ("LinearSVC", {"loss": "hinge", "intercept_scaling": 3}, "binary", "nqd"),
    "svc-hinge-classes": ("LinearSVC", {"loss": "hinge", "C": 0.3}, "classes", "nqd"),
    "svc-classes": ("LinearSVC", {"C": 0.3, "class_weight": WEIGHTS}, "classes", "nqpd"),
    "svc-l1": ("LinearSVC", {"penalty": "l1", "C": 0.1}, "binary", "nqwp"),
    "svc-origin": ("LinearSVC", {"C": 0.3, "fit_intercept": False}, "binary", "nqpd"),
    "svr": ("LinearSVR", {"C": 0.3}, "real", "nqd"),
    "svr-epsilon": ("LinearSVR", {"epsilon": 0.3}, "real", "nqd"),
    "svr-squared": (
        "LinearSVR", {"epsilon": 0.3, "C": 0.2, "loss": "squared_epsilon_insensitive"},
        "real", "nqpd",
    ),
    "logistic": ("LogisticRegression", {"class_weight": WEIGHTS}, "binary", "nqpd"),
    "logistic-l1": ("LogisticRegression", {"l1_ratio": 1.0, "C": 0.3}, "binary", "nqwp"),
    "logistic-net": ("LogisticRegression", {"l1_ratio": 0.5}, "binary", "nqwpd"),
    "softmax": ("LogisticRegression", {"class_weight": WEIGHTS}, "classes", "nqpd"),
    "softmax-l1": ("LogisticRegression", {"l1_ratio": 1.0, "C": 0.3}, "classes", "nqwp"),
    "softmax-net": ("LogisticRegression", {"l1_ratio": 0.5}, "classes", "nqwpd"),
}  # fmt: skip
ABLE = [(model, solver) for model, (*_, able) in MODELS.items() for solver in able]
UNABLE = [(m, s) for m, (*_, able) in MODELS.items() for s in SOLVERS if s not in able]


@cache
def case(model):
    name, parameters, kind, _ = MODELS[model]
    X, y, weight = make_data(kind)
    reference = optimum(name, parameters, X, y, weight)
    return X, y, weight, reference, objective(reference, X, y, weight)


def fit(model, solver, layout=np.asarray, **settings):
    X, y, weight, *_ = case(model)
    estimator = ours(*MODELS[model][:2]).set_params(solver=solver, **settings)
    return estimator.fit(layout(X), y, sample_weight=weight)


def check_bounds(model, fitted):
    X, y, weight, _, best = case(model)
    reached = objective(fitted, X, y, weight)
    assert fitted.history_["primal"][-1] == pytest.approx(reached, rel=1e-9)
    assert reached - best <= fitted.dual_gap_ + 1e-11 * best
    assert fitted.history_["dual"].max() <= best * (1 + 1e-11)
    return reached


@pytest.mark.grid
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize(("model", "solver"), ABLE)
def test_the_optimum_is_reached_and_certified(model, solver, layout):
    fitted = fit(model, SOLVERS[solver], layout, tol=1e-6, max_iter=3000)
    reference = case(model)[3]
    assert fitted.dual_gap_ <= 1e-6 * check_bounds(model, fitted)
    assert np.shape(fitted.coef_) == np.shape(reference.coef_)
    assert np.shape(fitted.intercept_) == np.shape(reference.intercept_)
    np.testing.assert_allclose(fitted.coef_, reference.coef_, atol=0.02)
    assert {len(column) for column in fitted.history_.values()} == set(np.ravel(fitted.n_iter_))


@pytest.mark.parametrize(("model", "solver"), [pair for pair in ABLE if pair[1] != "g"])
def test_a_fit_cut_short_warns_and_its_gap_still_holds(model, solver):
    with pytest.warns(ConvergenceWarning, match="duality gap of"):
        fitted = fit(model, SOLVERS[solver], tol=1e-12, max_iter=1)
    check_bounds(model, fitted)


@pytest.mark.grid
@pytest.mark.parametrize(("model", "solver"), [pair for pair in ABLE if pair[1] != "g"])
def test_a_fit_cut_short_returns_its_best_model(model, solver):
    """Weak penalties on nearly equal columns make damped and smoothed steps overshoot."""
    X, y, weight, *_ = case(model)
    X = 30 * (X + 2 * X[:, :1])
    estimator = ours(*MODELS[model][:2]).set_params(solver=SOLVERS[solver], tol=0, max_iter=9)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        objectives = estimator.fit(X, y, weight).history_["primal"]
    assert (np.diff(objectives) <= 1e-12 * objectives[1:]).all()
    assert objective(estimator, X, y, weight) == pytest.approx(objectives.min(), rel=1e-9)


@pytest.mark.grid
@pytest.mark.parametrize(("model", "solver"), [pair for pair in ABLE if pair[1] in "pd"])
def test_the_published_algorithm_converges_too(model, solver):
    published = CoCoA(**SOLVERS[solver].get_params() | {"damping": None, "n_blocks": 2})
    check_bounds(model, fit(model, published, tol=1e-3, max_iter=3000))


@pytest.mark.grid
@pytest.mark.parametrize(("model", "solver"), [pair for pair in ABLE if pair[1] != "g"])
def test_a_warm_start_from_the_optimum_is_no_slower(model, solver):
    X, y, weight, *_ = case(model)
    cold = fit(model, SOLVERS[solver]).n_iter_
    warm = fit(model, "auto", tol=1e-10).set_params(solver=SOLVERS[solver], tol=1e-4)
    warm.set_params(warm_start=True).fit(X, y, sample_weight=weight)
    check_bounds(model, warm)
    has_kink = "hinge" in model or model in ("svr", "svr-epsilon")  # its duals must be found again
    assert warm.n_iter_ <= (2 * cold if has_kink else 1)


@pytest.mark.grid
@pytest.mark.parametrize("tol", [1e-3, 1e-9])
@pytest.mark.parametrize("model", [model for model, solver in ABLE if solver == "d"])
def test_the_gap_holds_when_vectors_travel_as_float32(model, tol, monkeypatch):
    monkeypatch.setattr(rounding, "LONG", 0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        check_bounds(model, fit(model, SOLVERS["d"], tol=tol, max_iter=120))


@pytest.mark.parametrize("solver", ["working_set", "strads", SOLVERS["p"]], ids=str)
def test_a_target_far_from_zero_is_certified_by_columns(solver):
    X, y, weight, _, best = case("lasso")
    model = ours(*MODELS["lasso"][:2]).set_params(solver=solver, tol=1e-7)
    assert model.fit(X, y + 1e6, weight).history_["dual"].max() == pytest.approx(best, rel=1e-7)


@pytest.mark.parametrize("model", ["logistic-l1", "softmax-l1"])
@pytest.mark.parametrize("solver", ["working_set", "strads", SOLVERS["p"]], ids=str)
def test_features_far_from_zero_do_not_inflate_the_bound_by_columns(model, solver):
    X, y, weight, _, best = case(model)
    estimator = ours(*MODELS[model][:2]).set_params(solver=solver, tol=1e-7, max_iter=40)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        bound = estimator.fit(X + 1e7, y, weight).history_["dual"].max()
    assert 0.9 * best < bound <= best * (1 + 1e-7)


@pytest.mark.parametrize("solver", ["working_set", SOLVERS["p"]], ids=str)
@pytest.mark.parametrize("n_rows", [31, 50, 77])
def test_a_constant_target_is_certified_by_columns(solver, n_rows):
    X, _, weight = make_data("real", n=n_rows)
    model = ours("Lasso", {"solver": solver}).fit(X, np.full(n_rows, 0.1), weight)
    assert (model.intercept_, model.n_iter_) == (0.1, 1)


@pytest.mark.parametrize(("model", "solver"), UNABLE)
def test_a_solver_that_cannot_lists_those_that_can(model, solver):
    with pytest.raises(ValueError, match=r"cannot fit this model: .* These can: 'auto', 'cocoa'"):
        fit(model, SOLVERS[solver])


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_projected_duals_give_a_tighter_bound_than_shrunk_ones(fit_intercept):
    X, y, weight = make_data("binary", 60, 40)
    parameters = {"C": 3, "l1_ratio": 1, "fit_intercept": fit_intercept}
    expected = optimum("LogisticRegression", parameters, X, y, weight)
    best = objective(expected, X, y, weight)
    problem = Problem(
        Logistic(), (ElasticNetPenalty(1.0),), 3.0, float(fit_intercept), classes=(1,)
    )
    rng, rows = np.random.default_rng(0), problem.rows(y, weight)
    margins = expected.decision_function(X)[None] + 1e-3 * rng.standard_normal(60)
    duals = duals_at(problem, rows, margins)
    correlations = (rows.cost * duals) @ X
    (shrunk,) = problem.bound(rows, duals, problem.feasibility(correlations))
    _, (projected,) = projected_duals(problem, rows, X.T.copy(), margins, correlations, rng)
    assert 0 < best - projected < (best - shrunk) / 2
