"""Prediction without branches: a tile of rows walks down each tree in step.

The tile holds only the features that the forest uses, each twice: with missing values as -inf and
as +inf. A node reads the copy that sends them its way, so a step is one comparison. A leaf is its
own child. One or two rows would leave most of a tile idle, so they walk alone. Many dense rows
are left to `sweep` if it suits the forest. All three add the same numbers in the same order.
"""

import weakref
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from daskml_cocoa._jit import kernel, readonly
from daskml_cocoa._typing import Array, Integer, Matrix
from daskml_cocoa.trees.storage.missing import as_float32, blank_missing

from .nodes import Nodes
from .sweep import Sweep, run_sweep

_TILE = 64
_ALONE = 2  # rows
# A sweep always has a full vector of rows, and must first rank them for each feature.
_SWEPT_ROWS, _SWEPT_TREES = 48, 16
_NO_LEAVES, _NO_MARGIN = np.empty((0, 0), np.int32), np.empty((0, 0))


class _Walk(NamedTuple):
    """Nodes are numbered across the forest. Level c of node n is `sets[set_start[n] + 1 + c]`."""

    roots: Array
    depths: Array
    has_sets: Array
    lane: Array  # where in the tile the node's feature begins
    threshold: Array
    left: Array
    value: Array
    set_start: Array
    set_end: Array
    sets: Array


class Predictor:
    """A forest, laid out for the kernels."""

    def __init__(self, forest: Nodes) -> None:
        self._n_features, self._missing = forest.n_features, forest.missing
        splits, ids = forest.left > 0, np.arange(len(forest.left))
        roots, set_sizes = forest.tree_starts[:-1], np.diff(forest.category_starts)
        tree = np.repeat(np.arange(len(roots)), np.diff(forest.tree_starts))
        self._used = np.unique(forest.feature[splits]).astype(np.int64)
        self._categorical = np.isin(self._used, forest.feature[forest.by_sets])
        narrow = as_float32(self._missing)
        self._missing_is_rounded = abs(narrow - self._missing) > 0
        self._markers = {  # by the size of X's floats
            size: np.where(self._categorical, np.nan, missing)
            for size, missing in ((4, narrow), (8, self._missing))
        }
        lane = 2 * self._used.searchsorted(forest.feature) + forest.missing_right
        left = np.where(splits, roots[tree] + forest.left, ids).astype(np.uint32)

        # Each set has a zero at either end, for missing values and for levels beyond it.
        owners, set_end = np.repeat(ids, set_sizes), np.zeros(len(ids), np.int64)
        np.maximum.at(set_end, owners, forest.categories + 2)
        set_start = np.where(set_end, np.cumsum(set_end) - set_end, 0)
        sets = np.zeros(set_end.sum() + 1, np.uint8)
        sets[set_start[owners] + 1 + forest.categories] = 1

        threshold = np.where(forest.by_sets, np.inf, np.where(splits, forest.threshold, np.nan))
        # The forest holds this object, and a cycle would keep both alive after their last use.
        self._nodes, self._levels = weakref.proxy(forest), _levels(left, roots)
        depths = np.zeros(len(roots), np.int64)
        for depth, level in enumerate(self._levels):
            depths[tree[level]] = depth
        self._walk = _Walk(
            roots.astype(np.uint32),
            depths,
            np.bincount(tree[owners], minlength=len(roots)) > 0,
            (np.where(splits, lane, 0) * _TILE).astype(np.uint32),
            threshold,
            left,
            np.array(forest.value),
            set_start,
            set_end.astype(np.float64),
            sets,
        )

    def add(self, X: Matrix, trees: Array, margin: Array) -> None:
        self._run(X, trees, margin, _NO_LEAVES)

    def leaves(self, X: Matrix, trees: Array) -> Array:
        leaves = np.empty((X.shape[0], len(trees)), np.int32)
        self._run(X, trees, _NO_MARGIN, leaves)
        return leaves

    @cached_property
    def _sweep(self) -> Sweep | None:
        return Sweep.of(self._nodes, self._levels, self._walk.left)

    def _run(self, X: Matrix, trees: Array, margin: Array, leaves: Array) -> None:
        if X.shape[1] != self._n_features:
            raise ValueError(f"X has {X.shape[1]} features, but the forest {self._n_features}.")
        if self._missing_is_rounded and X.dtype == np.float64:
            categorical = np.isin(np.arange(X.shape[1]), self._used[self._categorical])
            X = blank_missing(X, self._missing, categorical)  # the kernels know one value only
        missing = self._markers[X.dtype.itemsize]
        if type(X) is np.ndarray and len(margin) and len(X) <= _ALONE:
            _run_alone(X.astype(np.float64, "C"), self._used, missing, self._walk, trees, margin)
            return
        many = X.shape[0] >= _SWEPT_ROWS and len(trees) >= max(len(self._used), _SWEPT_TREES)
        if many and len(margin) and not sparse.issparse(X) and (sweep := self._sweep):
            of_lanes = missing[self._used.searchsorted(sweep.features)]
            run_sweep(readonly(X), of_lanes, sweep, trees, margin)
            return
        tile = np.zeros(2 * max(len(self._used), 1) * _TILE)
        job = missing, tile, self._walk, trees, margin, leaves
        if sparse.issparse(X):
            place = np.full(self._n_features, -1, np.int32)
            place[self._used] = np.arange(len(self._used))
            indptr, places = readonly(X.indptr, np.int64), readonly(place[X.indices])
            _run_sparse(indptr, places, readonly(X.data, np.float64), *job)
        else:
            _run_dense(readonly(X), self._used, *job)


