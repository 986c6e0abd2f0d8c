"""What a worker keeps for one growing tree, from round to round."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from daskml_cocoa._program import Call
from daskml_cocoa._typing import Array
from daskml_cocoa.trees.growing import branching, noise
from daskml_cocoa.trees.growing.cells import WIDE
from daskml_cocoa.trees.growing.feature_filter import FeatureFilter
from daskml_cocoa.trees.growing.sapling import Sapling, SplitRule
from daskml_cocoa.trees.settings import Settings
from daskml_cocoa.trees.storage.rows import TrainingRows

_FIRST_NODES = 256  # of room, which a larger tree multiplies


class Grower:
    """A sapling, and the rows that it is grown on.

    Attributes
    ----------
    place : int
        Among the trees that grow together.
    widens : bool
        Whether the rows are packed, but the histograms wide.
    units : ndarray
        The tree's `noise.Units`, as a record.
    """

    def __init__(self, settings: Settings, rows: list[TrainingRows], place: int = 0) -> None:
        self.rows, self.place, self._settings = rows, place, settings
        self.filter, self.units = FeatureFilter(settings), np.zeros(1, noise.UNITS)
        self.widens = False
        self._monotone = settings.features().monotone
        self._allocate(_FIRST_NODES)

    def _allocate(self, n_nodes: int) -> None:
        n_levels = max(self._settings.n_levels.values(), default=0)
        self.tree = Sapling.empty(n_nodes, n_levels, self.filter.shape(2 * n_nodes // 3))
        self._moments = np.zeros((n_nodes, noise.N_MOMENTS), np.int64)
        for rows in self.rows:
            rows.partition.reserve(n_nodes)

    def enlarge(self) -> None:
        """Make more room, between two levels. Calls that were made up earlier are then stale."""
        old = *self.tree[:-1], self._moments
        self._allocate(4 * len(self.tree.nodes))
        for new, kept in zip((*self.tree[:-1], self._moments), old, strict=True):
            new[: len(kept)] = kept

    @property
    def n_words(self) -> int:
        """In each cell of this tree's histograms."""
        return WIDE if self.widens else self.rows[0].n_words

    @property
    def kind(self) -> tuple[int, bool]:
        """All that this tree's calls depend on."""
        return self.n_words, self.widens

    @property
    def is_grown(self) -> bool:
        return bool(self.tree.level["is_last"][0])

    def use_packed(self, widens: bool) -> None:
        """Choose this tree's splits by the rows' packed cells."""
        self.widens = widens
        for rows in self.rows:
            rows.is_packed = True

    def plant(self, rule: SplitRule, grad: int, hess: int, root_noise: float) -> None:
        self.tree.rule[0], self.tree.level[0] = rule, 0
        root = self.tree.nodes[0]
        root["grad"], root["hess"], root["noise"] = grad, hess, root_noise
        root["lower"], root["upper"] = -np.inf, np.inf

    def open_level(self) -> Iterator[Call]:
        """Go on to the next level if this one is searched. They end early as `descend` tells."""
        settings, tree = self._settings, self.tree
        if settings.max_leaves:
            by_gain, heap = settings.grow_policy == "lossguide", np.empty(len(tree.nodes), np.int64)
            most = min(int(settings.max_leaves), len(heap))
            yield partial(branching.ration, tree, most, by_gain, heap)
        depth = min(int(settings.max_depth), len(tree.nodes))
        yield partial(branching.descend, tree, self._monotone, depth)
        yield from self.filter.calls(tree)

    def set_noise(self, moments: Array) -> Call:
        return partial(noise.set_noise, self.tree, moments, self.units, self._moments)
