"""Splits of a categorical feature into two sets of levels.

The best two sets are a prefix and a suffix of the levels in order of their leaf weights (Fisher,
1958). With many levels that order fits noise, and the split beats numeric ones that would predict
better. So, as in empirical Bayes, the spread between levels is compared with the spread that chance
gives: rare levels are shrunk towards the middle of the order, and the gain is multiplied by the
share of the spread that is signal.

A feature with a monotone constraint has an order of its own, and is only cut along that.
"""

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array
from daskml_cocoa.trees.storage.binning import Bins

from .cells import read
from .split import Features, Node, SplitRule, is_allowed, may_reach, offer, offer_cut, score_to_beat

_FREE_DEGREES = 2.0  # about what the choice of a numeric threshold also fits by chance
_MARGIN = 3.0  # standard deviations by which the spread must exceed chance


def chance_degrees(n_levels: int) -> float:
    """About how many rows' worth of variance the spread between so many levels must exceed."""
    degrees = max(n_levels - 1 - _FREE_DEGREES, 0.0)
    return degrees + _MARGIN * (2 * degrees) ** 0.5


@kernel
def search_categorical(
    rule: SplitRule,
    nodes: Array,
    positions: Array,
    histograms: Array,
    slots: Array,
    bins: Bins,
    features: Features,
    allowed: Array,
    goes_right: Array,
) -> None:
    """Like `search_numeric`. A winner has a NaN threshold, and its levels in `goes_right`."""
    present, keys = np.empty(goes_right.shape[1] + 1, np.int64), np.empty(goes_right.shape[1] + 1)
    unpacked = np.empty((len(keys), 2), np.int64)
    for position in positions:
        node, histogram = nodes[position], histograms[slots[position]]
        for j in range(len(features.ids)):
            if not (features.n_levels[j] and is_allowed(allowed, position, j)):
                continue
            own = histogram[bins.offsets[j] : bins.offsets[j + 1]]
            cells = unpacked[: len(own)]
            for i in range(len(own)):
                cells[i, 0], cells[i, 1] = read(own, i)
            if features.monotone[j]:
                _cut_in_order(rule, node, features, j, cells, goes_right[position])
                continue
            n, shrinkage = _rank_levels(rule, node, cells, present, keys)
            if shrinkage > 0:
                order = present[np.argsort(keys[:n])]
                n_left = _best_prefix(rule, node, features.ids[j], cells, order, shrinkage)
                if n_left:
                    _record(node, order, n_left, features.n_levels[j], goes_right[position])


@kernel
def _cut_in_order(
    rule: SplitRule, node: Node, features: Features, j: int, cells: Array, goes_right: Array
) -> None:
    """Levels with no rows here keep to the order too, so that the constraint holds for them."""
    order = features.orders[features.order_start[j] :][: features.n_levels[j]]
    missing = cells[len(order) :, 0].sum(), cells[len(order) :, 1].sum()
    grad = hess = np.int64(0)
    n_left = -1
    for i in range(len(order)):
        if offer_cut(rule, node, features.ids[j], features.monotone[j], (grad, hess), missing):
            n_left = i
        grad += cells[order[i], 0]
        hess += cells[order[i], 1]
    if n_left >= 0:
        node.threshold = np.nan
        goes_right[:] = False
        for level in order[n_left:]:
            goes_right[level] = True


@kernel
def _rank_levels(
    rule: SplitRule, node: Node, cells: Array, present: Array, keys: Array
) -> tuple[int, float]:
    """List the levels that have rows, with their sort keys. Returns how many, and the shrinkage."""
    n = 0
    for cell in range(len(cells)):
        present[n] = cell
        n += cells[cell, 1] > 0
    total = node.hess * rule.hess_unit
    mean = node.grad * rule.grad_unit / total
    spread = degrees = 0.0
    for i in range(n):
        hess = cells[present[i], 1] * rule.hess_unit
        keys[i] = cells[present[i], 0] * rule.grad_unit - mean * hess
        inverse = 1 / (hess + rule.l2)
        spread += keys[i] * keys[i] * inverse
        degrees += hess * (total - hess) * inverse
    degrees = max(degrees / total - _FREE_DEGREES, 0.0)
    signal = spread - node.noise * (degrees + _MARGIN * np.sqrt(2 * degrees))
    if n < 2 or signal <= 0:
        return n, 0.0
    prior = node.noise * total / signal
    for i in range(n):
        keys[i] /= cells[present[i], 1] * rule.hess_unit + prior
    return n, signal / spread


@kernel
def _best_prefix(
    rule: SplitRule, node: Node, feature: int, cells: Array, order: Array, shrinkage: float
) -> int:
    """How many levels of `order` go left in a split that beats the node's best; else zero."""
    grad = hess = np.int64(0)
    n_left = 0
    for i in range(len(order) - 1):
        grad += cells[order[i], 0]
        hess += cells[order[i], 1]
        promising = may_reach(
            rule, score_to_beat(node), grad, hess, node.grad - grad, node.hess - hess
        )
        if promising and offer(rule, node, feature, np.int64(0), grad, hess, shrinkage):
            n_left = i + 1
    return n_left


@kernel
def _record(node: Node, order: Array, n_left: int, n_levels: int, goes_right: Array) -> None:
    """Make the lighter set the right child, so that levels with no rows here join the heavier."""
    left, right = order[:n_left], order[n_left:]
    swap = 2 * node.left_hess < node.hess
    lighter = left if swap else right
    if len(lighter) == 1 and lighter[0] == n_levels:  # only missing values: a set needs a level
        swap = not swap
    if swap:
        node.left_grad, node.left_hess = node.grad - node.left_grad, node.hess - node.left_hess
    node.threshold, node.missing_right = np.nan, False
    goes_right[:] = False
    for level in left if swap else right:
        if level == n_levels:
            node.missing_right = True
        else:
            goes_right[level] = True
