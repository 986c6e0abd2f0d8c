"""Greedy colouring, which turns a consistency model into batches of independent vertices."""

import numpy as np

from daskml_cocoa._jit import kernel, readonly
from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import Team

PALETTE = 64  # colours tried in one pass over the graph: the bits of a word
UNCOLOURED = -1
DISTANCE = {"vertex": 0, "edge": 1, "full": 2}
MAX_FULL_COLOURS = 256
# Any colouring gives vertex consistency. More colours mean fresher values, but more exchanges.
VERTEX_COLOURS = 8


def colour_graph(team: Team, bounds: Array, consistency: str | None) -> int:
    """Put each shard's colours in its cache, and return how many the graph has."""
    if consistency is None or consistency == "vertex":
        for shard in team.shards:
            ids = np.arange(*bounds[shard.index : shard.index + 2], dtype=np.int32)
            shard.cache["colour"] = ids % VERTEX_COLOURS if consistency else None
        return VERTEX_COLOURS if consistency else 0

    # Blocks colour in turn and pass the result on, so it is that of one serial greedy pass.
    distance, n_partitions = DISTANCE[consistency], len(team.owners)
    local = {shard.index: shard for shard in team.shards}
    colour = np.full(bounds[-1], UNCOLOURED, np.int32)
    lowest = 0
    while True:
        taken = np.zeros(bounds[-1], np.uint64)
        for index in range(n_partitions):
            outbox = {}
            if index in local:
                cache, (first, last) = local[index].cache, bounds[index : index + 2]
                indptr, target = (readonly(array, np.int32) for array in cache["rows"][0])
                _colour_block(indptr, target, first, distance, lowest, colour, taken)
                cache["colour"] = colour[first:last].copy()
                outbox = {
                    (index + 1) % n_partitions: (colour, taken if last < len(taken) else None)
                }
            for received in team.exchange(outbox).values():
                for passed in received:
                    colour, taken = passed[0], taken if passed[1] is None else passed[1]
        colours = [shard.cache["colour"] for shard in team.shards]
        least, most = np.transpose(team.by_block([(c.min(), c.max()) for c in colours]))
        if least.min() != UNCOLOURED:
            return int(most.max()) + 1
        lowest += PALETTE
        if distance == 2 and lowest >= MAX_FULL_COLOURS:
            raise ValueError(
                f"Full consistency needs more than {MAX_FULL_COLOURS} colours on this graph, as "
                "all vertices with an edge to the same vertex must run one after another. It is "
                'for graphs of bounded degree: use consistency="edge".'
            )


@kernel
def _colour_block(
    indptr: Array,
    target: Array,
    start: int,
    distance: int,
    lowest: int,
    colour: Array,
    taken: Array,
) -> None:
    """Give the block's uncoloured vertices their first free colour in a palette, if it has one.

    At distance 1, the ends of an edge differ. At distance 2, so do vertices with an edge to the
    same vertex. The palette starts at `lowest`. `colour` and `taken` (zero at the start of a
    pass) cover the whole graph and go from block to block, so a block needs only its out-edges.
    """
    # Bit c of taken[v] says that v, or a vertex with an edge to v, has colour lowest + c.
    one = np.uint64(1)
    for row in range(len(indptr) - 1):
        vertex = start + row
        if colour[vertex] != UNCOLOURED:
            continue
        forbidden = taken[vertex]
        for edge in range(indptr[row], indptr[row + 1]):
            if distance == 2:
                forbidden |= taken[target[edge]]
            elif colour[target[edge]] >= lowest:
                forbidden |= one << np.uint64(colour[target[edge]] - lowest)
        for free in range(PALETTE):
            bit = one << np.uint64(free)
            if not forbidden & bit:
                colour[vertex] = lowest + free
                taken[vertex] |= bit
                for edge in range(indptr[row], indptr[row + 1]):
                    taken[target[edge]] |= bit
                break
