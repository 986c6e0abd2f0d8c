"""Clustered errors, the fit's statistics and pipelines' own units, on statsmodels' real tables."""

from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn import preprocessing
from sklearn.pipeline import make_pipeline

from daskml_cocoa import (
    GBDTRegressor,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    TableEncoder,
    TweedieRegressor,
    TweedieRegressorCV,
    coef_table,
)
from daskml_cocoa.linear.diagnostics import clusters

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")

FAMILIES = sm.families
LOG = FAMILIES.links.Log()
NUMBERS = ["lncoins", "idp", "disea"]


@cache
def visits():
    """The RAND health insurance experiment, in which a person's years are alike but for visits."""
    table = sm.datasets.randhie.load_pandas().data
    person = table.drop(columns="mdvis").diff().ne(0).any(axis=1).cumsum()
    health = np.select([table.hlthg > 0, table.hlthf + table.hlthp > 0], ["good", "fair"], "best")
    rng = np.random.default_rng(0)
    table = table.assign(person=person, health=health, offset=rng.normal(0, 0.3, len(table)))
    table["weight"] = rng.integers(1, 4, len(table))
    return table[person % 10 == 0].sample(frac=1, random_state=0).reset_index(drop=True)


def glm(power):
    return TweedieRegressor(power=power, alpha=0, tol=1e-12)


