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
from .sapling import Node, SplitRule, is_allowed
from .split import ESTIMATE, Features, cut_may_reach, may_reach, offer_cut, score_to_beat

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
# The same for `scan_dense`. `to_beat` is NaN for a node that may not use the feature.
RUNNING = np.dtype(
    [
        *((name, np.int64) for name in ("grad", "hess", "missing_grad", "missing_hess")),
        *((name, np.float64) for name in ("last", "total_grad", "total_hess", "to_beat")),
    ]
)


@kernel
def describe_rows(node: Array, cells: Array, first: int, rows: Array) -> None:
    for i in range(len(rows)):
        rows[i].grad, rows[i].hess = read(cells, i)
        rows[i].position = node[i] - first if node[i] >= first and rows[i].hess else -1


@kernel
def scan(
    rules: Array,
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
    rule, starts, row_of = rules[0], strip.starts, strip.rows
    # The last tally collects the rows that do not count, which saves a branch.
    tallies, touched = np.zeros(len(nodes) + 1, _TALLY), np.empty(len(nodes) + 2, np.int64)
    n_kept = 0
    for column in columns:
        j = strip.first + column
        columns[n_kept] = column
        if len(allowed) == 1 and not allowed[0, features.ids[j]]:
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
            if _is_candidate(rule, nodes[position], tally) and is_allowed(
                allowed, position, features.ids[j]
            ):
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
                and offer_cut(rule, node, feature, sign, below, missing, np.float64(1))
            ):
                node.threshold = tally.last_key if binned else _between(tally.last_key, key)
            tally.left_grad += entry.grad
            tally.left_hess += entry.hess
            tally.last_key = key


@kernel
def scan_dense(
    rules: Array,
    nodes: Array,
    rows: Array,
    strip: SortedColumns,
    features: Features,
    allowed: Array,
    tallies: Array,
) -> None:
    """`scan` for columns with no absent entries and no bins, which takes a single pass.

    `tallies` has a `RUNNING` for each node, and one more for the rows that do not count.
    """
    rule, values, row_of = rules[0], strip.values, strip.rows
    l2, last = rule.l2 / rule.hess_unit, np.uint64(len(row_of) - 1)
    for column in range(len(strip.starts) - 1):
        j = strip.first + column
        feature, sign = features.ids[j], features.monotone[j]
        if len(allowed) == 1 and not allowed[0, feature]:
            continue
        for position in range(len(tallies)):
            tally = tallies[position]
            tally.grad = tally.hess = tally.missing_grad = tally.missing_hess = 0
            tally.to_beat = np.nan
            if position < len(nodes) and is_allowed(allowed, position, feature):
                _aim(rule, nodes[position], tally)
        start, stop = strip.starts[column], strip.starts[column + 1]
        while stop > start and np.isnan(values[stop - 1]):
            stop -= 1
            row = rows[row_of[stop]]
            tallies[row.position].missing_grad += row.grad
            tallies[row.position].missing_hess += row.hess
        for e in range(np.uint64(start), np.uint64(stop)):
            prefetch(rows, row_of[min(e + np.uint64(_AHEAD), last)])
            row = rows[row_of[e]]
            tally = tallies[row.position]
            grad, hess = tally.grad, tally.hess
            reaches = _reaches(tally, grad, hess, l2)
            if tally.missing_hess:
                reaches |= _reaches(tally, grad + tally.missing_grad, hess + tally.missing_hess, l2)
            if reaches and hess and values[e] != tally.last:
                node, missing = nodes[row.position], (tally.missing_grad, tally.missing_hess)
                if offer_cut(rule, node, feature, sign, (grad, hess), missing, np.float64(1)):
                    node.threshold = threshold_between(tally.last, values[e])
                    _aim(rule, node, tally)
            tally.grad, tally.hess, tally.last = grad + row.grad, hess + row.hess, values[e]
        for position in range(len(nodes)):  # past the last value, between present and missing
            node, tally = nodes[position], tallies[position]
            below, missing = (tally.grad, tally.hess), (tally.missing_grad, tally.missing_hess)
            if np.isnan(tally.to_beat) or not tally.hess:
                continue
            if offer_cut(rule, node, feature, sign, below, missing, np.float64(1)):
                node.threshold = np.inf


@kernel(inline="always")
def _aim(rule: SplitRule, node: Node, tally: np.record) -> None:
    score = (node.score + node.gain) * (1 - ESTIMATE)
    tally.to_beat = score / rule.grad_unit * (rule.hess_unit / rule.grad_unit)
    tally.total_grad, tally.total_hess = node.grad, node.hess + rule.l2 / rule.hess_unit


@kernel(inline="always")
def _reaches(tally: np.record, grad: int, hess: int, l2: float) -> bool:
    """`may_reach`, with the units folded into the tally."""
    g, h = np.float64(grad), np.float64(hess)
    other_g, other_h, h = tally.total_grad - g, tally.total_hess - h, h + l2
    return g * g * other_h + other_g * other_g * h >= tally.to_beat * h * other_h


@kernel(inline="always")
def _between(low: float, high: float) -> float:
    return np.inf if np.isnan(high) else threshold_between(low, high)


@kernel
def mark_sides(
    strip: SortedColumns,
    columns: Array,
    column_of: Array,
    nodes: Array,
    node: Array,
    right: Array,
) -> None:
    """Set `right` for the stored entries of `columns`, in rows whose node splits on that column."""
    last = np.uint64(len(strip.rows) - 1)
    for j in columns:
        start, stop = strip.starts[j - strip.first], strip.starts[j - strip.first + 1]
        for e in range(np.uint64(start), np.uint64(stop)):
            prefetch(node, strip.rows[min(e + np.uint64(_AHEAD), last)])
            row, value = strip.rows[e], strip.values[e]
            if column_of[node[row]] == j:
                split = nodes[node[row]]
                right[row] = (
                    split.missing_right != 0 if np.isnan(value) else value >= split.threshold
                )
