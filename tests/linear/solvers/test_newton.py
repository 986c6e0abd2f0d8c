"""Newton's method in the span of the rows, and with no search, against scikit-learn."""

import numpy as np
import pytest

from daskml_cocoa.linear.solvers.newton import solver
from daskml_cocoa.linear.solvers.newton.solver import Newton
from tests.linear.reference import make_data, objective, optimum, ours

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize(
    ("name", "parameters", "kind"),
    [
        ("LogisticRegression", {}, "classes"),
        ("LogisticRegression", {"fit_intercept": False}, "binary"),
        ("LinearSVC", {"loss": "hinge"}, "binary"),
        ("Ridge", {}, "targets"),
    ],
)
def test_the_span_of_the_rows_holds_the_optimum_and_a_true_gap(name, parameters, kind):
    X, y, weight = make_data(kind, 30, 80)
    best = objective(optimum(name, parameters, X, y, weight), X, y, weight)
    model = ours(name, parameters | {"solver": Newton(row_space=True), "tol": 1e-8})
    model.fit(X, y, sample_weight=weight)
    assert objective(model, X, y, weight) == pytest.approx(best, rel=1e-7)
    assert model.history_["dual"].max() <= best * (1 + 1e-12)


def test_a_distant_origin_and_a_warm_start_carry_into_the_span():
    X, y, _ = make_data("binary", 30, 80)
    expected = optimum("LogisticRegression", {}, X, y).predict_proba(X)
    parameters = {"solver": Newton(row_space=True), "tol": 1e-8, "warm_start": True}
    model = ours("LogisticRegression", parameters).fit(X + 1e6, y)
    np.testing.assert_allclose(model.predict_proba(X + 1e6), expected, atol=1e-4)
    assert len(model.fit(X + 1e6, y).history_["primal"]) == 1


def test_a_step_without_a_search_is_taken_back_if_it_overshoots(monkeypatch):
    X, y, _ = make_data("binary", 300, 8)
    best = objective(optimum("LogisticRegression", {}, X, y), X, y)
    directions, needs_no_search, skipped = solver.directions, solver._needs_no_search, []

    def noted(*arguments):
        skipped.append(needs_no_search(*arguments))
        return skipped[-1]

    monkeypatch.setattr(solver, "directions", lambda *arguments: 3 * directions(*arguments))
    monkeypatch.setattr(solver, "_needs_no_search", noted)
    model = ours("LogisticRegression", {"solver": "newton", "tol": 1e-9}).fit(X, y)
    assert sum(skipped) == 1
    assert objective(model, X, y) == pytest.approx(best, rel=1e-8)
