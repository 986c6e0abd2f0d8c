"""Sorting numbers by float keys. numba's `argsort` is ten times slower, and slow to compile."""

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array, Integer

_FEW = 48  # up to which insertion is faster than counting
COUNTERS = 256  # words that the spare room needs, besides one for each item


@kernel(inline="always")
def item(key: float, number: Integer) -> Integer:
    """A word that sorts by the key's first six digits, and then by the number."""
    bits = np.float64(key).view(np.int64)
    return ((bits ^ (bits >> 63 & 0x7FFFFFFFFFFFFFFF)) & ~0xFFFFFFFF) | number


@kernel(inline="always")
def number_of(word: Integer) -> Integer:
    return word & 0xFFFFFFFF


@kernel
def sort(items: Array, n: Integer, spare: Array) -> None:
    """Sort the first n by key, a byte at a time. Equal keys stay in their order."""
    if n <= _FEW:
        for i in range(n):
            word, place = items[i], i
            while place and items[place - 1] >> 32 > word >> 32:
                items[place] = items[place - 1]
                place -= 1
            items[place] = word
        return
    places, source, target = spare[:COUNTERS], items[:n], spare[COUNTERS : COUNTERS + n]
    for shift in range(32, 64, 8):
        sign = 128 * (shift == 56)
        for byte in range(COUNTERS):
            places[byte] = 0
        for i in range(n):
            places[np.uint8(source[i] >> shift ^ sign)] += 1
        total = 0
        for byte in range(COUNTERS):
            places[byte], total = total, total + places[byte]
        for i in range(n):
            own = np.uint8(source[i] >> shift ^ sign)
            target[np.uint64(places[own])] = source[i]
            places[own] += 1
        source, target = target, source
