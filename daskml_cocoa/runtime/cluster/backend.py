"""Shards on a Dask cluster: one placement, from its first call until a worker is lost."""

import asyncio
import io
import math
import pickle
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from itertools import count
from typing import IO, Any

import numpy as np
from dask.sizeof import sizeof
from distributed import Future

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.blocks import WHOLE, Blocks, Builder, Cut, Piece
from daskml_cocoa.runtime.collectives.fold import Node, count_partials
from daskml_cocoa.runtime.constants import Constants
from daskml_cocoa.runtime.recovery import snapshot
from daskml_cocoa.runtime.shard import Call, StateLost, StatePiece

from . import tasks
from .placement import place, split_evenly
from .plugin import TaskSpec, anchor
from .session import RemoteChunk, checked_call, release

# Past this share of the workers' memory, blocks are left to Dask, which can spill them.
_RESIDENT_SHARE = 0.5
# Messages go straight to and from the client while they are this few, or known to be this small.
_DIRECT_MESSAGES = 2
_DIRECT_BYTES = 1 << 20
_FAN_IN = 8
# How long a paused or retiring worker may hold up a call before the others take over.
_PATIENCE_SECONDS = 10.0


class ClusterBackend:
    """Sends each call as one task per worker thread, pinned to where the shards are."""

    def __init__(self, blocks: Blocks, seed: int, constants: Constants) -> None:
        self._constants, self._constants_sent = constants, 0
        self.bytes = 0
        self._session, self._client = blocks.session, blocks.session.client
        self._recipes, self._seed = blocks.recipes, seed
        self._run_id = uuid.uuid4().hex
        self._step = 0
        self._kept: list[Any] = []
        self._loads: dict[int, tasks.Load] = {}
        self._reply_bytes: dict[str, float] = {}
        self._stalled_since: float | None = None

        self._workers = self._session.wait_for_workers()
        sources = {id(p.source): p.source for recipe in self._recipes for p in recipe.pieces}
        self._holders = self._client.who_has(
            [source.future for source in sources.values() if isinstance(source, RemoteChunk)]
        )
        sizes = [recipe.nbytes for recipe in self._recipes]
        self._homes = place(sizes, [self._held(r.pieces) for r in self._recipes], self._workers)
        self._members: dict[str, list[int]] = {}
        for index, address in enumerate(self._homes):
            self._members.setdefault(address, []).append(index)
        self._streaming = self._exceeds_memory(sum(sizes))
        self._groups = [
            group
            for address, indices in self._members.items()
            for group in split_evenly(
                indices, len(indices) if self._streaming else self._workers[address]
            )
        ]
        self._anchors = {
            address: self._client.submit(anchor, pure=False, workers=[address])
            for address in self._members
        }

    def run(self, call: Call) -> dict[Node, Any]:
        if (
            call.kind == "together"
            and self._step == 0
            and (len(self._members) > 1 or self._streaming)
        ):
            self._open()  # or a member's first message could reach one that has not begun
        with self._tasks() as made:
            payload = self._pickled(call)
            shipped = self._broadcast(payload)
            made.append(shipped)
            submit = self._submit_together if call.kind == "together" else self._submit_map
            futures = submit(call, shipped, made)
            self.bytes += len(payload) * len(futures)
            if call.combine is not None:
                futures = self._reduce(call, futures, made)
            replies = self._session.gather(futures, self._watch)
        self._step += 1
        self.bytes += sum(reply.moved + len(reply.payload) for reply in replies)
        results = [part for reply in replies for part in reply.open().items()]
        self._reply_bytes[call.name] = sum(len(r.payload) for r in replies) / len(results)
        return call.collect(results, len(self._homes))

    def states(self) -> Iterator[StatePiece]:
        if self._step == 0:
            self._open()
        for group in self._groups:
            for number in count():
                with self._tasks() as made:
                    made += self._pinned(tasks.read_states, "snapshot", [group], [number])
                    (reply,) = self._session.gather(made, self._watch)
                pieces, last = reply.open()
                yield from pieces
                if last:
                    break

    def restore(self, file: IO[Any]) -> None:
        if self._step == 0:
            self._open()
        for group in self._groups:
            for number, batch in enumerate(snapshot.batches(snapshot.read_pieces(file, group))):
                with self._tasks() as made:
                    columns = [number], [pickle.dumps(batch)]
                    made += self._pinned(tasks.write_states, "restore", [group], *columns)
                    self._session.gather(made, self._watch)
        self._step += 1

    def could_grow(self) -> bool:
        """Whether a worker has joined, and there are blocks enough to give it some."""
        if len(self._members) == len(self._homes):
            return False
        return not self._session.workers().keys() <= self._workers.keys()

    def close(self) -> None:
        release([*self._anchors.values(), *self._kept])

    def _open(self) -> None:
        self.run(Call("prepare", _load_blocks, (), round=0))

    def _pickled(self, call: Call) -> Array:
        """The constants that the workers lack, and then the call."""
        file, known = io.BytesIO(), self._constants.values
        pickle.dump(known[self._constants_sent :], file, protocol=5)
        self._constants_sent = len(known)
        self._constants.dump(call, file)
        # Dask sends an array as it lies, but copies bytes at every hop.
        return np.frombuffer(file.getvalue(), np.uint8)

    def _broadcast(self, payload: Array) -> Any:
        """Many copies go from worker to worker, so that the scheduler handles only one."""
        copies = len(self._groups)
        if copies > _DIRECT_MESSAGES and copies * len(payload) > _DIRECT_BYTES:
            return self._session.scatter([payload], self._homes[0])[0]
        return self._session.ship(payload, len(payload), self._homes[0])

    def _submit_map(self, call: Call, payload: Any, made: list[Any]) -> list[Future]:
        groups = self._groups
        by_block = self._loads
        if (self._step == 0 or self._streaming) and not by_block:
            by_block = self._plan_loads(self._kept if self._streaming else made)
            self._loads = by_block if self._streaming else {}
        loads = [[by_block[index] for index in group] if by_block else [] for group in groups]
        columns = [payload] * len(groups), loads, [self._streaming] * len(groups)
        futures = self._pinned(tasks.run_call, call.name, groups, *columns)
        made += futures
        # In block order, so that each step of a reduce can combine what it is given.
        return [future for _, future in sorted(zip(groups, futures, strict=True))]

    def _submit_together(self, call: Call, payload: Any, made: list[Any]) -> list[Future]:
        addresses = list(self._members)
        owners = [addresses.index(address) for address in self._homes]
        groups = [tuple(indices) for indices in self._members.values()]
        # Blocks that stream are for `map` alone, but a single one is in memory anyway.
        wanted = len(self._homes) == 1 if self._streaming else self._step == 0
        loads = list(self._plan_loads(made).values()) if wanted else []
        columns = [[value] * len(groups) for value in (payload, loads, addresses, owners)]
        futures = self._pinned(tasks.run_together, call.name, groups, *columns)
        made += futures
        return futures

    def _pinned(
        self, task: Callable[..., Any], name: str, groups: list[tuple[int, ...]], *columns: Any
    ) -> list[Future]:
        """Map `task(spec, *row)` over groups of shards, each on the worker that has them."""
        rows: dict[str, list[tuple[Any, ...]]] = {}
        for group, *row in zip(groups, *columns, strict=True):
            address = self._homes[group[0]]
            key = self._anchors[address].key
            spec = TaskSpec(self._run_id, key, self._step, group, len(self._homes), self._seed)
            rows.setdefault(address, []).append((spec, *row))
        return [
            future
            for address, local in rows.items()
            for future in self._client.map(
                task, *zip(*local, strict=True), key=name, pure=False, workers=[address]
            )
        ]

    def _reduce(self, call: Call, futures: list[Future], made: list[Any]) -> list[Future]:
        """Combine on the workers, by a tree of futures, unless the client can take it all."""
        n_blocks = len(self._homes)
        partials = sum(count_partials(group, n_blocks) for group in self._groups)
        expected = partials * self._reply_bytes.get(call.name, math.inf)
        if partials <= _DIRECT_MESSAGES or expected <= _DIRECT_BYTES:
            return futures
        while len(futures) > 1:
            batches = [futures[i : i + _FAN_IN] for i in range(0, len(futures), _FAN_IN)]
            futures = self._client.map(
                tasks.reduce_replies,
                batches,
                n_blocks=n_blocks,
                combine=call.combine,
                key="reduce",
                pure=False,
                workers=list(self._members),
                priority=1,  # ahead of further blocks, or all their results would pile up and spill
            )
            made += futures
        return futures

    def _plan_loads(self, owned: list[Any]) -> dict[int, tasks.Load]:
        """How to build each block in a task, such that only its own bytes travel."""
        loads = {}
        for home, indices in self._members.items():
            pieces = [piece for index in indices for piece in self._recipes[index].pieces]
            local = (_sized(piece) for piece in pieces if not isinstance(piece.source, RemoteChunk))
            shipped = self._session.ship_all(local, home)
            for index in indices:
                cuts, checks, inputs = [], [], []
                for source, cut, _ in self._recipes[index].pieces:
                    expected = None
                    if not isinstance(source, RemoteChunk):
                        source, cut = next(shipped), WHOLE
                        owned.append(source)
                    elif cut != WHOLE and home not in self._holders.get(source.future.key, ()):
                        source, cut = self._cut_in_place(source, cut), WHOLE
                        owned.append(source)
                    else:
                        source, expected = source.future, source.expected
                    cuts.append(cut)
                    checks.append(expected)
                    inputs.append(source)
                builder = tasks.CheckedBuilder(Builder(self._recipes[index].build, cuts), checks)
                loads[index] = builder, inputs
        return loads

    def _cut_in_place(self, chunk: RemoteChunk, cut: Cut) -> Future:
        columns = [cut], [chunk.expected], [chunk.future]
        return self._client.map(checked_call, *columns, key="cut", pure=False)[0]

    def _held(self, pieces: list[Piece]) -> Counter[str]:
        held: Counter[str] = Counter()
        for piece in pieces:
            if isinstance(piece.source, RemoteChunk):
                held.update(
                    dict.fromkeys(self._holders.get(piece.source.future.key, ()), piece.nbytes)
                )
        return held

    def _exceeds_memory(self, nbytes: int) -> bool:
        # A single block must fit anyway, and so must less than any worker needs to start.
        if len(self._recipes) == 1 or nbytes < 64 << 20:
            return False
        described = self._client.scheduler_info(n_workers=-1)["workers"]
        limits = [described.get(address, {}).get("memory_limit") for address in self._members]
        return all(limits) and nbytes > _RESIDENT_SHARE * sum(limits)

    @contextmanager
    def _tasks(self) -> Iterator[list[Any]]:
        """A list for futures to release afterwards. Failures of a lost worker become StateLost."""
        made: list[Any] = []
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
        absent = self._members.keys() - self._session.workers().keys()
        if not absent:
            self._stalled_since = None
            return
        if gone := absent - self._session.connection.ask("ncores").keys():
            raise StateLost(f"lost worker {', '.join(sorted(gone))}")
        self._stalled_since = self._stalled_since or time.monotonic()
        overdue = time.monotonic() - self._stalled_since > _PATIENCE_SECONDS
        if overdue or not patient:  # if our own blocks paused it, dropping them is the cure
            raise StateLost(f"worker {', '.join(sorted(absent))} is paused or retiring")


def _sized(piece: Piece) -> tuple[Any, int]:
    value = piece.cut(piece.source)
    return value, max(piece.nbytes, sizeof(value))  # text is larger before it is converted


def _load_blocks(_: object) -> None:
    """Nothing: a backend's first call builds the blocks, whatever else it does."""
