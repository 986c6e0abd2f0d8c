"""Offsets in logistic regression and least squares, against statsmodels and shifted targets."""

from functools import cache

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit
from sklearn import linear_model
from sklearn.metrics import log_loss, r2_score, roc_auc_score
from sklearn.model_selection import KFold

from daskml_cocoa import LogisticRegression, LogisticRegressionCV, Ridge, RidgeCV
from daskml_cocoa.linear.plan import Plan
from daskml_cocoa.linear.solvers.interior_point.solver import InteriorPoint
from daskml_cocoa.solvers import CoCoA
from tests.catalogue import make

pytestmark = pytest.mark.filterwarnings("error")

rng = np.random.default_rng(0)
X, weight = rng.normal(1, 1, (300, 4)), rng.uniform(0.5, 2, 300)
offset = X[:, 0] + rng.normal(6, 1.5, 300)  # so a start that ignored it would be far off
labels = rng.random(300) < expit(X @ [0.5, -1, 0, 0.3] + offset - 7)
amounts = X @ [0.5, -1, 0, 0.3] + offset + rng.normal(size=300)
FOLDS = list(KFold(3).split(X))
C = 0.2


def objective(coef, intercept, l1_ratio):
    loss = log_loss(labels, expit(X @ coef + intercept + offset), sample_weight=weight)
    penalty = l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) * coef @ coef / 2
    return C * weight.sum() * loss + penalty


@cache
def optimum(l1_ratio):
    """Over the positive and negative parts of the coefficients, in which it is smooth."""

    def smooth(parts):
        coef = parts[:4] - parts[4:8]
        return objective(coef, parts[8], l1_ratio) + l1_ratio * (parts[:8].sum() - abs(coef).sum())

    bounds = [(0, None)] * 8 + [(None, None)]
    return minimize(smooth, np.zeros(9), bounds=bounds, options={"ftol": 1e-15}).fun


@pytest.mark.parametrize(
    ("solver", "l1_ratio"),
    [
        *((solver, 0) for solver in ("newton", "quasi_newton", CoCoA("dual", 3))),
        *((solver, 0.5) for solver in ("working_set", "strads", "parameter_server")),
        (CoCoA("primal", 2), 1),
        (Plan.of(InteriorPoint()), 1),
    ],
)
def test_every_solver_reaches_the_logistic_optimum_with_true_bounds(solver, l1_ratio):
    model = LogisticRegression(C=C, l1_ratio=l1_ratio, solver=solver, tol=1e-6, max_iter=3000)
    model.fit(X, labels, weight, offset)
    found, best = objective(model.coef_[0], model.intercept_[0], l1_ratio), optimum(l1_ratio)
    assert found == pytest.approx(best, rel=2e-6)
    assert found - model.dual_gap_ <= best * (1 + 1e-9)
    assert model.dual_gap_ <= 1e-6 * found


@pytest.mark.parametrize("form", [sp.csr_array, lambda X: da.from_array(X, (70, 2))])
def test_a_logistic_model_with_an_offset_matches_statsmodels(form):
    peer = sm.GLM(1.0 * labels, sm.add_constant(X), sm.families.Binomial(), offset).fit(tol=1e-13)
    model = LogisticRegression(C=np.inf, tol=1e-10).fit(form(X), labels, offset=offset)
    table = model.coef_table(form(X), labels, offset=offset, cov="model")
    assert_allclose(table[["coef", "se"]].T, [peer.params, peer.bse], rtol=1e-6)
    assert_allclose(np.asarray(model.predict_proba(form(X), offset))[:, 1], peer.mu, rtol=1e-6)
    logs = np.asarray(model.predict_log_proba(form(X), offset))
    assert_allclose(np.exp(logs[:, 1]), peer.mu, rtol=1e-6)
    assert_allclose(np.asarray(model.predict(form(X), offset)), peer.mu > 0.5)
    assert model.score(form(X), labels, offset=offset) == np.mean((peer.mu > 0.5) == labels)
    for method in (model.predict, model.predict_proba, model.decision_function):
        with pytest.raises(ValueError, match="fitted with offset"):
            method(X)


