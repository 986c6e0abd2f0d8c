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
from itertools import pairwise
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
from daskml_cocoa.trees.storage.rows import Rows
from daskml_cocoa.trees.storage.sketch import Sketch

from .histogram import BUDGET_BYTES, Histograms, capacity
from .split import NODE, Level, Rule

T = TypeVar("T")


class Layout(ABC):
    """One worker's share of the training data, for the length of one call."""

    rows: list[Rows]

    def __init__(self, team: Team, settings: Settings) -> None:
        self.team, self.settings = team, settings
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
    def search(self, level: Level, rule: Rule) -> None:
        """Record each node's best split."""

    @abstractmethod
    def descend(self, level: Level) -> None:
        """Send the rows of the nodes that have children down to them, now or by `settle`."""

    @abstractmethod
    def settle(self) -> None:
        """Bring every row's `node` up to date."""

    def _agree(self, level: Level) -> None:
        """Give each node the best of the splits that the members found among their features."""
        found = self.team.allgather((bytearray(level.nodes), level.categories))
        for rank, (nodes, categories) in enumerate(found):
            if rank != self.team.rank:
                level.adopt(np.frombuffer(nodes, NODE), categories)


class _Buffer:
    """Room for histograms that is reused, because fresh pages cost more than filling them."""

    def __init__(self) -> None:
        self._cells = np.empty((0, 2), np.int64)

    def of_size(self, n_cells: int) -> Array:
        if len(self._cells) < n_cells:
            self._cells = np.empty((n_cells, 2), np.int64)
        return self._cells[:n_cells]


class _Share:
    """The features that one member of a team searches, given everyone's histograms of them."""

    def __init__(self, team: Team, part: BinnedPart) -> None:
        offsets = part.bins.offsets
        middles = (offsets[:-1] + offsets[1:]) / 2
        cuts = middles.searchsorted(np.linspace(0, offsets[-1], team.size + 1))
        first, stop = cuts[team.rank : team.rank + 2]
        self.bins, self._outbox = part.bins, _Buffer()
        self._cells: list[int] = offsets[cuts].tolist()
        self.histograms = Histograms(
            part.features.take(slice(first, stop)),
            part.bins.between(first, stop),
            None if part.absent is None else part.absent[first:stop] - offsets[first],
            capacity(BUDGET_BYTES, part.bins),
        )

    def collect(self, team: Team, local: Array, out: Array) -> None:
        """Set `out` to this member's cells of the sum of every member's `local` histograms."""
        count, pieces = len(local), []
        outbox = self._outbox.of_size(count * local.shape[1])
        for rank, (first, stop) in enumerate(pairwise(self._cells)):
            piece = outbox[count * first : count * stop].reshape(count, stop - first, 2)
            pieces.append(out if rank == team.rank else piece)
            pieces[-1][:] = local[:, first:stop]
        team.reduce_scatter(pieces)


class RowLayout(Layout):
    def __init__(self, team: Team, settings: Settings) -> None:
        super().__init__(team, settings)
        self.rows = [shard.cache["rows"] for shard in team.shards]
        self._parts: list[BinnedPart] = [shard.cache["parts"][0] for shard in team.shards]
        for rows, shard in zip(self.rows, team.shards, strict=True):
            rows.margin = shard.state["margin"]
        self._kept = team.shards[0].cache  # buffers outlive the call, to keep their pages mapped
        if "lanes" not in self._kept:
            n_lanes = min(team.threads, len(team.shards))
            self._kept["lanes"] = [(Selector(), _Buffer()) for _ in range(n_lanes)]
        self._lanes = self._kept["lanes"]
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

    def search(self, level: Level, rule: Rule) -> None:
        share = self._kept.get("share")
        if share is None or share.bins is not self._parts[0].bins:
            share = self._kept["share"] = _Share(self.team, self._parts[0])
        share.histograms.search(level, rule, partial(self._fill, share))
        self._agree(level)

    def descend(self, level: Level) -> None:
        part = self._parts[0]
        self._pending = Routes.of(level, level.splitting, part.bins, part.features)

    def settle(self) -> None:
        if self._pending is not None:
            self.team.spread(lambda k: sum(1 for _ in self._routed(k)), range(len(self._lanes)))
            self._pending = None

    def _fill(self, share: _Share, histogram_of: Array, out: Array) -> None:
        bins, count, alone = share.bins, len(out), self.team.size == 1

        def run_lane(k: int) -> Array:
            select, buffer = self._lanes[k]
            own = out if alone and not k else buffer.of_size(count * len(bins.upper))
            own = own.reshape(count, -1, 2)
            own.fill(0)
            for page, rows in self._routed(k):
                page.accumulate(bins, select(rows, page.rows, histogram_of, count), own)
            return own

        local, *others = self.team.spread(run_lane, range(len(self._lanes)))
        self._pending = None
        for other in others:
            local += other
        if not alone:
            share.collect(self.team, local, out)

    def _routed(self, lane: int) -> Iterator[tuple[Page, Rows]]:
        """A lane's pages and their rows, whose nodes are brought up to date."""
        step = len(self._lanes)
        blocks = zip(self._parts[lane::step], self.rows[lane::step], strict=True)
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
        self.rows[0].margin = first.state["margin"]
        for shard in team.shards:
            shard.state["margin"] = first.state["margin"]

    def total(self, values: list[T]) -> T:
        return values[0]

    def gather(self, values: list[T]) -> list[T]:
        return values

    def resketch(self) -> None:
        weight = self.rows[0].pairs[:, 1].astype(np.float64)

        def place_bins(part: Part) -> None:
            part.rebin(Bins.of(part.sketch(weight), part.features.n_levels, self.settings.max_bin))

        self.team.spread(place_bins, self._parts)

    def search(self, level: Level, rule: Rule) -> None:
        n_lanes = min(self.team.threads, len(self._parts))

        def run_lane(k: int) -> Level:
            # Each part starts from the best splits so far, which lets it reject more at once.
            own = replace(level, nodes=level.nodes.copy(), categories={})
            for part in self._parts[k::n_lanes]:
                part.search(own, rule, self.rows[0], BUDGET_BYTES // len(self._parts), self._read)
            return own

        for found in self.team.spread(run_lane, range(n_lanes)):
            level.adopt(found.nodes, found.categories)
        self._agree(level)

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

    def settle(self) -> None:
        """Rows have descended already."""
