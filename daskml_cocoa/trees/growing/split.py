"""The gain of a split, and the best cut through a node's cells."""

from typing import NamedTuple

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array, Integer
from daskml_cocoa.trees.storage.binning import Bins

from .cells import PACKED, pack, read, unpack
from .fixed_point import uniform
from .sapling import Node, Sapling, SplitRule, is_allowed, is_share

Sums = tuple[Integer, Integer]  # of gradients and of Hessians
ROUNDING = 1e-12  # scores that agree to this share are equal, but for rounding
ESTIMATE = 1e-9  # the same for estimates, which subtract sums after rounding them


class Features(NamedTuple):
    """What a search needs to know about the features of one part of the data."""

    ids: Array  # their numbers in the whole data, ascending
    n_levels: Array  # 0 if numeric
    monotone: Array  # -1, 0 or 1
    order_start: Array  # for a constrained categorical one, where its levels begin in `orders`
    orders: Array  # the codes of such features' levels, lowest first

    def take(self, chosen: Array | slice) -> "Features":
        return Features._make([*(array[chosen] for array in self[:-1]), self.orders])


@kernel(inline="always")
def _beats(gain: float, feature: int, node: Node) -> bool:
    return gain > node.gain or (gain == node.gain and feature < node.feature)


@kernel
def adopt(nodes: Array, sets: Array, others: Array, their_sets: Array) -> None:
    """Take the splits of another search that have a higher gain, or else a lower feature."""
    for i in range(len(nodes)):
        node, other = nodes[i], others[i]
        if _beats(other.gain, other.feature, node):
            node.gain, node.feature, node.threshold = other.gain, other.feature, other.threshold
            node.last_left_bin, node.missing_bin = other.last_left_bin, other.missing_bin
            node.left_grad, node.left_hess = other.left_grad, other.left_hess
            node.missing_right = other.missing_right
            for byte in range(sets.shape[1]):
                sets[i, byte] = their_sets[i, byte]


@kernel
def solve(rule: SplitRule, node: Node, grad: int, hess: int) -> tuple[float, float]:
    """The best weight for a leaf within `node`'s bounds, and twice the loss that it saves."""
    g, curvature = grad * rule.grad_unit, hess * rule.hess_unit + rule.l2
    if curvature <= 0:
        return 0.0, 0.0
    weight = -np.copysign(max(abs(g) - rule.l1, 0.0), g) / curvature
    weight = min(max(weight, -rule.max_step, node.lower), rule.max_step, node.upper)
    return weight, -(2 * g * weight + curvature * weight * weight + 2 * rule.l1 * abs(weight))


@kernel(inline="always")
def score_to_beat(node: Node) -> float:
    """What the two children's scores must add up to, at least, to beat the best split."""
    return (node.score + node.gain) * (1 - ROUNDING)


@kernel(inline="always")
def may_reach(
    rule: SplitRule, to_beat: float, grad: float, hess: float, rest: float, rest_hess: float
) -> bool:
    """A quick test without division. L1 and bounds only lower a score, so it ignores them."""
    g, h = grad * rule.grad_unit, hess * rule.hess_unit + rule.l2
    other_g, other_h = rest * rule.grad_unit, rest_hess * rule.hess_unit + rule.l2
    return g * g * other_h + other_g * other_g * h >= to_beat * h * other_h


