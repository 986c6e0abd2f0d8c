"""Histograms of rows that are spread over threads and workers, summed within the budget."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import Team
from daskml_cocoa.trees.storage.partition import PageBuffers
from daskml_cocoa.trees.storage.parts import BinnedPart

from . import histogram
from .cells import WIDE
from .histogram import Request, carve

Requests = dict[int, Request]  # by the tree's place among those that grow together
# accumulate(blocks, room, requests) adds some blocks' rows to the histograms of some nodes.
Accumulate = Callable[[range, PageBuffers, Requests], None]


class TeamHistograms:
    """One member's slice of the features, for which it receives every member's sums.

    Half the budget is for the sums that it keeps. The other half is for those on their way: a copy
    for each thread, one being sent and one being received. So a wide level is summed in batches.

    Attributes
    ----------
    bins : Bins
        Of all features.
    own : list of Histograms
        Of this member's features, for each of the trees that grow together.
    """

    def __init__(self, team: Team, part: BinnedPart, n_trees: int) -> None:
        self.bins = bins = part.bins
        middles = (bins.offsets[:-1] + bins.offsets[1:]) / 2
        cuts = middles.searchsorted(np.linspace(0, len(bins.upper), team.size + 1))
        first, stop = cuts[team.rank : team.rank + 2]
        self._cells: list[int] = bins.offsets[cuts].tolist()
        widest, half = int(np.diff(self._cells).max()), histogram.budget(team.shards[0]) // 2
        absent = None if part.absent is None else part.absent[first:stop] - bins.offsets[first]
        features = part.features.take(slice(first, stop)), bins.between(first, stop), absent
        self.own = [
            histogram.Histograms(*features, half // n_trees, widest) for _ in range(n_trees)
        ]
        n_cells = len(bins.upper)
        in_transit = (n_cells + (team.size - 1) * widest) * (team.size > 1)
        n_threads = min(team.threads, len(team.shards), histogram.capacity(half // 2, n_cells))
        # Members exchange each batch, so they must agree on its size.
        copies = max(team.allgather(n_threads))
        self._batch_words = WIDE * histogram.capacity(half, copies * n_cells + in_transit)
        # These are reused, because fresh pages cost more than filling them.
        words = np.empty((n_threads + 1, self._batch_words * n_cells), np.int64)
        self._outbox, *self._local = words
        self.rooms = [PageBuffers() for _ in range(n_threads)]

    def batches(self, requests: Requests) -> Iterator[Requests]:
        """The same nodes, as many at a time as the buffers hold."""
        batch: Requests = {}
        room = self._batch_words
        for tree, (ids, out) in requests.items():
            while len(ids):
                if room < out.shape[2]:
                    yield batch
                    batch, room = {}, self._batch_words
                count = min(room // out.shape[2], len(ids))
                batch[tree], room = Request(ids[:count], out[:count]), room - count * out.shape[2]
                ids, out = ids[count:], out[count:]
        yield batch

    def add_up(self, team: Team, accumulate: Accumulate, batch: Requests) -> None:
        """Set each `out` to this member's cells of its nodes' histograms of all rows."""
        n_threads, alone = len(self.rooms), team.size == 1
        outs = [request.out for request in batch.values()]

        def on_thread(k: int) -> list[Array]:
            own = outs if alone and not k else _like(outs, self._local[k], len(self.bins.upper))
            for each in own:
                each.fill(0)
            mine = {t: r._replace(out=o) for (t, r), o in zip(batch.items(), own, strict=True)}
            accumulate(range(k, len(team.shards), n_threads), self.rooms[k], mine)
            return own

        local, *others = team.spread(on_thread, range(n_threads))
        for other in others:
            for total, part in zip(local, other, strict=True):
                total += part
        if alone:
            return
        depth = sum(len(out) * out.shape[2] for out in outs)  # words for each cell
        pieces = [self._outbox[depth * a : depth * b] for a, b in pairwise(self._cells)]
        for piece, (first, stop) in zip(pieces, pairwise(self._cells), strict=True):
            for part, whole in zip(_like(outs, piece, stop - first), local, strict=True):
                part[:] = whole[:, first:stop]
        team.reduce_scatter(pieces)
        for out, total in zip(outs, _like(outs, pieces[team.rank], outs[0].shape[1]), strict=True):
            out[:] = total


def _like(outs: list[Array], words: Array, n_cells: int) -> list[Array]:
    """As many histograms, with so many cells, one after another in a flat buffer."""
    carved = []
    for out in outs:
        carved.append(carve(words, len(out), n_cells, out.shape[2]))
        words = words[carved[-1].size :]
    return carved
