"""Greedy colouring, which turns a consistency model into batches of independent vertices."""

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array

PALETTE = 64  # colours tried in one pass over the graph: the bits of a word
UNCOLOURED = -1


@kernel
def colour_block(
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
