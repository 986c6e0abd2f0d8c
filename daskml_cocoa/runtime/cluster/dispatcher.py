"""Running tasks on the current client, if there is one, such that no wait is blind."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent import futures as threads
from contextlib import ExitStack, contextmanager
from typing import Any, Self, TypeVar

import dask
import dask.threaded
from dask.base import named_schedulers
from dask.typing import Key
from dask.utils import key_split
from distributed import Client, Future, KilledWorker, get_worker, worker_client

from daskml_cocoa.runtime import _distributed
from daskml_cocoa.runtime.blas import serial_blas
from daskml_cocoa.runtime.shard import StateLost

from .adaptive import raised_minimum
from .connection import POLL_SECONDS, Connection
from .health import Health
from .roster import Roster

T = TypeVar("T")

# Larger values go straight to a worker's memory instead of riding in the task graph.
_INLINE_BYTES = 4 << 20
# The scheduler holds what is scattered through it, so it gets about this much at a time.
_SCATTER_BYTES = 16 << 20
# A task is blamed once so many workers have died while they ran it, as by Dask's default.
_MOST_DEATHS = 4
# A wait with nothing wrong is logged this often. That is rarer than a fault, which says more.
_LONG_WAIT_SECONDS = 25.0


def _in_task() -> bool:
    try:
        get_worker()
    except ValueError:
        return False
    return True


def local_scheduler() -> Callable[..., Sequence[object]] | None:
    """The scheduler of this machine that Dask's settings ask for, if any."""
    chosen = dask.config.get("scheduler", None)
    return named_schedulers.get(chosen.lower()) if isinstance(chosen, str) else None


def _synchronous() -> bool:
    """Whether Dask itself would pass over a client, and run every task on this thread."""
    return local_scheduler() is named_schedulers["synchronous"]


def check_releases() -> None:
    """Before a graph of ours is handed to the user: raise if a worker has another release."""
    if _in_task() or _synchronous():
        return
    try:
        client = Client.current()
    except ValueError:
        return
    if not client.asynchronous and client.status == "running":
        health = Health(connection := Connection(client))
        Roster(connection).usable(lambda: health.look(waited=0), waiting=False)


