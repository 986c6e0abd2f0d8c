"""Values that change type on the way to a model are read as they were, or refused by column."""

import datetime
import pickle
from decimal import Decimal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from daskml_cocoa import load_model
from daskml_cocoa.data import Dataset, Schema, map_rows
from tests.catalogue import (
    ALL,
    CLASSIFIERS,
    COLUMNS,
    SUPERVISED,
    TREES,
    assert_same,
    clean_fit,
    make,
    one_of_each,
    response,
    table,
)

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.DataConversionWarning")

NOT_TREES = [name for name in ALL if name not in TREES]
DAYS = pd.to_datetime(["2024-01-31", "2024-02-01"])


def category(values, dtype=None):
    return pd.Series(values, dtype=dtype).astype("category")


def rows(two_levels):
    """Sixty rows that alternate between the two levels, as `Y` does."""
    return pd.DataFrame({"c": pd.Series(two_levels).iloc[[0, 1] * 30].reset_index(drop=True)})


Y = np.arange(60) % 2


def partitions(*parts):
    """Unlike `from_pandas`, this leaves every type as it is."""
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(lambda part: part, parts, meta=parts[0][:0], enforce_metadata=False)


def in_memory_and_lazy(df):
    return df, partitions(df[:25], df[25:])


def computed(output):
    return dask.compute(output)[0]


def cut(edges, dtype=None):
    return pd.cut(pd.Series([0.05, 1.5]), np.array(edges, dtype))


# The levels in fit, and the same levels later.
SAME = {
    "bool, then 0 and 1": (category([False, True]), [0, 1]),
    "0 and 1, then bool": (category([0, 1]), category([False, True])),
    "bool, then its text": (category([False, True]), ["False", "TRUE"]),
    "text of bool, then bool": (category(["False", "True"]), [False, True]),
    "int, then float": (category([3, 7]), [3.0, 7.0]),
    "float32, then float64": (category([0.1, 1 / 3], "float32"), [0.1, 1 / 3]),
    "float64, then float32": (category([0.1, 1 / 3]), category([0.1, 1 / 3], "float32")),
    "float64, then Arrow": (category([0.1, 0.7]), pd.Series([0.1, 0.7], dtype="float[pyarrow]")),
    "timestamps, then text": (category(DAYS), ["2024-01-31", "2024-02-01T00:00"]),
    "text, then timestamps": (["2024-01-31", "2024-02-01"], category(DAYS)),
    "dates, then a plain column": (category(DAYS.date), DAYS.as_unit("s")),
    "another time zone": (
        category(DAYS.tz_localize("UTC")),
        DAYS.tz_localize("UTC").tz_convert("+09:00"),
    ),
    "periods, then text": (category(DAYS.to_period("M")), ["2024-01", "2024-02"]),
    "bytes, then str": (category([b"a", "é".encode()]), ["a", "é"]),
    "str, then bytes": (["a", "é"], [b"a", "é".encode()]),
    "int edges, then float": (cut([0, 1, 2]), cut([0.0, 1.0, 2.0])),
    "float edges, then text": (cut([0.0, 1.0, 2.0]), ["(0, 1]", "(1, 2]"]),
    "float64 edges, then float32": (cut([0, 0.1, 2]), cut([0, 0.1, 2], "float32")),
    "decimals of another scale": (
        category([Decimal("1.5"), Decimal(2)]),
        category([Decimal("1.50"), Decimal("2.00")]),
    ),
    "decimals, then a plain column": (
        category([Decimal("1.5"), Decimal(2)]),
        [Decimal("1.50"), Decimal("2.00")],
    ),
    "uint64": (category([2**63 + 1, 2**63 + 2], "uint64"), np.uint64([2**63 + 1, 2**63 + 2])),
    "small and huge": (category([1, 2**63 + 1], "uint64"), category([1, 2**63 + 1], object)),
}
DIFFERENT = {
    "dates, then other text": (category(DAYS), ["31/01/2024", "01/02/2024"]),
    "other text, then dates": (["31/01/2024", "01/02/2024"], category(DAYS)),
    "dates, then numbers": (category(DAYS), [20240131, 20240201]),
    "numbers, then dates": (category([20240131, 20240201]), DAYS),
    "a time zone is added": (category(DAYS), category(DAYS.tz_localize("UTC"))),
    "months, then days": (category(DAYS.to_period("M")), category(DAYS)),
    "intervals, then their names": (cut([0, 1, 2]), ["low", "high"]),
    "intervals, then raw values": (cut([0, 1, 2]), [0.05, 1.5]),
    "numbers, then text": (category([3, 7]), ["3", "7"]),
}


