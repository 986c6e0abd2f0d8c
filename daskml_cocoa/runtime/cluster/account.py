"""The one account of a fit's memory: from its `Footprint`, what each worker will hold, and how.

It chooses where blocks run, on how many threads, and what goes to disk. None of these changes a
result. A refusal rests on sizes and limits alone, so that it does not come and go with other work.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import dask  # noqa: F401  (a package before its modules: see `_lazy`)
from dask.utils import format_bytes
from distributed import get_worker

from daskml_cocoa.runtime import _distributed
from daskml_cocoa.runtime.blocks import Blocks
from daskml_cocoa.runtime.collectives.fold import count_partials

from .memory import CEILING, DATA_SHARE, PROCESS_BYTES, SMALL_BYTES, WAVE_SHARE, Room

# A state is packed, kept and sent to a peer, while the last snapshot's two copies are still there.
_SNAPSHOT_COPIES = 5
# Partial sums that would take more of a worker than this are worth moving the data to avoid.
_SUMS_SHARE = 0.1
# Freed memory that is kept for reuse, and the temporaries of reading a chunk.
_ALLOCATOR_BYTES = 64 << 20
# Under a lower limit, that would take much of the margin between the ceiling and Dask's pause.
_ROOMY_BYTES = 2e9


@dataclass(frozen=True)
class Charge:
    """One worker's part of a fit."""

    blocks: Blocks
    indices: Sequence[int]  # of its blocks
    limit: float
    threads: int
    sent: int  # the most partial sums that one worker sends to another

    @cached_property
    def sizes(self) -> list[int]:
        return [self.blocks.recipes[index].nbytes for index in self.indices]

    @cached_property
    def share(self) -> float:
        """Of the rows, or of the columns."""
        recipes = self.blocks.recipes
        return sum(len(recipes[i].span) for i in self.indices) / max(self.blocks.length, 1)

    @cached_property
    def items(self) -> dict[str, float]:
        """All that must be in memory beside the blocks."""
        own, count = self.blocks.footprint, len(self.indices)
        # A result waits for its sibling at each level of the tree, and threads run ahead of that.
        waiting = count_partials(self.indices, len(self.blocks)) + count.bit_length() - 1
        ahead = 2 * self.threads * (self.threads > 1)
        terms = min(waiting + ahead, count) + (count > 1) + 2 * self.sent
        return {
            "targets and weights": sum(self.blocks.recipes[i].resident for i in self.indices),
            "the state of its blocks": own.spread * self.share,
            "the model": own.per_worker + (own.leader + own.asked) * (0 in self.indices),
            "temporary arrays": own.per_thread * self.threads,
            "partial sums and messages": own.term * terms,
        }

    @property
    def state(self) -> float:
        return sum(self.items.values())

    @cached_property
    def copies(self) -> int:
        return max(self.blocks.recipes[index].copies for index in self.indices)

    @property
    def in_use(self) -> float:
        """The blocks that must be in memory at once: one for each thread, and one read ahead."""
        return min(self.threads + 1, len(self.sizes)) * max(self.sizes)

    @property
    def least(self) -> float:
        """The peak, if all that can be is on disk."""
        building = self.threads * max(self.sizes) * (1 + self.copies)
        return max(self.state + self.in_use, building)

    @property
    def most(self) -> float:
        """The peak, if nothing is."""
        own = self.blocks.footprint
        recipes = (self.blocks.recipes[index] for index in self.indices)
        data = sum(recipe.nbytes * (1 + recipe.copies) for recipe in recipes)
        return data + self.state + own.spillable * self.share + own.buffers + _ALLOCATOR_BYTES

    @property
    def fits(self) -> bool:
        return self.least <= self.usable

    @property
    def usable(self) -> float:
        return CEILING * self.limit - PROCESS_BYTES

    def room(self, buffers: float) -> Room:
        reserved = buffers + (self.state if self.most <= self.usable else self.least)
        # What was asked for tends to grow, and each new placement costs a load.
        asked = self.blocks.footprint.asked
        ahead = min(asked, max(self.usable - reserved, 0))
        spare = asked + max(ahead, self.usable - self.most, SMALL_BYTES / 2)
        for_state = CEILING - (reserved + ahead) / self.limit
        for_data = for_state - self.blocks.footprint.spillable * self.share / self.limit
        reuse = self.most <= self.usable or self.limit >= _ROOMY_BYTES
        return Room(self.threads, min(for_data, DATA_SHARE), for_state, buffers, spare, reuse)

    def waves(self) -> Iterator[tuple[int, ...]]:
        """Consecutive blocks whose chunks one task may take, or else one for each thread."""
        run: list[int] = []
        nbytes, most = 0, WAVE_SHARE * self.limit / max(self.copies, 1)
        for index, size in zip(self.indices, self.sizes, strict=True):
            if len(run) >= self.threads and nbytes + size > most:
                yield tuple(run)
                run, nbytes = [], 0
            run.append(index)
            nbytes += size
        yield tuple(run)


class Worker(NamedTuple):
    threads: int
    limit: float  # infinite if it has none


