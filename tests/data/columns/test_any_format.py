"""One table means the same however it was written, or is refused by column."""

import tempfile
from decimal import Decimal
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from daskml_cocoa import GBDTRanker, GBDTRegressor, Ridge, TableEncoder
from tests.catalogue import ALL, COLUMNS, SUPERVISED, assert_same, make, response, table

N = 90
MODELS = {
    "trees": lambda: GBDTRegressor(n_estimators=4, learning_rate=0.5),
    "encoder": lambda: make_pipeline(TableEncoder(), Ridge(tol=1e-10)),
}


def clean_table(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "day": pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(900, size=N), "D"),
            "amount": rng.integers(200_000, size=N) / 4,
            "town": rng.choice(["Ayr", "Bath", "C\xf3bh"], N),
            "code": [f"{number}-A" for number in rng.integers(30, size=N)],
            "member": rng.random(N) < 0.5,
        }
    )
    y = X.day.dt.day_of_year / 99 + X.amount / 9999 + 3 * (X.town == "Ayr") + 2 * X.member
    # Runs of blanks, so that some partitions have no value in a column.
    for column, start in zip(X, rng.integers(N, size=5), strict=True):
        X[column] = X[column].astype(object if column == "member" else X[column].dtype)
        X.loc[start : start + rng.integers(12), column] = None
    return X, y.to_numpy()


def each(function):
    return lambda column: column.map(function, na_action="ignore")


DAYS = {
    "typed": lambda day: day,
    "seconds": lambda day: day.dt.as_unit("s"),
    "objects": lambda day: day.dt.date.where(day.notna(), None),
    "ISO": lambda day: day.dt.strftime("%Y-%m-%d"),
    "slashes": lambda day: day.dt.strftime("%Y/%m/%d %H:%M"),
    "day first": lambda day: day.dt.strftime("%d/%m/%Y"),
}
AMOUNTS = {
    "typed": lambda amount: amount,
    "nullable": lambda amount: amount.astype("Float64"),
    "decimals": each(lambda amount: Decimal(f"{amount:.2f}")),
    "spaces": each(" {} ".format),
    "dollars": each("${:,.2f}".format),
}
AMBIGUOUS = {"day first": "day", "dollars": "amount"}
CASES = [lambda town: town, each(str.upper), each("{} ".format), lambda t: t.str.normalize("NFD")]


def csv(X, n_partitions, folder):
    for number, rows in enumerate(np.array_split(np.arange(N), n_partitions)):
        X.iloc[rows].to_csv(folder / f"{number:02}.csv", index=False)
    return dd.read_csv(folder / "*.csv", dtype=object)


def parquet(X, n_partitions, folder):
    whole = pa.Table.from_pandas(X)
    pq.write_table(whole, folder / "t.parquet", row_group_size=-(-N // n_partitions))
    return dd.read_parquet(folder / "t.parquet", split_row_groups=True)


CONTAINERS = {
    "pandas": lambda X, *_: X,
    "Dask": lambda X, n_partitions, _: dd.from_pandas(X, n_partitions),
    "CSV": csv,
    "Parquet": parquet,
    "Polars": lambda X, *_: pl.from_pandas(X),
    "Arrow": lambda X, *_: pa.Table.from_pandas(X),
    "Arrow in pandas": lambda X, *_: pa.Table.from_pandas(X).to_pandas(types_mapper=pd.ArrowDtype),
}
ways = st.tuples(
    st.sampled_from(list(DAYS)),
    st.sampled_from(list(AMOUNTS)),
    st.sampled_from(CASES),
    st.sampled_from(list(CONTAINERS)),
    st.integers(1, 12),
)


def written(X, way, folder):
    """The table, and the columns of it that must be refused."""
    day, amount, case, container, n_partitions = way
    X = X.assign(day=DAYS[day](X.day), amount=AMOUNTS[amount](X.amount), town=case(X.town))
    folder.mkdir()
    refused = "|".join(AMBIGUOUS[form] for form in (day, amount) if form in AMBIGUOUS)
    return CONTAINERS[container](X, n_partitions, folder), refused


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@settings(max_examples=30)
@given(st.integers(0, 99), ways, ways)
def test_any_way_of_writing_a_table_gives_the_same_predictions_or_names_a_column(
    model, seed, first, later
):
    X, y = clean_table(seed)
    fitted = model().fit(X, y)
    expected = fitted.predict(X)
    with tempfile.TemporaryDirectory() as folder:
        training, refused = written(X, first, Path(folder, "first"))
        if refused:
            with pytest.raises(ValueError, match=f"Column '({refused})' .*category"):
                model().fit(training, y)
        else:
            fitted = model().fit(training, y)
        new, refused = written(X, later, Path(folder, "later"))
        if refused:
            with pytest.raises(ValueError, match=f"Column '({refused})' .* in fit"):
                dask.compute(fitted.predict(new))
        else:
            assert_allclose(dask.compute(fitted.predict(new))[0], expected, atol=1e-6)


LIBRARIES = {
    "Polars": (pl.from_pandas, pl.Series),
    "Arrow": (pa.Table.from_pandas, pa.array),
}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("name", ALL)
def test_polars_and_arrow_are_pandas_to_every_estimator(name, library):
    frame, column = LIBRARIES[library]
    X, y = table(name)
    X = pd.DataFrame(X, columns=COLUMNS).set_axis(np.arange(60)[::-1] ** 2)
    values = [y, 1.0 + np.arange(60) % 2][: 1 + (name in SUPERVISED)]
    expected = make(name).fit(X, *values)
    model = make(name).fit(frame(X), *map(column, values))
    assert list(model.feature_names_in_) == COLUMNS
    assert_same(name, response(model, frame(X)), response(expected, X))
    assert model.score(frame(X), *map(column, values)) == pytest.approx(expected.score(X, *values))
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame(X[COLUMNS[::-1]]))


def test_names_enums_and_queries_are_found_in_a_polars_table():
    size = pl.Series(["small", "medium", "large"] * 20, dtype=pl.Enum(["small", "medium", "large"]))
    X, y = pl.DataFrame({"size": size, "qid": np.arange(60) // 6}), [0, 2, 1] * 20
    rising = GBDTRegressor(n_estimators=5, monotone_constraints={"size": 1}).fit(X, y)
    small, medium, large = rising.predict(X[:3])
    assert small < medium <= large
    ranker = GBDTRanker(n_estimators=3).fit(X, y)
    assert list(ranker.feature_names_in_) == ["size"]
    assert_array_equal(ranker.predict(X[:3]).argsort(), [0, 2, 1])


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_polars_lazy_frame_is_refused_with_advice(model):
    with pytest.raises(ValueError, match=r"LazyFrame.*\.collect\(\)"):
        model().fit(pl.LazyFrame({"x": [1, 2]}), [1, 2])


@pytest.mark.filterwarnings("ignore:X .* feature names")
def test_the_encoder_gives_polars_tables():
    estimator_checks.check_set_output_transform_polars("TableEncoder", TableEncoder())
    X, _ = clean_table(0)
    encoder = TableEncoder().set_output(transform="polars").fit(X)
    found = encoder.transform(pl.from_pandas(X))
    assert found.columns == list(encoder.get_feature_names_out())
    assert_array_equal(found, TableEncoder().fit_transform(X).toarray())
    with pytest.raises(ValueError, match="cannot be lazy"):
        encoder.transform(dd.from_pandas(X, 2))
