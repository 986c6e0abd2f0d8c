"""A fit that the penalty on its intercept has spoilt is refused, and no other."""

import re

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import datasets, svm
from sklearn.base import clone

from daskml_cocoa import LinearSVC, LinearSVR, LogisticRegression

rng = np.random.default_rng(0)
X = rng.normal(size=(1000, 3))
x, FAR = X[:, 0], X + np.array([1000, 0, 0])
LABELS = x + 0.3 * rng.normal(size=1000) > 0.3


@pytest.mark.parametrize(
    ("model", "features", "y"),
    [
        (LinearSVR(), X, 50_000 + 100 * x),
        (LinearSVR(), X, np.full(1000, 50_000)),
        (LinearSVR(loss="squared_epsilon_insensitive"), X, 1e6 + x),
        (LinearSVR(), da.from_array(FAR, 300), x),
        (LinearSVC(), FAR, LABELS),
        (LinearSVC(loss="hinge"), sp.csr_array(FAR), LABELS),
        (LinearSVC(penalty="l1", C=0.1), FAR, LABELS),
        (LinearSVC(class_weight="balanced"), FAR, np.digitize(x, [-0.5, 0.5])),
        (LogisticRegression(solver="liblinear"), FAR, LABELS),
    ],
    ids=lambda each: str(each) if hasattr(each, "fit") else "",
)
def test_a_spoilt_fit_is_refused_with_a_remedy_that_works(model, features, y):
    with pytest.raises(ValueError, match="penalises the intercept") as refusal:
        model.fit(features, y)
    assert not hasattr(model, "coef_")
    scaling = float(re.search(r"intercept_scaling=(\S+)\.$", str(refusal.value))[1])
    mended = clone(model).set_params(intercept_scaling=scaling).fit(features, y)
    assert mended.score(features, y) > 0.85 or np.allclose(mended.predict(features), y)


@pytest.mark.filterwarnings("ignore:Liblinear failed")
@pytest.mark.parametrize(
    "data",
    [
        datasets.load_iris(return_X_y=True),
        datasets.load_wine(return_X_y=True),
        datasets.load_breast_cancer(return_X_y=True),
        (X + 100, rng.random(1000) < 0.5),
        (X + np.array([0, 1000, 0]), LABELS),
    ],
    ids=["iris", "wine", "cancer", "noise", "far-but-useless"],
)
def test_features_far_from_zero_are_taken_where_they_do_no_harm(data):
    expected = svm.LinearSVC(dual=False, tol=1e-10).fit(*data).score(*data)
    assert LinearSVC().fit(*data).score(*data) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_a_small_c_may_shrink_the_intercept_that_unequal_classes_need(penalty):
    rare = x > 1.8
    ours, theirs = (kind(penalty, C=1e-4, dual=False) for kind in (LinearSVC, svm.LinearSVC))
    assert ours.fit(X + 1, rare).intercept_ == pytest.approx(
        theirs.fit(X + 1, rare).intercept_, abs=0.01
    )


@pytest.mark.parametrize("y", [200 + x, np.full(1000, 5.0), np.zeros(1000)])
def test_so_are_targets(y):
    assert np.allclose(LinearSVR().fit(X, y).predict(X), y, atol=0.05)
