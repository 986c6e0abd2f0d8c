"""Waiting on a Dask client, such that no wait is blind to a closed client or a frozen worker."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent import futures as threads
from contextlib import contextmanager
from typing import Any

from daskml_cocoa.runtime import _distributed

logger = logging.getLogger("daskml_cocoa")

_POLL_SECONDS = 0.25
# A worker is reported once the scheduler has not heard from it for this long.
_SILENCE_SECONDS = 10.0


class ClientClosed(RuntimeError):
    """The client that the work began on is no longer connected."""


class Connection:
    """A client, or None, and what has been said about its workers."""

    def __init__(self, client: Any) -> None:
        if client is not None and client.asynchronous:
            raise RuntimeError(
                "The current Dask client is asynchronous, and this call would block its event "
                "loop. Use a Client without asynchronous=True, or make the call on another "
                "thread: `await asyncio.to_thread(model.fit, X, y)`."
            )
        self._client = client
        self._heartbeats: dict[str, tuple[float, float]] = {}  # the latest, and when we saw it
        self._reported: set[tuple[str, float]] = set()
        self._listened = time.monotonic()

    def check(self) -> None:
        if self._client is not None and self._client.status in ("closing", "closed"):
            raise ClientClosed(
                "The Dask client was closed, or lost its scheduler, while it was in use. Keep it "
                "open until the work ends. With `checkpoint_dir`, a fit resumes on a new client."
            )

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """A closed client makes Dask fail in many ways, none of which names the cause."""
        self.check()
        try:
            yield
        except ClientClosed:
            raise
        except (Exception, asyncio.CancelledError):
            self.check()
            raise

    def wait(self, request: Callable[[], Awaitable[Any]], watch: Callable[[], Any]) -> Any:
        """Await `request()` on the client's loop, calling `watch` now and then."""

        async def send() -> Any:
            return await request()

        with self.explaining():
            reply = _distributed.submit(self._client, send())
            while not threads.wait([reply], _POLL_SECONDS).done:
                self.check()
                watch()
            return reply.result()

    def ask(self, question: str, **details: Any) -> Any:
        """Call one of the scheduler's handlers."""
        return self.wait(
            lambda: _distributed.ask_scheduler(self._client, question, **details), self.check
        )

    def report_silent_workers(self) -> None:
        """Dask takes minutes to give up on a frozen worker, and tells the client nothing."""
        now = time.monotonic()
        if self._client is None or now - self._listened < _SILENCE_SECONDS / 2:
            return
        self._listened = now
        for address, worker in self.ask("identity", n_workers=-1)["workers"].items():
            # The scheduler's clock may differ from ours, so only a change of its stamp counts.
            stamp, since = self._heartbeats.get(address, (0.0, now))
            if stamp != worker["last_seen"]:
                self._heartbeats[address] = worker["last_seen"], now
            elif now - since >= _SILENCE_SECONDS and (address, stamp) not in self._reported:
                self._reported.add((address, stamp))
                logger.warning(
                    "Worker %s has been silent for %.0f s, and may be frozen. Work that needs it "
                    "waits until it answers, you kill it, or Dask gives up on it "
                    "(distributed.scheduler.worker-ttl).",
                    address,
                    now - since,
                )


class Losses:
    """Whether any worker has left with results since this was made. `poll` it while waiting."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._present = set(connection.ask("ncores"))
        self._departed: set[str] = set()

    def poll(self) -> None:
        before, self._present = self._present, set(self._connection.ask("ncores"))
        self._departed |= before - self._present

    def occurred(self) -> bool:
        self.poll()
        return any(map(self._left_with_results, self._departed))

    def _left_with_results(self, address: str) -> bool:
        """A worker that retires hands its results over first."""
        events = [event for _, event in self._connection.ask("events", topic=address)]
        removals = [event for event in events if event.get("action") == "remove-worker"]
        return not removals or any(event["lost-computed-tasks"] for event in removals)
