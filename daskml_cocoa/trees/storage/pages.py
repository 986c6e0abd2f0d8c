"""Binned rows in pages small enough for the cache, and the two loops that read them.

`mark_sides` finds the child that each row goes to. `accumulate` adds rows' cells to their nodes'
histograms. Between them they take most of a fit's time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from daskml_cocoa._jit import kernel, prefetch, readonly
from daskml_cocoa._typing import Array, Integer, Matrix
from daskml_cocoa.trees.growing.cells import PACKED, add_to
from daskml_cocoa.trees.growing.split import Features, Level

from .binning import GROUP, Bins
from .partition import AHEAD, NodePartition, Selection, page_slices

_SPARSEST_STREAM = 32  # a page is prefetched whole if one row in so many is read


class Routes(NamedTuple):
    """A row of node `ids[k]` with bin b of `columns[k]` goes right if `table[starts[k] + b]`."""

    ids: Array
    columns: Array
    starts: Array
    table: Array

    @classmethod
    def of(cls, level: Level, positions: Array, bins: Bins, features: Features) -> "Routes":
        """The splits of `level.nodes[positions]`."""
        # Nodes that read the same group follow one another, while it is in the cache.
        positions = positions[level.nodes["feature"][positions].argsort()]
        columns = features.ids.searchsorted(level.nodes["feature"][positions])
        starts = np.empty(len(positions), np.int64)
        table = _numeric_routes(level.nodes, positions, columns, bins.offsets, bins.upper, starts)
        if level.categories:
            for position, start in zip(positions.tolist(), starts.tolist(), strict=True):
                if position in level.categories:
                    table[start:][level.categories[position]] = True
        return cls(level.first + positions, columns, starts, table)


class DensePage(NamedTuple):
    number: int
    codes: Array  # of shape (groups, rows): `GROUP` bytes in each
    groups: Array  # for each: where its features' cells start, their number, and their bytes

    def mark_sides(
        self, bins: Bins, routes: Routes, partition: NodePartition, right: Array
    ) -> None:
        own = partition.of(self.number)
        _mark_dense(self.codes, bins.place, self.groups, *routes, *own, right)

    def accumulate(self, selection: Selection, histograms: Array) -> None:
        _accumulate_dense(self.codes, self.groups, *selection, histograms)


class SparsePage(NamedTuple):
    """Stored entries only. The rest of a node's sums belongs to each feature's `absent` cell."""

    number: int
    indptr: Array
    cells: Array
    absent: Array

    def mark_sides(
        self, bins: Bins, routes: Routes, partition: NodePartition, right: Array
    ) -> None:
        own = partition.of(self.number)
        _mark_sparse(self.indptr, self.cells, bins.offsets, self.absent, routes, *own, right)

    def accumulate(self, selection: Selection, histograms: Array) -> None:
        _accumulate_sparse(self.indptr, self.cells, *selection, histograms)


Page = DensePage | SparsePage
_COUNT, _BYTES = GROUP, GROUP + 1  # the last columns of `DensePage.groups`


def absent_cells(bins: Bins, absent: float) -> Array:
    n_features = len(bins.offsets) - 1
    return bins.cells(np.arange(n_features), np.full(n_features, absent))


def make_pages(X: Matrix, bins: Bins, absent: float) -> Iterator[Page]:
    shared = absent_cells(bins, absent) if sparse.issparse(X) else _describe_groups(bins)
    for number, rows in enumerate(page_slices(X.shape[0])):
        part = X[rows]
        if sparse.issparse(part):
            cells = bins.cells(part.indices, part.data)
            yield SparsePage(number, readonly(part.indptr, np.int64), cells, shared)
        else:
            yield DensePage(number, bins.encode_dense(part), shared)


def _describe_groups(bins: Bins) -> Array:
    group, byte = np.divmod(bins.place, GROUP)
    width = 1 + (np.diff(bins.offsets) > 256)
    groups = np.zeros((group.max() + 1, GROUP + 2), np.int64)
    groups[group, byte // width], groups[group, _BYTES] = bins.offsets[:-1], width
    groups[:, _COUNT] = np.bincount(group)
    return readonly(groups)


@kernel
def _numeric_routes(
    nodes: Array, positions: Array, columns: Array, offsets: Array, uppers: Array, starts: Array
) -> Array:
    size = 0
    for k in range(len(positions)):
        starts[k] = size
        size += offsets[columns[k] + 1] - offsets[columns[k]]
    table = np.empty(size, np.bool_)
    for k in range(len(positions)):
        threshold, missing = nodes[positions[k]].threshold, nodes[positions[k]].missing_right != 0
        upper = uppers[offsets[columns[k]] : offsets[columns[k] + 1]]
        own = table[starts[k] :]
        for b in range(len(upper)):
            own[b] = missing if np.isnan(upper[b]) else upper[b] > threshold
    return table


@kernel
def _mark_dense(
    codes: Array,
    place: Array,
    groups: Array,
    ids: Array,
    columns: Array,
    starts: Array,
    table: Array,
    order: Array,
    spans: Array,
    right: Array,
) -> None:
    for k in range(len(ids)):
        group, byte = place[columns[k]] // GROUP, place[columns[k]] % GROUP
        slab, sides = codes[group], table[starts[k] :]
        shift, mask = np.uint32(8 * byte), np.uint32((1 << 8 * groups[group, _BYTES]) - 1)
        for i in range(np.uint64(spans[ids[k], 0]), np.uint64(spans[ids[k], 1])):
            row = order[i]
            right[row] = sides[(slab[row] >> shift) & mask]


@kernel
def _mark_sparse(
    indptr: Array,
    cells: Array,
    offsets: Array,
    absent: Array,
    routes: Routes,
    order: Array,
    spans: Array,
    right: Array,
) -> None:
    for k in range(len(routes.ids)):
        j, n = routes.columns[k], routes.ids[k]
        for row in order[spans[n, 0] : spans[n, 1]]:
            e, span = indptr[row], indptr[row + 1] - indptr[row]
            while span > 1:
                half = span // 2
                e += half * (cells[e + half - 1] < offsets[j])
                span -= half
            cell = cells[e] if span and offsets[j] <= cells[e] < offsets[j + 1] else absent[j]
            right[row] = routes.table[routes.starts[k] + cell - offsets[j]]


@kernel
def _words(cells: Array, i: Integer) -> tuple[Integer, ...]:
    if cells.ndim == PACKED:
        return (cells[i],)
    return cells[i, 0], cells[i, 1]


@kernel
def _accumulate_dense(
    codes: Array, groups: Array, rows: Array, cells: Array, bounds: Array, out: Array
) -> None:
    """A group at a time, so that one node's histograms of it fit the L1 cache.

    A node's rows are too scattered for the processor to foresee, so the next group is prefetched
    in order meanwhile. Without that, deep levels wait for memory half of the time.
    """
    height, n_chosen = codes.shape[1], np.int64(bounds[-1]) + 1
    stride = (height << 8) // n_chosen * (height < _SPARSEST_STREAM * n_chosen)
    for group in range(len(codes)):
        slab, count, wide = codes[group], groups[group, _COUNT], groups[group, _BYTES] > 1
        step = np.uint64(stride * (group + 1 < len(codes)))
        for k in range(len(out)):
            at = k * out.shape[1]
            first, second = at + groups[group, 0], at + groups[group, 1]
            third, fourth = at + groups[group, 2], at + groups[group, 3]
            if count == GROUP:
                for i in range(bounds[k], bounds[k + 1]):
                    code, words = _fetch(slab, rows, i, step), _words(cells, i)
                    add_to(out, first, code & 255, words)
                    add_to(out, second, code >> 8 & 255, words)
                    add_to(out, third, code >> 16 & 255, words)
                    add_to(out, fourth, code >> 24, words)
                continue
            bits = 16 if wide else 8
            mask = (1 << bits) - 1
            for i in range(bounds[k], bounds[k + 1]):
                code, words = _fetch(slab, rows, i, step), _words(cells, i)
                add_to(out, first, code & mask, words)
                if count > 1:
                    add_to(out, second, code >> bits & mask, words)
                if count > 2:
                    add_to(out, third, code >> 16, words)


@kernel(inline="always")
def _fetch(slab: Array, rows: Array, i: Integer, step: np.uint64) -> np.int64:
    """The codes of the i-th row. `step` is the stream's advance for each, in 256ths of a row."""
    prefetch(slab, rows[i + np.uint64(AHEAD)])
    prefetch(slab, np.uint64(len(slab)) + (i * step >> np.uint64(8)))
    return np.int64(slab[rows[i]])


@kernel
def _accumulate_sparse(
    indptr: Array, targets: Array, rows: Array, cells: Array, bounds: Array, out: Array
) -> None:
    for k in range(len(out)):
        for i in range(bounds[k], bounds[k + 1]):
            prefetch(targets, indptr[min(rows[i + np.uint64(AHEAD)], len(indptr) - 1)])
            words = _words(cells, i)
            for e in range(np.uint64(indptr[rows[i]]), np.uint64(indptr[rows[i] + 1])):
                add_to(out, k * out.shape[1], targets[e], words)
