"""How a team of workers finds and applies a tree's splits, by rows or by features.

By rows, each worker fills histograms for its own rows, and gets the team's sum of them for its
share of the features. By features, each worker has every row of some columns, and one bit a row
travels instead of histograms. Either way the workers then compare their best splits, and so all
grow the same tree.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import ClassVar, TypeVar

import numpy as np

from daskml_cocoa._program import Call, Program
from daskml_cocoa.runtime import Team
from daskml_cocoa.runtime.storage.disk import prefetched
from daskml_cocoa.trees.growing.sapling import NODE
from daskml_cocoa.trees.growing.split import adopt
from daskml_cocoa.trees.settings import Settings
from daskml_cocoa.trees.storage.parts import Read
from daskml_cocoa.trees.storage.rows import TrainingRows

from .grower import Grower

T = TypeVar("T")
Step = Callable[[], bool]  # which tells whether one of its calls returned True
_Splits = list[tuple[bytearray, bytearray]]  # each level's nodes and sets
_MOST_STEPS = 256  # kept at once. Trees that grow together need one for each mixture of cells.


class Layout(ABC):
    """One worker's share of the training data, for the length of one call."""

    rows: list[TrainingRows]
    can_widen: ClassVar[bool] = False

    def __init__(self, team: Team, settings: Settings) -> None:
        self.team, self.settings = team, settings
        on_disk = any(part.on_disk for shard in team.shards for part in shard.cache["parts"])
        self._read: Read = prefetched if on_disk else iter
        # Buffers outlive the call, to keep their pages mapped, and so do the calls that use them.
        self._kept = team.shards[0].cache
        self._steps: dict[Hashable, Step] = self._kept.setdefault("steps", {})

    def each(
        self, function: Callable[..., T], *args: object, of: Sequence[TrainingRows] = ()
    ) -> list[T]:
        """`function(rows, *args)` for this worker's sets of rows, or a grower's, on its threads."""
        blocks = of or self.rows
        if (n := min(self.team.threads, len(blocks))) == 1:
            return [function(rows, *args) for rows in blocks]
        found = self.team.spread(lambda k: [function(r, *args) for r in blocks[k::n]], range(n))
        return [found[i % n][i // n] for i in range(len(blocks))]

    @abstractmethod
    def growers(self) -> list[Grower]:
        """One for each tree that may grow at the same time. That of `rows` comes last."""

    @abstractmethod
    def total(self, values: list[T]) -> T:
        """The sum over all training rows, given the integer results of `each`."""

    @abstractmethod
    def gather(self, values: list[T]) -> list[T]:
        """The results of `each` for all training rows."""

    @abstractmethod
    def resketch(self) -> None:
        """Place the bins again, at quantiles weighted by the current Hessians."""

    @abstractmethod
    def grow(self, growers: list[Grower]) -> None:
        """Grow their planted trees, and bring every row's `node` up to date."""

    def _step(self, key: Hashable, calls: Callable[[], Iterable[Call]], keep: bool = True) -> Step:
        """The calls as a program, which is made once. Those that read the disk cannot be kept."""
        if not keep:
            return lambda: any(call() for call in calls())
        if key not in self._steps:
            if len(self._steps) >= _MOST_STEPS:
                self._steps.clear()
            self._steps[key] = Program(calls()).run
        return self._steps[key]

    def _on_threads(self, steps: Sequence[Step]) -> None:
        self.team.spread(lambda step: step(), steps)

    def _open_level(self, grower: Grower) -> bool:
        """Whether the tree has nodes left to search."""
        while self._step(("open", grower.place), partial(Grower.open_level, grower))():
            if grower.is_grown:
                return False
            self._enlarge(grower)
        return True

    def _enlarge(self, grower: Grower) -> None:
        grower.enlarge()
        self._steps.clear()

    def _allreduce_splits(self, growers: list[Grower]) -> None:
        """Give each node the best of the splits that the members found among their features."""
        if self.team.size == 1 or not growers:
            return
        spans = [(grower.tree, grower.tree.newest()) for grower in growers]
        levels = [(tree.nodes[span], tree.sets[span]) for tree, span in spans]

        def own() -> _Splits:
            # Pickling records would spend longer on their type than on their bytes.
            return [(bytearray(nodes.view(np.uint8)), bytearray(sets)) for nodes, sets in levels]

        def combine(_: object, theirs: _Splits) -> _Splits:
            for (nodes, sets), (others, bits) in zip(levels, theirs, strict=True):
                adopt(nodes, sets, np.frombuffer(others, NODE), np.ndarray(sets.shape, "B", bits))
            return own()

        combine(None, self.team.allreduce(own(), combine))
