"""From a sketch to bin edges, and from values to bins."""

from typing import NamedTuple

import numpy as np

from daskml_cocoa._jit import kernel, readonly
from daskml_cocoa._typing import Array
from daskml_cocoa.data.quantiles.sketch import VALUE, Sketch, boundary

MAX_BINS = 1 << 16
GROUP = 4  # bytes of a row that lie side by side; their histograms together fit the L1 cache
_TILE, _MOST_BUCKETS = 512, 1024


class Bins(NamedTuple):
    """Every feature's bins, end to end, as the cells of a histogram lie.

    Feature j has the cells `offsets[j]:offsets[j + 1]`. A value belongs to the first one whose
    `upper` edge exceeds it. The last edge is infinite. If the feature has missing values, one more
    cell follows for them, marked by NaN. Level c of a categorical feature is its cell c.

    In a dense row, its bin number is at byte `place[j]`. Features of more than 256 bins take two
    bytes, and come last, in groups of their own.
    """

    offsets: Array
    upper: Array
    place: Array

    @classmethod
    def of(cls, sketch: Sketch, n_levels: Array, max_bin: int) -> "Bins":
        """At most `max_bin` bins of about equal weight, or `n_levels` where that is not zero."""
        room = np.maximum(np.minimum(np.diff(sketch.starts), max_bin), n_levels).sum()
        upper = np.empty(room + 2 * len(n_levels))
        has_missing, n_levels = readonly(sketch.has_missing), readonly(n_levels)
        offsets = np.zeros(len(sketch.starts), np.int64)
        _place_edges(*sketch.arrays(), has_missing, n_levels, max_bin, offsets, upper)
        wide = np.diff(offsets) > 256
        first_wide = -(-np.count_nonzero(~wide) // GROUP) * GROUP
        place = np.where(wide, first_wide + 2 * (wide.cumsum() - 1), (~wide).cumsum() - 1)
        return cls(offsets, upper[: offsets[-1]].copy(), place).readonly()

    def between(self, first: int, stop: int) -> "Bins":
        """The bins of some adjacent features."""
        offsets = self.offsets[first : stop + 1]
        upper = self.upper[offsets[0] : offsets[-1]]
        return Bins(offsets - offsets[0], upper, self.place[first:stop]).readonly()

    def readonly(self) -> "Bins":
        return Bins(*map(readonly, self))

    def encode_dense(self, X: Array) -> Array:
        """Bin numbers, of shape (groups, rows), with `GROUP` bytes in each."""
        codes = np.zeros((self.place.max() // GROUP + 1, len(X)), np.uint32)
        n_features = len(self.place)
        n_buckets = min(_MOST_BUCKETS, len(X))  # so that the index is no larger than the data
        scales, spans = np.zeros((n_features, 2)), np.ones(n_features, np.int64)
        index = scales, np.zeros((n_features, n_buckets), np.uint16), spans
        _index_edges(self.offsets, self.upper, *index)
        _encode_dense(readonly(X), self, *index, codes)
        return readonly(codes)

    def cells(self, features: Array, values: Array) -> Array:
        return readonly(_find_cells(readonly(features, np.int64), readonly(values, float), self))


@kernel
def threshold_between(low: float, high: float) -> float:
    """A t with `low < t <= high`, near the middle.

    If a float32 separates them, t is the lowest number that rounds to it. Any value then goes the
    same way as in XGBoost, which rounds it to float32 first.
    """
    middle = 0.5 * low + 0.5 * high
    for candidate in (np.float64(np.float32(middle)), np.float64(np.float32(high))):
        if np.float32(low) < candidate <= high:
            return lowest_rounding_to(candidate)
    for finer in (middle, np.nextafter(low, high)):
        if low < finer <= high and np.float32(finer) != finer:
            return finer
    return high


@kernel
def lowest_rounding_to(single: float) -> float:
    """The least float64 whose float32 is this one."""
    below = np.float64(np.nextafter(np.float32(single), np.float32(-np.inf)))
    if not np.isfinite(below - single):
        return single
    tie = 0.5 * below + 0.5 * single
    return tie if np.float32(tie) == single else np.nextafter(tie, np.inf)


@kernel
def _place_edges(
    starts: Array,
    entries: Array,
    has_missing: Array,
    n_levels: Array,
    max_bin: int,
    offsets: Array,
    upper: Array,
) -> None:
    for j in range(len(n_levels)):
        n = offsets[j]
        if n_levels[j]:
            for level in range(1, n_levels[j]):
                upper[n] = level
                n += 1
        else:
            n += _cut(entries[starts[j] : starts[j + 1]], max_bin - has_missing[j], upper[n:])
        upper[n], upper[n + 1] = np.inf, np.nan
        offsets[j + 1] = n + 1 + has_missing[j]


@kernel
def _cut(entries: Array, n_bins: int, edges: Array) -> int:
    """Write at most `n_bins - 1` edges, and return how many."""
    n = len(entries)
    if n <= n_bins:
        for i in range(n - 1):
            edges[i] = threshold_between(entries[i, VALUE], entries[i + 1, VALUE])
        return max(n - 1, 0)
    mass = np.empty(n)
    for i in range(n):
        mass[i] = boundary(entries, i) - (boundary(entries, i - 1) if i else 0.0)
    share = _bin_weight(mass, n_bins)
    n_edges, filled = 0, 0.0
    for i in range(n - 1):
        filled += min(mass[i], share)
        nearest = filled + 0.5 * min(mass[i + 1], share) >= (n_edges + 1) * share
        if nearest and n_edges < n_bins - 1:
            edges[n_edges] = threshold_between(entries[i, VALUE], entries[i + 1, VALUE])
            n_edges += 1
    return n_edges


@kernel
def _bin_weight(mass: Array, n_bins: int) -> float:
    """The weight of a bin, once each value that is heavier than that has a bin to itself."""
    share = np.inf
    while True:
        light, n_heavy = 0.0, 0
        for weight in mass:
            light += weight if weight <= share else 0.0
            n_heavy += weight > share
        if n_heavy >= n_bins or light / (n_bins - n_heavy) >= share:
            return share
        share = light / (n_bins - n_heavy)


@kernel(inline="always")
def _bucket(value: float, low: float, density: float, n_buckets: int) -> np.uint32:
    """Never less for a greater value. NaN is in the first."""
    position = (value - low) * density
    position = position if position > 0 else 0.0
    return np.uint32(np.int32(position if position < n_buckets - 1 else n_buckets - 1))


@kernel
def _index_edges(offsets: Array, uppers: Array, scales: Array, firsts: Array, spans: Array) -> None:
    """Cut each feature's range into equal buckets, which leave few bins to choose among.

    Writes the buckets' origins and densities, the first bin to try in each, and how many to try.
    """
    n_features, n_buckets = firsts.shape
    for j in range(n_features):
        last = offsets[j + 1] - 1
        edges = uppers[offsets[j] : last - np.isnan(uppers[last])]
        if len(edges) > 1 and 0 < n_buckets / (edges[-1] - edges[0]) < np.inf:
            scales[j, 0], scales[j, 1] = edges[0], n_buckets / (edges[-1] - edges[0])
        counts = firsts[j]
        for edge in edges:
            own = _bucket(edge, scales[j, 0], scales[j, 1], n_buckets)
            counts[own] += 1
            spans[j] = max(spans[j], counts[own] + 1)
        below = 0
        for bucket in range(n_buckets):
            counts[bucket], below = min(below, len(edges) + 1 - spans[j]), below + counts[bucket]


@kernel
def _encode_dense(
    X: Array, bins: Bins, scales: Array, firsts: Array, spans: Array, codes: Array
) -> None:
    """Binary searches without branches, a tile of rows in step so that their loads overlap."""
    values, found = np.empty(_TILE), np.empty(_TILE, np.uint32)
    n_buckets = firsts.shape[1]
    for first in range(0, len(X), _TILE):
        tile = X[first : first + _TILE]
        for j in range(X.shape[1]):
            upper, starts = bins.upper[bins.offsets[j] : bins.offsets[j + 1]], firsts[j]
            low, density, span = scales[j, 0], scales[j, 1], spans[j]
            for i in range(len(tile)):
                values[i] = tile[i, j]
            for i in range(len(tile)):
                found[i] = _bucket(values[i], low, density, n_buckets)
            for i in range(len(tile)):
                found[i] = starts[found[i]]
            while span > 1:
                half = np.uint32(span // 2)
                edges = upper[half - 1 :]
                for i in range(len(tile)):
                    found[i] += half * np.uint32(edges[found[i]] <= values[i])
                span -= half
            out = codes[bins.place[j] // GROUP, first:]
            shift, last = np.uint32(8 * (bins.place[j] % GROUP)), np.uint32(len(upper) - 1)
            for i in range(len(tile)):
                out[i] |= (last if np.isnan(values[i]) else found[i]) << shift


@kernel
def _find_cells(features: Array, values: Array, bins: Bins) -> Array:
    cells = np.empty(len(values), np.uint32)
    for e in range(len(values)):
        cell, last = bins.offsets[features[e]], bins.offsets[features[e] + 1] - 1
        span = last + 1 - cell - np.isnan(bins.upper[last])
        while span > 1:
            half = span // 2
            cell += half * (bins.upper[cell + half - 1] <= values[e])
            span -= half
        cells[e] = last if np.isnan(values[e]) else cell
    return cells
