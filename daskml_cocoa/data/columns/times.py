"""Dates and durations, which are the same in any unit or time zone."""

import datetime
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from daskml_cocoa._typing import Array

if TYPE_CHECKING:
    import pandas as pd

LOCAL_DATES, INSTANTS, DURATIONS = "dates", "dates with a time zone", "durations"
CALENDAR = {"month": range(1, 13), "weekday": range(1, 8), "hour": range(24)}
#: The second at which the year 9999 begins. Databases write such a date to mean "never".
NEVER = 253_370_764_800.0

_EPOCHS = {
    False: datetime.datetime(1970, 1, 1),
    True: datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC),
}
_SECOND, _MICROSECOND = np.timedelta64(1, "s"), datetime.timedelta(microseconds=1)
_CYCLE_DAYS = 146_097  # in 400 years, after which the calendar repeats
_NOT_A_TIME = np.iinfo(np.int64).min


class Times(NamedTuple):
    values: Array  # timedelta64, or datetime64, which is in UTC if there is a zone
    zone: str | None = None

    @classmethod
    def of_index(cls, dates: "pd.DatetimeIndex") -> Self:
        if dates.tz is None:
            return cls(dates.to_numpy())
        return cls(dates.tz_convert(None).to_numpy(), _name_of(dates.tz))

    @classmethod
    def of_objects(cls, dates: Sequence[datetime.date | None]) -> Self | None:
        """None if only some have a time zone. pandas 2 would refuse the years after 2262."""
        zones = {getattr(date, "tzinfo", None) for date in dates if date is not None}
        names = {None if zone is None else _name_of(zone) for zone in zones}
        if None in names and len(names) > 1:
            return None
        epoch = _EPOCHS[any(names)]
        if not set(map(type, dates)) <= {datetime.datetime, type(None)}:
            dates = [date and _with_time(date) for date in dates]
        ticks = [_NOT_A_TIME if date is None else (date - epoch) // _MICROSECOND for date in dates]
        return cls(np.array(ticks, np.int64).view("M8[us]"), common_zone(frozenset(names)))

    @property
    def kind(self) -> str:
        if self.values.dtype.kind == "m":
            return DURATIONS
        return LOCAL_DATES if self.zone is None else INSTANTS

    def take(self, codes: Array) -> "Times":
        """The times at these positions, of which -1 is a missing one."""
        values = np.append(self.values.view(np.int64), _NOT_A_TIME)[codes]
        return Times(values.view(self.values.dtype), self.zone)

    def seconds(self) -> Array:
        """Durations, or the time since 1970, with NaN if missing."""
        # A count of nanoseconds has more digits than a float, so whole seconds are taken out first.
        ticks, per_second = self.values.view(np.int64), _per_second(self.values)
        whole = ticks // per_second
        seconds = whole + (ticks - whole * per_second) / per_second
        seconds[ticks == _NOT_A_TIME] = np.nan
        return seconds

    def calendar(self, zone: str | None) -> dict[str, Array]:
        """Each date's position in each part of `CALENDAR` in that zone, or -1 if it is missing."""
        local = self.values
        if zone not in (None, "UTC"):
            import pandas as pd

            # The last day of 9999 has no local time in the east.
            shown = np.where(self.seconds() >= NEVER, np.datetime64("NaT", "s"), local)
            moved = pd.DatetimeIndex(shown, tz="UTC").tz_convert(zone).tz_localize(None)
            local = np.where(moved.isna(), local, moved.to_numpy())
        missing, hours = np.isnat(local), local.view(np.int64) // (3600 * _per_second(local))
        days = hours // 24
        day_of_cycle = days - days // _CYCLE_DAYS * _CYCLE_DAYS  # `%` takes several times as long
        parts = [*_months_and_weekdays().take(day_of_cycle, axis=1), hours - 24 * days]
        if missing.any():
            parts = [np.where(missing, -1, places) for places in parts]
        return dict(zip(CALENDAR, parts, strict=True))


def _per_second(times: Array) -> int:
    return int(_SECOND // np.array(1, f"m8[{np.datetime_data(times.dtype)[0]}]"))


@cache
def _months_and_weekdays() -> Array:
    """Of each day of one cycle from 1970, which began on a Thursday."""
    days = np.arange(_CYCLE_DAYS)
    months = days.view("M8[D]").astype("M8[M]").view(np.int64)
    return np.array([months % 12, (days + 3) % 7], np.int8)


def common_zone(zones: frozenset[str | None]) -> str | None:
    """The one zone of some dates, or UTC if they have several."""
    return "UTC" if len(zones) > 1 else next(iter(zones), None)


def is_zone(name: str) -> bool:
    import pandas as pd

    try:
        pd.Timestamp(0, tz=name)
    except (KeyError, ValueError, OSError):
        return False
    return True


def _name_of(zone: datetime.tzinfo) -> str:
    """A name that pandas reads back, or "UTC" if the zone has none."""
    if (offset := zone.utcoffset(None)) is not None:
        return str(datetime.timezone(offset))
    return str(zone) if is_zone(str(zone)) else "UTC"


def _with_time(date: datetime.date) -> datetime.datetime:
    if isinstance(date, datetime.datetime):
        return date
    return datetime.datetime(date.year, date.month, date.day)
