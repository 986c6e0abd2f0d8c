"""Vertex cuts: which partition holds which edge.

A partition owns a range of vertices, and starts with their out-edges. It keeps those of ordinary
vertices, and combines messages to another partition's vertex in a local mirror. The edges of a
hub go to the owners of their targets instead, where the hub has a mirror. Either way, a vertex
of any degree costs at most one message per partition in each direction. This is the hybrid cut of
PowerLyra; with sorted rows and owners in ranges, it moves slices and sorts nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from daskml_cocoa._jit import kernel, readonly
from daskml_cocoa._typing import Array, Sparse

from .edges import Edges
from .storage import EdgeShards, shard_ranges

# A hub's mirror costs one message, so it should stand in for several edges.
HUB_EDGES_PER_PARTITION = 4
_FEW_EDGES = 1 << 19  # a list of these stays in the cache


@dataclass
class Partition:
    """The edges that one shard walks. Its mailbox has a slot per vertex, then one per mirror."""

    vertices: range  # its own
    out_weight: Array
    out_degree: Array
    edges: Edges | EdgeShards  # from its own vertices, to any slot
    mirror_bounds: Array  # slots [p] to [p + 1] mirror vertices of partition p
    hubs: Array  # its vertices whose edges are spread over the partitions
    hub_reaches: Array  # [p, hub]: whether partition p holds edges of that hub
    # By the partition at the other end:
    hub_edges: dict[int, EdgeShards] = field(default_factory=dict)  # from its hubs
    mirrored: dict[int, Array] = field(default_factory=dict)  # our vertices that it mirrors

    def count_replicas(self) -> int:
        """Count its vertices, and the other partitions that mirror each: as target, hub or both."""
        count = len(self.vertices)
        for other, mirrored in self.mirrored.items():
            there = np.zeros(len(self.vertices), bool)
            there[mirrored] = there[self.hubs[self.hub_reaches[other]]] = True
            count += int(np.count_nonzero(there))
        return count


class EdgeTransfer(NamedTuple):
    """Part of what one partition sends another."""

    receiver: int
    edges: Edges  # from a range of the sender's hubs
    mirrored: Array | None  # with the first part: the receiver's vertices that the sender mirrors


class VertexCut:
    """Splits a block of canonical CSR rows between its owner and the other partitions."""

    def __init__(self, rows: Sparse, index: int, bounds: Array) -> None:
        self._index, self._bounds = index, bounds
        self._target = readonly(rows.indices, np.int32)
        self._weight = readonly(rows.data, rows.dtype)
        if _all_equal(self._weight):
            self._weight = readonly(self._weight[:1].copy(), rows.dtype)
        self.min_weight = float(self._weight.min(initial=np.inf))

        indptr = readonly(rows.indptr, np.int32)
        degree = np.diff(rows.indptr)
        n_partitions = len(bounds) - 1
        is_hub = (degree > HUB_EDGES_PER_PARTITION * n_partitions) & (n_partitions > 1)
        hubs = np.flatnonzero(is_hub)
        self._splits = np.empty((n_partitions + 1, len(hubs)), np.int32)
        _split(indptr, self._target, hubs, bounds, self._splits)

        first, last = bounds[index : index + 2]
        begin, end = indptr[:-1].copy(), indptr[1:].copy()
        begin[hubs], end[hubs] = self._splits[index : index + 2]
        if n_partitions == 1:
            slot, self._mirrors = self._target.view(np.uint32), np.empty(0, np.int32)
        else:
            # Laid out like the block, so that its weights serve as they are.
            slot = np.zeros(len(self._target), np.uint32)
            self._mirrors = _assign_slots(begin, end, self._target, first, last, bounds[-1], slot)
        self._mirror_splits = np.searchsorted(self._mirrors, bounds)
        self._edges = Edges(begin, end, slot, self._weight)
        self._edges.keeps_list = n_partitions == 1 and len(slot) <= _FEW_EDGES
        self.partition = Partition(
            vertices=range(first, last),
            out_weight=readonly(self._row_sums(indptr, degree), np.float64),
            out_degree=readonly(degree, np.int32),
            edges=self._edges,
            mirror_bounds=last - first + self._mirror_splits,
            hubs=hubs.astype(np.int32),
            hub_reaches=np.diff(self._splits, axis=0) > 0,
        )

    def transfers(self) -> Iterator[EdgeTransfer]:
        """Yield all that other partitions get from this one, a shard of edges at a time."""
        n_partitions = len(self._bounds) - 1
        for shift in range(1, n_partitions):
            other = (self._index + shift) % n_partitions
            begin, end = self._splits[other : other + 2]
            offset = int(self._bounds[other])
            mirrors = self._mirrors[slice(*self._mirror_splits[other : other + 2])]
            for hubs in shard_ranges(end - begin):
                edges = _packed(begin[hubs], end[hubs], self._target, self._weight, offset)
                yield EdgeTransfer(other, edges, None if hubs.start else mirrors - offset)

    def own_shards(self) -> Iterator[Edges]:
        """Yield the edges that stay here, without the gaps that hubs leave."""
        begin, end, slot = self._edges.begin, self._edges.end, self._edges.slot.view(np.int32)
        for rows in shard_ranges(end - begin):
            yield _packed(begin[rows], end[rows], slot, self._weight, 0)

    def _row_sums(self, indptr: Array, degree: Array) -> Array:
        if len(self._weight) == 1:
            return degree * np.float64(self._weight[0])
        return _sum_slices(indptr, self._weight)


def _packed(begin: Array, end: Array, target: Array, weight: Array, offset: int) -> Edges:
    """Copy slices of the edges side by side, numbering their targets from `offset`."""
    begin, end = readonly(begin, np.int32), readonly(end, np.int32)
    indptr = np.append(0, np.cumsum(end - begin)).astype(np.int32)
    slot = _join_slices(target, begin, end, indptr[-1])
    slot -= offset
    if len(weight) > 1:
        weight = _join_slices(weight, begin, end, indptr[-1])
    return Edges(indptr[:-1], indptr[1:], slot.view(np.uint32), weight)


@kernel
def _all_equal(weight: Array) -> bool:
    for edge in range(len(weight)):  # noqa: SIM110 (numba compiles no generator expression)
        if weight[edge] != weight[0]:
            return False
    return True


@kernel
def _split(indptr: Array, target: Array, hubs: Array, bounds: Array, splits: Array) -> None:
    """Find where each hub's sorted targets pass from one owner to the next."""
    for hub in range(len(hubs)):
        edge, last = indptr[hubs[hub]], indptr[hubs[hub] + 1]
        for owner in range(len(bounds)):
            beyond = last
            while edge < beyond:
                middle = (edge + beyond) // 2
                if target[middle] < bounds[owner]:
                    edge = middle + 1
                else:
                    beyond = middle
            splits[owner, hub] = edge


