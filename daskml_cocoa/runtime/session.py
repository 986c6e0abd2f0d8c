"""The current client, if there is one, and the futures that a fit has made on it."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from concurrent import futures as threads
from contextlib import ExitStack
from typing import Any, Self

import dask.threaded
from distributed import Client, Future, KilledWorker, get_worker, worker_client

from .blas import serial_blas

logger = logging.getLogger("daskml_cocoa")

_POLL_SECONDS = 0.25
# Larger values go straight to a worker's memory instead of riding in the task graph.
_INLINE_BYTES = 4 << 20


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
        self._said_waiting = False

    def __enter__(self) -> Self:
        if _in_task():  # as in a grid search on joblib's Dask backend: give up the task's thread
            self.client = self._exit.enter_context(worker_client())
        else:
            try:
                self.client = Client.current()
            except ValueError:
                self.client = None
        if self._limit_blas:
            self._exit.enter_context(serial_blas())
        return self

    def __exit__(self, *_: object) -> None:
        release(self._inputs)
        self._exit.close()

    def evaluate(self, graph: Any, keys: list[Any]) -> list[Any]:
        """Compute these keys, once: to futures on a cluster, and otherwise to values."""
        if self.client is None:
            return list(dask.threaded.get(graph, keys))
        chunks = list(self.client.get(graph, keys, sync=False))
        self._inputs += chunks
        return chunks

    def apply(self, jobs: Sequence[tuple[Callable[[Any], Any], Any]]) -> list[Any]:
        """Call each function on its chunk, wherever that chunk is."""
        remote = [job for job in jobs if isinstance(job[1], Future)]
        submitted = []
        try:
            if remote:
                functions, chunks = zip(*remote, strict=True)
                submitted = self.client.map(_call, functions, chunks, key="describe", pure=False)
            here = iter([f(chunk) for f, chunk in jobs if not isinstance(chunk, Future)])
            there = iter(self.gather(submitted) if remote else [])
        finally:
            release(submitted)
        return [next(there if isinstance(chunk, Future) else here) for _, chunk in jobs]

    def fetch(self, chunks: list[Any]) -> list[Any]:
        """These chunks' values, in this process."""
        return self.gather(chunks) if any(isinstance(c, Future) for c in chunks) else chunks

    def gather(self, futures: list[Future], watch: Callable[[], None] | None = None) -> list[Any]:
        """Wait for results, calling `watch` now and then, so that no wait is blind.

        If `watch` raises, the gathering ends by itself once the caller releases the futures.
        """
        gathering = asyncio.run_coroutine_threadsafe(
            self.client.gather(futures, asynchronous=True), self.client.loop.asyncio_loop
        )
        try:
            while not threads.wait([gathering], _POLL_SECONDS).done:
                self.check_inputs()
                (watch or self.workers)()
            return gathering.result()
        except KilledWorker as error:
            raise RuntimeError(
                f"The task {error.task} keeps killing the workers that run it. If they run out of "
                "memory, use smaller chunks or give them more."
            ) from error
        except (threads.CancelledError, asyncio.CancelledError):
            self.check_inputs()
            raise

    def check_inputs(self) -> None:
        if any(future.status == "cancelled" for future in self._inputs):
            raise RuntimeError(
                "Part of the input is gone and cannot be rebuilt: it was cancelled, or was "
                "scattered to a worker that has died. Build the input from a lazy graph "
                "(read_parquet, from_array, read_svmlight) so that lost chunks can be recomputed."
            )

    def workers(self) -> dict[str, int]:
        """Threads by address, for the workers that are neither paused nor retiring."""
        running = self.client.sync(self.client.scheduler.ncores_running)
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
        return value if nbytes <= _INLINE_BYTES else self.scatter(value, address)

    def scatter(self, value: Any, address: str) -> Future:
        return self.client.scatter([value], workers=[address], hash=False, timeout=1)[0]


def release(futures: Iterable[Any]) -> None:
    """Drop our claim on these futures. Cancelling would also hit keys that the user persisted."""
    for future in futures:
        if isinstance(future, Future):
            future.release()


def _call(function: Callable[[Any], Any], chunk: Any) -> Any:
    return function(chunk)
