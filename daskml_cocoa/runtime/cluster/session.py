"""The current client, if there is one, and the futures that a fit has made on it."""

import asyncio
import time
import uuid
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from concurrent import futures as threads
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import dask
import dask.threaded
import numpy as np
from dask.base import named_schedulers
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key
from distributed import Client, Future, KilledWorker, get_worker, worker_client

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import _distributed
from daskml_cocoa.runtime.blas import serial_blas
from daskml_cocoa.runtime.recovery.digest import Expected
from daskml_cocoa.runtime.shard import StateLost

from .adaptive import raised_minimum
from .chunks import digest_of, hold_chunk, is_readable, read_chunk
from .connection import POLL_SECONDS, Connection, Losses, logger
from .health import Health
from .roster import Roster

T = TypeVar("T")

# Larger values go straight to a worker's memory instead of riding in the task graph.
_INLINE_BYTES = 4 << 20
# The scheduler holds what is scattered through it, so it gets about this much at a time.
_SCATTER_BYTES = 16 << 20
_MOST_RECOVERIES = 8
# A task is blamed once so many workers have died while they ran it, as by Dask's default.
_MOST_DEATHS = 4


@dataclass(eq=False)
class RemoteChunk:
    """A chunk of the user's input, on the cluster.

    Dask computes a lost chunk again, perhaps with another result. So whatever reads the future
    must do so by `read_chunk`, with `expected`.
    """

    future: Future
    name: str
    graph: Any
    key: Any
    may_spill: bool  # if so, the future is that of `hold_chunk`
    digest: bytes | None = None  # known from the first `apply` or `fetch`

    @property
    def expected(self) -> Expected | None:
        return None if self.digest is None else Expected(self.name, self.digest)


class _UnreadInput(NamedTuple):
    chunks: list[RemoteChunk]
    losses: Losses


Job: TypeAlias = tuple[Callable[[Any], Any], Any]  # a function, and the chunk to call it on


def _in_task() -> bool:
    try:
        get_worker()
    except ValueError:
        return False
    return True


def _local_scheduler() -> Callable[..., Any] | None:
    """The scheduler of this machine that Dask's settings ask for, if any."""
    chosen = dask.config.get("scheduler", None)
    return named_schedulers.get(chosen.lower()) if isinstance(chosen, str) else None


def _synchronous() -> bool:
    """Whether Dask itself would pass over a client, and run every task on this thread."""
    return _local_scheduler() is named_schedulers["synchronous"]


def _compute_here(graph: Any, keys: list[Any]) -> Sequence[Any]:
    return (_local_scheduler() or dask.threaded.get)(graph, keys)


