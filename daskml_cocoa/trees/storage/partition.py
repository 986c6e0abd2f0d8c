"""Which rows are in which node, kept so that a node costs only its own rows."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from daskml_cocoa._jit import kernel, prefetch
from daskml_cocoa._program import Call
from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.storage.spill import Spillable, Spilled
from daskml_cocoa.trees.growing.cells import PACKED
from daskml_cocoa.trees.growing.sapling import MOST_BUILT, Sapling

PAGE_ROWS = 1 << 16  # so a row's number within its page takes two bytes
AHEAD = 32  # rows between a prefetch and its use


def page_slices(n_rows: int) -> list[slice]:
    size = -(-n_rows // -(-n_rows // PAGE_ROWS))
    return [slice(first, min(first + size, n_rows)) for first in range(0, n_rows, size)]


# Keeps an array for a `Spillable` field: as it is, or on disk.
Hold = Callable[[Array], Array | Spilled]


class Selection(NamedTuple):
    """A page's rows of the built nodes, and their cells. The k-th has `bounds[k]:bounds[k + 1]`."""

    rows: Array
    cells: Array  # with no second axis if packed, so that each kind gets a loop of its own
    bounds: Array


class PageBuffers:
    """One thread's buffers for a page. Fresh ones would cost more in page faults than in use."""

    def __init__(self) -> None:
        self.right = np.empty(PAGE_ROWS, np.bool_)
        # Scattered writes of two bytes take twice as long as those of four.
        self.rows = np.empty(PAGE_ROWS + AHEAD, np.uint32)
        self._words = np.empty(2 * PAGE_ROWS, np.int64)
        self._bounds = np.zeros(MOST_BUILT + 1, np.uint64)

    def selection(self, n_words: int) -> Selection:
        cells = self._words if n_words == PACKED else self._words.reshape(-1, 2)
        return Selection(self.rows, cells, self._bounds)


class PageOrder(NamedTuple):
    """A page's leaf n has the rows `order[spans[n, 0] : spans[n, 1]]`, in ascending order."""

    order: Array
    spans: Array
    reach: Array  # one number: how many nodes the tree had when the rows last descended


class NodePartition:
    """The `PageOrder` of each page of a block."""

    _order = Spillable("_order")

    def __init__(self, n_rows: int, hold: Hold) -> None:
        self.pages = page_slices(n_rows)
        self._order = hold(np.zeros(n_rows, np.uint16))
        self._spans = np.zeros((len(self.pages), 0, 2), np.uint32)
        self._reach = np.zeros((len(self.pages), 1), np.int64)

    def of(self, page: int) -> PageOrder:
        return PageOrder(self._order[self.pages[page]], self._spans[page], self._reach[page])

    def reserve(self, n_nodes: int) -> None:
        if n_nodes > self._spans.shape[1]:
            old, self._spans = self._spans, np.zeros((len(self.pages), n_nodes, 2), np.uint32)
            self._spans[:, : old.shape[1]] = old

    def reset(self) -> None:
        """Have the next `split` put every row in the root."""
        self._reach.fill(0)

    def split(self, tree: Sapling, page: int, right: Array, room: PageBuffers) -> Call:
        """Send the rows down to the newest level. `right[i]` is the side of row `order[i]`."""
        return partial(_split, tree.level, tree.nodes, self.of(page), right, room.rows)

    def select(self, tree: Sapling, page: int, cells: Array, sift: bool, out: Selection) -> Call:
        """Given the cells of all pages. To `sift` is to leave out the rows whose cells are zero."""
        own = cells[self.pages[page]]
        own = own.reshape(-1) if cells.shape[1] == PACKED else own
        return partial(_select, tree.level, tree.batch, self.of(page), own, sift, out)

    def label(self, page: int, node: Array) -> Call:
        """Write each row's leaf."""
        return partial(_label, self.of(page), node[self.pages[page]])

    def sizes(self, ids: slice) -> Array:
        spans = self._spans[:, ids].sum(axis=0)
        return spans[:, 1] - spans[:, 0]


@kernel
def _split(levels: Array, nodes: Array, page: PageOrder, right: Array, spare: Array) -> None:
    """A stable partition without branches. `spare` takes the right rows from the far end."""
    level, order, spans, one = levels[0], page.order, page.spans, np.uint64(1)
    if not page.reach[0]:
        spans[0, 0], spans[0, 1] = 0, len(order)
        for row in range(len(order)):
            order[row] = row
    for parent in range(level.above, level.first * (page.reach[0] < level.stop)):
        left = nodes[parent].left
        if left:
            start, stop = np.uint64(spans[parent, 0]), np.uint64(spans[parent, 1])
            n_right = np.uint64(0)
            for i in range(start, stop):
                side = np.uint64(right[i])
                n_right += side
                spare[stop - n_right if side else i - n_right] = order[i]
            middle = stop - n_right
            for i in range(start, middle):
                order[i] = spare[i]
            for i in range(n_right):
                order[middle + i] = spare[stop - one - i]
            spans[left, 0], spans[left, 1] = start, middle
            spans[left + 1, 0], spans[left + 1, 1] = middle, stop
            spans[parent, 1] = start
    page.reach[0] = level.stop


@kernel
def _select(
    levels: Array, batch: Array, page: PageOrder, cells: Array, sift: bool, out: Selection
) -> None:
    order, rows, chosen = page.order, out.rows, out.cells
    n, last = np.uint64(0), np.uint64(len(order) - 1)
    for k in range(levels[0].n_built):
        for i in range(np.uint64(page.spans[batch[k], 0]), np.uint64(page.spans[batch[k], 1])):
            prefetch(cells, order[min(i + np.uint64(AHEAD), last)] * cells.ndim)
            rows[n] = row = order[i]
            if cells.ndim == PACKED:
                chosen[n] = word = cells[row]
            else:
                chosen[n, 0] = cells[row, 0]
                chosen[n, 1] = word = cells[row, 1]
            n += np.uint64(word != 0 if sift else True)
        out.bounds[k + 1] = n


@kernel
def _label(page: PageOrder, node: Array) -> None:
    for n in range(page.reach[0]):
        for i in range(np.uint64(page.spans[n, 0]), np.uint64(page.spans[n, 1])):
            node[page.order[i]] = n
