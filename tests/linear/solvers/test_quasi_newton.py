"""The quasi-Newton solver where the head is not everything and the model is in slices."""

import tracemalloc
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from daskml_cocoa import Lasso, LinearSVC, LogisticRegression, Ridge
from daskml_cocoa.linear.solvers.quasi_newton import layout
from daskml_cocoa.linear.solvers.quasi_newton.memory import Memory
from daskml_cocoa.linear.solvers.quasi_newton.preconditioner import Preconditioner
from daskml_cocoa.linear.solvers.quasi_newton.products import Design
from tests.clusters import patched_everywhere, start_cluster
from tests.disturbance import disturbed
from tests.linear.reference import objective
from tests.linear.sizes import resized
from tests.linear.test_certificates import MODELS, check_bounds, fit

certifies = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
seeds = st.integers(0, 2**32 - 1)


@contextmanager
def like_large_data(client=None, entries=300):
    tuning = replace(layout.TUNING, head=4, all_head=4, sliced=4)
    with (
        resized(client, block=entries),
        patched_everywhere(client, f"{layout.__name__}.TUNING", tuning),
    ):
        yield


def raw_table(n=3000):
    """Levels of very unequal frequency, one nested in another, beside unscaled numbers."""
    rng = np.random.default_rng(0)
    levels = rng.zipf(1.2, (n, 3)) % 400
    levels[:, 1] = levels[:, 0] // 40
    numbers = rng.standard_normal((n, 2)) * [3000, 0.01] + [5000, 1]
    hot = [sp.csr_array((np.ones(n), (range(n), each)), (n, 400)) for each in levels.T]
    signal = rng.standard_normal(400)[levels].sum(axis=1) + numbers[:, 0] / 3000
    y = signal + rng.logistic(size=n) > np.median(signal)
    return sp.hstack([*hot, numbers], "csr"), y.astype(int)


@pytest.mark.grid
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("model", MODELS)
@certifies
def test_every_model_is_certified_with_a_small_head(model, form):
    with like_large_data():
        fitted = fit(model, "quasi_newton", form, tol=1e-5)
    assert fitted.n_blocks_ > 2
    assert fitted.dual_gap_ <= 1e-5 * check_bounds(model, fitted)


@pytest.mark.parametrize(
    "model",
    [LogisticRegression(), LogisticRegression(l1_ratio=1), LinearSVC(C=0.1), Ridge(), Lasso(1e-3)],
    ids=repr,
)
@certifies
def test_a_raw_table_is_certified_in_tens_of_rounds(model):
    X, y = raw_table()
    model.set_params(solver="quasi_newton").fit(X, y)
    assert len(model.history_["primal"]) < 80
    exact = objective(type(model)(**model.get_params() | {"solver": "newton"}).fit(X, y), X, y)
    assert objective(model, X, y) - exact <= model.dual_gap_ <= 1e-4 * objective(model, X, y)


@pytest.mark.parametrize("model", [LogisticRegression(), LinearSVC(C=0.1)], ids=repr)
@certifies
def test_a_column_of_timestamps_does_not_hold_up_the_proof(model):
    X, y = raw_table(20_000)
    seconds = np.random.default_rng(1).uniform(8e8, 1.4e9, (len(y), 1))
    X = sp.hstack([X, seconds], "csr")
    sampled = replace(layout.TUNING, most_sparse_rows=4000)  # so that the head's Hessian is rough
    with patched_everywhere(None, f"{layout.__name__}.TUNING", sampled):
        model.set_params(solver="quasi_newton").fit(X, y)
    assert len(model.history_["primal"]) < 60
    exact = objective(type(model)(**model.get_params() | {"solver": "newton"}).fit(X, y), X, y)
    assert objective(model, X, y) - exact <= model.dual_gap_ <= 1e-4 * objective(model, X, y)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@certifies
def test_penalty_factors_follow_their_columns_into_the_slices(l1_ratio):
    X, y = raw_table(600)
    X = X[:, np.bincount(X.indices) > 5]
    factors = np.random.default_rng(0).uniform(0.2, 5, X.shape[1])
    factors[-1] = 0
    model = LogisticRegression(l1_ratio=l1_ratio, penalty_factor=factors, tol=1e-6)
    expected = model.set_params(solver="newton").fit(X, y).decision_function(X)
    with like_large_data():
        model.set_params(solver="quasi_newton").fit(X, y)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-2)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_slices_give_the_same_bits_on_any_workers_and_after_a_loss():
    X, y = raw_table(1000)
    models = {
        "classes": (LogisticRegression(), y + (np.arange(1000) % 3 == 0)),
        "l1": (LogisticRegression(l1_ratio=1), y),
        "hinge": (LinearSVC(loss="hinge"), y),
    }

    def fitted(name, actions=()):
        model, target = models[name]
        model.set_params(solver="quasi_newton", max_iter=12, tol=0)
        model = (
            disturbed(model, X[:, :300], target, actions)
            if actions
            else model.fit(X[:, :300], target)
        )
        assert model.n_blocks_ > 1
        return model.coef_.tobytes(), model.history_["dual"].tobytes()

    with like_large_data(entries=50), resized(per_column=0.3):
        twins = {name: fitted(name) for name in models}
        with start_cluster(3) as client, like_large_data(client, 50):
            assert {name: fitted(name) for name in models} == twins

            def retire():
                client.retire_workers(list(client.nthreads())[:1], close_workers=True)

            assert fitted("classes", {5: retire}) == twins["classes"]


