"""Dates and durations as seconds, which are the same in any unit or time zone."""

from typing import Any

import numpy as np

from daskml_cocoa._typing import Array

LOCAL_DATES, INSTANTS, DURATIONS = "dates", "dates with a time zone", "durations"
_INFERRED = {"date": "M", "datetime": "M", "datetime64": "M", "timedelta": "m", "timedelta64": "m"}


def kind_of_times(column: Any) -> str | None:
    """What kind of times a pandas column holds, if it holds times of one kind."""
    code = _type_code(column)
    if code != "M":
        return DURATIONS if code == "m" else None
    present = column.dropna()
    values = present if column.dtype.kind == "O" else present.iloc[:1]
    zoned = {getattr(value, "tzinfo", None) is not None for value in values}
    return None if len(zoned) > 1 else INSTANTS if zoned == {True} else LOCAL_DATES


def to_seconds(column: Any) -> Array | None:
    """Durations, or the time since 1970 in UTC, with NaN if missing. None for other values."""
    import pandas as pd

    code = _type_code(column)
    if code is None:
        return None
    if code == "m":
        times = pd.TimedeltaIndex(column)
    elif column.dtype.kind == "O":
        times = pd.DatetimeIndex(pd.to_datetime(column, utc=True))
    else:  # pandas reads Arrow's days only through a cast
        days = str(column.dtype).startswith(("date32", "date64"))
        times = pd.DatetimeIndex(column.astype("datetime64[s]") if days else column)
    # A count of nanoseconds has more digits than a float, so whole seconds are taken out first.
    per_second = np.timedelta64(1, "s") // np.timedelta64(1, times.unit)
    whole, rest = np.divmod(times.asi8, per_second)
    return np.where(times.isna(), np.nan, whole + rest / per_second)


def _type_code(column: Any) -> str | None:
    """NumPy's letter for dates or for durations, if the column holds those."""
    from pandas.api.types import infer_dtype

    if column.dtype == object:
        return _INFERRED.get(infer_dtype(column.dropna()))
    return column.dtype.kind if column.dtype.kind in ("m", "M") else None
