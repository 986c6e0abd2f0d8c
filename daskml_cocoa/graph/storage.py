"""Edges in shards of consecutive sources, in memory or streamed from disk.

As in GraphChi, they are compressed on disk, and a step reads only the shards in which some vertex
sends.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.storage.disk import DiskBlocks, Folder, prefetched

from .edges import Edges, Gather

EDGES_PER_SHARD = 1 << 19


class EdgeShards:
    """Sends as `Edges` does, and reads only the shards in which some source sends."""

    def __init__(self, folders: Sequence[Folder], first_folder: int) -> None:
        self._bounds = [0]
        self._shards: DiskBlocks[Edges] | list[Edges]
        self._shards = DiskBlocks(folders, (), first_folder) if folders else []

    def __len__(self) -> int:
        return self._bounds[-1]

    def append(self, shard: Edges) -> None:
        self._shards.append(shard)
        self._bounds.append(len(self) + len(shard))

    def send(self, sources: Array, sent: Array, gather: Gather, combiner: int, mail: Array) -> int:
        splits = np.searchsorted(sources, np.array(self._bounds, sources.dtype))
        needed: Iterable[tuple[int, Edges]]
        needed = ((i, self._shards[i]) for i in np.flatnonzero(np.diff(splits)).tolist())
        if isinstance(self._shards, DiskBlocks):
            needed = prefetched(needed)
        n_edges = 0
        for index, shard in needed:
            part = slice(splits[index], splits[index + 1])
            local = sources[part] - self._bounds[index]
            n_edges += shard.send(local, sent[part], gather, combiner, mail)
        return n_edges


def shard_ranges(degree: Array) -> Iterator[slice]:
    """Cut sources into ranges of about a shard's worth of edges. There is always one."""
    reached = np.cumsum(degree) // EDGES_PER_SHARD
    bounds = [0, *(np.flatnonzero(np.diff(reached)) + 1), len(degree)]
    return (slice(*ends) for ends in pairwise(bounds))
