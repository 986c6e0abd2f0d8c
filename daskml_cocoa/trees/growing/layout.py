"""How a team of workers finds and applies one level's splits, by rows or by features.

By rows, each worker fills histograms for its own rows, and gets the team's sum of them for its
share of the features. By features, each worker has every row of some columns, and one bit a row
travels instead of histograms. Either way the workers then compare their best splits, and so all
grow the same tree.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import Team
from daskml_cocoa.runtime.collectives.fold import add, fold
from daskml_cocoa.runtime.disk import prefetched
from daskml_cocoa.trees.settings import Settings
from daskml_cocoa.trees.storage.binning import Bins
from daskml_cocoa.trees.storage.pages import Page, Routes, Selector
from daskml_cocoa.trees.storage.parts import BinnedPart, Part
from daskml_cocoa.trees.storage.rows import TrainingRows
from daskml_cocoa.trees.storage.sketch import Sketch

from . import histogram
from .split import NODE, Level, SplitRule
from .team_histograms import TeamHistograms

T = TypeVar("T")


class Layout(ABC):
    """One worker's share of the training data, for the length of one call."""

    rows: list[TrainingRows]

    def __init__(self, team: Team, settings: Settings) -> None:
        self.team, self.settings = team, settings
        self.monotone = settings.features().monotone
        self._read: Callable[[Iterable[Any]], Iterator[Any]] = (
            prefetched if settings.folders else iter
        )

    def each(self, function: Callable[..., T], *args: Any) -> list[T]:
        """`function(rows, *args)` for this worker's sets of rows, on its threads."""
        return self.team.spread(lambda rows: function(rows, *args), self.rows)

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
    def search(self, level: Level, rule: SplitRule) -> None:
        """Record each node's best split."""

    @abstractmethod
    def descend(self, level: Level) -> None:
        """Send the rows of the nodes that have children to them, now or by `finish_routing`."""

    @abstractmethod
    def finish_routing(self) -> None:
        """Bring every row's `node` up to date."""

    def _allreduce_splits(self, level: Level) -> None:
        """Give each node the best of the splits that the members found among their features."""
        found = self.team.allgather((bytearray(level.nodes), level.categories))
        for rank, (nodes, categories) in enumerate(found):
            if rank != self.team.rank:
                level.adopt(np.frombuffer(nodes, NODE), categories)