@kernel
def _assign_slots(
    begin: Array, end: Array, target: Array, first: int, last: int, n_vertices: int, slot: Array
) -> Array:
    """Fill in the slot of each kept edge, and return the mirrored vertices in order."""
    slot_of = np.zeros(n_vertices, np.uint32)
    for row in range(len(begin)):
        for edge in range(np.uint64(begin[row]), np.uint64(end[row])):
            slot_of[np.uint32(target[edge])] = 1
    mirrors = np.empty(n_vertices - (last - first) + 1, np.int32)
    count = 0
    for vertex in range(n_vertices):
        if first <= vertex < last:
            slot_of[vertex] = vertex - first
        else:
            used = slot_of[vertex]
            slot_of[vertex] = last - first + count
            mirrors[count] = vertex
            count += used
    for row in range(len(begin)):
        for edge in range(np.uint64(begin[row]), np.uint64(end[row])):
            slot[edge] = slot_of[np.uint32(target[edge])]
    return mirrors[:count]


@kernel
def _join_slices(source: Array, begin: Array, end: Array, size: int) -> Array:
    out = np.empty(size, source.dtype)
    filled = np.uint64(0)
    for i in range(len(begin)):
        for edge in range(np.uint64(begin[i]), np.uint64(end[i])):
            out[filled] = source[edge]
            filled += np.uint64(1)
    return out


@kernel
def _sum_slices(indptr: Array, weight: Array) -> Array:
    sums = np.zeros(len(indptr) - 1)
    for row in range(len(sums)):
        total = 0.0
        for edge in range(indptr[row], indptr[row + 1]):
            total += weight[edge]
        sums[row] = total
    return sums