@pytest.mark.parametrize("case", SAME)
@pytest.mark.parametrize("name", one_of_each(TREES))
def test_a_category_is_recognised_in_another_type(name, case, tmp_path):
    first, later = map(rows, SAME[case])
    model = make(name).fit(first, Y, eval_set=[(first, Y), (later, Y)])
    assert model.evals_result_["validation_0"] == model.evals_result_["validation_1"]
    expected = response(model, first)
    assert_array_equal(model.predict(first) > 0.5, Y)
    model.save_model(tmp_path / "model")
    assert_array_equal(response(load_model(tmp_path / "model"), later), expected)
    for X in in_memory_and_lazy(later):
        assert_array_equal(computed(response(model, X)), expected)
        assert model.score(X, Y) == pytest.approx(model.score(first, Y))


@pytest.mark.parametrize("case", DIFFERENT)
@pytest.mark.parametrize("name", one_of_each(TREES))
def test_a_category_in_a_type_that_cannot_match_is_refused(name, case):
    first, later = map(rows, DIFFERENT[case])
    model = make(name).fit(first, Y)
    for X in in_memory_and_lazy(later):
        for use in (
            lambda X: computed(model.predict(X)),
            lambda X: model.score(X, Y),
            lambda X: model.fit(first, Y, eval_set=[(X, Y)]),
        ):
            with pytest.raises(ValueError, match=r"Column 'c' of X holds .*, but held .* in fit"):
                use(X)


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (category([0.1, 0.7]), np.float16([0.1, 0.7])),
        (category([0.1, 2]), [Decimal("0.10"), Decimal(2)]),
        (["False", "True"], category(["False", "True"])),
    ],
)
def test_more_forms_are_recognised_at_predict(first, later):
    assert_array_equal(make("GBDTClassifier").fit(rows(first), Y).predict(rows(later)), Y)


def codes(X, schema):
    return map_rows(np.copy, X, schema, raw=True)[:, 0]


@pytest.mark.parametrize("case", [case for case in SAME if not ("bool" in case and "text" in case)])
def test_partitions_of_different_types_share_their_levels(case):
    parts = [rows(category(levels)) for levels in SAME[case]]
    with Dataset(partitions(*parts), raw=True) as data:
        assert len(data.schema.categories[0]) == 2
    first, later = (codes(part, data.schema) for part in parts)
    assert sorted(set(first)) == [0, 1]
    assert_array_equal(first, later)


@pytest.mark.parametrize(
    ("known", "unseen"),
    [
        (category(["1.1", "2"]), ["1.10", "2.0"]),
        (category([2**53, 2**53 + 2]), [2**53 + 1, 2**53 + 3]),
        (category([2.0**24, 0.5]), [2.0**24 + 1, 0.5 + 1e-12]),
        (category(DAYS), DAYS + pd.Timedelta(1)),
        (category(DAYS), ["2024-02-02", "unknown"]),
        (["2024-01-31", "2024-02-01"], ["unknown", "2024-13-45"]),
        (cut([0, 1, 2]), pd.cut([0, 1], [0, 1, 2], right=False)),
    ],
)
def test_a_near_miss_is_an_unseen_category(known, unseen):
    with Dataset(rows(known), raw=True) as data:
        assert np.isnan(codes(rows(unseen), data.schema)).all()


def test_signed_and_unsigned_partitions_keep_huge_levels_apart():
    parts = rows(category([-1, 1])), rows(category([2**63 + 1, 2**63 + 2], "uint64"))
    with Dataset(partitions(*parts), raw=True) as data:
        assert data.schema.categories[0].tolist() == [-1, 1, 2**63 + 1, 2**63 + 2]
    assert codes(parts[1], data.schema)[:2].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("saved", "given"),
    [
        (["b'b'", "b'a'"], [b"a", b"b"]),
        (["2024-02", "2024-01"], DAYS.to_period("M")),
        (["2024-02-01 00:00:00", "2024-01-31 00:00:00"], DAYS),
        (["2.00", "1.50"], [Decimal("1.50"), Decimal("2.00")]),
        ([float(np.float32(0.7)), float(np.float32(0.1))], np.float32([0.1, 0.7])),
    ],
)
def test_a_schema_of_three_fields_reads_its_levels_in_any_order(saved, given):
    old = object.__new__(Schema)
    levels = np.array(saved, object if isinstance(saved[0], str) else None)
    vars(old).update(n_features=1, names=("c",), categories={0: levels})
    assert codes(rows(category(given)), pickle.loads(pickle.dumps(old)))[:2].tolist() == [1, 0]


