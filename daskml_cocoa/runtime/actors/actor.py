"""Dask Actors with `async` methods, and their stand-ins for when there is no client.

A call is one pickled message each way over Dask's own connections, so its size is known and it
shares no memory with the caller, wherever the Actor is.
"""

import asyncio
import os
import pickle
import threading
from collections.abc import Coroutine
from concurrent import futures as threads
from functools import cache
from typing import Any, NamedTuple, TypeVar

import cloudpickle
from distributed import Client, Worker, get_worker

from daskml_cocoa.runtime import _distributed

T = TypeVar("T")

local_actors: dict[str, "Actor"] = {}


class ActorLost(RuntimeError):
    """The Actor did not answer. The call may or may not have been made."""


class Address(NamedTuple):
    worker: str | None  # None: in this process
    key: str


class Actor:
    """Base of the objects that `Hosts` starts. Their methods run on one event loop."""

    caller: "Caller"
    _bytes = 0

    async def receive(self, message: bytes) -> bytes:
        method, args = pickle.loads(message)
        self._bytes += len(message)
        try:
            reply = pickle.dumps((await getattr(self, method)(*args), None), protocol=5)
        except Exception as error:  # sent as a value, to tell it from a failure of the network
            reply = cloudpickle.dumps((None, error))
        self._bytes += len(reply)
        return reply

    async def traffic(self) -> int:
        """The bytes of all calls so far, and of their replies."""
        return self._bytes


@cache
def _local_loop(pid: int) -> asyncio.AbstractEventLoop:
    """One per process: a forked child inherits the loop, but not the thread that runs it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="daskml-cocoa-actors", daemon=True).start()
    return loop


class Caller:
    """Calls Actors from a client, from a worker, or within this process."""

    def __init__(self, client: Client | None = None, worker: Worker | None = None) -> None:
        self._node = node = client or worker
        self._loop = _local_loop(os.getpid()) if node is None else _distributed.event_loop(node)

    @classmethod
    def in_task(cls, address: Address) -> "Caller":
        """The caller for a task of the cluster, or thread of the process, that has this Actor."""
        return cls(worker=None if address.worker is None else get_worker())

    def submit(self, coroutine: Coroutine[object, None, T]) -> threads.Future[T]:
        """From any thread, start a coroutine on the loop where `call` may be awaited."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    async def call(self, address: Address, method: str, *args: object) -> Any:
        message = pickle.dumps((method, args), protocol=5)
        try:
            reply = await self._deliver(address, message)
        except Exception as error:
            raise ActorLost(f"no answer from {address.key} on {address.worker}") from error
        result, failure = pickle.loads(reply)
        if failure is not None:
            raise failure
        return result

    async def _deliver(self, address: Address, message: bytes) -> bytes:
        if address.worker is None:
            return await local_actors[address.key].receive(message)
        return await _distributed.call_actor(
            self._node, address.worker, address.key, "receive", message
        )
