"""What CoCoA does only with long vectors or large blocks."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model, svm
from sklearn.base import clone
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import KFold

from daskml_cocoa import ElasticNet, Lasso, LinearSVC, LogisticRegression, TweedieRegressorCV
from daskml_cocoa.linear.kernels.lines import combine, multiply
from daskml_cocoa.linear.solvers.cocoa.own_columns import Scattered
from daskml_cocoa.linear.solvers.cocoa.passes import shuffled
from daskml_cocoa.runtime.collectives.fold import add, fold
from daskml_cocoa.solvers import CoCoA
from tests.disturbance import disturbed
from tests.linear.reference import make_data, objective

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
WIDTH = 100_000


def among_empty_columns(X):
    X = sp.csr_array(X)
    places = np.linspace(0, WIDTH - 1, X.shape[1]).astype(np.int32)
    return sp.csr_array((X.data, places[X.indices], X.indptr), (X.shape[0], WIDTH)), places


@given(st.integers(0, 99), st.integers(1, 20), st.sampled_from([np.float32, np.float64]))
def test_scattered_and_dense_terms_add_up(seed, n_blocks, dtype):
    rng, nodes, expected = np.random.default_rng(seed), [], np.zeros((2, 60))
    for k in range(n_blocks):
        places = np.flatnonzero(rng.random(60) < rng.choice([0, 0.1, 0.4, 1]))
        values = rng.integers(-9, 9, (2, len(places))).astype(dtype)
        expected[:, places] += values
        nodes.append(((0, k), values if len(places) == 60 else Scattered(((places, values),), 60)))
    (total,) = fold(nodes, n_blocks, add).values()
    np.testing.assert_array_equal(np.asarray(total), expected.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        ("binary", LinearSVC(loss="hinge", C=0.1)),
        ("binary", LogisticRegression(C=0.1, warm_start=True)),
        ("classes", LogisticRegression(C=0.1)),
        ("targets", ElasticNet(0.3)),
    ],
)
def test_empty_columns_and_an_empty_block_change_no_optimum(kind, model):
    X, y, weight = make_data(kind, n=60, p=8)
    X[:20], X[20:40, :3] = 0, 0
    wide, places = among_empty_columns(X)
    narrow = clone(model).set_params(tol=1e-6).fit(X, y, weight)
    model = clone(model).set_params(solver=CoCoA("dual", 3), tol=1e-2).fit(wide, y, weight)
    model.set_params(tol=1e-4).fit(wide, y, weight)
    assert not np.delete(model.coef_, places, axis=-1).any()
    best, reached = objective(narrow, X, y, weight), objective(model, wide, y, weight)
    assert reached - model.dual_gap_ <= best <= reached * (1 + 1e-6)
    assert reached == pytest.approx(best, rel=1e-4)


def test_blocks_send_only_their_own_columns_and_give_the_same_bits(request):
    X, y, _ = make_data("binary", n=64, p=8)
    wide, _ = among_empty_columns(X + 100 * (np.arange(8) == 5))  # which needs an origin
    here = LogisticRegression(C=0.1, solver=CoCoA("dual", 8), tol=1e-2).fit(wide, y)
    workers = len(request.getfixturevalue("client").nthreads())
    there = disturbed(clone(here), wide, y, {})
    np.testing.assert_array_equal(there.coef_, here.coef_)
    sent_out = workers * (4 + 8) * WIDTH  # the model and the origin
    assert there.history_["bytes"][1] - sent_out < WIDTH


@given(st.integers(0, 99), st.integers(1, 50_000))
def test_a_pass_in_runs_visits_each_active_row_once(seed, count):
    rng, X = np.random.default_rng(seed), np.empty((100_000, 1))
    active = np.sort(rng.choice(len(X), count, replace=False))
    for rows in shuffled(X, active, 2 * count, rng).reshape(2, -1):
        np.testing.assert_array_equal(np.sort(rows), active)


def test_large_blocks_of_rows_that_are_alike_converge():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((24_000, 5)) @ rng.normal(0, 0.03, (5, 100))
    X += rng.normal(0, 0.07, X.shape)
    y = X @ rng.normal(0, 3, 100) + rng.logistic(size=len(X)) > 0
    model = LinearSVC(loss="hinge", solver=CoCoA(n_blocks=2), tol=1e-3, max_iter=60).fit(X, y)
    peer = svm.LinearSVC(loss="hinge", tol=1e-2, random_state=0).fit(X, y)
    reached = objective(model, X, y)
    assert reached - model.dual_gap_ <= objective(peer, X, y) == pytest.approx(reached, rel=1e-3)


@pytest.mark.parametrize("weighted", [False, True])
def test_counts_with_no_intercept_take_about_the_rounds_that_they_take_with_one(weighted):
    rng = np.random.default_rng(0)
    X = sp.csc_array(rng.poisson(0.3, (1500, 300)).astype(float))
    y = X @ rng.standard_normal((300, 2)) + rng.standard_normal((1500, 2))
    weight = rng.integers(0, 4, 1500) if weighted else None
    model = Lasso(0.02, solver=CoCoA("primal", 3), random_state=0)
    centred = clone(model).fit(X, y, weight)
    model.set_params(fit_intercept=False).fit(X, y, weight)
    assert np.max(model.n_iter_) < 2 * np.max(centred.n_iter_)
    peer = linear_model.Lasso(0.02, fit_intercept=False, precompute=True, max_iter=100_000)
    peer.set_params(tol=1e-10).fit(X.toarray(), y, weight)
    np.testing.assert_allclose(model.coef_, peer.coef_, atol=1e-3)


@pytest.mark.parametrize("entries", [0, 5, 3000])
def test_products_with_long_vectors_which_are_fetched_ahead(entries):
    rng = np.random.default_rng(0)
    X = sp.random_array((30, WIDTH), density=entries / 30 / WIDTH, rng=rng, format="csr")
    w, weights = rng.standard_normal((1, WIDTH)), rng.standard_normal((1, 30))
    np.testing.assert_allclose(multiply(X, w), w @ X.T)
    np.testing.assert_allclose(combine(X, weights), weights @ X)


def test_one_fold_goes_back_while_another_goes_on():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((90, 6)) + rng.standard_normal((90, 1))
    y, folds = rng.poisson(np.exp(X[:, 0])), list(KFold(3).split(X))
    settings = {"power": 1, "tol": 1e-10, "max_iter": 2000}
    search = TweedieRegressorCV(alphas=[0.3], cv=folds, solver=CoCoA("primal", 3), **settings)
    peer, expected = linear_model.PoissonRegressor(alpha=0.3, tol=1e-10, max_iter=999), []
    for train, test in folds:
        expected.append(
            mean_poisson_deviance(y[test], peer.fit(X[train], y[train]).predict(X[test]))
        )
    np.testing.assert_allclose(search.fit(X, y).deviance_path_.ravel(), expected, rtol=1e-3)
