"""Binned rows in pages small enough for the cache, and the two loops that read them.

`mark_sides` finds the child that each row goes to. `accumulate` adds rows' cells to their nodes'
histograms. Between them they take most of a fit's time.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from daskml_cocoa._jit import kernel, prefetch, readonly
from daskml_cocoa._program import Call
from daskml_cocoa._typing import Array, Integer, Matrix
from daskml_cocoa.trees.growing.cells import PACKED, add_to
from daskml_cocoa.trees.growing.sapling import Sapling

from .binning import GROUP, Bins
from .level_ranks import Ranks
from .partition import AHEAD, PageOrder, Selection, page_slices

_SPARSEST_STREAM = 32  # a page is prefetched whole if one row in so many is read


class DensePage(NamedTuple):
    number: int
    codes: Array  # of shape (groups, rows): `GROUP` bytes in each
    groups: Array  # for each: where its features' cells start, their number, and their bytes

    def mark_sides(
        self, tree: Sapling, ids: Array, bins: Bins, rows: PageOrder, right: Array
    ) -> Call:
        """Set `right` for the rows that are to descend by one of these features, `ids`."""
        return partial(_mark_dense, tree, ids, self.codes, bins.place, self.groups, rows, right)

    def accumulate(self, tree: Sapling, chosen: Selection, histograms: Array) -> Call:
        return partial(_accumulate_dense, tree.level, self.codes, self.groups, chosen, histograms)


class SparsePage(NamedTuple):
    """Stored entries only. The rest of a node's sums belongs to each feature's `absent` cell."""

    number: int
    indptr: Array
    cells: Array
    absent: Array

    def mark_sides(
        self, tree: Sapling, ids: Array, bins: Bins, rows: PageOrder, right: Array
    ) -> Call:
        return partial(_mark_sparse, tree, ids, *self[1:], bins.offsets, rows, right)

    def accumulate(self, tree: Sapling, chosen: Selection, histograms: Array) -> Call:
        return partial(_accumulate_sparse, tree.level, self.indptr, self.cells, chosen, histograms)


Page = DensePage | SparsePage
_COUNT, _BYTES = GROUP, GROUP + 1  # the last columns of `DensePage.groups`


def absent_cells(bins: Bins, absent: float) -> Array:
    n_features = len(bins.offsets) - 1
    return bins.cells(np.arange(n_features), np.full(n_features, absent))


def make_pages(X: Matrix, bins: Bins, absent: float, ranks: Ranks) -> Iterator[Page]:
    shared = absent_cells(bins, absent) if sparse.issparse(X) else _describe_groups(bins)
    for number, rows in enumerate(page_slices(X.shape[0])):
        part = X[rows]
        if sparse.issparse(part):
            cells = bins.cells(part.indices, part.data)
            yield SparsePage(number, readonly(part.indptr, np.int64), cells, shared)
        else:
            yield DensePage(number, _ranked(bins.encode_dense(part), bins, ranks), shared)


def _ranked(codes: Array, bins: Bins, ranks: Ranks) -> Array:
    """With the levels' ranks in place of their numbers, which take two bytes."""
    codes = codes.copy() if ranks else codes
    for j, rank in ranks.items():
        group, byte = divmod(int(bins.place[j]), GROUP)
        level = codes[group] >> 8 * byte & 0xFFFF
        with_missing = np.append(rank, len(rank)).astype(np.uint32)
        codes[group] ^= (level ^ with_missing.take(level)) << 8 * byte
    return readonly(codes)


