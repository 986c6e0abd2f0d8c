import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from daskml_cocoa import LogisticRegression, Ridge
from daskml_cocoa.linear.objectives import ElasticNetPenalty, Squared
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solvers.cocoa import rounding
from daskml_cocoa.linear.solvers.cocoa.rounding import Message
from daskml_cocoa.runtime.collectives.fold import add, fold
from daskml_cocoa.solvers import CoCoA
from tests.clusters import patched_everywhere
from tests.disturbance import AtRound
from tests.linear.reference import make_data, objective, optimum

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@given(st.integers(0, 99), st.integers(1, 20), st.integers(-60, 60))
def test_a_sum_is_within_its_drift_at_any_scale(seed, n_blocks, power):
    parts = np.random.default_rng(seed).standard_normal((n_blocks, 2, 30)) * 10.0**power
    nodes = (((0, k), Message.of(part, True)) for k, part in enumerate(parts))
    (total,) = fold(nodes, n_blocks, add).values()
    error = np.linalg.norm(total.unpacked() - parts.sum(axis=0), axis=1)
    assert (error <= total.drift(n_blocks)).all()


@given(st.integers(0, 99), st.sampled_from([0.0, 0.5]), st.booleans(), st.floats(1e-3, 3))
def test_the_allowance_covers_the_worst_direction(seed, l1, positive, drift):
    penalty = ElasticNetPenalty(l1, 0.3, positive)
    problem, v = Problem(Squared(), (penalty,), 1.0), np.random.default_rng(seed).normal(size=20)
    allowed = rounding.allowing_for(np.array([drift]), problem, problem.feasibility(v[None]))
    uphill = penalty.prox(1e30 * v, 1e30)
    worst = penalty.conjugate(v + drift * uphill / np.linalg.norm(uphill))
    assert allowed.conjugate[0] == pytest.approx(worst)


@pytest.mark.parametrize("offset", [0, 1e3])
def test_a_tight_tolerance_is_still_reached(offset, monkeypatch):
    monkeypatch.setattr(rounding, "LONG", 0)
    X, y, _ = make_data("real")
    X, y = X + offset, y + offset**2
    model = Ridge(30.0, solver=CoCoA("dual", 4), tol=1e-9).fit(X, y)
    best = objective(optimum("Ridge", {"alpha": 30.0}, X, y), X, y)
    assert objective(model, X, y) == pytest.approx(best, rel=2e-9)


def test_long_vectors_take_half_the_bytes_and_no_more_rounds(client):
    X = sp.random_array((2000, rounding.LONG), density=1e-3, rng=0, format="csr")
    y = np.arange(2000) % 2
    model = LogisticRegression(C=0.1, solver=CoCoA("dual", 2))
    model.set_callbacks(AtRound({}))  # so that each round's bytes are counted apart
    rounded = model.fit(X, y).history_["bytes"]
    with patched_everywhere(client, f"{rounding.__name__}.LONG", np.inf):
        whole = model.fit(X, y).history_["bytes"]
    assert len(rounded) == len(whole)
    assert rounded[1] == pytest.approx(whole[1] / 2, rel=0.02)
