"""What "auto" picks, and that it converges on data as it comes."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import datasets, linear_model
from sklearn.base import clone

from daskml_cocoa import ElasticNet, Lasso, LinearSVC, LinearSVR, LogisticRegression, Ridge
from daskml_cocoa.linear.plan import Plan, Stage, StallRule
from daskml_cocoa.linear.solvers.quasi_newton.solver import QuasiNewton
from daskml_cocoa.solvers import CoCoA
from tests.disturbance import disturbed
from tests.linear.reference import make_data, objective, optimum, ours
from tests.linear.sizes import resized
from tests.linear.solvers.rough import rough_hessians, rough_products
from tests.thresholds import checkpoint_every_round

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

ALL = [
    Lasso(alpha=0.01),
    ElasticNet(alpha=0.01),
    Ridge(),
    LinearSVC(),
    LinearSVC(loss="hinge"),
    LinearSVC(penalty="l1"),
    LinearSVR(),
    LinearSVR(epsilon=0.1, loss="squared_epsilon_insensitive"),
    LogisticRegression(),
    LogisticRegression(C=1e4),
    LogisticRegression(l1_ratio=1),
    LogisticRegression(l1_ratio=0.5),
]


def one_hot():
    """Few, exactly collinear features that separate the classes, as in a table of categories."""
    rng = np.random.default_rng(0)
    levels = rng.integers(0, 4, (1500, 6))
    levels[:, 3:] = (levels[:, :3] + (rng.random((1500, 3)) < 0.05)) % 4
    return sp.csr_array(np.eye(4)[levels].reshape(1500, -1)), (levels[:, 0] + levels[:, 4] > 3) * 1


def wide():
    rng = np.random.default_rng(0)
    X = sp.random_array((300, 5000), density=0.01, rng=rng, format="csr")
    return X, np.digitize(X @ rng.standard_normal(5000), [-1, 1])


RAW = {
    "breast cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "wine": lambda: datasets.load_wine(return_X_y=True),
    "one-hot": one_hot,
    "wide": wide,
}


@pytest.mark.grid
@pytest.mark.parametrize("data", RAW)
@pytest.mark.parametrize("model", ALL, ids=repr)
def test_default_settings_converge_on_unscaled_data(model, data):
    X, y = RAW[data]()
    model.fit(X, y)
    assert model.dual_gap_ <= 1e-4 * objective(model, X, y) * (1 + 1e-6)


@pytest.mark.parametrize(
    ("model", "narrow_solver", "wide_solver"),
    [
        (Lasso(0.01), "gram", "working_set"),
        (Ridge(), "gram", "cocoa"),
        (LinearSVC(loss="hinge"), "newton", "cocoa"),
        (LogisticRegression(solver="saga", l1_ratio=1), "newton", "working_set"),
    ],
)
def test_the_choice_follows_the_shape(model, narrow_solver, wide_solver):
    assert model.fit(*make_data("binary")[:2]).solver_ == narrow_solver
    assert model.fit(*wide()).solver_ == wide_solver


@pytest.mark.parametrize("solver", ["auto", "newton", "cocoa"])
@pytest.mark.parametrize("model", [Ridge(), ElasticNet(0.01), LogisticRegression(l1_ratio=0.5)])
def test_a_sparse_matrix_with_a_full_column_far_from_zero(model, solver):
    """As when a timestamp is passed through beside one-hot columns."""
    X, y, _ = make_data("binary")
    X[:, 0] = np.random.default_rng(0).standard_normal(len(X)) + y
    near = model.set_params(solver=solver).fit(X, y).history_["primal"][-1]
    X[:, 0] += 1e7
    assert objective(model.fit(sp.csr_array(X), y), X, y) == pytest.approx(near, rel=2e-4)


def test_an_l1_svm_on_features_far_from_zero():
    X, y, _ = make_data("binary")
    assert LinearSVC(penalty="l1").fit(X + 1e6, y).score(X + 1e6, y) > 0.7  # not 0.65, by chance


@pytest.mark.parametrize("solver", ["auto", "newton", "cocoa"])
def test_without_a_penalty_there_is_no_gap(solver):
    X, y, weight = make_data("real")
    model = Lasso(alpha=0, solver=solver, tol=1e-7).fit(X, y, weight)
    expected = linear_model.LinearRegression().fit(X, y, weight)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-4)
    assert np.isnan(model.dual_gap_)
    for kind in ("binary", "classes"):
        X, y, _ = make_data(kind)
        model = LogisticRegression(C=np.inf, solver=solver, tol=1e-6).fit(X, y)
        expected = optimum("LogisticRegression", {"C": np.inf}, X, y)
        np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-3)


@pytest.mark.parametrize("loss", ["hinge", "squared_hinge"])
@pytest.mark.parametrize("C", [1e3, 1e6, 1e10])
def test_a_hard_margin(C, loss):
    X = np.random.default_rng(0).standard_normal((120, 6))
    model = LinearSVC(C=C, loss=loss, max_iter=200).fit(X, X[:, 0] > 0)
    assert model.score(X, X[:, 0] > 0) == 1


def test_a_poor_warm_start_does_not_loosen_the_tolerance():
    X, y = wide()
    model = Ridge(1e3, warm_start=True).fit(X, y).set_params(alpha=1e-3).fit(X, y)
    assert model.dual_gap_ <= 1e-4 * objective(model, X, y)


def test_a_warm_start_from_coefficients_set_by_hand():
    X, y, _ = make_data("real")
    model = Lasso(0.02, solver="cocoa", warm_start=True)
    model.coef_ = Lasso(0.02).fit(X, y).coef_
    assert model.fit(X, y).n_iter_ == 1


@pytest.mark.parametrize("solver", ["newton", "cocoa", CoCoA("primal")])
def test_a_class_without_weight_is_never_predicted(solver):
    X, y, _ = make_data("classes")
    model = LogisticRegression(solver=solver).fit(X, y, sample_weight=1.0 * (y != 2))
    assert model.predict_proba(X)[:, 2].max() < 1e-6
    assert model.n_iter_.shape == (1,)


def test_sparsified_coefficients_predict_alike():
    X, y, _ = make_data("classes")
    model = LinearSVC(penalty="l1", C=0.05).fit(X, y)
    expected = model.decision_function(X)
    assert sp.issparse(model.sparsify().coef_)
    np.testing.assert_array_equal(model.decision_function(X), expected)


def test_separable_classes_without_a_penalty_end():
    X, y = one_hot()
    assert LogisticRegression(penalty=None).fit(X, y).score(X, y) == 1


def test_liblinear_penalises_the_intercept():
    X, y, _ = make_data("binary")
    settings = {"solver": "liblinear", "intercept_scaling": 0.3, "class_weight": "balanced"}
    model = LogisticRegression(**settings, tol=1e-10).fit(X, y)
    expected = optimum("LogisticRegression", settings, X, y)
    np.testing.assert_allclose(model.decision_function(X), expected.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("noise", [1.0, 1e-5])
def test_float32_products_give_way_to_float64_when_the_gap_needs_it(noise, monkeypatch):
    rough_products(monkeypatch)
    X = make_data("real", n=3000)[0].astype(np.float32)
    y = X[:, :3].sum(axis=1) + noise * np.random.default_rng(0).standard_normal(3000)
    model = Lasso(1e-3 * noise).fit(X, y)
    X = X.astype(float)
    best = objective(optimum("Lasso", {"alpha": model.alpha}, X, y), X, y)
    assert objective(model, X, y) - best <= model.dual_gap_
    assert model.n_iter_ == (1 if noise == 1 else 2)


@pytest.mark.parametrize(
    ("name", "parameters", "kind"),
    [
        ("LogisticRegression", {}, "classes"),
        ("LogisticRegression", {"l1_ratio": 1.0}, "classes"),
        ("LinearSVC", {}, "binary"),
        ("LinearSVC", {"loss": "hinge", "C": 0.1}, "classes"),
    ],
)
def test_rough_hessians_reach_the_same_optimum(name, parameters, kind, monkeypatch):
    rough_hessians(monkeypatch)
    X, y, _ = make_data(kind, n=1500)
    X = X.astype(np.float32)
    model = ours(name, parameters | {"tol": 1e-7}).fit(X, y)
    X = X.astype(float)
    best = objective(optimum(name, parameters, X, y), X, y)
    assert objective(model, X, y) == pytest.approx(best, rel=2e-7)


@pytest.mark.parametrize("solver", ["auto", "working_set"])
@pytest.mark.parametrize("limit", [1 << 26, 10])
def test_a_working_set_over_several_blocks(backend, limit, solver):
    """Past its size limit, it goes on as primal CoCoA."""
    X, y = wide()
    with resized(backend, block=1000, gathered=1000, working_set=limit):
        model = Lasso(2e-3, solver=solver).fit(X, y)
    best = objective(optimum("Lasso", {"alpha": 2e-3}, X, y), X, y)
    assert 0 <= objective(model, X, y) - best * (1 - 1e-9) <= model.dual_gap_ + 2e-9 * best
    assert model.n_blocks_ == 2
    assert (model.n_iter_ <= 5) == (limit > 10)
    assert model.solver_ == ("working_set" if limit > 10 else "cocoa")


def test_many_blocks_do_not_overfill_a_working_set():
    X = np.random.default_rng(0).standard_normal((100, 3000))
    with resized(block=1000, working_set=20_000):
        model = Lasso(0.5).fit(X, X[:, :3].sum(axis=1))
    assert model.solver_ == "working_set"
    assert model.n_blocks_ > 20
    assert np.flatnonzero(model.coef_).tolist() == [0, 1, 2]


def test_a_working_set_that_can_gain_no_more_stops():
    X, y, _ = make_data("real")
    with warnings.catch_warnings(action="ignore"):
        model = Lasso(0.02, solver="working_set", tol=0).fit(X, y)
    assert model.n_iter_ < 200
    assert model.dual_gap_ < 1e-12


def test_column_statistics_decide_between_cocoa_and_quasi_newton():
    X, y = wide()
    assert LinearSVC().fit(X, y > 0).solver_ == "cocoa"
    raw = sp.hstack([X, 1000 * np.random.default_rng(0).random((300, 1))], "csr")
    assert LinearSVC().fit(raw, y > 0).solver_ == "quasi_newton"


def test_tall_sparse_data_stays_in_rows_with_an_l1_penalty():
    rng = np.random.default_rng(0)
    X = sp.random_array((9000, 2100), density=0.003, rng=rng, format="csr")
    y = X @ rng.standard_normal(2100) > 0
    model = LogisticRegression(l1_ratio=1, fit_intercept=False).fit(X, y)
    expected = linear_model.LogisticRegression(
        l1_ratio=1, fit_intercept=False, solver="liblinear", tol=1e-8, max_iter=10_000
    ).fit(X, y)
    assert model.solver_ == "quasi_newton"
    assert objective(model, X, y) - objective(expected, X, y) <= model.dual_gap_
    assert np.count_nonzero(model.coef_) == pytest.approx(np.count_nonzero(expected.coef_), abs=20)


@pytest.mark.parametrize("at", [None, 3, 4, 5])
def test_a_stalled_solver_gives_way_and_a_checkpoint_resumes_across_that(at, tmp_path, monkeypatch):
    checkpoint_every_round(monkeypatch)
    X, y, _ = make_data("binary")
    crawling = Stage(CoCoA("dual", 2, sigma=1e4), StallRule(2, 0.5))
    model = LogisticRegression(solver=Plan((crawling, Stage(QuasiNewton()))), tol=1e-8)
    twin = clone(model).fit(X, y)
    assert twin.solver_ == "quasi_newton"
    assert (np.diff(twin.history_["primal"]) <= 1e-10).all()
    best = objective(optimum("LogisticRegression", {}, X, y), X, y)
    assert objective(twin, X, y) == pytest.approx(best, rel=1e-8)
    if at:
        model.set_params(checkpoint_dir=tmp_path)
        with pytest.raises(ZeroDivisionError):
            disturbed(clone(model), X, y, {at: lambda: 1 / 0})
        np.testing.assert_array_equal(model.fit(X, y).history_["primal"], twin.history_["primal"])


@pytest.mark.parametrize("model", [LogisticRegression(), LinearSVC(loss="hinge", C=0.01)], ids=repr)
def test_one_matrix_in_memory_gets_blocks_by_its_size(model):
    rng = np.random.default_rng(0)
    X = sp.random_array((8000, 2100), density=0.005, rng=rng, format="csr")
    with resized(block=10_000):
        assert model.fit(X, X @ rng.standard_normal(2100) > 0).n_blocks_ == 8


@pytest.mark.parametrize(
    "model", [LogisticRegression(C=1e4), LinearSVC(loss="hinge"), Ridge(0.1)], ids=repr
)
def test_a_few_rows_of_many_features_are_solved_in_their_span(model):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((40, 4)) @ rng.standard_normal((4, 5000)) + rng.random((40, 5000))
    y = np.arange(40) % 3
    model.set_params(tol=1e-6).fit(X, y)
    assert model.solver_ == "newton"
    assert model.history_["primal"][-1] == pytest.approx(objective(model, X, y), rel=1e-6)
    left, sizes, _ = np.linalg.svd(X, full_matrices=False)
    narrow = clone(model).fit(left * sizes, y)
    assert objective(model, X, y) == pytest.approx(objective(narrow, left * sizes, y), rel=3e-6)
    assert len(model.set_params(warm_start=True).fit(X, y).history_["primal"]) <= 60


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("solver", ["newton", "quasi_newton", "cocoa"])
def test_a_warm_start_from_a_model_with_no_loss_certifies(solver):
    X = np.random.default_rng(0).standard_normal((30, 100))
    y = np.arange(30) % 2
    model = LinearSVC(loss="hinge", solver=solver, warm_start=True).fit(X, y)
    cold = objective(model, X, y)
    model.coef_, model.intercept_ = 1.01 * model.coef_, 1.01 * model.intercept_
    assert ((2 * y - 1) * model.decision_function(X)).min() > 1
    assert objective(model.fit(X, y), X, y) == pytest.approx(cold, rel=2e-4)
