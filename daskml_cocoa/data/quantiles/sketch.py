"""The weighted quantile sketch of the XGBoost paper's appendix, for many features at once."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from daskml_cocoa._jit import kernel, prefetch, readonly
from daskml_cocoa._typing import Array, Integer

from .sorting import SortedColumns

# An entry is a value, an upper bound on the weight strictly below it, a lower bound on the weight
# up to and including it, and a lower bound on its own weight.
VALUE, BELOW, THROUGH, WEIGHT = range(4)


@dataclass(frozen=True)
class Sketch:
    """Some of each feature's values, in ascending order, with bounds on their ranks.

    The *error* of a feature's sketch is the most weight that can lie strictly between two
    neighbouring entries, as a share of the total. It starts at zero. The error of `merge` is at
    most the larger of the two, and `prune(size)` adds at most `1 / size`.
    """

    starts: Array  # feature j has the entries starts[j]:starts[j + 1]
    entries: Array
    has_missing: Array

    @classmethod
    def of(
        cls, strips: Iterable[SortedColumns], weight: Array | None, n_rows: int, size: int
    ) -> "Sketch":
        """Summarise sorted columns and prune them to `size`. Rows of no weight do not count."""
        n_live = n_rows if weight is None else int(np.count_nonzero(weight))
        total = float(n_rows if weight is None else weight.sum())
        weight = readonly(np.empty(0) if weight is None else weight, np.float64)
        counts, entries, has_missing = [np.zeros(1, np.int64)], [], []
        for strip in strips:
            lengths = np.diff(strip.starts)
            room = np.empty((np.minimum(lengths + 1, size + 4).sum(), 4))
            count, missing = np.empty(len(lengths), np.int64), np.zeros(len(lengths), np.bool_)
            _summarise(strip, weight, total, n_live, size, room, count, missing)
            counts.append(count)
            entries.append(room[: count.sum()].copy())
            has_missing.append(missing | (np.isnan(strip.absent) & (lengths < n_rows)))
        return cls(np.concatenate(counts).cumsum(), np.vstack(entries), np.hstack(has_missing))

    def merge(self, other: "Sketch") -> "Sketch":
        starts = np.zeros(len(self.starts), np.int64)
        room = np.zeros((len(self.entries) + len(other.entries), 4))
        _merge(*self.arrays(), *other.arrays(), starts, room)
        return Sketch(starts, room[: starts[-1]], self.has_missing | other.has_missing)

    def prune(self, size: int) -> "Sketch":
        """Keep about `size` entries a feature, and never more than `size + 4`."""
        starts, room = np.zeros(len(self.starts), np.int64), np.empty(self.entries.shape)
        _prune_all(*self.arrays(), size, starts, room)
        return Sketch(starts, room[: starts[-1]].copy(), self.has_missing)

    def arrays(self) -> tuple[Array, Array]:
        return readonly(self.starts), readonly(self.entries)


@kernel
def _summarise(
    strip: SortedColumns,
    weight: Array,
    total: float,
    n_live: int,
    size: int,
    out: Array,
    counts: Array,
    has_missing: Array,
) -> None:
    values, weights = np.empty(strip.longest + 1), np.empty(strip.longest + 1)
    used = np.int64(0)
    for j in range(len(counts)):
        n, n_stored, stored = np.int64(0), 0, 0.0
        for e in range(strip.starts[j], strip.starts[j + 1]):
            value, w = strip.values[e], 1.0
            if len(weight):
                prefetch(weight, strip.rows[min(e + 16, len(strip.rows) - 1)])
                w = weight[strip.rows[e]]
            n_stored += w > 0
            stored += w
            if np.isnan(value):
                has_missing[j] = True
            elif n and values[n - 1] == value:
                weights[n - 1] += w
            elif w > 0:
                values[n], weights[n] = value, w
                n += 1
        if n_stored < n_live and strip.absent == 0:
            n = _insert_zero(values, weights, n, max(total - stored, 0.0))
        counts[j] = _select(values, weights, n, size, out, used)
        used += counts[j]


@kernel
def _insert_zero(values: Array, weights: Array, n: Integer, weight: float) -> Integer:
    place = n
    while place and values[place - 1] > 0:
        place -= 1
    if place and values[place - 1] == 0:
        weights[place - 1] += weight
        return n
    for i in range(n, place, -1):
        values[i], weights[i] = values[i - 1], weights[i - 1]
    values[place], weights[place] = 0.0, weight
    return n + 1


@kernel
def _select(
    values: Array, weights: Array, length: Integer, size: int, out: Array, first: Integer
) -> int:
    """Prune distinct values, whose ranks are known exactly, without making them all entries."""
    total = heaviest = 0.0
    for i in range(length):
        total += weights[i]
        heaviest = max(heaviest, weights[i])
    step, goal = _step(total, heaviest, size), 0.0
    n, below = 0, 0.0
    for i in range(length):
        through = below + weights[i]
        if length <= size or i == length - 1 or (through > goal and n < size + 3):
            out[first + n, VALUE], out[first + n, WEIGHT] = values[i], weights[i]
            out[first + n, BELOW], out[first + n, THROUGH] = below, through
            n += 1
            goal = np.ceil(through / step) * step
        below = through
    return n


@kernel
def _step(total: float, heaviest: float, size: int) -> float:
    # One entry covers the heaviest value however heavy it is. Leaving it out keeps the detail of
    # a column that is nearly all zeros.
    return max(total - heaviest, 1e-12 * total) / size


@kernel
def boundary(entries: Array, i: int) -> float:
    """The best estimate of the rank of a cut just after entry `i`."""
    if i == len(entries) - 1:
        return entries[i, THROUGH]
    return 0.5 * (entries[i, THROUGH] + entries[i + 1, BELOW])


@kernel
def _prune_all(starts: Array, entries: Array, size: int, new_starts: Array, out: Array) -> None:
    n = 0
    for j in range(len(starts) - 1):
        own = entries[starts[j] : starts[j + 1]]
        heaviest = 0.0
        for i in range(len(own)):
            heaviest = max(heaviest, own[i, WEIGHT])
        step, goal = _step(own[-1, THROUGH] if len(own) else 0.0, heaviest, size), 0.0
        for i in range(len(own)):
            rank, has_room = boundary(own, i), n - new_starts[j] < size + 3
            if len(own) <= size or i == len(own) - 1 or (rank > goal and has_room):
                for field in range(4):
                    out[n, field] = own[i, field]
                n += 1
                goal = np.ceil(rank / step) * step
        new_starts[j + 1] = n


@kernel
def _merge(
    starts_a: Array, all_a: Array, starts_b: Array, all_b: Array, starts: Array, out: Array
) -> None:
    n = np.int64(0)
    for j in range(len(starts) - 1):
        a, b = all_a[starts_a[j] : starts_a[j + 1]], all_b[starts_b[j] : starts_b[j + 1]]
        i = k = np.int64(0)
        while i < len(a) or k < len(b):
            a_is_next = k == len(b) or (i < len(a) and a[i, VALUE] <= b[k, VALUE])
            out[n, VALUE] = a[i, VALUE] if a_is_next else b[k, VALUE]
            i = _add_ranks(a, i, out, n)
            k = _add_ranks(b, k, out, n)
            n += 1
        starts[j + 1] = n


@kernel
def _add_ranks(entries: Array, i: Integer, out: Array, n: Integer) -> Integer:
    """Add what `entries`, read up to `i`, know about the value `out[n]`. Returns the next `i`."""
    if i < len(entries) and entries[i, VALUE] == out[n, VALUE]:
        for field in (BELOW, THROUGH, WEIGHT):
            out[n, field] += entries[i, field]
        return i + 1
    passed = entries[i - 1, THROUGH] if i else 0.0
    out[n, THROUGH] += passed
    out[n, BELOW] += entries[i, BELOW] if i < len(entries) else passed
    return i
