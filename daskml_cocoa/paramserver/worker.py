"""A worker's handle on a table: push, pull, and the bound on how far it may run ahead."""

from collections import Counter, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.actors.actor import Caller

from .filters import Push
from .layout import Overtaken, TableLayout, TableSettings
from .router import Router
from .store import Store, as_rows, as_values, nonzero_rows
from .wire import KeyList, Packed, Reply

# With eventual consistency a worker waits for nobody else, but must not outrun the servers.
_MOST_IN_FLIGHT = 16


class _Request(NamedTuple):
    replies: Future[dict[int, Reply]]
    keys: Array
    parts: dict[int, slice]
    then: Callable[[Array], object] | None


@dataclass(frozen=True)
class TableSession:
    """All that a task needs to take part in one run. It pickles."""

    settings: TableSettings
    layout: TableLayout
    n_workers: int
    stateless: bool  # whether a function that is started again may pull values from later steps


class Worker:
    """One of the workers of `Table.run`. Use it from one thread.

    Each `push` is one step of this worker. With `staleness=τ`, `push` and `pull` first wait until
    all but its last τ steps have been taken by every worker, applied and replicated.

    Attributes
    ----------
    rank, n_workers : int
        Which worker this is, out of how many.
    step : int
        How many pushes it has made.
    keys_offered, keys_sent : int
        How many keys were given to `push`, and how many left the filters with a value.

    Examples
    --------
    >>> from daskml_cocoa.paramserver import Table
    >>> def count(worker, words):
    ...     worker.push(*np.unique(words, return_counts=True))
    ...     return worker.pull([3]).item()
    >>> with Table(n_keys=10) as table:
    ...     table.run(count, [[3, 3, 5], [3, 9]])
    [3.0, 3.0]
    """

    def __init__(self, session: TableSession, rank: int) -> None:
        self.rank, self.n_workers = rank, session.n_workers
        self.step = self.keys_offered = self.keys_sent = 0
        self._settings, self._stateless = session.settings, session.stateless
        self._filters = deepcopy(list(session.settings.filters))
        self._pulled = Store(session.settings.width)
        self._caller = Caller.in_task(next(iter(session.layout.servers.values())))
        self._router = Router(self._caller, session.layout)
        self._ticks: Counter[int] = Counter()
        self._in_flight: deque[_Request] = deque()

    def pull(self, keys: ArrayLike) -> Array:
        """The values under these keys, which must be increasing.

        Returns
        -------
        ndarray of shape (len(keys),), or (len(keys), width) if the table is wider than 1
        """
        keys = self._settings.check_keys(keys)
        self.wait()
        parts = self._settings.split(keys)
        request = self._router.request("pull", self._key_lists(keys, parts), self.rank)
        return self._unpack(_Request(self._caller.submit(request), keys, parts, None))

    def push(
        self,
        keys: ArrayLike,
        values: ArrayLike,
        *,
        ranges: Iterable[int] | None = None,
        then: Callable[[Array], object] | None = None,
    ) -> None:
        """Send values to be applied under these keys, and return without waiting for that.

        Parameters
        ----------
        keys : array-like of int
            Increasing. May be empty: that still takes a step.
        values : array-like of shape (len(keys),) or (len(keys), columns)
            A row of zeros is the same as no push to that key.
        ranges : iterable of int, optional
            The ranges whose clocks this step advances, by default all. Every worker must name the
            same ones at the same step. Other ranges get no message.
        then : callable, optional
            Called with the keys' values after this step, from within a later call of this
            worker's. It is a `pull` that costs no further message.
        """
        settings = self._settings
        keys = settings.check_keys(keys).copy()
        width = settings.width if settings.update is None else None
        values = settings.check_values(values, len(keys), width)
        parts = self._parts(keys, ranges)
        self.wait()
        rows = as_rows(self._filtered(keys, values.copy()))
        pushes = {
            index: (self._ticks[index], Packed.of(rows[part], settings.drop_zeros))
            for index, part in parts.items()
        }
        request = self._router.request(
            "push", self._key_lists(keys, parts), pushes, self.rank, then is not None
        )
        self._in_flight.append(_Request(self._caller.submit(request), keys, parts, then))
        self._ticks.update(parts.keys())
        self.step += 1
        self.keys_offered += len(keys)
        self.keys_sent += int(np.count_nonzero(nonzero_rows(rows)))

    def wait(self) -> None:
        """Wait as long as the staleness demands, and run the `then` of every finished push."""
        staleness = self._settings.staleness
        self._await_acks(_MOST_IN_FLIGHT if staleness is None else staleness)

    def flush(self) -> None:
        """Wait until all of this worker's pushes are acknowledged: applied and replicated."""
        self._await_acks(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for request in self._in_flight:
            request.replies.cancel()
        self._caller.submit(self._router.close())

    def _await_acks(self, allowed: int) -> None:
        queue = self._in_flight
        while len(queue) > allowed or (queue and queue[0].replies.done()):
            request = queue.popleft()
            if request.then is None:
                self._replies(request)
            else:
                request.then(self._unpack(request))

    def _replies(self, request: _Request) -> dict[int, Reply]:
        if not wait([request.replies], self._settings.timeout).done:
            request.replies.cancel()
            raise TimeoutError(
                f"Worker {self.rank} has waited {self._settings.timeout} s at step {self.step}. "
                "Every worker must push to the same ranges in the same order. If they do, and one "
                "is this slow, raise the table's timeout."
            )
        return request.replies.result()

    def _unpack(self, request: _Request) -> Array:
        rows = np.zeros((len(request.keys), self._settings.width))
        for index, (packed, applied) in self._replies(request).items():
            if applied > self._ticks[index] and not self._stateless:
                raise Overtaken
            part = rows[request.parts[index]]
            positions, nonzero = packed.nonzero(len(part))
            part[positions] = nonzero
        if self._filters:
            self._pulled.write(request.keys, rows)
        return as_values(rows)

    def _parts(self, keys: Array, ranges: Iterable[int] | None) -> dict[int, slice]:
        every = range(self._settings.n_ranges)
        parts = dict.fromkeys(every if ranges is None else map(int, ranges), slice(0))
        if not parts or not all(index in every for index in parts):
            raise ValueError(f"ranges must be some of 0..{every[-1]}, not {list(parts)}.")
        occupied = self._settings.split(keys)
        if strays := occupied.keys() - parts.keys():
            raise ValueError(f"Some keys are in range {min(strays)}, which `ranges` leaves out.")
        return parts | occupied

    def _key_lists(self, keys: Array, parts: dict[int, slice]) -> dict[int, KeyList]:
        return {i: KeyList.of(keys[part], self._settings.cache_keys) for i, part in parts.items()}

    def _filtered(self, keys: Array, values: Array) -> Array:
        if not self._filters:
            return values
        pulled = as_values(self._pulled.read(keys))
        for apply in self._filters:
            push = Push(keys, values, pulled, self.rank, self.n_workers, self.step)
            values = np.asarray(apply(push), np.float64)
            if values.shape != push.values.shape:
                raise ValueError(
                    f"A filter must return values of shape {push.values.shape}, with zeros for "
                    f"what it withholds, but {apply!r} returned shape {values.shape}."
                )
        return values
