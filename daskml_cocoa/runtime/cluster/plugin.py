"""Where shards live on a worker.

State is not a future's value, because a value changed in place is silently stale once Dask has
spilled, copied or recomputed it. It lives in a plugin, under a run id, for as long as an empty
*anchor* task stays on the worker. So it is freed even when the client is killed.
"""

import asyncio
import pickle
import threading
import uuid
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any, NamedTuple

import cloudpickle
from distributed import Worker, WorkerPlugin, get_worker
from distributed.comm import Comm

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import _distributed
from daskml_cocoa.runtime.blas import serial_pool
from daskml_cocoa.runtime.calls import Call
from daskml_cocoa.runtime.collectives.link import Mailbox, WorkerLink
from daskml_cocoa.runtime.constants import Constants
from daskml_cocoa.runtime.shard import Shard, StateLost, StatePiece
from daskml_cocoa.runtime.storage.disk import DiskBlocks
from daskml_cocoa.runtime.storage.spill import SpillFile

from .memory import Room, has_room, reuse_freed_memory

_ANCHOR_POLL_SECONDS = 0.1
_installing = threading.Lock()  # held while waiting for the event loop, so never taken there
_lock = threading.Lock()


class TaskSpec(NamedTuple):
    """Which shards a task is for, and how many calls they must have seen."""

    session_id: str
    run_id: str
    anchor: str
    step: int
    indices: tuple[int, ...]
    n_blocks: int
    seed: int
    room: Room


class WorkerRun:
    """One placement's shards on one worker."""

    def __init__(self, session_id: str, room: Room, spill: SpillFile) -> None:
        self.session_id, self.room, self.threads = session_id, room, room.threads
        self.pool, self._spill = serial_pool(room.threads), spill
        self.mailbox = Mailbox()
        self.link: WorkerLink | None = None
        self.constants = Constants()
        self.stepper: Any = None
        self.leaving: Iterator[tuple[int, object]] = iter(())  # a snapshot's batches
        self.arriving: dict[int, list[StatePiece]] = {}
        self._shards: dict[int, Shard] = {}
        self._steps: dict[int, int] = {}
        self._latest: tuple[int, Call] | None = None
        self._unpickling = threading.Lock()

    def call(self, spec: TaskSpec, payload: Array) -> Call:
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
        buffers, spare = spec.room.buffers, spec.room.spare
        new = partial(
            Shard, seed=spec.seed, spill=self._spill, buffer_bytes=buffers, spare_bytes=spare
        )
        return [self._shards.setdefault(index, new(index)) for index in spec.indices]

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
        self._spill.close()
        self._latest = self.stepper = None


class ShardsPlugin(WorkerPlugin):
    """The runs on one worker. The first task there adds it, which spares fits a broadcast."""

    name = "daskml_cocoa"

    def setup(self, worker: Worker) -> None:
        self.worker = worker
        self.runs: dict[str, WorkerRun] = {}
        self.chunk_files: dict[str, DiskBlocks[object]] = {}
        self._chunk_keys: dict[str, tuple[str, list[Hashable]]] = {}  # by session
        _distributed.add_handlers(
            worker, cocoa_deliver=self._deliver, cocoa_adopt=self._adopt, cocoa_read=self._read
        )

    def teardown(self, worker: Worker) -> None:
        for run_id in list(self.runs):
            self._close_run(run_id)
        for session_id in list(self._chunk_keys):
            self._close_file(session_id)

    def open(self, spec: TaskSpec) -> WorkerRun:
        with _lock:
            if spec.run_id not in self.runs:
                tests = self._has_room_for_data, self._has_room_for_state
                spill = SpillFile(self.worker.local_directory, spec.room.threads, *tests)
                self.runs[spec.run_id] = WorkerRun(spec.session_id, spec.room, spill)
                self._after(
                    lambda: self._holds([spec.anchor]), partial(self._close_run, spec.run_id)
                )
                self._tune_allocator()
            return self.runs[spec.run_id]

    def chunk_file(self, session_id: str, key: Hashable) -> tuple[str, DiskBlocks[object]]:
        """A session's file and its name.

        It lasts while this worker has a chunk's task or the session's blocks. Dask may keep only
        another worker's copy of the task's result, and the blocks are views of the file.
        """

        def in_use() -> bool:
            runs = list(self.runs.values())
            return self._holds(keys) or any(run.session_id == session_id for run in runs)

        with _lock:
            new = session_id not in self._chunk_keys
            name, keys = self._chunk_keys.setdefault(session_id, (uuid.uuid4().hex, []))
            keys.append(key)
            if new:
                self.chunk_files[name] = DiskBlocks([self.worker.local_directory], compress=False)
                self._after(in_use, partial(self._close_file, session_id))
            return name, self.chunk_files[name]

    @property
    def _rooms(self) -> list[Room]:
        """Each run keeps to them all, so validation rows leave the room that training needs."""
        return [run.room for run in list(self.runs.values())]

    def _has_room_for_data(self) -> bool:
        return has_room(self.worker, min((room.for_data for room in self._rooms), default=1))

    def _has_room_for_state(self) -> bool:
        return has_room(self.worker, min((room.for_state for room in self._rooms), default=1))

    def _tune_allocator(self) -> None:
        reuse_freed_memory(min((room.reuse for room in self._rooms), default=False))

    def _deliver(self, run_id: str, rank: int, payload: object) -> None:
        if run_id in self.runs:
            self.runs[run_id].mailbox.of(rank).put(payload)

    def _adopt(self, comm: Comm, run_id: str, rank: int) -> None:
        self._deliver(run_id, rank, _distributed.detach(comm))

    async def _read(self, request: bytes) -> bytes:
        """Read a chunk for another worker, on a thread that no task can be waiting on."""
        read, *arguments = pickle.loads(request)
        return await asyncio.to_thread(lambda: cloudpickle.dumps(read(*arguments, self)))

    def _holds(self, keys: list[Hashable]) -> bool:
        return any(_distributed.holds_task(self.worker, key) for key in keys)

    def _after(self, in_use: Callable[[], bool], close: Callable[[], None]) -> None:
        async def wait_and_close() -> None:
            await asyncio.sleep(_ANCHOR_POLL_SECONDS)
            while in_use():
                await asyncio.sleep(_ANCHOR_POLL_SECONDS)
            close()

        _distributed.submit(self.worker, wait_and_close())

    def _close_run(self, run_id: str) -> None:
        if run := self.runs.pop(run_id, None):
            run.close()
        with _lock:
            self._tune_allocator()

    def _close_file(self, session_id: str) -> None:
        with _lock:
            if opened := self._chunk_keys.pop(session_id, None):
                self.chunk_files.pop(opened[0]).close()


def current_plugin() -> ShardsPlugin:
    """In a task, that of its worker."""
    worker = get_worker()
    with _installing:
        if ShardsPlugin.name not in worker.plugins:
            _distributed.submit(worker, worker.plugin_add(ShardsPlugin())).result()
    return worker.plugins[ShardsPlugin.name]


def awaited_peers(worker: Worker) -> set[str]:
    """The addresses of the workers that this one's teams are waiting for."""
    runs = worker.plugins[ShardsPlugin.name].runs if ShardsPlugin.name in worker.plugins else {}
    return {peer for run in list(runs.values()) if run.link for peer in run.link.awaited}


def run_for(spec: TaskSpec) -> WorkerRun:
    return current_plugin().open(spec)


def anchor(address: str) -> None:
    """The task whose presence on a worker keeps a run's state there."""
