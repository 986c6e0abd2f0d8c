"""Telling a table of counts or rates from one of single observations.

The guard on categorical splits judges a column by the scatter between rows. If each row sums up
many observations, that scatter is signal, and the guard hides it. The size of the weights cannot
show this, since a survey's are as large as counts. The layout of the rows can.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Shard

from . import survey
from .boosting.loading import BASE_MARGIN, row_blocks
from .growing.categorical import chance_degrees
from .storage.holdout import cells

_SAMPLED_ROWS = 100_000
_LEAST_WEIGHT = 2  # with a lower mean, counting the weights as rows adds little evidence
_FEW_WEIGHTS = 4, 10  # distinct ones, in a tiny table and in any other, that are taken for groups'
_FEW_OUTCOMES = 50  # with more in each cell of a table of counts, the guard hides little
_FEW_GROUPS = 20  # of rows; a table that had only these and identifiers would not be worth a fit
_MANY_EVENTS = 5  # in the median row: a rate of a group's, and not of one policy or patient
# Shares of the variance of y that the guard puts down to chance in a column.
_NOTICEABLE, _MUCH, _NEARLY_ALL = 0.01, 0.1, 0.9


class Rows(NamedTuple):
    """Rows that have weight. Those with the same features are in the same `cell`."""

    cell: Array
    y: Array
    weight: Array


def hidden_column(data: Dataset, guarded: Sequence[int], threads: int | None) -> int | None:
    """A column whose effect the guard would hide, if the rows look like sums of observations."""
    exposed = BASE_MARGIN in data.extra_shapes
    if not (guarded and (exposed or data.weighted)):
        return None
    n_rows, total, square = survey.weight_sums(data, threads)
    effective_rows = total**2 / square
    if not (exposed or total >= _LEAST_WEIGHT * n_rows):
        return None
    sizes = {j: len(data.schema.categories[j]) + 1 for j in guarded}
    suspects = [j for j in guarded if chance_degrees(sizes[j]) > _NOTICEABLE * effective_rows]
    if not suspects:
        return None
    chance = {
        j: chance_degrees(np.count_nonzero(counts) + (counts.sum() < n_rows))
        for j, counts in survey.level_counts(data, suspects, threads).items()
    }
    worst = max(chance, key=chance.__getitem__)
    lone = [j for j in suspects if chance[j] >= _NEARLY_ALL * n_rows]
    if lone and _are_rates(sample(data, lone, threads), data):
        return worst
    if (share := chance[worst] / effective_rows) > _NOTICEABLE and data.weighted:
        return worst if _are_counts(sample(data, [], threads), data, share) else None
    return None


def _are_rates(rows: Rows, data: Dataset) -> bool:
    """Whether levels of one row each name groups, and not individuals, given the other columns."""
    if data.classes is not None and _have_few_weights(rows, data):
        return False
    if len(np.unique(rows.cell)) <= min(_FEW_GROUPS, len(rows.cell) / 2):
        return True
    events = rows.y * rows.weight
    whole = np.allclose(events, events.round(), rtol=0, atol=1e-3)
    return bool(whole and (rows.y % 1).any() and np.median(events) >= _MANY_EVENTS)


def _are_counts(rows: Rows, data: Dataset, chance_share: float) -> bool:
    """Whether cells have a row for each outcome, whose weight says how often it came up."""
    if _have_few_weights(rows, data) or len(np.unique(rows.y)) > _FEW_OUTCOMES:
        return False
    owners, _ = np.unique(np.c_[rows.cell, rows.y], axis=0).T
    distinct, n_outcomes = np.unique(owners, return_counts=True)
    mixed = np.isin(rows.cell, distinct[n_outcomes > 1]).mean()
    if len(owners) == len(rows.cell):  # single observations would repeat an outcome somewhere
        return bool(mixed >= 0.25)
    # So does a table that has lost some columns, which then looks just like a survey.
    return bool(mixed >= 0.5 and chance_share > _MUCH and not (rows.weight % 1).any())


def _have_few_weights(rows: Rows, data: Dataset) -> bool:
    n_classes = 0 if data.classes is None else len(data.classes)
    few = max(np.clip(len(rows.weight) // 2, *_FEW_WEIGHTS), n_classes)
    return bool(len(np.unique(rows.weight)) <= few)


def sample(data: Dataset, ignored: list[int], threads: int | None) -> Rows:
    """All the rows of some cells, or of all if the table is small."""
    step = -(-data.n_rows // _SAMPLED_ROWS)
    found = survey.total(row_blocks(data), threads, _rows_of, ignored, step)
    return Rows(*map(np.concatenate, found))


def _rows_of(shard: Shard, ignored: list[int], step: int) -> tuple[list[Array], ...]:
    block = shard.block
    cell, y = cells(block.X, ignored), block.y
    if y.ndim > 1:
        y = (y * np.sqrt(np.arange(y.shape[1]) * np.pi + 1)).sum(axis=1)
    weight = np.ones(len(y)) if block.weight is None else block.weight
    kept = (weight > 0) & (cell.view(np.uint64) % step == 0)
    return [cell[kept]], [y[kept]], [weight[kept]]
