"""What a model must know about its columns to read new data as it read the old."""

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from daskml_cocoa._typing import Array

from .columns.read import Column, Empty, Numbers, read, read_numbers, read_times
from .columns.times import DURATIONS, INSTANTS, LOCAL_DATES
from .columns.vocabulary import Vocabulary


@dataclass(frozen=True, eq=False)
class Schema:
    """Columns' number and names, and how each becomes one number. By default it is a number.

    Older models lack the fields after `categories`, whose defaults must therefore be plain values:
    an unpickled schema finds them on the class.
    """

    n_features: int
    names: tuple[str, ...] | None = None
    categories: dict[int, Array] = field(default_factory=dict)  # columns read as levels' positions
    headers: tuple[str, ...] | None = None  # a table's column labels as text, if they are not names
    kinds: dict[int, str] | None = None  # what each categorical column held, by `levels.kind_of`
    missing: float | None = None  # the number that means missing, for the columns that round it
    times: dict[int, str] | None = None  # columns read as seconds, with their `Times.kind`
    loose: tuple[int, ...] = ()  # categorical columns whose `Vocabulary` is loose
    blank: tuple[int, ...] = ()  # columns that had no values, and so may come to hold anything
    unread: tuple[int, ...] = ()  # columns of free text, which are read as missing
    withheld: tuple[int, ...] = ()  # categorical columns whose unused levels were not stored

    def __post_init__(self) -> None:
        special = [*self.categories, *(self.times or ()), *self.blank, *self.unread]
        labels = [each for each in (self.names, self.headers) if each is not None]
        if not (
            all(len(each) == self.n_features for each in labels)
            and all(0 <= column < self.n_features for column in special)
            and len(set(special)) == len(special)
            and {*self.loose, *self.withheld, *(self.kinds or ())} <= self.categories.keys()
            and {*(self.times or {}).values()} <= {LOCAL_DATES, INSTANTS, DURATIONS}
        ):
            raise ValueError("the schema does not match its own n_features and categories")
        _vocabularies[self] = self._make_vocabularies()  # which check the levels

    @property
    def vocabularies(self) -> dict[int, Vocabulary]:
        if (found := _vocabularies.get(self)) is None:
            found = _vocabularies[self] = self._make_vocabularies()
        return found

    @property
    def is_numeric(self) -> bool:
        """Whether a table of plain numbers is read as those numbers."""
        return not (self.categories or self.times or self.unread)

    def label(self, column: int) -> str:
        """A column as messages name it."""
        if self.names:
            return repr(self.names[column])
        return self.headers[column] if self.headers else str(column)

    def read(self, at: int, column: Column) -> Array:
        """One column as float32 if that is exact, or else float64, with NaN for what is missing."""
        label = self.label(at)
        if at in self.categories:
            codes, places = self.vocabularies[at].positions(column, label)
            found = np.array([*places, -1], np.float32)
            return np.where(found < 0, np.nan, found)[codes]
        if self.times and at in self.times:
            return read_times(column, label, self.times[at]).seconds()
        if at in self.unread:
            return np.full(len(column), np.nan, np.float32)
        if at in self.blank and not isinstance(read(column), Numbers | Empty):
            return np.full(len(column), np.nan)  # as wide as continued training may need
        return read_numbers(column, label)

    def _make_vocabularies(self) -> dict[int, Vocabulary]:
        kinds, loose = self.kinds or {}, set(self.loose)
        pairs = self.categories.items()
        return {at: Vocabulary(levels, kinds.get(at), at in loose) for at, levels in pairs}


# Kept apart, so that they are not pickled with the schema.
_vocabularies: WeakKeyDictionary[Schema, dict[int, Vocabulary]] = WeakKeyDictionary()
