"""Text that stands for dates or amounts is read as those, or refused. Codes stay levels."""

import datetime
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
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
from daskml_cocoa.data.columns.spelling import parse_dates

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

N = 120
STEPS = np.arange(N)
Y = STEPS / N
DAYS = pd.Series(pd.date_range("2022-01-01", periods=N, freq="29h"))
AMOUNTS = pd.Series(STEPS * 12.25)
MODELS = {
    "trees": lambda: GBDTRegressor(n_estimators=3, min_child_weight=0),
    "encoder": lambda: make_pipeline(TableEncoder(), Ridge()),
}
both = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


def table(column, n_partitions=None):
    frame = pd.DataFrame({"c": column})
    return dd.from_pandas(frame, n_partitions) if n_partitions else frame


def predicted(model, X):
    return dask.compute(model.predict(X))[0]


def with_cell(column, value):
    return pd.Series([*column[:-1], value], dtype=pd.Series(column).dtype)


IN_INDIA = DAYS.dt.tz_localize("+05:30")
SPELLED = {
    "timestamps": (DAYS, DAYS.astype(str)),
    "slashes": (DAYS.dt.floor("D"), DAYS.dt.strftime("%Y/%m/%d")),
    "blanks": (with_cell(DAYS, pd.NaT), with_cell(DAYS.astype(str), " ")),
    "UTC": (DAYS.dt.tz_localize("UTC"), DAYS.astype(str) + " UTC"),
    "an offset": (IN_INDIA, IN_INDIA.astype(str)),
    "never": (
        pd.Series(np.append(DAYS[:-1].to_numpy("M8[s]"), np.datetime64("9999-12-31"))),
        with_cell(DAYS.astype(str), "9999-12-31"),
    ),
    "decimals": (AMOUNTS, AMOUNTS.map(lambda amount: str(Decimal(amount)))),
    "spaces": (with_cell(AMOUNTS, np.nan), with_cell(" " + AMOUNTS.astype(str) + " ", "")),
    "one fraction": (with_cell(STEPS * 1.0, 0.5), with_cell(pd.Series(STEPS).astype(str), "0.5")),
}


@both
@pytest.mark.parametrize("case", SPELLED)
def test_text_is_what_it_spells_in_fit_and_later(model, case, tmp_path):
    clean, text = SPELLED[case]
    reference = model().fit(table(clean)[::2], Y[::2])
    expected = reference.predict(table(clean))
    assert np.corrcoef(expected[:-1], Y[:-1])[0, 1] > 0.9
    assert_array_equal(reference.predict(table(text)), expected)
    assert_allclose(reference.predict(table(text)[-1:]), expected[-1:])
    expected = model().fit(table(clean), Y).predict(table(clean))
    save_model(model().fit(table(text, 11), Y), tmp_path / "model")
    for later in (table(text), table(clean)):
        assert_allclose(load_model(tmp_path / "model").predict(later), expected, atol=1e-9)


def test_two_spellings_of_zero_do_not_make_amounts_codes():
    X = table(["0", "0.00", *AMOUNTS.astype(str)[:40]])
    assert list(TableEncoder().fit(X).get_feature_names_out()) == ["c"]


def test_a_plain_linear_model_reads_decimals_that_dask_made_text():
    X = table(AMOUNTS.map(Decimal), 3)
    assert_allclose(Ridge().fit(X, Y).predict(X).compute(), Y, atol=1e-6)
    with pytest.raises(ValueError, match=r"Column 'c' .*astype\(float\)"):
        Ridge().fit(table(STEPS.astype(str)), Y)


