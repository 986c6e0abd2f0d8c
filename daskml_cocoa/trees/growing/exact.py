"""The paper's exact, sparsity-aware greedy search: one scan of sorted columns for a whole level.

Its cost follows the stored entries, not the bins, so wide sparse data uses it for every
`tree_method`. Given bins, it cuts only at their edges and finds the split that histograms would.
"""

import numpy as np

from daskml_cocoa._jit import kernel, prefetch
from daskml_cocoa._typing import Array
from daskml_cocoa.data.quantiles.sorting import SortedColumns
from daskml_cocoa.trees.storage.binning import Bins, threshold_between

from .cells import read
from .split import (
    Features,
    Node,
    SplitRule,
    cut_may_reach,
    is_allowed,
    may_reach,
    offer_cut,
    score_to_beat,
)

NO_BINS = Bins(np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64)).readonly()
_AHEAD = 24  # entries between a prefetch and its use

# A row as the scan needs it, in one cache line. `position` is its node's in the level, or -1.
ROW = np.dtype([("grad", np.int64), ("hess", np.int64), ("position", np.int64), ("key", float)])
# One node's sums in the feature being scanned: of its entries, its missing values, and so far.
_TALLY = np.dtype(
    [
        *((name, np.int64) for name in ("grad", "hess", "absolute_grad")),
        *((name, np.int64) for name in ("missing_grad", "missing_hess", "left_grad", "left_hess")),
        ("last_key", np.float64),
    ]
)


@kernel
def describe_rows(node: Array, cells: Array, first: int, rows: Array) -> None:
    for i in range(len(rows)):
        rows[i].grad, rows[i].hess = read(cells, i)
        rows[i].position = node[i] - first if node[i] >= first and rows[i].hess else -1


@kernel
def scan(
    rule: SplitRule,
    nodes: Array,
    rows: Array,
    strip: SortedColumns,
    bins: Bins,
    features: Features,
    allowed: Array,
    columns: Array,
    entries: Array,
) -> int:
    """Offer every cut of some of a strip's columns. `entries` has room for one, and 2 a node.

    Moves the columns that are still heavy enough to split to the front, and returns how many.
    """
    starts, row_of = strip.starts, strip.rows
    # The last tally collects the rows that do not count, which saves a branch.
    tallies, touched = np.zeros(len(nodes) + 1, _TALLY), np.empty(len(nodes) + 2, np.int64)
    n_kept = 0
    for column in columns:
        j = strip.first + column
        columns[n_kept] = column
        if len(allowed) == 1 and not allowed[0, j]:
            n_kept += 1
            continue
        n_touched = n_candidates = heaviest = 0
        for e in range(starts[column], starts[column + 1]):
            prefetch(rows, row_of[np.uint64(min(e + _AHEAD, len(row_of) - 1))])
            row = rows[row_of[np.uint64(e)]]
            tally = tallies[row.position]
            touched[np.uint64(n_touched)] = row.position
            n_touched += (tally.hess == 0) & (row.position >= 0)
            tally.grad += row.grad
            tally.hess += row.hess
            tally.absolute_grad += abs(row.grad)
        for i in range(n_touched):
            position = touched[i]
            tally = tallies[position]
            heaviest = max(heaviest, tally.hess)
            if _is_candidate(rule, nodes[position], tally) and is_allowed(allowed, position, j):
                touched[n_candidates] = position
                n_candidates += 1
            else:
                tally.grad = tally.hess = tally.absolute_grad = 0
        tallies[-1].hess = 0
        n_kept += heaviest * rule.hess_unit >= rule.min_child_weight
        if n_candidates:
            candidates = touched[:n_candidates]
            ends = _list_entries(nodes, rows, tallies, candidates, strip, column, entries)
            _try_cuts(rule, nodes, tallies, entries, ends, bins, features, j)
            for position in candidates:
                tally = tallies[position]
                tally.grad = tally.hess = tally.absolute_grad = 0
                tally.missing_grad = tally.missing_hess = tally.left_grad = tally.left_hess = 0
    return n_kept


