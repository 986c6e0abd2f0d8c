"""Gradients and Hessians as 64-bit fixed-point integers.

Integer sums do not depend on their order, so the model does not depend on how rows are spread over
blocks and workers, and a sibling's histogram is its parent's minus its own exactly. A row's pair
is rounded first and weighted afterwards, so a weight of 3 equals three copies of the row.

Only in the sums of squares do they differ. A row's weight is its number of copies times its
*importance*, and the variance of its weighted gradient is linear in the first but quadratic in the
second.
"""

import hashlib
import math
from typing import NamedTuple

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array, Integer

_SUM_BITS = 61
_MIN_BITS, _MAX_BITS = 30, 40  # of a row's gradient before it is weighted
_MOST_COUNTED_ROWS = 500_000_000
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in a float's lowest bits
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class WeightBounds(NamedTuple):
    """The training rows' total weight and greatest importance, which bound the sums."""

    total: float
    peak_importance: float
    are_binary: bool  # whether every weight is one or zero


class Totals(NamedTuple):
    """Of the rows that count for one tree."""

    grad: int
    hess: int
    square: int
    absolute_grad: int
    n_rows: int


class Scale(NamedTuple):
    """Powers of two: `round(round(gradient * grad) * weight * self.weight)` is what is summed."""

    grad: float
    hess: float
    square: float
    weight: float
    importance: float  # brings every row's importance to at most one

    @classmethod
    def of(cls, grad_peak: float, hess_peak: float, weights: WeightBounds) -> "Scale":
        """The finest scale at which no sum can overflow."""
        spare = _SUM_BITS - math.frexp(weights.total)[1]
        # Whole weights stay whole as long as they could be counts of rows.
        bits = spare if _MIN_BITS <= spare <= _MAX_BITS else _MAX_BITS
        grad, hess = (2.0 ** (bits - max(math.frexp(p)[1], -400)) for p in (grad_peak, hess_peak))
        importance = 2.0 ** -math.ceil(math.log2(weights.peak_importance))
        return cls(grad, hess, 2.0**-bits, 2.0 ** (spare - bits), importance)

    @property
    def grad_unit(self) -> float:
        return 1 / (self.grad * self.weight)

    @property
    def hess_unit(self) -> float:
        return 1 / (self.hess * self.weight)

    @property
    def square_unit(self) -> float:
        return self.grad_unit / (self.grad * self.square) / self.importance


@kernel
def peaks(derivatives: Array, weight: Array) -> tuple[float, float]:
    """The largest |gradient| and |Hessian| among rows that count; infinite if any is NaN."""
    grad = hess = 0.0
    finite = True
    for i in range(len(derivatives)):
        if len(weight) == 0 or weight[i] > 0:
            g, h = abs(derivatives[i, 0]), abs(derivatives[i, 1])
            finite &= g + h < np.inf
            grad, hess = max(grad, g), max(hess, h)
    return (grad, hess) if finite else (np.inf, np.inf)


@kernel(inline="always")
def _to_integer(whole: float) -> Integer:
    """`int(whole)` for a whole number, in steps that AVX2 has vector instructions for."""
    upper = np.float64(whole * 2.0**-32 + _ROUNDER)
    lower = np.float64(whole - (upper - _ROUNDER) * 2.0**32 + _ROUNDER)
    return (upper.view(np.int64) << 32) + lower.view(np.int64) - _ROUNDER_BITS


@kernel
def quantise(pairs: Array, weight: Array, importance: Array, scale: Scale) -> tuple[Integer, ...]:
    """Turn the floats in the flat `pairs`' memory into integers, and return their `Totals`.

    An empty array is all ones. The Hessian is zero just for rows that do not count.
    """
    grad = hess = square = absolute_grad = count = np.int64(0)
    for i in range(len(pairs) // 2):
        w = weight[i] * scale.weight if len(weight) else scale.weight
        u = importance[i] * scale.importance if len(importance) else 1.0
        g = np.rint(np.int64(pairs[2 * i]).view(np.float64) * scale.grad)
        h = np.rint(np.int64(pairs[2 * i + 1]).view(np.float64) * scale.hess)
        g = g if w else 0.0
        h = np.rint((h if h > 1 else 1.0) * w)
        own_grad = _to_integer(np.rint(g * w))
        own_hess = _to_integer(h if h > 1 else 1.0) if w else 0
        pairs[2 * i], pairs[2 * i + 1] = own_grad, own_hess
        grad += own_grad
        hess += own_hess
        square += _to_integer(np.trunc(np.rint(g * g * scale.square) * w * u))
        absolute_grad += abs(own_grad)
        count += w != 0
    return grad, hess, square, absolute_grad, count


class Counting(NamedTuple):
    """Makes the lowest `bits` of every sum of Hessians its number of rows.

    So no histogram, message or search needs a third number. The Hessians are first moved up by
    `shift` to fill the integer, and then rounded at random to clear those bits.
    """

    shift: int
    bits: int

    @classmethod
    def of(cls, hess: int, n_rows: int) -> "Counting":
        if n_rows > _MOST_COUNTED_ROWS:
            raise ValueError(
                f"min_child_samples works on up to {_MOST_COUNTED_ROWS:,} rows, not {n_rows:,}. "
                "Use min_child_weight instead, or lower subsample."
            )
        return cls(max(_SUM_BITS - hess.bit_length(), 0), n_rows.bit_length())

    @property
    def mask(self) -> int:
        return (1 << self.bits) - 1

    def applied_to(self, scale: Scale) -> Scale:
        return scale._replace(hess=scale.hess * 2.0**self.shift)


@kernel
def add_counts(pairs: Array, counting: Counting, key: np.uint64, first_row: int) -> Integer:
    """Returns the new sum of the Hessians."""
    total = np.int64(0)
    for i in range(len(pairs)):
        if pairs[i, 1]:
            noise = dither(key, first_row + i)
            rounded = round_off(pairs[i, 1] << counting.shift, counting.bits, noise)
            pairs[i, 1] = (rounded << counting.bits) + 1
            total += pairs[i, 1]
    return total


@kernel(inline="always")
def dither(key: np.uint64, row: int) -> np.uint64:
    """Uniform over the keys, and evenly spread over the rows: a Weyl sequence."""
    return key + np.uint64(row) * _GOLDEN


@kernel(inline="always")
def round_off(value: Integer, bits: int, noise: np.uint64) -> Integer:
    """`value / 2**bits`, rounded up with the probability of its fraction."""
    return (value + np.int64(noise >> np.uint64(1) >> np.uint64(63 - bits))) >> bits


@kernel(inline="always")
def uniform(key: np.uint64, row: int) -> float:
    """A number in [0, 1), by a hash (SplitMix64) of the row's global number."""
    bits = dither(key, row)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits >> np.uint64(11)) * 2.0**-53


def seed_of(*numbers: int) -> np.uint64:
    """The key of one random choice. No placement, chunking or restart changes it."""
    digest = hashlib.blake2b(" ".join(map(str, numbers)).encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))


@kernel
def draw_uniforms(key: np.uint64, first_row: int, out: Array) -> None:
    for i in range(len(out)):
        out[i] = uniform(key, first_row + i)


@kernel
def draw_rows(key: np.uint64, first_row: int, share: float, weight: Array, out: Array) -> None:
    """Keep each row's weight with probability `share`. An empty `weight` is all ones."""
    for i in range(len(out)):
        out[i] = (weight[i] if len(weight) else 1.0) * (uniform(key, first_row + i) < share)
