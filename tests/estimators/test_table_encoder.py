"""TableEncoder's features, against scikit-learn's transformers and pandas, from any input."""

import datetime
import pickle
from decimal import Decimal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import estimator_checks

from daskml_cocoa import GBDTRegressor, LogisticRegression, Ridge, TableEncoder
from daskml_cocoa.data.table.words import hash_words

SILENT = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def people(n=600):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "age": np.where(rng.random(n) < 0.1, np.nan, rng.normal(40, 10, n)),
            "far": 1e9 + rng.integers(5, size=n),
            "town": np.where(rng.random(n) < 0.1, None, [f"t{i}" for i in rng.zipf(1.5, n)]),
            "plan": pd.Categorical(rng.choice([10, 20, 30], n), [5, 10, 20, 30]),
            "member": rng.random(n) < 0.3,
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=n), "D"),
        }
    )


def dense(matrix):
    matrix = matrix.compute() if hasattr(matrix, "compute") else matrix
    return matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix)


def features(encoder, X):
    return pd.DataFrame(dense(encoder.transform(X)), columns=encoder.get_feature_names_out())


def encoded(X, **parameters):
    return features(TableEncoder(**parameters).fit(X), X)


def assert_same_features(actual, expected):
    assert list(actual) == list(expected)
    assert_allclose(actual, expected, atol=1e-6)


def test_numbers_are_imputed_standardised_and_flagged():
    X = people()[["age", "far"]].assign(same=0.1, empty=np.nan)
    found = encoded(X)
    assert list(found) == ["age", "age_missing", "far", "same"]
    expected = make_pipeline(SimpleImputer(), StandardScaler()).fit_transform(X[["age", "far"]])
    assert_allclose(found[["age", "far"]], expected, atol=1e-6)
    assert_array_equal(found.age_missing, X.age.isna())
    assert not found.same.any()


def test_a_gap_first_seen_in_transform_is_the_mean():
    assert TableEncoder().fit([[1.0], [3.0]]).transform([[np.nan], [3]]).tolist() == [[0], [1]]


@given(
    st.lists(st.sampled_from("aaabbcdefg"), min_size=1, max_size=40),
    st.sampled_from([1, 2, 4, 0.15]),
    st.integers(1, 20),
)
def test_levels_are_pooled_as_by_one_hot_encoder(values, min_frequency, n_partitions):
    X, new = pd.DataFrame({"c": values}), pd.DataFrame({"c": [*"abcdefg", "unseen"]})
    ours = TableEncoder(min_frequency=min_frequency).fit(dd.from_pandas(X, n_partitions))
    theirs = OneHotEncoder(min_frequency=min_frequency, handle_unknown="infrequent_if_exist").fit(X)
    assert_array_equal(dense(ours.transform(new)), theirs.transform(new).toarray())
    names = [name.removesuffix("_sklearn") for name in theirs.get_feature_names_out()]
    assert list(ours.get_feature_names_out()) == names


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, ["a", "b", "c", "d", "missing"]),
        ({"max_categories": 5}, ["a", "b", "c", "d", "missing"]),
        ({"max_categories": 4}, ["b", "c", "missing", "infrequent"]),
        ({"max_categories": 3}, ["b", "c", "infrequent"]),
        ({"max_categories": 1}, ["infrequent"]),
        ({"drop": "first"}, ["b", "c", "d", "missing"]),
        ({"drop": "most_frequent"}, ["a", "b", "d", "missing"]),
    ],
)
def test_which_levels_get_a_feature(parameters, expected):
    X = pd.DataFrame({"x": [*"abbccccd", None, None]})
    found = encoded(X, **parameters)
    assert list(found) == [f"x_{level}" for level in expected]
    level = X.x.fillna("missing")
    for name in expected:
        rows = ~level.isin(expected) if name == "infrequent" else level == name
        assert_array_equal(found[f"x_{name}"], rows)


def test_by_default_a_level_needs_ten_rows_in_a_large_table():
    X = pd.DataFrame({"x": ["a"] * 2000 + ["b"] * 10 + ["c"] * 9})
    encoder = TableEncoder().fit(X)
    found = features(encoder, pd.DataFrame({"x": ["b", "c", "new", None]}))
    assert found.to_dict("list") == {
        "x_a": [0] * 4,
        "x_b": [1, 0, 0, 0],
        "x_infrequent": [0, 1, 1, 1],
    }


