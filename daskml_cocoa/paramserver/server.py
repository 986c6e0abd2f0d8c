"""The Actor that holds ranges, as the primary of some and a replica of others.

Every method runs on its worker's event loop, so state changes only between `await`s.

A primary sums a step's pushes, applies the update, and sends the result and the clock to the
replicas. Only then does it acknowledge the pushes.
"""

import asyncio
from collections import defaultdict

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.actors.actor import Actor, ActorLost, Address

from .layout import RETRY_SECONDS, Moved, TableLayout, TableSettings
from .shard import Change, RangeShard
from .wire import KeyCache, KeyList, Packed, Reply


class Server(Actor):
    def __init__(self, name: int, settings: TableSettings) -> None:
        self._name = name
        self._settings = settings
        self._layout = TableLayout()
        self._shards: dict[int, RangeShard] = {}
        self._keys = KeyCache()
        self._refusal: Exception | None = Moved()
        self._installed = asyncio.Event()
        self._stepping: dict[int, asyncio.Task[None]] = {}
        self._stepped: defaultdict[int, asyncio.Event] = defaultdict(asyncio.Event)

    # Called by workers.

    async def push(
        self,
        epoch: int,
        keys: dict[int, KeyList],
        pushes: dict[int, tuple[int, Packed]],
        rank: int,
        reply: bool,
    ) -> dict[int, Reply]:
        """Take a (tick, values) pair for each range. Return once all are applied and replicated."""
        await self._admit(epoch)
        lists = {index: self._keys.resolve(message) for index, message in keys.items()}
        for index, (tick, values) in pushes.items():
            clock = self._shards[index].clock
            if not clock.has_applied(rank, tick):
                positions, rows = values.nonzero(len(lists[index]))
                clock.waiting[rank, tick] = lists[index][positions], rows
                if index not in self._stepping:
                    self._stepping[index] = asyncio.create_task(self._take_steps(index))
        for index, (tick, _) in pushes.items():
            while not self._shards[index].clock.has_applied(rank, tick):
                await self._stepped[index].wait()
                self._check(epoch)
        return self._read(lists, rank) if reply else {}

    async def pull(self, epoch: int, keys: dict[int, KeyList], rank: int) -> dict[int, Reply]:
        await self._admit(epoch)
        lists = {index: self._keys.resolve(message) for index, message in keys.items()}
        return self._read(lists, rank)

    async def layout_after(self, epoch: int) -> TableLayout:
        while self._layout.epoch <= epoch:
            await self._installed.wait()
        return self._layout

    # Called by other servers.

    async def replicate(self, epoch: int, index: int, version: int, change: Change) -> None:
        await self._admit(epoch)
        if self._shards[index].version == version:  # otherwise this is a repeat
            self._shards[index].commit(change)

    async def export(self, index: int) -> RangeShard:
        return self._shards[index]

    # Called by the coordinator.

    async def freeze(self) -> dict[int, int]:
        """Stop serving, forget what is not acknowledged, and report each range's version."""
        self._stop(Moved())
        for task in self._stepping.values():
            task.cancel()
        self._stepping.clear()
        for shard in self._shards.values():
            shard.clock.waiting.clear()
        return {index: shard.version for index, shard in self._shards.items()}

    async def fetch(self, sources: dict[int, Address]) -> None:
        """Copy ranges from other frozen servers."""
        for index, source in sources.items():
            shard = await self.caller.call(source, "export", index)
            # The coordinator may have given this attempt up, and made a later one.
            held = self._shards[index].version if index in self._shards else -1
            if self._refusal is not None and shard.version > held:
                self._shards[index] = shard

    async def install(self, layout: TableLayout) -> None:
        width = self._settings.width + self._settings.server_state
        self._shards = {
            index: self._shards.get(index) or RangeShard(width)
            for index, holders in enumerate(layout.holders)
            if self._name in holders
        }
        for shard in self._shards.values():
            shard.join(layout.session, layout.undo)
        self._layout, self._refusal = layout, None
        self._installed.set()
        self._installed = asyncio.Event()

    async def assign(self, epoch: int, parts: dict[int, tuple[Array, Array]]) -> dict[int, None]:
        for index, (keys, rows) in parts.items():
            await self._admit(epoch)
            await self._commit(index, self._shards[index].assignment(keys, rows))
        return {}

    async def read(self, epoch: int, keys: dict[int, Array]) -> dict[int, Array]:
        await self._admit(epoch)
        return {i: self._shards[i].store.read(keys[i], self._settings.width) for i in keys}

    async def items(self, epoch: int, ranges: dict[int, None]) -> dict[int, tuple[Array, Array]]:
        await self._admit(epoch)
        return {i: self._shards[i].store.nonzero(self._settings.width) for i in ranges}

    # The rest is private.

    async def _admit(self, epoch: int) -> None:
        await self.layout_after(epoch - 1)  # the caller may have heard of it before this server
        self._check(epoch)

    def _check(self, epoch: int) -> None:
        if epoch != self._layout.epoch:
            raise Moved
        if self._refusal is not None:
            raise self._refusal

    def _read(self, lists: dict[int, Array], rank: int) -> dict[int, Reply]:
        replies = {}
        for index, keys in lists.items():
            shard = self._shards[index]
            rows = Packed.of(
                shard.store.read(keys, self._settings.width), self._settings.drop_zeros
            )
            replies[index] = Reply(rows, shard.clock.applied[rank])
        return replies

    async def _take_steps(self, index: int) -> None:
        shard, together = self._shards[index], self._settings.staleness is not None
        try:
            while pushes := shard.clock.due(self._layout.ranks, together):
                # The update is the user's, and must not hold up the worker's event loop.
                change = await asyncio.to_thread(shard.step, pushes, self._settings)
                await self._commit(index, change)
                self._stepped.pop(index, asyncio.Event()).set()
        except Exception as error:
            self._stop(error)
        del self._stepping[index]

    async def _commit(self, index: int, change: Change) -> None:
        """Replicas first, so that nobody pulls a value that dies with this server."""
        layout, shard = self._layout, self._shards[index]
        message = layout.epoch, index, shard.version, change
        behind = list(layout.holders[index][1:])
        while behind:
            try:
                await self.caller.call(layout.servers[behind[-1]], "replicate", *message)
                behind.pop()
            except ActorLost:  # until it answers, or the coordinator replaces it
                await asyncio.sleep(RETRY_SECONDS)
            self._check(layout.epoch)
        shard.commit(change)

    def _stop(self, reason: Exception) -> None:
        """Answer every request, those in waiting too, with `reason`, until the next layout."""
        self._refusal = reason
        while self._stepped:
            self._stepped.popitem()[1].set()
