"""An encoded table's columns as terms: the values at which to show each, and their exposure."""

from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple, TypeGuard

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Data, Sparse
from daskml_cocoa.data import Dataset
from daskml_cocoa.data.columns.times import CALENDAR
from daskml_cocoa.data.table import encoding
from daskml_cocoa.data.table.entries import assemble
from daskml_cocoa.data.table.layout import UNITS, Layout
from daskml_cocoa.estimators.table_encoder import TableEncoder
from daskml_cocoa.linear.kernels.lines import combine
from daskml_cocoa.runtime import Shard, Shards

MOST_LEVELS = 20  # whose names fit under a panel
# A number's range is cut so finely that a few outliers leave the rest resolved. Up to so many
# values, such as ages in years, each has a bar, since equal bins would hold unequal counts of them.
_CELLS, _OWN_BARS, _BARS = 1 << 16, 100, 40
_TAIL = 5e-4  # of the exposure at each end, which would stretch the axis for next to nothing


class Term(NamedTuple):
    """A column, or a part of a date's calendar."""

    name: str
    column: int
    points: Array  # numbers in the column's own units, or the names of levels
    exposure: Array  # at each point
    reference: int  # the point that the others are compared with
    features: range  # of the encoder
    values: Sparse  # of those features, at each point

    @property
    def smooth(self) -> bool:
        return self.points.dtype.kind == "f"


def terms_of(
    encoder: TableEncoder, X: Data, weight: Data, log_exposure: Data
) -> tuple[list[Term], Array]:
    """Also the features of a row that has every term at its reference."""
    layout, plain = encoder._layout(), deepcopy(encoder).set_output(transform="default")
    columns = layout.encoding.columns
    plain._encoding = encoding.Encoding(list(map(_as_read, columns)), False, "float64")
    starts = plain._encoding.starts
    amounts = {
        starts[at]: each.trend if isinstance(each, encoding.Dated) else each
        for at, each in enumerate(columns)
        if isinstance(each, encoding.Amount | encoding.Dated)
    }
    ranges = {at: (*_range(each), each.flagged) for at, each in amounts.items()}
    with (
        Dataset(plain.transform(X), None, weight, extra={"offset": log_exposure}) as data,
        Shards(data.row_blocks()) as shards,
    ):
        total, sums, cells = shards.map_reduce(sum_exposure, ranges)
    terms: list[Term] = []
    for at, column in enumerate(columns):
        own = sums[starts[at] : starts[at + 1]]
        if amount := amounts.get(starts[at]) if column.width else None:
            terms += _of_amount(layout, at, amount, cells[starts[at]])
        if isinstance(column, encoding.OneHot | encoding.Dated):
            terms += _of_levels(layout, at, own, total)
    reference = np.zeros(layout.encoding.starts[len(columns)])
    for term in reversed(terms):  # a number comes before its missing values, and so decides
        reference[term.features] = term.values[[term.reference]].toarray()
    return terms, reference


def features_at(layout: Layout, reference: Array, *moved: tuple[Term, Array]) -> Sparse:
    """Rows of all the features, with these terms at these points and the rest at `reference`."""
    rows = sp.lil_array(sp.csr_array(reference[None])[np.zeros(len(moved[0][1]), int)])
    for term, points in moved:
        rows[:, term.features.start : term.features.stop] = term.values[points]
    main = rows.tocsr()
    pairs = np.array([each.factors for each in layout.features if each.factors], int).reshape(-1, 2)
    return sp.hstack([main, main[:, pairs[:, 0]] * main[:, pairs[:, 1]]], "csr")


def _as_read(column: encoding.ColumnEncoding) -> encoding.ColumnEncoding:
    """An encoding whose numbers are only moved by their mean."""
    match column:
        case encoding.Amount():
            return encoding.Standardised(column.content, column.mean, 1.0, column.flagged)
        case encoding.Dated():
            return replace(column, trend=_as_read(column.trend))  # type: ignore[arg-type]
        case encoding.Hashed():
            return encoding.Ignored()
    return column


def _range(amount: encoding.Amount) -> tuple[float, float]:
    """About the mean. Models of release 0.3 know only the standard deviation."""
    assert isinstance(amount, encoding.Standardised | encoding.Spline)
    if amount.lowest is None or amount.highest is None:
        reach = 100 * np.nan_to_num(getattr(amount, "scale", 0), posinf=0)
        return -reach, reach
    return amount.lowest - amount.mean, amount.highest - amount.mean


