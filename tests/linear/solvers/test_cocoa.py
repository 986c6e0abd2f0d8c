import pickle
import runpy
import shutil
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, InconsistentVersionWarning
from sklearn.model_selection import GridSearchCV

from daskml_cocoa import ElasticNet, Lasso, LinearSVC, LogisticRegression, Ridge, load_model
from daskml_cocoa.solvers import CoCoA
from tests.disturbance import AtRound, disturbed
from tests.fixtures.release import exact_rows
from tests.linear.reference import make_data, objective, optimum, ours
from tests.linear.sizes import resized

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
RELEASED = Path(__file__).parents[2] / "fixtures" / "release-0.3.0"


def exact(subproblem, rng):
    """SciPy's L-BFGS-B, which knows nothing but the subproblem's public face."""
    low, high = (np.broadcast_to(b, len(subproblem.variables)) for b in subproblem.separable.bounds)
    bounds = np.column_stack([low, high]) - subproblem.variables[:, None]
    return minimize(subproblem.objective, np.zeros(len(low)), bounds=bounds, tol=1e-15).x


def proximal(subproblem, rng):
    block = sp.csr_array(subproblem.block).toarray()
    hessian, variables = block * subproblem.curvature @ block.T, subproblem.variables
    step, new = 1 / np.linalg.norm(hessian, 2), variables
    for _ in range(30):
        gradient = block @ subproblem.linear + hessian @ (new - variables)
        new = subproblem.separable.prox(new - step * gradient, step)
    return new - variables


@pytest.mark.parametrize(("gamma", "sigma"), [(1.0, None), (0.5, None), (0.25, 1.0), (1.0, 6.0)])
@pytest.mark.parametrize("form", ["primal", "dual"])
def test_undamped_rounds_are_the_papers(form, gamma, sigma):
    """Ridge's subproblems have a closed form, so the algorithm box fits in a few lines of NumPy."""
    X, y, _ = make_data("real", n=24, p=8)
    A = X.T if form == "primal" else X
    blocks, safety = np.split(np.arange(len(A)), 4), sigma or gamma * 4
    variables, objectives = np.zeros(len(A)), []
    for _ in range(5):  # ‖Xw - y‖² + 3‖w‖², with dual variables scaled so that w = Xᵀα / 3
        shared = variables @ A
        for k in blocks:
            if form == "primal":
                downhill = A[k] @ (y - shared) - 3 * variables[k]
            else:
                downhill = 3 * y[k] - A[k] @ shared - 3 * variables[k]
            system = safety * A[k] @ A[k].T + 3 * np.eye(len(k))
            variables[k] += gamma * np.linalg.solve(system, downhill)
        w = variables if form == "primal" else shared / 3
        objectives.append(np.sum((X @ w - y) ** 2) + 3 * w @ w)
    if form == "dual":  # which reports the best model so far
        objectives = np.minimum.accumulate(objectives)

    solver = CoCoA(form, 4, gamma, sigma, local_steps=3000, damping=None)
    with pytest.warns(ConvergenceWarning):
        model = Ridge(3.0, fit_intercept=False, solver=solver, max_iter=5, tol=0).fit(X, y)
    np.testing.assert_allclose(model.history_["primal"], objectives, rtol=1e-8)


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_damping_saves_rounds_and_so_do_local_steps(form):
    X, y, _ = make_data("real", n=200, p=32)

    def rounds(**settings):
        solver = CoCoA(form, n_blocks=8, **settings)
        return ElasticNet(0.02, solver=solver, tol=1e-3, max_iter=20_000).fit(X, y).n_iter_

    assert rounds() < 0.7 * rounds(damping=None)
    assert rounds() < 0.7 * rounds(local_steps=2)
    assert rounds(sigma=8.0) == rounds(gamma=1) == rounds(damping=None)


def test_blocks_that_hardly_interfere_cost_few_more_rounds():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((2000, 64))
    y = X @ rng.standard_normal(64) + rng.standard_normal(2000)
    few, many = (Lasso(0.05, solver=CoCoA(n_blocks=k)).fit(X, y).n_iter_ for k in (2, 32))
    assert many < 2 * few


