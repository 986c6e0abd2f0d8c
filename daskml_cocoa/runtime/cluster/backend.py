"""Shards on a Dask cluster: one placement, from its first call until a worker is lost."""

import asyncio
import pickle
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from itertools import chain, count
from typing import IO, Any

from distributed import Future

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.blocks import Blocks
from daskml_cocoa.runtime.calls import Call
from daskml_cocoa.runtime.collectives.fold import Node, count_partials
from daskml_cocoa.runtime.constants import Constants
from daskml_cocoa.runtime.recovery import snapshot
from daskml_cocoa.runtime.shard import StateLost, StatePiece

from . import stepping, tasks
from .dispatcher import release
from .loading import Group, Load, Loader
from .placement import split_evenly
from .plugin import TaskSpec, anchor
from .submission import PinnedGraph, Source, map_pinned

# Messages need no tree while they are this few, or known to add up to this little.
_DIRECT_MESSAGES = 2
_DIRECT_BYTES = 1 << 20
# How long a paused or retiring worker may hold up a call before the others take over.
_PATIENCE_SECONDS = 10.0


class ClusterBackend:
    """Sends each call as one task per worker thread, pinned to where the shards are."""

    def __init__(self, blocks: Blocks, seed: int, constants: Constants) -> None:
        self.bytes = 0
        self._session, self._client = blocks.session, blocks.session.client
        self._seed, self._constants, self._constants_sent = seed, constants, 0
        self._run_id, self._step = uuid.uuid4().hex, 0
        self._largest_message: dict[str, int] = {}  # so far, by the call's name
        self._stalled_since: float | None = None

        self._loader = loader = Loader(blocks)
        self._homes, self._addresses = loader.homes, list(loader.members)
        self._waves = list(loader.waves)
        self._teams = [tuple(indices) for indices in loader.members.values()]
        self._rooms = rooms = loader.account.rooms
        self._groups = [split_evenly(own, rooms[at].threads) for at, own in loader.members.items()]
        groups = chain.from_iterable(self._groups)
        self._n_partials = sum(count_partials(group, len(self._homes)) for group in groups)
        self._session.ask_for_workers(len(blocks), max(loader.workers.values()))
        anchors = map_pinned(
            self._client, anchor, "hold-fit-state", self._addresses, self._addresses
        )
        self._anchors = dict(zip(self._addresses, anchors, strict=True))

    def run(self, call: Call) -> dict[Node, Any]:
        if self._step == 0:
            self._build_in_waves()
        by_tasks = call.kind == "lead" and call.by_tasks and len(self._homes) > 1
        in_team = call.kind in ("together", "lead") and not by_tasks
        if by_tasks or (in_team and len(self._addresses) > 1):
            # Or a member's message could reach another that lacks its blocks, or the constants.
            unsent = call.kind == "lead" and self._constants_sent < len(self._constants.values)
            if self._step == 0 or unsent:
                self._open()
        payload = self._constants.payload(call, self._constants_sent)
        self._constants_sent = len(self._constants.values)
        with self._tasks() as made:
            run = self._lead_by_tasks if by_tasks else self._in_team if in_team else self._map
            replies = run(call, payload, made)
        self.bytes += sum(reply.moved + len(reply.payload) for reply in replies)
        return call.collect(tasks.open_all(replies), len(self._homes))

    def states(self) -> Iterator[StatePiece]:
        if self._step == 0:
            self._open()
        for group in self._teams:
            for number in count():
                (reply,) = self._on_each(tasks.read_states, "save-snapshot", [group], [number])
                pieces, last = reply.open()
                yield from pieces
                if last:
                    break

    def restore(self, file: IO[bytes]) -> None:
        if self._step == 0:
            self._open()
        for group in self._teams:
            for number, batch in enumerate(snapshot.batches(snapshot.read_pieces(file, group))):
                columns = [number], [pickle.dumps(batch)]
                self._on_each(tasks.write_states, "restore-snapshot", [group], *columns)
        self._step += 1

    def replicate(self) -> list[list[Future]] | None:
        """Each shard's saved state, on its worker and on a peer. None if no peer has room."""
        if not self._loader.account.has_room_for_snapshots:
            return None
        if (size := len(self._addresses)) == 1 or self._step == 0:
            return None
        graph = PinnedGraph(self._addresses)
        copies: list[Source] = []
        ranks = {address: rank for rank, address in enumerate(self._addresses)}
        for index, home in enumerate(self._homes):
            # Two tasks, since Dask may drop a result that two workers have from either of them.
            kept, sent = (
                graph.add(ranks[home], tasks.save_state, self._spec((index,))) for _ in range(2)
            )
            # Far off in rank, and so most likely on another machine.
            copies += kept, graph.add((ranks[home] + size // 2) % size, tasks.relay_message, sent)
        with self._tasks() as made:
            made += (futures := graph.submit(self._client, copies))
            self._session.wait(futures, self._watch)
            made.clear()
        return [futures[2 * index : 2 * index + 2] for index in range(len(self._homes))]

    def restore_replicas(self, saved: list[Future]) -> None:
        def watch() -> None:
            self._watch()
            if any(future.status != "finished" for future in saved):
                raise StateLost("a peer's snapshot went with it")

        if self._step == 0:
            self._open()
        groups = [(index,) for index in range(len(saved))]
        self._on_each(tasks.load_state, "restore-snapshot", groups, saved, watch=watch)
        self._step += 1

    def could_grow(self) -> bool:
        """Whether a worker has joined, and there are blocks enough to give it some."""
        if len(self._addresses) == len(self._homes):
            return False
        return not self._session.workers().keys() <= self._loader.workers.keys()

    def allows(self, blocks: Blocks) -> bool:
        return self._loader.allows(blocks)

    def close(self) -> None:
        release(self._anchors.values())

    def _open(self) -> None:
        self.run(Call("prepare", _load_blocks, (), round=0))

    def _build_in_waves(self) -> None:
        while self._waves:
            groups = self._waves.pop(0)
            with self._tasks() as made:
                loads = self._loader.loads(groups, made)
                own = [[loads[index] for index in group] for group in groups]
                self._on_each(tasks.build_blocks, "build-blocks", groups, own)

    def _map(self, call: Call, payload: Array, made: list[Source]) -> list[tasks.Reply]:
        """The client sends the call, and takes the result."""
        solves = self._submit_solves(call.name, self._broadcast(payload, made), made)
        graph = PinnedGraph(self._addresses)
        tree = call.combine is not None and self._needs_tree(call.name)
        partials = graph.reduce(solves, tree)
        if tree and len(partials) > 1:
            partials = [graph.add(0, tasks.combine_results, partials)]
        made += (futures := graph.submit(self._client, partials))
        replies = self._session.gather(futures, self._watch)
        self._largest_message[call.name] = max(len(reply.payload) for reply in replies)
        self._step += 1
        return replies

    def _in_team(self, call: Call, payload: Array, made: list[Source]) -> list[tasks.Reply]:
        size = len(self._addresses)
        if call.kind == "lead":  # which only the leader reads
            made.append(first := self._session.ship(payload, len(payload), self._addresses[0]))
            sources = [first, *[None] * (size - 1)]
        else:
            sources = self._broadcast(payload, made)
        ranks = {address: rank for rank, address in enumerate(self._addresses)}
        team = [self._addresses] * size, [[ranks[home] for home in self._homes]] * size
        columns = sources, self._loads(self._teams, made), *team
        replies = self._on_each(tasks.run_together, call.name, self._teams, *columns)
        self._step += 1
        return replies

    def _lead_by_tasks(self, call: Call, payload: Array, made: list[Source]) -> list[tasks.Reply]:
        """Submit each round's tasks while the one before still runs.

        They read their call from a future, so the client need not know it. Those that come after
        the algorithm has ended find no call, and do nothing. So where it is likely to end, the
        client waits to hear first.
        """
        made.append(first := self._session.ship(payload, len(payload), self._addresses[0]))
        graph = PinnedGraph(self._addresses)
        step = graph.add(0, stepping.first_leader_step, self._spec((0,)), first)
        status, *sources = self._submit_step(graph, step, self._spec((0,)), call.name, made)
        began = self._step
        while True:
            earlier, may_end = made[:], self._step - began == call.likely_calls
            ahead = None if may_end else self._submit_round(call.name, sources, made)
            (heard,) = self._session.gather([status], self._watch)
            self.bytes += heard.call_bytes * len(self._addresses) + heard.moved
            if heard.result:
                return [heard.result]
            if heard.reply_bytes:
                known = self._largest_message.get(call.name, 0)
                self._largest_message[call.name] = max(known, heard.call_bytes, heard.reply_bytes)
            status, *sources = ahead or self._submit_round(call.name, sources, made)
            self._step += 1
            release(earlier)
            del made[: len(earlier)]

    def _submit_round(self, name: str, sources: list[Source], made: list[Source]) -> list[Future]:
        """The solves of the call in `sources`, their reduction, and the leader's next step."""
        graph = PinnedGraph(self._addresses)
        solves = self._submit_solves("local-solve", sources, made)
        replies = graph.reduce(solves, self._needs_tree(name))
        spec = self._spec((0,))._replace(step=self._step + 1)
        step = graph.add(0, stepping.leader_step, spec, sources[0], replies)
        return self._submit_step(graph, step, spec, name, made)

    def _submit_step(
        self, graph: PinnedGraph, step: Source, spec: TaskSpec, name: str, made: list[Source]
    ) -> list[Future]:
        """Futures of the step's status, and of where each rank reads the call that it makes."""
        sources = graph.broadcast(step, self._needs_tree(name))
        made += (
            futures := graph.submit(
                self._client, [graph.add(0, stepping.report_step, spec, step), *sources]
            )
        )
        return futures

    def _submit_solves(
        self, name: str, sources: list[Source], made: list[Source]
    ) -> list[list[Future]]:
        """Each rank's futures of the call's results on its blocks."""
        groups = list(chain.from_iterable(self._groups))
        payloads = [at for at, own in zip(sources, self._groups, strict=True) for _ in own]
        made += (
            futures := self._pinned(
                tasks.run_call, name, groups, payloads, self._loads(groups, made)
            )
        )
        in_order = iter(futures)
        return [[next(in_order) for _ in own] for own in self._groups]

    def _needs_tree(self, name: str) -> bool:
        expected = sum(map(len, self._groups)) * self._largest_message.get(name, _DIRECT_BYTES)
        return self._n_partials > _DIRECT_MESSAGES and expected > _DIRECT_BYTES

    def _broadcast(self, payload: Array, made: list[Source]) -> list[Source]:
        """What each rank reads a payload of the client's from. The scheduler handles one copy."""
        copies, first = sum(map(len, self._groups)), self._addresses[0]
        self.bytes += len(payload) * len(self._addresses)
        if copies <= _DIRECT_MESSAGES or copies * len(payload) <= _DIRECT_BYTES:
            made.append(shipped := self._session.ship(payload, len(payload), first))
            return [shipped] * len(self._addresses)
        made += self._session.scatter([payload], first)
        graph = PinnedGraph(self._addresses)
        made += (sources := graph.submit(self._client, graph.broadcast(made[-1], tree=True)))
        return sources

    def _loads(self, groups: list[Group], made: list[Source]) -> list[list[Load]]:
        """The first call builds the blocks, unless that takes several waves."""
        first = self._step == 0 and not self._loader.waves
        loads = self._loader.loads(self._teams, made) if first else None
        return [[loads[index] for index in group] if loads else [] for group in groups]

    def _spec(self, group: Group) -> TaskSpec:
        home = self._homes[group[0]]
        place = self._session.id, self._run_id, self._anchors[home].key
        return TaskSpec(*place, self._step, group, len(self._homes), self._seed, self._rooms[home])

    def _pinned(
        self,
        task: Callable[..., object],
        name: str,
        groups: list[Group],
        *columns: Iterable[object],
    ) -> list[Future]:
        """Map `task(spec, *row)` over groups of shards, each on the worker that has them."""
        homes = [self._homes[group[0]] for group in groups]
        return map_pinned(self._client, task, name, homes, list(map(self._spec, groups)), *columns)

    def _on_each(self, *mapped: Any, watch: Callable[[], None] | None = None) -> list[Any]:
        with self._tasks() as made:
            made += self._pinned(*mapped)
            return self._session.gather(made, watch or self._watch)

    @contextmanager
    def _tasks(self) -> Iterator[list[Source]]:
        """A list for futures to release afterwards. Failures of a lost worker become StateLost."""
        made: list[Source] = []
        self._stalled_since = None
        try:
            yield made
        except (CancelledError, asyncio.CancelledError) as error:
            raise StateLost("data sent to a worker went with it") from error
        except OSError:  # which includes timeouts
            self._watch(patient=False)
            raise
        finally:
            release(made)

    def _watch(self, patient: bool = True) -> None:
        """Raise StateLost rather than wait for a pinned task that can never run."""
        absent = self._anchors.keys() - self._session.workers().keys()
        if not absent:
            self._stalled_since = None
            return
        if gone := absent - self._session.connection.ask("ncores").keys():
            raise StateLost(f"lost worker {', '.join(sorted(gone))}")
        self._stalled_since = self._stalled_since or time.monotonic()
        overdue = time.monotonic() - self._stalled_since > _PATIENCE_SECONDS
        if overdue or not patient:  # if our own blocks paused it, dropping them is the cure
            raise StateLost(f"worker {', '.join(sorted(absent))} is paused or retiring")


def _load_blocks(_: object) -> None:
    """Nothing: a backend's first call builds the blocks, whatever else it does."""
