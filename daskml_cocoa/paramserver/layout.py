"""What servers, workers and the coordinator must agree on, and the errors when they do not."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.actors.actor import Address

from .filters import Filter

Update: TypeAlias = Callable[[Array, Array, Array], Array]

# Between attempts to reach a server that is silent, but not known to be dead.
RETRY_SECONDS = 0.5


@dataclass(frozen=True)
class TableSettings:
    """The settings of a table, fixed for its life. `Table` describes each."""

    bounds: Array
    width: int
    server_state: int
    update: Update | None
    staleness: int | None
    filters: Sequence[Filter]
    cache_keys: bool
    drop_zeros: bool
    timeout: float

    @property
    def n_ranges(self) -> int:
        return len(self.bounds) - 1

    def check_keys(self, keys: ArrayLike) -> Array:
        keys = np.asarray(keys)
        if keys.ndim != 1 or (keys.size and keys.dtype.kind not in "iu"):
            raise ValueError(
                f"keys must be a vector of integers, not {keys.dtype} of shape {keys.shape}."
            )
        if (keys[1:] <= keys[:-1]).any():
            raise ValueError("keys must be increasing, without repeats: see numpy.unique.")
        if keys.size and not 0 <= int(keys[0]) <= int(keys[-1]) < int(self.bounds[-1]):
            raise ValueError(
                f"keys run from {keys[0]} to {keys[-1]}, but must be in 0..{self.bounds[-1] - 1}: "
                "give the table a larger n_keys."
            )
        return np.ascontiguousarray(keys, np.int64)

    def check_values(self, values: ArrayLike, n_keys: int, width: int | None) -> Array:
        """`values` as a vector or matrix with one row per key, and `width` columns if given."""
        values = np.asarray(values, np.float64)
        columns = values.shape[1] if values.ndim == 2 else 1
        if values.ndim not in (1, 2) or len(values) != n_keys or columns != (width or columns or 1):
            shape = (n_keys,) if width in (None, 1) else (n_keys, width)
            raise ValueError(
                f"values must have one row per key, as in {shape}, not {values.shape}."
            )
        return values

    def split(self, keys: Array) -> dict[int, slice]:
        """The part of increasing keys that falls in each range that has any."""
        cuts = np.searchsorted(keys, self.bounds)
        return {int(i): slice(cuts[i], cuts[i + 1]) for i in np.flatnonzero(np.diff(cuts))}


@dataclass(frozen=True)
class TableLayout:
    """Who holds what and who is pushing. Each change makes a new layout, of a higher epoch."""

    epoch: int = 0
    servers: dict[int, Address] = field(default_factory=dict)
    holders: tuple[tuple[int, ...], ...] = ()  # of each range: its primary, then its replicas
    session: int = 0  # clocks start again with each
    ranks: tuple[int, ...] = ()  # the workers of this session that have yet to finish
    undo: bool = False  # whether this session starts from the values that the last one did
    failure: str | None = None

    def by_primary(self, ranges: Iterable[int]) -> dict[int, list[int]]:
        groups: dict[int, list[int]] = {}
        for key_range in ranges:
            groups.setdefault(self.holders[key_range][0], []).append(key_range)
        return groups


class Moved(Exception):
    """The request was made under an earlier layout. Make it again under the next one."""


class SessionOver(RuntimeError):
    """The run that this worker belongs to has ended."""


class Overtaken(RuntimeError):
    """A function that was started again has pulled values from after the step that it is at."""


class TableLost(RuntimeError):
    """Every server that held some range is gone, so the table has lost values."""
