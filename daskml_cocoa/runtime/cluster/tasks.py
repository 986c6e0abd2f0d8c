"""The tasks that act on the shards of a worker."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import cloudpickle
import numpy as np
from distributed import get_worker, secede

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.blas import serial_blas
from daskml_cocoa.runtime.collectives.fold import Combine, Node, fold
from daskml_cocoa.runtime.collectives.link import Member, open_link
from daskml_cocoa.runtime.collectives.team import Team
from daskml_cocoa.runtime.leader import run_in_team
from daskml_cocoa.runtime.recovery import snapshot
from daskml_cocoa.runtime.shard import StateLost

from .loading import Load, build
from .plugin import TaskSpec, current_plugin, run_for

T = TypeVar("T")


@dataclass(frozen=True)
class Reply:
    """Results by tree node, pickled here so that they arrive aligned and can be counted."""

    payload: Array
    moved: int = 0  # bytes that travelled between workers to make it
    reduction: tuple[int, Combine] | None = None  # the number of blocks, and how results combine

    @classmethod
    def of(
        cls, results: object, moved: int = 0, reduction: tuple[int, Combine] | None = None
    ) -> "Reply":
        pickled = cloudpickle.dumps(results, protocol=5)
        return cls(np.frombuffer(pickled, np.uint8), moved, reduction)

    def open(self) -> Any:
        return pickle.loads(self.payload.data)

    def __sizeof__(self) -> int:
        return len(self.payload)


def open_all(replies: list[Reply]) -> Iterator[tuple[Node, Any]]:
    return (part for reply in replies for part in reply.open().items())


def build_blocks(spec: TaskSpec, loads: list[Load]) -> None:
    run = run_for(spec)
    list(run.pool.map(partial(build, current_plugin()), run.find(spec), loads))


def run_call(spec: TaskSpec, payload: Array | None, loads: list[Load]) -> Reply | None:
    """Run a call on some shards, first building their blocks if told how."""
    if payload is None:  # a leader has made no further call
        return None
    run = run_for(spec)
    shards, call = run.claim(spec), run.call(spec, payload)

    def results() -> Iterator[tuple[Node, Any]]:
        for position, shard in enumerate(shards):
            if loads:
                build(current_plugin(), shard, loads[position])
            yield call.on(shard)

    with serial_blas():
        reduction = None if call.combine is None else (spec.n_blocks, call.combine)
        return Reply.of(call.collect(results(), spec.n_blocks), 0, reduction)


def run_together(
    spec: TaskSpec,
    payload: Array | None,
    loads: list[Load],
    addresses: list[str],
    owners: list[int],
) -> Reply:
    """Take this worker's part in a team, first building its blocks if told how."""
    if len(addresses) > 1:
        secede()  # two teams that each held one worker's only thread would wait for ever
    run = run_for(spec)
    shards, call = run.claim(spec), None if payload is None else run.call(spec, payload)
    list(run.pool.map(partial(build, current_plugin()), shards, loads))
    member = Member(get_worker(), spec.run_id, owners[spec.indices[0]], addresses, run.mailbox)
    link = run.link = run.link or open_link(member)
    link.bytes = 0
    team = Team(shards, run.pool.map, owners, run.threads, link, run.constants)
    with serial_blas():
        result = run_in_team(team, call)
    return Reply.of({(0, 0): result} if team.rank == 0 else {}, link.bytes)


def relay_message(value: T) -> T:
    """A copy on another worker, from which further ones can fetch it."""
    return value


def combine_results(replies: list[Reply]) -> Reply | None:
    if replies[0] is None:
        return None
    parts, reduction = open_all(replies), replies[0].reduction
    moved = sum(reply.moved + len(reply.payload) for reply in replies)
    with serial_blas():
        return Reply.of(fold(parts, *reduction) if reduction else dict(parts), moved, reduction)


def save_state(spec: TaskSpec) -> Array:
    (shard,) = run_for(spec).find(spec)
    return np.frombuffer(snapshot.pack(shard), np.uint8)


def load_state(spec: TaskSpec, saved: Array) -> None:
    (shard,) = run_for(spec).claim(spec)
    snapshot.unpack(shard, saved.tobytes())


def read_states(spec: TaskSpec, number: int) -> Reply:
    """The batch of pieces with this number, and whether it is the last.

    Reading takes no step, so a client whose disk is full can stop halfway and go on with the fit.
    """
    run = run_for(spec)
    if number == 0:
        run.leaving = enumerate(snapshot.batches(snapshot.cut(run.find(spec))))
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
        snapshot.join(run.claim(spec), chain.from_iterable(run.arriving.values()))
        run.arriving.clear()
