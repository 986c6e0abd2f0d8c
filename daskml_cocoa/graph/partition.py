"""Vertex cuts: which partition holds which edge.

A partition owns a range of vertices, and starts with their out-edges. It keeps those of ordinary
vertices, and combines messages to another partition's vertex in a local mirror. The edges of a
hub go to the owners of their targets instead, where the hub has a mirror. Either way, a vertex
of any degree costs at most one message a partition in each direction. This is the hybrid cut of
PowerLyra; with sorted rows and owners in ranges, it moves slices and sorts nothing.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.graph.edges import Edges, frozen
from daskml_cocoa.graph.storage import StoredEdges

# A hub's mirror costs one message, so it should stand in for several edges.
HUB_EDGES_A_PARTITION = 4


@dataclass
class Partition:
    """The edges that one shard walks. Its mailbox has a slot a vertex, then a slot a mirror."""

    ids: Array  # of its own vertices
    out_weight: Array
    out_degree: Array
    edges: Edges | StoredEdges  # from its own vertices, to any slot
    mirror_bounds: Array  # slots [p] to [p + 1] mirror vertices of partition p
    hubs: Array  # its vertices whose edges are spread over the partitions
    hub_reaches: Array  # [p, hub]: whether partition p holds edges of that hub
    # By the partition at the other end:
    hub_edges: dict[int, Edges | StoredEdges] = field(default_factory=dict)  # from its hubs
    mirrored: dict[int, Array] = field(default_factory=dict)  # our vertices that it mirrors

    def count_replicas(self) -> int:
        """Count its vertices, and the other partitions that mirror each: as target, hub or both."""
        count = len(self.ids)
        for other, mirrored in self.mirrored.items():
            there = np.zeros(len(self.ids), bool)
            there[mirrored] = there[self.hubs[self.hub_reaches[other]]] = True
            count += int(np.count_nonzero(there))
        return count


class Share(NamedTuple):
    """The edges from one partition's hubs to another's vertices, and who of those it mirrors."""

    indptr: Array
    slot: Array
    weight: Array
    mirrored: Array


class Cut:
    """Splits a block of canonical CSR rows between its owner and the other partitions."""

    def __init__(self, rows: Matrix, index: int, bounds: Array) -> None:
        self._bounds = bounds
        self._target = frozen(rows.indices, np.int32)
        self._weight = frozen(rows.data, rows.dtype)
        if _all_equal(self._weight):
            self._weight = frozen(self._weight[:1].copy(), rows.dtype)
        self.lightest = float(self._weight.min(initial=np.inf))

        indptr = frozen(rows.indptr, np.int32)
        degree = np.diff(rows.indptr)
        n_partitions = len(bounds) - 1
        is_hub = (degree > HUB_EDGES_A_PARTITION * n_partitions) & (n_partitions > 1)
        hubs = np.flatnonzero(is_hub)
        self._splits = np.empty((n_partitions + 1, len(hubs)), np.int32)
        _split(indptr, self._target, hubs, bounds, self._splits)

        first, last = bounds[index : index + 2]
        begin, end = indptr[:-1].copy(), indptr[1:].copy()
        begin[hubs], end[hubs] = self._splits[index : index + 2]
        if n_partitions == 1:
            slot, self._mirrors = self._target.view(np.uint32), np.empty(0, np.int64)
        else:
            # Laid out like the block, so that its weights serve as they are.
            slot = np.zeros(len(self._target), np.uint32)
            self._mirrors = _assign_slots(begin, end, self._target, first, last, bounds[-1], slot)
        self._mirror_splits = np.searchsorted(self._mirrors, bounds)
        self.edges = Edges(begin, end, slot, self._weight)
        self.partition = Partition(
            ids=frozen(np.arange(first, last), np.int64),
            out_weight=frozen(self._row_sums(indptr, degree), np.float64),
            out_degree=frozen(degree, np.int32),
            edges=self.edges,
            mirror_bounds=last - first + self._mirror_splits,
            hubs=hubs.astype(np.int32),
            hub_reaches=np.diff(self._splits, axis=0) > 0,
        )

    def share(self, other: int) -> Share:
        """Return what another partition gets from this one."""
        begin, end = self._splits[other : other + 2]
        indptr = np.append(0, np.cumsum(end - begin)).astype(np.int32)
        slot = np.empty(indptr[-1], np.int32)
        _copy_slices(self._target, begin, end, slot)
        offset = int(self._bounds[other])
        slot -= offset
        weight = self._weight
        if len(weight) > 1:
            weight = np.empty(indptr[-1], weight.dtype)
            _copy_slices(self._weight, begin, end, weight)
        mirrors = self._mirrors[slice(*self._mirror_splits[other : other + 2])]
        return Share(indptr, slot.view(np.uint32), weight, (mirrors - offset).astype(np.uint32))

    def _row_sums(self, indptr: Array, degree: Array) -> Array:
        if len(self._weight) == 1:
            return degree * np.float64(self._weight[0])
        return _sum_slices(indptr, self._weight)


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
    mirrors = np.empty(n_vertices - (last - first) + 1, np.int64)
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
def _copy_slices(source: Array, begin: Array, end: Array, out: Array) -> None:
    filled = np.uint64(0)
    for i in range(len(begin)):
        for edge in range(np.uint64(begin[i]), np.uint64(end[i])):
            out[filled] = source[edge]
            filled += np.uint64(1)


@kernel
def _sum_slices(indptr: Array, weight: Array) -> Array:
    sums = np.zeros(len(indptr) - 1)
    for row in range(len(sums)):
        total = 0.0
        for edge in range(indptr[row], indptr[row + 1]):
            total += weight[edge]
        sums[row] = total
    return sums
