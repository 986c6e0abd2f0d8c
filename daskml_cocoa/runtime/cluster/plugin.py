"""Where shards live on a worker.

State is not a future's value, because a value changed in place is silently stale once Dask has
spilled, copied or recomputed it. It lives in a plugin, under a run id, for as long as an empty
*anchor* task stays on the worker. So it is freed even when the client is killed.
"""

import asyncio
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from distributed import WorkerPlugin, get_worker

from daskml_cocoa.runtime import _distributed
from daskml_cocoa.runtime.calls import Call
from daskml_cocoa.runtime.collectives.link import Mailbox, WorkerLink
from daskml_cocoa.runtime.constants import Constants
from daskml_cocoa.runtime.shard import Shard, StateLost, StatePiece

from .heap import reuse_freed_memory

_ANCHOR_POLL_SECONDS = 0.1
_installing = threading.Lock()  # held while waiting for the event loop, so never taken there
_lock = threading.Lock()


class TaskSpec(NamedTuple):
    """Which shards a task is for, and how many calls they must have seen."""

    run_id: str
    anchor: str
    step: int
    indices: tuple[int, ...]
    n_blocks: int
    seed: int


class WorkerRun:
    """One placement's shards on one worker."""

    def __init__(self, threads: int) -> None:
        self.threads, self.pool = threads, ThreadPoolExecutor(threads)
        self.mailbox = Mailbox()
        self.link: WorkerLink | None = None
        self.constants = Constants()
        self.stepper: Any = None
        self.leaving: Iterator[Any] = iter(())  # a snapshot's batches
        self.arriving: dict[int, list[StatePiece]] = {}
        self._shards: dict[int, Shard] = {}
        self._steps: dict[int, int] = {}
        self._latest: tuple[int, Call] | None = None
        self._unpickling = threading.Lock()

    def call(self, spec: TaskSpec, payload: Any) -> Call:
        """One object for all of a call's tasks, so that blocks share the arguments they keep."""
        with self._unpickling:
            if self._latest is None or self._latest[0] != spec.step:
                self._latest = spec.step, self.constants.read_payload(payload)
            return self._latest[1]

    def find(self, spec: TaskSpec) -> list[Shard]:
        """The task's shards, provided that each has seen exactly the calls before this one."""
        for index in spec.indices:
            if self._steps.get(index, 0) != spec.step:
                raise StateLost(f"block {index} is out of step")
        return [self._shards.setdefault(i, Shard(i, spec.seed)) for i in spec.indices]

    def claim(self, spec: TaskSpec) -> list[Shard]:
        """Like `find`, for a task that changes the shards, and so must run only once."""
        shards = self.find(spec)
        self._steps.update(dict.fromkeys(spec.indices, spec.step + 1))
        return shards

    def close(self) -> None:
        self.mailbox.closed = True
        if self.link:
            self.link.close()
        self.pool.shutdown(wait=False, cancel_futures=True)
        self._shards.clear()
        self._latest = self.stepper = None


class ShardsPlugin(WorkerPlugin):
    """The runs on one worker. The first task there adds it, which spares fits a broadcast."""

    name = "daskml_cocoa"

    def setup(self, worker: Any) -> None:
        self._worker = worker
        self.runs: dict[str, WorkerRun] = {}
        _distributed.add_handlers(worker, cocoa_deliver=self._deliver, cocoa_adopt=self._adopt)

    def teardown(self, worker: Any) -> None:
        for run_id in list(self.runs):
            self._close(run_id)

    def open(self, spec: TaskSpec) -> WorkerRun:
        if spec.run_id not in self.runs:
            self.runs[spec.run_id] = WorkerRun(_distributed.count_threads(self._worker))
            _distributed.submit(self._worker, self._close_with_anchor(spec))
            reuse_freed_memory(True)
        return self.runs[spec.run_id]

    def _deliver(self, run_id: str, rank: int, payload: Any) -> None:
        if run_id in self.runs:
            self.runs[run_id].mailbox.of(rank).put(payload)

    def _adopt(self, comm: Any, run_id: str, rank: int) -> None:
        self._deliver(run_id, rank, _distributed.detach(comm))

    async def _close_with_anchor(self, spec: TaskSpec) -> None:
        await asyncio.sleep(_ANCHOR_POLL_SECONDS)
        while _distributed.holds_task(self._worker, spec.anchor):
            await asyncio.sleep(_ANCHOR_POLL_SECONDS)
        self._close(spec.run_id)

    def _close(self, run_id: str) -> None:
        if run := self.runs.pop(run_id, None):
            run.close()
        with _lock:
            reuse_freed_memory(bool(self.runs))


def run_for(spec: TaskSpec) -> WorkerRun:
    """In a task, its run on this worker."""
    worker = get_worker()
    with _installing:
        if ShardsPlugin.name not in worker.plugins:
            _distributed.submit(worker, worker.plugin_add(ShardsPlugin())).result()
    with _lock:
        return worker.plugins[ShardsPlugin.name].open(spec)


def anchor(address: str) -> None:
    """The task whose presence on a worker keeps a run's state there."""
