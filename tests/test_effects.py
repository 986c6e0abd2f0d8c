"""`plot.effects` draws what the model predicts, with the intervals of `coef_table`."""

import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

from daskml_cocoa import (
    GBDTRegressor,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    TableEncoder,
    coef_table,
    plot,
)

RNG, N = np.random.default_rng(0), 3000
X = pd.DataFrame(
    {
        "age": RNG.integers(18, 80, N),
        "plan": RNG.choice(["basic", "full", "$5 $ a day"], N, p=[0.2, 0.5, 0.3]),
        "smokes": RNG.binomial(1, 0.3, N),
    }
)
YEARS = RNG.uniform(0.5, 2, N)
Y = RNG.poisson(YEARS * (1 + ((X.age - 45) / 30) ** 2) * 1.5**X.smokes)
OFFSET = np.log(YEARS)


@pytest.fixture(autouse=True)
def _draw_and_close():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def poisson(alpha=0, l1_ratio=0, **encoding):
    encoder = TableEncoder(drop={"plan": "basic"}, **encoding)
    model = PoissonRegressor(alpha=alpha, l1_ratio=l1_ratio, tol=1e-10)
    return make_pipeline(encoder, model).fit(X, Y, poissonregressor__offset=OFFSET)


def labels(ax):
    return [each.get_text() for each in ax.get_xticklabels()]


def exposure(ax):
    (bars,) = set(ax.get_shared_x_axes().get_siblings(ax)) - {ax}
    return [bar.get_height() for bar in bars.patches]


def intervals(ax):
    return np.array(ax.collections[0].get_segments())[:, :, 1]


def test_levels_show_the_tables_relativities_over_their_exposure(backend):
    steps, table = poisson(), X.assign(y=Y, offset=OFFSET, group=np.arange(N) % 50)
    lazy = dd.from_pandas(table, npartitions=3)
    options = {"offset": lazy.offset, "cov": "cluster", "groups": lazy.group}
    _, plan, smokes = plot.effects(steps, lazy[list(X)], lazy.y, **options)
    found = np.exp(coef_table(steps, X, Y, offset=OFFSET, cov="cluster", groups=table.group))

    assert labels(plan) == [r"\$5 \$ a day", "basic", "full"]
    rows = found.loc[["plan_$5 $ a day", "plan_full"]]
    assert_allclose(plan.lines[0].get_ydata(), np.insert(rows.coef, 1, 1))
    assert_allclose(intervals(plan), np.insert(rows[["lower", "upper"]].values, 1, 1, axis=0))
    assert_allclose(exposure(plan), pd.Series(YEARS).groupby(X.plan).sum())
    assert labels(smokes) == ["0", "1"]
    assert_allclose(intervals(smokes)[1], found.loc["smokes", ["lower", "upper"]])


def test_a_spline_has_the_models_curve_and_statsmodels_band():
    steps = poisson(splines={"age": 5})
    (ax,) = plot.effects(steps, X, Y, offset=OFFSET, cov="model", columns=["age"])
    ages, curve = ax.lines[0].get_data()
    rows, middle = X.iloc[[0] * len(ages)].assign(age=ages), np.abs(curve - 1).argmin()
    assert_allclose(ages, np.arange(18, 80))
    assert abs(ages[middle] - np.median(X.age)) <= 1
    assert_allclose(curve, (rates := steps.predict(rows, offset=0)) / rates[middle])

    def design(table):
        features = steps[0].transform(table)
        return np.c_[np.ones(len(table)), getattr(features, "toarray", lambda: features)()]

    theirs = sm.GLM(Y, design(X), sm.families.Poisson(), offset=OFFSET).fit()
    contrasts = design(rows) - design(rows)[middle]
    errors = np.sqrt(np.diag(contrasts @ theirs.cov_params() @ contrasts.T))
    band = pd.DataFrame(ax.collections[0].get_paths()[0].vertices).groupby(0)[1].max()
    assert_allclose(band, curve * np.exp(1.959964 * errors), rtol=1e-5)


def test_an_interaction_has_a_curve_for_each_level():
    steps = poisson(splines={"age": 4}, interactions=[("age", "plan")])
    (ax,) = plot.effects(steps, X, Y, offset=OFFSET, columns=["age"])
    assert ax.get_legend().get_texts()[2].get_text() == "plan = full"
    ages, basic, full = ax.lines[1].get_xdata(), ax.lines[1].get_ydata(), ax.lines[2].get_ydata()
    rows = X.iloc[[0] * len(ages)].assign(age=ages)
    rates = [steps.predict(rows.assign(plan=plan), offset=0) for plan in ("basic", "full")]
    assert_allclose(full / basic, rates[1] / rates[0])


def test_a_model_that_selects_has_no_intervals():
    (ax,) = plot.effects(poisson(1e-3, 1), X, Y, offset=OFFSET, columns="smokes")
    assert_allclose(*intervals(ax).T)
    assert 1.3 < ax.lines[0].get_ydata()[1] < 1.7


@pytest.mark.parametrize(
    ("model", "axis"), [(LinearRegression(), "Effect"), (LogisticRegression(), "Odds ratio")]
)
def test_dates_and_missing_numbers_get_panels_of_their_own(model, axis):
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(N) % 1000, "D")
    table = pd.DataFrame({"day": days, "age": X.age.where(X.index % 9 > 0)})
    steps = make_pipeline(TableEncoder(drop="first"), model).fit(table, Y > 1)
    panels = plot.effects(steps, table, Y > 1)
    assert {ax.get_ylabel() for ax in panels} == {axis}
    assert 2020 < panels[0].lines[0].get_xdata().mean() < 2023
    assert labels(panels[-1]) == ["known", "missing"]
    assert_allclose(exposure(panels[-1]), [table.age.count(), table.age.isna().sum()])


def test_what_cannot_be_drawn_is_named():
    with pytest.raises(ValueError, match="columns names 'agee'"):
        plot.effects(poisson(), X, Y, offset=OFFSET, columns=["agee"])
    with pytest.raises(ValueError, match="offset"):
        plot.effects(poisson(), X, Y)
    with pytest.raises(ValueError, match="needs a pipeline of a TableEncoder"):
        plot.effects(GBDTRegressor(n_estimators=1).fit(X, Y), X, Y)
