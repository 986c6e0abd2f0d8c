"""The coordinator, which keeps every range on the servers that the ring assigns it.

Whatever changes (a server comes, goes or dies; a worker finishes), the steps are the same:

1. Freeze the servers. They forget pushes that they have not acknowledged.
2. Copy each range from its newest copy to the holders that lack it.
3. Install the new layout. Workers send their unacknowledged pushes again, and the clock that
   travelled with each range tells which of those it has already applied.

If a server dies on the way, start again.
"""

import threading
from collections.abc import Iterator, Mapping
from concurrent import futures
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from daskml_cocoa.runtime.actors.actor import ActorLost, Address
from daskml_cocoa.runtime.actors.hosts import POLL_SECONDS, Hosts
from daskml_cocoa.runtime.cluster.connection import ClientClosed

from .layout import Moved, TableLayout, TableLost, TableSettings
from .ring import Ring
from .server import Server

# Attempts at one operation during which no server is reported lost.
_ATTEMPTS = 20


class Coordinator:
    """Lives beside the client. It is on no path that a push or a worker's pull takes."""

    def __init__(self, hosts: Hosts, settings: TableSettings, copies: int) -> None:
        self.layout = TableLayout()
        self._hosts, self._settings, self._copies = hosts, settings, copies
        self._servers: dict[int, Address] = {}
        self._names, self._epochs = count(), count(1)
        self._traffic: dict[int, int] = {}
        self._lock = threading.RLock()
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="daskml-cocoa-table", daemon=True).start()

    def add(self, workers: list[str | None]) -> list[int]:
        with self._lock:
            self.check()
            names = [next(self._names) for _ in workers]
            builds = [partial(Server, name, self._settings) for name in names]
            started = self._hosts.start(list(zip(workers, builds, strict=True)))
            self._servers.update(zip(names, started, strict=True))
            self.publish()
            return names

    def remove(self, name: int) -> None:
        with self._lock:
            self.traffic()
            self.publish(leaving=name)
            if name in self._servers:
                self._hosts.stop(self._servers.pop(name))

    def publish(self, leaving: int | None = None, **changes: Any) -> TableLayout:
        """Bring the servers to a new layout, with these changes to its fields."""
        with self._lock:
            for _ in self._attempts():
                with suppress(ActorLost):
                    self._move_to(replace(self.layout, **changes), leaving)
                    break
            self.check()
            return self.layout

    def new_session(self, n_workers: int = 0, undo: bool = False) -> TableLayout:
        """End the session, perhaps undoing its steps, and start one whose clocks are at zero."""
        ranks = tuple(range(n_workers))
        return self.publish(session=self.layout.session + 1, ranks=ranks, undo=undo)

    def on_primaries(self, method: str, parts: Mapping[int, object]) -> dict[int, Any]:
        """Call `method(epoch, parts)` on the primaries of these ranges. It must be idempotent."""
        with self._lock:
            for _ in self._attempts():
                calls = {
                    name: (self.layout.epoch, {index: parts[index] for index in indices})
                    for name, indices in self.layout.by_primary(parts).items()
                }
                try:
                    replies = self._ask(method, calls)
                    break
                except (ActorLost, Moved):
                    self.publish()
            return {index: part for reply in replies.values() for index, part in reply.items()}

    def traffic(self) -> int:
        with self._lock, suppress(ActorLost):
            self._traffic |= self._ask_all("traffic")
        return sum(self._traffic.values())

    def check(self) -> None:
        if self._closed.is_set():
            raise ValueError("The table is closed.")
        self._hosts.check()
        if self.layout.failure is not None:
            raise TableLost(self.layout.failure)

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            self._forget_lost()
            # So that no worker, and no request, is left waiting.
            with suppress(ActorLost, ClientClosed):
                self._ask_all("freeze")
                self._install(TableLayout(next(self._epochs), session=-1))
            self._servers.clear()
            self._hosts.close()

    def _watch(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            # The next use raises these.
            with self._lock, suppress(TableLost, ClientClosed, ValueError):
                if self._forget_lost():
                    self.publish()

    def _attempts(self) -> Iterator[None]:
        for _ in range(_ATTEMPTS + len(self._servers)):
            self.check()
            yield
            self._closed.wait(POLL_SECONDS)  # the scheduler's report is on its way
        self.layout = replace(self.layout, failure="The table's servers cannot be reached.")
        self.check()

    def _forget_lost(self) -> bool:
        lost = [name for name, address in self._servers.items() if self._hosts.is_lost(address)]
        for name in lost:
            self._hosts.stop(self._servers.pop(name))
        return bool(lost)

    def _move_to(self, draft: TableLayout, leaving: int | None) -> None:
        self._forget_lost()
        versions = self._ask_all("freeze")
        staying = {name: at for name, at in self._servers.items() if name != leaving}
        staying = staying or dict(self._servers)
        holders = draft.holders
        if staying != draft.servers:
            ring = Ring(staying)
            holders = tuple(ring.holders(i, self._copies) for i in range(self._settings.n_ranges))
        layout = replace(draft, epoch=next(self._epochs), servers=staying, holders=holders)

        wanted: dict[int, dict[int, Address]] = {}
        for index in range(len(draft.holders)):  # none while the table is being made
            copies = {name: held[index] for name, held in versions.items() if index in held}
            if not copies:
                layout, wanted = replace(layout, holders=(), failure=self._loss_message(index)), {}
                break
            newest = max(copies, key=copies.__getitem__)
            for name in holders[index]:
                if copies.get(name, -1) < copies[newest]:
                    wanted.setdefault(name, {})[index] = self._servers[newest]
        self._ask("fetch", {name: (sources,) for name, sources in wanted.items()})
        self._install(layout)

    def _install(self, layout: TableLayout) -> None:
        self._ask_all("install", layout)
        self.layout = layout

    def _loss_message(self, index: int) -> str:
        start, stop = self._settings.bounds[index : index + 2]
        return (
            f"Every server that held keys {start} to {stop - 1} is gone. To survive the loss of "
            "several servers at once, give the table more replicas, and workers to hold them."
        )

    def _ask_all(self, method: str, *args: object) -> dict[int, Any]:
        return self._ask(method, dict.fromkeys(self._servers, args))

    def _ask(self, method: str, calls: Mapping[int, tuple[object, ...]]) -> dict[int, Any]:
        """Call these servers at once. Raises ActorLost as soon as any server is reported dead."""
        caller = self._hosts.caller
        if not calls.keys() <= self._servers.keys():
            raise ActorLost("a server has died")
        waits = {
            name: caller.submit(caller.call(self._servers[name], method, *args))
            for name, args in calls.items()
        }
        try:
            while futures.wait(waits.values(), POLL_SECONDS).not_done:
                self._hosts.check()
                if any(map(self._hosts.is_lost, self._servers.values())):
                    raise ActorLost("a server has died")
            return {name: wait.result() for name, wait in waits.items()}
        finally:
            for wait in waits.values():
                wait.cancel()