@kernel
def offer_cut(
    rule: SplitRule,
    node: Node,
    feature: int,
    sign: Integer,
    below: Sums,
    missing: Sums,
    shrinkage: float,
) -> bool:
    """Record a cut with the sums `below` it, if it is the best. Ties go to the first.

    The `missing` sums are tried on the right and then on the left. With none, missing values are
    sent with the heavier child.
    """
    taken = False
    for side in range(1 + (missing[1] != 0)):
        grad, hess = below[0] + side * missing[0], below[1] + side * missing[1]
        rest = node.hess - hess
        if hess <= 0 or rest <= 0 or min(hess, rest) * rule.hess_unit < rule.min_child_weight:
            continue
        if min(hess & rule.count_mask, rest & rule.count_mask) < rule.min_child_samples:
            continue
        left_weight, left_score = solve(rule, node, grad, hess)
        right_weight, right_score = solve(rule, node, node.grad - grad, rest)
        gain = (left_score + right_score - node.score) * shrinkage
        if _beats(gain, feature, node) and sign * (right_weight - left_weight) >= 0:
            node.gain, node.feature, node.left_grad, node.left_hess = gain, feature, grad, hess
            node.missing_right = side == 0 if missing[1] else rest > hess
            taken = True
    return taken


@kernel(inline="always")
def cut_may_reach(rule: SplitRule, to_beat: float, total: Sums, below: Sums, missing: Sums) -> bool:
    grad, hess = below
    if may_reach(rule, to_beat, grad, hess, total[0] - grad, total[1] - hess):
        return True
    grad, hess = grad + missing[0], hess + missing[1]
    return missing[1] != 0 and may_reach(
        rule, to_beat, grad, hess, total[0] - grad, total[1] - hess
    )


@kernel(inline="always")
def _any_may_reach(
    rule: SplitRule, node: Node, missing: Sums, cells: Array, running: Array
) -> bool:
    """`cut_may_reach` for all of a feature's packed cells, in vector instructions."""
    word = np.int64(0)
    for i in range(len(cells)):
        word += cells[i, 0]
        running[i] = word
    n_reaching, to_beat = 0, score_to_beat(node)
    for side in range(1 + (missing[1] != 0)):
        extra = pack(missing[0], missing[1]) * side
        for i in range(len(cells)):
            grad, hess = unpack(running[i] + extra)
            left = np.float64(grad), np.float64(hess)
            right = np.float64(node.grad) - left[0], np.float64(node.hess) - left[1]
            n_reaching += may_reach(rule, to_beat, left[0], left[1], right[0], right[1])
    return n_reaching > 0


@kernel(inline="always")
def _estimate(rule: SplitRule, node: Node, cells: Array, missing: Sums, room: Array) -> float:
    """Bound the score of a cut after each cell that has rows, in `room[0]`. Returns the highest."""
    grad = hess = np.int64(0)
    n = np.uint64(0)
    for i in range(len(cells)):
        own_grad, own_hess = read(cells, i)
        grad += own_grad
        hess += own_hess
        room[0, n], room[1, n], room[2, n] = 0.0, grad, hess
        n += np.uint64(own_hess != 0)
    # In these units the scores are the same, and no product of Hessians can underflow.
    unit = 1 / (node.hess * rule.hess_unit + rule.l2)
    grad_unit, hess_unit, l2 = rule.grad_unit * np.sqrt(unit), rule.hess_unit * unit, rule.l2 * unit
    total_grad, total_hess = node.grad * grad_unit, node.hess * hess_unit
    least, top = rule.min_child_weight * unit - ROUNDING * total_hess, np.int64(0)
    for side in range(1 + (missing[1] != 0)):
        extra_grad, extra_hess = side * missing[0] * grad_unit, side * missing[1] * hess_unit
        for i in range(n):
            g, h = room[1, i] * grad_unit + extra_grad, room[2, i] * hess_unit + extra_hess
            other_g, other_h = total_grad - g, total_hess - h
            heavy = (h >= least) & (other_h >= least)
            h, other_h = h + l2, other_h + l2
            score = (g * g * other_h + other_g * other_g * h) / (h * other_h)
            room[0, i] = score = score if heavy & (score > room[0, i]) else room[0, i]
            top = max(top, np.float64(score).view(np.int64))  # unlike floats' maxima, it vectorises
    return np.int64(top).view(np.float64)


