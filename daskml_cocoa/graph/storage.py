"""Edges that stream from disk, a range of sources at a time."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.graph.edges import Edges, Gather
from daskml_cocoa.runtime.disk import DiskBlocks, Folder, prefetched

EDGES_A_SHARD = 1 << 20


class StoredEdges:
    """Stands in for `Edges`, and reads only the shards in which some source speaks."""

    def __init__(self, edges: Edges, folders: Sequence[Folder], first_folder: int) -> None:
        cuts = np.searchsorted(edges.begin, np.arange(0, len(edges.slot), EDGES_A_SHARD))
        self._bounds = np.unique(np.append(cuts, len(edges.begin)))
        shards = (_between(edges, first, last) for first, last in pairwise(self._bounds))
        self._shards = DiskBlocks(folders, shards, first_folder)

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def send(self, sources: Array, sent: Array, gather: Gather, combiner: int, mail: Array) -> int:
        splits = np.searchsorted(sources, self._bounds)
        needed = np.flatnonzero(np.diff(splits)).tolist()
        n_edges = 0
        for index, shard in prefetched((index, self._shards[index]) for index in needed):
            part = slice(splits[index], splits[index + 1])
            local = sources[part] - self._bounds[index]
            n_edges += shard.send(local, sent[part], gather, combiner, mail)
        return n_edges


def _between(edges: Edges, first: int, last: int) -> Edges:
    begin, end = edges.begin[first:last], edges.end[first:last]
    span = slice(begin[0], end[-1])
    weight = edges.weight if len(edges.weight) == 1 else edges.weight[span]
    return Edges(begin - span.start, end - span.start, edges.slot[span], weight)
