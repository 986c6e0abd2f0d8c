"""Which features a node may split on: column sampling and interaction constraints."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._program import Call
from daskml_cocoa._typing import Array, Integer
from daskml_cocoa.trees.settings import Settings

from .fixed_point import uniform
from .sapling import Sapling
from .sorting import COUNTERS, item, number_of, sort

_LEAST_WEIGHT = 1e-30  # a feature of no weight is drawn only when the others have run out


class FeatureFilter:
    """Fills a sapling's `allowed` for each new level.

    Attributes
    ----------
    key : ndarray of shape (1,)
        The seed of the tree's draws, if it `samples`.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self.key = settings, np.zeros(1, np.uint64)
        counts = [settings.n_features]
        for share in (
            settings.colsample_bytree,
            settings.colsample_bylevel,
            settings.colsample_bynode,
        ):
            counts.append(max(int(share * counts[-1]), 1))
        self._counts, self.samples = tuple(counts), counts[-1] < counts[0]
        self._deck = np.empty(settings.n_features * self.samples, np.int64)

    def shape(self, widest: int) -> tuple[int, int]:
        """That of `allowed`, for levels of up to so many nodes."""
        by_node = self._counts[-1] < self._counts[-2] or self._settings.interactions
        return widest if by_node else int(self.samples), self._settings.n_features

    def calls(self, tree: Sapling) -> Iterator[Call]:
        settings = self._settings
        if self.samples:
            weights = settings.feature_weights
            if weights is not None:
                weights = np.maximum(weights / weights.max(), _LEAST_WEIGHT, dtype=np.float64)
            spare = np.empty(len(self._deck) + COUNTERS, np.int64)
            draws = self._counts, self.key, self._deck, weights, spare
            yield partial(_sample, tree.level, tree.allowed, *draws)
        if settings.interactions:
            members = np.zeros((len(settings.interactions), settings.n_features), np.bool_)
            for own, group in zip(members, settings.interactions, strict=True):
                own[list(group)] = True
            usable = np.empty(settings.n_features, np.bool_)
            yield partial(_constrain, tree, members, self.samples, usable)


@kernel
def _sample(
    levels: Array,
    allowed: Array,
    counts: tuple[int, ...],
    key: Array,
    deck: Array,
    weights: Array | None,
    spare: Array,
) -> None:
    """Draw the tree's features, from those the level's, and from those each node's."""
    level = levels[0]
    if level.unplanned > level.first:
        return
    if not level.first:
        for j in range(len(deck)):
            deck[j] = j
    for row in range(-1 if level.first else -2, min(level.stop - level.first, len(allowed))):
        stage = min(row, 0) + 2
        n, count = counts[stage], counts[stage + 1]
        if count < n:
            start = (3 * level.first + row + 2) * len(deck)
            _draw(deck, n, count, key[0], start, weights, spare)
        if row >= 0:
            for j in range(len(deck)):
                allowed[row, j] = False
            for j in range(count):
                allowed[row, deck[j]] = True


@kernel
def _draw(
    deck: Array,
    n: Integer,
    count: Integer,
    key: np.uint64,
    start: Integer,
    weights: Array | None,
    spare: Array,
) -> None:
    """Bring `count` of the first n to the front, by the random numbers from `start` on."""
    if weights is None:
        for i in range(count):
            other = i + np.int64(uniform(key, start + i) * (n - i))
            deck[i], deck[other] = deck[other], deck[i]
    else:  # the first to ring, of exponential clocks with these rates
        for i in range(n):
            deck[i] = item(-np.log1p(-uniform(key, start + i)) / weights[deck[i]], deck[i])
        sort(deck, n, spare)
        for i in range(n):
            deck[i] = number_of(deck[i])


@kernel
def _constrain(tree: Sapling, members: Array, sampled: bool, usable: Array) -> None:
    """Allow only the groups that hold every feature on a node's path."""
    level, nodes = tree.level[0], tree.nodes
    for i in range(level.first, level.stop * (level.unplanned == level.first)):
        for j in range(len(usable)):
            usable[j] = i == 0 or j == nodes[nodes[i].parent].feature  # which may be in no group
        for group in range(len(members)):
            below = i
            while below and members[group, nodes[nodes[below].parent].feature]:
                below = nodes[below].parent
            for j in range(len(usable) * (below == 0)):
                usable[j] |= members[group, j]
        allowed = tree.allowed[i - level.first]
        for j in range(len(usable)):
            allowed[j] = usable[j] and (allowed[j] or not sampled)
