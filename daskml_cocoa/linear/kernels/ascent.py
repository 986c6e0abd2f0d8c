"""Dual coordinate ascent over a block's rows: CoCoA's default local solver in the dual form.

Both kernels keep `moved`, the change that the block expects in the model: curvature ∘ Σ Δdual · x.
Its last entry belongs to the intercept's column, whose value is `bias`.
"""

import numpy as np

from daskml_cocoa._jit import REORDER, kernel, prefetch
from daskml_cocoa._typing import Array
from daskml_cocoa.linear.objectives.pointer import call

from .lines import Lines, entry, extent, fetch_entries, fetch_place, fetch_start, position

_AHEAD = 8  # rows


@kernel(fastmath=REORDER)
def ascend(
    rows: Lines,
    shift: Array | None,
    bias: float,
    step: int,
    parameter: float,
    y: Array,
    cost: Array,
    margin: Array,
    curvature: Array,
    stiffness: Array,
    dual: Array,
    moved: Array,
    order: Array,
) -> float:
    """One exact step on each row in `order`, for one output. Returns twice the least they gain."""
    gain = 0.0
    for place, i in enumerate(order):
        if place + 2 * _AHEAD < len(order):
            fetch_start(rows, order[place + 2 * _AHEAD])
            soon = order[place + _AHEAD]
            fetch_entries(rows, soon)
            prefetch(y, soon)
            prefetch(cost, soon)
            prefetch(margin, soon)
            prefetch(stiffness, soon)
            prefetch(dual, soon)
            start, stop = extent(rows, order[place + 2])
            for k in range(start, stop):
                fetch_place(rows, k, moved)
        start, stop = extent(rows, i)
        now = margin[i] + bias * moved[-1]
        for k in range(start, stop):
            j = position(rows, k, start)
            now += entry(rows, k, j, shift) * moved[j]
        new = call(step, (dual[i], y[i], now, cost[i] * stiffness[i], parameter))
        if new != dual[i]:
            change = cost[i] * (new - dual[i])
            dual[i] = new
            gain += stiffness[i] * change**2
            moved[-1] += change * bias * curvature[-1]
            for k in range(start, stop):
                j = position(rows, k, start)
                moved[j] += change * curvature[j] * entry(rows, k, j, shift)
    return gain


@kernel(fastmath=REORDER)
def ascend_coupled(
    rows: Lines,
    shift: Array | None,
    bias: float,
    order: Array,
    step: int,
    y: Array,
    cost: Array,
    margin: Array,
    curvature: Array,
    stiffness: Array,
    dual: Array,
    moved: Array,
) -> None:
    """One step on all the outputs of each row in `order`. Here the outputs are the last axis."""
    outputs = y.shape[1]
    now = np.empty(outputs)
    for i in order:
        start, stop = extent(rows, i)
        for c in range(outputs):
            now[c] = margin[i, c] + bias * moved[-1, c]
        for k in range(start, stop):
            j = position(rows, k, start)
            x = entry(rows, k, j, shift)
            for c in range(outputs):
                now[c] += x * moved[j, c]
        call(step, (dual[i], y[i], now, cost[i] * stiffness[i], outputs))
        for c in range(outputs):
            dual[i, c] += now[c]
            moved[-1, c] += cost[i] * bias * curvature[-1] * now[c]
        for k in range(start, stop):
            j = position(rows, k, start)
            x = cost[i] * curvature[j] * entry(rows, k, j, shift)
            for c in range(outputs):
                moved[j, c] += x * now[c]