@pytest.mark.parametrize("scoring", [None, "roc_auc"])
def test_logistic_folds_are_scored_with_their_offsets(scoring):
    settings = {"Cs": [C], "cv": FOLDS, "scoring": scoring, "use_legacy_attributes": False}
    search = LogisticRegressionCV(**settings, tol=1e-10).fit(X, labels, offset=offset)
    metric = roc_auc_score if scoring else lambda *pair: -log_loss(*pair)
    for (a, b), score in zip(FOLDS, search.scores_.ravel(), strict=True):
        model = LogisticRegression(C=C, tol=1e-10).fit(X[a], labels[a], offset=offset[a])
        chances = expit(X[b] @ model.coef_[0] + model.intercept_ + offset[b])
        assert score == pytest.approx(metric(labels[b], chances), rel=1e-5)
    if scoring:
        expected = roc_auc_score(labels, X @ search.coef_[0] + offset)
        assert search.score(X, labels, offset=offset) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "name", ["Lasso", "ElasticNet", "Ridge", "LinearRegression", "LassoCV", "RidgeCV"]
)
def test_least_squares_fit_what_the_offset_leaves(name):
    model = make(name).fit(da.from_array(X, (70, -1)), amounts, weight, offset=offset)
    peer = getattr(linear_model, name.removesuffix("CV"))(tol=1e-12)
    if name != "LinearRegression":
        peer.alpha = model.alpha_ if name.endswith("CV") else model.alpha
    expected = peer.fit(X, amounts - offset, weight).predict(X) + offset
    assert_allclose(model.predict(X, offset), expected, rtol=1e-5)
    assert model.score(X, amounts, offset=offset) == pytest.approx(r2_score(amounts, expected))
    with pytest.raises(ValueError, match="fitted with offset"):
        model.predict(X)


def test_ridge_folds_are_scored_with_their_offsets():
    fits = [linear_model.Ridge(5).fit(X[a], (amounts - offset)[a]) for a, _ in FOLDS]
    pairs = zip(fits, FOLDS, strict=True)
    scores = [r2_score(amounts[b], fit.predict(X[b]) + offset[b]) for fit, (_, b) in pairs]
    search = RidgeCV([5], cv=FOLDS).fit(X, amounts, offset=offset)
    assert search.best_score_ == pytest.approx(np.mean(scores))
    left_out = linear_model.RidgeCV([5]).fit(X, amounts - offset).best_score_
    assert RidgeCV([5]).fit(X, amounts, offset=offset).best_score_ == pytest.approx(left_out)


@pytest.mark.parametrize("offsets", [offset[:, None], np.column_stack([offset, -offset])])
def test_several_targets_share_an_offset_or_have_one_each(offsets):
    targets = np.column_stack([amounts, X[:, 1] - amounts])
    expected = linear_model.Ridge().fit(X, targets - offsets).predict(X) + offsets
    model = Ridge().fit(X, targets, offset=offsets)
    assert_allclose(model.predict(X, offsets), expected)
    assert_allclose(model.predict(da.from_array(X, (70, -1)), offsets).compute(), expected)


@pytest.mark.parametrize(
    ("model", "y", "given", "message"),
    [
        (LogisticRegression(), np.arange(300) % 3, offset, "there are 3 classes"),
        (LogisticRegression(), labels, 200 * offset, "limit is ±700"),
        (LogisticRegression(solver="liblinear"), labels, offset, "unpenalised intercept"),
        (LogisticRegression(), labels, X[:, :2], "must have one column, but has 2"),
        (Ridge(), X[:, :3], X[:, :2], "one for each target, but has 2"),
    ],
)
def test_offsets_that_mean_nothing_are_refused(model, y, given, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, offset=given)
