"""Laying a graph out on the shards: each cuts its own rows, then all trade shares and colours.

All of this lives in `shard.cache`, so after a lost worker it is simply done again.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.graph.colouring import PALETTE, UNCOLOURED, colour_block
from daskml_cocoa.graph.edges import frozen
from daskml_cocoa.graph.partition import Cut, Share
from daskml_cocoa.graph.storage import EdgeShards
from daskml_cocoa.runtime import Shard, Team
from daskml_cocoa.runtime.disk import DiskBlocks, Folder

T = TypeVar("T")

DISTANCE = {"vertex": 0, "edge": 1, "full": 2}
MAX_FULL_COLOURS = 256
# Any colouring gives vertex consistency. More colours mean fresher values, but more exchanges.
VERTEX_COLOURS = 8


@dataclass(frozen=True)
class Plan:
    """How to lay a graph out."""

    bounds: Array  # partition p owns vertices [p] to [p + 1]
    reverse: bool
    self_loops: bool
    consistency: str | None
    folders: Sequence[Folder] | None


def cut(shard: Shard, plan: Plan) -> float:
    """Cut the shard's block, and return its lightest weight."""
    rows = sp.csr_array(shard.block.X.T if plan.reverse else shard.block.X)
    if not plan.self_loops:
        rows = _without_loops(rows, shard.block.start)
    shard.block = None  # lets go of it, if it was a copy of the user's chunks

    made = Cut(rows, shard.index, plan.bounds)
    shares: Iterable[Share] = made.shares()
    structure: Any = [(rows.indptr, rows.indices)] if plan.consistency in ("edge", "full") else []
    if plan.folders:
        shares, structure = DiskBlocks(plan.folders, shares), DiskBlocks(plan.folders, structure)
        made.partition.edges = stored = EdgeShards(plan.folders, shard.index)
        for edges in made.own_shards():
            stored.append(edges)
    shard.cache.update(plan=plan, partition=made.partition, shares=iter(shares), rows=structure)
    return made.lightest


def connect(team: Team) -> int:
    """Finish what `cut` began, unless that is done, and return the number of colours."""
    cache = team.shards[0].cache
    if "members" not in cache:
        _trade(team, cache["plan"])
        n_colours = _colour(team, cache["plan"])
        team.map(_group_by_colour, n_colours)
    return len(cache["members"])


def post(team: Team, outboxes: Sequence[Mapping[int, T]]) -> dict[int, list[tuple[int, T]]]:
    """Send each local shard's values to blocks. Return each one's (sender, value), by sender."""
    merged: dict[int, dict[int, T]] = {}
    for shard, outbox in zip(team.shards, outboxes, strict=True):
        for receiver, value in outbox.items():
            merged.setdefault(receiver, {})[shard.index] = value
    return {
        receiver: sorted(item for parcel in parcels for item in parcel.items())
        for receiver, parcels in team.exchange(merged).items()
    }


def in_order(team: Team, values: Sequence[T]) -> list[T]:
    """Given a value for each local shard, return every shard's, in block order."""
    local = [(shard.index, value) for shard, value in zip(team.shards, values, strict=True)]
    return [value for _, value in sorted(item for part in team.allgather(local) for item in part)]


def _without_loops(rows: Matrix, start: int) -> Matrix:
    sources = np.repeat(np.arange(start, start + rows.shape[0]), np.diff(rows.indptr))
    kept = np.flatnonzero(rows.indices != sources)
    indptr = np.searchsorted(kept, rows.indptr).astype(rows.indptr.dtype)
    return sp.csr_array((rows.data[kept], rows.indices[kept], indptr), rows.shape)


def _trade(team: Team, plan: Plan) -> None:
    """Pass the shares on, one from each shard at a time, so that few edges are in flight."""

    def give(shard: Shard) -> dict[int, Share]:
        return {share.receiver: share for share in islice(shard.cache["shares"], 1)}

    def take(shard: Shard) -> None:
        partition = shard.cache["partition"]
        for sender, share in arrived[shard.index]:
            if share.mirrored is not None:
                partition.mirrored[sender] = frozen(share.mirrored, np.uint32)
                partition.hub_edges[sender] = EdgeShards(plan.folders, sender)
            partition.hub_edges[sender].append(share.edges)

    while team.allreduce(sum(map(len, outboxes := team.map(give)))):
        arrived = post(team, outboxes)
        team.map(take)


def _colour(team: Team, plan: Plan) -> int:
    """Put each shard's colours in its cache, and return how many the graph has."""
    if plan.consistency in (None, "vertex"):
        for shard in team.shards:
            ids = np.arange(*plan.bounds[shard.index : shard.index + 2], dtype=np.int32)
            shard.cache["colour"] = ids % VERTEX_COLOURS if plan.consistency else None
        return VERTEX_COLOURS if plan.consistency else 0

    # Blocks colour in turn and pass the result on, so it is that of one serial greedy pass.
    distance, n_partitions = DISTANCE[str(plan.consistency)], len(team.owners)
    local = {shard.index: shard for shard in team.shards}
    colour = np.full(plan.bounds[-1], UNCOLOURED, np.int32)
    lowest = 0
    while True:
        taken = np.zeros(plan.bounds[-1], np.uint64)
        for index in range(n_partitions):
            outbox = {}
            if index in local:
                cache, (first, last) = local[index].cache, plan.bounds[index : index + 2]
                indptr, target = (frozen(array, np.int32) for array in cache["rows"][0])
                colour_block(indptr, target, first, distance, lowest, colour, taken)
                cache["colour"] = colour[first:last].copy()
                outbox = {
                    (index + 1) % n_partitions: (colour, taken if last < len(taken) else None)
                }
            for parcels in team.exchange(outbox).values():
                for passed in parcels:
                    colour, taken = passed
        colours = [shard.cache["colour"] for shard in team.shards]
        least, most = np.transpose(in_order(team, [(c.min(), c.max()) for c in colours]))
        if least.min() != UNCOLOURED:
            return int(most.max()) + 1
        lowest += PALETTE
        if distance == 2 and lowest >= MAX_FULL_COLOURS:
            raise ValueError(
                f"Full consistency needs more than {MAX_FULL_COLOURS} colours on this graph, as "
                "all vertices with an edge to the same vertex must run one after another. It is "
                'for graphs of bounded degree: use consistency="edge".'
            )


def _group_by_colour(shard: Shard, n_colours: int) -> None:
    for spent in ("shares", "rows"):
        shard.cache.pop(spent, None)
    shard.cache["members"] = []
    if n_colours:
        colour = shard.cache["colour"].astype(np.min_scalar_type(n_colours))  # sorts by radix
        ends = np.cumsum(np.bincount(colour, minlength=n_colours))
        shard.cache["members"] = np.split(np.argsort(colour, kind="stable"), ends[:-1])