def test_many_classes_need_memory_only_for_the_columns_in_use():
    rng, n, width = np.random.default_rng(0), 3000, 2**17
    used = rng.choice(width, width // 20, replace=False)
    columns = used[rng.integers(len(used), size=12 * n)]
    X = sp.csr_array((np.full(12 * n, 0.3), (np.repeat(np.arange(n), 12), columns)), (n, width))
    y, model = np.arange(n) % 45, LogisticRegression()
    model.fit(X[:200], y[:200] % 3)  # compiles
    tracemalloc.start()
    try:
        model.fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= 3 * model.coef_.nbytes


@given(seeds, st.booleans(), st.integers(1, 3), st.integers(1, 8))
def test_products_match_numpy(seed, sparse, outputs, head):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((20, 7)) * (rng.random((20, 7)) < 0.6)
    X[:, 0] += 5
    origin, columns = np.eye(7)[0] * 5, np.append(7, rng.permutation(7))
    reach = rng.integers(head, 9)
    design = Design(
        layout.VectorLayout(columns, 7, head, reach, 1.0, [0, 8], origin), 2.0, outputs, sparse
    )
    Z = np.column_stack([X - origin, np.full(20, 2.0)])[:, columns]
    X = sp.csr_array(X) if sparse else X
    vector = rng.standard_normal((outputs, 8))
    weights = rng.random((outputs, 20)) * (rng.random(20) < 0.7)
    arranged = design.arranged(np.split(vector, [3], axis=1))
    np.testing.assert_allclose(design.margins(X, arranged), vector @ Z.T, atol=1e-12)
    np.testing.assert_allclose(design.correlations(X, weights), weights @ Z, atol=1e-12)
    np.testing.assert_allclose(design.squares(X, weights), weights @ Z**2, atol=1e-12)
    products, squares = design.head_products(X, weights, np.float64)
    expected = np.einsum("ci,ia,ib->cab", weights, Z[:, :head], Z[:, :reach])
    np.testing.assert_allclose(products, expected, atol=1e-12)
    np.testing.assert_allclose(squares, weights @ Z[:, :reach] ** 2, atol=1e-12)


@given(seeds)
def test_the_preconditioner_is_exact_if_one_column_is_left(seed):
    rng = np.random.default_rng(seed)
    Z = rng.standard_normal((30, 6)) * 10.0 ** rng.integers(-2, 4, 6)
    gram, vector = Z.T @ Z, rng.standard_normal(6)
    diagonal = np.diagonal(gram)[None]
    made = Preconditioner.of(diagonal, np.ones((1, 6)), (gram[None, :5], diagonal), dense=False)
    np.testing.assert_allclose((gram + np.eye(6)) @ made.solve(vector[None])[0], vector, atol=1e-8)


@given(seeds, st.integers(1, 7))
def test_dot_products_give_the_direction_of_bfgs_updates(seed, count):
    rng, memory = np.random.default_rng(seed), Memory.empty(1, 3)
    steps, falls, pairs = np.zeros((3, 5)), np.zeros((3, 5)), []
    for _ in range(count):
        step = rng.standard_normal(5)
        pairs.append((step, step * rng.uniform(0.5, 2, 5)))
        steps[memory.next_slot], falls[memory.next_slot] = pairs[-1]
        memory.add((steps[: memory.count + 1] @ pairs[-1][1])[None])
    inverse, descent = np.eye(5), rng.standard_normal(5)
    for step, fall in pairs[-3:]:
        keep = np.eye(5) - np.outer(step, fall) / (step @ fall)
        inverse = keep @ inverse @ keep.T + np.outer(step, step) / (step @ fall)
    steps, falls = steps[:count], falls[:count]
    weights = memory.fall_weights((steps @ descent)[None])
    rest = descent - weights @ falls
    direction = rest + memory.step_weights(weights, rest @ falls.T) @ steps
    np.testing.assert_allclose(direction[0], inverse @ descent, atol=1e-10)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_thousands_of_classes_do_not_each_get_a_whole_hessian():
    X, y = np.random.default_rng(0).normal(size=(2400, 256)), np.arange(2400)
    model = LinearSVC(max_iter=2)
    tracemalloc.start()
    try:
        model.fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert model.solver_ == "quasi_newton"
    assert peak < 8 * 2400 * 256**2