@kernel(inline="always")
def _is_candidate(rule: SplitRule, node: Node, tally: np.record) -> bool:
    """Whether a bound on the gain leaves room for a best split. For most rare features it does not.

    The child without the absent rows has only stored entries, so at most the positive or the
    negative gradients among them.
    """
    if tally.hess * rule.hess_unit < rule.min_child_weight:
        return False
    most = (tally.absolute_grad + abs(tally.grad)) // 2 + 1
    least_hess = int(rule.min_child_weight / rule.hess_unit)
    rest, rest_hess = abs(node.grad) + most, node.hess - tally.hess
    return may_reach(rule, score_to_beat(node), most, least_hess, rest, rest_hess)


@kernel(inline="always")
def _put(entry: np.record, position: int, key: float, grad: int, hess: int) -> None:
    entry.position, entry.key, entry.grad, entry.hess = position, key, grad, hess


@kernel
def _list_entries(
    nodes: Array,
    rows: Array,
    tallies: Array,
    candidates: Array,
    strip: SortedColumns,
    column: int,
    entries: Array,
) -> tuple[int, int, int, int]:
    """List the candidate nodes' values, then their absent rows as zeros, then a NaN for each.

    Returns where the negative values, the other values, the zeros and the NaNs end.
    """
    values, row_of = strip.values, strip.rows
    n = n_negative = 0
    for e in range(np.uint64(strip.starts[column]), np.uint64(strip.starts[column + 1])):
        prefetch(rows, row_of[min(e + np.uint64(_AHEAD), np.uint64(len(row_of) - 1))])
        row = rows[row_of[e]]
        tally = tallies[row.position]
        counts = tally.hess != 0
        if not np.isnan(values[e]):
            _put(entries[np.uint64(n)], row.position, values[e], row.grad, row.hess)
            n += counts
            n_negative += counts & (values[e] < 0)
        elif counts:
            tally.missing_grad += row.grad
            tally.missing_hess += row.hess
    zeros_end = n
    for position in candidates:
        node, tally = nodes[position], tallies[position]
        grad, hess = node.grad - tally.grad, node.hess - tally.hess
        if np.isnan(strip.absent):
            tally.missing_grad += grad
            tally.missing_hess += hess
        elif hess:
            _put(entries[zeros_end], position, 0.0, grad, hess)
            zeros_end += 1
    for i in range(len(candidates)):  # past the last value lies the cut between present and missing
        _put(entries[zeros_end + i], candidates[i], np.nan, 0, 0)
    return n_negative, n, zeros_end, zeros_end + len(candidates)


@kernel
def _try_cuts(
    rule: SplitRule,
    nodes: Array,
    tallies: Array,
    entries: Array,
    ends: tuple[int, int, int, int],
    bins: Bins,
    features: Features,
    j: int,
) -> None:
    """Walk up through the entries, offering a cut wherever a node's key changes.

    The key is the value or, given bins, its bin's upper edge.
    """
    feature, sign, upper = features.ids[j], features.monotone[j], bins.upper
    binned = len(bins.offsets) > 0
    cell = bins.offsets[j] if binned else 0
    negatives, values, zeros, end = ends
    for start, stop in ((0, negatives), (values, zeros), (negatives, values), (zeros, end)):
        for i in range(np.uint64(start), np.uint64(stop)):
            entry = entries[i]
            position, key = np.uint64(entry.position), entry.key
            node, tally = nodes[position], tallies[position]
            if binned and not np.isnan(key):
                while upper[cell] <= key:
                    cell += 1
                key = upper[cell]
            below = tally.left_grad, tally.left_hess
            missing = tally.missing_grad, tally.missing_hess
            if (
                cut_may_reach(rule, score_to_beat(node), (node.grad, node.hess), below, missing)
                and key != tally.last_key
                and tally.left_hess
                and offer_cut(rule, node, feature, sign, below, missing)
            ):
                node.threshold = tally.last_key if binned else _between(tally.last_key, key)
            tally.left_grad += entry.grad
            tally.left_hess += entry.hess
            tally.last_key = key


@kernel(inline="always")
def _between(low: float, high: float) -> float:
    return np.inf if np.isnan(high) else threshold_between(low, high)


@kernel
def mark_sides(
    strip: SortedColumns,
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
