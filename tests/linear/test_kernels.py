"""The single-machine kernels against plain NumPy and scikit-learn."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import ElasticNet

from daskml_cocoa.linear.kernels import quadratic
from daskml_cocoa.linear.kernels.descent import descend
from daskml_cocoa.linear.kernels.lines import combine, multiply
from daskml_cocoa.linear.kernels.outer_products import outer_products
from daskml_cocoa.linear.kernels.quadratic import minimise
from daskml_cocoa.linear.objectives import ElasticNetPenalty
from daskml_cocoa.linear.solvers.gram import Moments

LAYOUTS = [
    np.ascontiguousarray,
    np.asfortranarray,
    lambda X: np.hstack([X, X])[:, : X.shape[1]],
    lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    lambda X: X[::-1].copy()[::-1],
    lambda X: np.frombuffer(b"?" + X.tobytes(), offset=1).reshape(X.shape),  # unaligned
    sp.csr_array,
    sp.csc_array,
]
seeds, sizes = st.integers(0, 10_000), st.integers(1, 70)


def matrix(seed, n, p, density=0.5):
    rng = np.random.default_rng(seed)
    return (rng.standard_normal((n, p)) + 1) * (rng.random((n, p)) < density), rng


@pytest.mark.parametrize("layout", range(len(LAYOUTS)))
@given(seeds, sizes, sizes)
def test_products_in_every_layout(layout, seed, n, p):
    X, rng = matrix(seed, n, p)
    right, left, stored = rng.random((2, p)), rng.random((3, n)), LAYOUTS[layout](X)
    np.testing.assert_allclose(multiply(stored, right), right @ X.T, atol=1e-12)
    np.testing.assert_allclose(combine(stored, left), left @ X, atol=1e-12)
    many = rng.random((7, n))
    np.testing.assert_allclose(combine(stored, many), many @ X, atol=1e-12)


@given(seeds, st.integers(2, 30), st.integers(1, 5))
def test_a_factor_that_drops_variables_solves_for_the_others(seed, p, count):
    X, rng = matrix(seed, 2 * p, p, density=1)
    system, vector, kept = X.T @ X + np.eye(p), rng.random(p), np.ones(p, bool)
    factor, scale = quadratic.factorise(system)
    for dropped in np.array_split(rng.permutation(p)[: min(count, p - 1)], 2):
        quadratic._drop(factor.T, dropped)
        scale[dropped] = kept[dropped] = 0
    expected = np.zeros(p)
    expected[kept] = np.linalg.solve(system[np.ix_(kept, kept)], vector[kept])
    np.testing.assert_allclose(quadratic._solve(factor, scale, vector), expected, atol=1e-10)


@given(seeds, sizes, sizes, st.sampled_from([0.03, 0.6]), st.booleans())
def test_outer_products(seed, n, p, density, sparse):
    X, rng = matrix(seed, n, p, density)
    extra, scales = rng.random((2, n)), rng.random((2, n)) * (rng.random(n) < 0.8)
    shift = np.zeros(p) if sparse else rng.random(p)
    z = np.hstack([scale[:, None] * np.hstack([X - shift, extra.T]) for scale in scales])
    found = outer_products(sp.csr_array(X) if sparse else X, shift, extra, scales, np.float64)
    np.testing.assert_allclose(found, z.T @ z, atol=1e-10)


@given(seeds, st.integers(0, 40))
def test_merged_moments_keep_their_digits_far_from_zero(seed, cut):
    X, rng = matrix(seed, 40, 4, density=1)
    weights = rng.integers(0, 3, 40).astype(float)
    parts = [
        Moments.of(X[rows, :3] + 1e7, X[rows, 3:].T, weights[rows], np.float64)
        for rows in (slice(cut), slice(cut, None))
    ]
    expected = np.cov(X.T, aweights=weights, ddof=0) * weights.sum()
    np.testing.assert_allclose(parts[0].merge(parts[1]).scatter, expected, atol=1e-6)


@given(seeds, st.integers(2, 30), st.booleans(), st.booleans())
def test_descent_and_the_quadratic_solver_find_scikit_learns_optimum(seed, p, sparse, positive):
    X, rng = matrix(seed, 25, p)
    y, weights = rng.standard_normal(25), rng.random(25) + 0.1
    weights /= weights.sum()
    model = ElasticNet(0.04, l1_ratio=0.75, positive=positive, tol=1e-13, max_iter=10**6)
    expected = model.fit(X, y, sample_weight=weights).coef_
    penalty, start = ElasticNetPenalty(0.03, 0.01, positive), np.zeros(p)
    columns = sp.csr_array(X.T) if sparse else X.T
    settings = {"centre": True, "steps": 10**6, "decrease": 1e-24, "rng": rng}
    found = descend(columns, start, weights * y, weights, penalty, **settings)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    centred = X - weights @ X
    found = minimise(weights * centred.T @ centred, (weights * y) @ centred, start, penalty)
    np.testing.assert_allclose(found, expected, atol=1e-9)