class Session:
    """Owns futures, and releases them on exit: a traceback would otherwise keep them alive."""

    client: Any = None

    def __init__(self, limit_blas: bool = True) -> None:
        self._limit_blas = limit_blas
        self._exit = ExitStack()
        self._inputs: list[RemoteChunk] = []
        self._unread: _UnreadInput | None = None
        self._deaths: Counter[Key] = Counter()  # of workers, by the task that they ran
        self.id = uuid.uuid4().hex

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
        release(chunk.future for chunk in self._inputs)
        self._exit.close()

    def evaluate(self, graph: Any, keys: list[Any], may_spill: Container[Any] = ()) -> list[Any]:
        """Compute these keys, once: to `RemoteChunk`s on a cluster, and otherwise to values."""
        if self.client is None:
            return list(_compute_here(graph, keys))
        self._read([])
        self.wait_for_workers()
        with self.connection.explaining():
            losses = Losses(self.connection)
        chunks = [RemoteChunk(None, f"chunk {key}", graph, key, key in may_spill) for key in keys]
        self._compute(chunks)
        self._inputs += chunks
        self._unread = _UnreadInput(chunks, losses)
        return chunks

    def compute(self, graph: Any, key: Any) -> Any:
        """The value of one key, in this process."""
        if self.client is None:
            return _compute_here(graph, [key])[0]

        def attempt() -> Any:
            self.wait_for_workers()
            with self._submitting():
                futures = self.client.get(graph, [key], sync=False)
            try:
                return self.gather(futures)[0]
            finally:
                release(futures)

        return self._persisting(attempt)

    def keep(self, chunk: Any, key: Any) -> dict[Any, Any]:
        """A graph that gives this chunk under `key` after the session, and checks it each time."""
        if not isinstance(chunk, RemoteChunk):
            return {key: DataNode(key, chunk)}
        held = chunk.future.key
        check = Task(key, read_chunk, _itself, chunk.expected, TaskRef(held))
        return {held: Future(held, self.client), key: check}

    def apply(self, jobs: Sequence[Job]) -> list[Any]:
        """Call each function on its chunk, wherever that chunk is."""
        here = iter([f(chunk) for f, chunk in jobs if not isinstance(chunk, RemoteChunk)])
        there = iter(self._read([job for job in jobs if isinstance(job[1], RemoteChunk)]))
        return [next(there if isinstance(chunk, RemoteChunk) else here) for _, chunk in jobs]

    def fetch(self, chunks: list[Any]) -> list[Any]:
        """These chunks' values, in this process."""
        return self.apply([(_itself, chunk) for chunk in chunks])

    def recover_input(self) -> None:
        """Compute again the chunks that Dask has given up on, or that were on a lost disk."""
        self.check_inputs()
        # With few `allowed-failures`, Dask fails a task whose worker has died.
        if failed := [chunk for chunk in self._inputs if chunk.future.status == "error"]:
            self._start_again(failed)
        if chunks := [chunk for chunk in self._inputs if chunk.may_spill]:
            names = {worker["name"] for worker in self.connection.describe_workers().values()}
            check = partial(is_readable, names)
            readable = self._map(check, "find-chunk", self.workers, [c.future for c in chunks])
            self._start_again([c for c, found in zip(chunks, readable, strict=True) if not found])

    def _read(self, jobs: list[Job]) -> list[Any]:
        """Run jobs on remote chunks. The first after `evaluate` take all its chunks' digests."""
        if self._unread is None:
            return [answer for answer, _ in self._run(jobs, self.workers)]
        (chunks, losses), self._unread = self._unread, None
        covered = {chunk for _, chunk in jobs}
        every = jobs + [(_nothing, chunk) for chunk in chunks if chunk not in covered]

        def watch() -> None:
            losses.poll()
            self.workers()

        replies = self._run(every, watch)
        if losses.occurred():
            # A task that ran twice may have given X one result and y another.
            logger.warning("A worker was lost while the input was computed: starting again.")
            losses = self._start_again(chunks)
            earlier, replies = replies, self._run(every, watch)
            if losses.occurred():  # which does no harm if the input repeats
                for (_, chunk), (_, before), (_, now) in zip(every, earlier, replies, strict=True):
                    Expected(chunk.name, before).compare(now)
        for (_, chunk), (_, found) in zip(every, replies, strict=True):
            chunk.digest = found
        return [answer for answer, _ in replies[: len(jobs)]]

    def _compute(self, chunks: list[RemoteChunk]) -> None:
        for _, group in groupby(chunks, lambda chunk: id(chunk.graph)):
            own = list(group)
            with self._submitting():
                futures = self.client.get(own[0].graph, [chunk.key for chunk in own], sync=False)
                raw = [f for f, chunk in zip(futures, own, strict=True) if chunk.may_spill]
                # Ahead of further chunks, so that each is dealt with before Dask can spill it.
                hold = partial(hold_chunk, self.id)
                held = iter(self.client.map(hold, raw, key="chunk", pure=False, priority=1))
            for chunk, future in zip(own, futures, strict=True):
                chunk.future = next(held) if chunk.may_spill else future
            release(raw)

    def _start_again(self, chunks: list[RemoteChunk]) -> Losses:
        release(chunk.future for chunk in chunks)
        losses = Losses(self.connection)  # the releases are sent while this waits for its reply
        self._compute(chunks)
        return losses

    def _run(self, jobs: list[Job], watch: Callable[[], Any]) -> list[tuple[Any, bytes]]:
        def attempt() -> list[tuple[Any, bytes]]:
            columns = zip(*((f, chunk.expected, chunk.future) for f, chunk in jobs), strict=True)
            return self._map(_read_with_digest, "describe", watch, *columns) if jobs else []

        return self._persisting(attempt)

    def _persisting(self, attempt: Callable[[], T]) -> T:
        for _ in range(_MOST_RECOVERIES):
            with suppress(StateLost):
                return attempt()
            with suppress(StateLost):
                self.recover_input()
        return attempt()

    @contextmanager
    def _submitting(self) -> Iterator[None]:
        """For tasks that Dask may place, but not on a worker with another release."""
        allowed = {"workers": list(self.workers())} if self._roster.has_strangers else {}
        with self.connection.explaining(), dask.annotate(**allowed):
            yield

    def _map(
        self, function: Callable[..., Any], name: str, watch: Callable[[], Any], *columns: Any
    ) -> list[Any]:
        with self._submitting():
            tasks = self.client.map(function, *columns, key=name, pure=False, priority=1)
        try:
            return self.gather(tasks, watch)
        finally:
            release(tasks)

    def gather(self, futures: list[Future], watch: Callable[[], Any] | None = None) -> list[Any]:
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

    def wait(self, futures: list[Future], watch: Callable[[], Any]) -> None:
        """Like `gather`, but the results stay where they are."""
        self._map(_nothing, "wait", watch, futures)

    def _wait(
        self, method: Callable[..., Any], items: list[Any], watch: Callable[[], Any], **options: Any
    ) -> list[Any]:
        began = time.monotonic()

        def look_around() -> None:
            self.check_inputs()
            self.health.look(time.monotonic() - began)
            watch()

        with self.connection.explaining():
            # Made on this thread, where Dask can tell whether we are inside a task.
            request = method(items, asynchronous=True, **options)
        return self.connection.finish(self.connection.start(lambda: request), look_around)

    def check_inputs(self) -> None:
        self.connection.check()  # closing a client cancels its futures too
        if any(chunk.future.status == "cancelled" for chunk in self._inputs):
            if _distributed.restarts(self.client) != self._restarts:
                raise RuntimeError(
                    "The Dask cluster was restarted by a client while it was in use, which drops "
                    "all its data. Run the call again. With `checkpoint_dir`, a fit resumes."
                )
            raise RuntimeError(
                "Part of the input is gone and cannot be rebuilt: it was cancelled, or was "
                "scattered to a worker that has died. Build the input from a lazy graph "
                "(read_parquet, from_array, read_svmlight) so that lost chunks can be recomputed."
            )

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


def holds_futures(graph: Any) -> bool:
    layers = (layer for layer in graph.layers.values() if layer.is_materialized())
    return any(isinstance(task, Future) for layer in layers for task in layer.values())


def name_chunks(argument: str, chunks: Array) -> None:
    """Have errors call a 2-D grid of chunks by the argument that they came from."""
    for (row, column), chunk in np.ndenumerate(chunks):
        if isinstance(chunk, RemoteChunk):
            chunk.name = f"chunk {row if chunks.shape[1] == 1 else (row, column)} of {argument}"


def _read_with_digest(
    function: Callable[[Any], Any], expected: Expected | None, held: Any
) -> tuple[Any, bytes]:
    return read_chunk(function, expected, held), digest_of(held)


def _itself(chunk: Any) -> Any:
    return chunk


def _nothing(chunk: Any) -> None:
    """A job for a chunk of which only the digest is wanted."""
