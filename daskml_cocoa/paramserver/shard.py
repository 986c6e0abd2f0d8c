"""One server's copy of one range of keys, with the clock that has each push applied once."""

from collections import Counter
from collections.abc import Collection
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array

from .layout import TableSettings
from .store import Store, as_rows, as_values, nonzero_rows, sum_by_key

KeyedRows = tuple[Array, Array]


class RangeClock:
    """How many pushes of each worker a range has applied, and the pushes still waiting.

    `applied` is replicated with the values. The waiting pushes are not: their senders keep them
    until they are acknowledged, and send them again to whichever server takes the range over.
    """

    def __init__(self, session: int = 0) -> None:
        self.session = session
        self.applied: Counter[int] = Counter()
        self.waiting: dict[tuple[int, int], KeyedRows] = {}

    def has_applied(self, rank: int, tick: int) -> bool:
        return tick < self.applied[rank]

    def due(self, ranks: Collection[int], together: bool) -> dict[int, KeyedRows]:
        """The next push of each of these workers: of all of them or of none, if `together`."""
        ready = {
            rank: self.waiting[rank, self.applied[rank]]
            for rank in ranks
            if (rank, self.applied[rank]) in self.waiting
        }
        return {} if together and len(ready) < len(ranks) else ready

    def advance(self, ranks: Collection[int]) -> None:
        for rank in ranks:
            self.waiting.pop((rank, self.applied[rank]), None)
            self.applied[rank] += 1


class Change(NamedTuple):
    """What a primary sends its replicas: the outcome of a step, not the pushes behind it."""

    keys: Array
    rows: Array
    ranks: tuple[int, ...]  # whose clocks advance


class RangeShard:
    """Values, their clock, and a count of changes that tells which copy is the newest."""

    def __init__(self, width: int) -> None:
        self.store = Store(width)
        self.clock = RangeClock()
        self.version = 0
        self._before: Store | None = None  # the values before this session's first step

    def join(self, session: int, undo: bool) -> None:
        """Start this session's clock, unless it runs already."""
        if session != self.clock.session:
            self.store = self._before if undo and self._before else self.store
            self.clock, self._before = RangeClock(session), None

    def step(self, pushes: dict[int, KeyedRows], settings: TableSettings) -> Change:
        """Add up the workers' pushes and work out the update, without making it."""
        keys, pushed = sum_by_key(list(pushes.values()))
        old = self.store.read(keys)
        if settings.update is None:
            new = old + pushed
        elif len(keys):
            values = as_values(old.copy())
            new = np.asarray(settings.update(keys, values, as_values(pushed)), np.float64)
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
        if change.ranks and self._before is None:
            self._before = deepcopy(self.store)
        self.store.write(change.keys, change.rows)
        self.clock.advance(change.ranks)
        self.version += 1
