"""Every point of a path is within its own gap of scikit-learn's, however it was found."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNet as Reference

from daskml_cocoa import ElasticNet, Lasso
from daskml_cocoa.linear.solvers import gram
from daskml_cocoa.linear.solvers.working_set import path, solver
from tests.linear.sizes import resized
from tests.linear.solvers.rough import rough_products

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X = rng.binomial(2, 0.1, (60, 3000)).astype(float)  # more columns than a working set takes
y = X[:, :8] @ rng.normal(size=8) + 0.3 * rng.normal(size=60) + 5
WEIGHT = rng.integers(0, 3, 60).astype(float)


def check(found, X=X, y=y, weight=None, l1_ratio=1.0, fit_intercept=False, **settings):
    """Returns the rounds."""
    alphas, coefs, gaps, rounds, intercepts = found
    reference = Reference(l1_ratio=l1_ratio, fit_intercept=fit_intercept, **settings)
    reference.set_params(tol=1e-10, max_iter=10**5, warm_start=True)

    def objective(alpha, coef, intercept):
        penalty = l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) * coef @ coef / 2
        return np.average((y - X @ coef - intercept) ** 2, weights=weight) / 2 + alpha * penalty

    for alpha, coef, gap, intercept in zip(alphas, coefs.T, gaps, intercepts, strict=True):
        reference.set_params(alpha=alpha).fit(X, y, weight)
        ours = objective(alpha, coef, intercept)
        assert ours - objective(alpha, reference.coef_, reference.intercept_) <= gap + 1e-12 * ours
        assert gap <= 1.0001e-4 * ours
    return rounds


def trace(X=X, y=y, weight=None, estimator=Lasso, **settings):
    wanted = {"return_n_iter": True, "return_intercept": True}
    return estimator.path(X, y, alphas=25, eps=0.05, sample_weight=weight, **wanted, **settings)


@pytest.mark.parametrize("layout", [np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"fit_intercept": True, "weight": WEIGHT},
        {"l1_ratio": 0.5, "positive": True},
        {"l1_ratio": 0.5, "positive": True, "fit_intercept": True},
    ],
    ids=["plain", "weighted", "positive", "positive-intercept"],
)
def test_a_wide_path_takes_fewer_passes_than_points(layout, settings, monkeypatch):
    passes, scan = [], solver.scan_columns
    for module in (path, solver):
        monkeypatch.setattr(module, "scan_columns", lambda *a: passes.append(1) or scan(*a))
    estimator = ElasticNet if "l1_ratio" in settings else Lasso
    check(trace(layout(X), estimator=estimator, **settings), **settings)
    assert 0 < len(passes) < 13


def test_a_wide_path_on_a_cluster(client):
    check(trace(da.from_array(X, (25, 800)), fit_intercept=True), fit_intercept=True)


def test_a_path_goes_on_point_by_point_where_a_batch_is_too_large():
    with resized(working_set=10):
        assert len(check(trace())) == 25


def test_a_path_goes_on_point_by_point_where_batches_fail(monkeypatch):
    monkeypatch.setattr(path, "_MOST_PASSES", 1)
    assert len(check(trace())) == 25


def test_a_wide_path_keeps_to_max_iter():
    with pytest.warns(ConvergenceWarning, match="fits that fell short"):
        assert max(trace(max_iter=1)[3]) == 1


@pytest.mark.parametrize(("shift", "types"), [(0, ["float32"]), (300, ["float32", "float64"])])
def test_float32_products_are_taken_again_if_they_leave_a_gap(shift, types, monkeypatch):
    taken, moments_of = [], gram.moments_of
    rough_products(monkeypatch)
    monkeypatch.setattr(gram, "moments_of", lambda *a: taken.append(a[2]) or moments_of(*a))
    rng = np.random.default_rng(1)
    tall = rng.normal(size=(200, 5)).astype(np.float32)
    tall[:, 0] += shift
    target = tall[:, :2].sum(axis=1, dtype=float) + rng.normal(size=200)
    alphas = [0.3, 0.1, 0.01]
    found = Lasso.path(tall, target, alphas=alphas, return_n_iter=True, return_intercept=True)
    check(found, tall.astype(float), target)
    assert [np.dtype(each).name for each in taken] == types
