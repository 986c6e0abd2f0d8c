"""Growing one tree, a level at a time."""

import heapq
from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.trees.losses import SquaredError
from daskml_cocoa.trees.model.forest import Forest
from daskml_cocoa.trees.settings import Settings
from daskml_cocoa.trees.storage.rows import TrainingRows

from . import packing
from .feature_filter import FeatureFilter
from .fixed_point import Counting, Scale, Totals
from .layout import Layout, Search
from .split import NODE, Level, SplitRule, open_children, open_node, set_exact_sums

_ROWS, _FEATURES, _ROUNDING = range(3)  # labels of a tree's random choices


@dataclass(frozen=True)
class Tree:
    """A grown tree. Pruning leaves nodes in place, because rows have been routed to them."""

    nodes: Array
    categories: dict[int, Array]
    kept_as: Array  # each node itself or, if it was pruned, the leaf above it
    rule: SplitRule

    def as_forest(self, value: Array, settings: Settings) -> Forest:
        kept = np.flatnonzero(self.kept_as == np.arange(len(self.nodes)))
        nodes = self.nodes.take(kept)
        splits = nodes["left"] > 0
        categorical = np.flatnonzero(splits & np.isnan(nodes["threshold"]))
        sets = [self.categories[i] for i in kept[categorical].tolist()]
        sizes = np.zeros(len(kept) + 1, np.int64)
        sizes[categorical + 1] = [len(levels) for levels in sets]
        return Forest(
            n_features=settings.n_features,
            missing=settings.missing,
            base=np.zeros(1),
            tree_starts=np.array([0, len(kept)]),
            left=kept.searchsorted(nodes["left"]).astype(np.int32),
            feature=np.where(splits, nodes["feature"], -1).astype(np.int32),
            threshold=np.where(splits, nodes["threshold"], 0.0),
            missing_right=splits & (nodes["missing_right"] > 0),
            value=value[kept],
            gain=np.where(splits, nodes["gain"], 0.0),
            cover=nodes["hess"] * self.rule.hess_unit,
            category_starts=sizes.cumsum(),
            categories=np.concatenate([[], *sets]).astype(np.int32),
        )


def grow(layout: Layout, scale: Scale, labels: tuple[int, ...]) -> Generator[Search, None, Tree]:
    """Grow a tree on the derivatives that the rows hold. The `labels` seed its random choices.

    The caller runs each search that it yields, so that other trees' searches can share the work.
    """
    settings = layout.settings
    sample = settings.subsample, settings.key(*labels, _ROWS)
    totals = layout.total(layout.each(TrainingRows.quantise, scale, *sample))
    if settings.resketches:
        layout.resketch()
    rounding = settings.key(*labels, _ROUNDING)
    count_mask = 0
    if settings.min_child_samples > 1:
        counting = Counting.of(totals.hess, totals.n_rows)
        hess = layout.total(layout.each(TrainingRows.add_counts, counting, rounding))
        totals = totals._replace(hess=hess)
        scale, count_mask = counting.applied_to(scale), counting.mask
    exact = SplitRule(
        scale.grad_unit,
        scale.hess_unit,
        l2=settings.reg_lambda,
        l1=settings.reg_alpha,
        max_step=settings.max_delta_step or np.inf,
        min_child_weight=settings.min_child_weight,
        min_child_samples=settings.min_child_samples if count_mask else 0,
        count_mask=count_mask,
    )
    rule, grad, hess = _pack(layout, exact, totals, rounding)
    features = FeatureFilter(settings, settings.key(*labels, _FEATURES))
    levels = [Level(0, np.zeros(1, NODE), parents=np.empty(0, np.int64))]
    open_node(rule, levels[0].nodes[0], grad, hess, -np.inf, np.inf)
    while len(levels) - 1 < (settings.max_depth or np.inf):
        level = levels[-1]
        level.allowed = features.allowed(levels)
        if settings.n_levels:
            noise = _noise(layout, scale, totals, rule, level)
            level.nodes["noise"] = settings.category_guard * noise
        yield Search(layout, level, rule)
        level.splitting = chosen = _choose(levels, settings)
        if not len(chosen):
            break
        levels.append(Level(level.n_grown, np.zeros(2 * len(chosen), NODE), parents=chosen))
        open_children(rule, level.nodes, chosen, level.n_grown, layout.monotone, levels[-1].nodes)
        layout.descend(level)
    layout.finish_routing()
    nodes = _join(levels)
    if rule is not exact:
        sums = layout.total(layout.each(TrainingRows.sum_by_node, len(nodes)))
        set_exact_sums(exact, nodes, sums)
    return _prune(nodes, levels, exact, settings)


