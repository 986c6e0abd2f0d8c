"""A round of boosting, as the workers run it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from daskml_cocoa.runtime import Team, record
from daskml_cocoa.trees.growing.fixed_point import Scale, WeightBounds
from daskml_cocoa.trees.growing.sapling import SplitRule
from daskml_cocoa.trees.layouts.grower import Grower
from daskml_cocoa.trees.layouts.layout import Layout
from daskml_cocoa.trees.losses import Objective
from daskml_cocoa.trees.settings import Settings
from daskml_cocoa.trees.storage.rows import TrainingRows

from .quantiles import made_monotone, residual_quantiles
from .tree import Tree, finish, plant, saved

MOST = 1e120  # gains square the sums of gradients


@record
class BoostingState:
    n_rounds: int  # so far


def boost_rounds(
    kind: type[Layout], settings: Settings, weights: WeightBounds, team: Team, state: BoostingState
) -> Iterator[list[Tree]]:
    """Each round grows one tree for each output, and adds it to the margins."""
    if settings.loss.constant_hessian and weights.are_binary:
        # The Hessians count the rows already, which lets the cells be packed.
        least = max(settings.min_child_weight, settings.min_child_samples)
        settings = replace(settings, min_child_weight=least, min_child_samples=0)
    layout = kind(team, settings)
    for shard in team.shards:
        shard.block = None  # only its bins are read from here on, so Dask may spill the chunks
    growers, outputs = layout.growers(), range(settings.loss.n_outputs)
    while True:
        trees: list[Tree] = []
        for start in outputs[:: len(growers)]:
            group = outputs[start : start + len(growers)]
            own = list(zip(growers[-len(group) :], group, strict=True))
            rules = [_plant(layout, *each, weights, state.n_rounds) for each in own]
            layout.grow(growers[-len(group) :])
            trees += [_add(layout, *each, rule) for each, rule in zip(own, rules, strict=True)]
        state.n_rounds += 1
        yield trees


def _plant(
    layout: Layout, grower: Grower, output: int, weights: WeightBounds, number: int
) -> SplitRule:
    grad_peak, hess_peak = differentiate(layout, layout.settings.loss, output, grower.rows)
    if not grad_peak < MOST:
        raise ValueError(
            f"The objective's gradient or Hessian is NaN or above {MOST}. Rescale y, lower "
            "learning_rate or set max_delta_step. A base_margin must be on the margin's scale, "
            "such as the logarithm of the exposure. If the objective is your own, correct it."
        )
    return plant(layout, grower, Scale.of(grad_peak, hess_peak, weights), (number, output))


def _add(layout: Layout, grower: Grower, output: int, exact: SplitRule) -> Tree:
    """Set the leaves of a grown tree, and add it to the margins."""
    settings, nodes = layout.settings, finish(layout, grower, exact)
    weight, kept_as = nodes["weight"], nodes["kept_as"]
    if (alphas := settings.loss.leaf_quantiles()) and nodes["hess"][0]:
        leaves, leaf_of_node = np.unique(kept_as, return_inverse=True)
        found = residual_quantiles(layout, grower.rows, output, leaf_of_node, alphas[output], 4)
        weight[leaves] = np.where(nodes["left"][leaves], 0.0, found)
        weight.clip(-exact.max_step, exact.max_step, out=weight)
        if settings.monotone:
            weight[:] = made_monotone(nodes, weight, settings.features().monotone)
    value = settings.learning_rate * weight[kept_as]
    layout.each(TrainingRows.add_tree, output, value, of=grower.rows)
    return saved(nodes, grower.tree.sets, exact)


def differentiate(
    layout: Layout, loss: Objective, output: int, blocks: list[TrainingRows]
) -> tuple[float, float]:
    """Work out every row's derivatives, and return the peaks that set their scale."""
    peaks = layout.each(TrainingRows.differentiate, loss, output, of=blocks)
    if loss.peaks:  # which saves a message
        return loss.peaks
    grad, hess = zip(*layout.gather(peaks), strict=True)
    return max(grad), max(hess)
