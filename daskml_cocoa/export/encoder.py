"""The features that a `TableEncoder` gives, as the terms of a graph."""

import math

import numpy as np
import scipy.sparse as sp
from scipy.interpolate import BSpline

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Schema
from daskml_cocoa.data.columns.times import INSTANTS, LOCAL_DATES, NEVER
from daskml_cocoa.data.table.encoding import (
    AVERAGE,
    ColumnEncoding,
    Dated,
    Encoding,
    Ignored,
    OneHot,
    Spline,
    Standardised,
)
from daskml_cocoa.data.table.splines import DEGREE

from .calendar import calendar
from .columns import Columns, holds_numbers
from .features import Term
from .graph import Tensor


def encoded(encoding: Encoding, schema: Schema) -> tuple[Columns, list[Term]]:
    """A new graph's inputs, and the terms that add up to their features."""
    text = any(isinstance(c, OneHot) and not holds_numbers(c._vocabulary) for c in encoding.columns)
    columns = Columns(schema, matrix=not text)
    groups = [_terms(each, columns, at) for at, each in enumerate(encoding.columns)]
    for each in encoding.interactions:
        left, right = (
            [term.moved(0, width) for term in groups[at]]
            for at, width in zip(each.columns, each.widths, strict=True)
        )
        groups.append([one.times(other, each.kept) for one in left for other in right])
    *starts, width = encoding.starts
    placed = zip(groups, starts, strict=True)
    return columns, [term.moved(first, width) for group, first in placed for term in group]


def _terms(column: ColumnEncoding, columns: Columns, at: int) -> list[Term]:
    match column:
        case Standardised() | Spline():
            return _amount(column, columns.numbers(at, column.content))
        case OneHot():
            features, codes = np.unique(column.features, return_inverse=True)
            code = columns.codes(at, column._vocabulary, codes)
            return [Term(_indicators(features, column.typical), code)]
        case Dated():
            return _dated(column, columns.numbers(at, INSTANTS if column.zone else LOCAL_DATES))
        case Ignored():
            columns.ignore(at)
            return []
    raise ValueError(
        f"Column {columns.schema.label(at)} holds free text, and ONNX cannot hash its words as "
        "TableEncoder does. Fit without that column, or serve the model with load_model."
    )


def _amount(column: Standardised | Spline, values: Tensor) -> list[Term]:
    missing = values.isnan()
    values = values.replace(missing, column.mean)
    if isinstance(column, Spline):
        terms = _spline(column.knots, values)
    else:
        terms = [Term.single(0, (values - column.mean) / column.scale)]
    return [*terms, *[Term.single(column.width - 1, missing.astype(float))] * column.flagged]


def _spline(knots: Array, values: Tensor) -> list[Term]:
    """Between two knots, each B-spline is a cubic in the share of the way that a value has come."""
    values, lengths = values.apply("Clip", knots[0], knots[-1]), np.diff(knots)
    span = values.count_reached(knots[1:-1])
    share = (values - span.pick(knots[:-1])) / span.pick(lengths)
    but_the_first = np.eye(len(knots) + DEGREE - 1)[:, 1:]
    splines = BSpline(np.pad(knots, DEGREE, "edge"), but_the_first, DEGREE)
    terms: list[Term] = []
    for power in range(DEGREE + 1):
        taylor = splines(knots[:-1], power) * lengths[:, None] ** power / math.factorial(power)
        scale = None if not power else share * last if (last := terms[-1].scale) else share
        terms.append(Term(sp.csr_array(taylor), span, scale))
    return terms


def _dated(column: Dated, seconds: Tensor) -> list[Term]:
    never, places = seconds >= NEVER, calendar(seconds, column.zone)
    latest = seconds if column.latest is None else seconds.replace(never, column.latest)
    terms, first = _amount(column.trend, latest), column.trend.width
    for part, features in column.parts.items():
        table = _indicators(features, (column.typical or {}).get(part))
        place = places[part].replace(places[part].isnan(), len(features) - 1)
        terms.append(Term(table, place.astype(np.int64)).moved(first, column.width))
        first += table.shape[1]
    return [*terms, *[Term.single(first, never.astype(float))] * column.endless]


def _indicators(features: Array, typical: Array | None) -> sp.csr_array:
    """For each of these entries of `OneHot.features`, its row of the encoded matrix."""
    (rows,), shape = np.nonzero(features >= 0), (len(features), max(features.max() + 1, 0))
    table = sp.csr_array((np.ones(len(rows)), (rows, features[rows])), shape)
    if typical is None:
        return table
    mean = np.bincount(typical[typical >= 0], minlength=shape[1]) / len(typical)
    return table + sp.csr_array((features == AVERAGE)[:, None]) @ sp.csr_array(mean[None])
