"""Growing trees on workers that each hold every row of some features."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from daskml_cocoa._program import Call
from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import Team
from daskml_cocoa.trees.growing import histogram, noise
from daskml_cocoa.trees.growing.cells import WIDE
from daskml_cocoa.trees.growing.histogram import Histograms, as_lines, carve
from daskml_cocoa.trees.growing.sapling import MOST_BUILT, Sapling
from daskml_cocoa.trees.growing.split import adopt
from daskml_cocoa.trees.settings import Settings
from daskml_cocoa.trees.storage.binning import Bins
from daskml_cocoa.trees.storage.partition import PageBuffers
from daskml_cocoa.trees.storage.parts import BinnedPart, Part, SortedPart
from daskml_cocoa.trees.storage.rows import TrainingRows

from .grower import Grower
from .layout import Layout, T


class _Pools(NamedTuple):
    """The histograms of the binned parts, which all have the same slots."""

    n_slots: int  # for wide ones
    of_parts: list[Histograms]
    built: Array  # for each thread, room to build a batch of one part's
    rooms: list[PageBuffers]
    right: Array  # the side of each row, in the order of the partition


class ColumnLayout(Layout):
    def __init__(self, team: Team, settings: Settings) -> None:
        super().__init__(team, settings)
        self._parts: list[Part] = [part for shard in team.shards for part in shard.cache["parts"]]
        self._binned = [part for part in self._parts if isinstance(part, BinnedPart)]
        self._sorted = [part for part in self._parts if isinstance(part, SortedPart)]
        self.rows = [self.rows_of(team)]
        self._in_memory = not any(part.on_disk for part in self._binned)
        self._threads = range(max(min(team.threads, len(self._parts)), 1))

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

        self._steps.clear()
        self._kept.pop("pools", None)
        self.team.spread(place_bins, self._parts)

    def growers(self) -> list[Grower]:
        """Wide histograms leave no room for a second tree."""
        if "growers" not in self._kept:
            self._kept["growers"] = [Grower(self.settings, self.rows)]
        return self._kept["growers"]

    def grow(self, growers: list[Grower]) -> None:
        (grower,) = growers
        if "pools" not in self._kept:
            self._kept["pools"] = self._allocate()
        self._pools: _Pools = self._kept["pools"]
        while self._open_level(grower):
            self._descend(grower.tree)
            self._search(grower)
            self._allreduce_splits(growers)
        self._descend(grower.tree, label=True)

    def _allocate(self) -> _Pools:
        sizes, n_threads = [len(part.bins.upper) for part in self._binned], len(self._threads)
        widest, budget = max(sizes, default=0), histogram.budget(self.team.shards[0])
        n_slots = histogram.capacity(budget, sum(sizes) + n_threads * widest + 1)
        return _Pools(
            n_slots,
            [Histograms(part.features, part.bins, part.absent, n_slots) for part in self._binned],
            np.empty((n_threads, WIDE * min(n_slots, MOST_BUILT) * widest), np.int64),
            [PageBuffers() for _ in self._threads],
            np.empty(len(self.rows[0].node), np.bool_),
        )

    def _descend(self, tree: Sapling, label: bool = False) -> None:
        """Send the rows down to the newest level."""
        (rows,), right, level = self.rows, self._pools.right, tree.newest()
        if 0 < level.start < level.stop:
            right.fill(False)
            if self._sorted:
                by_row = np.zeros(len(right), np.bool_)
                self.team.spread(lambda part: part.mark_sides(tree, rows, by_row), self._sorted)
                for page, span in enumerate(rows.partition.pages):
                    by_row[span].take(rows.partition.of(page).order, out=right[span], mode="clip")
            self._step("mark", partial(self._mark, tree), self._in_memory)()
            if self.team.size > 1:
                bits = np.packbits(right)
                self.team.allreduce_into(bits)  # no two workers set the same bit
                right[:] = np.unpackbits(bits, count=len(right))
        label |= bool(self._sorted)
        self._step(("split", label), partial(self._split, tree, label))()
        tree.nodes["size"][level] = rows.partition.sizes(level)

    def _mark(self, tree: Sapling) -> Iterator[Call]:
        partition = self.rows[0].partition
        for part in self._binned:
            for page in part.pages:
                own = partition.of(page.number), self._pools.right[partition.pages[page.number]]
                yield page.mark_sides(tree, part.features.ids, part.bins, *own)

    def _split(self, tree: Sapling, label: bool) -> Iterator[Call]:
        (rows,), pools = self.rows, self._pools
        for page, span in enumerate(rows.partition.pages):
            yield rows.partition.split(tree, page, pools.right[span], pools.rooms[0])
            if label:
                yield rows.label(page)

    def _search(self, grower: Grower) -> None:
        tree, level, n_words = grower.tree, grower.tree.newest(), grower.n_words
        trees = self._copies(tree)
        while not tree.is_searched():
            self._step(("plan", n_words), partial(self._plan, grower))()
            for own in trees[1:]:
                own.nodes[level], own.sets[level] = tree.nodes[level], tree.sets[level]
            is_last = tree.is_searched()

            def on_thread(k: int, is_last: bool = is_last) -> None:
                calls = partial(self._search_bins, trees[k], n_words, k)
                self._step(("search", n_words, k), calls, self._in_memory)()
                # The parts come in turn, so the best splits so far let each reject more at once.
                for part in self._sorted[k :: len(trees)] if is_last else ():
                    part.search(trees[k], self.rows[0], self._read)

            self.team.spread(on_thread, self._threads)
            for own in trees[1:]:
                adopt(tree.nodes[level], tree.sets[level], own.nodes[level], own.sets[level])

    def _copies(self, tree: Sapling) -> list[Sapling]:
        """One for each thread to record its best splits in, of which the first is the tree."""
        if self._kept.get("copies", [None])[0] is not tree:
            more = (
                tree._replace(nodes=np.empty_like(tree.nodes), sets=np.empty_like(tree.sets))
                for _ in self._threads[1:]
            )
            self._kept["copies"] = [tree, *more]
        return self._kept["copies"]

    def _plan(self, grower: Grower) -> Iterator[Call]:
        (rows,), tree, pools = self.rows, grower.tree, self._pools
        most = histogram.batch_size(pools.n_slots, grower.n_words)
        yield partial(histogram.plan, tree, pools.n_slots * WIDE // grower.n_words, most)
        if noise.differs_by_node(self.settings):
            moments = np.empty((1, most, noise.N_MOMENTS), np.int64)
            chosen = pools.rooms[0].selection(grower.n_words)
            yield partial(histogram.clear, tree.level, moments[0])
            for page in range(len(rows.partition.pages)):
                yield rows.select(tree, page, chosen)
                yield rows.sum_moments(tree, page, chosen, grower.units, moments[0])
            yield grower.set_noise(moments)

    def _search_bins(self, tree: Sapling, n_words: int, k: int) -> Iterator[Call]:
        (rows,), pools, selected = self.rows, self._pools, None
        chosen, most = (
            pools.rooms[k].selection(n_words),
            histogram.batch_size(pools.n_slots, n_words),
        )
        for part, pool in [*zip(self._binned, pools.of_parts, strict=True)][
            k :: len(self._threads)
        ]:
            built = carve(pools.built[k], 1, most, len(part.bins.upper), n_words)
            yield partial(histogram.clear, tree.level, as_lines(built[0]))
            for page in self._read(part.pages):
                if page.number != selected:
                    yield rows.select(tree, selected := page.number, chosen)
                yield page.accumulate(tree, chosen, built[0])
            yield from pool.search(tree, built, (0, 1))
