"""One tree: its rows' cells before it grows, its leaves afterwards, and its place in a forest."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.trees.growing import branching, noise, packing
from daskml_cocoa.trees.growing.fixed_point import Counting, Scale, seed_of
from daskml_cocoa.trees.growing.sapling import NODE, SplitRule
from daskml_cocoa.trees.layouts.grower import Grower
from daskml_cocoa.trees.layouts.layout import Layout
from daskml_cocoa.trees.model.forest import Forest
from daskml_cocoa.trees.settings import Settings
from daskml_cocoa.trees.storage.level_ranks import Ranks, levels_of
from daskml_cocoa.trees.storage.rows import TrainingRows

_ROWS, _FEATURES, _ROUNDING, _CUTS = range(4)  # labels of a tree's random choices


class Tree(NamedTuple):
    """A finished tree, in bytes because those pickle fastest."""

    nodes: bytes  # pruned ones too, since rows were routed to them
    sets: bytes  # of the nodes that split by levels
    hess_unit: float


def plant(layout: Layout, grower: Grower, scale: Scale, labels: tuple[int, ...]) -> SplitRule:
    """Start a tree on the derivatives that the rows hold. The `labels` seed its random choices.

    Returns the rule for its exact sums.
    """
    settings, each = layout.settings, partial(layout.each, of=grower.rows)
    seed = partial(seed_of, settings.seed, *labels)
    totals = layout.total(each(TrainingRows.quantise, scale, settings.subsample, seed(_ROWS)))
    if settings.resketches:
        layout.resketch()
    count_mask = 0
    if settings.min_child_samples > 1:
        counting = Counting.of(totals.hess, totals.n_rows)
        hess = layout.total(each(TrainingRows.add_counts, counting, seed(_ROUNDING)))
        totals = totals._replace(hess=hess)
        scale, count_mask = counting.applied_to(scale), counting.mask
    exact = SplitRule(
        scale.grad_unit,
        scale.hess_unit,
        l2=settings.reg_lambda,
        l1=settings.reg_alpha,
        max_step=settings.max_delta_step or np.inf,
        min_child_weight=settings.min_child_weight,
        min_child_samples=min(settings.min_child_samples, count_mask),
        count_mask=count_mask,
        # As in XGBoost, "exact" grows past weak splits and then removes those that lead nowhere.
        least_gain=0.0 if settings.tree_method == "exact" else settings.gamma,
        cut_key=int(seed(_CUTS)) >> 1 if settings.random_cuts else 0,
    )
    rule, grad, hess = exact, totals.grad, totals.hess
    grower.widens = False
    if settings.tree_method != "exact" and not count_mask and totals.n_rows >= packing.LEAST_ROWS:
        for widens, how in enumerate(packing.Packing.choices(totals, layout.can_widen)):
            packed = layout.total(each(TrainingRows.pack, how, seed(_ROUNDING)))
            if packing.is_faithful(packed, totals):
                rule, grad, hess = how.applied_to(exact), packed.grad, packed.hess
                grower.use_packed(bool(widens))
                break
    grower.plant(rule, grad, hess, settings.category_guard * noise.at_root(scale, totals))
    if grower.filter.samples:
        grower.filter.key[0] = seed(_FEATURES)
    if noise.differs_by_node(settings):
        grower.units[0] = noise.Units.of(scale, settings.category_guard)
    return exact


def finish(layout: Layout, grower: Grower, exact: SplitRule) -> Array:
    """The grown tree's nodes, pruned, and with the weights of their exact sums."""
    settings, tree = layout.settings, grower.tree
    nodes = tree.nodes[: tree.newest().stop]
    if grower.rows[0].is_packed:
        sums = layout.total(layout.each(TrainingRows.sum_by_node, len(nodes), of=grower.rows))
        tree.rule[0] = exact
        branching.set_exact_sums(tree.rule, nodes, sums)
    if settings.max_leaves or exact.least_gain < settings.gamma:
        branching.prune(nodes, float(settings.gamma))
    return nodes


def saved(nodes: Array, sets: Array, exact: SplitRule) -> Tree:
    bits = sets[_by_sets(nodes).nonzero()].tobytes() if sets.size else b""
    return Tree(nodes.tobytes(), bits, exact.hess_unit)


def _by_sets(nodes: Array) -> Array:
    return np.isnan(nodes["threshold"]) & (nodes["left"] > 0)


def as_forest(trees: Sequence[Tree], settings: Settings, ranks: Ranks) -> Forest:
    """They are converted together, because a small tree takes less time to grow than to convert."""
    grown = np.frombuffer(b"".join(tree.nodes for tree in trees), NODE)
    sizes = np.array([len(tree.nodes) // NODE.itemsize for tree in trees])
    roots = (sizes.cumsum() - sizes).repeat(sizes)
    is_kept = grown["kept_as"] + roots == np.arange(len(grown))
    nodes, roots, number = grown[is_kept], roots[is_kept], is_kept.cumsum() - 1
    splits, by_sets = nodes["left"] > 0, _by_sets(nodes)
    counts, categories = np.zeros(len(nodes) + 1, np.int64), np.zeros(0, np.int32)
    if by_sets.any():
        sets = np.frombuffer(b"".join(tree.sets for tree in trees), np.uint8)
        counts[1:][by_sets], categories = levels_of(
            sets, nodes["feature"][by_sets], settings.features().n_levels, ranks
        )
    return Forest(
        n_features=settings.n_features,
        missing=settings.missing,
        base=np.zeros(settings.loss.n_outputs),
        tree_starts=np.append(number[sizes.cumsum() - sizes], len(nodes)),
        left=(number[roots + nodes["left"]] - number[roots]).astype(np.int32),
        feature=np.where(splits, nodes["feature"], -1).astype(np.int32),
        threshold=np.where(splits, nodes["threshold"], 0.0),
        missing_right=splits & (nodes["missing_right"] > 0),
        value=settings.learning_rate * nodes["weight"],
        gain=np.where(splits, nodes["gain"], 0.0),
        cover=nodes["hess"] * np.repeat([tree.hess_unit for tree in trees], sizes)[is_kept],
        category_starts=counts.cumsum(),
        categories=categories,
    )
