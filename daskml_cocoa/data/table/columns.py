"""Reading one column, which is a NumPy array or a pandas extension array."""

import re
from typing import Any

import numpy as np

from daskml_cocoa._pandas import column_arrays
from daskml_cocoa._typing import Array
from daskml_cocoa.data.convert import is_frame, unmask
from daskml_cocoa.data.few_rows import MAX_ROWS

NUMBERS, DURATIONS, DATES, LEVELS = "numbers", "durations", "dates", "strings or categories"
CALENDAR = {"month": range(1, 13), "weekday": range(1, 8), "hour": range(24)}

_INFERRED = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal"), NUMBERS),
    **dict.fromkeys(("timedelta", "timedelta64"), DURATIONS),
    **dict.fromkeys(("date", "datetime", "datetime64"), DATES),
}
_BY_DTYPE = {"i": NUMBERS, "u": NUMBERS, "f": NUMBERS, "m": DURATIONS, "M": DATES, "b": LEVELS}
_ISO_DAY, _ISO_TIME = r"\d{4}-\d\d-\d\d", r"[ T]\d\d:\d\d(:\d\d(\.\d+)?)?"
_LOCAL_DATE = re.compile(f"{_ISO_DAY}({_ISO_TIME})?")
_ZONED_DATE = re.compile(rf"{_ISO_DAY}{_ISO_TIME}(Z|[-+]\d\d(:?\d\d)?)")
_SECOND, _EPOCH = np.timedelta64(1, "s"), np.datetime64(0, "s")
_HASHED_AS_BY_PANDAS = {str, int, bool, np.int64, np.bool_}


def columns_of(band: list[Any]) -> list[Any]:
    """The columns of side-by-side chunks."""
    if is_frame(band[0]):
        return column_arrays(band[0])
    if any(hasattr(chunk, "nnz") for chunk in band):
        raise TypeError(
            "X is a sparse matrix, which standardising would make dense. Give it to the model as "
            "it is, or give TableEncoder a DataFrame."
        )
    return [column for chunk in band for column in np.asarray(unmask(chunk)).T]


def is_declared(column: Any) -> bool:
    """Whether the column's type says that its values are categories."""
    return column.dtype.name.startswith(("category", "dictionary"))


def content(column: Any) -> str | None:
    """`NUMBERS`, `DURATIONS`, `DATES` or `LEVELS`; or None if every value is missing."""
    import pandas as pd

    if column.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    missing = pd.isna(column)
    if missing.all():
        return None
    if is_declared(column):
        return LEVELS
    if column.dtype.kind in _BY_DTYPE:
        return _BY_DTYPE[column.dtype.kind]
    present = column[~missing] if missing.any() else column
    return _INFERRED.get(pd.api.types.infer_dtype(present), LEVELS)


def as_series(column: Any) -> Any:
    import pandas as pd

    if isinstance(column, np.ndarray) and column.dtype.kind != "O":
        return pd.Series(column.astype(object) if column.dtype.kind in "ST" else column, copy=False)
    return pd.Series(column, dtype=column.dtype, copy=False)  # or pandas would guess at objects


def as_numbers(column: Any) -> Array:
    """Numbers as float64, with NaN for what is missing."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        return column.astype(np.float64, copy=False)
    if is_declared(column) or hasattr(column.dtype, "fill_value"):  # integers have no room for NaN
        column = np.asarray(column, object)
    return as_series(column).to_numpy(np.float64, na_value=np.nan)


def as_seconds(durations: Any) -> Array:
    if not (isinstance(durations, np.ndarray) and durations.dtype.kind == "m"):
        durations = as_series(durations).astype("timedelta64[us]").to_numpy()
    return durations / _SECOND


def distinct(column: Any) -> tuple[Array, list[Any]]:
    """Each row's position in a list of values, or -1 if it is missing, and that list."""
    if len(column) <= MAX_ROWS:  # which are quicker read one by one than factorised
        values = [column[row] for row in range(len(column))]
        places: dict[Any, int] = {}
        kinds = {type(value) for value in values if not _is_blank(value)}
        if len(kinds) <= 1 and kinds <= _HASHED_AS_BY_PANDAS:
            codes = [-1 if _is_blank(v) else places.setdefault(v, len(places)) for v in values]
            return np.array(codes, np.intp), list(places)
    series = as_series(column)
    try:
        codes, seen = series.factorize()
    except (TypeError, NotImplementedError):  # lists and the like are known by their text
        codes, seen = series.astype(object).map(str, na_action="ignore").factorize()
    # Narrow floats keep their type, in which they are compared.
    floats = np.asarray(seen[:0]).dtype.kind == "f"
    return codes, list(np.asarray(seen)) if floats else seen.tolist()


def _is_blank(value: Any) -> bool:
    return value is None or (type(value) is float and value != value)


def parse_dates(values: list[Any]) -> Any:
    """A DatetimeIndex if these are all dates or their ISO 8601 text, and otherwise None."""
    import pandas as pd

    for pattern, zoned in ((_LOCAL_DATE, False), (_ZONED_DATE, True)):
        if all(isinstance(value, str) and pattern.fullmatch(value) for value in values):
            try:
                return pd.to_datetime(values, format="ISO8601", utc=zoned)
            except ValueError:  # such as a thirteenth month
                return None
    return None


def as_dates(column: Any) -> Any:
    """A DatetimeIndex of dates in any form, or None if the column holds something else."""
    import pandas as pd

    if column.dtype.kind == "M":
        if str(column.dtype).startswith(("date32", "date64")):  # Arrow's days
            column = as_series(column).astype("datetime64[s]")
        return pd.DatetimeIndex(column)
    codes, seen = distinct(column)
    dates = parse_dates(seen)
    if dates is None and _INFERRED.get(pd.api.types.infer_dtype(seen)) == DATES:
        zones = {getattr(value, "tzinfo", None) for value in seen}
        if None in zones and len(zones) > 1:
            return None
        dates = pd.to_datetime(seen, utc=len(zones) > 1)
    return None if dates is None else dates.take(codes, fill_value=pd.NaT, allow_fill=True)


def zone_of(dates: Any) -> str | None:
    """The dates' time zone by a name that pandas reads back, or "UTC" if it has no such name."""
    import pandas as pd

    if dates.tz is None:
        return None
    try:
        pd.Timestamp(0, tz=str(dates.tz))
    except (KeyError, ValueError):
        return "UTC"
    return str(dates.tz)


def split_dates(dates: Any, zone: str | None) -> tuple[Array, dict[str, Array]]:
    """Seconds since 1970, and each part's position in `CALENDAR`, or NaN and -1 if missing."""
    if zone is None:
        instants = local = dates.to_numpy()
    else:
        instants = dates.tz_convert(None).to_numpy()
        local = dates.tz_convert(zone).tz_localize(None).to_numpy()
    missing, hours = np.isnat(local), local.astype("M8[h]").view(np.int64)
    parts = {
        "month": local.astype("M8[M]").view(np.int64) % 12,
        "weekday": (hours // 24 + 3) % 7,  # 1970 began on a Thursday
        "hour": hours % 24,
    }
    return (instants - _EPOCH) / _SECOND, {k: np.where(missing, -1, v) for k, v in parts.items()}
