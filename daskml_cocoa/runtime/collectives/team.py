"""Collective steps inside one call, for loops too tight to pass through the scheduler."""

import operator
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.constants import Constants
from daskml_cocoa.runtime.shard import Shard

from .fold import Combine, add

T = TypeVar("T")
U = TypeVar("U")

# From this size on, a message is cut into a slice for each member, so that no link carries more
# than about two copies. A smaller one goes by a tree, which takes fewer messages.
SLICED_BYTES = 1 << 17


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
    """

    def __init__(
        self,
        shards: list[Shard],
        map_on_threads: Callable[..., Iterable[Any]],
        owners: list[int],
        threads: int,
        link: Link | None = None,
        constants: Constants | None = None,
    ) -> None:
        self.threads = threads
        self.shards = shards
        self.owners = owners
        self.rank = owners[shards[0].index]
        self.size = max(owners) + 1
        self._map = map_on_threads
        self._link, self._constants = link, constants or Constants()
        self.others = [rank for rank in range(self.size) if rank != self.rank]

    def map(self, function: Callable[..., T], *args: object) -> list[T]:
        """Run `function(shard, *args)` on this member's shards, using its threads."""
        return self.spread(lambda shard: function(shard, *args), self.shards)

    def spread(self, function: Callable[[U], T], items: Sequence[U]) -> list[T]:
        """Run `function(item)` for each item, using this member's threads."""
        return list((self._map if min(self.threads, len(items)) > 1 else map)(function, items))

    def stream(self, function: Callable[[Shard], T]) -> Iterator[T]:
        """Like `map`, but a result can be dropped before the later ones are made."""
        width = 2 * self.threads if self.threads > 1 else 1  # so that uneven blocks even out
        for first in range(0, len(self.shards), width):
            yield from self.spread(function, self.shards[first : first + width])

    def swap(self, outgoing: Mapping[int, memoryview], sources: Sequence[int]) -> list[memoryview]:
        """`trade` for bytes. A message is valid until the next collective step."""
        return self._link.swap(outgoing, sources) if self._link and (outgoing or sources) else []

    def trade(self, outgoing: Mapping[int, object], sources: Sequence[int]) -> list[Any]:
        """Send values by rank, and return one from each source."""
        messages = self.swap({rank: _dump(value) for rank, value in outgoing.items()}, sources)
        return [pickle.loads(message) for message in messages]

    def broadcast(self, value: T | None) -> T:
        """Rank 0's value. It may hold functions, and the call's constants."""
        if self.size == 1:
            return cast(T, value)
        parent, children = (self.rank - 1) // 2, range(self.size)[2 * self.rank + 1 :][:2]
        if self.rank == 0:
            payload = self._constants.payload(value).data
            sliced = len(payload) >= SLICED_BYTES and self.size > 3
            self.swap(dict.fromkeys(children, payload[:0] if sliced else payload), [])
            if sliced:
                self.swap({r: payload[self.slice_of(r, len(payload))] for r in self.others}, [])
            return cast(T, value)
        whole = bytes(self.swap({}, [parent])[0])
        self.swap(dict.fromkeys(children, memoryview(whole)), [])
        if not whole:  # which announces slices
            own, peers = bytes(self.swap({}, [0])[0]), self.others[1:]
            slices: list[bytes | memoryview] = [
                *self.swap(dict.fromkeys(peers, memoryview(own)), peers)
            ]
            slices.insert(self.rank - 1, own)
            whole = b"".join(slices)
        return self._constants.read_payload(whole)

    def slice_of(self, rank: int, length: int) -> slice:
        """A member's part of a large message to or from rank 0, which has none."""
        return slice(length * (rank - 1) // (self.size - 1), length * rank // (self.size - 1))

    def allgather(self, value: T) -> list[T]:
        """Every member's value, by rank."""
        values = self._by_doubling({self.rank: value}, operator.or_)
        return [values[rank] for rank in range(self.size)]

    def allreduce(self, value: T, combine: Combine = add) -> T:
        """Every member's value combined, in an order that must not matter: sum only integers."""
        return self._by_doubling(value, combine)

    def allreduce_into(self, array: Array) -> None:
        """`allreduce` for a contiguous array of integers, in place.

        A large one is summed a slice on each member, and the slices are then gathered by all.
        """
        if self.size == 1:
            return
        flat = array.reshape(-1)
        if flat.nbytes < SLICED_BYTES:
            flat[:] = self.allreduce(flat)
            return
        slices = np.array_split(flat, self.size)
        self.reduce_scatter(slices)
        summed = self.swap(dict.fromkeys(self.others, _raw(slices[self.rank])), self.others)
        for rank, theirs in zip(self.others, summed, strict=True):
            _raw(slices[rank])[:] = theirs

    def reduce_scatter(self, pieces: Sequence[Array]) -> None:
        """Add to `pieces[rank]` that of every other member. They are contiguous and of integers."""
        own = pieces[self.rank].reshape(-1)
        outgoing = {rank: _raw(pieces[rank]) for rank in self.others if pieces[rank].size}
        for theirs in self.swap(outgoing, self.others if own.size else []):
            own += np.frombuffer(theirs, own.dtype)

    def exchange(self, outbox: Mapping[int, T]) -> dict[int, list[T]]:
        """Send values to blocks. Returns what each of this member's blocks got, by sending rank."""
        by_rank: list[dict[int, T]] = [{} for _ in range(self.size)]
        for index, value in outbox.items():
            by_rank[self.owners[index]][index] = value
        parcels = self.trade({rank: by_rank[rank] for rank in self.others}, self.others)
        parcels.insert(self.rank, by_rank[self.rank])
        return {
            shard.index: [parcel[shard.index] for parcel in parcels if shard.index in parcel]
            for shard in self.shards
        }

    def by_block(self, own: Sequence[T]) -> list[T]:
        """Every block's value in block order, given one for each of this member's."""
        return self._in_block_order(self.allgather(own))

    def to_first(self, own: Sequence[T]) -> list[T] | None:
        """Like `by_block`, but only rank 0 receives. The others get None."""
        inbox = self.exchange({0: own})
        return self._in_block_order(inbox[0]) if self.rank == 0 else None

    def post(self, outboxes: Sequence[Mapping[int, T]]) -> dict[int, list[tuple[int, T]]]:
        """`exchange` from block to block: each of ours gets (sender, value) pairs, by sender."""
        merged: dict[int, dict[int, T]] = {}
        for shard, outbox in zip(self.shards, outboxes, strict=True):
            for receiver, value in outbox.items():
                merged.setdefault(receiver, {})[shard.index] = value
        return {
            receiver: sorted(item for parcel in parcels for item in parcel.items())
            for receiver, parcels in self.exchange(merged).items()
        }

    def _in_block_order(self, by_rank: list[Sequence[T]]) -> list[T]:
        streams = [iter(values) for values in by_rank]
        return [next(streams[rank]) for rank in self.owners]

    def _by_doubling(self, value: T, combine: Combine) -> T:
        """Every member's value combined, in log2(size) exchanges.

        Members beyond the largest power of two go through a partner.
        """
        core = 1 << self.size.bit_length() - 1
        if self.rank >= core:
            return self.trade({self.rank - core: value}, [self.rank - core])[0]
        extras = range(self.rank + core, self.size, core)
        value = reduce(combine, self.trade({}, extras), value)
        for step in range(core.bit_length() - 1):
            partner = self.rank ^ (1 << step)
            value = combine(value, self.trade({partner: value}, [partner])[0])
        self.trade(dict.fromkeys(extras, value), [])
        return value


def _raw(array: Array) -> memoryview:
    return array.reshape(-1).data.cast("B")


def _dump(value: object) -> memoryview:
    return memoryview(pickle.dumps(value, protocol=5))
