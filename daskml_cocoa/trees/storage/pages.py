"""Binned rows in pages small enough for the cache, and the two loops that read them.

`route` moves each row from its node to a child. `accumulate` adds rows' gradient pairs to their
nodes' histograms. Between them they take most of a fit's time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from daskml_cocoa._jit import kernel, prefetch, readonly
from daskml_cocoa._typing import Array, Integer, Matrix
from daskml_cocoa.trees._lowlevel import add_pair
from daskml_cocoa.trees.growing.split import Features, Level

from .binning import GROUP, Bins
from .rows import TrainingRows

PAGE_ROWS = 1 << 16
_AHEAD = 48  # rows between a prefetch and its use


class Routes(NamedTuple):
    """A row of node n with bin b of `column[n]` goes to `child[n] + table[start[n] + b]`."""

    child: Array
    column: Array
    start: Array
    table: Array

    @classmethod
    def of(cls, level: Level, positions: Array, bins: Bins, features: Features) -> "Routes":
        """The splits of `level.nodes[positions]`. Rows of every other node stay where they are."""
        nodes = level.nodes[positions]
        columns = features.ids.searchsorted(nodes["feature"])
        routes = _numeric_routes(level.n_grown, level.first + positions, nodes, columns, bins)
        for position in level.categories.keys() & positions.tolist() if level.categories else ():
            start = routes.start[level.first + position]
            routes.table[start + level.categories[position]] = 1
        return routes


class Selection(NamedTuple):
    """Rows in order of their histograms: histogram k has `rows[bounds[k] : bounds[k + 1]]`."""

    rows: Array
    pairs: Array
    bounds: Array


class Selector:
    """One thread's buffers for selections. Fresh ones would cost more in page faults than use."""

    def __init__(self) -> None:
        self._live = np.empty(PAGE_ROWS + 1, np.uint32)
        self._rows = np.empty(PAGE_ROWS + _AHEAD, np.uint32)
        self._pairs = np.empty((PAGE_ROWS, 2), np.int64)

    def __call__(
        self, rows: TrainingRows, page: slice, histogram_of: Array, count: int
    ) -> Selection:
        """A page's rows that count, of the nodes whose `histogram_of` is below `count`."""
        selection = Selection(self._rows, self._pairs, np.zeros(count + 1, np.int64))
        node, pairs = rows.node[page], rows.pairs[page]
        _select(node, pairs, rows.some_excluded, histogram_of, self._live, selection)
        return selection


class DensePage(NamedTuple):
    rows: slice
    codes: Array

    def route(self, bins: Bins, routes: Routes, node: Array, out: Array) -> None:
        _route_dense(self.codes, bins, routes, node, out)

    def accumulate(self, bins: Bins, selection: Selection, histograms: Array) -> None:
        _accumulate_dense(self.codes, bins, selection, histograms)


class SparsePage(NamedTuple):
    """Stored entries only. The rest of a node's sums belongs to each feature's `absent` cell."""

    rows: slice
    indptr: Array
    cells: Array
    absent: Array

    def route(self, bins: Bins, routes: Routes, node: Array, out: Array) -> None:
        _route_sparse(self.indptr, self.cells, bins.offsets, self.absent, routes, node, out)

    def accumulate(self, bins: Bins, selection: Selection, histograms: Array) -> None:
        _accumulate_sparse(self.indptr, self.cells, selection, histograms)


Page = DensePage | SparsePage


def absent_cells(bins: Bins, absent: float) -> Array:
    n_features = len(bins.offsets) - 1
    return bins.cells(np.arange(n_features), np.full(n_features, absent))


