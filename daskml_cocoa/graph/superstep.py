"""Supersteps, as the workers run them.

A superstep is one phase for each colour. In a phase the due vertices of that colour update, and
one exchange takes hubs' values to their mirrors and mirrors' mail to its owners. Mail is combined
in the order of partitions, so no sum depends on which worker holds what.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import field
from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import Shard, Team, record

from . import layout
from .edges import BLANK, COMBINERS, MAX, deliver
from .packets import Packet, drain, has_mail, pack
from .partition import Partition
from .program import DATA, Totals, VertexProgram, Vertices, pick

EVERY = slice(None)
Part = tuple[dict[str, Array], Array | None, int]


@record
class Progress:
    """Where a run stands between two supersteps."""

    superstep: int = 0
    totals: Totals = field(default_factory=dict)
    updates: int = 0
    edge_visits: int = 0
    bytes: int = 0
    converged: bool = False


@record
class SuperstepState:
    start: dict[str, Array] | None  # the vertices' data, until the partitions have taken it
    progress: Progress
    parts: list[Part] | None = None  # a single worker's results, which saves a small graph a task


class Parcel(NamedTuple):
    hubs: Packet  # what the sender's hubs scatter
    mail: Packet  # what its mirrors of the receiver's vertices have gathered


def supersteps(
    program: VertexProgram, team: Team, state: SuperstepState
) -> Iterator[dict[str, float]]:
    """Yield the totals and the number of updates after each, until the program has converged."""
    n_colours = layout.connect(team)
    runners = {shard.index: Runner(shard, program) for shard in team.shards}
    if state.start is not None:
        team.map(lambda shard, data: runners[shard.index].start(data), state.start)
        totals, _ = _aggregate(team, runners, program, Progress())
        state.start = None
        state.progress = Progress(totals=totals, converged=bool(program.finished(totals)))

    while not (before := state.progress).converged:
        for colour in range(n_colours) or [None]:
            _run_phase(team, runners, colour, before)
        totals, work = _aggregate(team, runners, program, before)
        # Totals that moved may yet wake a vertex, even though none ran.
        idle = not work["updates"] and repr(totals) == repr(before.totals)
        state.progress = Progress(
            before.superstep + (not idle),
            totals,
            before.updates + work["updates"],
            before.edge_visits + work["edge_visits"],
            before.bytes + work["bytes"],
            converged=idle or bool(program.finished(totals)),
        )
        if state.progress.converged and team.size == 1:
            state.parts = team.map(collect)
        if not idle:
            yield {"updates": work["updates"], **totals}


def _run_phase(team: Team, runners: dict[int, "Runner"], colour: int | None, at: Progress) -> None:
    outboxes = team.map(lambda shard: runners[shard.index].update(colour, at))
    arrived = team.post(outboxes)
    team.map(lambda shard: runners[shard.index].receive(arrived[shard.index], at))


def _aggregate(
    team: Team, runners: dict[int, "Runner"], program: VertexProgram, at: Progress
) -> tuple[Totals, Counter[str]]:
    totals: Totals = {}
    work: Counter[str] = Counter()
    reports = team.map(lambda shard: runners[shard.index].report(at))
    for figures, done in team.by_block(reports):
        work += done
        for name, value in figures.items():
            merge = program.aggregators.get(name, np.add)
            totals[name] = float(merge(totals[name], value) if name in totals else value)
    return totals, work


class Runner:
    """Runs a program on one partition."""

    def __init__(self, shard: Shard, program: VertexProgram) -> None:
        self._program, self._state = program, shard.state
        self._partition: Partition = shard.cache["partition"]
        self._members: list[Array] = shard.cache["members"]
        self._size = len(self._partition.vertices)
        self._rows = np.arange(self._size, dtype=np.int32)
        # Full consistency leaves one message a vertex in a phase, which a maximum passes intact.
        self._combiner = MAX if program.edit else COMBINERS[program.combine]
        self._blank = BLANK[self._combiner]
        self._work: Counter[str] = Counter()
        # Reused, because fresh memory costs a page fault for every few hundred vertices.
        self._spare = np.empty((self._size, *program.message_shape))

    def start(self, data: Mapping[str, Array]) -> None:
        own, state = self._partition.vertices, self._state
        width = int(np.prod(self._program.message_shape))
        state["mail"] = np.full((self._partition.mirror_bounds[-1], width), self._blank)
        state["active"] = np.ones(self._size, bool)
        for name, values in data.items():
            state[DATA + name] = values[own.start : own.stop].copy()
        for name, values in self._program.initial(self._batch(EVERY, Progress())).items():
            if np.shape(values)[:1] != (len(own),):
                raise ValueError(
                    f"initial returned {name!r} of shape {np.shape(values)} for {len(own)} "
                    "vertices. Return one row a vertex."
                )
            state[DATA + name] = np.array(values, order="C")

    def update(self, colour: int | None, at: Progress) -> dict[int, Parcel]:
        """Update the due vertices of a colour, and return what other partitions must hear."""
        rows = self._awake() if colour is None else self._scheduled(self._members[colour], at)
        v = self._batch(rows, at)
        if len(v) == 0:
            return {}
        inbox = self._inbox(rows)
        if rows is EVERY:
            self._spare[...] = inbox
            inbox = self._spare
        self._shaped(self._state["mail"][: self._size])[rows] = self._blank
        self._state["active"][rows] = colour is None
        change = np.asarray(self._program.apply(v, inbox))
        sent = np.asarray(self._program.scatter(v, change))
        v._write_back()
        if change.shape[:1] != (len(v),) or sent.shape != inbox.shape:
            raise ValueError(
                f"For {len(v)} vertices, apply returned shape {change.shape} and scatter "
                f"{sent.shape}. Return one change a vertex, and values of shape {inbox.shape}."
            )
        self._work["updates"] += len(v)
        speaks = change if change.dtype == bool and change.ndim == 1 else has_mail(change, 0)
        senders = self._rows[rows]
        if not speaks.all():
            chosen = np.flatnonzero(speaks)
            senders, sent = senders.take(chosen), sent.take(chosen, axis=0)
        return self._scatter(senders, sent) if len(senders) else {}

    def receive(self, parcels: list[tuple[int, Parcel]], at: Progress) -> None:
        mail, partition = self._state["mail"], self._partition
        for other, (hubs, combined) in parcels:
            deliver(combined.pick(partition.mirrored[other]), combined.values, self._combiner, mail)
            edges = partition.hub_edges[other]
            senders = hubs.pick(np.arange(len(edges), dtype=np.int32))
            self._work["edge_visits"] += edges.send(
                senders, hubs.values, self._program.gather, self._combiner, mail
            )
        if self._program.edit:
            rows = np.flatnonzero(has_mail(mail[: self._size], self._blank))
            v = self._batch(rows, at)
            self._program.edit(v, self._shaped(mail[rows]))
            v._write_back()
            mail[rows], self._state["active"][rows] = self._blank, True

    def report(self, at: Progress) -> tuple[Totals, Counter[str]]:
        """Return the program's figures, and the work done since the last report."""
        work, self._work = self._work, Counter()
        return self._program.aggregate(self._batch(EVERY, at), self._inbox(EVERY)), work

    def _awake(self) -> Array | slice:
        active = self._state["active"]
        if active.all():
            return EVERY
        return np.flatnonzero(active | has_mail(self._inbox(EVERY), self._blank))

    def _scheduled(self, members: Array, at: Progress) -> Array:
        if len(members) == 0:
            return members
        woken = self._program.wakes(self._batch(members, at), self._inbox(members))
        return members.compress(self._state["active"][members] | woken)

    def _scatter(self, senders: Array, sent: Array) -> dict[int, Parcel]:
        mail, partition = self._state["mail"], self._partition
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
            parcel = Parcel(pack(present, sent[place[present]]), drain(mirrors, self._blank))
            if size := parcel.hubs.nbytes + parcel.mail.nbytes:
                outbox[other] = parcel
                self._work["bytes"] += size
        return outbox

    def _batch(self, rows: Array | slice, at: Progress) -> Vertices:
        return Vertices(self._partition, self._state, rows, at.superstep, at.totals)

    def _inbox(self, rows: Array | slice) -> Array:
        inbox = pick(self._shaped(self._state["mail"][: self._size]), rows)
        if self._program.edit:
            return np.full_like(inbox, BLANK[COMBINERS[self._program.combine]])
        return inbox

    def _shaped(self, mail: Array) -> Array:
        return mail.reshape(len(mail), *self._program.message_shape)


def collect(shard: Shard) -> Part:
    """Return a partition's public data, its vertices' colours and the number of their replicas."""
    data = {
        name.removeprefix(DATA): values
        for name, values in shard.state.items()
        if name.startswith(DATA) and not name.startswith(DATA + "_")
    }
    return data, shard.cache["colour"], shard.cache["partition"].count_replicas()
