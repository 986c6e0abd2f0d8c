"""Gets a worker's requests to the right servers, however often the layout changes under them."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from daskml_cocoa.runtime.actors.actor import ActorLost, Address, Caller

from .layout import RETRY_SECONDS, Moved, SessionOver, TableLayout, TableLost
from .wire import KeyList, Reply, UnknownKeys

# Rounds of asking in which no server answers, before all are taken for dead.
_SILENT_ROUNDS = 3


class Router:
    """All of its methods run on the caller's event loop."""

    def __init__(self, caller: Caller, layout: TableLayout) -> None:
        self._caller, self._layout, self._session = caller, layout, layout.session
        self._next_layout: asyncio.Task[None] | None = None

    async def request(
        self, method: str, keys: dict[int, KeyList], *args: object
    ) -> dict[int, Reply]:
        """Ask the primaries of these ranges, until all have answered under one layout.

        Arguments that are dicts are by range, and each server is sent its part.
        """
        while True:
            layout, changed = self._current()
            calls = [
                asyncio.create_task(self._ask(layout, name, indices, method, keys, args))
                for name, indices in layout.by_primary(keys).items()
            ]
            replies = asyncio.gather(*calls)
            waits: list[asyncio.Future[Any]] = [replies, changed]
            try:
                # A call to a dead server can hang, so news of the death must be able to end it.
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
                if replies.done():
                    return {i: part for reply in replies.result() for i, part in reply.items()}
            except (ActorLost, Moved):
                await asyncio.wait([changed], timeout=RETRY_SECONDS)
            finally:
                _cancel([replies, *calls])

    async def close(self) -> None:
        _cancel([self._next_layout] if self._next_layout else [])

    def _current(self) -> tuple[TableLayout, asyncio.Task[None]]:
        if self._next_layout is not None and self._next_layout.done():
            self._next_layout.result()
            self._next_layout = None
        if self._layout.failure is not None:
            raise TableLost(self._layout.failure)
        if self._layout.session != self._session:
            raise SessionOver("The run that this worker belongs to has ended.")
        self._next_layout = self._next_layout or asyncio.create_task(self._await_next_layout())
        return self._layout, self._next_layout

    async def _ask(
        self,
        layout: TableLayout,
        name: int,
        indices: list[int],
        method: str,
        keys: dict[int, KeyList],
        args: tuple[object, ...],
    ) -> dict[int, Reply]:
        server = layout.servers[name]
        own = [{i: arg[i] for i in indices} if isinstance(arg, dict) else arg for arg in args]
        with suppress(UnknownKeys):
            digests = {index: keys[index].abridged() for index in indices}
            return await self._caller.call(server, method, layout.epoch, digests, *own)
        in_full = {index: keys[index] for index in indices}
        return await self._caller.call(server, method, layout.epoch, in_full, *own)

    async def _await_next_layout(self) -> None:
        for _ in range(_SILENT_ROUNDS):
            polls = [asyncio.create_task(self._poll(at)) for at in self._layout.servers.values()]
            try:
                for poll in asyncio.as_completed(polls):
                    if (layout := await poll) is not None:
                        self._layout = layout
                        return
            finally:
                _cancel(polls)
            await asyncio.sleep(RETRY_SECONDS)
        raise TableLost("None of the table's servers answers.")

    async def _poll(self, server: Address) -> TableLayout | None:
        with suppress(ActorLost):
            return await self._caller.call(server, "layout_after", self._layout.epoch)
        return None


def _cancel(waits: Iterable[asyncio.Future[Any]]) -> None:
    """Cancel these, and keep asyncio from logging errors that nobody is left to care about."""
    for wait in waits:
        wait.cancel()
        wait.add_done_callback(lambda done: done.cancelled() or done.exception())
