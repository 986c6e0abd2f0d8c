"""The histograms of a level's nodes: which to build, which to get by subtraction, and their use."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._program import Call
from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import Shard
from daskml_cocoa.trees.storage.binning import Bins

from .categorical import search_categorical, search_in_order
from .cells import PACKED, WIDE, pack
from .sapling import MOST_BUILT, Sapling, is_share
from .sorting import COUNTERS
from .split import Features, search_numeric

BUDGET_BYTES = 256 << 20  # for all the histograms that a worker keeps
SPARE_BYTES = 64 << 20  # for a worker's rows in trees that grow beside the first


def budget(shard: Shard) -> int:
    """For all the histograms of this shard's worker. The rest of its buffers is for spare rows."""
    return int(min(BUDGET_BYTES, shard.buffer_bytes * BUDGET_BYTES / (BUDGET_BYTES + SPARE_BYTES)))


def capacity(budget: int, n_cells: int) -> int:
    """How many wide histograms fit in so many bytes."""
    return min(max(budget // (8 * WIDE * n_cells), 1), 1 << 16)


def carve(words: Array, *shape: int) -> Array:
    """The beginning of a flat buffer, in this shape."""
    return words[: math.prod(shape)].reshape(shape)


def batch_size(n_wide: int, n_words: int) -> int:
    """How many nodes are built at once, given room for so many wide histograms."""
    return min(n_wide * WIDE // n_words, MOST_BUILT)


class Histograms:
    """Some features' histograms, in a pool with a slot for each node that needs one."""

    def __init__(self, features: Features, bins: Bins, absent: Array | None, n_wide: int) -> None:
        """Sparse data gives the cell of each feature's `absent` entries."""
        self._features, self._bins, self._absent, self._n_wide = features, bins, absent, n_wide
        self._words = np.empty(n_wide * WIDE * len(bins.upper), np.int64)  # committed as it is used

    def search(self, tree: Sapling, built: Array, share: tuple[int, int]) -> Iterator[Call]:
        """Record the best splits of a share of the batch.

        The histogram of its k-th built node is the sum of `built[:, k]`.
        """
        features, bins = self._features, self._bins
        pool = carve(self._words, self._n_wide * WIDE // built.shape[3], *built.shape[2:])
        yield partial(_complete, tree, as_lines(built), as_lines(pool), share)
        if self._absent is not None:
            yield partial(_add_absent, tree, pool, bins.offsets, self._absent, share)
        widest, problem = int(np.diff(bins.offsets).max(initial=0)) + 1, (pool, bins, features)
        room, words = np.empty((3, widest)), np.empty(widest, np.int64)
        yield partial(search_numeric, tree, *problem, room, words, share)
        constrained = features.monotone[features.n_levels > 0] != 0
        if not constrained.all():
            spare, ordered = (
                np.empty(widest + COUNTERS, np.int64),
                np.empty((widest, WIDE), np.int64),
            )
            yield partial(search_categorical, tree, *problem, room, words, spare, ordered, share)
        if constrained.any():
            yield partial(search_in_order, tree, *problem, share)


def as_lines(histograms: Array) -> Array:
    """With each histogram's words along one axis."""
    *shape, n_cells, n_words = histograms.shape
    return histograms.reshape(*shape, n_cells * n_words)


@kernel
def plan(tree: Sapling, n_slots: int, most_built: int) -> None:
    """Choose the level's next batch, and give its nodes their slots.

    The larger of two siblings takes over its parent's histogram, so only the smaller is built from
    rows. If the pool has no room for that, every node is built.
    """
    level, nodes = tree.level[0], tree.nodes
    if level.unplanned == level.first:
        width = level.stop - level.first
        level.subtracts = level.is_whole and level.n_slots + (width >> 1) <= n_slots
        level.is_whole = level.subtracts or width <= n_slots
    if not level.is_whole or (level.unplanned == level.first and not level.subtracts):
        level.n_slots = 0
    level.n_built = min((level.stop - level.unplanned) >> level.subtracts, most_built)
    level.n_batch = level.n_built << level.subtracts
    for k in range(level.n_built):
        built = level.unplanned + (k << level.subtracts)
        if level.subtracts:
            flip = nodes[built + 1].size < nodes[built].size
            built, other = built + flip, built + 1 - flip
            tree.batch[level.n_built + k], nodes[other].slot = (
                other,
                nodes[nodes[other].parent].slot,
            )
        tree.batch[k], nodes[built].slot = built, level.n_slots + k
    level.unplanned += level.n_batch
    level.n_slots += level.n_built


@kernel
def clear(levels: Array, built: Array) -> None:
    for k in range(levels[0].n_built):
        for word in range(built.shape[1]):
            built[k, word] = 0


@kernel
def _complete(tree: Sapling, built: Array, pool: Array, share: tuple[int, int]) -> None:
    level = tree.level[0]
    for k in range(share[0], level.n_built, share[1]):
        own = tree.nodes[tree.batch[k]].slot
        for word in range(pool.shape[1]):
            pool[own, word] = built[0, k, word]
        for thread in range(1, len(built)):
            for word in range(pool.shape[1]):
                pool[own, word] += built[thread, k, word]
        if level.subtracts:
            sibling, child = pool[tree.nodes[tree.batch[level.n_built + k]].slot], pool[own]
            for word in range(len(child)):
                sibling[word] -= child[word]


@kernel
def _add_absent(
    tree: Sapling, pool: Array, offsets: Array, absent: Array, share: tuple[int, int]
) -> None:
    """Give each feature's cell for absent entries what its cells lack of the node's sums."""
    level = tree.level[0]
    for i in range(level.n_batch):
        node = tree.nodes[tree.batch[i]]
        for word in range(pool.shape[2] * is_share(level, i, share)):
            total = node.hess if word else node.grad
            total = pack(node.grad, node.hess) if pool.shape[2] == PACKED else total
            for j in range(len(absent)):
                rest = total
                for cell in range(offsets[j], offsets[j + 1]):
                    rest -= pool[node.slot, cell, word]
                pool[node.slot, absent[j], word] += rest
