"""Messages between workers, over the connections that Dask already has."""

import asyncio
import pickle
from collections.abc import Sequence
from concurrent.futures import Future, wait
from queue import Empty, SimpleQueue
from typing import Any

from .shard import StateLost

_POLL_SECONDS = 0.1


class Mailbox:
    """What has arrived on one worker for one run. Messages may overtake, so each has a number."""

    def __init__(self) -> None:
        self.closed = False
        self._slots: dict[tuple[int, ...], SimpleQueue[bytes]] = {}

    def slot(self, label: Sequence[int]) -> SimpleQueue[bytes]:
        return self._slots.setdefault(tuple(label), SimpleQueue())

    def forget(self, label: Sequence[int]) -> None:
        del self._slots[tuple(label)]


class WorkerLink:
    """One member's end of a team's messages, for one call."""

    def __init__(
        self, worker: Any, run_id: str, step: int, addresses: list[str], mailbox: Mailbox
    ) -> None:
        self.bytes = 0
        self._worker, self._run_id, self._step = worker, run_id, step
        self._addresses, self._mailbox = addresses, mailbox
        self._rank = addresses.index(worker.address)
        self._sent = [0] * len(addresses)
        self._received = [0] * len(addresses)
        self._in_flight: list[Future[None]] = []

    def send(self, ranks: Sequence[int], message: Any) -> None:
        payload = pickle.dumps(message, protocol=5) if ranks else b""
        for rank in ranks:
            delivery = self._deliver(rank, (self._step, self._rank, self._sent[rank]), payload)
            self._in_flight.append(
                asyncio.run_coroutine_threadsafe(delivery, self._worker.loop.asyncio_loop)
            )
            self._sent[rank] += 1
            self.bytes += len(payload)

    def receive(self, rank: int) -> Any:
        label = (self._step, rank, self._received[rank])
        self._received[rank] += 1
        slot = self._mailbox.slot(label)
        while True:
            self._check()
            try:
                payload = slot.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            self._mailbox.forget(label)
            return pickle.loads(payload)

    def flush(self) -> None:
        """Wait until all that was sent has arrived, so that no peer waits for a failed message."""
        while self._in_flight:
            wait(self._in_flight, _POLL_SECONDS)
            self._check()

    async def _deliver(self, rank: int, label: tuple[int, int, int], payload: bytes) -> None:
        peer = self._worker.rpc(self._addresses[rank])
        await peer.cocoa_deliver(run_id=self._run_id, label=label, payload=payload)

    def _check(self) -> None:
        if self._mailbox.closed:
            raise StateLost("the run was closed")
        while self._in_flight and self._in_flight[0].done():
            if (error := self._in_flight.pop(0).exception()) is not None:
                raise StateLost(f"a message to another worker failed: {error!r}")
