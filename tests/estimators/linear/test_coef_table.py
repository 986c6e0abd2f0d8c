"""`coef_table` against statsmodels, and under a ridge penalty against the formula."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from numpy.testing import assert_allclose

from daskml_cocoa import (
    ElasticNet,
    GammaRegressor,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    TweedieRegressor,
)
from tests.data.several_blocks import several_blocks
from tests.linear.reference import make_amounts, make_data

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")

LOG = sm.families.links.Log()
TIGHT = {"alpha": 0, "tol": 1e-8}
MODELS = {
    "normal": (LinearRegression(), sm.families.Gaussian()),
    "origin": (LinearRegression(fit_intercept=False), sm.families.Gaussian()),
    "logistic": (LogisticRegression(C=np.inf, tol=1e-8), sm.families.Binomial()),
    1: (PoissonRegressor(**TIGHT), sm.families.Poisson()),
    1.5: (TweedieRegressor(power=1.5, **TIGHT), sm.families.Tweedie(LOG, 1.5)),
    2: (GammaRegressor(**TIGHT), sm.families.Gamma(LOG)),
}


@pytest.mark.filterwarnings("ignore:::statsmodels")
@pytest.mark.parametrize("cov", ["model", "robust"])
@pytest.mark.parametrize("kind", MODELS)
def test_the_table_is_that_of_statsmodels_on_repeated_rows(kind, cov):
    model, family = MODELS[kind]
    if isinstance(kind, str):
        (X, y, weight), more = make_data("binary" if kind == "logistic" else "real"), {}
    else:
        X, y, weight, offset = make_amounts(kind)
        more = {"offset": offset}
    rows = np.arange(len(y)).repeat(weight.astype(int))
    design = sm.add_constant(X) if model.fit_intercept else X
    theirs = sm.GLM(y[rows], design[rows], family, **{k: v[rows] for k, v in more.items()})
    theirs = theirs.fit(tol=1e-13, cov_type="HC0" if cov == "robust" else "nonrobust")
    given = sp.csr_array(X) if cov == "robust" else X
    table = model.fit(given, y, weight, **more).coef_table(given, y, weight, cov=cov, **more)
    assert list(table) == ["coef", "se", "z", "p", "lower", "upper"]
    assert list(table.index[:2]) == (["intercept", "x0"] if model.fit_intercept else ["x0", "x1"])
    expected = np.c_[theirs.params, theirs.bse, theirs.tvalues, theirs.pvalues, theirs.conf_int()]
    assert_allclose(table, expected, rtol=1e-4, atol=1e-5)


def test_blocks_of_features_far_from_zero_lose_no_digits(backend):
    X, y, _ = make_data("real")
    expected = LinearRegression().fit(X, y).coef_table(X, y, cov="robust")
    far = da.from_array(X + 1e7, (40, -1))
    with several_blocks():
        table = LinearRegression().fit(far, y).coef_table(far, y, cov="robust")
    assert_allclose(table[1:], expected[1:], rtol=1e-4, atol=1e-6)


def test_a_ridge_penalty_is_added_to_the_information():
    X, y, _ = make_data("real")
    factors = np.arange(12.0)
    model = Ridge(3.0, penalty_factor=factors, standardize=True).fit(X, y)
    design = sm.add_constant(X)
    inverse = np.linalg.inv(design.T @ design + np.diag(np.r_[0, 3 * factors * X.var(axis=0)]))
    spare = len(y) - np.trace(inverse @ design.T @ design)
    dispersion = ((y - model.predict(X)) ** 2).sum() / spare
    assert_allclose(model.coef_table(X, y).se, np.sqrt(dispersion * np.diagonal(inverse)))


def test_collinear_columns_are_named():
    X, y, _ = make_data("real", p=3)
    plain = pd.DataFrame(X, columns=list("abc"))
    for more, names in [
        ({"d": plain.a - 2 * plain.c}, "'a', 'c', 'd' is"),
        ({"d": 5.0}, "'d' is constant"),
        ({"d": X[:, 0] > 0, "e": X[:, 0] <= 0}, "'d', 'e' is"),
    ]:
        with pytest.raises(ValueError, match=f"column {names}"):
            LinearRegression().fit(plain.assign(**more), y).coef_table(plain.assign(**more), y)


def test_other_data_than_the_fits_is_warned_of():
    X, y, _, offset = make_amounts(1)
    model = PoissonRegressor(alpha=0).fit(X, y, offset=offset + 1)
    with pytest.warns(UserWarning, match="offset of the fit"):
        model.coef_table(X, y, offset=offset)


@pytest.mark.parametrize(
    ("model", "kind", "options", "message"),
    [
        (ElasticNet(), "real", {}, "without an L1 term"),
        (Ridge(positive=True), "real", {}, "positive=True"),
        (Ridge(), "targets", {}, "one target"),
        (LogisticRegression(), "classes", {}, "two classes"),
        (LogisticRegression(class_weight="balanced"), "binary", {}, "cov='robust'"),
        (Ridge(), "real", {"offset": np.zeros(150)}, "without an offset"),
        (Ridge(), "real", {"cov": "HC3"}, "'model' or 'robust'"),
        (LinearRegression(), "real", {"sample_weight": 1 / 150}, "total weight of 1"),
    ],
)
def test_what_has_no_table_is_refused(model, kind, options, message):
    X, y, _ = make_data(kind)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y).coef_table(X, y, **options)
