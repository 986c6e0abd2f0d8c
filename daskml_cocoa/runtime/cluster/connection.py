"""Waiting on a Dask client, such that no wait is blind to its being closed."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Hashable, Iterator
from concurrent import futures as threads
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

from daskml_cocoa.runtime import _distributed

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")

logger = logging.getLogger("daskml_cocoa")

POLL_SECONDS = 0.25
# What holds the work up is logged again this often, so that no such wait is silent for 30 s.
_REMINDER_SECONDS = 20.0


class ClientClosed(RuntimeError):
    """The client that the work began on is no longer connected."""


class WorkerInfo(TypedDict):
    """What we read of the scheduler's description of a worker."""

    name: Hashable
    host: str
    status: str
    resources: dict[str, float]
    memory_limit: int | None
    last_seen: float


class Connection:
    """A client, or None, and what has been logged about its cluster."""

    def __init__(self, client: "Client | None") -> None:
        if client is not None and client.asynchronous:
            raise RuntimeError(
                "The current Dask client is asynchronous, and this call would block its event "
                "loop. Use a Client without asynchronous=True, or make the call on another "
                "thread: `await asyncio.to_thread(model.fit, X, y)`."
            )
        self.client: Client = client
        self._notified: dict[Hashable, float] = {}

    def check(self) -> None:
        if self.client is not None and self.client.status in ("closing", "closed"):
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

    def start(self, request: Callable[[], Awaitable[T]]) -> threads.Future[T]:
        """Have the client's loop await `request()`."""

        async def send() -> T:
            return await request()

        with self.explaining():
            return _distributed.submit(self.client, send())

    def finish(self, reply: threads.Future[T], watch: Callable[[], object]) -> T:
        """Wait for what was started, calling `watch` now and then."""
        with self.explaining():
            while not threads.wait([reply], POLL_SECONDS).done:
                self.check()
                watch()
            return reply.result()

    def start_run(
        self, addresses: list[str], function: Callable[..., object], *args: object
    ) -> threads.Future[dict[str, object]]:
        """Start `client.run`. A worker's answer may be an exception."""
        options = {"workers": addresses, "on_error": "return", "asynchronous": True}
        return self.start(lambda: self.client.run(function, *args, **options))

    def ask(self, question: str, **details: object) -> Any:
        """Call one of the scheduler's handlers."""
        reply = self.start(lambda: _distributed.ask_scheduler(self.client, question, **details))
        return self.finish(reply, self.check)

    def describe_workers(self) -> dict[str, WorkerInfo]:
        return self.ask("identity", n_workers=-1)["workers"]

    @property
    def silent_for(self) -> float:
        """Seconds since anything was logged."""
        return time.monotonic() - max(self._notified.values(), default=-math.inf)

    def notify(self, subject: Hashable, message: str) -> None:
        """Log a lasting state of the cluster, unless it was logged a moment ago."""
        now = time.monotonic()
        if subject not in self._notified or now - self._notified[subject] >= _REMINDER_SECONDS:
            self._notified[subject] = now
            logger.warning("%s", message)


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
