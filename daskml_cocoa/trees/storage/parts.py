"""One block's features, stored for split finding: as pages of bins, or as sorted columns."""

from collections.abc import Iterable, Iterator
from typing import Protocol, TypeVar

import numpy as np
from scipy import sparse

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.data.quantiles.sketch import Sketch
from daskml_cocoa.data.quantiles.sorting import absent_value, sort_columns
from daskml_cocoa.trees.growing import exact
from daskml_cocoa.trees.growing.sapling import Sapling
from daskml_cocoa.trees.growing.split import Features
from daskml_cocoa.trees.settings import Settings

from .binning import Bins
from .level_ranks import Ranks
from .pages import Page, absent_cells, make_pages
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
        self,
        X: Matrix,
        features: Features,
        bins: Bins,
        settings: Settings,
        store: Store,
        ranks: Ranks,
    ) -> None:
        self.features, self.on_disk = features, store is not list
        self._settings, self._store, self._ranks = settings, store, ranks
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
        self.pages: Iterable[Page] = self._store(make_pages(X, bins, absent, self._ranks))


class SortedPart:
    """Sorted numeric columns with all their rows, cut anywhere or at the edges of `bins`."""

    def __init__(
        self, X: Matrix, features: Features, weight: Array | None, settings: Settings, store: Store
    ) -> None:
        self.features, self.on_disk = features, store is not list
        self._settings, self._n_rows, self._is_sparse = settings, X.shape[0], sparse.issparse(X)
        self._strips = store(sort_columns(X, settings.missing))
        self._bins = exact.NO_BINS
        self._columns: dict[int, Array] = {}  # by strip: those that this tree might yet split on
        if settings.tree_method != "exact":
            self.rebin(Bins.of(self.sketch(weight), features.n_levels, settings.max_bin))

    def sketch(self, weight: Array | None) -> Sketch:
        return Sketch.of(self._strips, weight, self._n_rows, self._settings.sketch_size)

    def rebin(self, bins: Bins) -> None:
        self._bins = bins

    def search(self, tree: Sapling, rows: TrainingRows, read: Read) -> None:
        """Record the best splits among these features, for the whole of the newest level."""
        level = tree.newest()
        described, nodes = rows.for_scan(level.start), tree.nodes[level]
        for strip in read(self._strips):
            if not self._is_sparse:
                data = described, strip, self.features, tree.allowed
                exact.scan_dense(tree.rule, nodes, *data, np.empty(len(nodes) + 1, exact.RUNNING))
                continue
            columns = (
                self._columns[strip.first] if level.start else np.arange(len(strip.starts) - 1)
            )
            room = np.empty(strip.longest + 2 * len(nodes), exact.ROW)
            problem = tree.rule, nodes, described, strip, self._bins, self.features, tree.allowed
            n_kept = exact.scan(*problem, columns, room)
            self._columns[strip.first] = columns[:n_kept]

    def mark_sides(self, tree: Sapling, rows: TrainingRows, right: Array) -> None:
        """Set `right`, by row, where the newest level's parents split on these features."""
        above = tree.parents()
        splits, features = tree.nodes[above], self.features.ids
        places = features.searchsorted(splits["feature"])
        own = (features.take(places, mode="clip") == splits["feature"]) & (splits["left"] > 0)
        if not own.any():
            return
        column_of, absent_right = np.full(above.stop, -1), np.zeros(above.stop, np.bool_)
        column_of[above][own] = places[own]
        missing = np.isnan(absent_value(self._settings.missing))
        absent_right[above] = own & (
            splits["missing_right"] if missing else splits["threshold"] <= 0
        )
        if self._is_sparse and absent_right.any():
            right[absent_right.take(rows.node)] = True
        columns = np.unique(places[own])
        for strip in self._strips:
            within = (strip.first <= columns) & (columns < strip.first + len(strip.starts) - 1)
            exact.mark_sides(strip, columns[within], column_of, tree.nodes, rows.node, right)


Part = BinnedPart | SortedPart