@kernel
def best_cut(
    rule: SplitRule,
    node: Node,
    feature: int,
    sign: Integer,
    cells: Array,
    missing: Sums,
    shrinkage: float,
    room: Array,
) -> int:
    """Record the best cut after one of the cells, and return that cell. -1 if the node has better.

    Only the cuts with the highest bound are worked out, unless a constraint keeps them from it.
    """
    floor, last = _estimate(rule, node, cells, missing, room) * (1 - ESTIMATE), -1
    while True:
        to_beat = (node.score + node.gain / shrinkage) * (1 - ESTIMATE)
        if floor < to_beat * (1 - ESTIMATE) and floor >= 0:
            return last
        grad = hess = np.int64(0)
        n = np.uint64(0)
        for cell in range(len(cells)):
            own_grad, own_hess = read(cells, cell)
            grad += own_grad
            hess += own_hess
            promising, below = (room[0, n] >= max(floor, to_beat)) & (own_hess != 0), (grad, hess)
            if promising and offer_cut(rule, node, feature, sign, below, missing, shrinkage):
                last, to_beat = cell, (node.score + node.gain / shrinkage) * (1 - ESTIMATE)
            n += np.uint64(own_hess != 0)
        if floor < 0 or node.score + node.gain / shrinkage >= floor * (1 + ESTIMATE / 2):
            return last
        floor = -1.0


@kernel
def _random_cut(
    rule: SplitRule,
    node: Node,
    feature: int,
    sign: Integer,
    cells: Array,
    missing: Sums,
    draw: float,
) -> int:
    """Like `best_cut`, with one candidate, which `draw` places among the node's own cells.

    Many trees with such cuts add up to a smooth curve (Geurts, Ernst and Wehenkel, 2006).
    """
    first, last = 0, len(cells) - 1
    while first < last and not read(cells, first)[1]:
        first += 1
    while first < last and not read(cells, last)[1]:
        last -= 1
    grad = hess = np.int64(0)
    cut: Integer = min(first + np.int64(draw * (last - first + (missing[1] != 0))), last)
    for cell in range(first, cut + 1):
        own_grad, own_hess = read(cells, cell)
        grad += own_grad
        hess += own_hess
    return cut if offer_cut(rule, node, feature, sign, (grad, hess), missing, np.float64(1)) else -1


@kernel
def search_numeric(
    tree: Sapling,
    pool: Array,
    bins: Bins,
    features: Features,
    room: Array,
    words: Array,
    share: tuple[int, int],
) -> None:
    """Try every edge of every numeric feature, for a share of the batch."""
    rule, level = tree.rule[0], tree.level[0]
    for i in range(level.n_batch):
        node, position = tree.nodes[tree.batch[i]], tree.batch[i] - level.first
        if not is_share(level, i, share) or node.hess * rule.hess_unit < 2 * rule.min_child_weight:
            continue
        for j in range(len(features.ids)):
            feature, sign = features.ids[j], features.monotone[j]
            if features.n_levels[j] or not is_allowed(tree.allowed, position, feature):
                continue
            start, last = bins.offsets[j], bins.offsets[j + 1] - 1
            histogram, missing = pool[node.slot], (np.int64(0), np.int64(0))
            if np.isnan(bins.upper[last]):
                missing = read(histogram, last)
            cells = histogram[start:last]
            if rule.cut_key:
                draw = uniform(np.uint64(rule.cut_key), (tree.batch[i] << 32) + feature)
                cut = _random_cut(rule, node, feature, sign, cells, missing, draw)
            elif cells.shape[1] != PACKED or _any_may_reach(rule, node, missing, cells, words):
                cut = best_cut(rule, node, feature, sign, cells, missing, np.float64(1), room)
            else:
                continue
            if cut >= 0:
                node.threshold, node.last_left_bin = bins.upper[start + cut], cut
                has_left = np.isnan(bins.upper[last]) and not node.missing_right
                node.missing_bin = last - start if has_left else -1
