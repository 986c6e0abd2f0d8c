"""Which stages "auto" plans for a problem and a shape, with no fitting."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskml_cocoa.linear.auto import TABLE, choose
from daskml_cocoa.linear.objectives import (
    ElasticNetPenalty,
    Hinge,
    Logistic,
    Poisson,
    Softmax,
    Squared,
    SquaredHinge,
    Tweedie,
)
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solver import Shape

LOSSES = {
    "squared": Squared(),
    "logistic": Logistic(),
    "softmax": Softmax(),
    "hinge": Hinge(),
    "squared hinge": SquaredHinge(),
    "poisson": Poisson(),
    "not convex": Tweedie(3.0),
}
PENALTIES = {
    "l1": ElasticNetPenalty(l1=1.0),
    "l2": ElasticNetPenalty(l2=1.0),
    "none": ElasticNetPenalty(),
}


def case(loss, penalty, outputs, rows, features, stored=None):
    """Sparse data has so many entries `stored` in each row."""
    problem = Problem(LOSSES[loss], (PENALTIES[penalty],) * outputs, 1.0)
    nnz = rows * min(stored or features, features)
    return problem, Shape(rows, features, nnz, bool(stored), np.dtype(float), (1, 1))


def names(stages):
    def name(solver):
        settings = solver.get_params()
        form = settings.get("form", "row space" if settings.get("row_space") else None)
        return f"{solver.name} ({form})" if form else solver.name

    return ", ".join(name(stage.solver) for stage in stages)


# The loss, penalty, outputs, rows, features and stored entries; the stages; and whether the
# interior-point method is in reserve.
PLANS = [
    (("squared", "l1", 1, 100, 5000), "working_set, cocoa (primal)", True),
    (("squared", "l1", 1, 100, 257), "working_set, cocoa (primal)", True),
    (("logistic", "l1", 1, 10**6, 3000), "working_set, cocoa (primal)", False),
    (("logistic", "l1", 1, 10**6, 3000, 30), "quasi_newton", True),
    (("logistic", "l1", 1, 10**7, 3000, 30), "quasi_newton", False),
    (("squared", "l1", 1, 100, 256), "gram", False),
    (("squared", "l2", 1, 10**6, 4096), "gram", False),
    (("squared", "none", 3, 1000, 10), "gram", False),
    (("squared", "l2", 1, 10**6, 4097), "quasi_newton", False),
    (("squared", "l2", 1, 100, 5000), "newton (row space)", True),
    (("hinge", "l2", 3, 100, 300), "newton (row space)", True),
    (("logistic", "l2", 1, 1000, 50), "newton", True),
    (("logistic", "none", 1, 1000, 50), "newton", False),
    (("poisson", "l2", 1, 10**6, 2048), "newton", False),
    (("softmax", "l2", 10, 10**6, 120), "newton", False),
    (("softmax", "l1", 10, 10**6, 121), "newton", False),
    (("softmax", "l2", 10, 10**6, 121), "quasi_newton, newton", False),
    (("hinge", "l2", 1, 10**6, 2048), "newton", False),
    (("hinge", "l2", 1, 10**6, 2049), "cocoa (dual), newton", False),
    (("hinge", "l2", 1, 10**4, 10**5, 50), "cocoa (dual), quasi_newton", True),
    (("logistic", "l2", 1, 10**4, 10**5, 50), "cocoa (dual), quasi_newton", True),
    (("logistic", "l2", 1, 2000, 8000), "cocoa (dual), quasi_newton", False),
    (("logistic", "l2", 1, 2001, 8000), "quasi_newton", False),
    (("logistic", "l2", 1, 10**6, 10**6, 50), "quasi_newton", False),
    (("softmax", "l2", 5, 10**4, 10**5, 50), "quasi_newton", False),
    (("squared hinge", "l2", 20, 10**4, 2**20, 50), "quasi_newton", False),
    (("squared hinge", "l2", 3000, 10**5, 256), "quasi_newton", False),
    (("squared hinge", "l1", 3000, 10**5, 256), "quasi_newton", False),
    (("hinge", "l2", 3000, 10**5, 256), "cocoa (dual), quasi_newton", False),
    (("not convex", "l2", 1, 10**5, 5000), "newton", False),
]


@pytest.mark.parametrize(("given", "stages", "reserve"), PLANS, ids=str)
def test_the_plan(given, stages, reserve):
    plan = choose("auto", *case(*given))
    assert (names(plan.stages), plan.reserve is not None) == (stages, reserve)


def test_every_row_of_the_table_wins_somewhere():
    chosen = [choose("auto", *case(*given)).stages for given, *_ in PLANS]
    assert all(any(row.stages is stages for stages in chosen) for row in TABLE)


@given(
    st.sampled_from(sorted(LOSSES.keys() - {"not convex"})),
    st.sampled_from(["l1", "l2"]),
    *[st.integers(1, 10**power) for power in (4, 9, 8)],
    st.none() | st.integers(1, 1000),
)
def test_every_penalised_convex_problem_has_a_plan_that_can_run(
    loss, penalty, outputs, rows, features, stored
):
    problem, shape = case(loss, penalty, outputs, rows, features, stored)
    stages = choose("auto", problem, shape).stages
    assert not any(stage.solver.obstacle(problem, shape) for stage in stages)
    assert len({stage.solver.by_columns(problem, shape) for stage in stages}) == 1


def test_a_refusal_recommends_only_what_would_work():
    with pytest.raises(ValueError, match=r"squared loss\. These can: 'auto', 'cocoa', 'newton'"):
        choose("gram", *case("logistic", "l2", 1, 100, 10))
    hopeless = case("not convex", "l2", 1, 10**5, 20_000)
    with pytest.raises(ValueError, match=r"No solver can fit this model.*fewer features"):
        choose("auto", *hopeless)
    with pytest.raises(ValueError, match="No other can"):
        choose("cocoa", *hopeless)


def test_the_manual_shows_the_table():
    rows = [f"| {row.words} | {names(row.stages)} |" for row in TABLE]
    page = (Path(__file__).parents[2] / "docs" / "solvers.md").read_text(encoding="utf-8")
    assert "\n".join(["|---|---|", *rows, "", ""]) in page
