"""Bad input is refused on the client, by cause, and harms neither model, data nor cluster."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

from tests.catalogue import (
    ALL,
    CLASSIFIERS,
    COLUMNS,
    SUPERVISED,
    TREES,
    make,
    response,
    table,
)
from tests.data.several_blocks import FAMILIES

NOT_TREES = [name for name in ALL if name not in TREES]


def lazy(array):
    return da.from_array(array, (25, 2)[: array.ndim], asarray=False)


def frame(X, **more):
    return dd.from_pandas(pd.DataFrame(X, columns=COLUMNS).assign(**more), 3)


def spoil(array, value):
    """Put the value in the last block: in column 3, if there are columns."""
    array = array.astype(float)
    array[(57, 3)[: array.ndim]] = value
    return array


def shortened(X, y):
    df = frame(X, row=range(60))
    return df[df.row < 50][COLUMNS], lazy(y)


def emptied(X, y):
    df = frame(X, y=y)
    df = df[df.a < 0]
    return df[COLUMNS], df.y


def arrow_nan(X, y):
    """Arrow keeps NaN apart from its own missing value."""
    column = pd.arrays.ArrowExtensionArray(pa.array(spoil(X[:, 0], np.nan)))
    return pd.DataFrame(X, columns=COLUMNS).assign(b=column), y


def reordered(X, y):
    df = pd.DataFrame(X, columns=COLUMNS)
    parts = [df[:30], df[30:][COLUMNS[::-1]]]
    return dd.from_map(lambda part: part, parts, meta=df[:0], enforce_metadata=False), y


# Who refuses, the arguments of fit, and the message.
FITS = [
    (NOT_TREES, lambda X, y: (lazy(spoil(X, np.nan)), y), "X contains NaN in column 3"),
    (NOT_TREES, lambda X, y: (frame(spoil(X, np.nan)), y), "X contains NaN in column 'd'"),
    (NOT_TREES, lambda X, y: (lazy(sp.csr_array(spoil(X, np.inf))), y), "infinity in column 3"),
    (ALL, lambda X, y: (X, lazy(spoil(y, np.nan))), "y contains NaN"),
    (ALL, lambda X, y: (X, lazy(spoil(y, -np.inf))), "y contains infinity"),
    (SUPERVISED, lambda X, y: (X, y, lazy(spoil(y * 0 + 1, np.nan))), "sample_weight contains NaN"),
    (SUPERVISED, lambda X, y: (X, y, lazy(spoil(y * 0 + 1, -1))), "Negative values"),
    (SUPERVISED, lambda X, y: (X, y, lazy(y * 0)), "at least one non-zero"),
    (SUPERVISED, lambda X, y: (X, y, np.ones(59)), "60 rows and sample_weight has 59"),
    (NOT_TREES, arrow_nan, "X contains NaN in column 'b'"),
    (ALL, reordered, "one of its partitions has"),
    (ALL, lambda X, y: (X, lazy(sp.csr_array(y[:, None]))), "y is a sparse matrix"),
    (ALL, shortened, "X has 50 rows and y has 60"),
    (ALL, emptied, "0 sample"),
    (CLASSIFIERS, lambda X, y: (X, lazy(y * 0)), "only one class"),
    (CLASSIFIERS, lambda X, y: (X, lazy(spoil(y, 0.5))), "continuous"),
    (CLASSIFIERS, lambda X, y: (X, pd.Series(["a", "b", None] * 20)), "y contains NaN"),
    (CLASSIFIERS, lambda X, y: (X, np.array(["a", 1] * 30, object)), "strings and numbers"),
    (NOT_TREES, lambda X, y: (frame(X, c="text"), y), "Column 'c' .* encode it"),
    (ALL, lambda X, y: (np.c_[X.astype(object), ["text"] * 60], y), "Column 5 .* encode it"),
    (NOT_TREES, lambda X, y: (frame(X, c=pd.Timestamp(0)), y), "Column 'c' .*datetime.* Convert"),
    (ALL, lambda X, y: (lazy(X[:, 0]), y), "Expected 2D array"),
    (ALL, lambda X, y: (dask.delayed(X), y), "must be a Dask array"),
]


@pytest.mark.parametrize("name", ALL)
def test_bad_data_is_refused_and_the_last_model_kept(name, backend):
    X, y = table(name)
    kept = lazy(X).persist()
    model = make(name).fit(kept, y)
    before = response(model, X)
    for names, arguments, message in FITS:
        if name in names:
            with pytest.raises(ValueError, match=message):
                model.fit(*arguments(X, y))
    assert_array_equal(response(model, X), before)
    assert_array_equal(kept.compute(), X)


@pytest.mark.parametrize("name", ALL)
def test_a_refused_first_fit_leaves_no_model(name):
    X, y = table(name)
    model = make(name)
    with pytest.raises(ValueError, match="infinity"):
        model.fit(X, spoil(y, np.inf))
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("is_lazy", [False, True])
@pytest.mark.parametrize("name", ALL)
def test_other_columns_are_refused_before_anything_is_computed(name, is_lazy):
    X, y = table(name)
    df = frame(X) if is_lazy else frame(X).compute()
    model = make(name).fit(df, y)
    for other, message in [
        (df[COLUMNS[::-1]], "same order"),
        (df[COLUMNS[:4]], "yet now missing:\n- e"),
        (df.rename(columns={"a": "z"}), "unseen at fit time:\n- z"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(other)
        with pytest.raises(ValueError, match=message):
            model.score(other, y)
    with pytest.raises(ValueError, match=f"X has 4 features, but {name} is expecting 5"):
        make(name).fit(X, y).predict(df.values[:, :4])


def test_a_lazy_score_refuses_labels_of_another_type():
    X, y = table("GBDTClassifier")
    with pytest.raises(ValueError, match="labels such as '0', but the model predicts 0"):
        make("GBDTClassifier").fit(X, y).score(lazy(X), y.astype(str))


@pytest.mark.parametrize("name", TREES)
def test_a_column_that_changes_type_is_refused(name):
    X, y = table(name)
    df = frame(X, c=["1", "2"] * 30).compute()
    model = make(name).fit(df, y)
    with pytest.raises(ValueError, match="'c' of X holds numbers, but held strings"):
        model.predict(df.assign(c=1))
    with pytest.raises(ValueError, match="'a' of X holds strings or categories, but held numbers"):
        model.predict(df.assign(a="one"))


@pytest.mark.parametrize("name", FAMILIES["gram"][1])
def test_a_gram_matrix_that_cannot_fit_is_refused(name, backend):
    X = sp.eye_array(60, 500_000, format="csr")
    with pytest.raises(ValueError, match=r"[GT]i?B.*(cocoa|working_set|auto)"):
        make(name, solver="gram").fit(X, np.arange(60.0))


@pytest.mark.parametrize(
    ("objective", "value"), [("count:poisson", -1), ("reg:logistic", -1), ("reg:logistic", 2)]
)
def test_a_target_outside_the_range_of_the_loss_is_refused(objective, value, backend):
    X, _ = table("GBDTRegressor")
    with pytest.raises(ValueError, match=f"needs y within .* {float(value)}"):
        make("GBDTRegressor", objective=objective).fit(lazy(X), lazy(spoil(np.ones(60) / 2, value)))
