"""Newton's method in the span of the rows, against scikit-learn in the features."""

import numpy as np
import pytest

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
