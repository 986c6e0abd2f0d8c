"""The table: a user's handle on a parameter server."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from functools import partial
from numbers import Integral
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.actors.hosts import Hosts

from .filters import Filter
from .layout import Overtaken, TableLost, TableSettings, Update
from .replication import Coordinator
from .store import as_rows, as_values
from .worker import TableSession, Worker

T = TypeVar("T")
Item = TypeVar("Item")

# As many as Dask gives a task by default, since the function itself may be what kills its worker.
_RUN_ATTEMPTS = 4


class Table:
    """Numbers under integer keys, sharded over servers that are Actors on the Dask workers.

    With no client the servers live in this process. Every key starts at zero, and takes memory
    only once it has held something else. Close the table, or use it in a `with` block.

    Parameters
    ----------
    n_keys : int
        Keys run from 0 to `n_keys - 1`. Less than 2**63.
    width : int, default=1
        Numbers under each key. Everywhere, an array of one column is a vector.
    update : callable, optional
        `update(keys, values, pushed)` runs on the server, for the keys of one range that were
        pushed to, and returns their new values. `pushed` is the sum over workers, and may have any
        number of columns. The default adds it to the values.
    server_state : int, default=0
        Further columns of `values` that only `update` sees, such as AdaGrad's sum of squares.
    staleness : int or None, default=0
        How many steps a worker may be ahead of the slowest: 0 is sequential consistency, and τ is
        bounded delay. In both, one step of all the workers is summed and applied as one update.
        None is eventual consistency: each push is applied as it arrives.
    filters : sequence of callable, default=()
        Applied in turn to every push: `KKTFilter`, `ThresholdFilter`, or any function from a
        `Push` to the values to send.
    cache_keys : bool, default=True
        Send a digest instead of a list of keys that the server has seen. A list that it has not
        seen costs a further message, so turn this off if lists never repeat.
    drop_zeros : bool, default=True
        Send one bit instead of a row of zeros.
    replicas : int, default=1
        Further copies of each range, on other servers as far as there are any.
    n_ranges : int, default=64
        The keys are cut into this many equal ranges (at most `n_keys`), each with its own clock.
    n_servers : int, optional
        By default one on each Dask worker, and at each `run` one on each worker that has joined.
    timeout : float, default=600
        Seconds that a worker waits for the others before it raises `TimeoutError`.

    Attributes
    ----------
    bounds : ndarray of shape (n_ranges + 1,)
        Range `i` has the keys from `bounds[i]` up to, but not including, `bounds[i + 1]`.

    Examples
    --------
    >>> def average(keys, values, pushed):
    ...     return pushed[:, 0] / pushed[:, 1]
    >>> def report(worker, reading):
    ...     worker.push([7], [[reading, 1.0]])
    >>> with Table(n_keys=2**40, update=average) as table:
    ...     _ = table.run(report, [1.0, 2.0, 6.0])
    ...     table.pull([7, 8])
    array([3., 0.])
    """

    def __init__(
        self,
        n_keys: int,
        *,
        width: int = 1,
        update: Update | None = None,
        server_state: int = 0,
        staleness: int | None = 0,
        filters: Sequence[Filter] = (),
        cache_keys: bool = True,
        drop_zeros: bool = True,
        replicas: int = 1,
        n_ranges: int = 64,
        n_servers: int | None = None,
        timeout: float = 600.0,
    ) -> None:
        _at_least(1, n_keys=n_keys, width=width, n_ranges=n_ranges)
        _at_least(1, n_servers=1 if n_servers is None else n_servers)
        _at_least(0, server_state=server_state, replicas=replicas)
        _at_least(0, staleness=0 if staleness is None else staleness)
        if n_keys >= 2**63:
            raise ValueError(f"n_keys must be less than 2**63, not {n_keys}: hash keys to 62 bits.")
        if not timeout > 0:
            raise ValueError(f"timeout must be a positive number of seconds, not {timeout!r}.")
        if not isinstance(filters, Sequence) or not all(map(callable, filters)):
            raise ValueError(f"filters must be a list of callables, not {filters!r}.")
        if not callable(update) and (update is not None or server_state):
            raise ValueError("update must be a function, and server_state needs one to use it.")

        n_ranges = int(min(n_ranges, n_keys))
        self.bounds = np.array([int(n_keys) * i // n_ranges for i in range(n_ranges + 1)])
        self._settings = TableSettings(
            self.bounds, width, server_state, update, staleness, filters, cache_keys, drop_zeros,
            timeout,
        )  # fmt: skip
        self._follows_cluster = n_servers is None
        self._hosts = Hosts()
        self._coordinator = Coordinator(self._hosts, self._settings, copies=1 + replicas)
        try:
            workers = self._hosts.workers()
            self._known_workers = set(workers)
            count = n_servers or len(workers)
            self._coordinator.add([workers[i % len(workers)] for i in range(count)])
        except BaseException:
            self.close()
            raise

    def run(
        self,
        function: Callable[[Worker, Any], T],
        items: Iterable[object],
        *,
        stateless: bool = False,
    ) -> list[T]:
        """Call `function(worker, item)` for all items at once, and return the results in order.

        Each call is one worker of the table, and a Dask task (or a local thread). An item that is
        a future or a Dask collection arrives as its value. Steps go on without the workers that
        have returned.

        If a Dask worker dies, its calls start again elsewhere, and the steps that they had already
        taken are not applied again. If such a call pulls values that those steps have changed, the
        table goes back to where the run began, and all the calls start again.

        Parameters
        ----------
        function : callable
        items : iterable
        stateless : bool, default=False
            A promise that `function` carries nothing that it has pulled past its next push. It
            can then catch up from the present values, and the run never goes back.
        """
        items = list(items)
        for _ in range(_RUN_ATTEMPTS):
            with suppress(Overtaken):
                return self._attempt(function, items, stateless)
        raise RuntimeError(
            f"Workers died in {_RUN_ATTEMPTS} attempts at this run, so the table is as it was "
            "before it. Split the work into shorter runs, or pass stateless=True if the function "
            "carries nothing that it has pulled past its next push."
        )

    def _attempt(
        self, function: Callable[[Worker, Any], T], items: list[object], stateless: bool
    ) -> list[T]:
        session, results, undo = self.open_session(len(items), stateless), {}, False
        try:
            with closing(self._hosts.run_all(partial(_work, session, function), items)) as progress:
                for finished in progress:
                    self._coordinator.check()
                    results.update(finished)
                    if finished and len(results) < len(items):
                        ranks = tuple(rank for rank in range(len(items)) if rank not in results)
                        self._coordinator.publish(ranks=ranks)
        except Overtaken:
            undo = True
            raise
        finally:
            with suppress(TableLost):  # after an error, this is what stops the other workers
                self._coordinator.new_session(undo=undo)
        return [results[rank] for rank in range(len(items))]

    def open_session(self, n_workers: int, stateless: bool = True) -> TableSession:
        """End any run and start one, for a caller that makes each `Worker` in a task of its own.

        :meta private:
        """
        workers = self._hosts.workers() if self._follows_cluster else []
        if joined := [worker for worker in workers if worker not in self._known_workers]:
            self._known_workers.update(joined)
            self._coordinator.add(joined)
        layout = self._coordinator.new_session(n_workers)
        return TableSession(self._settings, layout, n_workers, stateless)

    def pull(self, keys: ArrayLike) -> Array:
        """The values now under these keys, which must be increasing."""
        keys = self._settings.check_keys(keys)
        parts = {index: keys[part] for index, part in self._settings.split(keys).items()}
        found = self._coordinator.on_primaries("read", parts)
        empty = np.empty((0, self._settings.width))
        return as_values(np.concatenate([empty, *(found[index] for index in parts)]))

    def items(self) -> tuple[Array, Array]:
        """The keys whose values are not all zero, in order, and those values."""
        every = dict.fromkeys(range(self._settings.n_ranges))
        found = self._coordinator.on_primaries("items", every)
        keys, rows = zip(*(found[index] for index in every), strict=True)
        return np.concatenate(keys), as_values(np.concatenate(rows))

    def assign(self, keys: ArrayLike, values: ArrayLike) -> None:
        """Set the values under these increasing keys, between runs. `update` is not called."""
        keys = self._settings.check_keys(keys)
        rows = as_rows(self._settings.check_values(values, len(keys), self._settings.width))
        if self._coordinator.layout.ranks:
            self._coordinator.new_session()
        parts = {i: (keys[part], rows[part]) for i, part in self._settings.split(keys).items()}
        self._coordinator.on_primaries("assign", parts)

    @property
    def servers(self) -> dict[int, str | None]:
        """The address of each server's Dask worker (None with no client), by server number."""
        return {name: at.worker for name, at in self._coordinator.layout.servers.items()}

    @property
    def holders(self) -> tuple[tuple[int, ...], ...]:
        """For each range, the numbers of its primary server and then of its replicas."""
        return self._coordinator.layout.holders

    @property
    def bytes(self) -> int:
        """The size of all messages to and from the servers so far, replication included."""
        return self._coordinator.traffic()

    def add_server(self) -> int:
        """Start a server on the Dask worker that has fewest, and return its number.

        Only the ranges that the new server takes over move. A run may be under way.
        """
        load = Counter(self.servers.values())
        worker = min(self._hosts.workers(), key=load.__getitem__)
        self._known_workers.add(worker)
        return self._coordinator.add([worker])[0]

    def remove_server(self, server: int) -> None:
        """Hand a server's ranges to the others, and stop it. A run may be under way."""
        if server not in self.servers or len(self.servers) == 1:
            raise ValueError(
                f"Cannot remove server {server!r}: the servers are {list(self.servers)}, and one "
                "must remain."
            )
        self._coordinator.remove(server)

    def close(self) -> None:
        """Stop the servers and free the values."""
        self._coordinator.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _work(session: TableSession, function: Callable[[Worker, Item], T], rank: int, item: Item) -> T:
    with Worker(session, rank) as worker:
        result = function(worker, item)
        worker.flush()
        return result


def _at_least(least: int, **counts: object) -> None:
    for name, count in counts.items():
        if not isinstance(count, Integral) or int(count) < least:
            raise ValueError(f"{name} must be an integer of at least {least}, not {count!r}.")
