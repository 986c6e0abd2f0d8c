"""The histograms of a level's nodes: which to build, which to get by subtraction, and their use."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import Shard
from daskml_cocoa.trees.storage.binning import Bins

from .categorical import search_categorical
from .cells import PACKED, WIDE, pack
from .split import Features, Level, SplitRule, search_numeric

BUDGET_BYTES = 256 << 20  # for all the histograms that a worker keeps
SPARE_BYTES = 64 << 20  # for a worker's rows in trees that grow beside the first


class Request(NamedTuple):
    """`out[k]` is to be set to the histogram of the node `ids[k]`."""

    ids: Array
    out: Array


def budget(shard: Shard) -> int:
    """For all the histograms of this shard's worker. The rest of its buffers is for spare rows."""
    return int(min(BUDGET_BYTES, shard.buffer_bytes * BUDGET_BYTES / (BUDGET_BYTES + SPARE_BYTES)))


def capacity(budget: int, n_cells: int) -> int:
    """How many wide histograms fit in so many bytes."""
    return min(max(budget // (8 * WIDE * n_cells), 1), 1 << 16)


def carve(words: Array, *shape: int) -> Array:
    """The beginning of a flat buffer, in this shape."""
    return words[: math.prod(shape)].reshape(shape)


class Histograms:
    """A pool in which the larger of two siblings takes over its parent's histogram.

    Only the smaller is built from rows. A level too wide for the pool is built in batches.
    """

    def __init__(
        self, features: Features, bins: Bins, absent: Array | None, budget: int, widest: int = 0
    ) -> None:
        """Sparse data gives the cell of each feature's `absent` entries.

        The members of a team must hold equally many histograms, so they all count on the `widest`.
        """
        self._features, self._bins, self._absent = features, bins, absent
        self._most_levels = int(features.n_levels.max(initial=0))
        n_cells = len(bins.upper)
        # It is committed as it is used.
        words = np.empty((count := capacity(budget, widest or n_cells)) * n_cells * WIDE, np.int64)
        self._pools = {n: carve(words, count * WIDE // n, n_cells, n) for n in (WIDE, PACKED)}
        self._slots: Array | None = None  # where each node of the last level has its histogram
        self._used = 0

    def search(
        self, level: Level, rule: SplitRule, n_words: int, sizes: Array
    ) -> Iterator[Request]:
        """Record each node's best split, from the histograms that the caller fills on the way.

        `sizes` tell how costly the nodes are to fill.
        """
        self._pool = pool = self._pools[n_words]
        nodes, everyone = level.nodes, np.arange(len(level.nodes))

        def build(positions: Array, first_slot: int) -> Iterator[Request]:
            self._used = first_slot + len(positions)
            built = pool[first_slot : self._used]
            yield Request(level.first + positions, built)
            if self._absent is not None:
                _add_absent(built, nodes.take(positions), self._bins.offsets, self._absent)

        if level.first and self._slots is not None and self._used + len(nodes) // 2 <= len(pool):
            smaller = everyone[::2] + (sizes[1::2] < sizes[::2])
            slots = self._slots[level.parents].repeat(2)
            slots[smaller] = self._used + everyone[: len(smaller)]
            yield from build(smaller, self._used)
            _subtract(pool, slots[smaller ^ 1], slots[smaller])
            self._best_splits(level, rule, everyone, slots)
        else:
            slots = everyone % len(pool)
            for first in range(0, len(nodes), len(pool)):
                batch = everyone[first : first + len(pool)]
                yield from build(batch, 0)
                self._best_splits(level, rule, batch, slots)
        self._slots = slots if len(nodes) <= len(pool) else None

    def _best_splits(self, level: Level, rule: SplitRule, positions: Array, slots: Array) -> None:
        nodes, features, bins = level.nodes, self._features, self._bins
        problem = rule, nodes, positions, self._pool, slots, bins, features, level.allows(features)
        search_numeric(*problem)
        if self._most_levels:
            goes_right = np.zeros((len(nodes), self._most_levels), np.bool_)
            search_categorical(*problem, goes_right)
            for position in np.flatnonzero(goes_right.any(axis=1)).tolist():
                (level.categories[position],) = goes_right[position].nonzero()


@kernel
def _subtract(pool: Array, parents: Array, children: Array) -> None:
    for i in range(len(parents)):
        parent, child = pool[parents[i]].reshape(-1), pool[children[i]].reshape(-1)
        for cell in range(len(parent)):
            parent[cell] -= child[cell]


@kernel
def _add_absent(histograms: Array, nodes: Array, offsets: Array, absent: Array) -> None:
    for k in range(len(nodes)):
        totals = nodes[k].grad, nodes[k].hess
        for word in range(histograms.shape[2]):
            cells = histograms[k, :, word]
            total = pack(totals[0], totals[1]) if histograms.shape[2] == PACKED else totals[word]
            for j in range(len(absent)):
                cells[absent[j]] += total - cells[offsets[j] : offsets[j + 1]].sum()
