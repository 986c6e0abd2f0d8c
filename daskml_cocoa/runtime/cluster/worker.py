"""The workers' side of `Shards`: where state lives, and the tasks that act on it.

State is not a future's value, because a value changed in place is silently stale once Dask has
spilled, copied or recomputed it. It lives in a registry on the worker, under a run id, for as long
as an empty *anchor* task stays there. So it is freed even when the client is killed.
"""

import asyncio
import io
import pickle
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import cloudpickle
from distributed import get_worker, secede

from daskml_cocoa.runtime.blas import serial_blas
from daskml_cocoa.runtime.blocks import Builder
from daskml_cocoa.runtime.collectives.fold import Combine, Node, fold
from daskml_cocoa.runtime.collectives.link import Mailbox, WorkerLink, detach, open_link
from daskml_cocoa.runtime.collectives.team import Team
from daskml_cocoa.runtime.constants import Constants
from daskml_cocoa.runtime.recovery import snapshot
from daskml_cocoa.runtime.recovery.digest import Expected
from daskml_cocoa.runtime.shard import Call, Shard, StateLost, StatePiece

from .heap import reuse_freed_memory

_REAP_SECONDS = 0.1
_install = threading.Lock()


class Order(NamedTuple):
    """Which shards a task is for, and how many calls they must have seen."""

    run_id: str
    anchor: str
    step: int
    indices: tuple[int, ...]
    n_blocks: int
    seed: int


@dataclass(frozen=True)
class CheckedBuilder:
    """Builds a block, unless one of the user's chunks has changed since the fit began."""

    builder: Builder
    expected: list[Expected | None]  # None for what the client sent, or another task checked

    def __call__(self, chunks: list[Any]) -> Any:
        for expected, chunk in zip(self.expected, chunks, strict=True):
            if expected:
                expected.check(chunk)
        return self.builder(chunks)


Load: TypeAlias = tuple[CheckedBuilder, list[Any]]


@dataclass(frozen=True)
class Reply:
    """Results by tree node, pickled here so that they arrive aligned and can be counted."""

    payload: bytes
    moved: int = 0  # bytes that travelled between workers to make it

    @classmethod
    def of(cls, results: Any, moved: int = 0) -> "Reply":
        return cls(cloudpickle.dumps(results, protocol=5), moved)

    def open(self) -> Any:
        return pickle.loads(self.payload)

    def __sizeof__(self) -> int:
        return len(self.payload)


@dataclass
class _Run:
    pool: ThreadPoolExecutor
    shards: dict[int, Shard] = field(default_factory=dict)
    steps: dict[int, int] = field(default_factory=dict)
    mailbox: Mailbox = field(default_factory=Mailbox)
    link: WorkerLink | None = None
    constants: Constants = field(default_factory=Constants)
    reading: threading.Lock = field(default_factory=threading.Lock)
    latest: tuple[int, Call] | None = None
    leaving: Iterator[Any] = field(default_factory=lambda: iter(()))  # a snapshot's batches
    arriving: dict[int, list[StatePiece]] = field(default_factory=dict)

    def call(self, order: Order, payload: Any) -> Call:
        """One object for all of a call's tasks, so that blocks share the arguments they keep."""
        with self.reading:
            if self.latest is None or self.latest[0] != order.step:
                file = io.BytesIO(payload)
                self.constants.add(*pickle.load(file))
                self.latest = order.step, self.constants.load(file)
            return self.latest[1]

    def find(self, order: Order) -> list[Shard]:
        """The order's shards, provided that each has seen exactly the calls before this one."""
        for index in order.indices:
            if self.steps.get(index, 0) != order.step:
                raise StateLost(f"block {index} is out of step")
        return [self.shards.setdefault(i, Shard(i, order.seed)) for i in order.indices]

    def claim(self, order: Order) -> list[Shard]:
        """Like `find`, for an order that changes the shards, and so must run only once."""
        shards = self.find(order)
        self.steps.update(dict.fromkeys(order.indices, order.step + 1))
        return shards


