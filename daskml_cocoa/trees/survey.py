"""What a fit finds out about its targets, weights and columns before it loads them."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from daskml_cocoa._typing import Array, Sparse
from daskml_cocoa.data import Dataset, RowBlock
from daskml_cocoa.runtime import Blocks, Shard, Shards

from .boosting.loading import BASE_MARGIN, row_blocks
from .settings import Settings
from .storage import holdout
from .storage.binning import MAX_BINS
from .storage.missing import blank_missing

T = TypeVar("T")

_SMALL_CLASS = 10_000  # rows; chance holds out nearly the right share of a larger class
_MANY_LEVELS = 50  # of one row each; fewer may be a small table's vocabulary
_FEW_ROWS = 5  # a level with fewer may be one person's
_SAMPLED_TARGETS = 100_000  # enough for quartiles to three digits or so
_SAMPLED_ROWS = 1000  # enough to tell a scale


def weight_sums(data: Dataset, threads: int | None) -> Array:
    """The number of rows that have weight, the sum of their weights, and that of the squares."""
    return total(data.target_blocks(), threads, _weights_of)


def _weights_of(shard: Shard) -> Array:
    counts = have_weight(shard.block)
    weight = counts if shard.block.weight is None else shard.block.weight
    return np.array([counts.sum(), weight.sum(), np.square(weight).sum()])


def held_out_shares(data: Dataset, settings: Settings, threads: int | None) -> Array:
    """For each class, the bound on `holdout.draws` that holds out `validation_fraction` of it.

    A class of two draws or more has one on each side. A single one is trained on.
    """
    sizes = class_sizes(data, threads)
    small = (sizes > 0) & (sizes <= _SMALL_CLASS)
    blocks = row_blocks(data) if settings.held_out_by == "features" else data.target_blocks()
    found = [*map(np.concatenate, total(blocks, threads, _draws_of, settings, small))]
    labels, draws = np.unique(found, axis=1)
    _, sizes = np.unique(labels, return_counts=True)
    n_held = np.rint(settings.validation_fraction * sizes).astype(np.intp).clip(1, sizes - 1)
    shares = np.full(len(small), settings.validation_fraction)
    shares[small] = draws[sizes.cumsum() - sizes + n_held]
    return shares


def class_sizes(data: Dataset, threads: int | None) -> Array:
    """Each class's number of rows that have weight."""
    assert data.classes is not None
    return total(data.target_blocks(), threads, _class_sizes, len(data.classes))


def _class_sizes(shard: Shard, n_classes: int) -> Array:
    return np.bincount(shard.block.y[have_weight(shard.block)], minlength=n_classes)


def _draws_of(shard: Shard, settings: Settings, wanted: Array) -> tuple[list[Array], list[Array]]:
    block = shard.block
    rows = have_weight(block) & wanted[block.y]
    return [block.y[rows]], [holdout.draws(settings, block)[rows]]


