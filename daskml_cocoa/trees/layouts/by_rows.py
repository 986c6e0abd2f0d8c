"""Growing trees on workers that each hold some of the rows."""

from collections.abc import Iterator
from functools import partial, reduce
from itertools import chain, pairwise

import numpy as np

from daskml_cocoa._program import Call, Program
from daskml_cocoa._typing import Array
from daskml_cocoa.data.quantiles.sketch import Sketch
from daskml_cocoa.runtime import Shard, Team
from daskml_cocoa.runtime.collectives.fold import add
from daskml_cocoa.trees.growing import histogram, noise, packing
from daskml_cocoa.trees.growing.cells import PACKED, WIDE
from daskml_cocoa.trees.growing.histogram import as_lines, carve
from daskml_cocoa.trees.growing.sapling import MOST_BUILT
from daskml_cocoa.trees.settings import Settings
from daskml_cocoa.trees.storage.binning import Bins
from daskml_cocoa.trees.storage.pages import Page
from daskml_cocoa.trees.storage.partition import PageBuffers
from daskml_cocoa.trees.storage.parts import BinnedPart
from daskml_cocoa.trees.storage.team_sketch import merged_sketch

from .exchange import Exchange, Sums
from .grower import Grower
from .layout import Layout, T

_SHARED_CELLS = 1 << 15  # in a batch, from which its search repays waking the other threads


