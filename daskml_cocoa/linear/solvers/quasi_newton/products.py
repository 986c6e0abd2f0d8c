"""A block's products with vectors in a `VectorLayout`, for all outputs in one pass."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from daskml_cocoa._jit import REORDER, kernel, prefetch
from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.linear.kernels.lines import (
    Lines,
    combine,
    entry,
    extent,
    multiply,
    position,
    rows_of,
    shift_for,
    sum_squares,
    writable,
)

from .layout import VectorLayout

_TILE_ENTRIES = (
    1 << 16
)  # of a dense matrix, that are widened to float64 at a time and stay in cache
_BATCH_ROWS = 512  # enough for BLAS to reach its speed
_AHEAD = 8  # entries, which take about as long as a trip to memory


class Design:
    """The centred features in the layout's order, with the intercept's column of `bias`.

    Several outputs on sparse data keep their numbers side by side, so that an entry costs one
    trip to memory, and never have a vector with room for the columns that are not in use.
    """

    def __init__(self, layout: VectorLayout, bias: float, n_outputs: int, sparse: bool) -> None:
        self._layout, self._bias, self._origin = layout, float(bias), layout.origin
        self._side_by_side = sparse and n_outputs > 1
        self._places = layout.places()

    def arranged(self, slices: list[Array]) -> Array:
        """A vector as `margins` takes it."""
        if self._side_by_side:
            out = np.empty((len(self._layout.columns), len(slices[0])))
            return np.concatenate([part.T for part in slices], out=out)
        return self._layout.expanded(np.hstack(slices))

    def margins(self, X: Matrix, vector: Array) -> Array:
        if self._side_by_side:
            return _dot_places(*self._lines(X), vector)
        if len(vector) == 1:
            out = multiply(X, vector[:, :-1], self._origin)
        else:
            out, features = np.empty((len(vector), len(X))), vector[:, :-1].T.copy()
            for rows, tile in self._tiles(X):
                out[:, rows] = (tile @ features).T
        out += self._bias * vector[:, -1:]
        return out

    def correlations(self, X: Matrix, weights: Array) -> Array:
        """Σ weights · x."""
        if self._side_by_side:
            return _sum_places(
                *self._lines(X), writable(weights), len(self._layout.columns), False
            ).T
        if len(weights) == 1:
            sums = combine(X, weights, self._origin)
        else:
            sums = reduce(np.add, (weights[:, rows] @ tile for rows, tile in self._tiles(X)))
        return self._in_order(sums, self._bias * weights.sum(axis=1))

    def squares(self, X: Matrix, weights: Array) -> Array:
        """Σ weights · x²."""
        if self._side_by_side:
            return _sum_places(
                *self._lines(X), writable(weights), len(self._layout.columns), True
            ).T
        if len(weights) == 1:
            sums = sum_squares(*self._lines(X)[:2], writable(weights[0]))[None]
        else:
            sums = reduce(np.add, (weights[:, rows] @ tile**2 for rows, tile in self._tiles(X)))
        return self._in_order(sums, self._bias**2 * weights.sum(axis=1))

    def head_products(self, X: Matrix, weights: Array, dtype: DTypeLike) -> tuple[Array, Array]:
        """Σ weights · x[:head] x[:reach]ᵀ, and Σ weights · x[:reach]², over rows with weight."""
        head, reach = self._layout.head, self._layout.reach
        if sp.issparse(X):
            products, squares = _head_products(*self._lines(X), weights.T.copy(), head, reach)
            return products.transpose(2, 1, 0), squares.T
        products = np.zeros((len(weights), head, reach), dtype)
        squares = np.zeros((len(weights), reach))
        lines, shift, *_ = self._lines(X)
        for output, weight in enumerate(weights):
            used, scale = np.flatnonzero(weight), np.sqrt(weight)
            for first in range(0, len(used), step := max(_BATCH_ROWS, head)):
                batch = used[first : first + step]
                z = np.empty((len(batch), reach), dtype)
                _gather(lines, shift, self._layout.columns, self._bias, scale, batch, z)
                products[output] += z[:, :head].T @ z
                squares[output] += np.einsum("ij,ij->j", z, z)
        return products, squares

    def _lines(self, X: Matrix) -> tuple[Lines, Array | None, Array, float]:
        lines = rows_of(X)
        return lines, shift_for(lines, self._origin), self._places, self._bias

    def _tiles(self, X: Array) -> Iterator[tuple[slice, Array]]:
        lines, shift, *_ = self._lines(X)
        buffer = np.empty((max(_TILE_ENTRIES // X.shape[1], 32), X.shape[1]))
        for first in range(0, len(X), len(buffer)):
            tile = buffer[: len(X) - first]
            _widen(lines, shift, first, tile)
            yield slice(first, first + len(tile)), tile

    def _in_order(self, features: Array, intercept: Array) -> Array:
        ordered = features.take(self._layout.columns, axis=1, mode="clip")
        ordered[:, 0] = intercept
        return ordered


@kernel(fastmath=REORDER)
def _widen(rows: Lines, shift: Array | None, first: int, out: Array) -> None:
    for i in range(len(out)):
        start, stop = extent(rows, first + i)
        for k in range(start, stop):
            j = position(rows, k, start)
            out[i, j] = entry(rows, k, j, shift)


@kernel(fastmath=REORDER)
def _gather(
    rows: Lines,
    shift: Array | None,
    columns: Array,
    bias: float,
    scale: Array,
    batch: Array,
    out: Array,
) -> None:
    for row, i in enumerate(batch):
        start, _ = extent(rows, i)
        out[row, 0] = scale[i] * bias
        for place in range(1, out.shape[1]):
            j = np.uint64(columns[place])
            out[row, place] = scale[i] * entry(rows, start + j, j, shift)


@kernel(inline="always")
def _fetch_ahead(rows: Any, k: int, places: Array, vector: Array) -> None:
    """Ask the cache for the numbers that a later entry of a sparse matrix will need."""
    later = min(np.int64(k) + _AHEAD, len(rows.indices) - 1)
    first = np.int64(places[rows.indices[later]]) * vector.shape[1]
    for c in range(0, vector.shape[1] + 7, 8):
        prefetch(vector, first + c)


@kernel(fastmath=REORDER)
def _dot_places(
    rows: Lines, shift: Array | None, places: Array, bias: float, vector: Array
) -> Array:
    outputs = vector.shape[1]
    out, total = np.empty((outputs, rows.n_lines)), np.empty(outputs)
    for i in range(rows.n_lines):
        for c in range(outputs):
            total[c] = bias * vector[0, c]
        start, stop = extent(rows, i)
        for k in range(start, stop):
            j = position(rows, k, start)
            x, place = entry(rows, k, j, shift), places[j]
            _fetch_ahead(rows, k, places, vector)
            for c in range(outputs):
                total[c] += x * vector[place, c]
        for c in range(outputs):
            out[c, i] = total[c]
    return out


@kernel(fastmath=REORDER)
def _sum_places(
    rows: Lines,
    shift: Array | None,
    places: Array,
    bias: float,
    weights: Array,
    size: int,
    square: bool,
) -> Array:
    outputs = len(weights)
    out, weight = np.zeros((size, outputs)), np.empty(outputs)
    for i in range(rows.n_lines):
        for c in range(outputs):
            weight[c] = weights[c, i]
            out[0, c] += (bias * bias if square else bias) * weight[c]
        start, stop = extent(rows, i)
        for k in range(start, stop):
            j = position(rows, k, start)
            x, place = entry(rows, k, j, shift), places[j]
            x = x * x if square else x
            _fetch_ahead(rows, k, places, out)
            for c in range(outputs):
                out[place, c] += x * weight[c]
    return out


@kernel(fastmath=REORDER)
def _head_products(
    rows: Lines,
    shift: Array | None,
    places: Array,
    bias: float,
    weights: Array,
    head: int,
    reach: int,
) -> tuple[Array, Array]:
    """The outputs are the last axis. A pair within the head is counted once, and mirrored later."""
    outputs = weights.shape[1]
    products, squares = np.zeros((reach, head, outputs)), np.zeros((reach, outputs))
    at, values = np.zeros(reach + 1, np.uint32), np.full(reach + 1, bias)
    for i in range(rows.n_lines):
        heaviest = 0.0
        for c in range(outputs):
            heaviest = max(heaviest, weights[i, c])
        if heaviest == 0.0:
            continue
        # The row's entries in the head fill the buffers from the front, and others from the back.
        inner, outer = 1, reach
        start, stop = extent(rows, i)
        for k in range(start, stop):
            j = position(rows, k, start)
            if places[j] < head:
                at[inner], values[inner] = places[j], entry(rows, k, j, shift)
                inner += 1
            elif places[j] < reach:
                outer -= 1
                at[outer], values[outer] = places[j], entry(rows, k, j, shift)
        for turn in range(inner + reach - outer):
            a = turn if turn < inner else turn - inner + outer
            place, partners = at[a], min(turn, inner)
            for c in range(outputs):
                weighted = weights[i, c] * values[a]
                squares[place, c] += weighted * values[a]
                for b in range(partners):
                    products[place, at[b], c] += weighted * values[b]
    for a in range(head):
        for c in range(outputs):
            products[a, a, c] = squares[a, c]
            for b in range(a):
                products[a, b, c] = products[b, a, c] = products[a, b, c] + products[b, a, c]
    return products, squares
