"""The gain that a degree of freedom yields by chance, which categorical splits must beat.

It is Σ(wg)² / Σwh, which has the unit of the weights, as gains do.

Most losses bound their gradients, or scale them by the Hessian, so the root's figure serves every
node. Under squared error, wild rows would silence the categories in nodes that are rid of them. So
each node then gets its own, from three moments that are summed and subtracted as histograms are.
"""

from typing import NamedTuple

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array
from daskml_cocoa.trees.losses import SquaredError
from daskml_cocoa.trees.settings import Settings

from .fixed_point import Scale, Totals
from .sapling import Sapling, record_type

N_MOMENTS = 3


class Units(NamedTuple):
    """What the kernels need of a tree's `Scale`."""

    hess: float
    square: float
    importance: float
    linear_unit: float
    constant_unit: float
    quadratic_unit: float

    @classmethod
    def of(cls, scale: Scale, guard: float) -> "Units":
        units = scale.grad_unit / scale.importance, scale.hess_unit / scale.importance
        moments = (guard * unit for unit in (*units, scale.square_unit))
        return cls(scale.hess, scale.square, scale.importance, *moments)


UNITS = record_type(Units)


def differs_by_node(settings: Settings) -> bool:
    guards = bool(settings.n_levels and settings.category_guard)
    return guards and type(settings.loss) is SquaredError


def at_root(scale: Scale, totals: Totals) -> float:
    return totals.square * scale.square_unit / (max(totals.hess, 1) * scale.hess_unit)


@kernel
def sum_moments(
    levels: Array,
    rows: Array,
    bounds: Array,
    pairs: Array,
    importance: Array,
    scales: Array,
    out: Array,
) -> None:
    """Add `quantise`'s sums for the chosen rows, each times its importance. Hessians are one."""
    units = scales[0]
    for k in range(levels[0].n_built):
        linear = constant = quadratic = np.int64(0)
        for i in range(bounds[k], bounds[k + 1]):
            row = rows[i]
            grad, hess = pairs[row, 0], pairs[row, 1]
            w = hess * (1 / units.hess)
            g = grad / w
            u = importance[row] * units.importance if len(importance) else 1.0
            linear += np.int64(grad * u)
            constant += np.int64(hess * u)
            quadratic += np.int64(np.rint(g * g * units.square) * w * u)
        out[k, 0] += linear
        out[k, 1] += constant
        out[k, 2] += quadratic


@kernel
def set_noise(tree: Sapling, built: Array, scales: Array, moments: Array) -> None:
    """For the batch, given the threads' sums for its `built` nodes. `moments` keeps all nodes'."""
    rule, level, units = tree.rule[0], tree.level[0], scales[0]
    for i in range(level.n_batch):
        n = tree.batch[i]
        node = tree.nodes[n]
        for m in range(N_MOMENTS):
            moments[n, m] = 0
            if i < level.n_built:
                for thread in range(len(built)):
                    moments[n, m] += built[thread, i, m]
            else:
                moments[n, m] = moments[node.parent, m] - moments[tree.batch[i - level.n_built], m]
        if n:
            weight = node.hess * rule.hess_unit
            mean = node.grad * rule.grad_unit / weight
            linear = moments[n, 0] * units.linear_unit / weight
            constant = moments[n, 1] * units.constant_unit / weight
            quadratic = moments[n, 2] * units.quadratic_unit / weight
            node.noise = max(quadratic - mean * (2 * linear - mean * constant), 0.0)
