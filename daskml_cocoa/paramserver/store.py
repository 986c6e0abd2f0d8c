"""Rows of numbers under sorted keys. Memory follows the keys in use, not the largest key."""

import numpy as np

from daskml_cocoa._typing import Array


def nonzero_rows(rows: Array) -> Array:
    """A mask of the rows that hold anything but zeros."""
    mask = rows[:, 0] != 0
    for column in rows.T[1:]:  # several times as fast as `any` over a short axis
        mask |= column != 0
    return mask


def as_rows(values: Array) -> Array:
    """Users see one column as a vector; inside, everything has two axes."""
    return values[:, None] if values.ndim == 1 else values


def as_values(rows: Array) -> Array:
    """The inverse of `as_rows`."""
    return rows[:, 0] if rows.shape[1] == 1 else rows


def match(left: Array, right: Array) -> tuple[Array, Array]:
    """Positions in each of the keys that two increasing lists share."""
    if len(left) > len(right):
        return match(right, left)[::-1]
    in_right = np.minimum(np.searchsorted(right, left), len(right) - 1)
    in_left = np.flatnonzero(right[in_right] == left)
    return in_left, in_right[in_left]


def look_up(keys: Array, values: Array, wanted: Array) -> Array:
    """The values under the `wanted` keys, with zeros for those that are not among `keys`."""
    found = np.zeros((len(wanted), *values.shape[1:]))
    asked, held = match(wanted, keys)
    found[asked] = values[held]
    return found


def sum_by_key(parts: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Add (keys, rows) pairs up, in the order given, so that rounding is reproducible."""
    if len(parts) == 1:
        return parts[0]
    keys = np.sort(np.concatenate([keys for keys, _ in parts]), kind="stable")  # merges runs
    keys = keys[np.diff(keys, prepend=-1) != 0]
    total = np.zeros((len(keys), max(rows.shape[1] for _, rows in parts)))  # an empty push has one
    for part_keys, rows in parts:
        total[np.searchsorted(keys, part_keys)] += rows
    return keys, total


class Store:
    """A map from key to row, in which an absent key reads as zeros."""

    def __init__(self, width: int) -> None:
        self.keys = np.empty(0, np.int64)
        self.rows = np.empty((0, width))

    def read(self, keys: Array, width: int | None = None) -> Array:
        """The first `width` columns of the rows under these increasing keys."""
        return look_up(self.keys, self.rows[:, :width], keys)

    def nonzero(self, width: int) -> tuple[Array, Array]:
        """The keys with anything in their first `width` columns, and those columns."""
        mask = nonzero_rows(self.rows[:, :width])
        return self.keys[mask], self.rows[mask, :width]

    def write(self, keys: Array, rows: Array) -> None:
        """Replace the rows under these increasing keys."""
        given, held = match(keys, self.keys)
        self.rows[held] = rows[given]
        new = nonzero_rows(rows)
        new[given] = False
        if new.any():
            places = np.searchsorted(self.keys, keys[new])
            self.keys = np.insert(self.keys, places, keys[new])
            self.rows = np.insert(self.rows, places, rows[new], axis=0)