@pytest.mark.parametrize("zone", [None, "America/New_York"])
def test_dates_give_a_trend_and_their_calendar(zone):
    when = pd.Series(pd.date_range("1969-03-01", periods=300, freq="55h", tz=zone))
    found = encoded(pd.DataFrame({"t": when.where(when.index > 0)}))
    assert found.iloc[0][lambda row: row != 0].to_dict() == {"t_missing": 1}
    when, found = when[1:], found[1:]
    assert np.corrcoef(found.t_trend, when.index)[0, 1] == pytest.approx(1)
    parts = {"month": when.dt.month, "weekday": when.dt.day_of_week + 1, "hour": when.dt.hour}
    for part, values in parts.items():
        expected = pd.get_dummies(values, prefix=f"t_{part}")
        assert_same_features(found.filter(like=part), expected)


def test_an_instant_is_read_in_the_zone_of_fit():
    X = pd.DataFrame({"t": pd.date_range("2020-01-01", periods=50, freq="7h", tz="Asia/Tokyo")})
    encoder = TableEncoder().fit(X)
    for t in (X.t.dt.tz_convert("UTC"), X.t.astype(str), X.t.astype(object)):
        assert_same_features(features(encoder, X.assign(t=t)), features(encoder, X))


def test_text_is_hashed_beside_the_other_columns():
    notes = ["late bus again", None, "Very late", "late bus again"]
    X = pd.DataFrame({"a": [0, 0, 2, 2], "note": notes, "b": [*"xyxy"]})
    hasher = HashingVectorizer(n_features=64, ngram_range=(1, 2), alternate_sign=False)
    words = hasher.transform([note or "" for note in notes]).toarray()
    for data in (X, dd.from_pandas(X, 2)):
        found = encoded(data, text="note", n_text_features=64)
        assert_allclose(
            found, np.hstack([[[-1], [-1], [1], [1]], words, np.tile(np.eye(2), (2, 1))])
        )


@given(
    st.lists(st.text("aB_1 .\n\xe9\u0130\u03a3\u4e2d\U00020000\U0001f600", max_size=20), min_size=1)
)
def test_words_of_any_script_are_hashed_as_by_scikit_learn(texts):
    hasher = HashingVectorizer(n_features=997, ngram_range=(1, 2), alternate_sign=False)
    expected = hasher.transform(texts).toarray()
    assert_array_equal(hash_words(texts, 997, pairs=True, marks=False).toarray(), expected)


def test_the_result_is_dense_or_sparse_as_its_entries_are():
    X = people()
    assert isinstance(TableEncoder().fit_transform(X[["age", "member"]]), np.ndarray)
    assert isinstance(TableEncoder().fit_transform(X), sp.csr_array)
    lazy = TableEncoder().fit_transform(dd.from_pandas(X, 2))
    assert isinstance(lazy, da.Array)
    assert isinstance(lazy.blocks[0].compute(), sp.csr_array)


def test_many_rows_in_memory_and_single_rows_agree():
    X = people(40_000)
    encoder = TableEncoder().fit(X)
    whole = encoder.transform(X)
    for row in range(0, len(X), 1999):
        for one in (X.iloc[[row]], pd.DataFrame([X.iloc[row].to_dict()]), X.iloc[row].to_frame().T):
            assert_array_equal(dense(encoder.transform(one)), dense(whole[[row]]))


def through_parquet(X, folder):
    dd.from_pandas(X.assign(extra=1), 4).to_parquet(folder)
    return dd.read_parquet(folder).drop(columns="extra").astype({"plan": "category"})


def through_csv(X, folder):
    dd.from_pandas(X, 3).to_csv(folder / "*.csv", index=False)
    return dd.read_csv(folder / "*.csv").astype({"plan": "category"})


def with_empty_partitions(X, _):
    return dd.from_pandas(pd.concat([X.assign(far=0), X], ignore_index=True), 6).query("far > 0")


LAZY = {
    "parquet": through_parquet,
    "csv": through_csv,
    "empty partitions": with_empty_partitions,
    "tiny partitions": lambda X, _: dd.from_pandas(X, 20),
}


@pytest.mark.grid
@SILENT
@pytest.mark.parametrize("form", LAZY)
def test_a_lazy_table_is_encoded_as_in_memory(form, backend, tmp_path):
    X = people()
    lazy, in_memory = LAZY[form](X, tmp_path), TableEncoder(max_categories=6).fit(X)
    encoder = clone(in_memory).fit(lazy)
    for fitted, data in ((encoder, lazy), (encoder, X), (in_memory, lazy)):
        assert_same_features(features(fitted, data), features(in_memory, X))