class _Buffers:
    """A member's histograms, for each of the trees that grow together.

    Half the budget is for those of its own features, which it keeps. The other half is for sums on
    their way: a copy for each thread, and those being sent and received.

    Attributes
    ----------
    cells : list of int
        Member m has the features of the cells `cells[m]:cells[m + 1]`.
    n_slots, n_built : int
        How many wide histograms a tree may keep, and build at once. All members agree on these.
    """

    def __init__(self, team: Team, part: BinnedPart, n_trees: int) -> None:
        self.bins = bins = part.bins
        middles, n_cells = (bins.offsets[:-1] + bins.offsets[1:]) / 2, len(bins.upper)
        cuts = middles.searchsorted(np.linspace(0, n_cells, team.size + 1))
        first, stop = cuts[team.rank : team.rank + 2]
        self.cells: list[int] = bins.offsets[cuts].tolist()
        widest, half = int(np.diff(self.cells).max()), histogram.budget(team.shards[0]) // 2
        n_threads = min(team.threads, len(team.shards), histogram.capacity(half // 2, n_cells))
        in_transit = (n_cells + 2 * team.size * widest) * (team.size > 1)
        copies = max(team.allgather(n_threads)) * n_cells * (WIDE + PACKED) // WIDE + in_transit
        self.n_slots = histogram.capacity(half // n_trees, widest)
        self.n_built = min(histogram.capacity(half // n_trees, copies), MOST_BUILT)
        absent = None if part.absent is None else part.absent[first:stop] - bins.offsets[first]
        own = part.features.take(slice(first, stop)), bins.between(first, stop), absent
        self.pools = [histogram.Histograms(*own, self.n_slots) for _ in range(n_trees)]
        self.rooms = [PageBuffers() for _ in range(n_threads)]
        self._own, words = len(own[1].upper), WIDE * self.n_built
        self._built = np.empty((n_trees, n_threads * words * n_cells), np.int64)
        self.to_widen = np.empty((n_trees, n_threads, self.n_built, n_cells, PACKED), np.int64)
        self._summed = np.empty((n_trees, words * self._own * (team.size > 1)), np.int64)
        # The threads' moments of each tree, and then the team's.
        self.moments = np.empty((n_trees, n_threads + 1, MOST_BUILT, noise.N_MOMENTS), np.int64)
        if team.size > 1:
            n_rows = n_trees * min(words, MOST_BUILT)
            sent, received = (
                n_trees * words * cells + team.size * n_rows * noise.N_MOMENTS
                for cells in (n_cells, team.size * self._own)
            )
            self.exchange = Exchange(team.size, sent, received, 2 * n_rows)

    def built(self, grower: Grower) -> Array:
        """Each thread's histograms of a batch."""
        count = histogram.batch_size(self.n_built, grower.n_words)
        shape = len(self.rooms), count, len(self.bins.upper), grower.n_words
        return carve(self._built[grower.place], *shape)

    def summed(self, grower: Grower) -> Array:
        """The same for the whole team, but only of this member's features."""
        count = histogram.batch_size(self.n_built, grower.n_words)
        return carve(self._summed[grower.place], 1, count, self._own, grower.n_words)


class RowLayout(Layout):
    """Rows descend during the next pass over the pages, so that a level reads each page once."""

    can_widen = True

    def __init__(self, team: Team, settings: Settings) -> None:
        super().__init__(team, settings)
        self.rows = [shard.cache["rows"] for shard in team.shards]
        self._parts: list[BinnedPart] = [shard.cache["parts"][0] for shard in team.shards]
        for rows, shard in zip(self.rows, team.shards, strict=True):
            shard.state = rows.adopt(shard.state)
        self._in_memory = not any(
            each.on_disk for held in (self.rows, self._parts) for each in held
        )
        self._alone = team.size == 1 and min(team.threads, len(self.rows)) == 1
        self._has_moments = noise.differs_by_node(settings)

    def growers(self) -> list[Grower]:
        """Several outputs' trees share each level's pass and messages, as far as memory allows."""
        if "growers" not in self._kept:
            count = min(self.team.allgather(self._room_for_trees()))
            more = [[rows.for_another_tree() for rows in self.rows] for _ in range(count - 1)]
            self._kept["growers"] = [
                Grower(self.settings, rows, place) for place, rows in enumerate([*more, self.rows])
            ]
        return self._kept["growers"]

    def _room_for_trees(self) -> int:
        settings = self.settings
        if settings.resketches or (self._alone and self._in_memory):  # nothing can be shared
            return 1
        budget = histogram.budget(first := self.team.shards[0])
        n_cells = len(self._parts[0].bins.upper)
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

        self._steps.clear()
        self._kept.pop("buffers", None)
        whole = merged_sketch(self.team, sketch, self.settings.sketch_size)
        bins = Bins.of(whole, self._parts[0].features.n_levels, self.settings.max_bin)
        self.team.spread(lambda part: part.rebin(bins), self._parts)

    def grow(self, growers: list[Grower]) -> None:
        if "buffers" not in self._kept:
            self._kept["buffers"] = _Buffers(self.team, self._parts[0], len(self.growers()))
        self._buffers: _Buffers = self._kept["buffers"]
        if self._alone and self._in_memory:
            self._grow_alone(*growers)
        else:
            while growing := [grower for grower in growers if self._open_level(grower)]:
                self._search_batch(growers)
                self._allreduce_splits([each for each in growing if each.tree.is_searched()])
        key, threads = ("label", len(growers)), range(len(self._buffers.rooms))
        self._on_threads(
            [
                self._step((key, k), partial(self._label, growers, k), self._in_memory)
                for k in threads
            ]
        )

    def _grow_alone(self, grower: Grower) -> None:
        """With no message to wait for, one call repeats a batch's steps until the tree is grown."""
        while True:
            if (key := ("tree", grower.kind)) not in self._steps:
                own = [grower]
                steps = self._plan(own), self._fill(own, 0), self._sum(own), self._search(own, 0)
                program = Program(chain(grower.open_level(), *steps))
                self._steps[key] = partial(program.run, repeat=True)
            self._steps[key]()
            if grower.is_grown:
                return
            self._enlarge(grower)

    def _search_batch(self, growers: list[Grower]) -> None:
        """The next batch of each tree. That of a tree that is grown has no nodes."""
        buffers, kinds = self._buffers, tuple(grower.kind for grower in growers)
        threads = range(len(buffers.rooms))
        self._step(("plan", kinds), partial(self._plan, growers))()
        self._on_threads(
            [
                self._step(("fill", kinds, k), partial(self._fill, growers, k), self._in_memory)
                for k in threads
            ]
        )
        if self.team.size > 1:
            self._step(("write", kinds), lambda: buffers.exchange.write(self._sums(growers)))()
            buffers.exchange.swap(self.team)
        self._step(("sum", kinds), partial(self._sum, growers))()
        steps = [
            self._step(("search", kinds, k), partial(self._search, growers, k)) for k in threads
        ]
        n_built = sum(grower.tree.level["n_built"][0] for grower in growers) if steps[1:] else 0
        if n_built > 1 and n_built * len(buffers.bins.upper) > _SHARED_CELLS * self.team.size:
            self._on_threads(steps)
        else:
            for step in steps:
                step()

    def _plan(self, growers: list[Grower]) -> Iterator[Call]:
        for grower in growers:
            n_slots = self._buffers.n_slots * WIDE // grower.n_words
            most = min(self._buffers.built(grower).shape[1], n_slots)
            yield partial(histogram.plan, grower.tree, n_slots, most)

    def _fill(self, growers: list[Grower], k: int) -> Iterator[Call]:
        """Sum the k-th thread's rows into its histograms."""
        buffers, room = self._buffers, self._buffers.rooms[k]
        outs = []
        for grower in growers:
            built, moments = buffers.built(grower)[k], buffers.moments[grower.place, k]
            first = buffers.to_widen[grower.place, k] if grower.widens else built
            widen = partial(packing.widen, grower.tree.level, np.zeros(1, np.int64), first, built)
            outs.append((grower, first, moments, widen))
            yield partial(histogram.clear, grower.tree.level, as_lines(built))
            if grower.widens:
                yield partial(histogram.clear, grower.tree.level, as_lines(first))
            if self._has_moments:
                yield partial(histogram.clear, grower.tree.level, moments)
        for page, block in self._pages(k):
            for grower, first, moments, widen in outs:
                tree, rows = grower.tree, grower.rows[block]
                chosen = room.selection(rows.n_words)
                yield from self._route(grower, page, block, room)
                yield rows.select(tree, page.number, chosen)
                if grower.widens:
                    yield partial(widen, rows.loads[page.number :])
                yield page.accumulate(tree, chosen, first)
                if self._has_moments:
                    yield rows.sum_moments(tree, page.number, chosen, grower.units, moments)
        for grower, *_, widen in outs:
            if grower.widens:
                yield partial(widen, np.array([packing.FULL]))

    def _sums(self, growers: list[Grower]) -> list[Sums]:
        buffers, sums = self._buffers, []
        for grower in growers:
            spans = [(a * grower.n_words, b * grower.n_words) for a, b in pairwise(buffers.cells)]
            built, summed = as_lines(buffers.built(grower)), as_lines(buffers.summed(grower))
            sums.append(Sums(grower.tree.level, built, spans, summed[0]))
            if self._has_moments:
                moments, whole = buffers.moments[grower.place], [(0, noise.N_MOMENTS)] * len(spans)
                sums.append(Sums(grower.tree.level, moments[:-1], whole, moments[-1]))
        return sums

    def _sum(self, growers: list[Grower]) -> Iterator[Call]:
        """What is left to add up before the threads can share a search."""
        if self.team.size > 1:
            yield from self._buffers.exchange.read(self._sums(growers))
        for grower in growers if self._has_moments else ():
            moments = self._buffers.moments[grower.place]
            yield grower.set_noise(moments[-1:] if self.team.size > 1 else moments[:-1])

    def _search(self, growers: list[Grower], k: int) -> Iterator[Call]:
        buffers = self._buffers
        for grower in growers:
            built = buffers.summed(grower) if self.team.size > 1 else buffers.built(grower)
            share = (k + grower.place) % len(buffers.rooms), len(buffers.rooms)
            yield from buffers.pools[grower.place].search(grower.tree, built, share)

    def _label(self, growers: list[Grower], k: int) -> Iterator[Call]:
        for page, block in self._pages(k):
            for grower in growers:
                yield from self._route(grower, page, block, self._buffers.rooms[k])
                yield grower.rows[block].label(page.number)

    def _pages(self, k: int) -> Iterator[tuple[Page, int]]:
        """The k-th thread's, each with its block."""
        blocks = range(k, len(self._parts), len(self._buffers.rooms))
        return self._read((page, block) for block in blocks for page in self._parts[block].pages)

    def _route(self, grower: Grower, page: Page, block: int, room: PageBuffers) -> Iterator[Call]:
        """Send a page's rows down to the newest level, unless they are there."""
        part, partition = self._parts[block], grower.rows[block].partition
        order = partition.of(page.number)
        yield page.mark_sides(grower.tree, part.features.ids, part.bins, order, room.right)
        yield partition.split(grower.tree, page.number, room.right, room)
