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
    model.fit(given, y, weight, **more)
    table = model.coef_table(given, y, weight, cov=cov, weight_type="frequency", **more)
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
    assert_allclose(
        model.coef_table(X, y, cov="model").se, np.sqrt(dispersion * np.diagonal(inverse))
    )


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


def test_other_rows_than_the_fits_are_refused_but_not_another_order():
    X, y, weight, offset = make_amounts(1)
    given = [X, y, weight / 2, offset]
    model = PoissonRegressor(alpha=0).fit(*given)
    assert_allclose(model.coef_table(*(each[::-1] for each in given)), model.coef_table(*given))
    for other in (
        [each[:100] for each in given],
        [np.concatenate([each, each]) for each in given],
        [X, y, None, offset],
        [X, y, weight / 2, offset + 0.01],
    ):
        with pytest.raises(ValueError, match=r"other rows.*offset of the fit"):
            model.coef_table(*other)


def test_coefficients_that_are_not_the_optimum_are_refused():
    X, y, _ = make_data("real")
    model = LinearRegression()
    model.coef_, model.intercept_ = np.ones(X.shape[1]), 0.0
    with pytest.raises(ValueError, match="standard errors from the optimum"):
        model.coef_table(X, y)


def test_the_default_allows_for_overdispersion_as_glum_does():
    glum = pytest.importorskip("glum")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    y = rng.poisson(np.exp(1 + 0.3 * X[:, 0]) * rng.gamma(0.6, 1 / 0.6, 2000))
    theirs = glum.GeneralizedLinearRegressor(family="poisson", alpha=0).fit(X, y).std_errors(X, y)
    model = PoissonRegressor(alpha=0).fit(X, y)
    assert_allclose(model.coef_table(X, y).se, theirs, rtol=2e-3)  # glum has n / (n - p) too
    assert (model.coef_table(X, y, cov="model").se < theirs / 2).all()


@pytest.mark.filterwarnings("ignore:::statsmodels")
@pytest.mark.parametrize(("power", "link"), [(3, "log"), (0, "log"), (2, "identity")])
def test_the_sandwich_has_the_observed_hessian_where_the_loss_is_not_convex(power, link):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(300, 2))
    y = (1 + 3 * X[:, 0] ** 4) * rng.gamma(3, size=300)
    family = sm.families.Tweedie(LOG if link == "log" else sm.families.links.Identity(), power)
    theirs = sm.GLM(y, sm.add_constant(X), family)
    best = theirs.fit(tol=1e-13).params
    bread, scores = np.linalg.inv(theirs.hessian(best, 1, observed=True)), theirs.score_obs(best, 1)
    table = TweedieRegressor(power=power, link=link, **TIGHT).fit(X, y).coef_table(X, y)
    assert_allclose(table.se, np.linalg.norm(scores @ bread, axis=0), rtol=1e-4)


@pytest.mark.parametrize("whole", [False, True])
def test_rates_with_exposures_as_weights_have_the_errors_of_their_counts(whole):
    X, y, _, offset = make_amounts(1)
    exposure = np.ceil(30 * np.exp(offset)) if whole else np.exp(offset)
    counts, rates = (X, y, None, np.log(exposure)), (X, y / exposure, exposure)
    expected, table = (PoissonRegressor(**TIGHT).fit(*d).coef_table(*d) for d in (counts, rates))
    assert_allclose(table.se, expected.se, rtol=1e-5)


@pytest.mark.parametrize("cov", ["model", "robust"])
def test_precision_weights_are_those_of_weighted_least_squares(cov):
    X, y, weight = make_data("real")
    theirs = sm.WLS(y, sm.add_constant(X), weight + 1).fit()
    for given, kind in [(weight + 1, "precision"), ((weight + 1) / 1000, None)]:
        table = LinearRegression().fit(X, y, given).coef_table(X, y, given, None, cov, kind)
        assert_allclose(table.se, theirs.bse if cov == "model" else theirs.HC0_se)


@pytest.mark.parametrize("cov", ["model", "robust"])
def test_whole_survey_weights_are_not_taken_for_counts(cov):
    X, y, _ = make_data("real")
    weight = np.random.default_rng(0).integers(500, 9000, len(y))
    model, theirs = (
        LinearRegression().fit(X, y, weight),
        sm.WLS(y, sm.add_constant(X), weight).fit(),
    )
    with pytest.raises(ValueError, match=r"weight_type='frequency'.*weight_type='precision'"):
        model.coef_table(X, y, weight, cov=cov)
    table = model.coef_table(X, y, weight, cov=cov, weight_type="precision")
    assert_allclose(table.se, theirs.bse if cov == "model" else theirs.HC0_se)


