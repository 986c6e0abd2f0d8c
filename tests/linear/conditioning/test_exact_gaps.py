"""`dual_gap_` against 100-digit arithmetic, for every solver, up to a condition number of 1e16."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

import daskml_cocoa as ours
from daskml_cocoa.solvers import CoCoA
from tests.linear.conditioning import exact

N = 40
SOLVERS = {
    **{name: name for name in ("auto", "gram", "newton", "quasi_newton", "working_set", "strads")},
    **{name: name for name in ("shotgun", "parameter_server")},
    "primal": CoCoA(form="primal", n_blocks=2),
    "dual": CoCoA(form="dual", n_blocks=2),
}
LOSSES = {
    "lasso": exact.squares,
    "net": exact.squares,
    "ridge": exact.squares,
    "logistic": exact.logistic,
    "poisson": exact.poisson,
    "svc": exact.squared_hinge,
    "gamma": exact.gamma,
}
KINKED = "hinge", "insensitive"


def columns(kind, condition, rng):
    """Three columns, and a signal of which half lies in their weakest direction."""
    x, t, u = rng.normal(size=(3, N))
    far = condition ** (1 / 2) + t
    X = {
        "large twins": [x, condition * t, condition * t + u],
        "small difference": [x, t, t + u / condition],
        "far from zero": [x, t, condition + u],
        "powers": [x, far, far**2],
    }[kind]
    return np.column_stack(X), x + (t**2 - 1 if kind == "powers" else u)


def whitened_model_and_objective(name, X, y, strength, factors):
    factors = [max(each, 2**-10 * (name in KINKED)) for each in factors]  # a kink needs a penalty
    problem = X, 1 / strength, np.append(factors, name in KINKED)
    ones, own = (
        np.ones(N),
        {"C": 1 / strength, "penalty_factor": factors if min(factors) < 1 else None},
    )
    if name == "hinge":
        lines = [(np.where(y > 0, -1.0, 1.0), ones)]
        return ours.LinearSVC(loss="hinge", **own), y > 0, exact.Kinked(lines, *problem)
    if name == "insensitive":
        lines = [(side * ones, -side * exact.exactly(y) - 0.25) for side in (-1, 1)]
        return ours.LinearSVR(epsilon=0.25, **own), y, exact.Kinked(lines, *problem)
    y = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    return ours.LogisticRegression(**own), y, exact.Softmax(y, *problem)


def model_and_objective(name, X, signal, strength, factors, rng):
    y = signal + rng.normal(size=N)
    if name not in LOSSES:
        return whitened_model_and_objective(name, X, y + 2 * rng.normal(size=N), strength, factors)
    if name in ("logistic", "svc"):
        y = 1.0 * (signal + 2 * rng.logistic(size=N) > 0)
    elif name == "poisson":
        y = 1.0 * rng.poisson(np.exp(0.4 * signal))
    elif name == "gamma":
        y = rng.gamma(2, np.exp(0.4 * signal))
    estimator, cost, l1, l2 = {
        "lasso": (ours.Lasso(strength), 1 / N, strength, 0),
        "net": (ours.ElasticNet(strength), 1 / N, strength / 2, strength / 2),
        "ridge": (ours.Ridge(strength), 2, 0, 2 * strength),
        "logistic": (ours.LogisticRegression(C=1 / strength), 1 / strength, 0, 1),
        "poisson": (ours.PoissonRegressor(alpha=strength), 1 / N, 0, strength),
        "gamma": (ours.GammaRegressor(alpha=strength), 1 / N, 0, strength),
        "svc": (ours.LinearSVC(C=1 / strength), 1 / strength, 0, 1),
    }[name]
    if 0 in factors:
        estimator.set_params(penalty_factor=factors)
    factors = np.append(factors, name == "svc")
    return estimator, y, exact.Objective(LOSSES[name], X, y, cost, l1 * factors, l2 * factors)


def check(solver, name, kind, digits, strength, factors, dtype, layout, seed):
    rng = np.random.default_rng(seed)
    X, signal = columns(kind, 10.0**digits, rng)
    X = X.astype(dtype)
    model, y, objective = model_and_objective(name, X, signal, strength, factors, rng)
    if solver != "auto":
        model.set_params(solver=SOLVERS[solver], max_iter=30)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model.fit(layout(X), y)
    except ValueError as error:
        unable = solver != "auto" and "cannot fit this model" in str(error)
        beyond = digits > -np.log10(np.finfo(dtype).eps) - 3 and "is column" in str(error)
        # Columns of 1e16 that have become equal are refused here too, though not by name.
        beyond |= name == "gamma" and digits == 16 and "Rounding error" in str(error)
        unrefined = name in KINKED and "is column" in str(error)
        if unable or beyond or unrefined:
            return None
        raise
    assert {each.category for each in caught} <= {ConvergenceWarning}
    reached, best = objective.of(model), objective.optimum()
    assert name in LOSSES or best <= reached * (1 + 1e-9)  # or SciPy's is no optimum
    # 1 / N and 1 / strength are rounded, here and in the model, though not alike.
    assert reached - best <= model.dual_gap_ + 4e-16 * reached
    assert model.history_["dual"].max() <= best * (1 + 1e-15) + abs(
        model.history_["primal"][-1] - reached
    )
    if not caught:
        assert model.dual_gap_ <= 1.1 * model.tol * reached
    if solver == "auto":
        assert model.dual_gap_ <= 0.0101 * reached
    return model


CASES = {
    "name": st.sampled_from(["lasso", "net", "ridge", "logistic", "poisson", "svc"]),
    "kind": st.sampled_from(["large twins", "small difference", "far from zero", "powers"]),
    "digits": st.sampled_from([8, 16, 12, 14, 10, 15, 6, 13, 9, 4, 11, 7, 0]),
    "strength": st.sampled_from([1e-3, 1.0, 1e-9, 1e-18]),
    "factors": st.sampled_from([[1, 1, 1], [1, 0, 0], [1, 1, 1], [1, 1, 0]]),
    "dtype": st.sampled_from([np.float64, np.float64, np.float32]),
    "layout": st.sampled_from([np.asarray, sp.csr_array]),
    "seed": st.integers(0, 1000),
}


@pytest.mark.parametrize("solver", SOLVERS)
@settings(max_examples=10, derandomize=True, deadline=None)
@given(**CASES)
def test_the_gap_bounds_the_true_error(solver, **case):
    check(solver, **case)


def test_a_softmax_is_returned_as_it_was_certified():
    assert check("auto", "softmax", "far from zero", 12, 1e-18, [1, 0, 0], float, np.asarray, 323)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["gamma", "softmax", *KINKED])
@settings(max_examples=15, derandomize=True, deadline=None)
@given(**{key: each for key, each in CASES.items() if key != "name"})
def test_so_it_does_for_the_other_losses(name, **case):
    check("auto", name, **case)


@pytest.mark.parametrize("digits", [6, 7, 8])
def test_large_columns_give_a_softmax_no_curvature_along_all_classes(digits):
    model = check("auto", "softmax", "large twins", digits, 1e-3, [1, 1, 1], float, np.asarray, 622)
    assert model.solver_ == "refinement" or digits == 6  # which Newton's method can just finish


@pytest.mark.thorough
@pytest.mark.parametrize("solver", SOLVERS)
@settings(max_examples=80, derandomize=True, deadline=None)
@given(**CASES)
def test_the_gap_bounds_the_true_error_on_many_problems(solver, **case):
    check(solver, **case)
