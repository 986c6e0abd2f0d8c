"""The interior-point method, its linear algebra, and when "auto" falls back on it."""

from contextlib import nullcontext
from dataclasses import replace
from unittest import mock

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone

from daskml_cocoa import ElasticNet, Lasso, LinearSVC, LinearSVR, LogisticRegression, Ridge
from daskml_cocoa.linear.solvers.interior_point import elimination
from daskml_cocoa.linear.solvers.interior_point import solver as interior_point
from daskml_cocoa.linear.solvers.interior_point.solver import InteriorPoint
from daskml_cocoa.solvers import CoCoA
from tests.disturbance import disturbed, with_reserve
from tests.linear.reference import make_data, objective, optimum, ours
from tests.linear.sizes import resized
from tests.thresholds import checkpoint_every_round

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

CASES = [
    ("Lasso", {"alpha": 0.03}, "targets"),
    ("ElasticNet", {"alpha": 0.03, "positive": True}, "real"),
    ("ElasticNet", {"alpha": 0.03, "fit_intercept": False}, "real"),
    ("Ridge", {}, "real"),
    ("LinearSVR", {"epsilon": 0.3}, "real"),
    ("LinearSVR", {"epsilon": 0.3, "loss": "squared_epsilon_insensitive"}, "real"),
    ("LinearSVC", {"loss": "hinge", "intercept_scaling": 3}, "classes"),
    ("LinearSVC", {"penalty": "l1", "class_weight": {0: 2}}, "binary"),
    ("LogisticRegression", {"l1_ratio": 1.0}, "binary"),
    ("LogisticRegression", {"l1_ratio": 0.5}, "classes"),
]


@pytest.mark.parametrize(
    ("shape", "layout"),
    [((150, 12), np.asarray), ((30, 50), np.asarray), ((150, 12), sp.csr_array)],
)
@pytest.mark.parametrize(("name", "parameters", "kind"), CASES, ids=str)
def test_it_finds_the_optimum_and_its_zeros(name, parameters, kind, shape, layout, monkeypatch):
    plan = mock.Mock(side_effect=lambda X, _: elimination.plan(X, np.inf))
    if eliminates := layout is sp.csr_array and kind != "classes":
        monkeypatch.setattr(interior_point, "plan", plan)  # so small a matrix would be made dense
    X, y, weight = make_data(kind, *shape)
    model = ours(name, parameters | {"solver": InteriorPoint(), "tol": 1e-8})
    model.fit(layout(X), y, sample_weight=weight)
    assert plan.called == eliminates
    expected = optimum(name, parameters, X[weight > 0], y[weight > 0], weight[weight > 0])
    reached, best = objective(model, X, y, weight), objective(expected, X, y, weight)
    assert reached == pytest.approx(best, rel=1e-7)
    assert reached - best <= model.dual_gap_ + 1e-12 * best
    np.testing.assert_array_equal(model.coef_ == 0, abs(expected.coef_) < 1e-9)
    assert len(model.history_["primal"]) < 30


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_features_far_from_zero_change_only_the_intercepts(layout):
    X, y, _ = make_data("classes")
    model = LogisticRegression(solver=InteriorPoint(), tol=1e-8).fit(layout(X + 1e6), y)
    expected = optimum("LogisticRegression", {}, X, y)
    np.testing.assert_allclose(model.predict_proba(X + 1e6), expected.predict_proba(X), atol=1e-4)


@given(st.integers(1, 300), st.integers(1, 300), st.booleans(), st.integers(0, 100))
def test_elimination_solves_the_whole_system(n, p, sparse, seed):
    rng = np.random.default_rng(seed)
    B, ridge = sp.random_array((n, p), density=0.01, rng=rng, format="csr"), rng.random(p) + 0.01
    sides = rng.standard_normal((n + p, 2))
    sets = elimination.plan(B, np.inf) if sparse else []
    found = elimination.factorise(B if sparse else B.toarray(), ridge, sets)(sides)
    matrix = np.block([[np.eye(n), B.toarray()], [B.toarray().T, -np.diag(ridge)]])
    np.testing.assert_allclose(found, np.linalg.solve(matrix, sides), atol=1e-9)


def ratings():
    """Two categories with very many levels, one of them rare, beside a raw year."""
    rng, n = np.random.default_rng(0), 12_000
    user, item = rng.integers(0, 100, n), rng.zipf(1.2, n) % 2500
    parts = [sp.csr_array((np.ones(n), (np.arange(n), level))) for level in (user, item)]
    X = sp.hstack([*parts, rng.integers(1950, 2020, (n, 1))], "csr", float)
    return X, rng.normal(size=100)[user] + rng.normal(size=2500)[item] + rng.normal(size=n)


