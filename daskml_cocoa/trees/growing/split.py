"""The gain of a split, and the best split of a node given its histogram."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array, Integer
from daskml_cocoa.trees.storage.binning import Bins

from .cells import PACKED, pack, read, unpack

# A node of a growing tree, and the best split found for it so far.
NODE = np.dtype(
    [
        *((name, np.int64) for name in ("grad", "hess")),
        *((name, np.float64) for name in ("lower", "upper")),  # bounds on the leaf weight
        *((name, np.float64) for name in ("weight", "score", "gain", "threshold")),
        ("noise", np.float64),  # the gain that one degree of freedom yields by chance
        *((name, np.int64) for name in ("feature", "left_grad", "left_hess", "missing_right")),
        ("left", np.int64),  # the left child, which the right one follows; 0 for a leaf
    ]
)
Sums = tuple[Integer, Integer]  # of gradients and of Hessians
_ROUNDING = 1e-12  # scores that agree to this share are equal, but for rounding


class Node(Protocol):
    """A record of type `NODE`, as kernels see it."""

    grad: int
    hess: int
    lower: float
    upper: float
    weight: float
    score: float
    gain: float
    threshold: float
    noise: float
    feature: int
    left_grad: int
    left_hess: int
    missing_right: int
    left: int


class SplitRule(NamedTuple):
    """How integer sums of gradients become leaf weights and gains."""

    grad_unit: float
    hess_unit: float
    l2: float
    l1: float
    max_step: float
    min_child_weight: float
    min_child_samples: int
    count_mask: int  # the bits of a sum of Hessians that count its rows


class Features(NamedTuple):
    """What a search needs to know about the features of one part of the data."""

    ids: Array  # their numbers in the whole data, ascending
    n_levels: Array  # 0 if numeric
    monotone: Array  # -1, 0 or 1
    order_start: Array  # for a constrained categorical one, where its levels begin in `orders`
    orders: Array  # the codes of such features' levels, lowest first

    def take(self, chosen: Array | slice) -> "Features":
        return Features._make([*(array[chosen] for array in self[:-1]), self.orders])


@dataclass
class Level:
    """The nodes at one depth, numbered from `first`. Siblings are adjacent."""

    first: int
    nodes: Array
    parents: Array  # for each pair of siblings, the parent's position in the level above
    allowed: Array | None = None  # which features may be used, in one row or one for each node
    categories: dict[int, Array] = field(default_factory=dict)  # by position: levels that go right
    splitting: Array = field(default_factory=lambda: np.empty(0, np.int64))  # positions of parents

    @property
    def n_grown(self) -> int:
        """How many nodes the tree has, down to this level."""
        return self.first + len(self.nodes)

    def adopt(self, nodes: Array, categories: dict[int, Array]) -> None:
        """Take the splits of another search that have a higher gain, or else a lower feature."""
        taken = np.zeros(len(nodes), np.bool_)
        _adopt(self.nodes, nodes, taken)
        if not (categories or self.categories):
            return
        # A search leaves a set behind if a numeric split then beats it.
        won, kept = (taken & np.isnan(nodes["threshold"])).tolist(), (~taken).tolist()
        self.categories = {p: levels for p, levels in self.categories.items() if kept[p]}
        self.categories |= {p: levels for p, levels in categories.items() if won[p]}

    def allows(self, features: Features) -> Array:
        """`allowed` for some features. It has no rows if all are allowed."""
        if self.allowed is None:
            return np.empty((0, 0), np.bool_)
        return self.allowed.take(features.ids, axis=1)


@kernel(inline="always")
def _beats(gain: float, feature: int, node: Node) -> bool:
    return gain > node.gain or (gain == node.gain and feature < node.feature)


@kernel
def _adopt(nodes: Array, others: Array, taken: Array) -> None:
    for i in range(len(nodes)):
        if _beats(others[i].gain, others[i].feature, nodes[i]):
            nodes[i], taken[i] = others[i], True


@kernel(inline="always")
def is_allowed(allowed: Array, position: int, j: int) -> bool:
    return len(allowed) == 0 or allowed[min(position, len(allowed) - 1), j]


@kernel
def _solve(rule: SplitRule, node: Node, grad: int, hess: int) -> tuple[float, float]:
    """The best weight for a leaf within `node`'s bounds, and twice the loss that it saves."""
    g, curvature = grad * rule.grad_unit, hess * rule.hess_unit + rule.l2
    if curvature <= 0:
        return 0.0, 0.0
    weight = -np.copysign(max(abs(g) - rule.l1, 0.0), g) / curvature
    weight = min(max(weight, -rule.max_step, node.lower), rule.max_step, node.upper)
    return weight, -(2 * g * weight + curvature * weight * weight + 2 * rule.l1 * abs(weight))


@kernel
def open_node(
    rule: SplitRule, node: Node, grad: int, hess: int, lower: float, upper: float
) -> None:
    node.grad, node.hess, node.lower, node.upper = grad, hess, lower, upper
    node.weight, node.score = _solve(rule, node, grad, hess)
    node.gain, node.feature, node.left = _ROUNDING * abs(node.score), -1, 0


@kernel
def set_exact_sums(rule: SplitRule, nodes: Array, sums: Array) -> None:
    """Work out every node's weight again, within its bounds, from the `sums` of the leaves."""
    for i in range(len(nodes) - 1, -1, -1):
        node = nodes[i]
        node.grad, node.hess = sums[i, 0], sums[i, 1]
        if node.left:
            node.grad = nodes[node.left].grad + nodes[node.left + 1].grad
            node.hess = nodes[node.left].hess + nodes[node.left + 1].hess
        node.weight, node.score = _solve(rule, node, node.grad, node.hess)


