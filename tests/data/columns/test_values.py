"""Awkward values in a table's columns, for the trees and for the encoder."""

import datetime
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

from daskml_cocoa import (
    GBDTRegressor,
    LinearRegression,
    Ridge,
    TableEncoder,
    load_model,
    save_model,
)
from tests.data.columns.test_text import MODELS, both, predicted, table

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@both
@pytest.mark.parametrize("copies", [1, 10])
def test_a_level_is_known_in_another_case_or_unicode_form(model, copies):
    fitted = model().fit(table(["Ayr", "Bath", "C\xf3bh"] * 20), [0, 5, 9] * 20)
    expected = fitted.predict(table(["Ayr", "Ayr", "Bath", "C\xf3bh"] * copies))
    later = ["AYR", "Ayr ", " bath", "Co\u0301bh"] * copies
    for column in (later, pd.Categorical(later), [text.encode() for text in later]):
        assert_array_equal(pickle.loads(pickle.dumps(fitted)).predict(table(column)), expected)


@both
def test_but_not_if_the_fitted_levels_differ_only_so(model):
    fitted = model().fit(table(["mb", "MB", "kb"] * 20), [0, 5, 9] * 20)
    small, large, *others, unseen = fitted.predict(table(["mb", "MB", "Mb", "KB", "new"]))
    assert small < large
    assert others == [unseen, unseen]


@both
def test_hive_partitions_of_years_and_days_are_numbers_and_dates(model, tmp_path):
    days = pd.Series(pd.to_datetime(["2022-03-01", "2023-03-01", "2024-03-01"] * 20))
    X, y = pd.DataFrame({"x": 1.0, "year": days.dt.year, "day": days}), days.dt.year
    X.assign(day=days.dt.date).to_parquet(tmp_path / "t", partition_cols=["year", "day"])
    fitted, hive = model().fit(X, y), dd.read_parquet(tmp_path / "t")
    assert isinstance(hive.dtypes["year"], pd.CategoricalDtype)
    assert_array_equal(predicted(fitted, hive), np.sort(fitted.predict(X)))


@both
@pytest.mark.parametrize("later", ["text", pd.Timestamp(0), 3.5])
def test_a_column_that_was_blank_in_fit_may_hold_anything_later(model, later):
    X = pd.DataFrame({"x": np.arange(60.0), "c": np.nan})
    fitted = model().fit(X, X.x)
    assert_array_equal(fitted.predict(X.assign(c=later)), fitted.predict(X))
    assert_array_equal(fitted.predict(X.assign(c=later)[:1]), fitted.predict(X[:1]))


@pytest.mark.parametrize("later", [["a", "b"], pd.to_datetime([1.7e9, 1.7e9 + 1], unit="s")])
def test_more_rounds_learn_from_a_column_that_was_blank(later):
    X, y = pd.DataFrame({"x": np.float32(0), "c": [None] * 60}), [0, 1] * 30
    model = GBDTRegressor(n_estimators=1, learning_rate=0.9, warm_start=True).fit(X, y)
    X["c"] = list(later) * 30
    assert_allclose(model.set_params(n_estimators=6).fit(X, y).predict(X), y, atol=0.01)


def test_the_last_date_is_the_largest_to_trees_and_does_not_flatten_a_trend():
    days = [datetime.date(2022, 1, 1) + datetime.timedelta(day) for day in range(800)]
    X, y = table([*days, *[datetime.date.max] * 50]), np.r_[np.arange(800), [2000] * 50]
    for model in (GBDTRegressor(n_estimators=50, learning_rate=0.3), MODELS["encoder"]()):
        assert model.fit(X, y).score(X, y) > 0.99


def test_hours_are_local_at_a_fixed_offset(tmp_path):
    table(pd.to_datetime(["2024-01-01 09:00+05:30", "2024-01-01 18:00+05:30"])).to_parquet(
        tmp_path / "t.parquet"
    )
    names = TableEncoder().fit(pd.read_parquet(tmp_path / "t.parquet")).get_feature_names_out()
    assert list(names) == ["c_trend", "c_hour_9", "c_hour_18"]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_column_that_varies_only_by_rounding_is_constant(dtype):
    net = np.random.default_rng(0).uniform(1, 100, 400).astype(dtype)
    X = pd.DataFrame({"net": net, "rate": net * dtype(0.2) / net})
    assert X.rate.nunique() > 1
    model = make_pipeline(TableEncoder(), LinearRegression()).fit(X, np.sqrt(net))
    assert_array_equal(model.predict(X.assign(rate=dtype(0.21))), model.predict(X))


@pytest.mark.parametrize("container", [np.asarray, np.float32, sp.csr_array, pd.DataFrame])
@pytest.mark.parametrize("method", ["hist", "exact"])
def test_to_trees_infinity_is_the_largest_value(container, method):
    X, y = np.array([[-np.inf], [1], [2], [np.inf], [np.nan]] * 20), [9, 0, 1, 5, 3] * 20
    model = GBDTRegressor(n_estimators=9, learning_rate=0.9, tree_method=method)
    model.fit(container(X), y, eval_set=[(X, y)])
    assert_allclose(model.predict(container(X)), y, atol=0.01)
    assert_allclose(model.predict(X[:5]), y[:5], atol=0.01)
    assert model.evals_result_["validation_0"]["rmse"][-1] < 0.01


