"""Which rows are in which node, kept so that a node costs only its own rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from daskml_cocoa._jit import kernel, prefetch
from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.storage.spill import Spillable, Spilled
from daskml_cocoa.trees.growing.cells import PACKED

PAGE_ROWS = 1 << 16  # so a row's number within its page takes two bytes
AHEAD = 32  # rows between a prefetch and its use
_EVERY_ROW = np.arange(PAGE_ROWS + AHEAD, dtype=np.uint32)


def page_slices(n_rows: int) -> list[slice]:
    size = -(-n_rows // -(-n_rows // PAGE_ROWS))
    return [slice(first, min(first + size, n_rows)) for first in range(0, n_rows, size)]


# Keeps an array for a `Spillable` field: as it is, or on disk.
Hold = Callable[[Array], Array | Spilled]


class Selection(NamedTuple):
    """Some nodes' rows in a page, with their cells. The k-th has `bounds[k]:bounds[k + 1]`."""

    rows: Array
    cells: Array  # with no second axis if packed, so that each kind gets a loop of its own
    bounds: Array


class PageBuffers:
    """One thread's buffers for a page. Fresh ones would cost more in page faults than in use."""

    def __init__(self) -> None:
        self.right = np.empty(PAGE_ROWS, np.bool_)
        # Scattered writes of two bytes take twice as long as those of four.
        self.rows = np.empty(PAGE_ROWS + AHEAD, np.uint32)
        self.words: Array = np.empty(2 * PAGE_ROWS, np.int64)


class NodePartition:
    """A page's leaf n has the rows `order[spans[n, 0] : spans[n, 1]]`, in ascending order."""

    _order = Spillable("_order")

    def __init__(self, n_rows: int, hold: Hold) -> None:
        self.pages = page_slices(n_rows)
        self._order = hold(np.zeros(n_rows, np.uint16))
        self._spans = np.zeros((len(self.pages), 128, 2), np.uint32)
        self._n_nodes = 1

    def of(self, page: int) -> tuple[Array, Array]:
        """Its `order` and `spans`."""
        return self._order[self.pages[page]], self._spans[page]

    def reset(self) -> None:
        """Put every row in the root."""
        self._n_nodes = 1
        for page in range(len(self.pages)):
            _reset(*self.of(page))

    def split(self, page: int, parents: Array, right: Array, first: int, room: PageBuffers) -> None:
        """Send these nodes' rows to their children, which are numbered from `first`."""
        self._n_nodes = first + 2 * len(parents)
        if self._n_nodes > self._spans.shape[1]:
            self._spans = np.pad(self._spans, [(0, 0), (0, self._n_nodes), (0, 0)])
        _split(*self.of(page), parents, right, first, room.rows)

    def select(
        self, page: int, ids: Array, cells: Array, sift: bool, room: PageBuffers
    ) -> Selection:
        """Given the cells of all pages. To `sift` is to leave out the rows whose cells are zero."""
        own, words = cells[self.pages[page]], room.words
        if cells.shape[1] == PACKED:
            own = own.reshape(-1)
        else:
            words = words.reshape(-1, 2)
        if self._n_nodes == 1 and not sift:
            return Selection(_EVERY_ROW, own, np.array([0, len(own)], np.uint64))
        bounds = np.zeros(len(ids) + 1, np.uint64)
        _select(*self.of(page), ids, own, sift, room.rows, words, bounds)
        return Selection(room.rows, words, bounds)

    def sizes(self, ids: slice) -> Array:
        spans = self._spans[:, ids].sum(axis=0)
        return spans[:, 1] - spans[:, 0]

    def label(self, node: Array) -> None:
        """Write each row's leaf."""
        for page, rows in enumerate(self.pages):
            order, spans = self.of(page)
            _label(order, spans[: self._n_nodes], node[rows])


@kernel
def _reset(order: Array, spans: Array) -> None:
    spans[0, 0], spans[0, 1] = 0, len(order)
    for row in range(len(order)):
        order[row] = row


@kernel
def _split(
    order: Array, spans: Array, parents: Array, right: Array, first: int, spare: Array
) -> None:
    """A stable partition without branches. `spare` takes the right rows from its far end."""
    for k in range(len(parents)):
        start, stop = spans[parents[k], 0], spans[parents[k], 1]
        own, n_right, end = order[start:stop], np.uint64(0), np.uint64(stop - start)
        for i in range(end):
            side = np.uint64(right[own[i]])
            n_right += side
            spare[end - n_right if side else np.uint64(i) - n_right] = own[i]
        middle = np.uint64(stop) - n_right
        for i in range(end - n_right):
            own[i] = spare[i]
        for i in range(n_right):
            order[middle + np.uint64(i)] = spare[end - np.uint64(1) - np.uint64(i)]
        left = first + 2 * k
        spans[left, 0], spans[left, 1] = start, middle
        spans[left + 1, 0], spans[left + 1, 1] = middle, stop
        spans[parents[k], 1] = start


@kernel
def _select(
    order: Array,
    spans: Array,
    ids: Array,
    cells: Array,
    sift: bool,
    rows: Array,
    chosen: Array,
    bounds: Array,
) -> None:
    n, last = np.uint64(0), np.uint64(len(order) - 1)
    for k in range(len(ids)):
        for i in range(np.uint64(spans[ids[k], 0]), np.uint64(spans[ids[k], 1])):
            prefetch(cells, order[min(i + np.uint64(AHEAD), last)] * cells.ndim)
            rows[n] = row = order[i]
            if cells.ndim == PACKED:
                chosen[n] = word = cells[row]
            else:
                chosen[n, 0] = cells[row, 0]
                chosen[n, 1] = word = cells[row, 1]
            n += np.uint64(word != 0 if sift else True)
        bounds[k + 1] = n


@kernel
def _label(order: Array, spans: Array, node: Array) -> None:
    for n in range(len(spans)):
        for i in range(np.uint64(spans[n, 0]), np.uint64(spans[n, 1])):
            node[order[i]] = n
