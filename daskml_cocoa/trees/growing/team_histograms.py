"""Histograms of rows that are spread over threads and workers, summed within the budget."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import Team
from daskml_cocoa.trees.storage.pages import Selector
from daskml_cocoa.trees.storage.parts import BinnedPart

from . import histogram

# accumulate(blocks, selector, batch, out) adds some blocks' rows to a batch of histograms.
Accumulate = Callable[[range, Selector, range, Array], None]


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
            histogram.capacity(half, widest),
        )
        n_cells = len(bins.upper)
        in_transit = (n_cells + (team.size - 1) * widest) * (team.size > 1)
        n_threads = min(team.threads, len(team.shards), histogram.capacity(half // 2, n_cells))
        # Members exchange each batch, so they must agree on its size.
        copies = max(team.allgather(n_threads))
        self._batch_size = histogram.capacity(half, copies * n_cells + in_transit)
        # These are reused, because fresh pages cost more than filling them.
        self._local = np.empty((n_threads, self._batch_size, n_cells, 2), np.int64)
        self._outbox = np.empty((self._batch_size * n_cells, 2), np.int64)
        self._selectors = [Selector() for _ in range(n_threads)]

    def batches(self, count: int) -> Iterator[range]:
        return (range(count)[i : i + self._batch_size] for i in range(0, count, self._batch_size))

    def add_up(self, team: Team, accumulate: Accumulate, batch: range, out: Array) -> None:
        """Set `out` to this member's cells of a batch of histograms of all rows."""
        count, n_threads, alone = len(batch), len(self._local), team.size == 1

        def on_thread(k: int) -> Array:
            own = out if alone and not k else self._local[k, :count]
            own.fill(0)
            accumulate(range(k, len(team.shards), n_threads), self._selectors[k], batch, own)
            return own

        local, *others = team.spread(on_thread, range(n_threads))
        for other in others:
            local += other
        if alone:
            return
        pieces = []
        for rank, (first, stop) in enumerate(pairwise(self._cells)):
            piece = self._outbox[count * first : count * stop].reshape(count, stop - first, 2)
            pieces.append(out if rank == team.rank else piece)
            pieces[-1][:] = local[:, first:stop]
        team.reduce_scatter(pieces)
