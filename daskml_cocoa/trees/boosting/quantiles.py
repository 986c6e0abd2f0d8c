"""Exact weighted quantiles of the residuals in each leaf, with no residual leaving its worker.

A float's bits can be put in an order that agrees with its value. The quantile is then found a byte
at a time, from integer histograms of the next byte among the rows that match so far.
"""

from collections.abc import Callable

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array
from daskml_cocoa.trees.growing.layout import Layout
from daskml_cocoa.trees.losses import target_of
from daskml_cocoa.trees.storage.rows import TrainingRows

_SIGN = np.uint64(1 << 63)


def residual_quantiles(
    layout: Layout, output: int, group_of_node: Array, alpha: float, n_bytes: int
) -> Array:
    """Each group's `alpha`-quantile of `y - margin`, cut towards zero to its first `n_bytes`.

    Rows are weighted by their quantised Hessians.
    """

    def count(rows: TrainingRows, found: Array, shift: int) -> Array:
        own = target_of(rows.y, output), rows.margin[output], rows.pairs[:, 1]
        return count_bytes(*own, rows.node, group_of_node, found, shift)

    def count_all(found: Array, shift: int) -> Array:
        return layout.total(layout.each(count, found, shift))

    return select(count_all, group_of_node.max() + 1, alpha, n_bytes)


def select(
    count: Callable[[Array, int], Array], n_groups: int, alpha: float, n_bytes: int
) -> Array:
    """Each group's quantile. `count(found, shift)` is the sum of `count_bytes` over all rows."""
    groups, found, wanted = np.arange(n_groups), np.zeros(n_groups, np.uint64), None
    for shift in range(56, 56 - 8 * n_bytes, -8):
        weights = count(found, shift)
        through = weights.cumsum(axis=1)
        if wanted is None:
            wanted = alpha * through[:, -1]
            wanted = np.ceil(wanted).astype(np.int64) if weights.dtype.kind == "i" else wanted
        wanted = np.minimum(wanted, through[:, -1])  # which rounding may have put it above
        byte = (through >= wanted[:, None]).argmax(axis=1)
        wanted -= np.where(byte, through[groups, byte - 1], 0)
        found = found | byte.astype(np.uint64) << np.uint64(shift)
    known = ~np.uint64((1 << shift) - 1)
    return np.where(found & _SIGN, found ^ _SIGN, ~found & known).view(np.float64)


def made_monotone(nodes: Array, weight: Array, monotone: Array) -> Array:
    """Bound leaves as growing does, but in the units of y, which gradients of ±1 do not have."""
    splits = [(i, slice(left, left + 2)) for i, left in enumerate(nodes["left"]) if left]
    weight, bounds = weight.copy(), np.tile([-np.inf, np.inf], (len(nodes), 1))
    for i, pair in reversed(splits):
        weight[i] = np.average(weight[pair], weights=nodes["hess"][pair])
    for i, pair in splits:
        bounds[pair] = bounds[i]
        if sign := monotone[nodes["feature"][i]]:
            lower, higher = bounds[pair][::sign]
            lower[1] = higher[0] = weight[pair].clip(*bounds[i]).mean()
    return weight.clip(*bounds.T)


@kernel
def count_bytes(
    y: Array,
    margin: Array,
    weight: Array,
    node: Array,
    group_of_node: Array,
    found: Array,
    shift: int,
) -> Array:
    """The weight at each value of the residuals' next byte, in each group."""
    weights = np.zeros((len(found), 256), weight.dtype)
    for row in range(len(y)):
        bits = np.float64(y[row] - margin[row]).view(np.uint64)
        key = ~bits if bits & _SIGN else bits | _SIGN
        group = group_of_node[node[row]]
        rest = (key ^ found[group]) >> np.uint64(shift)
        if rest < np.uint64(256):
            weights[group, rest] += weight[row]
    return weights
