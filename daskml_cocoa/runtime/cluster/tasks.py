"""The tasks that act on the shards of a worker."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

import cloudpickle
from distributed import get_worker, secede

from daskml_cocoa.runtime.blas import serial_blas
from daskml_cocoa.runtime.blocks import Builder
from daskml_cocoa.runtime.collectives.fold import Combine, Node, fold
from daskml_cocoa.runtime.collectives.link import open_link
from daskml_cocoa.runtime.collectives.team import Team
from daskml_cocoa.runtime.recovery import snapshot
from daskml_cocoa.runtime.recovery.digest import Expected
from daskml_cocoa.runtime.shard import StateLost

from .plugin import TaskSpec, run_for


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


def run_call(spec: TaskSpec, payload: Any, loads: list[Load], streaming: bool) -> Reply:
    """Run a call on some shards, first building their blocks if told how."""
    run = run_for(spec)
    shards, call = run.claim(spec), run.call(spec, payload)

    def results() -> Iterator[tuple[Node, Any]]:
        for position, shard in enumerate(shards):
            if loads:
                builder, chunks = loads[position]
                shard.block = builder(chunks)
            yield call.on(shard)
            if streaming:
                shard.block = None

    with serial_blas():
        return Reply.of(call.collect(results(), spec.n_blocks))


def run_together(
    spec: TaskSpec, payload: Any, loads: list[Load], addresses: list[str], owners: list[int]
) -> Reply:
    """Take this worker's part in a team, first building its blocks if told how."""
    if len(addresses) > 1:
        secede()  # two teams that each held one worker's only thread would wait for ever
    worker, run = get_worker(), run_for(spec)
    shards = run.claim(spec)
    for shard, block in zip(
        shards, run.pool.map(lambda load: load[0](load[1]), loads), strict=False
    ):
        shard.block = block
    link = run.link = run.link or open_link(worker, spec.run_id, addresses, run.mailbox)
    link.bytes = 0
    team = Team(shards, run.pool.map, owners, run.threads, link)
    with serial_blas():
        result = team.run(run.call(spec, payload))
    return Reply.of({(0, 0): result} if team.rank == 0 else {}, link.bytes)


def reduce_replies(replies: list[Reply], n_blocks: int, combine: Combine) -> Reply:
    parts = (part for reply in replies for part in reply.open().items())
    moved = sum(reply.moved + len(reply.payload) for reply in replies)
    with serial_blas():
        return Reply.of(fold(parts, n_blocks, combine), moved)


def read_states(spec: TaskSpec, number: int) -> Reply:
    """The batch of pieces with this number, and whether it is the last.

    Reading takes no step, so a client whose disk is full can stop halfway and go on with the fit.
    """
    run = run_for(spec)
    if number == 0:
        states = [(shard.index, shard.state) for shard in run.find(spec)]
        run.leaving = enumerate(snapshot.batches(snapshot.cut(states)))
    reached, batch = next(run.leaving, (None, None))
    if reached != number:
        raise StateLost("a snapshot is out of step")
    return Reply.of(batch)


def write_states(spec: TaskSpec, number: int, batch: bytes) -> None:
    run = run_for(spec)
    run.arriving[number], last = pickle.loads(batch)
    if len(run.arriving) != number + 1:
        raise StateLost("a restore is out of step")
    if last:
        states = dict(snapshot.join(chain.from_iterable(run.arriving.values())))
        run.arriving.clear()
        for shard in run.claim(spec):
            shard.state = states[shard.index]
