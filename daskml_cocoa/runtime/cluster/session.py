"""The user's input as Dask computes it: once, checked against changes, and again after a loss."""

import uuid
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias, TypeVar

import dask
import dask.threaded
import numpy as np
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Graph, Key
from distributed import Future

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.recovery.digest import Expected
from daskml_cocoa.runtime.shard import StateLost

from .chunks import digest_of, hold_chunk, is_readable, is_spilled, read_chunk
from .connection import Losses, logger
from .dispatcher import Dispatcher, local_scheduler, release
from .memory import CHUNK_SHARE
from .warming import Coming, warm_up

T = TypeVar("T")

_MOST_RECOVERIES = 8


@dataclass(eq=False)
class RemoteChunk:
    """A chunk of the user's input, on the cluster.

    Dask computes a lost chunk again, perhaps with another result. So whatever reads the future
    must do so by `read_chunk`, with `expected`.
    """

    future: Future
    name: str
    graph: Graph
    key: Key
    may_spill: bool  # if so, the future is that of `hold_chunk`
    digest: bytes | None = None  # known from the first `apply` or `fetch`

    @property
    def expected(self) -> Expected | None:
        return None if self.digest is None else Expected(self.name, self.digest)


class _UnreadInput(NamedTuple):
    chunks: list[RemoteChunk]
    losses: Losses


Job: TypeAlias = tuple[Callable[[Any], Any], Any]  # a function, and the chunk to call it on


def _compute_here(graph: Graph, keys: list[Key]) -> Sequence[Any]:
    return (local_scheduler() or dask.threaded.get)(graph, keys)


class Session(Dispatcher):
    """Owns futures, and releases them on exit: a traceback would otherwise keep them alive."""

    def __init__(self, limit_blas: bool = True, fit: Coming | None = None) -> None:
        super().__init__(limit_blas)
        self._fit = fit or Coming()
        self._inputs: list[RemoteChunk] = []
        self._unread: _UnreadInput | None = None
        self._chunk_share = CHUNK_SHARE
        self.id = uuid.uuid4().hex

    def __exit__(self, *_: object) -> None:
        release(chunk.future for chunk in self._inputs)
        super().__exit__()

    def evaluate(self, graph: Graph, keys: list[Key], may_spill: Container[Key] = ()) -> list[Any]:
        """Compute these keys, once: to `RemoteChunk`s on a cluster, and otherwise to values."""
        if self.client is None:
            return list(_compute_here(graph, keys))
        self._read([])
        warm_up(self.connection, self.wait_for_workers(), self._fit)
        with self.connection.explaining():
            losses = Losses(self.connection)
        chunks = [RemoteChunk(None, f"chunk {key}", graph, key, key in may_spill) for key in keys]
        self._compute(chunks)
        self._inputs += chunks
        self._unread = _UnreadInput(chunks, losses)
        return chunks

    def compute(self, graph: Graph, key: Key) -> Any:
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

    def keep(self, chunk: object, key: Key) -> dict[Key, object]:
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

    def fetch(self, chunks: list[object]) -> list[Any]:
        """These chunks' values, in this process."""
        return self.apply([(_itself, chunk) for chunk in chunks])

    def make_room(self, share: float) -> None:
        """Move chunks to disk, until the workers use less than this share of their memory."""
        chunks = [chunk for chunk in self._inputs if chunk.may_spill]
        if share >= self._chunk_share or not chunks:
            return
        self._chunk_share = share
        gone = self._map(is_spilled, "find-chunk", self.workers, [c.future for c in chunks])
        chunks = [chunk for chunk, on_disk in zip(chunks, gone, strict=True) if not on_disk]
        earlier = [chunk.future for chunk in chunks]
        with self._submitting():
            for chunk, future in zip(chunks, self._hold(earlier), strict=True):
                chunk.future = future
        release(earlier)
        self.wait([chunk.future for chunk in chunks], self.workers)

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
                held = iter(self._hold(raw))
            for chunk, future in zip(own, futures, strict=True):
                chunk.future = next(held) if chunk.may_spill else future
            release(raw)

    def _hold(self, chunks: list[Future]) -> list[Future]:
        # Ahead of further chunks, so that each is dealt with before Dask can spill it.
        hold = partial(hold_chunk, self.id, self._chunk_share)
        return self.client.map(hold, chunks, key="hold-chunk", pure=False, priority=1)

    def _start_again(self, chunks: list[RemoteChunk]) -> Losses:
        release(chunk.future for chunk in chunks)
        losses = Losses(self.connection)  # the releases are sent while this waits for its reply
        self._compute(chunks)
        return losses

    def _run(self, jobs: list[Job], watch: Callable[[], object]) -> list[tuple[Any, bytes]]:
        def attempt() -> list[tuple[Any, bytes]]:
            columns = zip(*((f, chunk.expected, chunk.future) for f, chunk in jobs), strict=True)
            return self._map(_read_with_digest, "describe-chunk", watch, *columns) if jobs else []

        return self._persisting(attempt)

    def _persisting(self, attempt: Callable[[], T]) -> T:
        for _ in range(_MOST_RECOVERIES):
            with suppress(StateLost):
                return attempt()
            with suppress(StateLost):
                self.recover_input()
        return attempt()

    def check_inputs(self) -> None:
        super().check_inputs()
        if any(chunk.future.status == "cancelled" for chunk in self._inputs):
            if self.was_restarted:
                raise RuntimeError(
                    "The Dask cluster was restarted by a client while it was in use, which drops "
                    "all its data. Run the call again. With `checkpoint_dir`, a fit resumes."
                )
            raise RuntimeError(
                "Part of the input is gone and cannot be rebuilt: it was cancelled, or was "
                "scattered to a worker that has died. Build the input from a lazy graph "
                "(read_parquet, from_array, read_svmlight) so that lost chunks can be recomputed."
            )


def name_chunks(argument: str, chunks: Array) -> None:
    """Have errors call a 2-D grid of chunks by the argument that they came from."""
    for (row, column), chunk in np.ndenumerate(chunks):
        if isinstance(chunk, RemoteChunk):
            chunk.name = f"chunk {row if chunks.shape[1] == 1 else (row, column)} of {argument}"


def _read_with_digest(
    function: Callable[[Any], T], expected: Expected | None, held: object
) -> tuple[T, bytes]:
    return read_chunk(function, expected, held), digest_of(held)


def _itself(chunk: T) -> T:
    return chunk


def _nothing(chunk: object) -> None:
    """A job for a chunk of which only the digest is wanted."""