def measurements():
    """More features than rows, on scales from 1e-6 to 1e9."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((60, 5)) @ rng.standard_normal((5, 300)) + rng.random((60, 300))
    return X * 10 ** np.linspace(-6, 9, 300), X[:, 0] + rng.standard_normal(60)


def test_a_category_is_eliminated_and_too_much_work_is_refused():
    X, _ = ratings()
    sets = elimination.plan(X, 1e10)
    assert np.count_nonzero(~sets[-1]) < 150
    assert elimination.plan(X, 1e6) is None


@pytest.mark.parametrize(
    ("data", "model"),
    [
        (ratings, LinearSVC(C=1e4, penalty="l1")),
        (ratings, LinearSVR()),
        (measurements, LogisticRegression(l1_ratio=1)),
    ],
)
def test_auto_certifies_raw_tables_on_which_its_first_choice_stalls(data, model):
    X, y = data()
    y = y if isinstance(model, LinearSVR) else y > 0
    with resized(gathered=1000) if sp.issparse(X) else nullcontext():  # as if the table were large
        model.fit(X, y)
    assert model.solver_ == "interior_point"
    assert model.history_["primal"][-1] == pytest.approx(objective(model, X, y), rel=1e-8)
    assert (np.diff(model.history_["primal"]) <= 1e-9 * model.history_["primal"][1:]).all()


def test_rounding_in_a_timestamps_sum_does_not_keep_a_weak_l1_penalty_from_its_proof():
    X, y = ratings()
    microseconds = np.random.default_rng(0).uniform(1e15, 1.5e15, (len(y), 1))
    model = LogisticRegression(C=100, l1_ratio=1, solver=InteriorPoint())
    fitted = clone(model).fit(sp.hstack([X, microseconds], "csr"), y > 0)
    scaled = model.fit(sp.hstack([X, microseconds / 1e12], "csr"), y > 0).history_["primal"][-1]
    assert fitted.history_["primal"][-1] == pytest.approx(scaled, rel=2e-4)
    assert fitted.history_["dual"][-1] <= scaled


def crawling(form="dual"):
    return with_reserve(CoCoA(form, 3, sigma=1e4), patience=2)


@pytest.mark.parametrize("form", ["dual", "primal"])
def test_it_gathers_rows_or_columns_from_workers(form, client):
    X, y, weight = make_data("real")
    factors = np.arange(12) % 3 + (form == "dual")
    model = ElasticNet(0.03, solver=crawling(form), tol=1e-8, penalty_factor=factors)
    model.fit(da.from_array(X.astype(np.float32), (40, 12)), y, weight)
    expected = clone(model).set_params(solver="gram").fit(X.astype(np.float32), y, weight)
    assert model.solver_ == "interior_point"
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-4)


@pytest.mark.parametrize("form", ["dual", "primal"])
@pytest.mark.parametrize("l1_ratio", [0.0, 0.9])
def test_the_bound_holds_with_a_class_that_has_no_weight(l1_ratio, form):
    X, y, weight = make_data("classes")
    weight *= y != 0
    model = LogisticRegression(l1_ratio=l1_ratio, solver=crawling(form), tol=1e-7)
    model.fit(X, y, weight)
    # Two classes under softmax share a coefficient between them, which halves its L2 term.
    strength = l1_ratio + (1 - l1_ratio) / 2
    binary = {"C": 1 / strength, "l1_ratio": l1_ratio / strength}
    rest = X[weight > 0], y[weight > 0], weight[weight > 0]
    best = strength * objective(optimum("LogisticRegression", binary, *rest), *rest)
    assert model.solver_ == "interior_point"
    assert model.history_["dual"].max() <= best * (1 + 1e-12)
    assert objective(model, X, y, weight) == pytest.approx(best, rel=1e-7)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("factor", [0, 1])
def test_a_column_that_only_weightless_rows_use_gets_no_coefficient(factor, layout):
    X, y, weight = make_data("real")
    X[:, 0] = weight == 0
    model = Ridge(positive=True, penalty_factor={0: factor}, solver=InteriorPoint())
    assert model.fit(layout(X), y, weight).coef_[0] == 0


def test_the_first_solver_goes_on_undisturbed_if_a_step_would_cost_too_much(monkeypatch):
    frugal = replace(interior_point.TUNING, most_work=1, most_work_per_entry=0)
    monkeypatch.setattr(interior_point, "TUNING", frugal)
    X, y, _ = make_data("real")
    first = CoCoA("primal", 3, sigma=10)
    alone = Lasso(0.03, solver=first).fit(sp.csr_array(X), y)
    model = Lasso(0.03, solver=with_reserve(first, patience=1)).fit(sp.csr_array(X), y)
    assert model.solver_ == "cocoa"
    np.testing.assert_array_equal(model.history_["primal"], alone.history_["primal"])


@pytest.mark.parametrize("at", [3, 4, 7])
def test_a_checkpoint_resumes_across_the_change(at, tmp_path, monkeypatch):
    checkpoint_every_round(monkeypatch)
    X, y, _ = make_data("binary")
    model = LinearSVC(loss="hinge", solver=crawling(), tol=1e-8)
    twin = clone(model).fit(X, y)
    model.set_params(checkpoint_dir=tmp_path)
    with pytest.raises(ZeroDivisionError):
        disturbed(clone(model), X, y, {at: lambda: 1 / 0})
    np.testing.assert_array_equal(model.fit(X, y).history_["primal"], twin.history_["primal"])
