"""Starting and stopping Actors, and running the tasks that call them."""

import pickle
import uuid
from collections.abc import Callable, Generator, Sequence
from concurrent import futures as threads
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeAlias, TypeVar

import cloudpickle
import dask
from dask import compute, is_dask_collection
from distributed import Future, secede

from daskml_cocoa.runtime.cluster.dispatcher import Dispatcher, release
from daskml_cocoa.runtime.shard import StateLost

from .actor import Actor, Address, Caller, local_actors

T = TypeVar("T")
Item = TypeVar("Item")
Task: TypeAlias = "Future | threads.Future[T]"
Order: TypeAlias = tuple[str | None, Callable[[], Actor]]

POLL_SECONDS = 0.05
_START_ATTEMPTS = 8


class Hosts:
    """The places where Actors can live: the current client's workers, or else this process."""

    def __init__(self) -> None:
        self._dispatcher = Dispatcher(
            limit_blas=False
        ).__enter__()  # it stays open as the user works
        self._client = self._dispatcher.client
        self._futures: dict[Address, Future] = {}
        self.caller = Caller(self._client)

    def workers(self) -> Sequence[str | None]:
        return [None] if self._client is None else list(self._dispatcher.wait_for_workers())

    def start(self, orders: Sequence[Order]) -> list[Address]:
        """Build an Actor on each of these workers, or on another if one has just gone."""
        if self._client is None:
            wanted = {_new_address(at): build for at, build in orders}
            for address, build in wanted.items():
                local_actors[address.key] = _build(cloudpickle.dumps(build), address)
            self._futures |= dict.fromkeys(wanted)
            return list(wanted)
        for _ in range(_START_ATTEMPTS):
            if (started := self._try_to_start(orders)) is not None:
                return started
        raise RuntimeError(f"Workers died while servers started, {_START_ATTEMPTS} times in a row.")

    def _try_to_start(self, orders: Sequence[Order]) -> list[Address] | None:
        """None if a worker died with one Actor while another was still being built."""
        submit = partial(self._client.submit, _build, actor=True, allow_other_workers=True)
        futures = []
        try:
            for at, build in orders:
                address = _new_address(at)
                recipe = cloudpickle.dumps(build)
                futures.append(submit(recipe, address, key=address.key, workers=[at]))
            self._dispatcher.gather(futures)
            homes = self._client.who_has(futures)  # an Actor knows only where its worker listens
            if not all(homes.get(future.key) for future in futures):
                raise StateLost("an Actor's worker has left")
        except BaseException as error:
            release(futures)
            # Dask has no type for its own report of this.
            if isinstance(error, StateLost) or "Worker holding Actor was lost" in str(error):
                return None
            raise
        started = [Address(homes[future.key][0], future.key) for future in futures]
        self._futures.update(zip(started, futures, strict=True))
        return started

    def check(self) -> None:
        """Raise if the client is closed. Call it while waiting: it also names frozen workers."""
        self._dispatcher.connection.check()
        self._dispatcher.health.look(waited=0)

    def is_lost(self, address: Address) -> bool:
        """Whether the scheduler has reported the Actor's death. This sends no message."""
        if self._client is None:
            return address.key not in local_actors
        return self._futures[address].status != "finished" or self._client.status != "running"

    def stop(self, address: Address) -> None:
        local_actors.pop(address.key, None)
        release([self._futures.pop(address, None)])

    def run_all(
        self, function: Callable[[int, Item], T], items: Sequence[Item]
    ) -> Generator[dict[int, T], None, None]:
        """Run `function(position, item)` for all items at once, however few threads there are.

        Yields the results that are new, by position, and often none, so that no wait is blind.
        """
        finished: SimpleQueue[tuple[int, Task[T]]] = SimpleQueue()

        def note(position: int, task: "Task[T]") -> None:
            finished.put((position, task))

        launch = _on_threads if self._client is None else self._on_workers
        tasks = launch(function, items)
        try:
            for position, task in enumerate(tasks):
                task.add_done_callback(partial(note, position))
            left = len(tasks)
            while left:
                news = []
                with suppress(Empty):
                    news.append(finished.get(timeout=POLL_SECONDS))
                    while True:
                        news.append(finished.get_nowait())
                self.check()
                left -= len(news)
                yield {position: task.result() for position, task in news}
        finally:
            release(tasks)

    def close(self) -> None:
        for address in list(self._futures):
            self.stop(address)
        self._dispatcher.__exit__()

    def _on_workers(
        self, function: Callable[[int, Item], T], items: Sequence[Item]
    ) -> "list[Task[T]]":
        workers, tasks = self.workers(), []
        for position, item in enumerate(items):
            if is_dask_collection(item):
                item = self._client.compute(item)
            # A seceded task weighs nothing, so unless data draws them apart all go to one worker.
            home = [workers[position * len(workers) // len(items)]]
            where = workers if isinstance(item, Future) else home
            # All must run at once, so none may hold a resource that another waits for.
            with dask.annotate(workers=where, allow_other_workers=True, resources={}):
                tasks.append(self._client.submit(_seceded, function, position, item, pure=False))
        return tasks


def _on_threads(function: Callable[[int, Item], T], items: Sequence[Item]) -> "list[Task[T]]":
    def work(position: int, item: Item) -> T:
        return function(position, compute(item)[0] if is_dask_collection(item) else item)

    pool = threads.ThreadPoolExecutor(len(items) or 1)
    tasks: list[Task[T]] = [
        pool.submit(work, position, item) for position, item in enumerate(items)
    ]
    pool.shutdown(wait=False)
    return tasks


def _new_address(worker: str | None) -> Address:
    return Address(worker, f"server-{uuid.uuid4().hex}")


def _build(recipe: bytes, address: Address) -> Actor:
    actor = pickle.loads(recipe)()
    actor.caller = Caller.in_task(address)
    return actor


def _seceded(function: Callable[..., T], *args: object) -> T:
    secede()
    return function(*args)
