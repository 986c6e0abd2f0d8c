"""Supersteps, as the workers run them.

A superstep is one phase for each colour. In a phase the due vertices of that colour update, and
one exchange takes hubs' values to their mirrors and mirrors' mail to its owners. Mail is combined
in the order of partitions, so no sum depends on which worker holds what.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import field
from functools import partial
from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import Shard, Team, record

from . import layout
from .edges import COMBINERS, IDENTITY, MAX, deliver
from .packets import Packet, flush, has_mail, pack
from .partition import Partition
from .program import Totals, VertexProgram, VertexState, Vertices, pick

EVERY = slice(None)
Part = tuple[dict[str, Array], Array | None, int]


@record
class SuperstepState:
    """Where a run stands between two supersteps."""

    start: dict[str, Array] | None  # the vertices' data, until the partitions have taken it
    superstep: int = 0
    totals: Totals = field(default_factory=dict)
    updates: int = 0
    edge_visits: int = 0
    bytes: int = 0
    converged: bool = False
    parts: list[Part] | None = None  # a single worker's results, which saves a small graph a task


class MessageBatch(NamedTuple):
    hubs: Packet  # what the sender's hubs scatter
    mail: Packet  # what its mirrors of the receiver's vertices have gathered


def supersteps(
    program: VertexProgram, team: Team, state: SuperstepState
) -> Iterator[dict[str, float]]:
    """Yield the totals and the number of updates after each, until the program has converged."""
    n_colours = layout.connect(team)
    runners = [Runner(shard, program, state) for shard in team.shards]
    if state.start is not None:
        team.spread(partial(Runner.start, data=state.start), runners)
        state.totals, _ = _aggregate(team, runners, program)
        state.start, state.converged = None, bool(program.finished(state.totals))

    while not state.converged:
        for colour in range(n_colours) or [None]:
            arrived = team.post(team.spread(partial(Runner.update, colour=colour), runners))
            team.spread(partial(Runner.receive, arrived=arrived), runners)
        totals, work = _aggregate(team, runners, program)
        # Totals that moved may yet wake a vertex, even though none ran.
        idle = not work["updates"] and repr(totals) == repr(state.totals)
        state.superstep += not idle
        state.updates += work["updates"]
        state.edge_visits += work["edge_visits"]
        state.bytes += work["bytes"]
        state.totals, state.converged = totals, idle or bool(program.finished(totals))
        if state.converged and team.size == 1:
            state.parts = team.map(collect)
        if not idle:
            yield {"updates": work["updates"], **totals}


def _aggregate(
    team: Team, runners: list["Runner"], program: VertexProgram
) -> tuple[Totals, Counter[str]]:
    totals: Totals = {}
    work: Counter[str] = Counter()
    for figures, done in team.by_block(team.spread(Runner.report, runners)):
        work += done
        for name, value in figures.items():
            merge = program.aggregators.get(name, np.add)
            totals[name] = float(merge(totals[name], value) if name in totals else value)
    return totals, work


class Runner:
    """Runs a program on one partition."""

    def __init__(self, shard: Shard, program: VertexProgram, run: SuperstepState) -> None:
        self._shard, self._program, self._run = shard, program, run
        self._state: VertexState = shard.state
        self._partition: Partition = shard.cache["partition"]
        self._members: list[Array] = shard.cache["members"]
        self._size = len(self._partition.vertices)
        self._rows = np.arange(self._size, dtype=np.int32)
        # Full consistency leaves one message per vertex in a phase, which a maximum passes intact.
        self._combiner = MAX if program.edit else COMBINERS[program.combine]
        self._identity = IDENTITY[self._combiner]
        self._work: Counter[str] = Counter()
        # Reused, because fresh memory costs a page fault for every few hundred vertices.
        self._spare = np.empty((self._size, *program.message_shape))

    def start(self, data: Mapping[str, Array]) -> None:
        own, width = self._partition.vertices, int(np.prod(self._program.message_shape))
        self._state = self._shard.state = VertexState(
            {name: values[own.start : own.stop].copy() for name, values in data.items()},
            mail=np.full((self._partition.mirror_bounds[-1], width), self._identity),
            active=np.ones(self._size, bool),
        )
        for name, values in self._program.initial(self._batch(EVERY)).items():
            if np.shape(values)[:1] != (len(own),):
                raise ValueError(
                    f"initial returned {name!r} of shape {np.shape(values)} for {len(own)} "
                    "vertices. Return one row per vertex."
                )
            self._state.data[name] = np.array(values, order="C")

    def update(self, colour: int | None) -> dict[int, MessageBatch]:
        """Update the due vertices of a colour, and return the messages for other partitions."""
        rows = self._awake() if colour is None else self._scheduled(self._members[colour])
        v = self._batch(rows)
        if len(v) == 0:
            return {}
        inbox = self._inbox(rows)
        if rows is EVERY:
            self._spare[...] = inbox
            inbox = self._spare
        self._shaped(self._state.mail[: self._size])[rows] = self._identity
        self._state.active[rows] = colour is None
        change = np.asarray(self._program.apply(v, inbox))
        sent = np.asarray(self._program.scatter(v, change))
        v._write_back()
        if change.shape[:1] != (len(v),) or sent.shape != inbox.shape:
            raise ValueError(
                f"For {len(v)} vertices, apply returned shape {change.shape} and scatter "
                f"{sent.shape}. Return one change per vertex, and values of shape {inbox.shape}."
            )
        self._work["updates"] += len(v)
        sends = change if change.dtype == bool and change.ndim == 1 else has_mail(change, 0)
        senders = self._rows[rows]
        if not sends.all():
            chosen = np.flatnonzero(sends)
            senders, sent = senders.take(chosen), sent.take(chosen, axis=0)
        return self._scatter(senders, sent) if len(senders) else {}

    def receive(self, arrived: dict[int, list[tuple[int, MessageBatch]]]) -> None:
        mail, partition = self._state.mail, self._partition
        for other, (hubs, combined) in arrived[self._shard.index]:
            deliver(combined.pick(partition.mirrored[other]), combined.values, self._combiner, mail)
            edges = partition.hub_edges[other]
            senders = hubs.pick(np.arange(len(edges), dtype=np.int32))
            self._work["edge_visits"] += edges.send(
                senders, hubs.values, self._program.gather, self._combiner, mail
            )
        if self._program.edit:
            rows = np.flatnonzero(has_mail(mail[: self._size], self._identity))
            v = self._batch(rows)
            self._program.edit(v, self._shaped(mail[rows]))
            v._write_back()
            mail[rows], self._state.active[rows] = self._identity, True

    def report(self) -> tuple[Totals, Counter[str]]:
        """Return the program's figures, and the work done since the last report."""
        work, self._work = self._work, Counter()
        return self._program.aggregate(self._batch(EVERY), self._inbox(EVERY)), work

    def _awake(self) -> Array | slice:
        active = self._state.active
        if active.all():
            return EVERY
        return np.flatnonzero(active | has_mail(self._inbox(EVERY), self._identity))

    def _scheduled(self, members: Array) -> Array:
        if len(members) == 0:
            return members
        woken = self._program.wakes(self._batch(members), self._inbox(members))
        return members.compress(self._state.active[members] | woken)

    def _scatter(self, senders: Array, sent: Array) -> dict[int, MessageBatch]:
        mail, partition = self._state.mail, self._partition
        self._work["edge_visits"] += partition.edges.send(
            senders, sent, self._program.gather, self._combiner, mail
        )
        if not partition.mirrored:
            return {}
        place = partition.hubs  # of each hub among the senders
        if len(senders) < self._size:
            place = np.searchsorted(senders[:-1], partition.hubs)
        sending = senders[place] == partition.hubs
        outbox = {}
        for other in partition.mirrored:
            present = sending & partition.hub_reaches[other]
            mirrors = mail[slice(*partition.mirror_bounds[other : other + 2])]
            messages = MessageBatch(
                pack(present, sent[place[present]]), flush(mirrors, self._identity)
            )
            if size := messages.hubs.nbytes + messages.mail.nbytes:
                outbox[other] = messages
                self._work["bytes"] += size
        return outbox

    def _batch(self, rows: Array | slice) -> Vertices:
        return Vertices(self._partition, self._state, rows, self._run.superstep, self._run.totals)

    def _inbox(self, rows: Array | slice) -> Array:
        inbox = pick(self._shaped(self._state.mail[: self._size]), rows)
        if self._program.edit:
            return np.full_like(inbox, IDENTITY[COMBINERS[self._program.combine]])
        return inbox

    def _shaped(self, mail: Array) -> Array:
        return mail.reshape(len(mail), *self._program.message_shape)


def collect(shard: Shard) -> Part:
    """Return a partition's public data, its vertices' colours and the number of their replicas."""
    data = {name: values for name, values in shard.state.data.items() if not name.startswith("_")}
    return data, shard.cache["colour"], shard.cache["partition"].count_replicas()
