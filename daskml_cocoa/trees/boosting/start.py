"""Where boosting starts: from earlier trees, or from the best constant.

Without a base margin, that constant is the weighted mean of y, or its quantile for the objectives
that resist outliers. On top of one, those objectives take the quantile of the residuals, and the
others take Newton steps until the gradients add up to zero.
"""

from dataclasses import replace

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Team
from daskml_cocoa.trees.growing.fixed_point import Scale, WeightBounds
from daskml_cocoa.trees.layouts.layout import Layout
from daskml_cocoa.trees.losses import CustomObjective, Objective, PoissonObjective, SquaredError
from daskml_cocoa.trees.model.forest import Forest
from daskml_cocoa.trees.settings import Settings
from daskml_cocoa.trees.storage.rows import TrainingRows

from . import loading
from .quantiles import residual_quantiles
from .rounds import MOST, differentiate

_MOST_STEPS = 64  # where the best constant is infinite, as for counts that are all zero
_SETTLED = 1e-6  # a step of this share of the constant; the trees take up what is left


def starting_point(
    training: loading.Training, data: Dataset, settings: Settings, given: Forest | None
) -> Forest:
    """The forest to add to, with the training margins set to match.

    Earlier trees that were not grown on top of a base margin get a new constant to go with one.
    """
    loss, on_margin = settings.loss, settings.on_margin
    if given and (given.on_margin or not on_margin):
        forest = given
    else:
        zeros = np.zeros(loss.n_outputs)
        forest = given or Forest.constant(zeros, data.n_features, settings.missing)
        forest = replace(forest, base=zeros, on_margin=on_margin)
        if data.classes is not None and not on_margin:
            class_weight = 1 if settings.class_weight is None else settings.class_weight
            totals = data.class_totals * class_weight
            forest = replace(forest, base=loss.link((totals / totals.sum())[-loss.n_outputs :]))
        elif not loss.by_queries:  # which only differences between margins enter
            loading.start_from(forest, training, data)
            job = training.layout, settings, training.weights
            forest = replace(forest, base=training.shards.together(best_constant, *job))
    # Prediction adds the same numbers in the same order as training, so this loses no bit.
    loading.start_from(forest, training, data)
    return forest


def best_constant(
    team: Team, kind: type[Layout], settings: Settings, weights: WeightBounds
) -> Array:
    """What to add to each output's margins, which must be zero unless `settings.on_margin`."""
    layout, loss = kind(team, settings), settings.loss
    if settings.on_margin and not loss.start_quantiles():
        return _newton(layout, loss, weights)
    # This also leaves the weights in the pairs.
    mean = -_mean_gradients(layout, SquaredError(), weights)
    if alphas := loss.start_quantiles():
        everyone = np.zeros(1, np.int64)
        return np.hstack(
            [
                residual_quantiles(layout, layout.rows, k, everyone, alpha, 8)
                for k, alpha in enumerate(alphas)
            ]
        )
    if isinstance(loss, CustomObjective) and isinstance(loss.like, SquaredError):
        # The margin may be on another scale than y, such as its logarithm. Then zero is safer.
        slope_at_zero = _mean_gradients(layout, loss, weights)
        _shift(layout, mean)
        with np.errstate(all="ignore"):
            slope_at_mean = _mean_gradients(layout, loss, weights)
        return np.where(abs(slope_at_mean) <= abs(slope_at_zero), mean, 0.0)
    return loss.link(mean)


def _newton(layout: Layout, loss: Objective, weights: WeightBounds) -> Array:
    """The constants at which each output's gradients add up to zero.

    Far from them a Hessian can all but vanish, so a step has a limit. The limit doubles until a
    step overshoots, and from then on it is halved by each one that does.
    """
    if isinstance(loss, PoissonObjective):
        loss = replace(loss, max_delta_step=0.0)  # for the true Hessian
    constant, last = np.zeros((2, loss.n_outputs))
    limit = np.full(loss.n_outputs, np.inf if loss.constant_hessian else 0.5)
    growth = np.full(loss.n_outputs, 2.0)
    for _ in range(_MOST_STEPS):
        step = -_mean_gradients(layout, loss, weights, by_hessian=True)
        if not np.isfinite(step).all():
            break  # the first round will say why
        overshot = step * last < 0
        growth[overshot] = 1
        limit *= np.where(overshot, 0.5, growth)
        last = step.clip(-limit, limit)
        constant = constant + last
        if (abs(step) <= _SETTLED * np.maximum(abs(constant), 1)).all():
            break
        _shift(layout, last)
    return constant


def _shift(layout: Layout, amounts: Array) -> None:
    for output in range(len(amounts)):
        layout.each(TrainingRows.add_tree, output, amounts[output : output + 1])


def _mean_gradients(
    layout: Layout, loss: Objective, weights: WeightBounds, by_hessian: bool = False
) -> Array:
    """Each output's sum of gradients, over the rows' weight or else over the sum of Hessians."""
    means = np.full(layout.settings.loss.n_outputs, np.inf)
    for output in range(len(means)):
        grad_peak, hess_peak = differentiate(layout, loss, output, layout.rows)
        if not grad_peak < MOST:
            continue
        if not by_hessian:
            layout.each(TrainingRows.flatten)
        scale = Scale.of(grad_peak, hess_peak if by_hessian else 1.0, weights)
        sums = layout.total(layout.each(TrainingRows.quantise, scale, 1.0, np.uint64(0)))
        means[output] = sums.grad * scale.grad_unit / (sums.hess * scale.hess_unit)
    return means
