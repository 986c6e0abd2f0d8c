"""`dual_coef_` proves a LinearSVC's gap by itself, whichever solver ran last."""

import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC

from daskml_cocoa import LinearSVC, load_model
from daskml_cocoa.linear.plan import Plan, Reserve, Stage, StallRule
from daskml_cocoa.linear.solvers.interior_point.solver import InteriorPoint
from daskml_cocoa.linear.solvers.quasi_newton.solver import QuasiNewton
from daskml_cocoa.solvers import CoCoA
from tests.disturbance import with_reserve
from tests.linear.reference import make_data, objective

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
CRAWLING = CoCoA("dual", 3, sigma=1e4)
SOLVERS = {
    "cocoa": CoCoA("dual", 3),
    "newton": "newton",
    "quasi_newton": Plan((Stage(CRAWLING, StallRule(2, 0.5)), Stage(QuasiNewton()))),
    "interior_point": with_reserve(CRAWLING, 2),
}


def check(model, X, y, weight):
    """The dual objective, from its definition."""
    signs = np.where(y[:, None] == model.classes_[-len(model.coef_) :], 1, -1)
    duals = np.asarray(model.dual_coef_).reshape(signs.shape)
    alpha, cost = signs * duals, model.C * weight[:, None]
    assert (alpha >= 0).all()
    assert not alpha[weight == 0].any()
    dual = alpha.sum() - ((duals.T @ np.column_stack([X, np.ones(len(X))])) ** 2).sum() / 2
    if model.loss == "hinge":
        assert (alpha <= cost * (1 + 1e-12)).all()
    else:
        dual -= (alpha**2 / (4 * np.where(cost > 0, cost, 1))).sum()
    primal = objective(model, X, y, weight)
    assert -1e-12 <= 1 - dual / primal <= model.tol * (1 + 1e-6)


@pytest.mark.parametrize("kind", ["binary", "classes"])
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("last", SOLVERS)
def test_the_duals_close_the_gap(last, loss, kind):
    X, y, weight = make_data(kind)
    model = LinearSVC(loss=loss, C=0.1, solver=SOLVERS[last], keep_duals=True).fit(X, y, weight)
    assert model.solver_ == last
    assert model.dual_coef_.shape == model.decision_function(X).shape
    check(model, X, y, weight)


@pytest.mark.parametrize("solver", [CoCoA("primal", 2), "parameter_server"], ids=str)
def test_a_solver_with_no_duals_of_its_own(solver):
    X, y, weight = make_data("binary")
    model = LinearSVC(C=0.1, solver=solver, keep_duals=True).fit(sp.csr_array(X), y, weight)
    check(model, X, y, weight)


def test_a_reserve_that_declines_leaves_the_last_stages_duals():
    calls = []

    class Declining(InteriorPoint):
        def iterate(self, run, shards, state):
            calls.append(state)
            return iter(())

    X, y, _ = make_data("binary")
    stages = (Stage(CRAWLING, StallRule(2, 0.5)),)
    with pytest.warns(ConvergenceWarning):
        alone, backed = (
            LinearSVC(loss="hinge", solver=Plan(stages, reserve), keep_duals=True).fit(X, y)
            for reserve in (None, Reserve(Declining(), StallRule(100, 0.25)))
        )
    assert calls
    np.testing.assert_array_equal(backed.dual_coef_, alone.dual_coef_)


def test_duals_from_the_span_of_the_rows():
    X, y = np.random.default_rng(0).standard_normal((30, 400)), np.arange(30) % 2
    model = LinearSVC(loss="hinge", keep_duals=True).fit(X, y)
    assert model.solver_ == "newton"
    check(model, X, y, np.ones(30))


def test_they_are_libsvms():
    """Mirrored rows make the intercept zero, which is all that sets the two problems apart."""
    half = np.random.default_rng(0).standard_normal((15, 20))
    X, y = np.vstack([half, -half]), np.repeat([1, 0], 15)
    theirs, expected = SVC(kernel="linear", C=0.05, tol=1e-10).fit(X, y), np.zeros(30)
    expected[theirs.support_] = theirs.dual_coef_[0]
    ours = LinearSVC(loss="hinge", C=0.05, tol=1e-10, keep_duals=True).fit(X, y).dual_coef_
    # A row and its mirror image share their dual in any way.
    np.testing.assert_allclose(ours[:15] - ours[15:], expected[:15] - expected[15:], atol=1e-5)


def test_under_an_l1_penalty_they_meet_the_conditions_for_an_optimum():
    X, y, _ = make_data("binary", n=60, p=300)
    model = LinearSVC(penalty="l1", C=0.1, tol=1e-9, keep_duals=True).fit(X, y)
    pull, coef = model.dual_coef_ @ X, model.coef_[0]
    np.testing.assert_allclose(pull[coef != 0], np.sign(coef[coef != 0]), atol=1e-3)
    assert np.abs(pull).max() <= 1 + 1e-3


def test_they_are_lazy_for_lazy_input_and_outlive_saving(client, tmp_path):
    X, y, weight = make_data("classes")
    model = LinearSVC(loss="hinge", C=0.01, solver=CoCoA(n_blocks=3), keep_duals=True)
    model.fit(da.from_array(X, (25, -1)), y, weight).save_model(tmp_path / "model.cocoa")
    check(model, X, y, weight)
    for each in (model, load_model(tmp_path / "model.cocoa"), pickle.loads(pickle.dumps(model))):
        assert isinstance(each.dual_coef_, da.Array)
        np.testing.assert_array_equal(each.dual_coef_.compute(), model.dual_coef_.compute())
    assert not hasattr(model.set_params(keep_duals=False).fit(X, y), "dual_coef_")
