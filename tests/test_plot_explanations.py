"""`plot.contributions` and `plot.waterfall` draw each column's own contribution and value."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

from daskml_cocoa import (
    CalibratedClassifier,
    GBDTClassifier,
    GBDTRanker,
    GBDTRegressor,
    LinearRegression,
    LinearSVC,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    TableEncoder,
    plot,
    predict_contributions,
)
from daskml_cocoa.plot import explanations
from tests.catalogue import COLUMNS, clean_fit, table
from tests.test_plot import _draw_and_close  # noqa: F401

rng, N_ROWS = np.random.default_rng(0), 300
PRICES = {"$5 to $9": 3.0, "free": -3.0, None: 1.0}
SHOPS = pd.DataFrame(
    {
        "plan": rng.choice(list(PRICES), N_ROWS),
        "town": rng.choice(list("abcdefgh"), N_ROWS),
        "cost in $^$": np.where(rng.random(N_ROWS) < 0.1, np.nan, rng.normal(size=N_ROWS)),
        "opened": pd.Timestamp("2020") + pd.to_timedelta(rng.permutation(N_ROWS), "D"),
    }
)
SALES = (
    SHOPS.plan.map(PRICES).fillna(1)
    + SHOPS.town.map({"a": 2, "b": -2, "c": 1.5, "d": -1.5}).fillna(0)
    + SHOPS.iloc[:, 2].fillna(0) / 2
    + SHOPS.opened.rank() / N_ROWS
)


def labels(ax):
    return [tick.get_text() for tick in ax.get_yticklabels()]


def dots(ax):
    return dict(zip(labels(ax), ax.collections, strict=True))


def test_contributions_are_dots_coloured_by_rank():
    X, y = table("GBDTRegressor", 200)
    df = pd.DataFrame(X, columns=COLUMNS)
    model = GBDTClassifier(n_estimators=5).fit(df, np.digitize(y, [0, 4]))
    ax = plot.contributions(model, dd.from_pandas(df, 3), output=2, top=2, max_rows=50)
    expected = pd.DataFrame(model.predict_contributions(df[::4])[:, 2, :-1], columns=COLUMNS)
    assert labels(ax) == list(expected.abs().mean().nlargest(2).index)
    for name in "ab":
        assert_array_equal(dots(ax)[name].get_offsets()[:, 0], expected[name])
    assert_allclose(dots(ax)["a"].get_array(), (df.a[::4].rank() - 0.5) / 50)
    with pytest.raises(ValueError, match="Set output from 0 to 2"):
        plot.contributions(model, df)


@pytest.mark.parametrize(
    "model",
    [GBDTRegressor(n_estimators=30), make_pipeline(TableEncoder(), Ridge())],
    ids=["trees", "pipeline"],
)
def test_a_category_has_a_line_for_each_main_level(model):
    drawn = dots(plot.contributions(model.fit(SHOPS, SALES), SHOPS))
    assert list(drawn)[:8] == [
        *(r"plan = \$5 to \$9", "plan = missing", "plan = free"),
        *("town = a", "town = c", "town = d", "town = b", "town: 4 other levels"),
    ]
    found = predict_contributions(model, SHOPS)
    assert_allclose(drawn["plan = missing"].get_offsets()[:, 0], found[SHOPS.plan.isna(), 0])
    assert_allclose(drawn["town: 4 other levels"].get_offsets()[:, 0], found[SHOPS.town > "d", 1])
    assert_array_equal(drawn[r"cost in \$^\$"].get_array().mask, SHOPS.iloc[:, 2].isna())
    assert_allclose(drawn["opened"].get_array(), (SHOPS.opened.rank() - 0.5) / N_ROWS)


def test_wide_rows_are_explained_in_batches(monkeypatch):
    monkeypatch.setattr(explanations, "_VALUES_AT_ONCE", 100)
    (X, _), model = table("Ridge"), clean_fit("Ridge")
    drawn = dots(plot.contributions(model, sp.csr_array(X), top=1))
    expected = (X - X.mean(axis=0)) * model.coef_
    at = np.abs(expected).sum(axis=0).argmax()
    assert_allclose(drawn[f"x{at}"].get_offsets()[:, 0], expected[:, at])


def test_a_ranker_has_no_line_for_its_queries_and_a_marker_is_missing():
    X, y = table("GBDTRegressor")
    frame = pd.DataFrame({"qid": np.arange(60) // 6, "a": np.where(y > 2, -9, X[:, 0])})
    model = GBDTRanker(n_estimators=2, missing=-9, min_child_weight=0).fit(frame, y > 1)
    assert_array_equal(dots(plot.contributions(model, frame))["a"].get_array().mask, y > 2)
    assert labels(plot.waterfall(model, frame, row=y.argmax()))[1] == "a = -9"


def steps(ax):
    return np.array([(bar.get_x(), bar.get_width()) for bar in ax.patches]).T


def test_a_waterfall_leads_from_the_average_to_the_prediction():
    X = pd.DataFrame({"rooms": [1, 3, 1, 3], "town": ["$Ayr$", "$Ayr$", "Bath", "Bath"]})
    model = make_pipeline(TableEncoder(drop="first"), LinearRegression())
    model.fit(X, [400, 600, 700, 900])
    ax = plot.waterfall(model, dd.from_pandas(X, 2), row=1)
    assert labels(ax) == ["Baseline", r"town = \$Ayr\$", "rooms = 3", "This row"]
    assert_allclose(steps(ax), [[650, 500], [-150, 100]])
    assert [each.get_text() for each in ax.texts] == ["-150", "+100", "650", "600"]
    assert ax.get_title() == "Prediction: 600"
    ax = plot.waterfall(model, X, row=-1, top=1, baseline=X[:1])
    assert labels(ax)[1:3] == ["town = Bath", "1 other column"]
    assert_allclose(steps(ax), [[400, 700], [300, 200]])


def test_a_waterfall_takes_its_rows_offset():
    (X, y), offset = table("PoissonRegressor"), np.linspace(-1, 1, 60)
    model = PoissonRegressor().fit(X, y, offset=offset)
    ax = plot.waterfall(model, da.from_array(X, 25), row=40, offset=da.from_array(offset, 25))
    expected = model.predict(X, offset)[40]
    assert_allclose(np.exp(steps(ax)[:, -1].sum()), expected)
    assert ax.get_title() == f"Prediction: {expected:.4g}"
    assert len(dots(plot.contributions(model, X))) == 5


def test_a_waterfalls_title_has_the_class_and_its_final_probability():
    y = np.array(["low", "middle", "top"])[pd.qcut(SALES, 3, labels=False)]
    model = make_pipeline(TableEncoder(), LogisticRegression()).fit(SHOPS, y)
    final, row = CalibratedClassifier(model).fit(SHOPS, y), SALES.argmax()
    ax = plot.waterfall(final, SHOPS, row=row)
    assert ax.get_title() == f"Probability of “top”: {final.predict_proba(SHOPS)[row, 2]:.3g}"
    assert_allclose(steps(ax)[:, -1].sum(), model.decision_function(SHOPS)[row, 2])
    assert f"opened = {SHOPS.opened[row].date()}" in labels(ax)
    svm = make_pipeline(TableEncoder(), LinearSVC()).fit(SHOPS, y == "top")
    assert plot.waterfall(svm, SHOPS).get_title() == "Score for “True”"


def test_a_waterfall_refuses_what_is_no_row():
    (X, _), model = table("Ridge"), clean_fit("Ridge")
    with pytest.raises(ValueError, match="among the 60 of X, not 60"):
        plot.waterfall(model, X, row=60)
    with pytest.raises(ValueError, match="Give rows and a position"):
        plot.waterfall(model, X[0])
