"""A round of boosting, as the workers run it."""

from collections.abc import Generator, Iterator

import numpy as np

from daskml_cocoa.runtime import Team, record
from daskml_cocoa.trees.growing.fixed_point import Scale, WeightBounds
from daskml_cocoa.trees.growing.grower import grow
from daskml_cocoa.trees.growing.layout import Layout, Search
from daskml_cocoa.trees.losses import Objective
from daskml_cocoa.trees.model.forest import Forest
from daskml_cocoa.trees.settings import Settings
from daskml_cocoa.trees.storage.rows import TrainingRows

from .quantiles import made_monotone, residual_quantiles

MOST = 1e120  # gains square the sums of gradients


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
    layouts, outputs = layout.for_trees(), range(settings.loss.n_outputs)
    while True:
        trees: list[Forest] = []
        for start in outputs[:: len(layouts)]:
            group = outputs[start : start + len(layouts)]
            own = zip(layouts[-len(group) :], group, strict=True)
            trees += _together(layout, [_boost(*each, weights, state.n_rounds) for each in own])
        state.n_rounds += 1
        yield trees[0].extended(trees[1:]) if trees[1:] else trees[0]


def _together(layout: Layout, growing: list[Generator[Search, None, Forest]]) -> list[Forest]:
    """Grow some trees a level at a time, with one search for all of them."""
    grown: dict[int, Forest] = {}
    while True:
        searches = []
        for place, tree in enumerate(growing):
            try:
                if place not in grown:
                    searches.append(next(tree))
            except StopIteration as end:
                grown[place] = end.value
        if not searches:
            return [grown[place] for place in sorted(grown)]
        layout.search(searches)


def _boost(
    layout: Layout, output: int, weights: WeightBounds, number: int
) -> Generator[Search, None, Forest]:
    settings, loss = layout.settings, layout.settings.loss
    grad_peak, hess_peak = differentiate(layout, loss, output)
    if not grad_peak < MOST:
        raise ValueError(
            f"The objective's gradient or Hessian is NaN or above {MOST}. Rescale y, lower "
            "learning_rate or set max_delta_step. A base_margin must be on the margin's scale, "
            "such as the logarithm of the exposure. If the objective is your own, correct it."
        )
    tree = yield from grow(layout, Scale.of(grad_peak, hess_peak, weights), (number, output))
    nodes = tree.nodes
    weight = nodes["weight"]
    if loss.leaf_quantiles() and nodes["hess"][0]:
        leaves, leaf_of_node = np.unique(tree.kept_as, return_inverse=True)
        found = residual_quantiles(layout, output, leaf_of_node, loss.leaf_quantiles()[output], 4)
        weight[leaves] = np.where(nodes["left"][leaves], 0.0, found)
        weight = weight.clip(-tree.rule.max_step, tree.rule.max_step)
        weight = made_monotone(nodes, weight, layout.monotone) if settings.monotone else weight
    value = settings.learning_rate * weight
    layout.each(TrainingRows.add_tree, output, value[tree.kept_as])
    return tree.as_forest(value, settings)


def differentiate(layout: Layout, loss: Objective, output: int) -> tuple[float, float]:
    """Work out every row's derivatives, and return the peaks that set their scale."""
    layout.each(TrainingRows.differentiate, loss, output)
    return loss.peaks or np.max(layout.gather(layout.each(TrainingRows.peaks)), axis=0).tolist()
