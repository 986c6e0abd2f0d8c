"""A setting that is absurdly large, or that contradicts another, is refused at once and by name."""

import numpy as np
import pytest
from sklearn.model_selection import LeavePOut, ShuffleSplit

from daskml_cocoa import (
    ElasticNetCV,
    Lasso,
    LassoCV,
    LinearSVC,
    LogisticRegression,
    LogisticRegressionCV,
    RidgeCV,
)

X = np.random.default_rng(0).normal(size=(60, 2))
y = np.arange(60) % 2


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LassoCV(alphas=10**9), "alphas asks for 1,000,000,000 values"),
        (LassoCV(alphas=np.ones(10_001)), "alphas asks for 10,001 values"),
        (LassoCV(alphas=["weak"]), "alphas must hold numbers"),
        (LassoCV(eps=10), "eps is the last alpha over the first"),
        (ElasticNetCV(l1_ratio=np.ones(10**5)), "l1_ratio asks for"),
        (ElasticNetCV(l1_ratio=np.ones(1000), alphas=10**4), "alphas, l1_ratio and cv ask for"),
        (RidgeCV(np.ones(10**6)), "alphas asks for"),
        (LogisticRegressionCV(Cs=10**30), "Cs asks for"),
        (LogisticRegressionCV(l1_ratios=[]), "l1_ratios asks for 0 values"),
        (LogisticRegressionCV(Cs=10**4, l1_ratios=np.ones(1000)), "Cs, l1_ratios and cv ask for"),
        (LassoCV(cv=10**9), "cv=1000000000 asks for more folds"),
        (LogisticRegressionCV(cv=10**30), "cv=10+ asks for more folds"),
        (RidgeCV(cv=ShuffleSplit(10**9)), "cv asks for 1,000,000,000 folds"),
        (RidgeCV(cv=LeavePOut(20)), "cv asks for"),
        (LinearSVC(max_iter=10**30), "'max_iter' parameter"),
        (LinearSVC(C=10**400), "C is too large"),
        (LogisticRegression(penalty="l2", l1_ratio=0.5), "l1_ratio=0.5 contradicts penalty='l2'"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_the_argument_is_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)


@pytest.mark.parametrize("given", [{"alphas": 10**9}, {"alphas": 0}, {"n_alphas": -1}, {"eps": 0}])
def test_a_path_names_it_too(given):
    with pytest.raises(ValueError, match=r"^(alphas|eps) "):
        Lasso.path(X, y, **given)


def test_large_values_that_cost_nothing_are_taken():
    expected = LogisticRegression(C=np.inf).fit(X, y).predict_proba(X)
    model = LogisticRegression(C=10**30, max_iter=10**18, tol=0.1)
    assert np.allclose(model.fit(X, y).predict_proba(X), expected, atol=0.05)
