"""The Dask tasks and futures of one call: down a tree, through `client.map`, and up a tree."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias

import dask
from dask.task_spec import List, Task, TaskRef
from distributed import Client, Future

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.collectives.topology import broadcast_parents, merges

from . import tasks

#: What a task reads: a value, a future, or another task of the same graph.
Source: TypeAlias = Array | Future | TaskRef


def _pinning(homes: Mapping[str, str]) -> AbstractContextManager[None]:
    """Overrules the user's annotations, which have already chosen the workers.

    A task changes its shards, so it must run once, and only where they are.
    """
    return dask.annotate(workers=homes.get, allow_other_workers=False, resources={}, retries=0)


def map_pinned(
    client: Client,
    function: Callable[..., object],
    name: str,
    homes: Sequence[str],
    *columns: Iterable[object],
) -> list[Future]:
    """`client.map`, with each task on its own worker, in one message to the scheduler."""
    keys = [f"{name}-{uuid.uuid4().hex}" for _ in homes]
    with _pinning(dict(zip(keys, homes, strict=True))):
        return client.map(function, *columns, key=keys, pure=False)


class PinnedGraph:
    """Tasks that each have a worker, and that go to the scheduler together."""

    def __init__(self, addresses: list[str]) -> None:
        self._addresses = addresses
        self._tasks: dict[str, Task] = {}
        self._homes: dict[str, str] = {}

    def add(self, rank: int, function: Callable[..., object], *args: object) -> TaskRef:
        key = f"{function.__name__.replace('_', '-')}-{uuid.uuid4().hex}"
        nested = (List(*arg) if isinstance(arg, list) else arg for arg in args)
        self._tasks[key], self._homes[key] = Task(key, function, *nested), self._addresses[rank]
        return TaskRef(key)

    def broadcast(self, payload: Source, tree: bool) -> list[Source]:
        """What each rank should read a payload from, if rank 0 has it."""
        sources = dict.fromkeys(range(len(self._addresses)), payload)
        parents = broadcast_parents(len(sources)) if tree else {}
        for rank, parent in parents.items():
            sources[rank] = sources[parent]
            if rank in parents.values():
                sources[rank] = self.add(rank, tasks.relay_message, sources[parent])
        return list(sources.values())

    def reduce(self, replies: list[list[Source]], tree: bool) -> list[Source]:
        """From each rank's replies, the few that rank 0 must still combine."""
        if not tree:
            return [reply for own in replies for reply in own]
        reduced = {
            range(rank, rank + 1): [self.add(rank, tasks.combine_results, own)]
            if len(own) > 1
            else own
            for rank, own in enumerate(replies)
        }
        everyone = range(len(replies))
        for left, right, host in merges(everyone):
            both, span = reduced[left] + reduced[right], range(left.start, right.stop)
            reduced[span] = (
                both if span == everyone else [self.add(host, tasks.combine_results, both)]
            )
        return reduced[everyone]

    def submit(self, client: Client, wanted: list[Source]) -> list[Source]:
        """`wanted`, with a future in place of each of this graph's tasks."""
        keys = list({each.key for each in wanted if isinstance(each, TaskRef)} & self._tasks.keys())
        with _pinning(self._homes):
            futures = client.get(self._tasks, keys, sync=False) if keys else []
        made = dict(zip(keys, futures, strict=True))
        return [made.get(each.key, each) if isinstance(each, TaskRef) else each for each in wanted]