def target_scales(data: Dataset, threads: int | None) -> tuple[float, ...]:
    """The interquartile range of each target, less any base margin.

    Where most rows have one value, it is the median distance of the other rows from that value.
    """
    step = -(-data.n_rows // _SAMPLED_TARGETS)
    y, weight = map(np.concatenate, total(data.target_blocks(), threads, _targets_of, step))
    return tuple(_scale(own, weight) if len(own) else 1.0 for own in y.T)


def _targets_of(shard: Shard, step: int) -> tuple[list[Array], list[Array]]:
    block = shard.block
    rows = _sampled(block, step)
    y = block.y[rows] - (block.extra[BASE_MARGIN][rows] if BASE_MARGIN in block.extra else 0)
    weight = np.ones(len(rows)) if block.weight is None else block.weight[rows]
    return [y.reshape(len(rows), block.y[:1].size)], [weight]


def _scale(y: Array, weight: Array) -> float:
    low, high = np.quantile(y, [0.25, 0.75], weights=weight, method="inverted_cdf")
    if low < high or not (others := y != low).any():
        return float(high - low) or 1.0
    distance = abs(y[others] - low)
    return float(np.quantile(distance, 0.5, weights=weight[others], method="inverted_cdf"))


def sample(data: Dataset, columns: Array, missing: float, threads: int | None) -> Array:
    """Evenly spaced rows of some numeric columns of a dense X, with NaN where missing."""
    step = -(-data.n_rows // _SAMPLED_ROWS)
    rows = np.vstack(total(row_blocks(data), threads, _features_of, step, columns))
    return blank_missing(rows, missing, np.zeros(len(columns), np.bool_))


def _features_of(shard: Shard, step: int, columns: Array) -> list[Array]:
    return [shard.block.X[np.ix_(_sampled(shard.block, step), columns)]]


def moments(data: Dataset, columns: Array, threads: int | None) -> tuple[Array, Array, Array]:
    """The mean, the mean square and the largest size of some columns of a dense X."""
    sums, peaks = total(row_blocks(data), threads, _moments_of, columns)
    count, linear, square = sums
    return linear / count, square / count, np.max(peaks, axis=0)


def _moments_of(shard: Shard, columns: Array) -> tuple[Array, list[Array]]:
    X = shard.block.X[:, columns].astype(np.float64)
    count, X = np.isfinite(X).sum(axis=0), np.nan_to_num(X)
    return np.array([count, X.sum(axis=0), (X * X).sum(axis=0)]), [abs(X).max(axis=0, initial=0)]


class Identifiers(NamedTuple):
    """Categorical columns whose levels name individuals, as customers' numbers do."""

    columns: set[int]
    #: Where most rows have a level to themselves, those levels. They can only be memorised, since
    #: no other row shows whether their effects are real.
    lone: dict[int, Array]


def identifiers(data: Dataset, by_weight: bool, threads: int | None) -> Identifiers:
    """With `by_weight`, a row's weight is its number of copies."""
    sizes = {j: len(levels) for j, levels in data.schema.categories.items()}
    # These spare most fits the pass. The lower one allows for a column that is mostly blank.
    few, many = (max(min(data.n_rows // k, MAX_BINS - 1), _MANY_LEVELS) for k in (100, 10))
    found = Identifiers(set(), {})
    for j, rows in level_counts(
        data, [j for j in sizes if sizes[j] >= few], threads, by_weight
    ).items():
        if sizes[j] >= many and (rows == 1).sum() >= max(rows.sum() / 2, _MANY_LEVELS):
            found.lone[j] = rows == 1
        rare = rows[(rows > 0) & (rows < _FEW_ROWS)]
        named = rows.sum() - rows.max()  # the commonest level may be a stand-in, such as "guest"
        if j in found.lone or (len(rare) >= 2 * _MANY_LEVELS and rare.sum() >= named / 2):
            found.columns.add(j)
    return found


def level_counts(
    data: Dataset, columns: Iterable[int], threads: int | None, by_weight: bool = False
) -> dict[int, Array]:
    """For some categorical columns, each level's rows that have weight, or else their weight."""
    sizes = {j: len(data.schema.categories[j]) for j in columns}
    return total(row_blocks(data), threads, _level_counts, sizes, by_weight) if sizes else {}


def _level_counts(shard: Shard, sizes: dict[int, int], by_weight: bool) -> dict[int, Array]:
    block, counts = shard.block, {}
    X = block.X[:, list(sizes)]
    X = X.toarray() if sparse.issparse(X) else X
    weight = block.weight if by_weight and block.weight is not None else have_weight(block)
    for (column, size), codes in zip(sizes.items(), X.T, strict=True):
        known = ~np.isnan(codes)
        counts[column] = np.bincount(codes[known].astype(np.intp), weight[known], size).astype(
            float
        )
    return counts


def columns_with_gaps(data: Dataset, missing: float, threads: int | None) -> Array:
    """The columns of a sparse X that store a missing value."""
    return np.unique(np.concatenate(total(row_blocks(data), threads, _gaps_of, missing)))


def _gaps_of(shard: Shard, missing: float) -> list[Array]:
    X: Sparse = blank_missing(shard.block.X, missing, np.zeros(0, np.bool_))
    return [np.unique(X.indices[np.isnan(X.data)])]


def total(blocks: Blocks, threads: int | None, function: Callable[..., T], *args: object) -> T:
    """The sum of `function` over the blocks. Lists are joined in the blocks' order."""
    with Shards(blocks, threads=threads) as shards:
        return shards.map_reduce(function, *args)


def have_weight(block: RowBlock) -> Array:
    """Which rows have any weight."""
    assert block.y is not None
    return np.ones(len(block.y), np.bool_) if block.weight is None else block.weight > 0


def _sampled(block: RowBlock, step: int) -> Array:
    """The rows that count among those whose number is a multiple of `step`."""
    counts = have_weight(block)
    rows = np.arange(-block.start % step, len(counts), step)
    return rows[counts[rows]]