DAYS = pd.Series(pd.to_datetime(["2024-01-31", "2024-02-01", None, "2024-02-01"]))
NUMBERS = pd.Series([1, 2, None, 2], dtype=float)
FLAGS = pd.Series([True, False, None, True], dtype=object)
WORDS = pd.Series(["é", "b", None, "b"])
DURATIONS = pd.to_timedelta(NUMBERS, "h")
BINS = pd.cut(NUMBERS, [0, 1, 2])
SAME = {
    "nullable": (NUMBERS, NUMBERS.astype("Int8")),
    "arrow numbers": (NUMBERS, NUMBERS.astype("float32[pyarrow]")),
    "objects": (NUMBERS, pd.Series([1, 2.0, pd.NA, 2], dtype=object)),
    "decimals": (NUMBERS, pd.Series([Decimal(1), Decimal(2), None, Decimal(2)])),
    "arrow decimals": (NUMBERS, NUMBERS.astype(pd.ArrowDtype(pa.decimal128(5, 2)))),
    "sparse": (NUMBERS, NUMBERS.astype(pd.SparseDtype(float, 0))),
    "nullable booleans": (FLAGS, FLAGS.astype("boolean")),
    "booleans as text": (FLAGS, pd.Series(["TRUE", "false", None, "True"])),
    "categories": (WORDS, WORDS.astype(pd.CategoricalDtype(["z", "é", "b"]))),
    "arrow dictionary": (WORDS, WORDS.astype(pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string())))),
    "arrow strings": (WORDS, WORDS.astype(pd.ArrowDtype(pa.string()))),
    "bytes": (WORDS, WORDS.str.encode("utf-8")),
    "narrow categories": (
        (NUMBERS / 10).astype("category"),
        (NUMBERS / 10).astype("float32").astype("category"),
    ),
    "intervals as text": (BINS, BINS.astype(object).map(str, na_action="ignore")),
    "date objects": (DAYS, DAYS.dt.date),
    "arrow dates": (DAYS, DAYS.astype(pd.ArrowDtype(pa.date32()))),
    "arrow timestamps": (DAYS, DAYS.astype("timestamp[ms][pyarrow]")),
    "dates as text": (DAYS, DAYS.dt.strftime("%Y-%m-%d")),
    "arrow durations": (DURATIONS, DURATIONS.astype("duration[s][pyarrow]")),
    "duration objects": (DURATIONS, DURATIONS.astype(object)),
}


@SILENT
@pytest.mark.parametrize("copies", [1, 10])
@pytest.mark.parametrize("case", SAME)
def test_a_column_is_the_same_in_another_type(case, copies):
    plain, other = (pd.concat([column] * copies).to_frame("x") for column in SAME[case])
    expected = encoded(plain)
    assert expected.x_missing.sum() == copies
    for fitted, data in ((plain, other), (other, plain), (other, other)):
        assert_same_features(features(TableEncoder().fit(fitted), data), expected)


def partitions(*columns):
    frames = [pd.DataFrame({"x": column}) for column in columns]
    return dd.from_map(
        lambda i: frames[i], range(len(frames)), meta=frames[0], enforce_metadata=False
    )


@pytest.mark.parametrize(
    "case", ["booleans as text", "categories", "narrow categories", "dates as text"]
)
def test_partitions_may_differ_in_type(case):
    plain, other = SAME[case]
    expected = encoded(pd.concat([plain, plain, plain[2:3]]).to_frame("x"))
    assert_same_features(encoded(partitions(plain, other, [np.nan])), expected)


def test_dates_among_other_text_are_levels():
    assert list(encoded(partitions(["2024-01-31"], ["soon"]))) == ["x_2024-01-31", "x_soon"]


def test_huge_integers_stay_apart():
    X = pd.DataFrame({"x": pd.Categorical(np.array([2**63 + 1, 2**63 + 2], np.uint64))})
    assert_array_equal(encoded(X), np.eye(2))


@pytest.mark.parametrize("values", [[[1], [2]], [datetime.time(9), datetime.time(10)], [1, "a"]])
def test_any_other_object_is_known_by_its_text(values):
    assert sorted(encoded(pd.DataFrame({"x": values}))) == sorted(f"x_{value}" for value in values)


def test_names_are_distinct():
    X = pd.DataFrame({"x": ["missing", None], "x_missing": [0, 1]})
    assert list(encoded(X)) == ["x_missing", "x_missing_", "x_missing__"]


