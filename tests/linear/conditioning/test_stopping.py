"""When a fit may stop, and what becomes of one that stops short."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

import daskml_cocoa as ours
from daskml_cocoa.linear.conditioning.audit import Audit

pytestmark = pytest.mark.filterwarnings("error")


def test_each_target_meets_tol():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 1000))
    small = X[:, :5].sum(axis=1) + rng.normal(size=100)
    large = 1e5 * X[:, 5:7].sum(axis=1)
    alone = linear_model.Lasso(0.1, tol=1e-10, max_iter=10**5).fit(X, small)
    both = ours.Lasso(0.1).fit(X, np.c_[large, small])
    np.testing.assert_allclose(both.coef_[1], alone.coef_, atol=5e-3)


@pytest.mark.parametrize(
    ("kind", "rows", "levels"),
    [
        (ours.GammaRegressor, 20_000, 300),
        (ours.PoissonRegressor, 20_000, 300),
        pytest.param(ours.GammaRegressor, 60_000, 2500, marks=pytest.mark.thorough),
        pytest.param(ours.GammaRegressor, 60_000, 6000, marks=pytest.mark.thorough),
        pytest.param(ours.LinearRegression, 60_000, 6000, marks=pytest.mark.thorough),
    ],
)
@pytest.mark.parametrize("solver", ["auto", "quasi_newton"])
def test_a_rare_level_gets_its_own_mean(kind, rows, levels, solver):
    rng = np.random.default_rng(0)
    chances = 1 / np.arange(1, levels + 1) ** 1.3
    level = np.append(np.arange(levels), rng.choice(levels, rows, p=chances / chances.sum()))
    X = sp.csr_array((np.ones(len(level)), (np.arange(len(level)), level)))
    y = rng.gamma(2, np.exp(rng.normal(size=levels))[level])
    model = kind(solver=solver, **{} if kind is ours.LinearRegression else {"alpha": 0}).fit(X, y)
    means = np.bincount(level, y) / np.bincount(level)
    np.testing.assert_allclose(model.predict(sp.eye_array(levels, format="csr")), means, rtol=0.01)


def hard():
    """A kink, which no refinement takes, and a difference that a float can hardly hold."""
    rng = np.random.default_rng(0)
    t, u = rng.normal(size=(2, 200))
    return np.c_[1e15 * t, 1e15 * t + u], u + 0.5 * rng.normal(size=200) > 0


def test_defaults_refuse_a_model_that_may_be_wrong():
    model = ours.LinearSVC(loss="hinge")
    with pytest.raises(
        ValueError, match=r"duality gap of .* not returned. The cause is column 0, 1"
    ):
        model.fit(*hard())
    assert not hasattr(model, "coef_")


@pytest.mark.parametrize("setting", [{"max_iter": 50}, {"tol": 1e-3}, {"solver": "newton"}])
def test_someone_who_chose_how_to_solve_is_warned(setting):
    with pytest.warns(ConvergenceWarning, match="duality gap of"):
        model = ours.LinearSVC(loss="hinge", **setting).fit(*hard())
    assert model.dual_gap_ > 0.01 * model.history_["primal"][-1]


def test_defaults_only_warn_of_a_model_within_a_percent():
    """No float has the digits to fit the noise in a + b, which is worth a row's loss or so."""
    rng = np.random.default_rng(1)
    a, b, c, noise = rng.normal(size=(4, 500))
    model = ours.Ridge(penalty_factor=[0, 0, 0, 1])
    with pytest.warns(ConvergenceWarning, match="cause is column 0, 1, 2"):
        model.fit(np.c_[a, b, a + b, c], a + noise)
    assert 1e-4 < model.dual_gap_ / model.history_["primal"][-1] < 0.01
    assert np.abs(model.coef_).max() < 2


def test_a_search_follows_the_same_rule():
    rng = np.random.default_rng(0)
    t, u, noise = rng.normal(size=(3, 300))
    X, y = np.c_[3e15 * t, 3e15 * t + u, noise], u + noise
    with pytest.raises(ValueError, match="cause is column 0, 1"):
        ours.LassoCV(alphas=[0.1], penalty_factor=[0, 0, 1]).fit(X, y)
    with pytest.warns(ConvergenceWarning, match="the worst of . fits that fell short") as caught:
        ours.LassoCV(alphas=[0.1], penalty_factor=[0, 0, 1], max_iter=20).fit(X, y)
    assert len(caught) == 1


def test_a_fit_that_ends_far_from_tol_has_a_true_gap_with_no_inspection(monkeypatch):
    monkeypatch.delattr(Audit, "_hidden_on_inspection")
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 400)), rng.normal(size=60)
    with pytest.warns(ConvergenceWarning):
        model = ours.Lasso(0.02, solver="cocoa", tol=0, max_iter=2).fit(X, y)
    best = linear_model.Lasso(0.02, tol=1e-12, max_iter=10**5).fit(X, y)
    optimum = np.mean((y - best.predict(X)) ** 2) / 2 + 0.02 * np.abs(best.coef_).sum()
    assert 0 < model.history_["primal"][-1] - optimum <= model.dual_gap_
