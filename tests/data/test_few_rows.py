"""The quick way to predict a few rows gives what the full checks give, refusals included."""

import warnings
from contextlib import contextmanager
from decimal import Decimal
from functools import cache, partial
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from daskml_cocoa import GBDTClassifier, GBDTRegressor, Ridge, TableEncoder
from daskml_cocoa.data import few_rows
from tests.catalogue import SUPERVISED, clean_fit, response, table


def mixed():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "x": rng.choice([0.1, 1, 2, np.nan, -999.9], 300),
            "n": rng.integers(3, size=300),
            "town": rng.choice(["Ayr", "Bath", "2024-01-31", None], 300),
            "code": pd.Categorical(rng.integers(3, size=300)),
        }
    )


@cache
def method(name):
    X = mixed()
    y = (
        X.x.fillna(5).clip(-1)
        + X.n
        + (X.town == "Ayr")
        + 2 * X.town.str.contains("-", na=False)
        + (X.code == 1)
    )
    if name == "trees":
        return GBDTRegressor(n_estimators=20, missing=-999.9).fit(X, y).predict
    if name == "linear":
        return Ridge().fit(X.assign(x=X.x.fillna(0), town=X.n**2, code=X.code.cat.codes), y).predict
    return TableEncoder().fit(X).transform


def outcome(function, X):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        try:
            result = function(X)
        except (ValueError, TypeError, UserWarning) as refusal:
            return repr(refusal)
    return (result.toarray() if sp.issparse(result) else result).tolist()


@contextmanager
def without_the_full_checks(model, X):
    """Fail if they run, as they must for many rows."""
    with mock.patch("daskml_cocoa.data.lazy.rowwise.map_bands", side_effect=InterruptedError):
        yield
        with pytest.raises(InterruptedError):
            model.predict(X.take([0] * (few_rows.FEW_ROWS + 1), axis=0))


def assert_as_by_the_full_checks(function, X):
    quick = outcome(function, X)
    with (
        mock.patch.object(few_rows, "FEW_ROWS", 0),
        mock.patch("daskml_cocoa.data.columns.read.FEW_ROWS", 0),
    ):
        assert quick == outcome(function, X)


VALUES = [
    *(0, 1, 7, True, 0.1, 1.0, -999.9, np.float32(-999.9), np.float16(1), np.inf, 2**63 + 1, 1j),
    *(np.nan, None, pd.NA, pd.NaT, "Ayr", "new", "1", "True", b"Ayr", "2024-01-31 00:00"),
    *(Decimal(1), pd.Timestamp("2024-01-31"), pd.Timedelta(1)),
]


@pytest.mark.parametrize("name", ["trees", "linear", "encoder"])
def test_any_value_in_any_column_is_read_or_refused_alike(name):
    row = {"x": 1.0, "n": 2, "town": 4 if name == "linear" else "Bath", "code": 1}
    for column in row:
        for value in VALUES:
            assert_as_by_the_full_checks(method(name), pd.DataFrame([row | {column: value}]))


@settings(max_examples=100)
@given(
    st.sampled_from(["trees", "encoder"]),
    st.sampled_from(list(mixed())),
    st.lists(st.sampled_from(VALUES), min_size=2, max_size=2),
    st.sampled_from([None, object]),
)
def test_so_are_values_of_two_types_together(name, column, values, dtype):
    X = mixed()[:2].assign(**{column: pd.Series(values, dtype=dtype)})
    assert_as_by_the_full_checks(method(name), X)


@pytest.mark.parametrize("dtype", ["Float32", "Float64", "Int8", "double[pyarrow]", "Sparse[int]"])
@pytest.mark.parametrize("name", ["trees", "linear"])
def test_so_are_numbers_of_other_types(name, dtype):
    row = {"n": 2, "town": 4 if name == "linear" else "Bath", "code": 1}
    for value in [1] if "int" in dtype.lower() else [1, -999.9, None, np.inf]:
        assert_as_by_the_full_checks(
            method(name), pd.DataFrame({"x": pd.array([value], dtype)} | row)
        )


@pytest.mark.parametrize("margin", [[2.0], pd.Series([2]), [1, 2], [np.nan], [[1, 2]], ["a"]])
def test_so_is_an_offset(margin):
    assert_as_by_the_full_checks(partial(method("trees"), base_margin=margin), mixed()[:1])


@pytest.mark.parametrize("name", ["trees", "linear", "encoder"])
def test_wrong_columns_are_refused_alike(name):
    X = pd.DataFrame([[1.0, 2, 4, 1]], columns=list(mixed()))
    renamed, twice = X.rename(columns={"n": "m"}), X.rename(columns={"n": "x"})
    for wrong in (X.iloc[:, ::-1], X.iloc[:, :3], X.assign(z=1), renamed, twice, X.to_numpy()):
        assert isinstance(outcome(method(name), wrong), str)
        assert_as_by_the_full_checks(method(name), wrong)


@pytest.mark.parametrize("name", ["LogisticRegression", "GBDTClassifier"])
def test_arrays_are_read_or_refused_alike(name):
    X = table(name)[0][:2]
    good = [X.astype(code) for code in ("f2", "f4", ">f8", "i1", "u8", "?", "O")]
    good += [
        np.asfortranarray(X),
        X[::-1],
        sp.csr_array(X),
        sp.csr_matrix(X),
        np.ma.masked_less(X, 1),
    ]
    spoilt = [np.where(X > 5, value, X) for value in (np.nan, np.inf, 1j)]
    shapes = [
        X[0],
        X[:, :4],
        X[:0],
        X[None],
        sp.csr_array(X[:, :4]),
        pd.DataFrame(X).add_prefix("c"),
    ]
    for rows in (*good, *spoilt, *map(sp.csr_array, spoilt), *shapes, X.astype(str)):
        assert_as_by_the_full_checks(clean_fit(name).predict_proba, rows)


@pytest.mark.parametrize("name", SUPERVISED)
def test_one_row_gets_the_bits_that_it_gets_among_many_and_skips_the_checks(name):
    X, model = table(name)[0], clean_fit(name)
    expected = response(model, X)
    with without_the_full_checks(model, X):
        assert_array_equal(np.concatenate([response(model, row[None]) for row in X]), expected)


def test_so_does_a_row_with_categories_gaps_and_several_classes():
    X = mixed()
    model = GBDTClassifier(n_estimators=10).fit(
        X, X.code.cat.codes + (X.town == "Ayr") * X.x.isna()
    )
    X = X[:60].replace({"town": {"Bath": "new"}})
    expected = model.predict_proba(X)
    with without_the_full_checks(model, X):
        found = [model.predict_proba(X[i : i + 1])[0] for i in range(len(X))]
    assert_array_equal(found, expected)


def test_a_refit_or_new_coefficients_are_seen_at_once():
    X = pd.DataFrame({"c": ["a", "b"] * 20})
    trees = GBDTRegressor(n_estimators=20, learning_rate=1)
    assert trees.fit(X, X.c == "a").predict(X[:1]) > 0.9
    assert trees.fit(X.replace({"b": "A"}), X.c == "a").predict(X[:1]) > 0.9
    ridge = Ridge(fit_intercept=False).fit([[1.0]], [1.0])
    ridge.predict(np.ones((1, 1)))
    ridge.coef_[0] = 7
    assert ridge.predict(np.ones((1, 1))) == 7
