"""Exact weighted quantiles of the residuals in each leaf, with no residual leaving its worker.

A float's bits can be put in an order that agrees with its value. The quantile is then found a byte
at a time, from integer histograms of the next byte among the rows that match so far.
"""

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array, Integer
from daskml_cocoa.trees.layouts.layout import Layout
from daskml_cocoa.trees.losses import target_of
from daskml_cocoa.trees.storage.rows import TrainingRows

_SIGN = np.uint64(1 << 63)
_FIRST = 56  # the shift of the highest byte


def residual_quantiles(
    layout: Layout,
    blocks: list[TrainingRows],
    output: int,
    group_of_node: Array,
    alpha: float,
    n_bytes: int,
) -> Array:
    """Each group's `alpha`-quantile of `y - margin`, cut towards zero to its first `n_bytes`.

    Rows are weighted by their quantised Hessians.
    """

    n_groups = group_of_node.max() + 1
    groups, found = np.arange(n_groups), np.zeros(n_groups, np.uint64)
    n_live = {rows: len(rows.y) for rows in blocks}

    def count(rows: TrainingRows, shift: int) -> Array:
        weights, own = np.zeros((n_groups, 256), np.int64), (rows.pairs, rows.node, group_of_node)
        residuals, live = (
            (target_of(rows.y, output), rows.margin[output]),
            rows.spare[: n_live[rows]],
        )
        n_live[rows] = _count_bytes(*residuals, *own, found, shift, live, weights)
        return weights

    for shift in range(_FIRST, _FIRST - 8 * n_bytes, -8):
        through = layout.total(layout.each(count, shift, of=blocks)).cumsum(axis=1)
        if shift == _FIRST:
            wanted = np.ceil(alpha * through[:, -1]).astype(np.int64)
        wanted = np.minimum(wanted, through[:, -1])  # which rounding may have put it above
        byte = (through >= wanted[:, None]).argmax(axis=1)
        wanted -= np.where(byte, through[groups, byte - 1], 0)
        found |= byte.astype(np.uint64) << np.uint64(shift)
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


@kernel(inline="always")
def _ordered(value: float) -> np.uint64:
    bits = np.float64(value).view(np.int64)
    return np.uint64(bits ^ (bits >> 63)) ^ (np.uint64(~bits) & _SIGN)


@kernel
def _count_bytes(
    y: Array,
    margin: Array,
    pairs: Array,
    node: Array,
    group_of_node: Array,
    found: Array,
    shift: int,
    live: Array,
    weights: Array,
) -> Integer:
    """Add up the weight at each value of the residuals' next byte, in each group.

    `live` keeps the rows that match so far, from call to call. Returns how many are left.
    """
    n, down = np.uint64(len(live)), np.uint64(shift)
    if shift < _FIRST:
        n = np.uint64(0)
        for i in range(len(live)):
            row = np.uint64(live[i] if shift < _FIRST - 8 else i)
            live[n], group = row, np.uint64(group_of_node[node[row]])
            n += np.uint64((_ordered(y[row] - margin[row]) ^ found[group]) >> down < np.uint64(256))
    for k in range(n):
        row = np.uint64(live[k] if shift < _FIRST else k)
        byte = np.uint8(_ordered(y[row] - margin[row]) >> down)
        weights[np.uint64(group_of_node[node[row]]), byte] += pairs[row, 1]
    return np.int64(n)