def test_categories_come_back_from_parquet_as_plain_columns(backend, tmp_path):
    df = pd.concat([rows(category(DAYS)), rows(category([False, True]))], axis=1)
    df.columns = ["day", "flag"]
    df.to_parquet(tmp_path / "t.parquet")
    for column in df:
        model = make("GBDTClassifier").fit(df[[column]], Y)
        again = dd.read_parquet(tmp_path / "t.parquet")[[column]]
        assert_array_equal(model.predict(again).compute(), Y)


@pytest.mark.parametrize("given", [["007", "12"], ["1.5", "n/a"], category(["1.5", "2.5"])])
def test_codes_that_resemble_numbers_are_levels(given):
    model = make("GBDTClassifier").fit(dd.from_pandas(rows(given), 2), Y)
    assert_array_equal(model.predict(rows(given)), Y)


@pytest.mark.parametrize("name", one_of_each(ALL))
def test_a_csv_column_of_booleans_and_blanks_is_the_same_through_dask(name, tmp_path):
    X, y = table(name)
    flag = pd.Series(X[:, 0] > 3, dtype="boolean").mask(X[:, 3] == 0)
    pd.DataFrame({"flag": flag, "b": X[:, 1], "y": y}).to_csv(tmp_path / "t.csv", index=False)
    tables = (
        pd.read_csv(tmp_path / "t.csv"),
        dd.read_csv(tmp_path / "t.csv").repartition(npartitions=3),
    )
    tables = [df if name in TREES else df.dropna() for df in tables]
    clean = tables[0][["flag", "b"]].astype(float)
    expected = response(make(name).fit(clean, tables[0].y), clean)
    for df in tables:
        model = make(name).fit(df[["flag", "b"]], df.y)
        for other in tables:
            assert_same(name, computed(response(model, other[["flag", "b"]])), expected)


def test_a_partition_of_true_and_false_is_text_if_others_hold_more():
    X = partitions(rows(["False", "True"]), rows(["Maybe", "True"]))
    with Dataset(X, raw=True) as data:
        assert data.schema.categories[0].tolist() == ["False", "Maybe", "True"]


HEADERS = {
    "default": pd.RangeIndex(5),
    "years": pd.Index([2020, 2021, 2022, 2023, 2024]),
    "pairs": pd.MultiIndex.from_product([["mean"], COLUMNS]),
    "dates": pd.date_range(datetime.date(2024, 1, 1), periods=5),
}


@pytest.mark.parametrize("headers", HEADERS)
@pytest.mark.parametrize("name", one_of_each(ALL))
def test_reordered_columns_are_refused_whatever_their_labels(name, headers, tmp_path):
    X, y = table(name)
    df = pd.DataFrame(X, columns=HEADERS[headers])
    make(name).fit(df, y).save_model(tmp_path / "model")
    model = load_model(tmp_path / "model")
    for same in (df, X):
        assert_same(name, response(model, same), response(clean_fit(name), X))
    for other in in_memory_and_lazy(df.iloc[:, [0, 2, 1, 3, 4]]):
        uses = [model.predict, lambda X: model.score(X, y)]
        if name in TREES:
            uses.append(lambda X: model.fit(df, y, eval_set=[(X, y)]))
        for use in uses:
            with pytest.raises(ValueError, match=r"at position 1, where fit had .* same order"):
                use(other)


@pytest.mark.filterwarnings("ignore:X has feature names")
def test_numbered_columns_may_come_back_as_strings_but_only_in_order():
    X, y = table("Ridge")
    model, df = make("Ridge").fit(pd.DataFrame(X), y), pd.DataFrame(X).rename(columns=str)
    assert_same("Ridge", model.predict(df), model.predict(X))
    with pytest.raises(ValueError, match="column 4 at position 0, where fit had 0"):
        model.predict(df.iloc[:, ::-1])


def masked(array):
    """With the entry in row 57, and column 3 if there are columns, masked."""
    array = np.ma.array(array, copy=True)
    array[(57, 3)[: array.ndim]] = np.ma.masked
    return array


@pytest.mark.parametrize("dtype", [float, np.int16])
@pytest.mark.parametrize("name", one_of_each(TREES))
def test_masked_features_are_missing(name, dtype):
    X, y = table(name)
    hidden = np.ma.array(X.astype(dtype), mask=X > 6)
    holed = np.where(X > 6, np.nan, X)
    expected = response(make(name).fit(holed, y), holed)
    for given in (hidden, da.from_array(hidden, (25, 2))):
        assert_array_equal(computed(response(make(name).fit(given, y), given)), expected)
    nothing = np.ma.masked_all_like(hidden)
    assert_array_equal(*(response(clean_fit(name), a) for a in (nothing, X * np.nan)))