def make_pages(X: Matrix, bins: Bins, absent: float) -> Iterator[Page]:
    size = -(-X.shape[0] // -(-X.shape[0] // PAGE_ROWS))
    implied = absent_cells(bins, absent) if sparse.issparse(X) else None
    for first in range(0, X.shape[0], size):
        rows = slice(first, min(first + size, X.shape[0]))
        part = X[rows]
        if implied is None:
            yield DensePage(rows, bins.encode_dense(part))
        else:
            cells = bins.cells(part.indices, part.data)
            yield SparsePage(rows, readonly(part.indptr, np.int64), cells, implied)


@kernel
def _numeric_routes(n_grown: int, ids: Array, nodes: Array, columns: Array, bins: Bins) -> Routes:
    child = np.arange(n_grown).astype(np.uint32)
    column, start = np.zeros(n_grown, np.uint32), np.zeros(n_grown, np.uint32)
    size = n_zeros = bins.offsets[1]  # nodes that do not split look up feature 0 and find zeros
    for j in columns:
        size += bins.offsets[j + 1] - bins.offsets[j]
    table, used = np.zeros(size, np.uint8), n_zeros
    for i in range(len(nodes)):
        node, upper = nodes[i], bins.upper[bins.offsets[columns[i]] : bins.offsets[columns[i] + 1]]
        child[ids[i]], column[ids[i]], start[ids[i]] = node.left, columns[i], used
        for edge in upper:
            table[used] = node.missing_right != 0 if np.isnan(edge) else edge > node.threshold
            used += 1
    return Routes(child, column, start, table)


@kernel
def _route_dense(codes: Array, bins: Bins, routes: Routes, node: Array, out: Array) -> None:
    child, column, start, table = routes
    flat, any_wide = codes.reshape(-1), False
    origin, wide = np.empty(len(column), np.uint64), np.empty(len(column), np.uint64)
    for n in range(len(column)):
        place = bins.place[column[n]]
        origin[n] = place // GROUP * codes.shape[1] * GROUP + place % GROUP
        wide[n] = _is_wide(bins, column[n])
        any_wide |= wide[n] > 0
    for row in range(len(node)):
        n = node[row]
        at = origin[n] + np.uint64(row * GROUP)
        code = np.uint64(flat[at])
        if any_wide:
            code += flat[at + wide[n]] * wide[n] * np.uint64(256)
        out[row] = child[n] + table[start[n] + code]


@kernel(inline="always")
def _is_wide(bins: Bins, j: int) -> bool:
    return bins.offsets[j + 1] - bins.offsets[j] > 256


@kernel
def _route_sparse(
    indptr: Array,
    cells: Array,
    offsets: Array,
    absent: Array,
    routes: Routes,
    node: Array,
    out: Array,
) -> None:
    for row in range(len(node)):
        n = node[row]
        j = routes.column[n]
        e, span = indptr[row], indptr[row + 1] - indptr[row]
        while span > 1:
            half = span // 2
            e += half * (cells[e + half - 1] < offsets[j])
            span -= half
        cell = cells[e] if span and offsets[j] <= cells[e] < offsets[j + 1] else absent[j]
        out[row] = routes.child[n] + routes.table[routes.start[n] + cell - offsets[j]]


@kernel
def _select(
    node: Array, pairs: Array, some_excluded: bool, histogram_of: Array, live: Array, out: Selection
) -> None:
    """A filter without branches, then a counting sort of what it lets through."""
    rows, chosen, bounds = out
    count, n = len(bounds) - 1, np.uint64(0)
    for row in range(len(node)):
        live[n] = row
        n += np.uint64((histogram_of[node[row]] < count) & (not some_excluded or pairs[row, 1] > 0))
    if count == 1:
        bounds[1] = n
        for i in range(n):
            _gather(pairs, live[i], rows, chosen, i)
        return
    cursor = np.zeros(count, np.uint32)
    for i in range(n):
        cursor[histogram_of[node[live[i]]]] += 1
    for k in range(count):
        bounds[k + 1], cursor[k] = bounds[k] + cursor[k], bounds[k]
    for i in range(n):
        row = live[i]
        k = histogram_of[node[row]]
        place = cursor[k]
        cursor[k] += 1
        _gather(pairs, row, rows, chosen, place)


@kernel(inline="always")
def _gather(pairs: Array, row: int, rows: Array, chosen: Array, place: int) -> None:
    prefetch(pairs, 2 * row + 256)
    rows[place], chosen[place, 0], chosen[place, 1] = row, pairs[row, 0], pairs[row, 1]


@kernel
def _accumulate_dense(codes: Array, bins: Bins, selection: Selection, out: Array) -> None:
    rows, pairs, bounds = selection
    starts, counts = np.zeros((len(codes), GROUP), np.int64), np.zeros(len(codes), np.int64)
    is_wide = np.zeros(len(codes), np.bool_)
    for j in range(len(bins.place)):
        group = bins.place[j] // GROUP
        starts[group, counts[group]], is_wide[group] = bins.offsets[j], _is_wide(bins, j)
        counts[group] += 1
    for group in range(len(codes)):
        slab, count, wide = codes[group].reshape(-1), counts[group], is_wide[group]
        for k in range(len(out)):
            # Unrolled, with every load ahead of the stores that the compiler fears might change it.
            first, second = out[k, starts[group, 0] :], out[k, starts[group, 1] :]
            third, fourth = out[k, starts[group, 2] :], out[k, starts[group, 3] :]
            span = range(np.uint64(bounds[k]), np.uint64(bounds[k + 1]))
            if count == GROUP:
                for i in span:
                    a, b, c, d, grad, hess = _read(slab, rows, pairs, i)
                    add_pair(first, a, grad, hess)
                    add_pair(second, b, grad, hess)
                    add_pair(third, c, grad, hess)
                    add_pair(fourth, d, grad, hess)
                continue
            for i in span:
                a, b, c, d, grad, hess = _read(slab, rows, pairs, i)
                add_pair(first, a + 256 * b if wide else a, grad, hess)
                if count > 1:
                    add_pair(second, c + 256 * d if wide else b, grad, hess)
                if count > 2:
                    add_pair(third, c, grad, hess)


@kernel(inline="always")
def _read(slab: Array, rows: Array, pairs: Array, i: Integer) -> tuple[int, ...]:
    prefetch(slab, rows[i + np.uint64(_AHEAD)] * GROUP)
    at = rows[i] * GROUP
    return slab[at], slab[at + 1], slab[at + 2], slab[at + 3], pairs[i, 0], pairs[i, 1]


@kernel
def _accumulate_sparse(indptr: Array, cells: Array, selection: Selection, out: Array) -> None:
    rows, pairs, bounds = selection
    for k in range(len(out)):
        histogram = out[k]
        for i in range(bounds[k], bounds[k + 1]):
            prefetch(cells, indptr[min(rows[i + _AHEAD], len(indptr) - 1)])
            grad, hess = pairs[i, 0], pairs[i, 1]
            for e in range(np.uint64(indptr[rows[i]]), np.uint64(indptr[rows[i] + 1])):
                add_pair(histogram, cells[e], grad, hess)