class Dispatcher:
    """A context that finds the client, sends it values and tasks, and waits for their results."""

    client: Client = None

    def __init__(self, limit_blas: bool) -> None:
        self._limit_blas = limit_blas
        self._exit = ExitStack()
        self._deaths: Counter[Key] = Counter()  # of workers, by the task that they ran

    def __enter__(self) -> Self:
        if _in_task():  # as in a grid search on joblib's Dask backend: give up the task's thread
            self.client = self._exit.enter_context(worker_client())
        elif not _synchronous():
            try:
                self.client = Client.current()
            except ValueError:
                self.client = None
        self.connection = Connection(self.client)
        self.health, self._roster = Health(self.connection), Roster(self.connection)
        self._restarts = self.client and _distributed.restarts(self.client)
        if self._limit_blas:
            self._exit.enter_context(serial_blas())
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    @property
    def was_restarted(self) -> bool:
        return _distributed.restarts(self.client) != self._restarts

    def check_inputs(self) -> None:
        """Raise if what the tasks need is gone for good."""
        self.connection.check()  # closing a client cancels its futures too

    @contextmanager
    def _submitting(self) -> Iterator[None]:
        """For tasks that Dask may place, but not on a worker with another release."""
        allowed = {"workers": list(self.workers())} if self._roster.has_strangers else {}
        with self.connection.explaining(), dask.annotate(**allowed):
            yield

    def _map(
        self,
        function: Callable[..., T],
        name: str,
        watch: Callable[[], object],
        *columns: Iterable[object],
    ) -> list[T]:
        with self._submitting():
            tasks = self.client.map(function, *columns, key=name, pure=False, priority=1)
        try:
            return self.gather(tasks, watch)
        finally:
            release(tasks)

    def gather(self, futures: list[Future], watch: Callable[[], object] | None = None) -> list[Any]:
        """Wait for results, calling `watch` now and then, so that no wait is blind.

        If `watch` raises, the gathering ends by itself once the caller releases the futures.
        """
        try:
            return self._wait(self.client.gather, futures, watch or self.workers)
        except KilledWorker as error:
            self._deaths[error.task] += error.allowed_failures + 1
            if self._deaths[error.task] < _MOST_DEATHS:
                raise StateLost(f"lost worker {error.last_worker.address}") from error
            raise RuntimeError(
                f"The task {error.task} keeps killing the workers that run it. If they run out of "
                "memory, use smaller chunks or give them more."
            ) from error
        except (threads.CancelledError, asyncio.CancelledError):
            self.check_inputs()
            raise

    def wait(self, futures: list[Future], watch: Callable[[], object]) -> None:
        """Like `gather`, but the results stay where they are."""
        self._map(_ignore, "wait-for-data", watch, futures)

    def _wait(
        self,
        method: Callable[..., Awaitable[list[T]]],
        items: Sequence[object],
        watch: Callable[[], object],
        **options: object,
    ) -> list[T]:
        began = time.monotonic()

        def look_around() -> None:
            self.check_inputs()
            self.health.look(waited := time.monotonic() - began)
            if min(waited, self.connection.silent_for) >= _LONG_WAIT_SECONDS:
                self.connection.notify("waiting", _still_waiting(items, waited))
            watch()

        with self.connection.explaining():
            # Made on this thread, where Dask can tell whether we are inside a task.
            request = method(items, asynchronous=True, **options)
        return self.connection.finish(self.connection.start(lambda: request), look_around)

    def workers(self) -> dict[str, int]:
        """Threads by address, for the workers that can be given tasks now."""
        return self._roster.usable(lambda: self.health.look(waited=0))

    def wait_for_workers(self) -> dict[str, int]:
        demand: list[Future] = []  # a pending task is what makes an adaptive cluster grow
        try:
            while not (running := self.workers()):
                if all(task.done() for task in demand):
                    with self.connection.explaining():
                        demand = self.client.map(bool, [0], key="wait-for-workers", pure=False)
                time.sleep(POLL_SECONDS)
                self.health.look(waited=0)
        finally:
            release(demand)
        return running

    def ask_for_workers(self, n_blocks: int, threads_per_worker: int) -> None:
        """Have an adaptive cluster keep a thread for each block, until this session ends."""
        adaptive = _distributed.adaptive_of(self.client)
        if adaptive is not None:
            self._exit.enter_context(raised_minimum(adaptive, -(-n_blocks // threads_per_worker)))

    def ship(self, value: T, nbytes: int, address: str) -> T | Future:
        """A task argument that stands for a value in this process."""
        return value if nbytes <= _INLINE_BYTES else self.scatter([value], address)[0]

    def ship_all(self, sized: Iterable[tuple[T, int]], address: str) -> Iterator[T | Future]:
        """Like `ship`, for values and their sizes that go in one graph, and so add up."""
        batch, nbytes = [], 0
        for value, size in sized:
            batch.append(value)
            nbytes += size
            if nbytes >= _SCATTER_BYTES:
                yield from self.scatter(batch, address)
                batch, nbytes = [], 0
        # The call's own arguments need room in the graph too.
        yield from batch if nbytes <= _INLINE_BYTES // 4 else self.scatter(batch, address)

    def scatter(self, values: Sequence[object], address: str) -> list[Future]:
        """Put values in a worker's memory. Raises StateLost if that worker cannot take them."""
        options = {"workers": [address], "hash": False, "timeout": 1}
        try:
            return self._wait(self.client.scatter, values, self.workers, **options)
        except (KeyError, OSError) as error:  # it has left; it is dying, paused or retiring
            raise StateLost(f"cannot send data to worker {address} ({error!r})") from error


def _still_waiting(items: Sequence[object], seconds: float) -> str:
    tasks = [item for item in items if isinstance(item, Future)]
    if not (left := [task for task in tasks if not task.done()]):
        return f"Still moving data between the client and the workers, after {seconds:.0f} s."
    return (
        f"Still waiting after {seconds:.0f} s for {len(left):,} of {len(tasks):,} "
        f"{key_split(left[0].key)} tasks, or for the tasks that they need."
    )


def release(futures: Iterable[object]) -> None:
    """Drop our claim on these futures. Cancelling would also hit keys that the user persisted."""
    for future in futures:
        if isinstance(future, Future):
            future.release()


def _ignore(result: object) -> None:
    """A task that ends once its argument exists."""
