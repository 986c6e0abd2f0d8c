"""The two lossless ways to shorten a message: key caching and zero removal."""

from collections import OrderedDict
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array

from .store import nonzero_rows

# A shorter list costs less to send than a miss costs to mend.
FEWEST_KEYS_CACHED = 64
# Of each server: 256 MB.
MOST_KEYS_CACHED = 2**25


class UnknownKeys(Exception):
    """The server was sent the digest of a key list that it does not hold."""


class KeyList(NamedTuple):
    """Keys on their way to a server: the list, its digest, or both, to fill the cache."""

    keys: Array | None
    digest: bytes | None

    @classmethod
    def of(cls, keys: Array, cached: bool) -> "KeyList":
        worthwhile = cached and len(keys) >= FEWEST_KEYS_CACHED
        return cls(keys, sha256(keys.data).digest()[:16] if worthwhile else None)

    def abridged(self) -> "KeyList":
        return self if self.digest is None else KeyList(None, self.digest)


class KeyCache:
    """The key lists that a server has seen most recently."""

    def __init__(self, capacity: int = MOST_KEYS_CACHED) -> None:
        self._lists: OrderedDict[bytes, Array] = OrderedDict()
        self._room = capacity

    def resolve(self, message: KeyList) -> Array:
        keys, digest = message
        if digest is not None and digest in self._lists:
            self._lists.move_to_end(digest)
            return self._lists[digest]
        if keys is None:
            raise UnknownKeys
        if digest is not None:
            self._lists[digest] = keys
            self._room -= len(keys)
            while self._room < 0:
                self._room += len(self._lists.popitem(last=False)[1])
        return keys


class Packed(NamedTuple):
    """Rows on the wire. With `present`, one bit per key, the rows of zeros are left out."""

    rows: Array
    present: bytes | None

    @classmethod
    def of(cls, rows: Array, drop_zeros: bool) -> "Packed":
        if not drop_zeros:
            return cls(rows, None)
        mask = nonzero_rows(rows)
        return cls(rows.compress(mask, axis=0), np.packbits(mask).tobytes())

    def nonzero(self, n_keys: int) -> tuple[Array, Array]:
        """The positions of the rows that are not zero, and those rows."""
        if self.present is None:
            positions = np.flatnonzero(nonzero_rows(self.rows))
            return positions, self.rows[positions]
        bits = np.unpackbits(np.frombuffer(self.present, np.uint8), count=n_keys)
        return np.flatnonzero(bits.view(bool)), self.rows


class Reply(NamedTuple):
    """A range's values, and how many of the asking worker's pushes are in them."""

    rows: Packed
    applied: int
