"""Each loss and penalty against its own definition, by brute force."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq, minimize_scalar
from sklearn.metrics import mean_tweedie_deviance

from daskml_cocoa.linear import objectives
from daskml_cocoa.linear.objectives import ElasticNetPenalty, Softmax
from daskml_cocoa.linear.objectives.tweedie import tweedie

LOSSES = [
    objectives.Squared(),
    objectives.Logistic(),
    objectives.OffsetLogistic(),
    objectives.Hinge(),
    objectives.SquaredHinge(),
    objectives.Insensitive(0.3),
    objectives.SquaredInsensitive(0.3),
]
number, stiffnesses = st.floats(-6, 6), st.floats(1e-3, 1e3)
penalties = st.builds(
    ElasticNetPenalty, st.sampled_from([0, 0.7]), st.sampled_from([0, 1.5]), st.booleans()
)
each_loss = pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: type(loss).__name__)


def target(loss, draw):
    if isinstance(loss, objectives.OffsetLogistic):
        return loss.absorb(np.array([draw > 0]), None, np.array([draw % 3 - 1]))[0]
    return np.array([draw if loss.negative is None else 1.0 if draw > 0 else loss.negative])


def greatest(function, low, high):
    low, high = np.clip([np.min(low), np.max(high)], -1e4, 1e4)
    found = minimize_scalar(lambda x: -function(x), bounds=(low, high), options={"xatol": 1e-10})
    return max(-found.fun, function(low), function(high))


@each_loss
@given(number, number)
def test_the_dual_value_is_the_conjugate(loss, draw, margin):
    y, margin = target(loss, draw), np.array([margin])

    def bound(dual):
        return (loss.dual_value(y, np.array([dual])) - dual * margin).item()

    value = loss.value(y, margin).item()
    assert greatest(bound, *loss.dual_bounds(y)) == pytest.approx(value, abs=1e-6)
    assert bound(loss.dual(y, margin).item()) == pytest.approx(value, abs=1e-12)


@each_loss
@given(number, number)
def test_derivatives_match_differences(loss, draw, margin):
    y, around = target(loss, draw), margin + np.array([-1e-6, 0, 1e-6])
    curvatures, duals = loss.curvature(y, around), loss.dual(y, around)
    assert curvatures.max() <= loss.smoothness
    slope = np.diff(loss.value(y, around[::2])).item() / 2e-6
    assert duals.min() - 1e-6 <= -slope <= duals.max() + 1e-6
    if loss.smooth and np.ptp(curvatures) < 1e-3:
        assert (duals[0] - duals[2]) / 2e-6 == pytest.approx(curvatures[1], abs=1e-5)


@each_loss
@given(number, number, number, stiffnesses)
def test_a_dual_step_is_the_best_one(loss, draw, margin, earlier, stiffness):
    y = target(loss, draw)
    old = loss.dual(y, np.array([earlier]))

    def gain(new):
        new = np.ravel(new)
        return (loss.dual_value(y, new) - new * margin - stiffness / 2 * (new - old) ** 2).item()

    new = loss.step(old, y, margin, stiffness)
    low, high = loss.dual_bounds(y)
    assert low <= new <= high
    assert gain(new) >= greatest(gain, low, high) - 1e-8


@given(st.integers(0, 1000), stiffnesses)
def test_a_softmax_step_gains_and_stays_a_distribution(seed, stiffness):
    rng, loss = np.random.default_rng(seed), Softmax()
    y, margin = np.eye(4)[:, [seed % 4]], 3 * rng.standard_normal((4, 1))
    old = loss.dual(y, 3 * rng.standard_normal((4, 1))) * (seed % 3 > 0)

    def gain(new):
        return (loss.dual_value(y, new) - new * margin - stiffness / 2 * (new - old) ** 2).sum()

    change = margin[:, 0].copy()
    Softmax.dual_step(old[:, 0], y[:, 0], change, stiffness, 4)
    new = old + change[:, None]
    assert gain(new) > gain(old)
    assert (y - new).min() >= 0
    assert new.sum() == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("loss", [*LOSSES, Softmax()], ids=lambda loss: type(loss).__name__)
@given(st.integers(0, 1000))
def test_balanced_duals_sum_to_zero_within_bounds(loss, seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(3, 30))
    if loss.negative is not None:
        y = np.where(np.eye(3)[:, np.arange(30) % 3], 1, loss.negative)
    targets = y
    if isinstance(loss, objectives.OffsetLogistic):
        targets, _ = loss.absorb(y, None, rng.normal(size=y.shape))
    duals = loss.dual(targets, 4 * rng.standard_normal((3, 30)) + rng.normal(0, 3, (3, 1)))
    even = loss.balance(duals.mean(axis=1)[:, None], y.mean(axis=1)[:, None])(y, duals)
    np.testing.assert_allclose(even.sum(axis=1), 0, atol=1e-12)
    lower, upper = loss.dual_bounds(targets)
    assert ((even > lower - 1e-12) & (even < upper + 1e-12)).all()
    unmoved = loss.balance(np.zeros((3, 1)), y.mean(axis=1)[:, None])(y, even)
    np.testing.assert_array_equal(unmoved, even)


@each_loss
def test_the_default_bounds_are_those_that_a_loss_states(loss):
    y = np.concatenate([target(loss, draw) for draw in (-2.0, 3.0)])
    derived, stated = objectives.Loss.dual_bounds(loss, y), loss.dual_bounds(y)
    for ours, exact in zip(derived, stated, strict=True):
        np.testing.assert_allclose(*(np.clip(b, -1e9, 1e9) for b in (ours, exact)), atol=1e-300)


@given(penalties, number, st.floats(0.01, 10))
def test_the_prox_and_the_conjugate_of_a_penalty(penalty, x, step):
    def closeness(w):
        return -step * penalty.value(np.array([w])) - (w - x) ** 2 / 2

    def surplus(w, correlation=x):
        return correlation * w - penalty.value(np.array([w]))

    (new,) = penalty.prox(np.array([x]), step)
    assert new >= penalty.bounds[0]
    assert closeness(new) >= greatest(closeness, *penalty.bounds) - 1e-9
    conjugate = penalty.conjugate(np.array([x]))
    if np.isfinite(conjugate):
        assert conjugate == pytest.approx(greatest(surplus, *penalty.bounds), abs=1e-6)
    shrunk = penalty.shrinkage(np.array([x])) * x
    assert greatest(lambda w: surplus(w, shrunk), *penalty.bounds) <= 1e-9


each_family = pytest.mark.parametrize("power", [1, 1.01, 1.5, 1.9, 2])
amounts = st.sampled_from([0, 1e-4, 0.7, 3, 1e5])


@each_family
@given(amounts, number, number, stiffnesses)
def test_a_tweedie_loss_its_conjugate_and_its_step(power, amount, margin, earlier, stiffness):
    loss, y = tweedie(power, True), np.array([amount or float(power == 2)])
    margin, size = np.array([margin]), 1e-9 * (1 + y[0])
    value, dual = loss.value(y, margin), loss.dual(y, margin)
    half_deviance = mean_tweedie_deviance(y, np.exp(margin), power=power) / 2
    assert value == pytest.approx(half_deviance, abs=size)
    assert loss.dual_value(y, dual) - dual * margin == pytest.approx(value, abs=size)
    around = margin + np.array([-1e-5, 1e-5])
    assert -np.diff(loss.value(y, around)) / 2e-5 == pytest.approx(dual, rel=1e-5, abs=1e4 * size)
    slope = -np.diff(loss.dual(y, around)) / 2e-5
    assert slope == pytest.approx(loss.curvature(y, margin), rel=1e-5, abs=size)

    old = loss.dual(y, np.array([earlier]))

    def excess(t):
        return (t - margin - stiffness * (loss.dual(y, np.array([t])) - old)).item()

    if excess(-600) < 0:
        best = loss.dual(y, np.array([brentq(excess, -600, 200, xtol=1e-14, maxiter=999)]))
        assert loss.step(old, y, margin, stiffness) == pytest.approx(best, rel=1e-6, abs=10 * size)


@each_family
@given(st.integers(0, 1000))
def test_balanced_tweedie_duals_sum_to_zero_within_bounds(power, seed):
    rng, loss = np.random.default_rng(seed), tweedie(power, True)
    y = rng.exponential(size=(1, 30)) * ((rng.random(30) < 0.6) | (power == 2))
    duals = loss.dual(y, rng.normal(rng.normal(0, 2), 1, y.shape))
    even = loss.balance(duals.mean(axis=1)[:, None], y.mean(axis=1)[:, None])(y, duals)
    lower, upper = loss.dual_bounds(y)
    assert even.sum() == pytest.approx(0, abs=1e-9)
    assert ((even > lower - 1e-12) & (even < upper + 1e-12)).all()
