"""Which nodes of a searched level get children, and which of those stay in the end."""

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array, Integer

from .sapling import Node, Sapling, SplitRule
from .split import ROUNDING, solve


@kernel(inline="always")
def _is_worth_splitting(rule: SplitRule, node: Node) -> bool:
    return node.feature >= 0 and node.gain >= rule.least_gain


@kernel
def descend(tree: Sapling, monotone: Array, max_depth: int) -> bool:
    """Once a level is searched, open the next. True if that is the last, or if there is no room.

    The first level, with only the root's sums, is opened too.
    """
    rule, level, nodes = tree.rule[0], tree.level[0], tree.nodes
    if level.unplanned < level.stop:
        return False
    if level.is_last or 3 * level.stop - 2 * level.first > len(nodes):
        return True
    stop = level.stop if level.stop else 1
    for i in range(level.first, level.stop):
        node = nodes[i]
        if not (node.wanted and _is_worth_splitting(rule, node)):
            continue
        node.left, left, right = stop, nodes[stop], nodes[stop + 1]
        left.grad, left.hess = node.left_grad, node.left_hess
        right.grad, right.hess = node.grad - left.grad, node.hess - left.hess
        middle = 0.0
        for child in range(stop, stop + 2):
            own = nodes[child]
            own.parent, own.noise, own.lower, own.upper = i, node.noise, node.lower, node.upper
            middle += 0.5 * solve(rule, node, own.grad, own.hess)[0]
        if monotone[node.feature] > 0:
            left.upper = right.lower = middle
        elif monotone[node.feature] < 0:
            left.lower = right.upper = middle
        stop += 2
    level.depth += level.stop > 0
    level.above, level.first, level.stop = level.first, level.stop, stop
    for i in range(level.first, stop):
        node = nodes[i]
        node.weight, node.score = solve(rule, node, node.grad, node.hess)
        node.gain, node.feature, node.left = ROUNDING * abs(node.score), -1, 0
        node.wanted, node.kept_as, node.size = True, i, node.hess
    level.is_last = level.first == stop or 0 < max_depth <= level.depth
    level.unplanned = stop if level.is_last else level.first
    level.n_built = level.n_batch = 0
    return level.is_last != 0


@kernel
def ration(tree: Sapling, max_leaves: int, by_gain: bool, heap: Array) -> None:
    """Mark the nodes that get one of the `max_leaves - 1` splits, if those go one at a time.

    Splitting one leaf at a time would take a round of messages a leaf. Instead, each level splits
    all its nodes that are within the budget so far. Deeper nodes can only push a node out, never
    bring one in, so removing those pushed out leaves exactly the one-at-a-time tree.
    """
    rule, level, nodes = tree.rule[0], tree.level[0], tree.nodes
    if level.unplanned < level.stop or not level.stop:
        return
    for i in range(level.stop):
        nodes[i].wanted = False
    heap[0] = 0
    n: Integer = np.int64(_is_worth_splitting(rule, nodes[0]))
    for _ in range(max_leaves - 1):
        if not n:
            return
        best = nodes[heap[0]]
        best.wanted = True
        n -= 1
        hole = 0
        while 2 * hole + 1 < n:
            below = 2 * hole + 1
            below += below + 1 < n and _precedes(nodes, heap[below + 1], heap[below], by_gain)
            if _precedes(nodes, heap[n], heap[below], by_gain):
                break
            heap[hole], hole = heap[below], below
        heap[hole] = heap[n]
        for child in range(best.left, best.left + 2 * (best.left > 0)):
            if _is_worth_splitting(rule, nodes[child]):
                hole = n
                while hole and _precedes(nodes, child, heap[(hole - 1) >> 1], by_gain):
                    heap[hole], hole = heap[(hole - 1) >> 1], (hole - 1) >> 1
                heap[hole] = child
                n += 1


@kernel
def _precedes(nodes: Array, a: Integer, b: Integer, by_gain: bool) -> bool:
    if by_gain and nodes[a]["gain"] != nodes[b]["gain"]:
        return bool(nodes[a]["gain"] > nodes[b]["gain"])
    return a < b


@kernel
def set_exact_sums(rules: Array, nodes: Array, sums: Array) -> None:
    """Work out every node's weight again, within its bounds, from the `sums` of the leaves."""
    for i in range(len(nodes) - 1, -1, -1):
        node = nodes[i]
        node.grad, node.hess = sums[i, 0], sums[i, 1]
        if node.left:
            node.grad = nodes[node.left].grad + nodes[node.left + 1].grad
            node.hess = nodes[node.left].hess + nodes[node.left + 1].hess
        node.weight, node.score = solve(rules[0], node, node.grad, node.hess)


@kernel
def prune(nodes: Array, gamma: float) -> None:
    """Undo the splits that were pushed out of the budget, and weak ones that lead nowhere."""
    for i in range(len(nodes) - 1, -1, -1):
        node = nodes[i]
        leads_on = node.left and (nodes[node.left].left or nodes[node.left + 1].left)
        if not (node.wanted and (leads_on or node.gain >= gamma)):
            node.left = 0
    for i in range(1, len(nodes)):
        parent = nodes[nodes[i].parent]
        if not parent.left:
            nodes[i].kept_as, nodes[i].left = parent.kept_as, 0
