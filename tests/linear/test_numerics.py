"""The methods that solvers share, against their definitions."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from daskml_cocoa.linear.kernels.outer_products import outer_products
from daskml_cocoa.linear.numerics.hessians import sample_factors, softmax_hessian
from daskml_cocoa.linear.numerics.line_search import Search, step_lengths
from daskml_cocoa.linear.numerics.origin import origin_of
from daskml_cocoa.linear.numerics.smoothing import Smoothing, SmoothLoss
from daskml_cocoa.linear.objectives import ElasticNetPenalty, Hinge
from daskml_cocoa.linear.problem import Problem, Rows

seeds = st.integers(0, 2**32 - 1)
ONE_BY_ONE = Search(near=0.4, most_probes=40, flat=0.05)
BY_GRID = Search(near=0.25, most_probes=60, opening=(0.25, 0.5, 1, 3), width=3)
searches = pytest.mark.parametrize("search", [ONE_BY_ONE, BY_GRID], ids=["one by one", "by grid"])


def lengths_for(slope, search, most=np.inf):
    opening = np.array([[length] for length in search.opening if length <= most])
    with np.errstate(all="ignore"):
        return step_lengths(slope, slope(np.zeros((1, 1)))[0], slope(opening), most, search)


@searches
def test_each_objective_finds_its_length_at_any_scale_of_an_exponential(search):
    best = np.array([1e-9, 1e-3, 0.7, 1, 30, 1e5])
    found = lengths_for(lambda lengths: np.exp(lengths / best) - np.e, search)
    np.testing.assert_allclose(found, best, rtol=0.3)


@searches
def test_a_slope_that_is_not_a_number_counts_as_too_far(search):
    found = lengths_for(lambda t: np.where(t < 0.02, t / 0.01 - 1, np.nan), search)
    assert found[0] == pytest.approx(0.01, rel=0.4)


@searches
def test_a_whole_step_is_taken_exactly_even_if_it_overshoots_a_little(search):
    best = np.array([-1, 0.5, 0.9, 7])
    assert lengths_for(lambda t: t - best, search, 1.0) == pytest.approx([0, 0.5, 1, 1], abs=0)


def test_any_other_limit_is_not_worth_an_overshoot():
    assert lengths_for(lambda t: t - np.array([2.9, 7]), BY_GRID, 3) == pytest.approx([2.9, 3])


def test_a_search_that_ends_at_a_kink_steps_just_past_it():
    def slope(lengths):
        return 1e9 * np.maximum(lengths - 0.3, 0) - 1

    (found,) = lengths_for(slope, Search(near=0.25, most_probes=3, width=7))
    assert found - 0.3 == pytest.approx(1e-9, rel=1e-3)


@given(seeds, st.sampled_from([np.asarray, sp.csr_array]))
def test_the_softmax_hessian_is_the_sum_of_each_rows(seed, form):
    rng = np.random.default_rng(seed)
    X, cost, p = rng.standard_normal((9, 2)), rng.random(9), softmax(rng.normal(size=(3, 9)), 0)
    products = partial(outer_products, form(X), None, np.ones((1, 9)), dtype=np.float64)
    rows = zip(cost, p.T, np.column_stack([X, np.ones(9)]), strict=True)
    expected = sum(c * np.kron(np.diag(q) - np.outer(q, q), np.outer(x, x)) for c, q, x in rows)
    np.testing.assert_allclose(
        softmax_hessian(products, cost, p, p * (1 - p)), expected, atol=1e-12
    )


def test_a_sample_keeps_its_share_of_the_rows_and_their_weight():
    rng = np.random.default_rng(0)
    weights = rng.pareto(1.5, 100_000)
    factors = sample_factors(weights, 0.1, rng.random(len(weights)))
    assert np.count_nonzero(factors) == pytest.approx(10_000, rel=0.03)
    assert factors @ weights == pytest.approx(weights.sum(), rel=0.02)


def test_only_full_columns_move_and_a_constant_one_becomes_exactly_zero():
    rng = np.random.default_rng(0)
    X = np.column_stack([np.full(99, 0.1), rng.normal(1e9, 1, 99), np.arange(99) % 2])
    cost = rng.random(99)
    origin = origin_of(sp.csr_array(X), cost)
    assert origin[0] == 0.1
    assert origin[1] == pytest.approx(np.average(X[:, 1], weights=cost), abs=1e-4)
    assert origin[2] == 0
    assert origin_of(sp.csr_array(X[:, 2:]), cost) is None


@given(seeds)
def test_a_hinge_smoothed_from_zero_multipliers_is_hubers(seed):
    rng = np.random.default_rng(seed)
    y, margins = rng.choice([-1.0, 1.0], (1, 30)), rng.normal(0, 2, (1, 30))
    problem, rows = Problem(Hinge(), (ElasticNetPenalty(l2=1),), 1.0), Rows(y, np.ones(y.shape))
    smoothing = Smoothing(np.array([1.5]), np.ones(1), np.ones(1, bool))
    loss = SmoothLoss(problem, rows, np.zeros(y.shape), smoothing)
    short = 1 - y * margins
    share = np.clip(short / 1.5, 0, 1)
    np.testing.assert_allclose(loss.duals(margins), y * share, atol=1e-15)
    np.testing.assert_allclose(loss.curvature(margins), ((short > 0) & (short < 1.5)) / 1.5)
    gap = loss.kink_gap(margins, y * share, problem.loss_value(rows, margins))
    assert gap[0] == pytest.approx((np.maximum(short, 0) * (1 - share)).sum(), abs=1e-12)
    loss.advance(margins)
    np.testing.assert_allclose(loss.multipliers, y * share, atol=1e-15)
