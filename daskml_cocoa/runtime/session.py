"""The current client, if there is one, and the futures that a fit has made on it."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures as threads
from contextlib import ExitStack
from typing import Any, Self

import dask.threaded
import numpy as np
from distributed import Client, Future, KilledWorker, get_worker, worker_client

from .._typing import Array
from .blas import serial_blas
from .connection import Connection, logger
from .digest import Expected, digest
from .shard import StateLost

# Larger values go straight to a worker's memory instead of riding in the task graph.
_INLINE_BYTES = 4 << 20
# The scheduler holds what is scattered through it, so it gets about this much at a time.
_SCATTER_BYTES = 16 << 20


def _in_task() -> bool:
    try:
        get_worker()
    except ValueError:
        return False
    return True


class Session:
    """Owns futures, and releases them on exit: a traceback would otherwise keep them alive."""

    client: Any = None

    def __init__(self, limit_blas: bool = True) -> None:
        self._limit_blas = limit_blas
        self._exit = ExitStack()
        self._inputs: list[Future] = []
        self._expected: dict[Any, Expected] = {}
        self._said_waiting = False

    def __enter__(self) -> Self:
        if _in_task():  # as in a grid search on joblib's Dask backend: give up the task's thread
            self.client = self._exit.enter_context(worker_client())
        else:
            try:
                self.client = Client.current()
            except ValueError:
                self.client = None
        self.connection = Connection(self.client)
        if self._limit_blas:
            self._exit.enter_context(serial_blas())
        return self

    def __exit__(self, *_: object) -> None:
        release(self._inputs)
        self._exit.close()

    def evaluate(self, graph: Any, keys: list[Any]) -> list[Any]:
        """Compute these keys, once: to futures on a cluster, and otherwise to values.

        Dask computes a lost chunk again, perhaps with another result. So whatever reads one of
        these futures must pass its value through `expected(future).check`.
        """
        if self.client is None:
            return list(dask.threaded.get(graph, keys))
        with self.connection.explaining():
            chunks, digests, disturbed = self._compute(graph, keys)
            if disturbed:
                # A task that ran twice may have given X one result and y another.
                logger.warning("A worker was lost while the input was computed: starting again.")
                release(chunks)
                del self._inputs[-len(chunks) :]
                earlier = digests
                chunks, digests, disturbed = self._compute(graph, keys)
                if disturbed:  # which does no harm if the input repeats
                    for key, before, now in zip(keys, earlier, digests, strict=True):
                        Expected(f"chunk {key}", before).compare(now)
        for chunk, found in zip(chunks, digests, strict=True):
            self._expected.setdefault(chunk.key, Expected(f"chunk {chunk.key}", found))
        return chunks

    def _compute(self, graph: Any, keys: list[Any]) -> tuple[list[Future], list[bytes], bool]:
        """The chunks, their digests, and whether results were lost with a worker meanwhile."""
        present = set(self.connection.ask("ncores"))  # this also lets earlier releases go first
        departed: set[str] = set()

        def note_departures() -> None:
            nonlocal present
            before, present = present, set(self.connection.ask("ncores"))
            departed.update(before - present)

        def watch() -> None:
            note_departures()
            self.workers()

        chunks = list(self.client.get(graph, keys, sync=False))
        self._inputs += chunks
        # Each as soon as its chunk is made, before that can be spilled.
        digesting = self.client.map(digest, chunks, key="digest", pure=False, priority=1)
        try:
            digests = self.gather(digesting, watch)
        finally:
            release(digesting)
        note_departures()
        return chunks, digests, any(map(self._left_with_results, departed))

    def _left_with_results(self, address: str) -> bool:
        """A worker that retires hands its results over first."""
        events = [event for _, event in self.connection.ask("events", topic=address)]
        removals = [event for event in events if event.get("action") == "remove-worker"]
        return not removals or any(event["lost-computed-tasks"] for event in removals)

    def name_chunks(self, argument: str, chunks: Array) -> None:
        """Have errors call this 2-D grid of chunks by the argument that they came from."""
        for (row, column), chunk in np.ndenumerate(chunks):
            if isinstance(chunk, Future):
                position = row if chunks.shape[1] == 1 else (row, column)
                name = f"chunk {position} of {argument}"
                self._expected[chunk.key] = Expected(name, self.expected(chunk).digest)

    def expected(self, chunk: Future) -> Expected:
        """What a future from `evaluate` held at first."""
        return self._expected[chunk.key]

    def apply(self, jobs: Sequence[tuple[Callable[[Any], Any], Any]]) -> list[Any]:
        """Call each function on its chunk, wherever that chunk is."""
        remote = [(f, self.expected(c), c) for f, c in jobs if isinstance(c, Future)]
        submitted = []
        try:
            if remote:
                with self.connection.explaining():
                    columns = zip(*remote, strict=True)
                    submitted = self.client.map(checked_call, *columns, key="describe", pure=False)
            here = iter([f(chunk) for f, chunk in jobs if not isinstance(chunk, Future)])
            there = iter(self.gather(submitted) if remote else [])
        finally:
            release(submitted)
        return [next(there if isinstance(chunk, Future) else here) for _, chunk in jobs]

    def fetch(self, chunks: list[Any]) -> list[Any]:
        """These chunks' values, in this process."""
        remote = [chunk for chunk in chunks if isinstance(chunk, Future)]
        values = iter(self.gather(remote) if remote else [])
        return [
            self.expected(c).check(next(values)) if isinstance(c, Future) else c for c in chunks
        ]

    def gather(self, futures: list[Future], watch: Callable[[], Any] | None = None) -> list[Any]:
        """Wait for results, calling `watch` now and then, so that no wait is blind.

        If `watch` raises, the gathering ends by itself once the caller releases the futures.
        """
        try:
            return self._wait(self.client.gather, futures, watch or self.workers)
        except KilledWorker as error:
            raise RuntimeError(
                f"The task {error.task} keeps killing the workers that run it. If they run out of "
                "memory, use smaller chunks or give them more."
            ) from error
        except (threads.CancelledError, asyncio.CancelledError):
            self.check_inputs()
            raise

    def _wait(
        self, method: Callable[..., Any], items: list[Any], watch: Callable[[], Any], **options: Any
    ) -> list[Any]:
        def look_around() -> None:
            self.check_inputs()
            self.connection.report_silent_workers()
            watch()

        with self.connection.explaining():
            # Made on this thread, where Dask can tell whether we are inside a task.
            request = method(items, asynchronous=True, **options)
        return self.connection.wait(lambda: request, look_around)

    def check_inputs(self) -> None:
        self.connection.check()  # closing a client cancels its futures too
        if any(future.status == "cancelled" for future in self._inputs):
            raise RuntimeError(
                "Part of the input is gone and cannot be rebuilt: it was cancelled, or was "
                "scattered to a worker that has died. Build the input from a lazy graph "
                "(read_parquet, from_array, read_svmlight) so that lost chunks can be recomputed."
            )

    def workers(self) -> dict[str, int]:
        """Threads by address, for the workers that are neither paused nor retiring."""
        running = self.connection.ask("ncores_running")
        if not running and not self._said_waiting:
            logger.warning("The cluster has no running workers: waiting for one.")
        self._said_waiting = not running
        return dict(sorted(running.items()))

    def wait_for_workers(self) -> dict[str, int]:
        while not (running := self.workers()):
            # A pending task is what makes an adaptive cluster grow.
            demand = self.client.map(bool, [0], key="wait-for-workers", pure=False)
            try:
                self.gather(demand)
            finally:
                release(demand)
        return running

    def ship(self, value: Any, nbytes: int, address: str) -> Any:
        """A task argument that stands for a value in this process."""
        return value if nbytes <= _INLINE_BYTES else self.scatter([value], address)[0]

    def ship_all(self, sized: Iterable[tuple[Any, int]], address: str) -> Iterator[Any]:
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

    def scatter(self, values: list[Any], address: str) -> list[Future]:
        """Put values in a worker's memory. Raises StateLost if that worker cannot take them."""
        options = {"workers": [address], "hash": False, "timeout": 1}
        try:
            return self._wait(self.client.scatter, values, self.workers, **options)
        except (KeyError, OSError) as error:  # it has left; it is dying, paused or retiring
            raise StateLost(f"cannot send data to worker {address} ({error!r})") from error


def release(futures: Iterable[Any]) -> None:
    """Drop our claim on these futures. Cancelling would also hit keys that the user persisted."""
    for future in futures:
        if isinstance(future, Future):
            future.release()


def checked_call(function: Callable[[Any], Any], expected: Expected, chunk: Any) -> Any:
    return function(expected.check(chunk))
