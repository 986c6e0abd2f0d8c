"""What one column holds, whatever its type. Nothing else looks at a column's dtype."""

import datetime
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from daskml_cocoa._typing import Array

from .levels import DECIMALS, NUMBERS, STRINGS, kind_of, texts_of
from .spelling import LEVELS, parse_dates, parse_numbers
from .times import DURATIONS, INSTANTS, LOCAL_DATES, Times

if TYPE_CHECKING:
    import pandas as pd

#: One column of a table, without its index.
Column: TypeAlias = "Array | pd.api.extensions.ExtensionArray"

#: So few rows are quicker read one by one than handed to pandas.
FEW_ROWS = 16
_HASHED_AS_BY_PANDAS = {str, int, bool, np.int64, np.bool_}
_INFERRED = {
    **dict.fromkeys(("integer", "floating", "mixed-integer-float", "decimal"), "f"),
    **dict.fromkeys(("timedelta", "timedelta64"), "m"),
    **dict.fromkeys(("date", "datetime", "datetime64"), "M"),
    "boolean": "b",
    "complex": "c",
}


class Numbers(NamedTuple):
    values: Array  # NaN if missing; float32 if that holds the column's type exactly
    dtype: np.dtype[np.generic]  # as they were stored


@dataclass(frozen=True)
class Levels:
    """A column that is declared to be categorical."""

    codes: Array  # each row's position in `values`, or -1 if it is missing
    values: list[Any]

    @property
    def kind(self) -> str:
        """By `kind_of`. Values of mixed kinds are known by their text."""
        examples = dict(zip(map(type, self.values), self.values, strict=True))
        kinds = set(map(kind_of, examples.values()))
        return kinds.pop() if len(kinds) == 1 else STRINGS


class Text(Levels):
    """Strings or other objects, which may turn out to stand for something else."""


class Empty:
    """A column with no values, whose type is only a guess."""


def read(column: Column) -> Numbers | Times | Levels | Empty:
    if is_declared(column):
        found: Levels = Levels(*distinct(column))
        return found if found.values else Empty()
    code = _type_code(column)
    if code == "c":
        raise ValueError("Complex data not supported")
    if code in "biuf":
        numbers = _numbers(column, code)
        return Empty() if _is_all_nan(numbers.values) else numbers
    if code in "mM" and (times := _times(column, code)) is not None:
        return Empty() if np.isnat(times.values).all() else times
    found = Text(*distinct(column))
    return found if found.values else Empty()


def read_numbers(column: Column, label: str) -> Array:
    """A column that held numbers in `fit`, in any form that still does. NaN is missing."""
    found = read(column)
    if isinstance(found, Empty):
        return np.full(len(column), np.nan, np.float32)
    if isinstance(found, Numbers):
        return found.values
    if isinstance(found, Times):
        refuse_other_type(label, found.kind, NUMBERS)
    if found.kind in (NUMBERS, DECIMALS):
        values = np.array(found.values, np.float64)
    else:
        texts = texts_of(found.values)
        try:
            values = parse_numbers(texts)
        except ValueError:
            cell = next(text for text in texts if not _is_number(text))
            refuse_other_type(label, LEVELS, NUMBERS, cell)
    return np.append(values, np.nan)[found.codes]


def read_times(column: Column, label: str, kind: str) -> Times:
    """A column that held that kind of times in `fit`, in any form that still does."""
    found = read(column)
    if isinstance(found, Numbers):
        refuse_other_type(label, NUMBERS, kind)
    if isinstance(found, Levels):
        found = _times_among(found, label, kind)
    if isinstance(found, Empty) or (found.kind != kind and np.isnat(found.values).all()):
        return Times(np.full(len(column), "NaT", "m8[s]" if kind == DURATIONS else "M8[s]"))
    if found.kind != kind:
        refuse_other_type(label, found.kind, kind)
    return found


def distinct(column: Column) -> tuple[Array, list[Any]]:
    """Each row's position in a list of values, or -1 if it is missing, and that list."""
    if len(column) <= FEW_ROWS:
        values = [column[row] for row in range(len(column))]
        places: dict[object, int] = {}
        kinds = {type(value) for value in values if not _is_blank(value)}
        if len(kinds) <= 1 and kinds <= _HASHED_AS_BY_PANDAS:
            codes = [-1 if _is_blank(v) else places.setdefault(v, len(places)) for v in values]
            return np.array(codes, np.intp), list(places)
    series = _as_series(column)
    try:
        found, seen = series.factorize()
    except (TypeError, NotImplementedError):  # lists and the like are known by their text
        found, seen = series.astype(object).map(str, na_action="ignore").factorize()
    if np.asarray(seen[:0]).dtype.kind != "f":
        return found, seen.tolist()
    # Narrow floats keep their type, in which they are compared. pandas widens float16 to hash it.
    return found, list(np.asarray(seen, np.float16 if column.dtype == np.float16 else None))


