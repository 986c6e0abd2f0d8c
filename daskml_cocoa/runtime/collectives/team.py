"""Collective steps inside one call, for loops too tight to pass through the scheduler."""

import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any, Protocol

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.shard import Call, Shard

from .fold import add


class Link(Protocol):
    """Ordered delivery between the members of a team."""

    def swap(self, outgoing: Mapping[int, memoryview], sources: Sequence[int]) -> list[memoryview]:
        """Send bytes by rank, and return a message from each source, valid until the next swap."""


class Team:
    """One worker's view of a `Shards.together` call.

    Every member must take the same collective steps in the same order. How blocks are spread over
    members varies, so a result must not depend on it: reduce integers, or key by block index.

    Attributes
    ----------
    shards : list of Shard
        This member's shards, in index order.
    rank, size : int
        This member's number, and how many there are. Rank 0 holds block 0.
    owners : list of int
        The rank that holds each block.
    threads : int
        How many calls `map` and `spread` run at a time.
    round : int
        What `Shards.round` will be after this call. A worker loop counts its calls here.
    """

    def __init__(
        self,
        shards: list[Shard],
        map_on_threads: Callable[..., Iterable[Any]],
        owners: list[int],
        threads: int,
        link: Link | None = None,
    ) -> None:
        self.threads, self.round = threads, 0
        self.shards = shards
        self.owners = owners
        self.rank = owners[shards[0].index]
        self.size = max(owners) + 1
        self._map = map_on_threads
        self._link = link
        self._others = [rank for rank in range(self.size) if rank != self.rank]

    def run(self, call: Call) -> Any:
        self.round = call.round + 1
        for shard in self.shards:
            shard.round = call.round
        return call.function(self, *call.args)

    def map(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        """Run `function(shard, *args)` on this member's shards, using its threads."""
        return self.spread(lambda shard: function(shard, *args), self.shards)

    def spread(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Run `function(item)` for each item, using this member's threads."""
        return list((self._map if min(self.threads, len(items)) > 1 else map)(function, items))

    def allgather(self, value: Any) -> list[Any]:
        """Every member's value, by rank."""
        return self._trade(dict.fromkeys(self._others, _dump(value)) if self._others else {}, value)

    def allreduce(self, value: Any) -> Any:
        """The sum of every member's value. Only integers sum alike on every placement."""
        return reduce(add, self.allgather(value))

    def allreduce_into(self, array: Array) -> None:
        """`allreduce` for a large contiguous array of integers, in place and without pickle.

        By recursive doubling, a member sends it log2(size) times. Members beyond the largest
        power of two go through a partner.
        """
        if self._link is None or self.size == 1:
            return
        swap, flat = self._link.swap, array.reshape(-1)
        own, core = _raw(flat), 1 << self.size.bit_length() - 1
        if self.rank >= core:
            own[:] = swap({self.rank - core: own}, [self.rank - core])[0]
            return
        guests = range(self.rank + core, self.size, core)
        for theirs in swap({}, guests) if guests else ():
            flat += np.frombuffer(theirs, flat.dtype)
        for step in range(core.bit_length() - 1):
            partner = self.rank ^ (1 << step)
            flat += np.frombuffer(swap({partner: own}, [partner])[0], flat.dtype)
        for guest in guests:
            swap({guest: own}, [])

    def reduce_scatter(self, pieces: Sequence[Array]) -> None:
        """Add to `pieces[rank]` that of every other member. They are contiguous and of integers."""
        if self._link is not None:
            own = pieces[self.rank].reshape(-1)
            outgoing = {rank: _raw(pieces[rank]) for rank in self._others if pieces[rank].size}
            for theirs in self._link.swap(outgoing, self._others if own.size else []):
                own += np.frombuffer(theirs, own.dtype)

    def exchange(self, outbox: Mapping[int, Any]) -> dict[int, list[Any]]:
        """Send values to blocks. Returns what each of this member's blocks got, by sending rank."""
        by_rank: list[dict[int, Any]] = [{} for _ in range(self.size)]
        for index, value in outbox.items():
            by_rank[self.owners[index]][index] = value
        outgoing = {rank: _dump(by_rank[rank]) for rank in self._others}
        parcels = self._trade(outgoing, by_rank[self.rank])
        return {
            shard.index: [parcel[shard.index] for parcel in parcels if shard.index in parcel]
            for shard in self.shards
        }

    def by_block(self, own: Sequence[Any]) -> list[Any]:
        """Every block's value in block order, given one for each of this member's."""
        return self._in_block_order(self.allgather(own))

    def to_first(self, own: Sequence[Any]) -> list[Any] | None:
        """Like `by_block`, but only rank 0 receives. The others get None."""
        inbox = self.exchange({0: own})
        return self._in_block_order(inbox[0]) if self.rank == 0 else None

    def post(self, outboxes: Sequence[Mapping[int, Any]]) -> dict[int, list[tuple[int, Any]]]:
        """`exchange` from block to block: each of ours gets (sender, value) pairs, by sender."""
        merged: dict[int, dict[int, Any]] = {}
        for shard, outbox in zip(self.shards, outboxes, strict=True):
            for receiver, value in outbox.items():
                merged.setdefault(receiver, {})[shard.index] = value
        return {
            receiver: sorted(item for parcel in parcels for item in parcel.items())
            for receiver, parcels in self.exchange(merged).items()
        }

    def _in_block_order(self, by_rank: list[Sequence[Any]]) -> list[Any]:
        streams = [iter(values) for values in by_rank]
        return [next(streams[rank]) for rank in self.owners]

    def _trade(self, outgoing: Mapping[int, memoryview], own: Any) -> list[Any]:
        """Send to every other member, and return what each sent, by rank, with our `own`."""
        messages = self._link.swap(outgoing, self._others) if self._link and outgoing else []
        values = [pickle.loads(message) for message in messages]
        values.insert(self.rank, own)
        return values


def _raw(array: Array) -> memoryview:
    return array.reshape(-1).data.cast("B")


def _dump(value: Any) -> memoryview:
    return memoryview(pickle.dumps(value, protocol=5))
