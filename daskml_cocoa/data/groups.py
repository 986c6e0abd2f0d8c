"""Groups of rows, which blocks know by a hash of each one's identifier."""

from hashlib import blake2b

import numpy as np

from daskml_cocoa._typing import Array, Shaped

from .convert import factorize

_BITS = 53  # which a float64 holds. Among 100 million groups, about one pair shares a hash.


def group_hashes(chunk: Shaped) -> Array:
    """The same in every chunk, even if one has 7 as an integer and another as a float."""
    codes, seen = factorize(chunk)
    if seen.dtype.kind in "Mm":
        seen = seen.astype(f"{seen.dtype.kind}8[us]")
    if seen.dtype.kind == "f" and (np.abs(seen) < 2**63).all() and not (seen % 1).any():
        seen = seen.astype(np.int64)
    if seen.dtype.kind in "biuMm":
        words = seen.astype(np.uint64)
    else:
        words = np.fromiter(map(_word, seen.tolist()), np.uint64, len(seen))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # as in SplitMix64
        words = (words ^ (words >> shift)) * np.uint64(factor)
    return (words >> (64 - _BITS)).astype(np.float64)[codes]


def _word(identifier: object) -> int:
    if isinstance(identifier, int | float | np.integer | np.floating) and identifier % 1 == 0:
        return int(identifier) % 2**64
    text = str(identifier).encode(errors="surrogatepass")
    return int.from_bytes(blake2b(text, digest_size=8).digest())