def _pack(
    layout: Layout, rule: SplitRule, totals: Totals, key: np.random.SeedSequence
) -> tuple[SplitRule, int, int]:
    """Pack the rows' cells where that is safe. Returns the rule for the cells, and their sums."""
    can_pack = layout.settings.tree_method != "exact" and not rule.count_mask
    if can_pack and totals.n_rows >= packing.LEAST_ROWS:
        how = packing.Packing.of(totals)
        packed = layout.total(layout.each(TrainingRows.pack, how, key))
        if packing.is_faithful(packed, totals):
            for rows in layout.rows:
                rows.is_packed = True
            return how.applied_to(rule), packed.grad, packed.hess
    return rule, totals.grad, totals.hess


def _noise(
    layout: Layout, scale: Scale, totals: Totals, rule: SplitRule, level: Level
) -> Array | float:
    """The gain that a degree of freedom yields by chance, which categorical splits must beat.

    It is Σ(wg)² / Σwh, which has the unit of the weights, as gains do.

    Other losses bound their gradients, or scale them by the Hessian, so the root's figure serves.
    Under squared error, wild rows would silence the categories in nodes that are rid of them.
    """
    if not (type(layout.settings.loss) is SquaredError and level.first):
        return totals.square * scale.square_unit / (max(totals.hess, 1) * scale.hess_unit)
    layout.finish_routing()
    sums = layout.total(layout.each(TrainingRows.sum_moments, level, scale))
    units = (
        scale.grad_unit / scale.importance,
        scale.hess_unit / scale.importance,
        scale.square_unit,
    )
    weight = level.nodes["hess"] * rule.hess_unit
    mean = level.nodes["grad"] * rule.grad_unit / weight
    linear, constant, quadratic = (sums * units).T / weight
    return np.maximum(quadratic - mean * (2 * linear - mean * constant), 0)  # about the node's mean


def _join(levels: list[Level]) -> Array:
    # np.concatenate spends longer comparing record types than copying.
    return np.frombuffer(bytearray().join(level.nodes.data for level in levels), NODE)


def _worth_splitting(nodes: Array, settings: Settings) -> Array:
    # As in XGBoost, "exact" grows past weak splits and removes those that lead nowhere afterwards.
    least = 0.0 if settings.tree_method == "exact" else settings.gamma
    return (nodes["feature"] >= 0) & (nodes["gain"] >= least)


def _choose(levels: list[Level], settings: Settings) -> Array:
    """The positions in the newest level of the nodes to split."""
    level = levels[-1]
    if not settings.max_leaves:
        return np.flatnonzero(_worth_splitting(level.nodes, settings))
    return np.flatnonzero(_within_budget(_join(levels), settings)[level.first :])


def _within_budget(nodes: Array, settings: Settings) -> Array:
    """Which nodes get one of the `max_leaves - 1` splits, if they are handed out one at a time.

    Splitting one leaf at a time would take a round of messages a leaf. Instead, each level splits
    all its nodes that are within the budget so far. Deeper nodes can only push a node out, never
    bring one in, so removing those pushed out leaves exactly the one-at-a-time tree.
    """
    eligible, left = _worth_splitting(nodes, settings).tolist(), nodes["left"].tolist()
    by_gain = settings.grow_policy == "lossguide"
    priority = (-nodes["gain"] if by_gain else np.zeros(len(nodes))).tolist()
    within = np.zeros(len(nodes), np.bool_)
    queue = [(priority[0], 0)] if eligible[0] else []
    for _ in range(settings.max_leaves - 1):
        if not queue:
            break
        _, best = heapq.heappop(queue)
        within[best] = True
        for child in (left[best], left[best] + 1) if left[best] else ():
            if eligible[child]:
                heapq.heappush(queue, (priority[child], child))
    return within


def _prune(nodes: Array, levels: list[Level], rule: SplitRule, settings: Settings) -> Tree:
    left, kept_as = nodes["left"], np.arange(len(nodes))
    categories = {level.first + p: s for level in levels for p, s in level.categories.items()}
    if settings.max_leaves or (settings.tree_method == "exact" and settings.gamma):
        keeps = _within_budget(nodes, settings) if settings.max_leaves else left > 0
        parents = [level.first + level.splitting for level in levels]
        for ids in reversed(parents):
            leads_on = keeps[left[ids]] | keeps[left[ids] + 1]
            keeps[ids] &= leads_on | (nodes["gain"][ids] >= settings.gamma)
        for ids in parents:
            cut = ids[~keeps[ids]]
            kept_as[left[cut]] = kept_as[left[cut] + 1] = kept_as[cut]
        left[~keeps] = 0
    return Tree(nodes, categories, kept_as, rule)
