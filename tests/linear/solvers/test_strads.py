from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning

from daskml_cocoa import Lasso, LassoCV
from daskml_cocoa.linear.kernels.descent import Centring, measure
from daskml_cocoa.linear.kernels.interference import add_moves
from daskml_cocoa.linear.kernels.lines import rows_of
from daskml_cocoa.linear.solvers.strads.tuning import TUNING
from daskml_cocoa.solvers import Shotgun, Strads
from tests.linear.reference import make_data, objective, optimum
from tests.linear.test_certificates import MODELS, check_bounds, fit

pytestmark = pytest.mark.filterwarnings("error")

SPARSE_MODELS = [model for model in MODELS if "w" in MODELS[model][3] and "ridge" not in model]


def linked(n_groups, group_size, noise, n_rows=60):
    """Groups of correlated columns, and a target that five of the groups decide."""
    rng = np.random.default_rng(0)
    X = np.repeat(rng.standard_normal((n_rows, n_groups)), group_size, axis=1)
    X += noise * rng.standard_normal(X.shape)
    return X, X[:, : 5 * group_size : group_size].sum(axis=1) + 0.3 * rng.standard_normal(n_rows)


def objectives(kind, X, y, alpha, **options):
    """After each round of a Lasso that converges."""
    model = Lasso(alpha=alpha, solver=kind(**options), tol=1e-3).fit(X, y)
    best = objective(optimum("Lasso", {"alpha": alpha}, X, y), X, y)
    assert objective(model, X, y) == pytest.approx(best, rel=1e-3)
    return model.history_["primal"]


@pytest.mark.grid
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("solver", [Strads(8, 2), Shotgun(n_blocks=3)], ids=["strads", "shotgun"])
@pytest.mark.parametrize("model", SPARSE_MODELS)
def test_the_optimum_is_reached_and_certified(model, solver, layout):
    fitted = fit(model, solver, layout, tol=1e-6)
    assert fitted.solver_ == solver.name
    assert fitted.dual_gap_ <= 1e-6 * check_bounds(model, fitted)


@pytest.mark.parametrize("model", SPARSE_MODELS)
def test_the_gap_holds_when_cut_short(model):
    with pytest.warns(ConvergenceWarning):
        check_bounds(model, fit(model, Strads(2, 2), tol=1e-12, max_iter=1))


def test_strads_keeps_a_batch_size_at_which_plain_shotgun_diverges():
    X, y = linked(10, 20, noise=0.2)
    rng, centred, coef = np.random.default_rng(0), X - X.mean(axis=0), np.zeros(200)
    for _ in range(20):
        batch = rng.choice(200, 100, replace=False)
        norms = (centred[:, batch] ** 2).sum(axis=0)
        free = coef[batch] + (y - centred @ coef) @ centred[:, batch] / norms
        coef[batch] = np.sign(free) * np.maximum(np.abs(free) - 0.1 * len(y) / norms, 0)
    assert np.abs(coef).max() > 1e6

    strads, shotgun = (
        objectives(kind, X, y, 0.1, batch_size=100, n_blocks=2) for kind in (Strads, Shotgun)
    )
    assert (np.diff(strads) <= 0).all()
    assert (np.diff(shotgun) <= 0).all()
    assert len(shotgun) > 2 * len(strads)  # as it must shrink its batches


def test_priorities_save_most_rounds():
    X, y = linked(400, 10, noise=0.5)
    strads, uniform = (
        len(objectives(Strads, X, y, 0.3, batch_size=400, priority=on)) for on in (True, False)
    )
    assert uniform > 3 * strads


def test_with_both_policies_off_it_is_shotgun():
    off = Strads(5, 2, priority=False, interference_control=False)
    np.testing.assert_array_equal(fit("lasso", off).coef_, fit("lasso", Shotgun(5, 2)).coef_)


@pytest.mark.parametrize("solver", ["strads", Shotgun(n_blocks=8)], ids=["strads", "shotgun"])
def test_awkward_columns_and_a_tight_tolerance(solver):
    X, y, _ = make_data("real", p=4)
    best = objective(optimum("Lasso", {"alpha": 0.01}, X, y), X, y)
    X = np.column_stack([X + 1e6, X[:, :2], np.zeros(len(y)), np.full(len(y), 0.1)])
    model = Lasso(alpha=0.01, solver=solver, tol=1e-7).fit(X, y)
    assert objective(model, X, y) == pytest.approx(best, rel=2e-7)
    assert not Lasso(alpha=100, solver=solver).fit(X, y).coef_.any()


def test_cross_validation_reuses_the_blocks():
    X, y, _ = make_data("real")
    ours, exact = (
        LassoCV(alphas=3, cv=2, solver=s, tol=1e-7).fit(X, y) for s in ("strads", "gram")
    )
    np.testing.assert_allclose(ours.mse_path_, exact.mse_path_, rtol=1e-3)


def test_workers_give_the_model_of_threads_bit_for_bit(request):
    on_threads = fit("logistic-l1", Strads(6, 3))
    request.getfixturevalue("client")
    on_workers = fit("logistic-l1", Strads(6, 3))
    assert on_workers.history_["bytes"].all()
    np.testing.assert_array_equal(on_workers.coef_, on_threads.coef_)


@pytest.mark.parametrize("strict", [0, 1])
def test_workers_that_would_judge_a_step_differently_still_agree(strict, client):
    def tune(tuning):
        from daskml_cocoa.linear.solvers.strads import steps

        steps.TUNING = tuning

    X, y = linked(10, 20, noise=0.2)
    model = Lasso(0.1, solver=Shotgun(20, 2), tol=0, max_iter=3)
    client.run(
        tune, replace(TUNING, sufficient_decrease=0.99), workers=[sorted(client.nthreads())[strict]]
    )
    try:
        with pytest.warns(ConvergenceWarning):
            model.fit(X, y)
    finally:
        client.run(tune, TUNING)
    assert model.history_["primal"][-1] == pytest.approx(objective(model, X, y), rel=1e-10)


def test_a_model_without_an_l1_term_is_refused():
    with pytest.raises(ValueError, match="needs an L1 penalty"):
        fit("ridge", "strads")


@given(st.integers(0, 2**32), st.booleans())
def test_kept_moves_are_those_that_keep_half_their_gain(seed, sparse):
    rng = np.random.default_rng(seed)
    matrix = (rng.standard_normal((8, 12)) + 1) * (rng.random((8, 12)) < 0.9)
    curvature, changes, order = rng.random(12) + 0.1, rng.standard_normal(8), rng.permutation(8)
    moves = changes[:, None] * (matrix - np.average(matrix, 1, curvature)[:, None])
    expected, total = np.zeros(8, bool), np.zeros(12)
    for i in order:
        expected[i] = moves[i] @ (curvature * total) <= 0.25 * curvature @ moves[i] ** 2
        total += expected[i] * moves[i]

    lines = rows_of(sp.csr_array(matrix) if sparse else matrix)
    centring = Centring(*measure(lines, curvature, True))
    moved, kept = add_moves(lines, centring, curvature, order, changes, True)
    np.testing.assert_array_equal(kept, expected)
    np.testing.assert_allclose(moved, total, atol=1e-12)
