"""The paper's exact, sparsity-aware greedy search: one scan of sorted columns for a whole level.

Its cost follows the stored entries, not the bins, so wide sparse data uses it for every
`tree_method`. Given bins, it cuts only at their edges and finds the split that histograms would.
"""

from typing import Any

import numpy as np

from .._jit import kernel
from .._typing import Array
from ._lowlevel import prefetch
from .binning import Bins, threshold_between
from .columns import Columns
from .split import Features, Rule, bar_of, cut_may_reach, is_allowed, offer_cut

NO_BINS = Bins(np.empty(0, np.int64), np.empty(0)).readonly()
_AHEAD = 24  # entries between a prefetch and its use

# A row as the scan needs it, in one cache line. `position` is its node's in the level, or -1.
ROW = np.dtype([("grad", np.int64), ("hess", np.int64), ("position", np.int64), ("key", float)])
# One node's sums in the feature being scanned.
_TALLY = np.dtype(
    [
        *((name, np.int64) for name in ("grad", "hess", "missing_grad", "missing_hess")),
        *((name, np.int64) for name in ("left_grad", "left_hess")),
        ("last_key", np.float64),
    ]
)


@kernel
def describe_rows(node: Array, pairs: Array, first: int, rows: Array) -> None:
    for i in range(len(rows)):
        rows[i].grad, rows[i].hess = pairs[i, 0], pairs[i, 1]
        rows[i].position = node[i] - first if node[i] >= first and pairs[i, 1] else -1


@kernel
def scan(
    rule: Rule,
    nodes: Array,
    rows: Array,
    strip: Columns,
    bins: Bins,
    features: Features,
    allowed: Array,
    entries: Array,
) -> None:
    """Offer every cut of a strip's features. `entries` has room for a column, and 2 a node."""
    tallies, touched = np.zeros(len(nodes), _TALLY), np.empty(len(nodes) + 1, np.int64)
    for column in range(len(strip.starts) - 1):
        j = strip.first + column
        if len(allowed) == 1 and not allowed[0, j]:
            continue
        n, n_touched = 0, 0
        for e in range(strip.starts[column], strip.starts[column + 1]):
            prefetch(rows, strip.rows[min(e + _AHEAD, len(strip.rows) - 1)])
            row = rows[strip.rows[e]]
            if row.position < 0 or not is_allowed(allowed, row.position, j):
                continue
            tally = tallies[row.position]
            touched[n_touched] = row.position
            n_touched += tally.hess == 0
            tally.grad += row.grad
            tally.hess += row.hess
            if np.isnan(strip.values[e]):
                tally.missing_grad += row.grad
                tally.missing_hess += row.hess
            else:
                _put(entries[n], row.position, strip.values[e], row.grad, row.hess)
                n += 1
        _scan_column(
            rule, nodes, tallies, touched[:n_touched], entries, n, strip, bins, features, j
        )


@kernel(inline="always")
def _put(entry: Any, position: int, key: float, grad: int, hess: int) -> None:
    entry.position, entry.key, entry.grad, entry.hess = position, key, grad, hess


@kernel(inline="always")
def _scan_column(
    rule: Rule,
    nodes: Array,
    tallies: Array,
    touched: Array,
    entries: Array,
    n: int,
    strip: Columns,
    bins: Bins,
    features: Features,
    j: int,
) -> None:
    """Walk up through `entries[:n]`, with each node's absent rows as one more entry at zero."""
    zeros_end = n
    for position in touched:
        node, tally = nodes[position], tallies[position]
        grad, hess = node.grad - tally.grad, node.hess - tally.hess
        if np.isnan(strip.absent):
            tally.missing_grad += grad
            tally.missing_hess += hess
        elif hess:
            _put(entries[zeros_end], position, 0.0, grad, hess)
            zeros_end += 1
    end = zeros_end
    for position in touched:  # past the last value lies the cut between present and missing
        _put(entries[end], position, np.nan, 0, 0)
        end += 1
    negatives = 0
    while negatives < n and entries[negatives].key < 0:
        negatives += 1

    binned = len(bins.offsets) > 0
    cell = bins.offsets[j] if binned else 0
    for start, stop in ((0, negatives), (n, zeros_end), (negatives, n), (zeros_end, end)):
        for i in range(start, stop):
            entry = entries[i]
            node, tally, key = nodes[entry.position], tallies[entry.position], entry.key
            if binned and not np.isnan(key):
                while bins.upper[cell] <= key:
                    cell += 1
                key = bins.upper[cell]
            below = tally.left_grad, tally.left_hess
            missing = tally.missing_grad, tally.missing_hess
            if (
                cut_may_reach(rule, bar_of(node), (node.grad, node.hess), below, missing)
                and key != tally.last_key
                and tally.left_hess
                and offer_cut(rule, node, features.ids[j], features.monotone[j], below, missing)
            ):
                if binned:
                    node.threshold = tally.last_key
                else:
                    node.threshold = (
                        np.inf if np.isnan(key) else threshold_between(tally.last_key, key)
                    )
            tally.left_grad += entry.grad
            tally.left_hess += entry.hess
            tally.last_key = key
    for position in touched:
        tally = tallies[position]
        tally.grad = tally.hess = tally.missing_grad = tally.missing_hess = 0
        tally.left_grad = tally.left_hess = 0


@kernel
def mark_sides(
    strip: Columns,
    columns: Array,
    column_of: Array,
    nodes: Array,
    first: int,
    node: Array,
    right: Array,
) -> None:
    """Set `right` for the stored entries of `columns`, in rows whose node splits on that column."""
    for j in columns:
        for e in range(strip.starts[j - strip.first], strip.starts[j - strip.first + 1]):
            row, value = strip.rows[e], strip.values[e]
            if column_of[node[row]] == j:
                split = nodes[node[row] - first]
                right[row] = (
                    split.missing_right != 0 if np.isnan(value) else value >= split.threshold
                )
