"""`alpha` and `alphas`, by which scikit-learn sets a logistic penalty from its release 1.10."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification

from daskml_cocoa import LogisticRegression, LogisticRegressionCV, load_model

X, y = make_classification(300, 6, n_redundant=0, flip_y=0.2, random_state=0)


@pytest.mark.parametrize("alpha", [0, 0.1, 40])
def test_alpha_multiplies_the_penalty(alpha):
    model = LogisticRegression(alpha=alpha, tol=1e-12).fit(X, y)
    gradient = (model.predict_proba(X)[:, 1] - y) @ X + alpha * model.coef_[0]
    assert_allclose(gradient, 0, atol=1e-4)


@pytest.mark.parametrize(("alphas", "Cs"), [(4, 4), ([256, 2, 0], [1 / 256, 0.5, np.inf])])
def test_alphas_are_the_inverses_of_cs(alphas, Cs, tmp_path):
    LogisticRegressionCV(alphas=alphas).fit(X, y).save_model(tmp_path / "model")
    ours, same = load_model(tmp_path / "model"), LogisticRegressionCV(Cs=Cs).fit(X, y)
    assert_array_equal(ours.coef_, same.coef_)
    assert_allclose(ours.alphas_, 1 / same.Cs_)
    assert ours.alpha_ == pytest.approx(1 / same.C_[0])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LogisticRegression(C=2, alpha=0.5), "both set"),
        (LogisticRegressionCV(Cs=3, alphas=[1, 2]), "both set"),
        (LogisticRegressionCV(alphas=[1, -2]), "at least 0"),
    ],
)
def test_a_penalty_that_is_set_twice_or_negative_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
