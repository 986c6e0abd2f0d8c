"""Laying a graph out on the shards: each cuts its rows, then all swap hubs' edges and colours.

All of this lives in `shard.cache`, so after a lost worker it is simply done again.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._jit import readonly
from daskml_cocoa._typing import Array, Sparse
from daskml_cocoa.runtime import Shard, Team
from daskml_cocoa.runtime.storage.disk import DiskBlocks, Folder

from .colouring import colour_graph
from .partition import EdgeTransfer, VertexCut
from .storage import EdgeShards


@dataclass(frozen=True)
class Partitioning:
    """How to lay a graph out."""

    bounds: Array  # partition p owns vertices [p] to [p + 1]
    reverse: bool
    self_loops: bool
    consistency: str | None
    folders: Sequence[Folder]


def cut(shard: Shard, plan: Partitioning) -> float:
    """Cut the shard's block, and return its least weight."""
    rows = sp.csr_array(shard.block.X.T if plan.reverse else shard.block.X)
    if not plan.self_loops:
        rows = _without_loops(rows, shard.block.start)
    shard.block = None  # lets go of it, if it was a copy of the user's chunks

    vertex_cut = VertexCut(rows, shard.index, plan.bounds)
    transfers: Iterable[EdgeTransfer] = vertex_cut.transfers()
    structure: Iterable[tuple[Array, Array]]
    structure = [(rows.indptr, rows.indices)] if plan.consistency in ("edge", "full") else []
    if plan.folders:
        transfers = DiskBlocks(plan.folders, transfers)
        structure = DiskBlocks(plan.folders, structure)
        vertex_cut.partition.edges = stored = EdgeShards(plan.folders, shard.index)
        for edges in vertex_cut.own_shards():
            stored.append(edges)
    shard.cache.update(
        plan=plan, partition=vertex_cut.partition, transfers=iter(transfers), rows=structure
    )
    return vertex_cut.min_weight


def connect(team: Team) -> int:
    """Finish what `cut` began, unless that is done, and return the number of colours."""
    cache = team.shards[0].cache
    if "members" not in cache:
        plan = cache["plan"]
        _exchange_edges(team, plan)
        n_colours = colour_graph(team, plan.bounds, plan.consistency)
        team.map(_group_by_colour, n_colours)
    return len(cache["members"])


def _without_loops(rows: Sparse, start: int) -> Sparse:
    sources = np.repeat(np.arange(start, start + rows.shape[0]), np.diff(rows.indptr))
    kept = np.flatnonzero(rows.indices != sources)
    indptr = np.searchsorted(kept, rows.indptr).astype(rows.indptr.dtype)
    return sp.csr_array((rows.data[kept], rows.indices[kept], indptr), rows.shape)


def _exchange_edges(team: Team, plan: Partitioning) -> None:
    """Pass the transfers on, one per shard at a time, so that few edges are in flight."""

    def send(shard: Shard) -> dict[int, EdgeTransfer]:
        return {transfer.receiver: transfer for transfer in islice(shard.cache["transfers"], 1)}

    def receive(shard: Shard) -> None:
        partition = shard.cache["partition"]
        for sender, transfer in arrived[shard.index]:
            if transfer.mirrored is not None:
                partition.mirrored[sender] = readonly(transfer.mirrored, np.uint32)
                partition.hub_edges[sender] = EdgeShards(plan.folders, sender)
            partition.hub_edges[sender].append(transfer.edges)

    while team.allreduce(sum(map(len, outboxes := team.map(send)))):
        arrived = team.post(outboxes)
        team.map(receive)


def _group_by_colour(shard: Shard, n_colours: int) -> None:
    for spent in ("transfers", "rows"):
        shard.cache.pop(spent, None)
    shard.cache["members"] = []
    if n_colours:
        colour = shard.cache["colour"].astype(np.min_scalar_type(n_colours))  # sorts by radix
        ends = np.cumsum(np.bincount(colour, minlength=n_colours))
        shard.cache["members"] = np.split(np.argsort(colour, kind="stable"), ends[:-1])
