"""What the recipe must know of a table: how much it holds, and how to hold some of it out."""

from dataclasses import replace

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.data.blocks import GROUPS
from daskml_cocoa.runtime import Shard
from daskml_cocoa.trees import aggregates, losses, survey
from daskml_cocoa.trees.settings import Settings
from daskml_cocoa.trees.storage import holdout

_FEW_GROUPS = 10_000  # chance holds out nearly the right share of more
_LEAST_HELD_ROWS = 10
_MOST_CONFLICTS = 0.1  # of the rows that repeat, the share whose targets differ, if they are copies
_SPARSE_GRID = 10  # combinations of the columns' values for each that occurs, if repeats are copies


def hessian_unit(data: Dataset, settings: Settings, threads: int | None) -> float:
    """About one row's Hessian, so that the units of the weights and of y make no difference.

    For classes it is one row's weight, in the class where that is least. The others may have been
    thinned out, and weighted to make up for it.
    """
    rows, weight, y = survey.total(data.target_blocks(), threads, _sums_by_class, settings)
    by_class = np.ones(len(rows)) if settings.class_weight is None else settings.class_weight
    each = by_class * (1 if settings.frequency_weights else weight / np.maximum(rows, 1))
    unit, mean, loss = min(each[each > 0], default=1), y.sum() / weight.sum(), settings.loss
    if isinstance(loss, losses.TweedieObjective):
        unit *= mean ** (2 - loss.power)
    elif isinstance(loss, losses.PoissonObjective):  # one event is evidence, however many there are
        unit *= min(mean, 1)
    elif isinstance(loss, losses.LogisticObjective) and data.classes is None:
        unit *= min(4 * mean * (1 - mean), 1)
    return float(unit) or 1.0


def _sums_by_class(shard: Shard, settings: Settings) -> Array:
    """Of the rows that have weight, of their weights, and of their weighted targets."""
    y, weight = shard.block.y, shard.block.weight
    weight = np.ones(len(y)) if weight is None else weight
    labels = y if y.dtype.kind == "i" else np.zeros(len(y), np.intp)
    terms = weight > 0, weight, weight * y.reshape(len(y), -1).mean(axis=1)
    n_classes = max(settings.loss.n_outputs, 2)
    return np.array([np.bincount(labels, term, n_classes) for term in terms])


def with_holdout(
    data: Dataset, settings: Settings, share: float, by_features: bool, threads: int | None
) -> Settings | None:
    """Settings that hold out about this share of the rows, or None if its groups forbid that."""
    settings = replace(
        settings, validation_fraction=share, held_out_by="features" if by_features else "position"
    )
    if GROUPS in data.extra_shapes:
        settings = replace(settings, held_out_by="groups")
        bound = _bound_for_groups(data, settings, threads)
        return replace(settings, validation_fraction=bound) if bound else None
    if data.classes is None:
        return settings
    return replace(settings, held_out_shares=survey.held_out_shares(data, settings, threads))


def _bound_for_groups(data: Dataset, settings: Settings, threads: int | None) -> float | None:
    """The bound on the draws that comes nearest to the share, with enough rows on each side."""
    found = survey.total(data.target_blocks(), threads, _lowest_groups, settings)
    draws, places = np.unique(np.concatenate(found[0]), return_inverse=True)
    if len(draws) > _FEW_GROUPS:
        return settings.validation_fraction
    sizes = np.bincount(places, np.concatenate(found[1]))
    held = sizes.cumsum() - sizes
    usable = np.flatnonzero((held >= _LEAST_HELD_ROWS) & (held <= 2 / 3 * sizes.sum()))
    misses = abs(held[usable] - settings.validation_fraction * sizes.sum())
    return float(draws[usable[misses.argmin()]]) if len(usable) else None


def _lowest_groups(shard: Shard, settings: Settings) -> tuple[list[Array], ...]:
    draws = holdout.draws(settings, shard.block)[survey.have_weight(shard.block)]
    return tuple([each[: _FEW_GROUPS + 1]] for each in np.unique(draws, return_counts=True))


def repetition(data: Dataset, threads: int | None) -> float:
    """How many rows one observation has, if that is no accident, or else 1.

    Rows are copied by oversampling and by joins, and a table of counts has one for each outcome. A
    holdout must keep those together. It must not do so for rows that merely happen to agree, as
    they do when the columns have few values: new rows will agree with them too.
    """
    rows = aggregates.sample(data, [], threads)
    _, sizes = np.unique(rows.cell, return_counts=True)
    if (n_cells := len(sizes)) == len(rows.cell):
        return 1.0
    n_conflicts = np.unique(np.array([rows.cell, rows.y]), axis=1).shape[1] - n_cells
    if data.weighted and n_cells + n_conflicts == len(rows.cell):  # no outcome comes twice
        return len(rows.cell) / n_cells
    if n_conflicts > _MOST_CONFLICTS * np.count_nonzero(sizes > 1):
        return 1.0
    # y may be a function of columns with few values, which then fill much of their grid.
    halves = (list(range(first, data.n_features, 2)) for first in (0, 1))
    grid = np.prod(
        [float(len(np.unique(aggregates.sample(data, h, threads).cell))) for h in halves]
    )
    return len(rows.cell) / n_cells if grid > _SPARSE_GRID * n_cells else 1.0