def is_declared(column: Column) -> bool:
    """Whether the column's type says that its values are categories."""
    dtype = column.dtype
    return not isinstance(dtype, np.dtype) and dtype.name.startswith(("category", "dictionary"))


def declared_levels(column: Column) -> "pd.Index | None":
    """The categories that the column's type lists, used or not."""
    return getattr(column.dtype, "categories", None)


def declared_orders(column: Column) -> frozenset[tuple[Any, ...]]:
    """The categories of an ordered column, from first to last. Each Arrow chunk lists its own."""
    if isinstance(column, np.ndarray):
        return frozenset()
    if getattr(column.dtype, "ordered", False):
        return frozenset({tuple(column.dtype.categories.tolist())})
    if getattr(getattr(column.dtype, "pyarrow_dtype", None), "ordered", False):
        chunks = column.__arrow_array__().chunks
        return frozenset(tuple(chunk.dictionary.to_pylist()) for chunk in chunks)
    return frozenset()


def numpy_type(dtype: Any) -> Any:
    """The NumPy type behind a nullable, Arrow or sparse one. Any other type as it is."""
    return dtype.subtype if hasattr(dtype, "fill_value") else getattr(dtype, "numpy_dtype", dtype)


def refuse_other_type(label: str, now: str, then: str, cell: str | None = None) -> NoReturn:
    example = "" if cell is None else f" A cell such as {cell[:60]!r} cannot be read as one."
    raise ValueError(
        f"Column {label} of X holds {now}, but held {then} in fit.{example} Give it the type it "
        "had then."
    )


def _type_code(column: Column) -> str:
    """NumPy's letter for the kind of the values, even if they are kept as objects."""
    dtype = column.dtype
    if dtype.kind != "O" or (not isinstance(dtype, np.dtype) and dtype.type is str):
        return str(dtype.kind)
    if len(column) and type(column[0]) is str:
        return "O"
    import pandas as pd

    return _INFERRED.get(pd.api.types.infer_dtype(column[~pd.isna(column)]), "O")


def _numbers(column: Column, code: str) -> Numbers:
    stored = np.dtype(bool) if code == "b" else numpy_type(column.dtype)
    dtype = np.float32 if np.can_cast(stored, np.float32) else np.float64
    if isinstance(column, np.ndarray) and column.dtype.kind != "O":
        return Numbers(column.astype(dtype, copy=False), stored)
    if hasattr(column.dtype, "fill_value"):  # sparse integers have no room for NaN
        column = np.asarray(column, object)
    return Numbers(_as_series(column).to_numpy(dtype, na_value=np.nan), stored)


def _times(column: Column, code: str) -> Times | None:
    import pandas as pd

    if code == "m":
        return Times(pd.TimedeltaIndex(column).to_numpy())
    if column.dtype.kind == "O":
        codes, seen = distinct(column)
        dates = _dates_among(seen)
        return None if dates is None else dates.take(codes)
    if str(column.dtype).startswith(("date32", "date64")):  # pandas reads these only through a cast
        column = _as_series(column).astype("datetime64[s]").array
    return Times.of_index(pd.DatetimeIndex(column))


def _dates_among(values: Sequence[datetime.date | np.datetime64]) -> Times | None:
    return Times.of_objects(
        [v.astype("M8[us]").item() if isinstance(v, np.datetime64) else v for v in values]
    )


def _times_among(found: Levels, label: str, kind: str) -> Times:
    """Categories of dates or durations, as a Hive partition is, or the text of dates."""
    first = found.values[0]
    if isinstance(first, datetime.timedelta) and found.kind != STRINGS:
        times = _times(np.array(found.values, object), "m")
    elif found.kind in (LOCAL_DATES, INSTANTS):
        times = _dates_among(found.values)
    else:
        times = parse_dates(texts_of(found.values))
    if times is None:
        texts = texts_of(found.values)
        wrong = (t for t in texts if (own := parse_dates([t])) is None or own.kind != kind)
        refuse_other_type(label, LEVELS, kind, next(wrong))
    return times.take(found.codes)


def _as_series(column: Column) -> "pd.Series":
    import pandas as pd

    if isinstance(column, np.ndarray) and column.dtype.kind != "O":
        return pd.Series(column.astype(object) if column.dtype.kind in "ST" else column, copy=False)
    return pd.Series(column, dtype=column.dtype, copy=False)  # or pandas would guess at objects


def _is_all_nan(values: Array) -> bool:
    return not len(values) or (values[0] != values[0] and bool(np.isnan(values).all()))


def _is_blank(value: object) -> bool:
    return value is None or (type(value) is float and value != value)


def _is_number(text: str) -> bool:
    try:
        parse_numbers([text])
    except ValueError:
        return False
    return True
