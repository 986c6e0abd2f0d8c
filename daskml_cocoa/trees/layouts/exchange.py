"""Summing a team's histograms, of which each member keeps those of its own features.

Only the words that are not zero travel, each 64 after a mask that tells which they are. Below the
root, most cells of a feature with many levels have no rows.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._program import Call
from daskml_cocoa._typing import Array, Integer
from daskml_cocoa.runtime import Team
from daskml_cocoa.trees.growing.histogram import clear

_RUN = 64


class Sums(NamedTuple):
    """Member m's `total[k]` is to be the sum of all `built[:, k, spans[m]]`, for each built k."""

    levels: Array
    built: Array
    spans: Sequence[tuple[int, int]]
    total: Array


class Exchange:
    """Buffers for up to so many words to be sent and received, in so many rows for a member."""

    def __init__(self, size: int, sent: int, received: int, n_rows: int) -> None:
        self._outbox, self._inbox = (
            np.empty(words + words // _RUN + size * n_rows + 1, np.int64)
            for words in (sent, received)
        )
        self._ends, self._read = np.zeros(size + 1, np.int64), np.zeros(1, np.int64)

    def write(self, sums: Sequence[Sums]) -> Iterator[Call]:
        for member in range(len(self._ends) - 1):
            ends = self._ends[member : member + 2]
            for levels, built, spans, _ in sums:
                yield partial(_write, levels, built, *spans[member], self._outbox, ends)

    def read(self, sums: Sequence[Sums]) -> Iterator[Call]:
        for each in sums:
            yield partial(clear, each.levels, each.total)
        for _ in range(len(self._ends) - 1):
            for each in sums:
                yield partial(_add, each.levels, self._inbox, self._read, each.total)

    def swap(self, team: Team) -> None:
        """Deliver what the calls of `write` have written, for those of `read`."""
        ends = self._ends.tolist()
        self._ends.fill(0)
        self._read.fill(0)
        pieces = [self._outbox[ends[rank] : ends[rank + 1]] for rank in range(team.size)]
        theirs = team.swap({r: _raw(pieces[r]) for r in team.others}, team.others)
        inbox, filled = self._inbox.data.cast("B"), 0
        for message in (_raw(pieces[team.rank]), *theirs):
            inbox[filled : filled + len(message)] = message
            filled += len(message)


def _raw(words: Array) -> memoryview:
    return words.view(np.uint8).data


@kernel
def _write(levels: Array, built: Array, first: int, stop: int, out: Array, ends: Array) -> None:
    """Append to the message `out[ends[0] : ends[1]]`."""
    n = np.uint64(max(ends[0], ends[1]))
    for k in range(levels[0].n_built):
        for start in range(first, stop, _RUN):
            width = min(_RUN, stop - start)
            mask: Integer = 0
            run, own = out[n + np.uint64(1) :][:width], built[0, k, start:]
            for i in range(width):
                run[i] = own[i]
            for thread in range(1, len(built)):
                own = built[thread, k, start:]
                for i in range(width):
                    run[i] += own[i]
            for i in range(width):
                mask |= np.int64(run[i] != 0) << i
            count = np.uint64(_RUN * (mask == -1))
            for i in range(width * (mask != -1 and mask != 0)):
                run[count] = word = run[i]
                count += np.uint64(word != 0)
            out[n] = mask
            n += count + np.uint64(1)
    ends[1] = n


@kernel
def _add(levels: Array, words: Array, read: Array, total: Array) -> None:
    """Add what `_write` wrote, from `words[read[0]]` on."""
    n = np.uint64(read[0])
    for k in range(levels[0].n_built):
        for start in range(0, total.shape[1], _RUN):
            run, mask = total[k, start : start + _RUN], words[n]
            n += np.uint64(1)
            if mask == -1:
                for i in range(_RUN):
                    run[i] += words[n + np.uint64(i)]
                n += np.uint64(_RUN)
            elif mask:
                for i in range(len(run)):
                    present = mask >> i & 1
                    run[i] += words[n] & -present
                    n += np.uint64(present)
    read[0] = n
