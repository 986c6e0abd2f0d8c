"""The histograms of a level's nodes: which to build, which to get by subtraction, and their use."""

from collections.abc import Callable

import numpy as np

from .._jit import kernel
from .._typing import Array
from .binning import Bins
from .categorical import search_categorical
from .split import Features, Level, Rule, search_numeric

BUDGET_BYTES = 256 << 20  # for all the histograms that a worker keeps

# fill(histogram_of, out) sets out[k] to the histogram of the node n with histogram_of[n] == k.
Fill = Callable[[Array, Array], None]


class Histograms:
    """A pool in which the larger of two siblings takes over its parent's histogram.

    Only the smaller is built from rows. A level too wide for the pool is built in batches.
    """

    def __init__(self, features: Features, budget: int) -> None:
        self._features, self._budget = features, budget
        self._pool = np.empty((0, 0, 2), np.int64)
        self._slots: Array | None = None  # where each node of the last level has its histogram
        self._used = 0

    def search(
        self, level: Level, rule: Rule, bins: Bins, fill: Fill, absent: Array | None = None
    ) -> None:
        """Record each node's best split. Sparse data gives the cells of its `absent` entries."""
        n_cells, nodes = len(bins.upper), level.nodes
        if self._pool.shape[1] != n_cells:
            # Memory is committed only as slots are used.
            capacity = min(max(self._budget // (16 * n_cells), 1), 1 << 16)
            self._pool = np.empty((capacity, n_cells, 2), np.int64)
        pool, everyone = self._pool, np.arange(len(nodes))

        def build(positions: Array, first_slot: int) -> None:
            histogram_of = np.full(level.n_grown, len(positions), np.uint32)
            histogram_of[level.first + positions] = everyone[: len(positions)]
            self._used = first_slot + len(positions)
            fill(histogram_of, pool[first_slot : self._used])
            if absent is not None:
                _add_absent(pool[first_slot : self._used], nodes[positions], bins.offsets, absent)

        if level.first and self._slots is not None and self._used + len(nodes) // 2 <= len(pool):
            smaller = everyone[::2] + (nodes["hess"][1::2] < nodes["hess"][::2])
            slots = self._slots[level.parents].repeat(2)
            slots[smaller] = self._used + everyone[: len(smaller)]
            build(smaller, self._used)
            _subtract(pool, slots[smaller ^ 1], slots[smaller])
            self._best_splits(level, rule, bins, everyone, slots)
        else:
            slots = everyone % len(pool)
            for batch in np.split(everyone, everyone[len(pool) :: len(pool)]):
                build(batch, 0)
                self._best_splits(level, rule, bins, batch, slots)
        self._slots = slots if len(nodes) <= len(pool) else None

    def _best_splits(
        self, level: Level, rule: Rule, bins: Bins, positions: Array, slots: Array
    ) -> None:
        nodes, features = level.nodes, self._features
        problem = rule, nodes, positions, self._pool, slots, bins, features, level.allows(features)
        search_numeric(*problem)
        if most_levels := features.n_levels.max():
            goes_right = np.zeros((len(nodes), most_levels), np.bool_)
            search_categorical(*problem, goes_right)
            for position in np.flatnonzero(goes_right.any(axis=1)).tolist():
                level.categories[position] = np.flatnonzero(goes_right[position])


@kernel
def _subtract(pool: Array, parents: Array, children: Array) -> None:
    for i in range(len(parents)):
        parent, child = pool[parents[i]].reshape(-1), pool[children[i]].reshape(-1)
        for cell in range(len(parent)):
            parent[cell] -= child[cell]


@kernel
def _add_absent(histograms: Array, nodes: Array, offsets: Array, absent: Array) -> None:
    for k in range(len(nodes)):
        for j in range(len(absent)):
            grad, hess = nodes[k].grad, nodes[k].hess
            for cell in range(offsets[j], offsets[j + 1]):
                grad -= histograms[k, cell, 0]
                hess -= histograms[k, cell, 1]
            histograms[k, absent[j], 0] += grad
            histograms[k, absent[j], 1] += hess
