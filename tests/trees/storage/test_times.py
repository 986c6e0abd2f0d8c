"""Dates and durations as features."""

import datetime

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskml_cocoa import GBDTRegressor, load_model
from daskml_cocoa.data.columns.read import read
from tests.trees.helpers import assert_same_forest

days = pd.Series(np.arange(200.0)).mask(lambda days: (days < 50) | (days % 9 == 0))
y = np.sin(days.fillna(-1) / 9)
spans = pd.to_timedelta(days, unit="D")
local = pd.Timestamp("2024-01-01") + spans
instants = local.dt.tz_localize("UTC")
FORMS = {
    "durations": [spans, spans.dt.as_unit("ms"), spans.astype("duration[ns][pyarrow]")],
    "dates": [local, local.dt.as_unit("s"), local.dt.date, local.astype("date32[pyarrow]")],
    "dates with a time zone": [
        instants,
        instants.dt.tz_convert("America/New_York").dt.as_unit("ns"),
        instants.dt.tz_convert("Asia/Kolkata").astype(object),
        instants.astype("timestamp[ms, tz=Europe/Paris][pyarrow]"),
    ],
}
FORMS["durations"].append(spans.astype(object))


def table(column):
    return pd.DataFrame({"x": np.zeros(len(column), np.float32), "t": column})


@pytest.mark.parametrize("kind", FORMS)
def test_times_are_seconds_in_any_unit_zone_or_container(kind, tmp_path):
    seconds = table(days * 86400 + (0 if kind == "durations" else 1704067200))
    expected = GBDTRegressor(n_estimators=3).fit(seconds, y)
    model = GBDTRegressor(n_estimators=3).fit(dd.from_pandas(table(FORMS[kind][0]), 4), y)
    model.save_model(tmp_path / "model")
    for df in map(table, FORMS[kind]):
        found = load_model(tmp_path / "model").predict(df)
        np.testing.assert_array_equal(found, expected.predict(seconds))
        assert_same_forest(model.fit(df, y, eval_set=[(df[:9], y[:9])]), expected)
    others = {"numbers": days, "strings": days.astype(str)} | {k: v[0] for k, v in FORMS.items()}
    for name in others.keys() - {kind}:
        with pytest.raises(ValueError, match=f"Column 't' of X holds {name}.*held {kind} in fit"):
            model.predict(table(others[name]))
    with pytest.raises(ValueError, match=f"Column 't' of X holds {kind}, but held numbers"):
        expected.predict(table(FORMS[kind][0]))
    with pytest.raises(ValueError, match=f"XGBoost cannot read column 't', which holds {kind}"):
        model.get_booster()


def test_partitions_must_agree_on_having_a_zone():
    parts = dd.from_map(table, [local, instants], meta=table(local), enforce_metadata=False)
    with pytest.raises(ValueError, match=r"Column 't' .* in some partitions"):
        GBDTRegressor().fit(parts, np.r_[y, y])


@given(st.integers(-(9 * 10**12), 9 * 10**12))
def test_no_unit_rounds_differently(milliseconds):
    column = pd.Series(np.array([milliseconds], "M8[ms]"))
    (found,) = {read(column.dt.as_unit(unit).array).seconds()[0] for unit in ("ms", "us", "ns")}
    expected = column[0].to_pydatetime().replace(tzinfo=datetime.UTC).timestamp()
    assert found == pytest.approx(expected, abs=1e-5)