@pytest.mark.parametrize("at_once", [30_000, 100_000])
def test_the_trees_pool_the_rarest_of_too_many_levels(at_once, monkeypatch):
    monkeypatch.setattr("daskml_cocoa.data.inference._COUNTED_AT_ONCE", at_once)
    X = table([*(f"id{number}" for number in range(66_000)), *["y", "z"] * 500])
    y = np.r_[np.zeros(66_000), [5, -5] * 500]
    model = GBDTRegressor(n_estimators=3, learning_rate=1, max_depth=2).fit(dd.from_pandas(X, 3), y)
    assert_allclose(model.predict(table(["y", "z", "id9999", "new"])), [5, -5, 0, 0], atol=0.01)


@pytest.mark.parametrize("last", [Ridge, LinearRegression])
def test_one_rare_row_does_not_price_every_unseen_level(last):
    X = table([*(f"town{row % 100}" for row in range(4000)), "typo"])
    model = make_pipeline(TableEncoder(), last()).fit(X, [*[100] * 4000, 5000])
    assert_allclose(model.predict(table(["new", None, "town1"])), 100, rtol=0.02)


@pytest.mark.parametrize("drop", ["first", "most_frequent"])
def test_what_is_unseen_has_the_price_that_it_has_without_drop(drop, tmp_path):
    days = pd.date_range("2022-01-01", periods=120)
    X = pd.DataFrame({"c": [*"aabc"] * 30, "day": days})
    y = X.c.map({"a": 0, "b": 30, "c": 90}) + days.month % 2 * 10
    later = pd.DataFrame({"c": ["new", None, "a"], "day": [days[0], days[0], None]})
    expected = make_pipeline(TableEncoder(), Ridge(1e-8)).fit(X, y).predict(later)
    save_model(make_pipeline(TableEncoder(drop=drop), Ridge(1e-8)).fit(X, y), tmp_path / "model")
    assert_allclose(load_model(tmp_path / "model").predict(later), expected, atol=1e-3)


def test_a_dense_result_has_the_average_level_too():
    encoder = TableEncoder(drop="first").fit(table(["a", "b"]))
    assert encoder.transform(table(["a", "b", "new"])).tolist() == [[0], [1], [0.5]]


@pytest.mark.parametrize("n_partitions", [1, 20])
def test_levels_that_repeat_are_never_all_pooled(n_partitions):
    X = table([*(f"g{row // 2}" for row in range(1200)), *["big"] * 20], n_partitions)
    assert len(TableEncoder().fit(X).get_feature_names_out()) == 601


@pytest.mark.parametrize("n_partitions", [1, 20])
@pytest.mark.parametrize("n_people", [600, 2000, 6000])
def test_identifiers_that_recur_by_chance_are_pooled(n_people, n_partitions):
    people = pd.Series(np.random.default_rng(0).integers(0, n_people, 3000))
    X = pd.DataFrame({"e": people.map("u{}@example.org".format), "x": people})
    names = TableEncoder().fit(dd.from_pandas(X, n_partitions)).get_feature_names_out()
    frequent = X.e.value_counts().loc[lambda rows: rows >= 10].index
    assert set(names) == {"x", "e_infrequent", *("e_" + frequent)}


@pytest.mark.parametrize("n_partitions", [1, 20])
@pytest.mark.parametrize("n_cells", [2, 8])
def test_a_table_of_counts_may_lack_its_empty_cells(n_cells, n_partitions):
    groups = pd.Series(np.arange(600).repeat(n_cells)).sample(frac=0.85, random_state=0)
    encoder = TableEncoder().fit(table([f"g{group}" for group in groups], n_partitions))
    repeated = groups.value_counts().loc[lambda rows: rows > 1].index
    assert {f"c_g{group}" for group in repeated} <= set(encoder.get_feature_names_out())


@pytest.mark.parametrize("n_partitions", [None, 20])
def test_a_table_that_would_be_pooled_whole_is_refused(n_partitions):
    X = table([f"g{row}" for row in range(150)], n_partitions).assign(year=2024)
    with pytest.raises(ValueError, match=r"column 'c' of X is rare.*min_frequency=1"):
        TableEncoder().fit(X)
    assert len(TableEncoder(min_frequency=1).fit(X).get_feature_names_out()) == 151


@pytest.mark.parametrize("model", [Ridge, GBDTRegressor])
def test_too_many_sparse_columns_are_refused_at_once(model):
    X = sp.csr_array(([1.0, 2.0], [0, 5], [0, 1, 2]), (2, 2**31 - 1))
    with pytest.raises(ValueError, match="X has 2,147,483,647 features, and the limit is"):
        model().fit(X, [0, 1])