AMBIGUOUS = {
    "day first": (DAYS.dt.strftime("%d/%m/%Y"), "01/01/2022"),
    "month's name": (DAYS.dt.strftime("%b %d, %Y"), "Apr 01, 2022"),
    "thousands": ((AMOUNTS + 0.5).map("{:,.2f}".format), "1,005.00"),
    "decimal comma": (AMOUNTS.astype(str).str.replace(".", ","), "0,0"),
    "money": ([f"${step}" for step in STEPS], r"\$0"),
    "percent": ([f"{step}%" for step in STEPS], "0%"),
    "debit": (with_cell(STEPS.astype(str).tolist(), "(5)"), r"\(5\)"),
    "unknown age": (with_cell(STEPS.astype(str).tolist(), "?"), r"\?"),
    "a trace of rain": ([*AMOUNTS.astype(str)[:-4], "24.50", "49", "73.50", "T"], "T"),
    "spreadsheet": (with_cell(AMOUNTS.astype(str), "#DIV/0!"), "#DIV/0!"),
    "unknown day": (with_cell(DAYS.astype(str), "?"), r"\?"),
    "no such day": (with_cell(DAYS.astype(str), "2023-02-30"), "2023-02-30"),
    "one zone": (with_cell(DAYS.astype(str), "2023-02-03 10:00Z"), "2023-02-03 10:00Z"),
    "durations": ((DAYS - DAYS[0]).astype(str), "0 days 00:00:00"),
    "each month once": (pd.period_range("2001-01", periods=N, freq="M").astype(str), "2001-01"),
    "periods": (pd.period_range("2001-01", periods=N, freq="M"), "2001-01"),
    "weeks": (pd.period_range("2001-01-01", periods=N, freq="W"), "2001-01-01/2001-01-07"),
    "times of day": ([datetime.time(9 + step // 60, step % 60) for step in STEPS], "09:00:00"),
    "units": ([f"{amount} kg" for amount in AMOUNTS], "0.0 kg"),
    "suffixes": (
        [f"{step / 10}{'KM'[step % 2]}" if step % 3 else f"{step}" for step in STEPS],
        "0.1M",
    ),
    "vectors": ([np.array([step, 1.5]) for step in STEPS], r"\[.*\]"),
}


@both
@pytest.mark.parametrize("case", AMBIGUOUS)
def test_text_that_cannot_be_read_safely_is_refused_with_a_cell(model, case):
    column, cell = AMBIGUOUS[case]
    for n_partitions in (None, 11):
        with pytest.raises(ValueError, match=f"Column 'c' .*'{cell}'.*astype\\(\"category\"\\)"):
            model().fit(table(column, n_partitions), Y)


CODES = {
    "postcodes": [str(60601 + step) for step in range(40)],
    "long postcodes": [*(str(60601 + step) for step in range(39)), "60601-1234"],
    "identifiers": [f"60601-{1000 + step}" for step in range(40)],
    "leading zeros": [f"{step + 80:03}.0" for step in range(40)],
    "versions": [f"{major}.{minor}" for major in (1, 2) for minor in range(1, 21)],
    "diagnoses": [f"{'V' * (step % 9 == 0)}{step + 100}.1" for step in range(40)],
    "plain diagnoses": [f"{250 + 3 * step}.{step % 9 + 1}" for step in range(40)],
    "one other diagnosis": [*(f"{250 + 3 * step}.{step % 9 + 1}" for step in range(39)), "V58.1"],
    "one subcode": [f"{250 + step}.1" for step in range(40)],
    "an unknown postcode": [*(str(60601 + step) for step in range(39)), "unknown"],
    "pack sizes": [f"{50 * step} ml" for step in range(40)],
    "addresses": [f"10.0.{step}.1" for step in range(40)],
    "months": pd.period_range("2001-01", periods=40, freq="M").astype(str),
    "grades": ["1", "2", "K", "3"],
    "a few sizes": ["7.5", "8", "8.5", "?"],
    "declared": pd.Categorical([f"${step}" for step in range(40)]),
}


@both
@pytest.mark.parametrize("case", CODES)
def test_codes_stay_levels(model, case):
    codes = pd.Series(CODES[case]).repeat(12).reset_index(drop=True)
    y = codes.index.to_numpy() // 12 % 2
    expected = model().fit(table(codes.astype("category")), y).predict(table(codes))
    assert_array_equal(expected > 0.5, y)
    assert_allclose(model().fit(table(codes, 7), y).predict(table(codes)), expected, atol=1e-9)


@pytest.mark.parametrize(
    "amounts",
    [np.random.default_rng(0).normal(170, 3, 9000).round(1), np.arange(100, 130, 0.5).repeat(20)],
    ids=["rare extremes", "even steps"],
)
def test_amounts_of_one_width_that_repeat_are_no_codes(amounts):
    assert list(TableEncoder().fit(table(amounts.astype(str), 3)).get_feature_names_out()) == ["c"]


def test_months_with_too_few_rows_for_a_level_are_refused():
    months = pd.period_range("1990-01", periods=400, freq="M").astype(str).repeat(3)
    with pytest.raises(ValueError, match=r"Column 'c' .*'1990-01'"):
        TableEncoder().fit(table(months))


@pytest.mark.parametrize("form", ["{0}{1}", "{0} {1}ton"], ids=["seats", "streets"])
def test_a_number_before_a_name_is_no_amount(form):
    X = table([form.format(step, "ABCDEFK"[step % 7]) for step in STEPS]).assign(x=Y)
    assert list(TableEncoder().fit(X).get_feature_names_out()) == ["c_infrequent", "x"]


@both
def test_many_codes_that_would_merge_are_found_across_partitions(model):
    codes = [f"{major}.{minor}" for minor in (1, 2, 10) for major in range(4000) for _ in "abc"]
    y = np.repeat([0, 0, 1], 12_000)
    first, tenth = model().fit(table(codes, 3), y).predict(table(["1000.1", "1000.10"]))
    assert first < tenth


REVIEWS = [f"order {step} was {'great' if step % 2 else 'awful'}" for step in STEPS]


@pytest.mark.parametrize("n_partitions", [None, 5])
def test_the_encoder_reads_the_words_of_free_text(n_partitions):
    model = MODELS["encoder"]().fit(table(REVIEWS, n_partitions), STEPS % 2)
    assert_array_equal(model.predict(table(["it was awful", "it was great"])) > 0.5, [0, 1])


def test_a_column_of_names_does_no_harm():
    rng = np.random.default_rng(0)
    X = table([f"The {row} Great Shop of {rng.integers(99)}" for row in range(500)])
    X["x"] = rng.normal(size=500)
    y = X.x + rng.normal(size=500)
    model = make_pipeline(TableEncoder(), LinearRegression()).set_output(transform="pandas")
    expected = LinearRegression().fit(X[["x"]][:400], y[:400]).score(X[["x"]][400:], y[400:])
    assert model.fit(X[:400], y[:400]).score(X[400:], y[400:]) > expected - 0.01
    assert len(model[-1].coef_table(model[0].transform(X[:400]), y[:400])) < 6


@pytest.mark.parametrize("n_partitions", [None, 20])
def test_only_words_that_tell_many_rows_apart_have_features(n_partitions, tmp_path):
    towns = ["New York"] * 30 + ["Leeds"] * 81 + ["Ayr"] * 9
    X = table(
        [f"{step + 100} High Street, {town}" for step, town in enumerate(towns)], n_partitions
    )
    save_model(TableEncoder().fit(X), tmp_path / "model")
    later = table(["77 High Street, New York", "Leeds", "77 High Street, Ayr", None])
    features = load_model(tmp_path / "model").transform(later)
    assert_allclose(np.sort(features), [[0, 5**-0.5], [0, 1], [0, 0], [0, 0]])


def test_the_trees_leave_free_text_out_and_say_so():
    X = table(REVIEWS).assign(x=Y)
    with pytest.warns(UserWarning, match="Column 'c' of X holds free text"):
        model = MODELS["trees"]().fit(dd.from_pandas(X, 3), Y)
    expected = MODELS["trees"]().fit(X[["x"]], Y).predict(X[["x"]])
    assert_array_equal(model.predict(X), expected)
    assert_array_equal(model.predict(X[:1]), expected[:1])


@both
def test_long_names_that_repeat_are_levels(model):
    names = [f"The {step % 40} Arms Public House" for step in range(600)]
    y = np.arange(600) % 2
    assert_array_equal(model().fit(table(names), y).predict(table(names)) > 0.5, y)


def test_words_go_on_through_combining_marks():
    X = table(["सेवा ठीक थी", "सेवा बुरी थी", "cafe\u0301 noir", "caf\xe9 noir"])
    features = TableEncoder(text="c").fit_transform(X).toarray()
    assert (features > 0).sum(axis=1).tolist() == [5, 5, 3, 3]  # words, and pairs of them
    assert_array_equal(features[2], features[3])


@given(
    st.lists(st.datetimes(datetime.datetime(2, 1, 1)), min_size=1, max_size=5),
    st.sampled_from(["minutes", "seconds", "microseconds"]),
    st.sampled_from([[""], ["Z"], ["+05:30", "-0800", "+01"]]),
)
def test_iso_dates_are_parsed_as_by_python(dates, digits, offsets):
    texts = [d.isoformat(" ", digits) + offsets[d.day % len(offsets)] for d in dates]
    times = parse_dates(["", *texts, "NaN"])
    for found, text in zip(times.values[1:-1], texts, strict=True):
        date = datetime.datetime.fromisoformat(text)
        offset = np.timedelta64(date.utcoffset() or datetime.timedelta())
        assert found == np.datetime64(date.replace(tzinfo=None)) - offset
    assert np.isnat(times.values[[0, -1]]).all()
    if offsets == [""]:
        parts = np.array([*times.calendar(None).values()]).T[1:-1].tolist()
        assert parts == [[d.month - 1, d.weekday(), d.hour] for d in dates]


@pytest.mark.parametrize(
    "text",
    ["2023-02-29", "0000-01-01", "2024-01-01 10:61", "2024-01-01 10:00Z", "2024-01-01\n2024-01-02"],
)
def test_one_odd_cell_makes_a_column_no_dates(text):
    assert parse_dates(["2024-01-01", text]) is None