def test_rounds_between_scans_keep_to_a_shortlist():
    X, y, weight = make_data("real", n=40, p=120)
    with resized(block=100, scratch=100):
        model = Lasso(0.1, solver=CoCoA("primal", 2), tol=1e-6).fit(X, y, weight)
    best = objective(optimum("Lasso", {"alpha": 0.1}, X, y, weight), X, y, weight)
    assert objective(model, X, y, weight) == pytest.approx(best, rel=1e-6)
    assert (np.diff(model.history_["dual"][:5]) == 0).all()


@pytest.mark.parametrize("order", ["C", "F"])
def test_narrow_blocks_solve_exactly_even_with_collinear_columns(order):
    X, y, weight = make_data("real", n=200, p=6)
    X = np.array(np.column_stack([X, X[:, 0] + X[:, 1], X[:, 2], np.ones(200)]), order=order)
    with resized(scratch=300):
        model = Lasso(0.01, solver=CoCoA("primal", 1), tol=1e-9).fit(X, y, weight)
    best = objective(optimum("Lasso", {"alpha": 0.01}, X, y, weight), X, y, weight)
    assert model.history_["primal"][0] == pytest.approx(best, rel=1e-9)


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_a_stall_falls_back_on_the_published_algorithm(form):
    def late(subproblem, rng):
        return proximal(subproblem, rng) * (subproblem.round > 70)

    X, y, _ = make_data("binary", n=40, p=6)
    model = LogisticRegression(C=0.1, solver=CoCoA(form, n_blocks=2), tol=1e-6).fit(X, y)
    assert (model.solver_info_["damped"], model.solver_info_["fallback"]) == (True, None)
    info = model.set_params(solver__local_solver=late).fit(X, y).solver_info_
    assert (info["damped"], info["sigma"]) == (False, 2)
    assert 60 < info["fallback"] <= 70
    best = objective(optimum("LogisticRegression", {"C": 0.1}, X, y), X, y)
    assert objective(model, X, y) == pytest.approx(best, rel=1e-6)


@pytest.mark.grid
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("name", "parameters", "form", "local_solver"),
    [
        ("LinearSVC", {"loss": "hinge", "C": 0.1}, "dual", exact),
        ("LogisticRegression", {}, "dual", proximal),
        ("LogisticRegression", {"l1_ratio": 1.0}, "primal", proximal),
        ("Ridge", {}, "primal", exact),
    ],
)
def test_a_users_local_solver(name, parameters, form, local_solver, layout):
    X, y, weight = make_data("binary", n=40, p=6)
    solver = CoCoA(form, n_blocks=2, local_solver=local_solver)
    model = ours(name, parameters | {"solver": solver}).fit(layout(X), y, weight)
    best = objective(optimum(name, parameters, X, y, weight), X, y, weight)
    assert 0 <= objective(model, X, y, weight) - best * (1 - 1e-9) <= model.dual_gap_ + 1e-8 * best


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_solver_info_has_what_the_local_solver_was_given(form):
    X, y, _ = make_data("real")
    seen = []

    def note(subproblem, rng):
        seen.append(subproblem)
        return proximal(subproblem, rng)

    solver = CoCoA(form, 3, gamma=0.5, local_steps=7, local_solver=note)
    with pytest.warns(ConvergenceWarning):
        model = Ridge(1.0, fit_intercept=False, solver=solver, tol=0, max_iter=4).fit(X, y)
    assert model.solver_info_ == {
        **{"stages": ["cocoa"], "rounds": [4], "form": form, "local_steps": 7},
        **{"gamma": 0.5, "sigma": 1.5, "damped": False, "fallback": None},
    }
    assert sorted((each.round, each.block_index) for each in seen) == list(np.ndindex(4, 3))
    last = sorted(seen, key=lambda each: (each.round, each.block_index))[-3:]
    whole = np.vstack([each.block for each in last])
    np.testing.assert_allclose(whole[:, : X.shape[form == "dual"]], X if form == "dual" else X.T)


