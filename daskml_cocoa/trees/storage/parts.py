"""One block's features, stored for split finding: as pages of bins, or as sorted columns."""

from collections.abc import Iterable, Iterator
from typing import Protocol, TypeVar

import numpy as np
from scipy import sparse

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.data.quantiles.sketch import Sketch
from daskml_cocoa.data.quantiles.sorting import absent_value, sort_columns
from daskml_cocoa.trees.growing import exact
from daskml_cocoa.trees.growing.histogram import Histograms
from daskml_cocoa.trees.growing.split import Features, Level, SplitRule
from daskml_cocoa.trees.settings import Settings

from .binning import Bins
from .pages import Page, Routes, absent_cells, make_pages
from .partition import PageBuffers
from .rows import TrainingRows

T = TypeVar("T")


class Store(Protocol):
    """Keeps items for repeated reading: `list`, or something that writes them to disk."""

    def __call__(self, items: Iterable[T], /) -> Iterable[T]: ...


class Read(Protocol):
    """Goes through stored items: `iter`, or something that reads ahead from disk."""

    def __call__(self, items: Iterable[T], /) -> Iterator[T]: ...


def sketch_matrix(X: Matrix, weight: Array | None, missing: float, size: int) -> Sketch:
    strips = sort_columns(X, missing, rows=weight is not None)
    return Sketch.of(strips, weight, X.shape[0], size)


class BinnedPart:
    """Pages of bins. In the row layout, the parts of all blocks fill the same histograms."""

    def __init__(
        self, X: Matrix, features: Features, bins: Bins, settings: Settings, store: Store
    ) -> None:
        self.features, self.on_disk = features, store is not list
        self._settings, self._store = settings, store
        if settings.resketches:
            self._source = store([X])
            self._strips = store(sort_columns(X, settings.missing))
        self._encode(X, bins)

    def sketch(self, weight: Array) -> Sketch:
        return Sketch.of(self._strips, weight, len(weight), self._settings.sketch_size)

    def rebin(self, bins: Bins) -> None:
        (X,) = self._source
        self._encode(X, bins)

    def _encode(self, X: Matrix, bins: Bins) -> None:
        absent = absent_value(self._settings.missing)
        self.bins = bins = bins.readonly()
        self.absent = absent_cells(bins, absent) if sparse.issparse(X) else None
        self._histograms: Histograms | None = None
        self.pages: Iterable[Page] = self._store(make_pages(X, bins, absent))

    def search(
        self, level: Level, rule: SplitRule, rows: TrainingRows, budget: int, read: Read
    ) -> None:
        """Record the best splits among these features, of which this part has every row."""
        if self._histograms is None:
            self._histograms = Histograms(self.features, self.bins, self.absent, budget)
            self._room = PageBuffers()

        sizes = rows.partition.sizes(slice(level.first, level.n_grown))
        for ids, out in self._histograms.search(level, rule, rows.cells.shape[1], sizes):
            out.fill(0)
            for page in read(self.pages):
                page.accumulate(rows.select(page.number, ids, self._room), out)

    def mark_sides(self, level: Level, positions: Array, rows: TrainingRows, right: Array) -> None:
        """Set `right` for the rows of these nodes."""
        routes, partition = Routes.of(level, positions, self.bins, self.features), rows.partition
        for page in self.pages:
            page.mark_sides(self.bins, routes, partition, right[partition.pages[page.number]])


class SortedPart:
    """Sorted numeric columns with all their rows, cut anywhere or at the edges of `bins`."""

    def __init__(
        self, X: Matrix, features: Features, weight: Array | None, settings: Settings, store: Store
    ) -> None:
        self.features, self.on_disk = features, store is not list
        self._settings, self._n_rows = settings, X.shape[0]
        self._strips = store(sort_columns(X, settings.missing))
        self._bins = exact.NO_BINS
        self._columns: dict[int, Array] = {}  # by strip: those that this tree might yet split on
        if settings.tree_method != "exact":
            self.rebin(Bins.of(self.sketch(weight), features.n_levels, settings.max_bin))

    def sketch(self, weight: Array | None) -> Sketch:
        return Sketch.of(self._strips, weight, self._n_rows, self._settings.sketch_size)

    def rebin(self, bins: Bins) -> None:
        self._bins = bins

    def search(
        self, level: Level, rule: SplitRule, rows: TrainingRows, budget: int, read: Read
    ) -> None:
        described, allowed = rows.for_scan(level), level.allows(self.features)
        for strip in read(self._strips):
            columns = (
                self._columns[strip.first] if level.first else np.arange(len(strip.starts) - 1)
            )
            room = np.empty(strip.longest + 2 * len(level.nodes), exact.ROW)
            data = described, strip, self._bins, self.features, allowed
            n_kept = exact.scan(rule, level.nodes, *data, columns, room)
            self._columns[strip.first] = columns[:n_kept]

    def mark_sides(self, level: Level, positions: Array, rows: TrainingRows, right: Array) -> None:
        splits, ids = level.nodes[positions], level.first + positions
        column_of = np.full(level.n_grown, -1)
        column_of[ids] = self.features.ids.searchsorted(splits["feature"])
        absent_right = np.zeros(level.n_grown, np.bool_)
        missing = np.isnan(absent_value(self._settings.missing))
        absent_right[ids] = splits["missing_right"] if missing else splits["threshold"] <= 0
        if absent_right.any():
            right |= absent_right.take(rows.node)
        columns = np.unique(column_of[ids])
        for strip in self._strips:
            own = columns[
                (strip.first <= columns) & (columns < strip.first + len(strip.starts) - 1)
            ]
            exact.mark_sides(strip, own, column_of, level.nodes, level.first, rows.node, right)


Part = BinnedPart | SortedPart