def test_arrays_are_read_by_position():
    X = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)
    masked = np.ma.masked_less(X, -1)
    expected = encoded(masked.filled(np.nan))
    assert expected.dtypes.unique() == [np.float32]
    assert_same_features(encoded(masked), expected)
    assert_same_features(encoded(da.from_array(masked, (7, 3))), expected)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (partitions([1.0], [np.inf]), "infinity in column 'x'"),
        (partitions([1.0], ["a"]), "'x' of X holds numbers in some partitions and strings"),
        (partitions(DAYS, DAYS.dt.tz_localize("UTC")), "'x' of X holds dates without a time"),
        (partitions([1.0], [2.0]).query("x > 5"), "0 sample"),
    ],
)
def test_a_refused_fit_leaves_the_encoder_as_it_was(X, message, backend):
    encoder = TableEncoder().fit(people())
    before = pickle.dumps(encoder)
    with pytest.raises(ValueError, match=message):
        encoder.fit(X)
    assert pickle.dumps(encoder) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"age": np.inf}, "infinity in column 'age'"),
        ({"age": "3,5"}, "'age' of X holds strings.*held numbers.*'3,5'"),
        ({"town": 7}, "'town' of X holds numbers, but held strings"),
        ({"plan": "10"}, "'plan' of X holds strings, but held numbers"),
        ({"joined": "31/01/2024"}, "'joined' of X holds strings.*held dates"),
        ({"joined": 20240131}, "'joined' of X holds numbers, but held dates"),
        ({"joined": pd.Timestamp(0, tz="UTC")}, "'joined' of X holds dates with a time zone"),
        ({"more": 1}, "unseen at fit time:\n- more"),
    ],
)
@pytest.mark.parametrize("n_rows", [1, 50])
def test_transform_refuses_a_column_by_name(change, message, n_rows):
    with pytest.raises(ValueError, match=message):
        TableEncoder().fit(people()).transform(people(n_rows).assign(**change))


def test_other_refusals():
    X = people().set_axis(range(6), axis=1)
    with pytest.raises(ValueError, match="column 5 at position 0"):
        TableEncoder().fit(X).transform(X.iloc[:, ::-1])
    with pytest.raises(ValueError, match="text names 'note'"):
        TableEncoder(text=["note"]).fit(people())
    with pytest.raises(ValueError, match=r"'town'.*TableEncoder"):
        Ridge().fit(people()[["far", "town"]], X[1])


@SILENT
@pytest.mark.parametrize("output", ["default", pytest.param("pandas", marks=pytest.mark.thorough)])
def test_a_pipeline_keeps_rows_with_their_targets_after_a_merge(output, backend):
    X = people(2000).assign(key=np.arange(2000) % 97)
    X["y"] = (X.town == "t1") + 2.0 * X.member - (X.far - 1e9)
    side = dd.from_pandas(pd.DataFrame({"key": range(97), "z": 1}), 3)
    table = dd.from_pandas(X, 4).merge(side, on="key", broadcast=False)
    inputs = table[["far", "town", "member"]]
    steps = make_pipeline(TableEncoder(), Ridge(alpha=1e-6)).set_output(transform=output)
    assert steps.fit(inputs, table.y).score(inputs, table.y) == pytest.approx(1)
    both = table.assign(p=steps.predict(inputs))[["y", "p"]].compute()
    assert_allclose(both.p, both.y, atol=1e-3)


@SILENT
def test_so_does_it_with_their_offsets(backend):
    X = people().assign(key=np.arange(600) % 97, start=np.arange(600.0))
    inputs = ["town", "age"]
    steps = make_pipeline(TableEncoder(), GBDTRegressor(n_estimators=2)).fit(X[inputs], X.member)
    X["expected"] = steps.predict(X[inputs], base_margin=np.sqrt(X.start))
    side = dd.from_pandas(pd.DataFrame({"key": range(97), "z": 1}), 3)
    table = dd.from_pandas(X, 4).merge(side, on="key", broadcast=False)
    found = steps.predict(table[inputs], base_margin=np.sqrt(table.start))
    both = table.assign(p=found)[["expected", "p"]].compute()
    assert_array_equal(both.p, both.expected)


def test_a_pipeline_reads_an_input_that_does_not_repeat_once_for_rows_and_targets(backend):
    def draw(_):
        x = np.random.default_rng().normal(size=100)
        return pd.DataFrame({"x": x, "y": x > 0})

    table = dd.from_map(draw, range(3), meta=draw(0))
    steps = make_pipeline(TableEncoder(), LogisticRegression()).fit(table[["x"]], table.y)
    assert steps.score(table[["x"]], table.y) > 0.9


def test_only_the_levels_kept_reach_the_client(client, monkeypatch):
    def identifiers(part):
        return pd.DataFrame({"id": [f"{part}-{i}" if i % 10 else "common" for i in range(2000)]})

    X, received, gather = dd.from_map(identifiers, range(20)), [], client.gather

    async def counted(*args, **options):
        received.append(await gather(*args, **options))
        return received[-1]

    monkeypatch.setattr(client, "gather", counted)
    assert list(TableEncoder().fit(X).get_feature_names_out()) == ["id_common", "id_infrequent"]
    assert 0 < len(pickle.dumps(received)) < 2000


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
    ],
)
def test_scikit_learns_checks_of_names_and_containers(check):
    check("TableEncoder", TableEncoder())
