"""A new loss is one class, and gets a true certificate from every solver that accepts it."""

import math
import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
from scipy.optimize import minimize

from daskml_cocoa import Ridge
from daskml_cocoa.linear.auto import SOLVERS
from daskml_cocoa.linear.objectives import ElasticNetPenalty, Loss
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.solvers import CoCoA
from tests.linear.reference import make_data


@dataclass(frozen=True)
class Huber(Loss):
    """Its duals are bounded, which it does not even say."""

    smoothness = 1.0

    def value(self, y, margin):
        clipped = np.clip(y - margin, -1, 1)
        return clipped * (y - margin - clipped / 2)

    def dual(self, y, margin):
        return np.clip(y - margin, -1, 1)

    def curvature(self, y, margin):
        return 1.0 * (np.abs(y - margin) < 1)

    def dual_value(self, y, dual):
        return dual * (y - dual / 2)

    @staticmethod
    def dual_step(dual: float, y: float, margin: float, stiffness: float, _: float) -> float:
        return min(max(dual + (y - margin - dual) / (1.0 + stiffness), -1.0), 1.0)


@dataclass(frozen=True)
class RelativeHuber(Huber):
    """Its duals' bounds differ from row to row."""

    def value(self, y, margin):
        dual = self.dual(y, margin)
        return dual * (y - margin - dual / 2)

    def dual(self, y, margin):
        return np.clip(y - margin, -np.abs(y) / 9, np.abs(y) / 9)

    def curvature(self, y, margin):
        return 1.0 * (np.abs(y - margin) < np.abs(y) / 9)

    @staticmethod
    def dual_step(dual: float, y: float, margin: float, stiffness: float, _: float) -> float:
        free = dual + (y - margin - dual) / (1.0 + stiffness)
        return math.copysign(min(abs(free), abs(y) / 9), free)


X, y, _ = make_data("real")
y = y + 60.0 * (np.arange(len(y)) % 4 == 0)  # outliers on one side hold many duals at a bound
L1, L2 = 0.5, 1.0
ABLE = [name for name in SOLVERS if name not in ("gram", "cocoa")]
ABLE += [CoCoA(form, n_blocks) for form in ("primal", "dual") for n_blocks in (1, 3)]
each_case = pytest.mark.parametrize(
    ("loss", "solver"),
    [(loss, solver) for loss in (Huber(), RelativeHuber()) for solver in ABLE],
    ids=str,
)


def objective(loss, coef, intercept):
    return (
        loss.value(y, X @ coef + intercept).sum() + L1 * np.abs(coef).sum() + L2 * coef @ coef / 2
    )


@cache
def optimum(loss):
    """By SciPy, with each coefficient split into its positive and negative parts."""
    bounds = [(0, None)] * 24 + [(None, None)]

    def split(v):
        coef = v[:12] - v[12:24]
        return objective(loss, coef, v[24]) + L1 * (v[:24].sum() - np.abs(coef).sum())

    options = {"ftol": 1e-15, "gtol": 1e-10, "maxfun": 10**6}
    return minimize(split, np.zeros(25), bounds=bounds, jac="3-point", options=options).fun


def fit(loss, solver, **settings):
    class Regressor(Ridge):
        def _problem(self, data):
            return Problem(loss, (ElasticNetPenalty(L1, L2),), 1.0)

    return Regressor(solver=solver, **settings).fit(X, y)


@pytest.mark.grid
@each_case
@pytest.mark.filterwarnings("error")
def test_the_optimum_is_reached_and_no_bound_on_the_way_is_false(loss, solver):
    model = fit(loss, solver, tol=1e-6)
    assert objective(loss, model.coef_, model.intercept_) == pytest.approx(optimum(loss), rel=2e-6)
    assert model.history_["dual"].max() <= optimum(loss) * (1 + 1e-10)


@each_case
@pytest.mark.parametrize("rounds", [1, 2, 3])
def test_the_gap_of_a_fit_cut_short_holds(loss, solver, rounds):
    with warnings.catch_warnings(action="ignore"):
        model = fit(loss, solver, tol=0, max_iter=rounds)
    error = objective(loss, model.coef_, model.intercept_) - optimum(loss)
    assert error <= model.dual_gap_ + 1e-10 * optimum(loss)
