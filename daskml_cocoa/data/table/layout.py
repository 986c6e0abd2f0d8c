"""What each feature of an encoded table means, for whoever reads a model that was fitted on it."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from typing import Literal, NamedTuple

import scipy.sparse as sp

from daskml_cocoa._typing import Array, Sparse
from daskml_cocoa.data.columns.levels import NUMBERS, is_text
from daskml_cocoa.data.columns.times import CALENDAR, DURATIONS, LOCAL_DATES

from .encoding import (
    NO_FEATURE,
    ColumnEncoding,
    Dated,
    Encoding,
    Hashed,
    OneHot,
    Spline,
    Standardised,
)

#: One of a column's own units, in what the encoding reads: days and years are read as seconds.
UNITS = {NUMBERS: 1.0, DURATIONS: 86_400.0, LOCAL_DATES: 365.25 * 86_400.0}


class Feature(NamedTuple):
    """One column of the matrix. It is `(x - centre) / scale`, where x is in its own units.

    For a number, x is the value, or `centre` if that is missing. Durations count in days, and
    dates in years since 1970. An interaction is instead the product of the features in `factors`.

    `level` is a level, or "missing" or "infrequent"; a B-spline's number; a part of the calendar
    with its value, such as ("month", 5), or "never"; or a word's hash.
    """

    name: str
    kind: Literal["number", "missing", "level", "spline", "date_part", "word", "interaction"]
    columns: tuple[int, ...]  # of the table: one, or two for an interaction
    level: object = None
    centre: float = 0.0
    scale: float = 1.0
    factors: tuple[int, ...] = ()


class Source(NamedTuple):
    """One column of the table. Its knots and range are as the encoding reads it: times in seconds.

    Models of release 0.3 do not know the range.
    """

    name: str
    kind: Literal["numbers", "durations", "dates", "levels", "text", "empty"]
    features: range  # its own, without its interactions
    levels: Sequence[object] = ()  # the frequent ones, with the base
    base: object = None  # the level that has no feature, which may be "missing"
    knots: Array | None = None
    lowest: float | None = None
    highest: float | None = None


@dataclass(frozen=True)
class Layout:
    """The meaning of an encoding's features, under these names for the table's columns."""

    encoding: Encoding
    names: Sequence[str]

    @cached_property
    def sources(self) -> list[Source]:
        pairs = zip(self.encoding.columns, self.names, strict=True)
        return [_source(each, name, self._span(at)) for at, (each, name) in enumerate(pairs)]

    @cached_property
    def interactions(self) -> dict[tuple[int, int], range]:
        """The features of each pair of columns."""
        placed = enumerate(self.encoding.interactions, len(self.names))
        return {each.columns: self._span(at) for at, each in placed}

    @cached_property
    def features(self) -> list[Feature]:
        """Their names are distinct, though a level may be "missing", and a column "town_Ayr"."""
        found: list[Feature] = []
        taken: set[str] = set()

        def add(feature: Feature) -> None:
            while feature.name in taken:
                feature = feature._replace(name=f"{feature.name}_")
            taken.add(feature.name)
            found.append(feature)

        for at, (column, name) in enumerate(zip(self.encoding.columns, self.names, strict=True)):
            for feature in _features(column, name, (at,)):
                add(feature)
        for each in self.encoding.interactions:
            left, right = (self.encoding.starts[at] for at in each.columns)
            for product in each.kept.tolist():
                factors = left + product // each.widths[1], right + product % each.widths[1]
                name = ":".join(found[at].name for at in factors)
                add(Feature(name, "interaction", each.columns, factors=factors))
        return found

    def features_by_name(self) -> dict[Hashable, range]:
        """Those of each feature, each column, and each interaction, as ("a", "b") or "a:b"."""
        found: dict[Hashable, range] = {}
        for at, feature in enumerate(self.features):
            found[feature.name] = range(at, at + 1)
        for columns, features in self.interactions.items():
            for pair in permutations(self.names[at] for at in columns):
                found[pair] = found[":".join(pair)] = features
        return found | {source.name: source.features for source in self.sources}

    def to_own_units(self) -> Sparse:
        """The matrix that takes `[intercept, *coef]` to the same model's in own units.

        Its column for a feature writes that as a sum of a constant and of features in own units.
        A product of centred numbers multiplies out, so it adds to its factors' coefficients too.
        """
        terms = [(0, 0, 1.0)]
        for at, feature in enumerate(self.features, 1):
            if not feature.factors:
                terms += [(at, at, 1 / feature.scale), (0, at, -feature.centre / feature.scale)]
                continue
            (i, one), (j, other) = ((k + 1, self.features[k]) for k in feature.factors)
            shares = {at: 1, i: -other.centre, j: -one.centre, 0: one.centre * other.centre}
            terms += [(row, at, share / one.scale / other.scale) for row, share in shares.items()]
        rows, columns, values = zip(*terms, strict=True)
        matrix = sp.csr_array((values, (rows, columns)), (len(self.features) + 1,) * 2)
        matrix.eliminate_zeros()
        return matrix

    def _span(self, term: int) -> range:
        return range(*self.encoding.starts[term : term + 2])


def _source(column: ColumnEncoding, name: str, span: range) -> Source:
    match column:
        case Dated():
            return _source(column.trend, name, span)._replace(kind="dates")
        case Standardised() | Spline():
            kind: Literal["durations", "numbers"] = (
                "durations" if column.content == DURATIONS else "numbers"
            )
            knots = column.knots if isinstance(column, Spline) else None
            return Source(name, kind, span, (), None, knots, column.lowest, column.highest)
        case OneHot():
            levels, unused = _levels(column), column.features == NO_FEATURE
            # With no base, a missing value and an unseen one both lack a feature, or neither does.
            candidates = levels if unused[-1] else [*levels, "missing"]
            base = next((level for level, no in zip(candidates, unused, strict=False) if no), None)
            return Source(name, "levels", span, levels, base)
    return Source(name, "text" if isinstance(column, Hashed) else "empty", span)


def _features(column: ColumnEncoding, name: str, at: tuple[int]) -> list[Feature]:
    missing = Feature(f"{name}_missing", "missing", at)
    match column:
        case Standardised():
            unit = UNITS[column.content]
            own = f"{name}_trend" if column.content == LOCAL_DATES else name
            number = Feature(own, "number", at, None, column.mean / unit, column.scale / unit)
            return [number, missing][: column.width]
        case Spline():
            numbers = range(1, column.width - column.flagged + 1)
            curves = [Feature(f"{name}_spline_{n}", "spline", at, n) for n in numbers]
            return [*curves, missing][: column.width]
        case OneHot():
            levels = [*_levels(column), "missing", "infrequent"]
            named = dict(zip(column.features.tolist(), levels, strict=True))
            used = map(named.__getitem__, range(column.width))
            return [Feature(f"{name}_{level!s}", "level", at, level) for level in used]
        case Dated():
            parts = [
                Feature(f"{name}_{part}_{value}", "date_part", at, (part, value))
                for part, features in column.parts.items()
                for value, feature in zip(CALENDAR[part], features, strict=False)
                if feature >= 0
            ]
            never = [Feature(f"{name}_never", "date_part", at, "never")] * column.endless
            return [*_features(column.trend, name, at), *parts, *never]
        case Hashed():
            hashes = range(column.n_features) if column.kept is None else column.kept.tolist()
            return [Feature(f"{name}_hash_{each}", "word", at, each) for each in hashes]
    return []


def _levels(column: OneHot) -> list[object]:
    """Narrow floats stay NumPy's, which print with their own digits."""
    return column.levels.tolist() if is_text(column.levels) else list(column.levels)