MODELS = {
    "normal": (LinearRegression(), FAMILIES.Gaussian(), lambda visits: visits),
    "logistic": (LogisticRegression(C=np.inf, tol=1e-12), FAMILIES.Binomial(), np.sign),
    "poisson": (glm(1), FAMILIES.Poisson(), lambda visits: visits),
    "tweedie": (glm(1.4), FAMILIES.Tweedie(LOG, 1.4), lambda visits: visits),
    "gamma": (glm(2), FAMILIES.Gamma(LOG), lambda visits: visits + 1),
    "inverse_gaussian": (glm(3), FAMILIES.InverseGaussian(LOG), lambda visits: visits + 1),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("weight_type", [None, "precision", "frequency"])
def test_clustered_errors_and_statistics_match_statsmodels(name, weight_type):
    table, (model, family, target) = visits(), MODELS[name]
    weight = table.weight if weight_type else None
    rows = table.loc[table.index.repeat(weight)] if weight_type == "frequency" else table
    design = target(rows.mdvis), sm.add_constant(rows[NUMBERS]), family, rows.offset
    precisions = {"var_weights": weight} if weight_type == "precision" else {}
    plain = sm.GLM(*design, **precisions).fit(tol=1e-13)
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": rows.person}, "maxiter": 1}
    peer = sm.GLM(*design, **precisions).fit(plain.params, method="newton", **clustered)

    given = table[NUMBERS], target(table.mdvis), weight, table.offset
    found = model.fit(*given).coef_table(*given, "cluster", weight_type, table.person)
    assert_allclose(found[["coef", "se"]].T, [peer.params, peer.bse], rtol=1e-5)
    expected = {
        "deviance": plain.deviance,
        "null_deviance": plain.null_deviance,
        "dispersion": plain.scale,
        "log_likelihood": plain.llf,
        "aic": plain.aic,
        "n_groups": table.person.nunique(),
    }
    assert found.attrs == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_groups_meet_a_bucket_at_a_time_and_far_columns_keep_their_digits(form, monkeypatch):
    table = visits()
    X, y, groups = table[NUMBERS].to_numpy(), table.mdvis, table.person
    peer = sm.OLS(y, sm.add_constant(X)).fit(cov_type="cluster", cov_kwds={"groups": groups})
    monkeypatch.setattr(clusters, "BUCKET_ENTRIES", 200)
    X = form(X + np.array([0, 0, 1e8]))
    found = LinearRegression().fit(X, y).coef_table(X, y, cov="cluster", groups=groups)
    assert_allclose(found.se[1:], peer.bse[1:], rtol=1e-6)


def test_a_lazy_pipeline_gives_own_units_with_groups_in_any_partitions(backend):
    table = visits().assign(person=lambda table: "person " + table.person.astype(str))
    formula = "mdvis ~ lncoins + idp + disea + C(health, Treatment('good'))"
    formula += " + disea:C(health, Treatment('good')) + lncoins:disea"
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": visits().person}}
    peer = smf.glm(formula, table, family=FAMILIES.Poisson(), offset=table.offset).fit(**clustered)

    lazy = dd.from_pandas(table, 5)
    X, pairs = lazy[[*NUMBERS, "health"]], [("disea", "health"), ("lncoins", "disea")]
    steps = make_pipeline(TableEncoder(drop={"health": "good"}, interactions=pairs), glm(1))
    steps.fit(X, lazy.mdvis, tweedieregressor__offset=lazy.offset)
    found = coef_table(steps, X, lazy.mdvis, offset=lazy.offset, cov="cluster", groups=lazy.person)
    names = peer.params.index.str.replace(r"C\(.*\)\[T\.(.*)\]", r"health_\1", regex=True)
    names = ["intercept", *names[1:]]
    assert sorted(found.index) == sorted(names)
    assert_allclose(found.loc[names, ["coef", "se"]].T, [peer.params, peer.bse], rtol=1e-5)
    assert_allclose(found.loc[names, ["lower", "upper"]], peer.conf_int(), rtol=1e-4)


def test_a_spline_has_the_likelihood_of_any_basis_on_its_knots():
    table, steps = visits(), make_pipeline(TableEncoder(splines={"disea": 4}), glm(1))
    found = coef_table(steps.fit(table[NUMBERS], table.mdvis), table[NUMBERS], table.mdvis)
    inner = np.quantile(table.disea, [1 / 3, 2 / 3], method="inverted_cdf").tolist()
    formula = f"mdvis ~ lncoins + idp + bs(disea, knots={inner})"
    peer = smf.glm(formula, table, family=FAMILIES.Poisson()).fit(cov_type="HC0")
    assert found.attrs["aic"] == pytest.approx(peer.aic)
    assert_allclose(found.loc["idp", ["coef", "se"]], [peer.params.idp, peer.bse.idp], rtol=1e-5)


@pytest.mark.parametrize(
    "scalers",
    [
        [preprocessing.StandardScaler()],
        [preprocessing.MinMaxScaler(), preprocessing.StandardScaler(with_mean=False)],
        [TableEncoder(), preprocessing.RobustScaler(), "passthrough", preprocessing.MaxAbsScaler()],
    ],
)
def test_scalers_change_nothing_in_the_table(scalers):
    X, y = visits()[NUMBERS], visits().mdvis
    steps = make_pipeline(*scalers, glm(1)).fit(X, y)
    pd.testing.assert_frame_equal(coef_table(steps, X, y), glm(1).fit(X, y).coef_table(X, y))


def test_a_cross_validated_pipeline_has_a_table_at_its_default_settings():
    X, y, groups = visits()[[*NUMBERS, "health"]], visits().mdvis, visits().person
    steps = make_pipeline(TableEncoder(drop="first"), TweedieRegressorCV(power=1, cv=3))
    found = coef_table(steps.fit(X, y), X, y, cov="cluster", groups=groups)
    moved = X[:1].assign(disea=X.disea[0] + 1)
    assert np.exp(found.coef["disea"]) == pytest.approx(steps.predict(moved) / steps.predict(X[:1]))


def test_a_firms_own_coefficient_has_no_clustered_error():
    firms = sm.datasets.grunfeld.load_pandas().data
    X, y = firms[["value", "capital", "firm"]], firms.invest
    steps = make_pipeline(TableEncoder(drop="first"), LinearRegression()).fit(X, y)
    found = coef_table(steps, X, y, cov="cluster", groups=firms.firm)
    clustered = {"cov_type": "cluster", "cov_kwds": {"groups": firms.firm.factorize()[0]}}
    peer = smf.ols("invest ~ value + capital + firm", firms).fit(**clustered)
    assert found.se.dropna().to_dict() == pytest.approx(peer.bse[["value", "capital"]].to_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov": "cluster"}, "go together"),
        ({"groups": np.arange(60)}, "go together"),
        ({"cov": "cluster", "groups": np.arange(60) % 9}, "Too few groups.*groups has 9"),
        ({"cov": "cluster", "groups": np.zeros(60)}, "Too few groups.*groups has 1"),
        ({"cov": "cluster", "groups": 3}, "groups"),
        ({"cov": "cluster", "groups": [None, *range(59)]}, "groups contains NaN"),
        ({"cov": "cluster", "groups": np.arange(59)}, "groups has 59"),
        ({"cov": "cluster", "groups": np.arange(120).reshape(60, 2)}, "groups must have one"),
    ],
)
def test_groups_that_cannot_serve_are_refused(options, message):
    X, y = visits()[NUMBERS][:60], visits().mdvis[:60]
    with pytest.raises(ValueError, match=message):
        coef_table(PoissonRegressor().fit(X, y), X, y, **options)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([preprocessing.PowerTransformer(), glm(1)], "back through this PowerTransformer"),
        ([preprocessing.StandardScaler(), TableEncoder(), glm(1)], "first step"),
        ([GBDTRegressor(n_estimators=1)], "not this GBDTRegressor"),
    ],
)
def test_pipelines_without_own_units_are_refused(steps, message):
    X, y = visits()[NUMBERS], visits().mdvis
    with pytest.raises(ValueError, match=message):
        coef_table(make_pipeline(*steps).fit(X, y), X, y)
