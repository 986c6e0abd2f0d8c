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
from daskml_cocoa._typing import Array, Integer
from daskml_cocoa.trees.storage.binning import Bins

from .cells import read
from .sapling import Node, Sapling, SplitRule, is_allowed, is_share
from .sorting import item, number_of, sort
from .split import Features, best_cut, offer_cut

_FREE_DEGREES = 2.0  # about what the choice of a numeric threshold also fits by chance
_MARGIN = 3.0  # standard deviations by which the spread must exceed chance


def chance_degrees(n_levels: int) -> float:
    """About how many rows' worth of variance the spread between so many levels must exceed."""
    degrees = max(n_levels - 1 - _FREE_DEGREES, 0.0)
    return degrees + _MARGIN * (2 * degrees) ** 0.5


@kernel
def search_categorical(
    tree: Sapling,
    pool: Array,
    bins: Bins,
    features: Features,
    room: Array,
    order: Array,
    spare: Array,
    ordered: Array,
    share: tuple[int, int],
) -> None:
    """Like `search_numeric`, for the categorical features that have no constraint."""
    rule, level = tree.rule[0], tree.level[0]
    for i in range(level.n_batch):
        n = tree.batch[i]
        node = tree.nodes[n]
        if not is_share(level, i, share) or node.hess * rule.hess_unit < 2 * rule.min_child_weight:
            continue
        for j in range(len(features.ids)):
            feature, n_levels = features.ids[j], features.n_levels[j]
            if features.monotone[j] or not n_levels:
                continue
            if not is_allowed(tree.allowed, n - level.first, feature):
                continue
            cells = pool[node.slot][bins.offsets[j] : bins.offsets[j + 1]]
            count, shrinkage = _rank_levels(rule, node, cells, order)
            if shrinkage > 0:
                sort(order, count, spare)
                for k in range(count):
                    ordered[k, 0], ordered[k, 1] = read(cells, number_of(order[k]))
                zero, below = np.int64(0), ordered[: count - 1]
                cut = best_cut(rule, node, feature, zero, below, (zero, zero), shrinkage, room)
                if cut >= 0:
                    _record(node, order, cut + 1, count, n_levels, tree.sets[n])


@kernel
def search_in_order(
    tree: Sapling, pool: Array, bins: Bins, features: Features, share: tuple[int, int]
) -> None:
    """For those with a constraint. Levels with no rows here keep to the order too."""
    rule, level = tree.rule[0], tree.level[0]
    for i in range(level.n_batch):
        n = tree.batch[i]
        for j in range(len(features.ids) * is_share(level, i, share)):
            feature, sign, n_levels = features.ids[j], features.monotone[j], features.n_levels[j]
            if not (sign and n_levels and is_allowed(tree.allowed, n - level.first, feature)):
                continue
            node, order = tree.nodes[n], features.orders[features.order_start[j] :]
            cells = pool[node.slot][bins.offsets[j] : bins.offsets[j + 1]]
            below = missing = np.int64(0), np.int64(0)
            if len(cells) > n_levels:
                missing = read(cells, n_levels)
            n_left = -1
            for k in range(n_levels):
                if offer_cut(rule, node, feature, sign, below, missing, np.float64(1)):
                    n_left = k
                grad, hess = read(cells, order[k])
                below = below[0] + grad, below[1] + hess
            if n_left >= 0:
                _send_right(node, order, n_left, n_levels, tree.sets[n])
                tree.sets[n, n_levels >> 3] |= node.missing_right << (n_levels & 7)


@kernel(inline="always")
def _rank_levels(rule: SplitRule, node: Node, cells: Array, order: Array) -> tuple[Integer, float]:
    """List the levels that have rows, as items to sort. Returns how many, and the shrinkage."""
    n = np.uint64(0)
    for cell in range(len(cells)):
        order[n] = cell
        n += np.uint64(read(cells, cell)[1] != 0)
    total = node.hess * rule.hess_unit
    mean = node.grad * rule.grad_unit / total
    spread = degrees = 0.0
    for i in range(n):
        sums = read(cells, np.uint64(order[i]))
        hess = sums[1] * rule.hess_unit
        excess, inverse = sums[0] * rule.grad_unit - mean * hess, 1 / (hess + rule.l2)
        spread += excess * excess * inverse
        degrees += hess * (total - hess) * inverse
    degrees = max(degrees / total - _FREE_DEGREES, 0.0)
    signal = spread - node.noise * (degrees + _MARGIN * np.sqrt(2 * degrees))
    if n < 2 or not signal > 0:
        return np.int64(n), 0.0
    prior = node.noise * total / signal
    for i in range(n):
        sums = read(cells, np.uint64(order[i]))
        hess = sums[1] * rule.hess_unit
        order[i] = item((sums[0] * rule.grad_unit - mean * hess) / (hess + prior), order[i])
    return np.int64(n), signal / spread


@kernel(inline="always")
def _record(node: Node, order: Array, n_left: int, count: int, n_levels: int, bits: Array) -> None:
    """Make the lighter set the right child, so that levels with no rows here join the heavier."""
    swap = 2 * node.left_hess < node.hess
    n_lighter, lightest = (n_left, 0) if swap else (count - n_left, n_left)
    if n_lighter == 1 and number_of(order[lightest]) == n_levels:
        swap = not swap  # only missing values: a set needs a level
    if swap:
        node.left_grad, node.left_hess = node.grad - node.left_grad, node.hess - node.left_hess
    _send_right(node, order, 0 if swap else n_left, n_left if swap else count, bits)
    node.missing_right = bits[n_levels >> 3] >> (n_levels & 7) & 1


@kernel(inline="always")
def _send_right(node: Node, order: Array, first: int, stop: int, bits: Array) -> None:
    node.threshold = np.nan
    for byte in range(len(bits)):
        bits[byte] = 0
    for i in range(first, stop):
        level = number_of(order[i])
        bits[level >> 3] |= 1 << (level & 7)
