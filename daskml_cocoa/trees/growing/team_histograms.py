"""Histograms of rows that are spread over threads and workers, summed within the budget."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import Team
from daskml_cocoa.trees.storage.partition import PageBuffers
from daskml_cocoa.trees.storage.parts import BinnedPart

from . import histogram
from .cells import WIDE
from .histogram import carve

# accumulate(blocks, room, ids, out) adds some blocks' rows to the histograms of some nodes.
Accumulate = Callable[[range, PageBuffers, Array, Array], None]


class TeamHistograms:
    """One member's slice of the features, for which it receives every member's sums.

    Half the budget is for the sums that it keeps. The other half is for those on their way: a copy
    for each thread, one being sent and one being received. So a wide level is summed in batches.

    Attributes
    ----------
    bins : Bins
        Of all features.
    own : Histograms
        Of this member's features.
    """

    def __init__(self, team: Team, part: BinnedPart) -> None:
        self.bins = bins = part.bins
        middles = (bins.offsets[:-1] + bins.offsets[1:]) / 2
        cuts = middles.searchsorted(np.linspace(0, len(bins.upper), team.size + 1))
        first, stop = cuts[team.rank : team.rank + 2]
        self._cells: list[int] = bins.offsets[cuts].tolist()
        widest, half = int(np.diff(self._cells).max()), histogram.BUDGET_BYTES // 2
        self.own = histogram.Histograms(
            part.features.take(slice(first, stop)),
            bins.between(first, stop),
            None if part.absent is None else part.absent[first:stop] - bins.offsets[first],
            half,
            widest,
        )
        n_cells = len(bins.upper)
        in_transit = (n_cells + (team.size - 1) * widest) * (team.size > 1)
        n_threads = min(team.threads, len(team.shards), histogram.capacity(half // 2, n_cells))
        # Members exchange each batch, so they must agree on its size.
        copies = max(team.allgather(n_threads))
        self._batch_size = histogram.capacity(half, copies * n_cells + in_transit)
        # These are reused, because fresh pages cost more than filling them.
        words = np.empty((n_threads + 1, self._batch_size * n_cells * WIDE), np.int64)
        self._outbox, *self._local = words
        self.rooms = [PageBuffers() for _ in range(n_threads)]

    def batches(self, out: Array) -> list[slice]:
        size = self._batch_size * WIDE // out.shape[2]
        return [slice(first, first + size) for first in range(0, len(out), size)]

    def add_up(self, team: Team, accumulate: Accumulate, ids: Array, out: Array) -> None:
        """Set `out` to this member's cells of a batch of nodes' histograms of all rows."""
        (count, _, n_words), n_threads, alone = out.shape, len(self.rooms), team.size == 1

        def on_thread(k: int) -> Array:
            own = carve(self._local[k], count, len(self.bins.upper), n_words)
            own = out if alone and not k else own
            own.fill(0)
            accumulate(range(k, len(team.shards), n_threads), self.rooms[k], ids, own)
            return own

        local, *others = team.spread(on_thread, range(n_threads))
        for other in others:
            local += other
        if alone:
            return
        pieces = []
        for rank, (first, stop) in enumerate(pairwise(self._cells)):
            piece = carve(self._outbox[count * first * n_words :], count, stop - first, n_words)
            pieces.append(out if rank == team.rank else piece)
            pieces[-1][:] = local[:, first:stop]
        team.reduce_scatter(pieces)
