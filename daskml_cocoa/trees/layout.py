"""How a team of workers finds and applies one level's splits, by rows or by features.

By rows, each worker fills histograms for its own rows, and the team adds them up. By features,
each worker has every row of some columns, so that only the best splits and one bit a row travel.
Either way every worker ends with the same splits, and so grows the same tree.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from .._typing import Array
from ..runtime import Team
from ..runtime.disk import prefetched
from ..runtime.fold import add, fold
from .binning import Bins
from .histogram import BUDGET_BYTES, Histograms
from .pages import Page, Routes, Selector
from .parts import BinnedPart, Part
from .rows import Rows
from .settings import Settings
from .sketch import Sketch
from .split import Level, Rule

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


class _Lane:
    """What one thread needs to fill histograms."""

    def __init__(self) -> None:
        self.select = Selector()
        self._histograms = np.empty(0, np.int64)

    def histograms_like(self, out: Array) -> Array:
        if self._histograms.size < out.size:
            self._histograms = np.empty(out.size, np.int64)
        return self._histograms[: out.size].reshape(out.shape)


class RowLayout(Layout):
    def __init__(self, team: Team, settings: Settings) -> None:
        super().__init__(team, settings)
        self.rows = [shard.cache["rows"] for shard in team.shards]
        self._parts: list[BinnedPart] = [shard.cache["parts"][0] for shard in team.shards]
        for rows, shard in zip(self.rows, team.shards, strict=True):
            rows.margin = shard.state["margin"]
        cache = team.shards[0].cache  # buffers outlive the call, to keep their pages mapped
        if "lanes" not in cache:
            cache["lanes"] = [_Lane() for _ in range(min(team.threads, len(team.shards)))]
            cache["histograms"] = Histograms(self._parts[0].features, BUDGET_BYTES)
        self._lanes, self._histograms = cache["lanes"], cache["histograms"]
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
        part = self._parts[0]
        self._histograms.search(level, rule, part.bins, self._fill, part.absent)

    def descend(self, level: Level) -> None:
        part = self._parts[0]
        self._pending = Routes.of(level, level.splitting, part.bins, part.features)

    def settle(self) -> None:
        if self._pending is not None:
            self.team.spread(lambda k: sum(1 for _ in self._routed(k)), range(len(self._lanes)))
            self._pending = None

    def _fill(self, histogram_of: Array, out: Array) -> None:
        bins = self._parts[0].bins

        def run_lane(k: int) -> Array:
            lane = self._lanes[k]
            own = lane.histograms_like(out) if k else out
            own.fill(0)
            for page, rows in self._routed(k):
                page.accumulate(bins, lane.select(rows, page.rows, histogram_of, len(own)), own)
            return own

        for other in self.team.spread(run_lane, range(len(self._lanes)))[1:]:
            out += other
        self._pending = None
        self.team.allreduce_into(out)

    def _routed(self, lane: int) -> Iterator[tuple[Page, Rows]]:
        """A lane's pages and their rows, whose nodes are brought up to date."""
        step = len(self._lanes)
        blocks = zip(self._parts[lane::step], self.rows[lane::step], strict=True)
        for page, rows in self._read((page, rows) for part, rows in blocks for page in part.pages):
            if self._pending is not None:
                node = rows.node[page.rows]
                page.route(self._pending, node, node)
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
        def best_in(part: Part) -> Splits:
            own = replace(level, nodes=level.nodes.copy(), categories={})
            part.search(own, rule, self.rows[0], BUDGET_BYTES // len(self._parts), self._read)
            return own.nodes, own.categories

        best_here = reduce(_better, self.team.spread(best_in, self._parts))
        level.nodes[:], level.categories = reduce(_better, self.team.allgather(best_here))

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


Splits = tuple[Array, dict[int, Array]]


def _better(one: Splits, other: Splits) -> Splits:
    """Node by node, the split of higher gain, or else of lower feature number."""
    a, b = one[0], other[0]
    takes_b = (b["gain"] > a["gain"]) | ((b["gain"] == a["gain"]) & (b["feature"] < a["feature"]))
    nodes = a.copy()
    nodes[takes_b] = b[takes_b]
    categories = {position: levels for position, levels in one[1].items() if not takes_b[position]}
    return nodes, categories | {p: levels for p, levels in other[1].items() if takes_b[p]}