@pytest.mark.parametrize("wrap", [masked, lambda array: da.from_array(masked(array), 25)])
@pytest.mark.parametrize("name", one_of_each(ALL))
def test_masked_values_are_refused_where_nan_is(name, wrap):
    X, y = table(name)
    with pytest.raises(ValueError, match="y contains NaN"):
        make(name).fit(X, wrap(y))
    if name in SUPERVISED:
        with pytest.raises(ValueError, match="sample_weight contains NaN"):
            make(name).fit(X, y, wrap(np.ones(60)))
    if name in NOT_TREES:
        with pytest.raises(ValueError, match="X contains NaN in column 3"):
            make(name).fit(wrap(X), y)
        with pytest.raises(ValueError, match="X contains NaN in column 3"):
            computed(clean_fit(name).predict(wrap(X)))


@pytest.mark.parametrize("gap", [pd.NA, np.nan, None, pd.NaT])
@pytest.mark.parametrize("labels", [("a", "b"), (0, 1), (False, True), DAYS])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_gap_in_a_list_of_labels_is_refused(name, labels, gap):
    X, y = table(name)
    given = [labels[each] for each in y[1:]] + [gap]
    for form in (given, tuple(given), np.array(given, object), pd.Index(given)):
        with pytest.raises(ValueError, match="y contains NaN"):
            make(name).fit(X, form)


@pytest.mark.parametrize("labels", [("a", "nan"), (1, 2**63 + 1), (2**63 + 1, 2**63 + 2)])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_a_list_of_labels_is_kept_exactly(name, labels):
    X, y = table(name)
    model = make(name).fit(X, [labels[each] for each in y])
    assert model.predict(X).tolist() == [labels[each] for each in clean_fit(name).predict(X)]


@pytest.mark.parametrize("name", one_of_each(CLASSIFIERS))
def test_intervals_are_labels_that_can_be_saved_and_scored(name, tmp_path):
    X, y = table(name)
    labels = pd.cut(pd.Series(y), [-1, 0, 1])
    make(name).fit(X, labels).save_model(tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert model.classes_.tolist() == labels.cat.categories.tolist()
    weight, wider = np.arange(60.0), pd.cut(pd.Series(y), [-1.0, 0.0, 1.0])
    expected = np.average(clean_fit(name).predict(X) == y, weights=weight)
    for features in (X, da.from_array(X, 25)):
        for given in (labels, wider, labels.tolist(), labels.array, dd.from_pandas(labels, 2)):
            assert model.score(features, given, weight) == pytest.approx(expected)
        with pytest.raises(ValueError, match="Give y the type it had in fit"):
            model.score(features, y)


@pytest.mark.parametrize("n_sparse", [2, 3, 5])
@pytest.mark.parametrize("name", one_of_each(ALL))
def test_sparse_booleans_may_stand_beside_other_columns(name, n_sparse):
    X, y = table(name)
    X[:, 0] = X[:, 0] > 3
    types = [pd.SparseDtype(bool), *(pd.SparseDtype(kind, 0) for kind in "dfil")]
    df = pd.DataFrame(X).astype({0: bool}).astype(dict(enumerate(types[:n_sparse])))
    expected = response(make(name).fit(X, y), X)
    for given in in_memory_and_lazy(df):
        assert_same(name, computed(response(make(name).fit(given, y), given)), expected)
    with Dataset(df) as data:
        blocks = [recipe.build_here().X for recipe in data.column_blocks(5).recipes]
    assert [sp.issparse(block) for block in blocks] == [n_sparse > 2] * 5


@pytest.mark.parametrize("name", one_of_each(ALL))
def test_score_refuses_gaps_in_y_and_in_weights(name):
    X, y = table(name)
    for features in (X, da.from_array(X, 25)):
        for holed in (masked(y), da.from_array(masked(y), 25), [*y[1:], pd.NA]):
            with pytest.raises(ValueError, match="y contains NaN"):
                clean_fit(name).score(features, holed)
        with pytest.raises(ValueError, match="sample_weight contains NaN"):
            clean_fit(name).score(features, y, masked(np.ones(60)))


@pytest.mark.parametrize("name", one_of_each(TREES))
def test_a_marker_that_float16_rounds_is_missing(name):
    X, y = table(name)
    holed, marked = np.where(X == 5, np.nan, X), np.where(X == 5, -999.9, X).astype(np.float16)
    expected = response(make(name).fit(holed, y), holed)
    mixed = pd.DataFrame(marked)
    mixed[4] = holed[:, 4]
    for given in (marked, da.from_array(marked, (25, 2)), *in_memory_and_lazy(mixed)):
        model = make(name, missing=-999.9).fit(given, y)
        assert_array_equal(computed(response(model, given)), expected)