class _Registry:
    """The runs on one worker."""

    def __init__(self, worker: Any) -> None:
        self.worker = worker
        self.runs: dict[str, _Run] = {}
        worker.handlers["cocoa_deliver"] = self._deliver
        worker.handlers["cocoa_adopt"] = self._adopt

    def open(self, order: Order) -> _Run:
        if order.run_id not in self.runs:
            self.runs[order.run_id] = _Run(ThreadPoolExecutor(self.worker.state.nthreads))
            self.worker.loop.add_callback(self._reap, order)
            reuse_freed_memory(True)
        return self.runs[order.run_id]

    def _deliver(self, run_id: str, rank: int, payload: Any) -> None:
        if run_id in self.runs:
            self.runs[run_id].mailbox.of(rank).put(payload)

    def _adopt(self, comm: Any, run_id: str, rank: int) -> None:
        self._deliver(run_id, rank, detach(comm))

    async def _reap(self, order: Order) -> None:
        await asyncio.sleep(_REAP_SECONDS)
        while order.anchor in self.worker.state.tasks:
            await asyncio.sleep(_REAP_SECONDS)
        run = self.runs.pop(order.run_id)
        run.mailbox.closed = True
        if run.link:
            run.link.close()
        run.pool.shutdown(wait=False, cancel_futures=True)
        run.shards.clear()
        run.latest = None
        with _install:
            reuse_freed_memory(bool(self.runs))


def _run_for(order: Order) -> _Run:
    worker = get_worker()
    with _install:
        if "daskml_cocoa" not in worker.extensions:
            worker.extensions["daskml_cocoa"] = _Registry(worker)
        return worker.extensions["daskml_cocoa"].open(order)


def anchor() -> None:
    """The task whose presence on a worker keeps a run's state there."""


def run_call(order: Order, payload: Any, loads: list[Load], streaming: bool) -> Reply:
    """Run a call on some shards, first building their blocks if told how."""
    run = _run_for(order)
    shards, call = run.claim(order), run.call(order, payload)

    def results() -> Iterator[tuple[Node, Any]]:
        for position, shard in enumerate(shards):
            if loads:
                builder, chunks = loads[position]
                shard.block = builder(chunks)
            yield call.on(shard)
            if streaming:
                shard.block = None

    with serial_blas():
        return Reply.of(call.collect(results(), order.n_blocks))


def run_together(
    order: Order, payload: Any, loads: list[Load], addresses: list[str], owners: list[int]
) -> Reply:
    """Take this worker's part in a team, first building its blocks if told how."""
    if len(addresses) > 1:
        secede()  # two teams that each held one worker's only thread would wait for ever
    worker, run = get_worker(), _run_for(order)
    shards = run.claim(order)
    for shard, block in zip(
        shards, run.pool.map(lambda load: load[0](load[1]), loads), strict=False
    ):
        shard.block = block
    link = run.link = run.link or open_link(worker, order.run_id, addresses, run.mailbox)
    link.bytes = 0
    team = Team(shards, run.pool.map, owners, worker.state.nthreads, link)
    with serial_blas():
        result = team.run(run.call(order, payload))
    return Reply.of({(0, 0): result} if team.rank == 0 else {}, link.bytes)


def reduce_replies(replies: list[Reply], n_blocks: int, combine: Combine) -> Reply:
    parts = (part for reply in replies for part in reply.open().items())
    moved = sum(reply.moved + len(reply.payload) for reply in replies)
    with serial_blas():
        return Reply.of(fold(parts, n_blocks, combine), moved)


def read_states(order: Order, number: int) -> Reply:
    """The batch of pieces with this number, and whether it is the last.

    Reading takes no step, so a client whose disk is full can stop halfway and go on with the fit.
    """
    run = _run_for(order)
    if number == 0:
        states = [(shard.index, shard.state) for shard in run.find(order)]
        run.leaving = enumerate(snapshot.batches(snapshot.cut(states)))
    reached, batch = next(run.leaving, (None, None))
    if reached != number:
        raise StateLost("a snapshot is out of step")
    return Reply.of(batch)


def write_states(order: Order, number: int, batch: bytes) -> None:
    run = _run_for(order)
    run.arriving[number], last = pickle.loads(batch)
    if len(run.arriving) != number + 1:
        raise StateLost("a restore is out of step")
    if last:
        states = dict(snapshot.join(chain.from_iterable(run.arriving.values())))
        run.arriving.clear()
        for shard in run.claim(order):
            shard.state = states[shard.index]
