"""How a team of workers finds and applies one level's splits, by rows or by features.

By rows, each worker fills histograms for its own rows, and gets the team's sum of them for its
share of the features. By features, each worker has every row of some columns, and one bit a row
travels instead of histograms. Either way the workers then compare their best splits, and so all
grow the same tree.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from dataclasses import replace
from functools import reduce
from typing import NamedTuple, TypeVar, cast

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data.quantiles.sketch import Sketch
from daskml_cocoa.runtime import Shard, Team
from daskml_cocoa.runtime.collectives.fold import add
from daskml_cocoa.runtime.storage.disk import prefetched
from daskml_cocoa.trees.settings import Settings
from daskml_cocoa.trees.storage.binning import Bins
from daskml_cocoa.trees.storage.pages import Page, Routes
from daskml_cocoa.trees.storage.partition import PageBuffers
from daskml_cocoa.trees.storage.parts import BinnedPart, Part, Read
from daskml_cocoa.trees.storage.rows import TrainingRows
from daskml_cocoa.trees.storage.team_sketch import merged_sketch

from . import histogram
from .split import NODE, Level, SplitRule
from .team_histograms import Requests, TeamHistograms

T = TypeVar("T")
_Splits = list[tuple[bytearray, dict[int, Array]]]  # each level's nodes and categories


class Search(NamedTuple):
    """A tree's request for the best splits of its newest level."""

    layout: "Layout"
    level: Level
    rule: SplitRule


class Layout(ABC):
    """One worker's share of the training data, for the length of one call."""

    rows: list[TrainingRows]

    def __init__(self, team: Team, settings: Settings) -> None:
        self.team, self.settings = team, settings
        self.monotone = settings.features().monotone
        on_disk = any(part.on_disk for shard in team.shards for part in shard.cache["parts"])
        self._read: Read = prefetched if on_disk else iter

    def each(self, function: Callable[..., T], *args: object) -> list[T]:
        """`function(rows, *args)` for this worker's sets of rows, on its threads."""
        return self.team.spread(lambda rows: function(rows, *args), self.rows)

    def for_trees(self) -> "list[Layout]":
        """One for each tree that may grow at the same time. This one comes last."""
        return [self]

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
    def search(self, searches: list[Search]) -> None:
        """Record each node's best split, for any of the layouts of `for_trees`."""

    @abstractmethod
    def descend(self, level: Level) -> None:
        """Send the rows of the nodes that have children to them, now or by `finish_routing`."""

    @abstractmethod
    def finish_routing(self) -> None:
        """Bring every row's `node` up to date."""

    def _allreduce_splits(self, levels: list[Level]) -> None:
        """Give each node the best of the splits that the members found among their features."""

        def own() -> _Splits:
            # Pickling records would spend longer on their type than on their bytes.
            return [(bytearray(level.nodes), level.categories) for level in levels]

        def adopt(_: object, theirs: _Splits) -> _Splits:
            for level, (nodes, categories) in zip(levels, theirs, strict=True):
                level.adopt(np.frombuffer(nodes, NODE), categories)
            return own()

        if self.team.size > 1:
            adopt(None, self.team.allreduce(own(), adopt))


