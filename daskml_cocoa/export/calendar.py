"""The month, weekday and hour of a date, in a graph."""

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data.columns.times import NEVER

from .graph import Tensor

_HOUR, _DAY = 3600, 86_400
#: The days in 400 years, after which the calendar repeats, and so do the rules of summer time.
_CYCLE = 146_097
#: No clock was changed before the first of these, and no single change is planned after the second.
_FIRST_CHANGE, _ONLY_RULES = (np.datetime64(year, "s").astype(int) for year in ("1840", "2100"))


def calendar(seconds: Tensor, zone: str | None) -> dict[str, Tensor]:
    """As `Times.calendar`, but in floats, with NaN for a missing date."""
    if zone not in (None, "UTC"):
        seconds = (seconds + _offset(seconds, str(zone))).replace(seconds >= NEVER, seconds)
    hours = seconds // _HOUR
    days = hours // 24
    return {"month": _month(days), "weekday": (days + 3) % 7, "hour": hours % 24}


def _month(days: Tensor) -> Tensor:
    """Years are counted from March, so that a leap day is the last of its year."""
    day = (days - np.datetime64("2000-03-01").astype(float)) % _CYCLE
    year = (day - day // 1460 + day // 36_524 - day // (_CYCLE - 1)) // 365
    day = day - (year * 365 + year // 4 - year // 100)
    return ((day * 5 + 2) // 153 + 2) % 12  # five months from March or August have 153 days


def _offset(seconds: Tensor, zone: str) -> Tensor:
    """How far the zone's clocks are ahead of UTC."""
    period = _CYCLE * _DAY
    changes, offsets = _changes(zone, np.arange(_FIRST_CHANGE, _ONLY_RULES + period + 1, _DAY))
    cycles = ((seconds - _ONLY_RULES) // period).apply("Max", 0)
    return (seconds - cycles * period).count_reached(changes).pick(offsets.astype(float))


def _changes(zone: str, days: Array) -> tuple[Array, Array]:
    """The seconds at which a zone's offset changes, and its values around them."""
    import pandas as pd

    def offsets_at(seconds: Array) -> Array:
        local = pd.DatetimeIndex(seconds.view("M8[s]"), tz="UTC").tz_convert(zone).tz_localize(None)
        return local.to_numpy().astype("M8[s]").view(np.int64) - seconds

    offsets = offsets_at(days)
    (before,) = np.nonzero(np.diff(offsets))
    low, high = days[before], days[before + 1]
    while (high - low > 1).any():
        middle = (low + high) // 2
        unchanged = offsets_at(middle) == offsets[before]
        low, high = np.where(unchanged, middle, low), np.where(unchanged, high, middle)
    return high, np.append(offsets[before], offsets[-1])