class RowLayout(Layout):
    def __init__(self, team: Team, settings: Settings) -> None:
        super().__init__(team, settings)
        self.rows = [shard.cache["rows"] for shard in team.shards]
        self._parts: list[BinnedPart] = [shard.cache["parts"][0] for shard in team.shards]
        for rows, shard in zip(self.rows, team.shards, strict=True):
            rows.margin = shard.state.values
        self._kept = team.shards[0].cache  # buffers outlive the call, to keep their pages mapped
        # Rows descend during the next pass over the pages, so that a level reads each page once.
        self._pending: Routes | None = None

    def total(self, values: list[T]) -> T:
        return self.team.allreduce(reduce(add, values))

    def gather(self, values: list[T]) -> list[T]:
        return [value for own in self.team.allgather(values) for value in own]

    def resketch(self) -> None:
        size, n_blocks = self.settings.sketch_size, len(self.team.owners)

        def sketch(i: int) -> Any:
            own = self._parts[i].sketch(self.rows[i].pairs[:, 1].astype(np.float64))
            return (0, self.team.shards[i].index), own

        def merge(left: Sketch, right: Sketch) -> Sketch:
            return left.merge(right).prune(size)

        own = fold(self.team.spread(sketch, range(len(self.rows))), n_blocks, merge)
        (whole,) = fold(self.gather(list(own.items())), n_blocks, merge).values()
        bins = Bins.of(whole, self._parts[0].features.n_levels, self.settings.max_bin)
        self.team.spread(lambda part: part.rebin(bins), self._parts)

    def search(self, level: Level, rule: SplitRule) -> None:
        summed = self._kept.get("histograms")
        if summed is None or summed.bins is not self._parts[0].bins:
            summed = self._kept["histograms"] = TeamHistograms(self.team, self._parts[0])
        summed.own.search(level, rule, partial(self._fill, summed))
        self._allreduce_splits(level)

    def descend(self, level: Level) -> None:
        part = self._parts[0]
        self._pending = Routes.of(level, level.splitting, part.bins, part.features)

    def finish_routing(self) -> None:
        if self._pending is not None:
            self.team.spread(lambda i: sum(1 for _ in self._routed([i])), range(len(self.rows)))
            self._pending = None

    def _fill(self, summed: TeamHistograms, histogram_of: Array, out: Array) -> None:
        def accumulate(blocks: range, select: Selector, batch: range, own: Array) -> None:
            shifted = histogram_of - np.uint32(batch.start)  # earlier ones wrap round, out of range
            for page, rows in self._routed(blocks):
                page.accumulate(summed.bins, select(rows, page.rows, shifted, len(batch)), own)

        for batch in summed.batches(len(out)):
            summed.add_up(self.team, accumulate, batch, out[batch.start : batch.stop])
            self._pending = None

    def _routed(self, indices: Iterable[int]) -> Iterator[tuple[Page, TrainingRows]]:
        """Some blocks' pages and their rows, whose nodes are brought up to date."""
        blocks = ((self._parts[i], self.rows[i]) for i in indices)
        for page, rows in self._read((page, rows) for part, rows in blocks for page in part.pages):
            if self._pending is not None:
                node = rows.node[page.rows]
                page.route(self._parts[0].bins, self._pending, node, node)
            yield page, rows


class ColumnLayout(Layout):
    def __init__(self, team: Team, settings: Settings) -> None:
        super().__init__(team, settings)
        self._parts: list[Part] = [part for shard in team.shards for part in shard.cache["parts"]]
        # A worker's shards all describe the same rows, so they share the first one's.
        first = team.shards[0]
        self.rows = [first.cache["rows"]]
        self.rows[0].margin = first.state.values
        for shard in team.shards:
            shard.state = first.state

    def total(self, values: list[T]) -> T:
        return values[0]

    def gather(self, values: list[T]) -> list[T]:
        return values

    def resketch(self) -> None:
        weight = self.rows[0].pairs[:, 1].astype(np.float64)

        def place_bins(part: Part) -> None:
            part.rebin(Bins.of(part.sketch(weight), part.features.n_levels, self.settings.max_bin))

        self.team.spread(place_bins, self._parts)

    def search(self, level: Level, rule: SplitRule) -> None:
        n_threads = min(self.team.threads, len(self._parts))
        budget = histogram.BUDGET_BYTES // max(len(self._parts), 1)

        def search_parts(k: int) -> Level:
            # Each part starts from the best splits so far, which lets it reject more at once.
            own = replace(level, nodes=level.nodes.copy(), categories={})
            for part in self._parts[k::n_threads]:
                part.search(own, rule, self.rows[0], budget, self._read)
            return own

        for found in self.team.spread(search_parts, range(n_threads)):
            level.adopt(found.nodes, found.categories)
        self._allreduce_splits(level)

    def descend(self, level: Level) -> None:
        node, splitting = self.rows[0].node, level.splitting
        chosen = level.nodes["feature"][splitting]
        right = np.zeros(len(node), np.bool_)
        for part in self._parts:
            ids = part.features.ids
            own = splitting[ids.take(ids.searchsorted(chosen), mode="clip") == chosen]
            if len(own):
                right |= part.sides(level, own, node)
        bits = np.packbits(right)
        self.team.allreduce_into(bits)  # no two workers set the same bit
        child = np.arange(level.n_grown, dtype=np.uint32)
        child[level.first + splitting] = level.nodes["left"][splitting]
        np.add(child.take(node), np.unpackbits(bits, count=len(node)), out=node)

    def finish_routing(self) -> None:
        """Rows have descended already."""