def _describe_groups(bins: Bins) -> Array:
    group, byte = np.divmod(bins.place, GROUP)
    width = 1 + (np.diff(bins.offsets) > 256)
    groups = np.zeros((group.max() + 1, GROUP + 2), np.int64)
    groups[group, byte // width], groups[group, _BYTES] = bins.offsets[:-1], width
    groups[:, _COUNT] = np.bincount(group)
    return readonly(groups)


@kernel
def _column(ids: Array, feature: int) -> int:
    """Where the feature is among the ascending `ids`, or -1."""
    j, span = 0, len(ids)
    while span > 1:
        j += (span >> 1) * (ids[j + (span >> 1)] <= feature)
        span -= span >> 1
    return j if ids[j] == feature else -1


@kernel
def _mark_dense(
    tree: Sapling,
    ids: Array,
    codes: Array,
    place: Array,
    groups: Array,
    page: PageOrder,
    right: Array,
) -> None:
    level, order = tree.level[0], page.order
    for n in range(level.above, level.first * (page.reach[0] < level.stop)):
        node = tree.nodes[n]
        j = _column(ids, node.feature)
        if j < 0 or not node.left:
            continue
        group, byte = place[j] // GROUP, place[j] % GROUP
        shift, mask = np.uint32(8 * byte), np.uint32((1 << 8 * groups[group, _BYTES]) - 1)
        slab, bits, by_set = codes[group], tree.sets[n], np.isnan(node.threshold)
        last_left, missing = node.last_left_bin, node.missing_bin
        for i in range(np.uint64(page.spans[n, 0]), np.uint64(page.spans[n, 1])):
            own = np.int64((slab[order[i]] >> shift) & mask)
            if by_set:
                right[i] = bits[own >> 3] >> (own & 7) & 1
            else:
                right[i] = (own > last_left) & (own != missing)


@kernel
def _mark_sparse(
    tree: Sapling,
    ids: Array,
    indptr: Array,
    cells: Array,
    absent: Array,
    offsets: Array,
    page: PageOrder,
    right: Array,
) -> None:
    level = tree.level[0]
    for n in range(level.above, level.first * (page.reach[0] < level.stop)):
        node = tree.nodes[n]
        j = _column(ids, node.feature)
        if j < 0 or not node.left:
            continue
        for i in range(page.spans[n, 0], page.spans[n, 1]):
            row = page.order[i]
            e, span = indptr[row], indptr[row + 1] - indptr[row]
            while span > 1:
                half = span // 2
                e += half * (cells[e + half - 1] < offsets[j])
                span -= half
            cell = cells[e] if span and offsets[j] <= cells[e] < offsets[j + 1] else absent[j]
            own = cell - offsets[j]
            if np.isnan(node.threshold):
                right[i] = tree.sets[n, own >> 3] >> (own & 7) & 1
            else:
                right[i] = (own > node.last_left_bin) & (own != node.missing_bin)


@kernel
def _words(cells: Array, i: Integer) -> tuple[Integer, ...]:
    if cells.ndim == PACKED:
        return (cells[i],)
    return cells[i, 0], cells[i, 1]


@kernel
def _accumulate_dense(
    levels: Array, codes: Array, groups: Array, chosen: Selection, out: Array
) -> None:
    """A group at a time, so that one node's histograms of it fit the L1 cache.

    A node's rows are too scattered for the processor to foresee, so the next group is prefetched
    in order meanwhile. Without that, deep levels wait for memory half of the time.
    """
    (rows, cells, bounds), n_built = chosen, levels[0].n_built
    height, n_chosen = codes.shape[1], np.int64(bounds[n_built]) + 1
    stride = (height << 8) // n_chosen * (height < _SPARSEST_STREAM * n_chosen)
    for group in range(len(codes)):
        slab, count, wide = codes[group], groups[group, _COUNT], groups[group, _BYTES] > 1
        step = np.uint64(stride * (group + 1 < len(codes)))
        for k in range(n_built):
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
    levels: Array, indptr: Array, targets: Array, chosen: Selection, out: Array
) -> None:
    rows, cells, bounds = chosen
    for k in range(levels[0].n_built):
        for i in range(bounds[k], bounds[k + 1]):
            prefetch(targets, indptr[min(rows[i + np.uint64(AHEAD)], len(indptr) - 1)])
            words = _words(cells, i)
            for e in range(np.uint64(indptr[rows[i]]), np.uint64(indptr[rows[i] + 1])):
                add_to(out, k * out.shape[1], targets[e], words)
