"""Tables as they come: one-hot levels beside raw numbers of any scale, weights in any unit."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit

from daskml_cocoa import ElasticNet, LinearSVC, LogisticRegression, Ridge
from daskml_cocoa.solvers import CoCoA
from tests.linear.reference import objective

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

# Each model for weights in this unit, which leaves its optimum where it is.
MODELS = {
    "logistic": lambda unit: LogisticRegression(C=1 / unit),
    "logistic-l1": lambda unit: LogisticRegression(C=1 / unit, l1_ratio=1),
    "svc": lambda unit: LinearSVC(C=1 / unit),
    "ridge": lambda unit: Ridge(unit),
    "net": lambda unit: ElasticNet(0.003),
}


def table(seed, n_rows, level_counts, exponents):
    rng = np.random.default_rng(seed)
    levels = [(count * rng.random(n_rows) ** 2).astype(int) for count in level_counts]
    raw = rng.standard_normal((n_rows, len(exponents))) + rng.standard_normal((n_rows, 1)) + 2
    signal = (raw - 2) @ rng.normal(0, 0.5, len(exponents)) + rng.logistic(size=n_rows)
    for count, codes in zip(level_counts, levels, strict=True):
        signal += rng.standard_normal(count)[codes]
    one_hot = [sp.eye_array(n, format="csr")[c] for n, c in zip(level_counts, levels, strict=True)]
    X = sp.hstack([*one_hot, sp.csr_array(raw * 10.0 ** np.array(exponents))], "csr")
    return X, (signal > np.quantile(signal, 0.7)).astype(int), rng.integers(1, 4, n_rows) * 1.0


def optimum(name, X, y, weight):
    """By SciPy, on columns of unit norm, with coefficients split into two signs' parts."""
    A = sp.hstack([X, np.ones((len(y), 1))], "csr")
    norms, penalised = np.sqrt(weight @ A.power(2) + 1), np.ones(A.shape[1])
    penalised[-1] = name == "svc"
    strength = {"logistic-l1": (1, 0), "ridge": (0, 2), "net": (0.0015 * weight.sum(),) * 2}
    l1, l2 = np.multiply.outer(strength.get(name, (0, 1)), penalised)

    def loss_and_slope(margin):
        if name == "svc":
            short = np.maximum(1 - (2 * y - 1) * margin, 0)
            return short**2, -2 * (2 * y - 1) * short
        if name.startswith("logistic"):
            return np.logaddexp(0, margin) - y * margin, expit(margin) - y
        return np.multiply(2 if name == "ridge" else 1, ((margin - y) ** 2 / 2, margin - y))

    def value_and_gradient(parts):
        positive, negative = parts.reshape(2, -1) / norms
        coef = positive - negative
        loss, slope = loss_and_slope(A @ coef)
        smooth = (weight * slope) @ A + l2 * coef
        value = weight @ loss + l1 @ (positive + negative) + l2 @ coef**2 / 2
        return value, (np.array([l1 + smooth, l1 - smooth]) / norms).ravel()

    start, options = np.zeros(2 * len(norms)), {"ftol": 1e-14, "gtol": 1e-9}
    bounds = [(0, None)] * len(start)
    best = minimize(value_and_gradient, start, jac=True, bounds=bounds, options=options).fun
    return best / weight.sum() if name == "net" else best


def check(name, solver, within, X, y, weight, unit):
    model = MODELS[name](unit).set_params(solver=solver).fit(X, y, unit * weight)
    scale = unit if name == "ridge" else 1
    error = objective(model, X, y, unit * weight) / scale - (best := optimum(name, X, y, weight))
    assert -1e-6 * best <= error <= within * best
    assert error <= model.dual_gap_ / scale + 1e-9 * best
    return model


@pytest.mark.grid
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("solver", "within"), [("auto", 1e-4), (1, 1e-3), (4, 1e-3)])
@settings(max_examples=3)
@given(
    seed=st.integers(0, 99),
    level_counts=st.lists(st.integers(3, 40), min_size=1, max_size=3),
    exponents=st.lists(st.sampled_from([6, -3, 3, 0]), min_size=1, max_size=3),
    unit=st.sampled_from([1e-4, 1e5, 1.0]),
)
def test_the_optimum_is_reached(name, solver, within, seed, level_counts, exponents, unit):
    solver = solver if solver == "auto" else CoCoA(n_blocks=solver)
    check(name, solver, within, *table(seed, 400, level_counts, exponents), unit)


@pytest.mark.parametrize("name", ["logistic", "svc"])
def test_the_default_on_a_table_too_wide_for_newtons_method(name):
    model = check(name, "auto", 1e-4, *table(0, 3000, [12, 100, 2000], [3, 3, 0]), unit=1.0)
    assert (model.solver_, model.n_blocks_) == ("quasi_newton", 1)