def _levels(left: Array, roots: Array) -> list[Array]:
    """The nodes at each depth."""
    levels = [roots]
    while len(children := left[levels[-1]][left[levels[-1]] != levels[-1]]):
        levels.append(np.concatenate([children, children + 1]))
    return levels


@kernel(inline="always")
def _place(tile: Array, feature: int, row: int, value: float, missing: float) -> None:
    is_missing = np.isnan(value) | (value == missing)
    at = np.uint64(2 * feature * _TILE + row)
    tile[at] = -np.inf if is_missing else value
    tile[at + np.uint64(_TILE)] = np.inf if is_missing else value


@kernel
def _run_dense(
    X: Array,
    used: Array,
    missing: Array,
    tile: Array,
    walk: _Walk,
    trees: Array,
    margin: Array,
    leaves: Array,
) -> None:
    for first in range(0, len(X), _TILE):
        rows = X[first : first + _TILE]
        for feature in range(len(used)):
            for row in range(len(rows)):
                _place(tile, feature, row, np.float64(rows[row, used[feature]]), missing[feature])
        _walk_tile(tile, first, len(rows), walk, trees, margin, leaves)


@kernel
def _run_alone(
    X: Array, used: Array, missing: Array, walk: _Walk, trees: Array, margin: Array
) -> None:
    values = np.zeros(2 * max(len(used), 1))  # a tile that is one row high
    for row in range(len(X)):
        for feature in range(len(used)):
            value = X[row, used[feature]]
            is_missing = np.isnan(value) | (value == missing[feature])
            values[2 * feature] = -np.inf if is_missing else value
            values[2 * feature + 1] = np.inf if is_missing else value
        for tree in trees:
            n = walk.roots[tree]
            for _ in range(walk.depths[tree]):
                x = values[walk.lane[n] // _TILE]
                right = x >= walk.threshold[n]
                if walk.has_sets[tree]:
                    right |= _in_set(walk, n, x) != 0
                n = np.uint32(walk.left[n] + right)
            margin[tree % len(margin), row] += walk.value[n]


@kernel
def _run_sparse(
    indptr: Array,
    places: Array,
    data: Array,
    missing: Array,
    tile: Array,
    walk: _Walk,
    trees: Array,
    margin: Array,
    leaves: Array,
) -> None:
    for feature in range(len(missing)):
        for row in range(_TILE):
            _place(tile, feature, row, 0.0, missing[feature])
    for first in range(0, len(indptr) - 1, _TILE):
        n_rows = min(_TILE, len(indptr) - 1 - first)
        for storing in (True, False):  # write the entries, walk, and then write zeros back
            for row in range(n_rows):
                for e in range(indptr[first + row], indptr[first + row + 1]):
                    if places[e] >= 0:
                        _place(
                            tile, places[e], row, data[e] if storing else 0.0, missing[places[e]]
                        )
            if storing:
                _walk_tile(tile, first, n_rows, walk, trees, margin, leaves)


@kernel
def _walk_tile(
    tile: Array, first: int, n_rows: int, walk: _Walk, trees: Array, margin: Array, leaves: Array
) -> None:
    at = np.empty(_TILE, np.uint32)
    for tree in trees:
        root = walk.roots[tree]
        if walk.has_sets[tree]:
            _descend_sets(tile, n_rows, walk, root, walk.depths[tree], at)
        else:
            _descend(tile, n_rows, walk, root, walk.depths[tree], at)
        if len(margin):
            out = margin[tree % len(margin), first:]
            for row in range(n_rows):
                out[row] += walk.value[at[row]]
        else:
            for row in range(n_rows):
                leaves[first + row, tree] = at[row] - root


@kernel(inline="always")
def _step(tile: Array, walk: _Walk, n: Integer, row: int) -> Integer:
    return np.uint32(walk.left[n] + np.uint32(tile[walk.lane[n] + row] >= walk.threshold[n]))


@kernel(inline="always")
def _descend(tile: Array, n_rows: int, walk: _Walk, root: int, depth: int, at: Array) -> None:
    """The top three nodes read runs of the tile, which vectorises. Below, 8 rows share a loop."""
    low = walk.left[root]
    high = low + np.uint32(low != root)
    x, x_low, x_high = tile[walk.lane[root] :], tile[walk.lane[low] :], tile[walk.lane[high] :]
    cut, cut_low, cut_high = walk.threshold[root], walk.threshold[low], walk.threshold[high]
    below_low, below_high = walk.left[low], walk.left[high]
    for row in range(n_rows + -n_rows % 8):
        if_low = below_low + np.uint32(x_low[row] >= cut_low)
        if_high = below_high + np.uint32(x_high[row] >= cut_high)
        at[row] = if_high if x[row] >= cut else if_low
    for first in range(0, n_rows, 8):
        own, rows = at[first:], tile[first:]
        a, b, c, d, e, f, g, h = own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7]
        for _ in range(depth - 2):
            a, b = _step(rows, walk, a, 0), _step(rows, walk, b, 1)
            c, d = _step(rows, walk, c, 2), _step(rows, walk, d, 3)
            e, f = _step(rows, walk, e, 4), _step(rows, walk, f, 5)
            g, h = _step(rows, walk, g, 6), _step(rows, walk, h, 7)
        own[0], own[1], own[2], own[3], own[4], own[5], own[6], own[7] = a, b, c, d, e, f, g, h


@kernel(inline="always")
def _descend_sets(tile: Array, n_rows: int, walk: _Walk, root: int, depth: int, at: Array) -> None:
    at[:] = root
    for _ in range(depth):
        for row in range(n_rows):
            n = at[row]
            x = tile[walk.lane[n] + np.uint32(row)]
            at[row] = walk.left[n] + ((x >= walk.threshold[n]) | _in_set(walk, n, x))


@kernel(inline="always")
def _in_set(walk: _Walk, n: int, x: float) -> int:
    return walk.sets[walk.set_start[n] + np.int64(min(max(x + 1, 0.0), walk.set_end[n]))]
