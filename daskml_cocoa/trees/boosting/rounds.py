"""A round of boosting, as the workers run it."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import Team, record
from daskml_cocoa.trees.growing.grower import grow
from daskml_cocoa.trees.growing.layout import Layout
from daskml_cocoa.trees.growing.split import Level, Rule
from daskml_cocoa.trees.model.forest import Forest
from daskml_cocoa.trees.settings import Settings
from daskml_cocoa.trees.storage.rows import Rows

from .gradients import Scale, WeightBounds
from .losses import CustomObjective, Objective, SquaredError
from .quantiles import made_monotone, residual_quantiles

_ROWS, _FEATURES = range(2)  # labels of a tree's random choices
_MOST = 1e120  # gains square the sums of gradients


@record
class BoostingState:
    n_rounds: int  # so far


def boost_rounds(
    kind: type[Layout], settings: Settings, weights: WeightBounds, team: Team, state: BoostingState
) -> Iterator[Forest]:
    """Each round grows one tree for each output, and adds it to the margins."""
    layout = kind(team, settings)
    for shard in team.shards:
        shard.block = None  # only its bins are read from here on, so Dask may spill the chunks
    monotone = settings.features().monotone
    while True:
        first, *others = (
            _boost(layout, weights, monotone, state.n_rounds, output)
            for output in range(settings.loss.n_outputs)
        )
        state.n_rounds += 1
        yield first.extended(others) if others else first


def best_constant(
    team: Team, kind: type[Layout], settings: Settings, weights: WeightBounds
) -> Array:
    """The weighted mean of y, or the quantiles that the loss starts at. Margins must be zero."""
    layout = kind(team, settings)
    mean = -_mean_gradient(layout, SquaredError(), weights)  # which leaves the weights in the pairs
    if alphas := settings.loss.start_quantiles():
        everyone = np.zeros(1, np.int64)
        return np.hstack([residual_quantiles(layout, 0, everyone, alpha, 8) for alpha in alphas])
    if isinstance(settings.loss, CustomObjective):
        # The margin may be on another scale than y, such as its logarithm. Then zero is safer.
        slope_at_zero = _mean_gradient(layout, settings.loss, weights)
        layout.each(Rows.add_tree, 0, np.array([mean]))
        with np.errstate(all="ignore"):
            slope_at_mean = _mean_gradient(layout, settings.loss, weights)
        mean = mean if abs(slope_at_mean) <= abs(slope_at_zero) else 0.0
    return np.array([mean])


def _mean_gradient(layout: Layout, loss: Objective, weights: WeightBounds) -> float:
    grad_peak, _ = _differentiate(layout, loss, 0)
    if not grad_peak < _MOST:
        return np.inf
    layout.each(Rows.flatten)
    scale = Scale.of(grad_peak, 1.0, weights)
    grad, hess, _ = layout.total(layout.each(Rows.quantise, scale, 1.0, layout.settings.key()))
    return grad * scale.grad_unit / (hess * scale.hess_unit)


def _boost(
    layout: Layout, weights: WeightBounds, monotone: Array, number: int, output: int
) -> Forest:
    settings, loss = layout.settings, layout.settings.loss
    grad_peak, hess_peak = _differentiate(layout, loss, output)
    if not grad_peak < _MOST:
        raise ValueError(
            f"The objective's gradient or Hessian is NaN or above {_MOST}. Rescale y, lower "
            "learning_rate, set max_delta_step or, if the objective is your own, correct it."
        )
    scale = Scale.of(grad_peak, hess_peak, weights)
    sample = settings.subsample, settings.key(number, output, _ROWS)
    grad, hess, square = layout.total(layout.each(Rows.quantise, scale, *sample))
    if settings.resketches:
        layout.resketch()
    rule = Rule(
        scale.grad_unit,
        scale.hess_unit,
        l2=settings.reg_lambda,
        l1=settings.reg_alpha,
        max_step=settings.max_delta_step or np.inf,
        min_child_weight=settings.min_child_weight,
    )
    rng = np.random.default_rng(settings.key(number, output, _FEATURES))
    tree = grow(
        layout, rule, grad, hess, partial(_noise, layout, scale, square, hess), monotone, rng
    )

    nodes = tree.nodes
    weight = nodes["weight"]
    if loss.leaf_quantiles() and hess:
        leaves, leaf_of_node = np.unique(tree.stand_in, return_inverse=True)
        found = residual_quantiles(layout, output, leaf_of_node, loss.leaf_quantiles()[output], 4)
        weight[leaves] = np.where(nodes["left"][leaves], 0.0, found)
        weight = weight.clip(-rule.max_step, rule.max_step)
        weight = made_monotone(nodes, weight, monotone) if monotone.any() else weight
    value = settings.learning_rate * weight
    layout.each(Rows.add_tree, output, value[tree.stand_in])
    return tree.as_forest(value, rule, settings)


def _noise(layout: Layout, scale: Scale, square: int, hess: int, level: Level) -> Array | float:
    """The gain that a degree of freedom yields by chance, which categorical splits must beat.

    It is Σ(wg)² / Σwh, which has the unit of the weights, as gains do.

    Other losses bound their gradients, or scale them by the Hessian, so the root's figure serves.
    Under squared error, wild rows would silence the categories in nodes that are rid of them.
    """
    if not (
        layout.settings.n_levels and type(layout.settings.loss) is SquaredError and level.first
    ):
        return square * scale.square_unit / (max(hess, 1) * scale.hess_unit)
    layout.settle()
    sums = layout.total(layout.each(Rows.sum_moments, level, scale))
    units = (
        scale.grad_unit / scale.importance,
        scale.hess_unit / scale.importance,
        scale.square_unit,
    )
    weight = level.nodes["hess"] * scale.hess_unit
    mean = level.nodes["grad"] * scale.grad_unit / weight
    linear, constant, quadratic = (sums * units).T / weight
    return np.maximum(quadratic - mean * (2 * linear - mean * constant), 0)  # about the node's mean


def _differentiate(layout: Layout, loss: Objective, output: int) -> tuple[float, float]:
    """Work out every row's derivatives, and return the peaks that set their scale."""
    layout.each(Rows.differentiate, loss, output)
    return loss.peaks or np.max(layout.gather(layout.each(Rows.peaks)), axis=0).tolist()