def test_a_gamma_of_one_survives_saving_and_an_earlier_releases_is_the_default(tmp_path):
    X, y, _ = make_data("real")
    model = Ridge(solver=CoCoA(gamma=1.0)).fit(X, y)
    model.save_model(tmp_path / "model.cocoa")
    for loaded in (load_model(tmp_path / "model.cocoa"), pickle.loads(pickle.dumps(model))):
        assert loaded.solver.gamma == 1
        assert loaded.solver_info_ == model.solver_info_
    assert load_model(RELEASED / "ElasticNet.cocoa").solver.gamma is None
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        assert pickle.loads((RELEASED / "cocoa.pickle").read_bytes()).solver.gamma is None


def test_an_earlier_releases_checkpoint_resumes_for_a_program_that_gives_gamma(tmp_path):
    shutil.copytree(RELEASED / "LogisticRegression.checkpoints", tmp_path, dirs_exist_ok=True)
    model = LogisticRegression(solver=CoCoA(n_blocks=3, gamma=1.0))
    cold = model.fit(*exact_rows()).history_["primal"][0]
    model.set_params(checkpoint_dir=tmp_path).fit(*exact_rows())
    assert model.history_["primal"][0] < 0.9 * cold
    assert not model.solver_info_["damped"]


def test_a_wild_local_solver_cannot_falsify_the_gap():
    X, y, _ = make_data("binary")
    wild = CoCoA("dual", 2, local_solver=lambda sub, rng: rng.normal(0, 9, len(sub.variables)))
    with pytest.warns(ConvergenceWarning):
        model = LinearSVC(loss="hinge", solver=wild, max_iter=5).fit(X, y)
    best = objective(optimum("LinearSVC", {"loss": "hinge"}, X, y), X, y)
    assert objective(model, X, y) - best <= model.dual_gap_
    with pytest.raises(ValueError, match="must return 12 finite numbers"):
        Lasso(solver=CoCoA(local_solver=lambda *_: [0.0])).fit(X, y)


def test_the_example_of_a_local_solver(capsys):
    script = Path(__file__).parents[3] / "examples" / "own_local_solver.py"
    runpy.run_path(str(script), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) < 0.05


def test_settings_are_checked_and_searchable():
    X, y, _ = make_data("binary")
    with pytest.raises(ValueError, match="'gamma' parameter of CoCoA"):
        Lasso(solver=CoCoA(gamma=2)).fit(X, y)
    with pytest.raises(ValueError, match="n_blocks=13 is more than the 12 features"):
        Lasso(solver=CoCoA(n_blocks=13)).fit(X, y)
    grid = {"solver__n_blocks": [1, 3]}
    search = GridSearchCV(LinearSVC(C=0.1, solver=CoCoA()), grid, cv=2).fit(X, y)
    assert search.best_estimator_.n_blocks_ == search.best_params_["solver__n_blocks"]


def test_a_round_moves_shared_vectors_and_no_data(client):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((4000, 200))
    lazy, y = da.from_array(X, (1000, 200)), X[:, 0] + rng.standard_normal(4000)
    dual, primal = (  # a callback makes each round a batch, or their bytes would be averaged
        disturbed(ElasticNet(0.1, solver=CoCoA(form, 4), tol=1e-2), lazy, y, {})
        for form in ("dual", "primal")
    )
    assert 200 * 8 < dual.history_["bytes"][1:].max() < 8 * (200 * 8 + 1000)
    assert 4000 * 8 < primal.history_["bytes"][1:].max() < 8 * (4000 * 8 + 1000)


@pytest.mark.parametrize("solver", ["cocoa", "newton", "working_set", "gram"])
def test_one_block_runs_beside_its_data_and_gives_the_same_bits(solver, request):
    X, y, weight = make_data("targets")
    here = ElasticNet(0.01, solver=solver, tol=1e-9).fit(X, y, weight)
    request.getfixturevalue("client")
    there = clone(here).set_callbacks(AtRound({})).fit(X, y, weight)  # a task for each round
    np.testing.assert_array_equal(there.coef_, here.coef_)
    np.testing.assert_array_equal(there.history_["dual"], here.history_["dual"])
    assert (np.diff(there.history_["seconds"]) > 0).all()