class Account:
    """Of one placement. Raises MemoryError if some worker has no room, whatever goes to disk.

    Attributes
    ----------
    charges, rooms : dict
        By address, for each worker that has blocks. The first holds block 0.
    """

    def __init__(self, blocks: Blocks, homes: list[str], workers: Mapping[str, Worker]) -> None:
        charges = _charges(blocks, homes, workers)
        self.charges = {at: _on_fewer_threads(at, charge) for at, charge in charges.items()}
        # Workers exchange their buffers, so they must agree. Half of what is left stays for data.
        spare = min(max(each.usable - each.least, 0) / 2 for each in self.charges.values())
        wanted = blocks.footprint.buffers
        self.rooms = {at: each.room(min(spare, wanted)) for at, each in self.charges.items()}
        if spare >= wanted:
            self.rooms = {at: room._replace(buffers=math.inf) for at, room in self.rooms.items()}

    @property
    def spills(self) -> bool:
        return any(each.most > each.usable for each in self.charges.values())

    @property
    def has_room_for_snapshots(self) -> bool:
        """If not, they stream to the client's disk, a block at a time."""
        own = next(iter(self.charges.values())).blocks.footprint
        return all(
            max(each.usable - each.most, 0) + SMALL_BYTES
            >= _SNAPSHOT_COPIES * ((own.spread + own.spillable) * each.share + own.leader)
            for each in self.charges.values()
        )


def is_small(blocks: Blocks) -> bool:
    """Whether any worker has room for the whole fit, so that nobody need be asked."""
    whole = Charge(blocks, range(len(blocks)), math.inf, len(blocks), len(blocks))
    return whole.most - _ALLOCATOR_BYTES < SMALL_BYTES


def sums_pile_up(blocks: Blocks, homes: list[str], workers: Mapping[str, Worker]) -> bool:
    """Whether blocks are so scattered that their results crowd a worker or outweigh the data."""
    members = _members(homes)
    partials = sum(count_partials(indices, len(homes)) for indices in members.values())
    limit = min(workers[address].limit for address in members)
    data = max(sum(recipe.nbytes for recipe in blocks.recipes), SMALL_BYTES)
    sums = partials * blocks.footprint.term
    return partials > len(members) and sums > min(_SUMS_SHARE * limit, data)


def check_result(nbytes: int, n_rows: int) -> None:
    """In a lazy prediction's task: raise MemoryError if its worker has no room for the result."""
    try:
        _, limit = _distributed.memory_use(get_worker())
    except ValueError:  # it runs on the client's threads
        return
    if limit and PROCESS_BYTES + nbytes > CEILING * limit:
        raise MemoryError(
            f"The result for a partition of {n_rows:,} rows takes {format_bytes(nbytes)}, and the "
            f"worker's memory limit is {limit / 1e6:,.0f} MB. Use {_larger_workers(nbytes)}, or "
            f"repartition X to at most {max(n_rows * SMALL_BYTES // nbytes, 1):,} rows each."
        )


def _larger_workers(nbytes: float) -> str:
    limit = (PROCESS_BYTES + nbytes) / CEILING
    return f"workers with a memory_limit of at least {math.ceil(limit / 1e7) * 10:,} MB"


def _members(homes: list[str]) -> dict[str, list[int]]:
    members: dict[str, list[int]] = {}
    for index, address in enumerate(homes):
        members.setdefault(address, []).append(index)
    return members


def _charges(blocks: Blocks, homes: list[str], workers: Mapping[str, Worker]) -> dict[str, Charge]:
    members = _members(homes)
    sent = max(count_partials(own, len(homes)) for own in members.values()) * (len(members) > 1)
    return {
        at: Charge(blocks, own, workers[at].limit, min(workers[at].threads, len(own)), sent)
        for at, own in members.items()
    }


def _on_fewer_threads(address: str, charge: Charge) -> Charge:
    """With as many of its threads as there is room for."""
    while not charge.fits:
        if charge.threads == 1:
            raise MemoryError(_refusal(address, charge))
        charge = replace(charge, threads=charge.threads - 1)
    return charge


def _refusal(address: str, charge: Charge) -> str:
    items = {"the blocks in use": charge.least - charge.state, **charge.items}
    if items["the blocks in use"] > charge.in_use:
        items = {"building a block": charge.least}
    listed = ", ".join(
        f"{format_bytes(int(size))} for {name}"
        for name, size in sorted(items.items(), key=lambda item: -item[1])
        if size > charge.least / 20
    )
    # Each remedy is offered only if it would be enough by itself.
    remedies = [_larger_workers(charge.least)]
    if replace(charge, indices=charge.indices[:1], sent=1).fits:
        remedies.append("more workers")
    if charge.state - items.get("temporary arrays", 0) < charge.usable:
        remedies.append(
            "smaller blocks (a larger n_blocks, or more chunks along the axis that is split)"
        )
    remedies += filter(None, [charge.blocks.footprint.remedy])
    return (
        f"Worker {address} must hold {format_bytes(int(charge.least))} at once ({listed}), beside "
        f"about {format_bytes(PROCESS_BYTES)} of Python and its libraries. Its memory limit is "
        f"{charge.limit / 1e6:,.0f} MB, of which a fit uses at most {CEILING:.0%}, lest Dask pause "
        f"it. Use {', or '.join(remedies)}."
    )
