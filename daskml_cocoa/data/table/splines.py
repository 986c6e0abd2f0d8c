"""Cubic B-splines, and their knots, which are the same however the rows are divided."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from daskml_cocoa._jit import readonly
from daskml_cocoa._typing import Array
from daskml_cocoa.data.quantiles.sketch import VALUE, WEIGHT, Sketch
from daskml_cocoa.data.quantiles.sorting import sort_columns

DEGREE = 3
#: A smooth effect takes tens of knots, or a few hundred for the seasons of many years.
MOST_KNOTS = 1000
#: Distinct values that are told apart. It is over twice a float's exponents, so those stay whole.
_CELLS = 8192


class Distribution(NamedTuple):
    """The rows of each of a column's values, rounded only if there are too many to keep.

    What `Sketch.prune` keeps depends on the partitions. So the values lose their last bits
    instead, as few as will do, and the sketch has room for all that remain.
    """

    sketch: Sketch
    lost_bits: int

    @classmethod
    def of(cls, values: Array, rows: Array | None = None, lost_bits: int = 0) -> Self:
        """From finite float64 values, and the rows of each if that is not one."""
        (strip,) = sort_columns(values[:, None] + 0.0, np.nan, rows=rows is not None)  # no -0.0
        bits = strip.values.view(np.uint64)
        steps = bits[1:] ^ bits[:-1]  # whose highest bit is the first in which neighbours differ
        if len(steps := steps[steps > 0]) >= _CELLS:
            lost_bits = max(lost_bits, int(np.partition(steps, -_CELLS)[-_CELLS]).bit_length())
        rounded = readonly((bits >> lost_bits << lost_bits).view(np.float64))
        sketch = Sketch.of([strip._replace(values=rounded)], rows, len(values), _CELLS)
        return cls(sketch, lost_bits)

    @classmethod
    def merge(cls, parts: Sequence[Self]) -> Self:
        entries = np.vstack([part.sketch.entries for part in parts])
        return cls.of(entries[:, VALUE], entries[:, WEIGHT], max(p.lost_bits for p in parts))

    @property
    def n_distinct(self) -> int:
        return len(self.sketch.entries)

    def knots(self, n_knots: int, lowest: float, highest: float) -> Array:
        """The ends, and evenly spaced quantiles between them.

        With knots at values of the column, and two values to spare, the basis has full rank on
        its rows (Schoenberg and Whitney). A column with fewer values gets fewer knots.
        """
        values, rows = self.sketch.entries[:, [VALUE, WEIGHT]].T
        n_spans = min(n_knots, self.n_distinct - (DEGREE - 1)) - 1
        inner = _span_ends(rows, n_spans)
        if not np.diff(inner, prepend=0, append=len(rows) - 1).all():
            # A value that many rows share, such as zero, took several knots. So let no value count
            # for more rows than a span then has, and move apart any knots that still meet.
            heaviest = np.sort(rows)[::-1][:n_spans]
            lighter = rows.sum() - np.cumsum(heaviest) + heaviest
            span_rows = (lighter / np.arange(n_spans, 0, -1)).min()
            least = np.arange(1, n_spans)
            slack = _span_ends(np.minimum(rows, span_rows), n_spans) - least
            inner = least + np.maximum.accumulate(slack).clip(0, len(rows) - 1 - n_spans)
        return np.concatenate([[lowest], values[inner], [highest]])


def _span_ends(rows: Array, n_spans: int) -> Array:
    """The places at which the rows reach the end of each span but the last."""
    return np.searchsorted(np.cumsum(rows) * n_spans, rows.sum() * np.arange(1, n_spans))


def basis(values: Array, knots: Array) -> tuple[Array, list[Array]]:
    """For each value, the first of the four B-splines that cover it, and their heights there.

    This is de Boor's recurrence, with the end knots repeated. It is constant beyond them.
    """
    values = np.clip(values, knots[0], knots[-1])
    first = np.searchsorted(knots[1:-1], values, "right")
    padded = np.concatenate([[knots[0]] * DEGREE, knots, [knots[-1]] * DEGREE])
    behind = [values - padded[DEGREE - step :][first] for step in range(DEGREE)]
    ahead = [padded[DEGREE + 1 + step :][first] - values for step in range(DEGREE)]
    heights = [np.ones(len(values))]
    for degree in range(DEGREE):
        carried = np.zeros(len(values))
        for at in range(degree + 1):
            share = heights[at] / (ahead[at] + behind[degree - at])
            heights[at], carried = carried + ahead[at] * share, behind[degree - at] * share
        heights.append(carried)
    return first, heights
