"""Laying a graph out on the shards: each cuts its own rows, then all trade shares and colours.

All of this lives in `shard.cache`, so after a lost worker it is simply done again.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._jit import readonly
from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.runtime import Shard, Team
from daskml_cocoa.runtime.disk import DiskBlocks, Folder

from .colouring import colour_graph
from .partition import Cut, Share
from .storage import EdgeShards


@dataclass(frozen=True)
class Plan:
    """How to lay a graph out."""

    bounds: Array  # partition p owns vertices [p] to [p + 1]
    reverse: bool
    self_loops: bool
    consistency: str | None
    folders: Sequence[Folder]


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
        plan = cache["plan"]
        _trade(team, plan)
        n_colours = colour_graph(team, plan.bounds, plan.consistency)
        team.map(_group_by_colour, n_colours)
    return len(cache["members"])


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
                partition.mirrored[sender] = readonly(share.mirrored, np.uint32)
                partition.hub_edges[sender] = EdgeShards(plan.folders, sender)
            partition.hub_edges[sender].append(share.edges)

    while team.allreduce(sum(map(len, outboxes := team.map(give)))):
        arrived = team.post(outboxes)
        team.map(take)


def _group_by_colour(shard: Shard, n_colours: int) -> None:
    for spent in ("shares", "rows"):
        shard.cache.pop(spent, None)
    shard.cache["members"] = []
    if n_colours:
        colour = shard.cache["colour"].astype(np.min_scalar_type(n_colours))  # sorts by radix
        ends = np.cumsum(np.bincount(colour, minlength=n_colours))
        shard.cache["members"] = np.split(np.argsort(colour, kind="stable"), ends[:-1])