def sum_exposure(
    shard: Shard, ranges: dict[int, tuple[float, float, bool]]
) -> tuple[float, Array, dict[int, Array]]:
    """In all, in each feature, and for each number: in each cell, alone and times the number."""
    X, weight = shard.block.X, shard.block.weight
    exposure = np.exp(shard.block.extra.get("offset", np.zeros(X.shape[0])))
    exposure *= 1.0 if weight is None else weight
    cells = {}
    for at, (lowest, highest, flagged) in ranges.items():
        values, *missing = X[:, at : at + 1 + flagged].toarray().T
        shares = (values - lowest) / (highest - lowest or 1)
        places = (shares * _CELLS).clip(0, _CELLS - 1).astype(int)
        places[np.any(missing, axis=0) & flagged] = _CELLS
        cells[at] = np.array([np.bincount(places, exposure * x, _CELLS + 1) for x in (1, values)])
    return exposure.sum(), combine(X, exposure[None])[0], cells


def _of_amount(layout: Layout, at: int, amount: encoding.Amount, cells: Array) -> list[Term]:
    source, missing = layout.sources[at], cells[0, -1]
    exposure, moments = cells[:, :-1][:, cells[0, :-1] > 0]
    if not len(exposure):
        return []
    values = amount.mean + moments / exposure
    if len(values) > _OWN_BARS:
        ends = np.searchsorted(np.cumsum(exposure), exposure.sum() * np.array([_TAIL, 1 - _TAIL]))
        exposure, edges = np.histogram(values, _BARS, tuple(values[ends]), weights=exposure)
        values = (edges[1:] + edges[:-1]) / 2
    middle = int(np.searchsorted(np.cumsum(exposure), exposure.sum() / 2))
    features = source.features[: amount.width]

    def encoded(numbers: Array) -> Sparse:
        entries = amount.entries_of(numbers, source.name)
        return assemble(entries, (len(numbers), amount.width), "float64", False)

    points = values / UNITS[amount.content] + 1970 * (source.kind == "dates")
    if len(points) <= 2:  # a flag
        points, middle = np.array([f"{round(each, 9) + 0:g}" for each in points], object), 0
    name = source.name + " (days)" * (source.kind == "durations")
    terms = [Term(name, at, points, exposure, middle, features, encoded(values))]
    if missing:
        names, both = np.array(["known", "missing"], object), np.array([exposure.sum(), missing])
        rows = encoded(np.array([values[middle], np.nan]))
        terms.append(Term(source.name, at, names, both, 0, features, rows))
    return terms


def _of_levels(layout: Layout, at: int, sums: Array, total: float) -> list[Term]:
    """`sums` are those of the column's features as read, which end as the encoder's own do."""
    source, column = layout.sources[at], layout.encoding.columns[at]
    own = {feature: layout.features[feature].level for feature in source.features}
    sets: list[tuple[str, dict[int, object], object]] = []
    if isinstance(column, encoding.Dated):
        for part, numbers in column.parts.items():
            named = {f: level[1] for f, level in own.items() if _is_of(level, part)}
            unused = (v for v, f in zip(CALENDAR[part], numbers, strict=False) if f == -1)
            sets.append((f"{source.name}: {part}", named, next(unused, None)))
    else:
        sets = [(source.name, own, source.base)]
    terms = []
    for name, named, base in sets:
        features = range(min(named, default=0), max(named, default=-1) + 1)
        exposure = sums[np.array(features, int) - source.features.stop]
        labels, values = [*named.values()], sp.eye_array(len(named), format="csr")
        if base is not None:
            labels, exposure = [base, *labels], np.append(total - exposure.sum(), exposure)
            values = sp.eye_array(len(labels), len(named), k=-1, format="csr")
        if not labels:
            continue
        first = 0 if base is not None else int(exposure.argmax())
        shown = np.union1d(np.argsort(-exposure, kind="stable")[: MOST_LEVELS - 1], [first])
        if len(labels) <= MOST_LEVELS or isinstance(column, encoding.Dated):
            shown = np.arange(len(labels))
        else:
            name += f" ({len(shown)} of {len(labels):,} levels)"
        order = {level: place for place, level in enumerate(source.levels)}
        shown = np.array(sorted(shown, key=lambda k: order.get(labels[k], len(order))))
        points, reference = np.array([str(labels[k]) for k in shown], object), shown == first
        terms.append(
            Term(
                name, at, points, exposure[shown], int(reference.argmax()), features, values[shown]
            )
        )
    return terms


def _is_of(level: object, part: str) -> TypeGuard[tuple[str, object]]:
    return isinstance(level, tuple) and level[0] == part