@pytest.mark.parametrize(
    ("kind", "cov", "weight"),
    [
        ("normal", "robust", np.arange(150) % 5 > 0),
        ("normal", "robust", 1 + (np.arange(150) < 2)),
        ("logistic", "model", 1 + np.arange(150) % 50),
    ],
    ids=["a mask", "a few repeats", "a fixed dispersion"],
)
def test_whole_weights_need_no_type_where_it_hardly_matters(kind, cov, weight):
    X, y, _ = make_data("binary" if kind == "logistic" else "real", p=3)
    model, family = MODELS[kind]
    rows = np.arange(len(y)).repeat(weight)
    theirs = sm.GLM(y[rows], sm.add_constant(X[rows]), family)
    theirs = theirs.fit(cov_type="HC0" if cov == "robust" else "nonrobust")
    table = model.fit(X, y, weight).coef_table(X, y, weight, cov=cov)
    assert_allclose(table.se, theirs.bse, rtol=1e-4)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_a_level_of_one_row_is_as_uncertain_as_a_row(layout):
    X, y, _ = make_data("real")
    X = layout(np.c_[X, np.arange(len(y)) == 0])
    model = LinearRegression().fit(X, y)
    robust, by_model = (model.coef_table(X, y, cov=cov).se.iloc[-1] for cov in ("robust", "model"))
    assert robust == pytest.approx(by_model, rel=0.05)


def levels(n=600):
    rng = np.random.default_rng(0)
    level, x = rng.integers(0, 3, n), rng.normal(size=n)
    X = pd.DataFrame({"x": x, "b": level == 1, "c": level == 2}).astype(float)
    return X, level, x + rng.logistic(size=n) > 0


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(C=np.inf),
        LogisticRegression(C=np.inf, tol=1e-6),
        LogisticRegression(C=1e6),
        LogisticRegression(penalty_factor={"b": 0, "c": 0}),
        PoissonRegressor(alpha=0),
        TweedieRegressor(power=1.5, alpha=0),
    ],
    ids=str,
)
@pytest.mark.parametrize(("pure", "names"), [(2, "'c':"), (0, "'b', 'c':")])
def test_separation_is_named(model, pure, names):
    X, level, y = levels()
    y &= level != pure
    with several_blocks(), pytest.raises(ValueError, match=f"separation by column {names}"):
        model.fit(X, y).coef_table(X, y)


def test_complete_separation_is_named_too():
    X, *_ = levels()
    with pytest.raises(ValueError, match="separation by column 'x'"):
        LogisticRegression(C=np.inf).fit(X, X.x > 0).coef_table(X, X.x > 0)


def test_separation_that_has_left_no_information_is_not_taken_for_collinearity():
    X, level, y = levels()
    model = LogisticRegression(C=np.inf)
    model.classes_, model.intercept_ = np.array([False, True]), np.array([-50.0])
    model.coef_ = np.array([[1.0, 50, 50]])
    with pytest.raises(ValueError, match="separation by column 1, 2:"):
        model.coef_table(X.to_numpy(), y & (level > 0))


def test_what_only_looks_like_separation_has_its_table():
    X, level, y = levels()
    y &= level != 2
    assert np.isfinite(LogisticRegression().fit(X, y).coef_table(X, y).se).all()
    y[np.argmax(level == 2)] = True
    X.loc[np.argmax(y & (level == 0)), "x"] = 1000  # a row whose class is certain
    with np.errstate(over="ignore"):
        expected = sm.Logit(y, sm.add_constant(X)).fit(disp=0, cov_type="HC0").bse
    assert_allclose(LogisticRegression(C=np.inf).fit(X, y).coef_table(X, y).se, expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("model", "kind", "options", "message"),
    [
        (ElasticNet(), "real", {}, "without an L1 term"),
        (Ridge(positive=True), "real", {}, "positive=True"),
        (Ridge(), "targets", {}, "one target"),
        (LogisticRegression(), "classes", {}, "two classes"),
        (LogisticRegression(class_weight="balanced"), "binary", {"cov": "model"}, "cov='robust'"),
        (Ridge(), "real", {"offset": np.arange(150)}, "other rows"),
        (Ridge(), "real", {"cov": "HC3"}, "'model' or 'robust'"),
        (Ridge(), "real", {"weight_type": "survey"}, "'frequency' or 'precision'"),
    ],
)
def test_what_has_no_table_is_refused(model, kind, options, message):
    X, y, _ = make_data(kind)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y).coef_table(X, y, **options)


def test_weights_that_leave_no_residuals_are_refused():
    X, y, _ = make_data("real")
    with pytest.raises(ValueError, match="total weight of 1"):
        LinearRegression().fit(X, y, 1 / 150).coef_table(X, y, 1 / 150, weight_type="frequency")