class RowLayout(Layout):
    def __init__(self, team: Team, settings: Settings) -> None:
        super().__init__(team, settings)
        self.rows = [shard.cache["rows"] for shard in team.shards]
        self._parts: list[BinnedPart] = [shard.cache["parts"][0] for shard in team.shards]
        for rows, shard in zip(self.rows, team.shards, strict=True):
            shard.state = rows.adopt(shard.state)
        self._kept = team.shards[0].cache  # buffers outlive the call, to keep their pages mapped
        # Rows descend during the next pass over the pages, so that a level reads each page once.
        self._pending: tuple[Routes, Array, int] | None = None  # with the parents and first child
        self._place = 0  # among the trees that grow together

    def for_trees(self) -> list[Layout]:
        """Several outputs' trees share each level's pass and messages, as far as memory allows."""
        if "more_rows" not in self._kept:
            count = min(self.team.allgather(self._room_for_trees()))
            self._kept["more_rows"] = [
                [rows.for_another_tree() for rows in self.rows] for _ in range(count - 1)
            ]
        others: list[Layout] = []
        for place, rows in enumerate(self._kept["more_rows"], 1):
            other = copy(self)
            other.rows, other._place = rows, place
            others.append(other)
        return [*others, self]

    def _room_for_trees(self) -> int:
        settings = self.settings
        if settings.resketches:  # each tree has bins of its own
            return 1
        n_cells = len(self._parts[0].bins.upper) // self.team.size + 1
        budget = histogram.budget(first := self.team.shards[0])
        by_histograms = histogram.capacity(budget // 2, n_cells) // settings.widest_level
        spare = min(histogram.SPARE_BYTES, first.buffer_bytes - budget)
        by_rows = 1 + spare / sum(rows.tree_bytes for rows in self.rows)
        return max(min(settings.loss.n_outputs, by_histograms, int(by_rows)), 1)

    def total(self, values: list[T]) -> T:
        return self.team.allreduce(reduce(add, values))

    def gather(self, values: list[T]) -> list[T]:
        return [value for own in self.team.allgather(values) for value in own]

    def resketch(self) -> None:
        def sketch(shard: Shard) -> Sketch:
            (part,), rows = shard.cache["parts"], shard.cache["rows"]
            return part.sketch(rows.pairs[:, 1].astype(np.float64))

        whole = merged_sketch(self.team, sketch, self.settings.sketch_size)
        bins = Bins.of(whole, self._parts[0].features.n_levels, self.settings.max_bin)
        self.team.spread(lambda part: part.rebin(bins), self._parts)

    def search(self, searches: list[Search]) -> None:
        summed, part = self._kept.get("histograms"), self._parts[0]
        if summed is None or summed.bins is not part.bins:
            n_trees = 1 + len(self._kept["more_rows"])
            summed = self._kept["histograms"] = TeamHistograms(self.team, part, n_trees)
        trees = [cast(RowLayout, search.layout) for search in searches]
        layouts = {layout._place: layout for layout in trees}
        # No member knows how many rows a node has, so their Hessians stand in for that.
        running = {
            layout._place: summed.own[layout._place].search(
                level, rule, layout.rows[0].cells.shape[1], level.nodes["hess"]
            )
            for layout, (_, level, rule) in zip(trees, searches, strict=True)
        }

        def accumulate(blocks: range, room: PageBuffers, requests: Requests) -> None:
            for page, block in self._pages(blocks):
                for place, (ids, out) in requests.items():
                    rows = layouts[place]._routed(page, block, room)
                    page.accumulate(rows.select(page.number, ids, room), out)

        while requests := {k: request for k, s in running.items() if (request := next(s, None))}:
            for batch in summed.batches(requests):
                summed.add_up(self.team, accumulate, batch)
                for place in batch:
                    layouts[place]._pending = None
        self._allreduce_splits([search.level for search in searches])

    def descend(self, level: Level) -> None:
        part, splitting = self._parts[0], level.splitting
        routes = Routes.of(level, splitting, part.bins, part.features)
        self._pending = routes, level.first + splitting, level.n_grown

    def finish_routing(self) -> None:
        rooms = self._kept["histograms"].rooms

        def on_thread(k: int) -> None:
            for i in range(k, len(self.rows), len(rooms)):
                for page, _ in self._pages([i]) if self._pending else ():
                    self._routed(page, i, rooms[k])
                self.rows[i].label()

        self.team.spread(on_thread, range(len(rooms)))
        self._pending = None

    def _pages(self, blocks: Iterable[int]) -> Iterator[tuple[Page, int]]:
        return self._read((page, block) for block in blocks for page in self._parts[block].pages)

    def _routed(self, page: Page, block: int, room: PageBuffers) -> TrainingRows:
        """The block's rows, with those of this page sent down to the newest level."""
        rows = self.rows[block]
        if self._pending:
            routes, parents, first = self._pending
            page.mark_sides(self._parts[0].bins, routes, rows.partition, room.right)
            rows.partition.split(page.number, parents, room.right, first, room)
        return rows


class ColumnLayout(Layout):
    def __init__(self, team: Team, settings: Settings) -> None:
        super().__init__(team, settings)
        self._parts: list[Part] = [part for shard in team.shards for part in shard.cache["parts"]]
        self.rows, self._room = [self.rows_of(team)], PageBuffers()

    @staticmethod
    def rows_of(team: Team) -> TrainingRows:
        """A worker's one set of all the rows. Only block 0 has their margins as its state."""
        first = team.shards[0]
        if "rows" not in first.cache:
            first.cache["rows"] = first.cache["make_rows"]()
        rows: TrainingRows = first.cache["rows"]
        saved = first.state
        if team.rank == 0:
            first.state = rows.adopt(saved)
        restored = saved is not None and saved is not first.state
        if team.size > 1 and team.broadcast(restored):
            for line in rows.margin:
                line[:] = team.broadcast(line)
        return rows

    def total(self, values: list[T]) -> T:
        return values[0]

    def gather(self, values: list[T]) -> list[T]:
        return values

    def resketch(self) -> None:
        weight = self.rows[0].pairs[:, 1].astype(np.float64)

        def place_bins(part: Part) -> None:
            part.rebin(Bins.of(part.sketch(weight), part.features.n_levels, self.settings.max_bin))

        self.team.spread(place_bins, self._parts)

    def search(self, searches: list[Search]) -> None:
        ((_, level, rule),) = searches  # wide histograms leave no room for a second tree
        n_threads = min(self.team.threads, len(self._parts))
        budget = histogram.budget(self.team.shards[0]) // max(len(self._parts), 1)

        def search_parts(k: int) -> Level:
            # Each part starts from the best splits so far, which lets it reject more at once.
            own = replace(level, nodes=level.nodes.copy(), categories={})
            for part in self._parts[k::n_threads]:
                part.search(own, rule, self.rows[0], budget, self._read)
            return own

        for found in self.team.spread(search_parts, range(n_threads)):
            level.adopt(found.nodes, found.categories)
        self._allreduce_splits([level])

    def descend(self, level: Level) -> None:
        (rows,), splitting = self.rows, level.splitting
        chosen = level.nodes["feature"][splitting]
        right = np.zeros(len(rows.node), np.bool_)
        for part in self._parts:
            ids = part.features.ids
            own = splitting[ids.take(ids.searchsorted(chosen), mode="clip") == chosen]
            if len(own):
                part.mark_sides(level, own, rows, right)
        if self.team.size > 1:
            bits = np.packbits(right)
            self.team.allreduce_into(bits)  # no two workers set the same bit
            right = np.unpackbits(bits, count=len(right)).view(np.bool_)
        for page, span in enumerate(rows.partition.pages):
            rows.partition.split(
                page, level.first + splitting, right[span], level.n_grown, self._room
            )
        rows.label()

    def finish_routing(self) -> None:
        """Rows have descended already."""
