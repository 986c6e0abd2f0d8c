"""Dask Actors with `async` methods, and their stand-ins for when there is no client.

A call is one pickled message each way over Dask's own connections, so its size is known and it
shares no memory with the caller, wherever the Actor is.
"""

import asyncio
import os
import pickle
import threading
import uuid
from collections.abc import Callable, Coroutine, Generator, Sequence
from concurrent import futures as threads
from contextlib import suppress
from functools import cache, partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar

import cloudpickle
from dask import is_dask_collection
from distributed import Future, get_worker, secede

from .session import Session, release

T = TypeVar("T")

POLL_SECONDS = 0.05
_local_actors: dict[str, "Actor"] = {}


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
    """One a process: a forked child inherits the loop, but not the thread that runs it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="daskml-cocoa-actors", daemon=True).start()
    return loop


class Caller:
    """Calls Actors from a client, from a worker, or within this process."""

    def __init__(self, client: Any = None, worker: Any = None) -> None:
        self._client, self._worker = client, worker
        node = client or worker
        self._loop = _local_loop(os.getpid()) if node is None else node.loop.asyncio_loop

    @classmethod
    def in_task(cls, address: Address) -> "Caller":
        """The caller for a task of the cluster, or thread of the process, that has this Actor."""
        return cls(worker=None if address.worker is None else get_worker())

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> threads.Future[T]:
        """From any thread, start a coroutine on the loop where `call` may be awaited."""
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    async def call(self, address: Address, method: str, *args: Any) -> Any:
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
            return await _local_actors[address.key].receive(message)
        # What distributed.Actor sends, without its need for a client on every worker.
        request = {"actor": address.key, "function": "receive", "args": [message]}
        if self._client is not None:  # which may have no route to the workers
            request["op"] = "actor_execute"
            reply = await self._client.scheduler.proxy(worker=address.worker, msg=request)
        elif address.worker == self._worker.address:
            return await self._worker.state.actors[address.key].receive(message)
        else:
            reply = await self._worker.rpc(address.worker).actor_execute(**request)
        return reply["result"]


class Hosts:
    """The places where Actors can live: the current client's workers, or else this process."""

    def __init__(self) -> None:
        self._session = Session().__enter__()
        self._client = self._session.client
        self._futures: dict[Address, Any] = {}
        self.caller = Caller(self._client)

    def workers(self) -> Sequence[str | None]:
        return [None] if self._client is None else list(self._session.wait_for_workers())

    def start(self, orders: Sequence[tuple[str | None, Callable[[], Actor]]]) -> list[Address]:
        """Build an Actor on each of these workers, or on another if one has just gone."""
        wanted = {Address(at, f"server-{uuid.uuid4().hex}"): build for at, build in orders}
        if self._client is None:
            for address, build in wanted.items():
                _local_actors[address.key] = _build(cloudpickle.dumps(build), address)
            self._futures |= dict.fromkeys(wanted)
            return list(wanted)
        submit = partial(self._client.submit, _build, actor=True, allow_other_workers=True)
        futures = [
            submit(cloudpickle.dumps(build), address, key=address.key, workers=[address.worker])
            for address, build in wanted.items()
        ]
        try:
            started = [Address(at._address, at.key) for at in self._session.gather(futures)]
        except BaseException:
            release(futures)
            raise
        self._futures.update(zip(started, futures, strict=True))
        return started

    def is_lost(self, address: Address) -> bool:
        """Whether the scheduler has reported the Actor's death. This sends no message."""
        if self._client is None:
            return address.key not in _local_actors
        return self._futures[address].status != "finished" or self._client.status != "running"

    def stop(self, address: Address) -> None:
        _local_actors.pop(address.key, None)
        release([self._futures.pop(address, None)])

    def run_all(
        self, function: Callable[[int, Any], T], items: Sequence[Any]
    ) -> Generator[dict[int, T], None, None]:
        """Run `function(position, item)` for all items at once, however few threads there are.

        Yields the results that are new, by position, and often none, so that no wait is blind.
        """
        finished: SimpleQueue[tuple[int, Any]] = SimpleQueue()
        launch = _on_threads if self._client is None else self._on_workers
        tasks = launch(function, items)
        try:
            for position, task in enumerate(tasks):
                task.add_done_callback(lambda task, at=position: finished.put((at, task)))
            left = len(tasks)
            while left:
                news = []
                with suppress(Empty):
                    news.append(finished.get(timeout=POLL_SECONDS))
                    while True:
                        news.append(finished.get_nowait())
                left -= len(news)
                yield {position: task.result() for position, task in news}
        finally:
            release(tasks)

    def close(self) -> None:
        for address in list(self._futures):
            self.stop(address)
        self._session.__exit__()

    def _on_workers(self, function: Callable[..., Any], items: Sequence[Any]) -> list[Any]:
        workers, tasks = self.workers(), []
        for position, item in enumerate(items):
            if is_dask_collection(item):
                item = self._client.compute(item)
            # A seceded task weighs nothing, so unless data draws them apart all go to one worker.
            home = [workers[position * len(workers) // len(items)]]
            hint = (
                {} if isinstance(item, Future) else {"workers": home, "allow_other_workers": True}
            )
            tasks.append(
                self._client.submit(_seceded, function, position, item, pure=False, **hint)
            )
        return tasks


def _on_threads(function: Callable[..., Any], items: Sequence[Any]) -> list[Any]:
    def work(position: int, item: Any) -> Any:
        return function(position, item.compute() if is_dask_collection(item) else item)

    pool = threads.ThreadPoolExecutor(len(items) or 1)
    tasks = [pool.submit(work, position, item) for position, item in enumerate(items)]
    pool.shutdown(wait=False)
    return tasks


def _build(recipe: bytes, address: Address) -> Actor:
    actor = pickle.loads(recipe)()
    actor.caller = Caller.in_task(address)
    return actor


def _seceded(function: Callable[..., T], *args: Any) -> T:
    secede()
    return function(*args)
