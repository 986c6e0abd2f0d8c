"""Messages between the members of a team, through the ports that Dask's workers already have."""

import selectors
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import wait
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from daskml_cocoa.runtime import _distributed
from daskml_cocoa.runtime.shard import StateLost

if TYPE_CHECKING:
    from distributed import Worker

_POLL_SECONDS = 0.1
_HEADER = 8  # bytes that give a message's length
_JOINED_BYTES = 1 << 18  # up to here, a copy costs less than sending the header by itself
# Unlike epoll, poll needs no system call to set up, which a short wait would not repay.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Mailbox:
    """What other workers have handed to this one for one run: sockets or messages, by rank."""

    def __init__(self) -> None:
        self.closed = False
        self._queues: dict[int, SimpleQueue[Any]] = {}

    def of(self, rank: int) -> SimpleQueue[Any]:
        return self._queues.setdefault(rank, SimpleQueue())

    def take(self, rank: int) -> Any:
        while True:
            self.check()
            try:
                return self.of(rank).get(timeout=_POLL_SECONDS)
            except Empty:
                continue

    def check(self) -> None:
        if self.closed:
            raise StateLost("the run was closed")


class Member(NamedTuple):
    """A worker's place in a run's team."""

    worker: "Worker"
    run_id: str
    rank: int
    addresses: list[str]  # by rank
    mailbox: Mailbox


class WorkerLink(ABC):
    """One member's end of a team's messages, for a whole run. See `team.Link`."""

    def __init__(self, member: Member) -> None:
        self.bytes = 0
        self._worker, run_id, rank, self._addresses, self._mailbox = member
        self._sender = {"run_id": run_id, "rank": rank}
        self._partners: Sequence[int] = ()

    @property
    def awaited(self) -> set[str]:
        """The addresses of those that this member is swapping messages with."""
        return {self._addresses[rank] for rank in self._partners}

    def swap(self, outgoing: Mapping[int, memoryview], sources: Sequence[int]) -> list[memoryview]:
        self.bytes += sum(map(len, outgoing.values()))
        self._partners = [*outgoing, *sources]
        try:
            return self._swap(outgoing, sources)
        except OSError as error:
            raise StateLost(f"a message between workers failed: {error!r}") from error
        finally:
            self._partners = ()

    @abstractmethod
    def _swap(
        self, outgoing: Mapping[int, memoryview], sources: Sequence[int]
    ) -> list[memoryview]: ...

    @abstractmethod
    def close(self) -> None: ...

    def _on_event_loop(self, jobs: list[Coroutine[object, None, None]]) -> None:
        futures = [_distributed.submit(self._worker, job) for job in jobs]
        while wait(futures, _POLL_SECONDS).not_done:
            self._mailbox.check()
        for future in futures:
            future.result()


class CallLink(WorkerLink):
    """Each message is a remote call. This works over TLS and every other protocol of Dask's."""

    def _swap(self, outgoing: Mapping[int, memoryview], sources: Sequence[int]) -> list[memoryview]:
        self._on_event_loop([self._deliver(rank, bytes(data)) for rank, data in outgoing.items()])
        return [memoryview(self._mailbox.take(rank)) for rank in sources]

    async def _deliver(self, rank: int, payload: bytes) -> None:
        await _distributed.call_handler(
            self._worker, self._addresses[rank], "cocoa_deliver", payload=payload, **self._sender
        )

    def close(self) -> None:
        """The connections belong to the worker's pool."""


class SocketLink(WorkerLink):
    """Over plain TCP, the computing threads take connections over from Dask's event loop.

    That saves two changes of thread and four copies per message, which are most of its cost. Each
    socket carries one direction, and is opened by its reader, so that no byte can reach Dask.
    """

    def __init__(self, member: Member) -> None:
        super().__init__(member)
        self._readers: dict[int, socket.socket] = {}
        self._writers: dict[int, socket.socket] = {}
        self._buffers: dict[int, memoryview] = {}  # reused, to keep their pages mapped
        self._in_use = threading.Lock()

    def _swap(self, outgoing: Mapping[int, memoryview], sources: Sequence[int]) -> list[memoryview]:
        with self._in_use, _Selector() as selector:
            self._mailbox.check()
            if strangers := [rank for rank in sources if rank not in self._readers]:
                self._on_event_loop([self._dial(rank) for rank in strangers])
            for rank in outgoing.keys() - self._writers.keys():
                self._writers[rank] = self._mailbox.take(rank)
            received: dict[int, memoryview] = {}
            for rank, data in outgoing.items():
                _start(selector, self._writers[rank], selectors.EVENT_WRITE, self._send(rank, data))
            for rank in sources:
                reading = self._receive(rank, received)
                _start(selector, self._readers[rank], selectors.EVENT_READ, reading)
            while selector.get_map():
                self._mailbox.check()
                for key, _ in selector.select(_POLL_SECONDS):
                    if not next(key.data, False):
                        selector.unregister(key.fileobj)
            return [received[rank] for rank in sources]

    # These generators yield True whenever their socket would block.

    def _send(self, rank: int, data: memoryview) -> Iterator[bool]:
        header = len(data).to_bytes(_HEADER)
        pieces: list[bytes | memoryview] = (
            [header + data] if len(data) <= _JOINED_BYTES else [header, data]
        )
        for piece in pieces:
            rest = memoryview(piece)
            while rest:
                try:
                    rest = rest[self._writers[rank].send(rest) :]
                except BlockingIOError:
                    yield True

    def _receive(self, rank: int, received: dict[int, memoryview]) -> Iterator[bool]:
        header = memoryview(bytearray(_HEADER))
        yield from self._fill(rank, header)
        size = int.from_bytes(header)
        if rank not in self._buffers or len(self._buffers[rank]) < size:
            self._buffers[rank] = np.empty(size, np.uint8).data
        received[rank] = self._buffers[rank][:size]
        yield from self._fill(rank, received[rank])

    def _fill(self, rank: int, rest: memoryview) -> Iterator[bool]:
        while rest:
            try:
                count = self._readers[rank].recv_into(rest)
            except BlockingIOError:
                yield True
                continue
            if not count:
                raise ConnectionError(f"{self._addresses[rank]} hung up")
            rest = rest[count:]

    async def _dial(self, rank: int) -> None:
        self._readers[rank] = await _distributed.open_socket(
            self._worker, self._addresses[rank], "cocoa_adopt", **self._sender
        )

    def close(self) -> None:
        with self._in_use:  # which a swap gives up as soon as it sees that the mailbox is closed
            for each in (*self._readers.values(), *self._writers.values()):
                each.close()


def open_link(member: Member) -> WorkerLink:
    plain = all(address.startswith("tcp://") for address in member.addresses)
    return SocketLink(member) if plain else CallLink(member)


def _start(
    selector: selectors.BaseSelector, line: socket.socket, event: int, steps: Iterator[bool]
) -> None:
    if next(steps, False):
        selector.register(line, event, steps)
