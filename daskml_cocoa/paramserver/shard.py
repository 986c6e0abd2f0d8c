"""One server's copy of one range of keys."""

from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array

from .clock import RangeClock
from .layout import Rules
from .store import Store, as_rows, as_values, nonzero_rows, sum_by_key


class Change(NamedTuple):
    """What a primary sends its replicas: the outcome of a step, not the pushes behind it."""

    keys: Array
    rows: Array
    ranks: tuple[int, ...]  # whose clocks advance


class RangeShard:
    """Values, their clock, and a count of changes that tells which copy is the newest."""

    def __init__(self, width: int) -> None:
        self.store = Store(width)
        self.clock: RangeClock[tuple[Array, Array]] = RangeClock()
        self.version = 0

    def step(self, pushes: dict[int, tuple[Array, Array]], rules: Rules) -> Change:
        """Add up the workers' pushes and work out the update, without making it."""
        keys, pushed = sum_by_key(list(pushes.values()))
        old = self.store.read(keys)
        if rules.update is None:
            new = old + pushed
        elif len(keys):
            values = as_values(old.copy())
            new = np.asarray(rules.update(keys, values, as_values(pushed)), np.float64)
            if new.shape != values.shape:
                raise ValueError(
                    f"update must return the keys' new values, of shape {values.shape}, "
                    f"but returned shape {new.shape}."
                )
            new = as_rows(new)
        else:
            new = old
        changed = nonzero_rows(new != old)
        return Change(keys[changed], new[changed], tuple(pushes))

    def assignment(self, keys: Array, rows: Array) -> Change:
        """Overwrite the leading columns, and keep the server's own."""
        new = self.store.read(keys)
        new[:, : rows.shape[1]] = rows
        return Change(keys, new, ())

    def commit(self, change: Change) -> None:
        self.store.write(change.keys, change.rows)
        self.clock.advance(change.ranks)
        self.version += 1