@kernel
def open_children(
    rule: SplitRule, nodes: Array, parents: Array, first: int, monotone: Array, children: Array
) -> None:
    """Give `nodes[parents]` these children, which are numbered from `first`."""
    for i in range(len(parents)):
        node = nodes[parents[i]]
        node.left = first + 2 * i
        grad, hess = node.grad - node.left_grad, node.hess - node.left_hess
        left_weight = _solve(rule, node, node.left_grad, node.left_hess)[0]
        middle = 0.5 * (left_weight + _solve(rule, node, grad, hess)[0])
        left = right = (node.lower, node.upper)
        if monotone[node.feature] > 0:
            left, right = (node.lower, middle), (middle, node.upper)
        elif monotone[node.feature] < 0:
            left, right = (middle, node.upper), (node.lower, middle)
        open_node(rule, children[2 * i], node.left_grad, node.left_hess, *left)
        open_node(rule, children[2 * i + 1], grad, hess, *right)


@kernel(inline="always")
def score_to_beat(node: Node) -> float:
    """What the two children's scores must add up to, at least, to beat the best split."""
    return (node.score + node.gain) * (1 - _ROUNDING)


@kernel(inline="always")
def may_reach(
    rule: SplitRule, to_beat: float, grad: float, hess: float, rest: float, rest_hess: float
) -> bool:
    """A quick test without division. L1 and bounds only lower a score, so it ignores them."""
    g, h = grad * rule.grad_unit, hess * rule.hess_unit + rule.l2
    other_g, other_h = rest * rule.grad_unit, rest_hess * rule.hess_unit + rule.l2
    return g * g * other_h + other_g * other_g * h >= to_beat * h * other_h


@kernel
def offer(
    rule: SplitRule,
    node: Node,
    feature: int,
    sign: Integer,
    grad: Integer,
    hess: Integer,
    shrinkage: float,
) -> bool:
    """Record the split that sends these sums left, if it is the best. Ties go to the first.

    Missing values are sent with the heavier child; the caller corrects that if it saw any.
    """
    lighter = min(hess, node.hess - hess)
    if lighter <= 0 or lighter * rule.hess_unit < rule.min_child_weight:
        return False
    if min(hess & rule.count_mask, (node.hess - hess) & rule.count_mask) < rule.min_child_samples:
        return False
    left_weight, left_score = _solve(rule, node, grad, hess)
    right_weight, right_score = _solve(rule, node, node.grad - grad, node.hess - hess)
    gain = (left_score + right_score - node.score) * shrinkage
    if not _beats(gain, feature, node) or sign * (right_weight - left_weight) < 0:
        return False
    node.gain, node.feature, node.left_grad, node.left_hess = gain, feature, grad, hess
    node.missing_right = node.hess - hess > hess
    return True


@kernel
def offer_cut(
    rule: SplitRule, node: Node, feature: int, sign: int, below: Sums, missing: Sums
) -> bool:
    """Offer a cut with the sums `below` it, sending the `missing` sums right and then left."""
    taken = offer(rule, node, feature, sign, below[0], below[1], np.float64(1))
    if missing[1]:
        if taken:
            node.missing_right = True
        grad, hess = below[0] + missing[0], below[1] + missing[1]
        if offer(rule, node, feature, sign, grad, hess, np.float64(1)):
            node.missing_right, taken = False, True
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


@kernel
def _any_may_reach(
    rule: SplitRule, to_beat: float, total: Sums, missing: Sums, words: Array, running: Array
) -> bool:
    """`cut_may_reach` for all of a feature's packed cells, in vector instructions."""
    word = np.int64(0)
    for i in range(len(words)):
        word += words[i]
        running[i] = word
    n_reaching = 0
    for side in range(1 + (missing[1] != 0)):
        extra = pack(missing[0], missing[1]) * side
        for i in range(len(words)):
            grad, hess = unpack(running[i] + extra)
            left = np.float64(grad), np.float64(hess)
            right = np.float64(total[0]) - left[0], np.float64(total[1]) - left[1]
            n_reaching += may_reach(rule, to_beat, left[0], left[1], right[0], right[1])
    return n_reaching > 0


@kernel
def search_numeric(
    rule: SplitRule,
    nodes: Array,
    positions: Array,
    histograms: Array,
    slots: Array,
    bins: Bins,
    features: Features,
    allowed: Array,
) -> None:
    """Try every edge of every numeric feature for `nodes[positions]`."""
    running = np.empty(len(bins.upper), np.int64)
    for position in positions:
        node, histogram = nodes[position], histograms[slots[position]]
        total, to_beat = (node.grad, node.hess), score_to_beat(node)
        for j in range(len(features.ids)):
            if features.n_levels[j] or not is_allowed(allowed, position, j):
                continue
            start, last = bins.offsets[j], bins.offsets[j + 1] - 1
            missing = (np.int64(0), np.int64(0))
            if np.isnan(bins.upper[last]):
                missing = read(histogram, last)
            cells = histogram[start:last]
            if cells.shape[1] == PACKED and not _any_may_reach(
                rule, to_beat, total, missing, cells.reshape(-1), running
            ):
                continue
            grad = hess = 0
            for cell in range(len(cells)):
                own_grad, own_hess = read(cells, cell)
                grad += own_grad
                hess += own_hess
                if cut_may_reach(rule, to_beat, total, (grad, hess), missing) and own_hess:
                    sign = features.monotone[j]
                    if offer_cut(rule, node, features.ids[j], sign, (grad, hess), missing):
                        node.threshold, to_beat = bins.upper[start + cell], score_to_beat(node)
