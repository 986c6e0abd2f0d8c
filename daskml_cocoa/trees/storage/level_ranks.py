"""The levels of large categories, numbered from the commonest, while trees are grown.

A histogram of such a feature outgrows the cache. In this order most rows fall in its first cells,
and the empty ones lie together.
"""

from collections.abc import Mapping

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import Shard, Shards
from daskml_cocoa.trees.settings import Settings

Ranks = Mapping[int, Array]  # by feature: each level's place, from the commonest

_MANY_LEVELS = 4096  # whose packed cells fill an L1 cache
_LEAST_ROWS = 1 << 16  # fewer do not repay a pass


def level_ranks(shards: Shards, n_rows: int, settings: Settings) -> Ranks:
    """For dense blocks of rows. A feature with a monotone constraint keeps its own order."""
    sizes = {
        j: n_levels
        for j, n_levels in settings.n_levels.items()
        if n_levels >= _MANY_LEVELS and j not in settings.monotone
    }
    counts = shards.map_reduce(_count, sizes) if sizes and n_rows >= _LEAST_ROWS else {}
    return {
        j: (-own).argsort(kind="stable").argsort().astype(np.uint16) for j, own in counts.items()
    }


def _count(shard: Shard, sizes: Mapping[int, int]) -> dict[int, Array]:
    counts = {}
    for j, n_levels in sizes.items():
        codes = np.fmin(shard.block.X[:, j], n_levels)  # which is where NaN goes
        counts[j] = np.bincount(codes.astype(np.intp), minlength=n_levels)[:n_levels]
    return counts


def levels_of(sets: Array, features: Array, n_levels: Array, ranks: Ranks) -> tuple[Array, Array]:
    """How many levels go right in each of these features' sets, and those levels end to end."""
    sets = sets.reshape(len(features), -1)
    starts, counts = n_levels.cumsum() - n_levels, np.zeros(len(sets), np.int64)
    places = np.concatenate([ranks.get(j, np.arange(n)) for j, n in enumerate(n_levels) if n])
    spans = np.column_stack([starts[features], (starts + n_levels)[features]])
    levels = np.empty(int(np.bitwise_count(sets).sum()) + 1, np.int32)
    _list_levels(sets, spans, places.astype(np.uint32), counts, levels)
    return counts, levels[: counts.sum()]


@kernel
def _list_levels(sets: Array, spans: Array, places: Array, counts: Array, levels: Array) -> None:
    n = np.uint64(0)
    for i in range(len(sets)):
        before, own = n, places[spans[i, 0] : spans[i, 1]]
        for level in range(len(own)):
            levels[n] = level
            n += np.uint64(sets[i, own[level] >> 3] >> (own[level] & 7) & 1)
        counts[i] = n - before
