"""What boosting keeps for each training row."""

import threading
from collections.abc import Iterator
from copy import copy
from functools import cached_property, partial

import numpy as np

from daskml_cocoa._jit import kernel, readonly
from daskml_cocoa._program import Call
from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import record
from daskml_cocoa.runtime.storage.disk import drop_pages
from daskml_cocoa.runtime.storage.spill import Spillable, Spilled
from daskml_cocoa.trees.growing import exact, fixed_point, noise, packing
from daskml_cocoa.trees.growing.cells import PACKED, WIDE
from daskml_cocoa.trees.growing.sapling import Sapling
from daskml_cocoa.trees.losses import Objective
from daskml_cocoa.trees.settings import Settings

from .partition import Hold, NodePartition, Selection

_ALL_ONES = readonly(np.empty(0))


def with_class_weight(y: Array, weight: Array | None, settings: Settings) -> Array | None:
    if settings.class_weight is None:
        return weight
    return settings.class_weight[y] * (1.0 if weight is None else weight)


@record
class TreeMargins:
    """A shard's state: the sum of the trees so far, of shape (n_outputs, n_rows)."""

    values: Array


# Only now, or `dataclass` would take it for a default.
setattr(TreeMargins, "values", Spillable("values"))  # noqa: B010


class TrainingRows:
    """The targets of some rows and their buffers, which are allocated once for the whole fit.

    Each goes through `hold`, which may put it on disk. It is then mapped at each use, so do not
    keep a view of one.

    Attributes
    ----------
    margin : ndarray of shape (n_outputs, n_rows)
        The sum of the trees so far. It is the shard's state; all else here can be rebuilt.
    pairs : ndarray of shape (n_rows, 2)
        The quantised gradient and Hessian for the tree being grown.
    cells : ndarray of shape (n_rows, 1 or 2)
        What that tree's splits are chosen by: the pairs, or if `is_packed` their packed form.
    partition : NodePartition
        The rows of each of its leaves.
    node : ndarray of shape (n_rows,)
        Each row's leaf, as of the last `label`.
    loads : ndarray
        For each page, a bound on any sum of its packed gradients or Hessians.
    some_excluded : bool
        Whether any row may have been left out of that tree, with a pair of zeros.
    """

    y, margin, pairs, node = map(Spillable, ("y", "margin", "pairs", "node"))
    _weight, _importance, _packed = map(Spillable, ("_weight", "_importance", "_packed"))
    some_excluded: bool
    is_packed: bool

    def __init__(
        self,
        y: Array,
        weight: Array | None,
        start: int,
        settings: Settings,
        hold: Hold = np.asarray,
    ) -> None:
        self.y, self.start = hold(readonly(y)), start
        self._weight = _ALL_ONES if weight is None else hold(readonly(weight, np.float64))
        importance = with_class_weight(y, None, settings) if settings.frequency_weights else weight
        self._importance = (
            _ALL_ONES if importance is None else hold(readonly(importance, np.float64))
        )
        self.weight_bounds = fixed_point.WeightBounds(
            float(len(y) if weight is None else weight.sum()),
            1.0 if importance is None else float(importance.max(initial=0)),
            weight is None or bool(((weight == 0) | (weight == 1)).all()),
        )
        self.margin = hold(np.zeros((settings.loss.n_outputs, len(y))))
        self._state = TreeMargins(vars(self)["margin"])
        self._allocate(hold)
        self._original: TrainingRows | None = None
        self._outputs: Iterator[None] = iter(())
        self._described_level = -1
        self._lock = threading.Lock()

    def _allocate(self, hold: Hold) -> None:
        """What one growing tree needs."""
        n_rows = len(self.y)
        self.pairs = hold(np.zeros((n_rows, 2), np.int64))
        self._packed = hold(np.zeros((n_rows, 1), np.int64))
        self.node = hold(np.zeros(n_rows, np.uint32))
        self.partition = NodePartition(n_rows, hold)
        self.loads = np.zeros(len(self.partition.pages), np.int64)

    @property
    def tree_bytes(self) -> float:
        """The memory that `for_another_tree` takes, which is too much if these are on disk."""
        return np.inf if self.on_disk else 30 * len(self.y)

    @property
    def on_disk(self) -> bool:
        return isinstance(vars(self)["pairs"], Spilled)

    def for_another_tree(self) -> "TrainingRows":
        """The same targets and margins, with buffers of their own."""
        other = copy(self)
        other._allocate(np.asarray)
        other._original = self
        return other

    def adopt(self, state: TreeMargins | None) -> TreeMargins:
        """Take over these margins, and return the state that from now on follows `margin`."""
        if state and state is not self._state:
            self.margin[:] = state.values
        return self._state

    def differentiate(self, loss: Objective, output: int) -> tuple[float, float]:
        """Leave one output's derivatives, still as floats, in `pairs`, and return their peaks.

        Outputs come in order.
        """
        if self._original:
            peaks = self._original.differentiate(loss, output)
            self.pairs[:] = self._original.pairs
            return peaks
        if output == 0:
            self._arguments = self.y, self.margin, self.pairs.view(np.float64)
            self._outputs = loss.derivatives(*self._arguments)
        next(self._outputs)
        for array in self._arguments:  # which the generator keeps mapped
            drop_pages(array)
        return loss.peaks or fixed_point.peaks(self.pairs.view(np.float64), self._weight)

    def flatten(self) -> None:
        """Set the Hessians to one, so that their sum will be the rows' weight."""
        self.pairs.view(np.float64)[:, 1] = 1

    def quantise(
        self, scale: fixed_point.Scale, share: float, key: np.uint64
    ) -> fixed_point.Totals:
        """Weigh and round the derivatives of a random `share` of the rows, and return the sums."""
        weight = self._weight
        if share < 1:
            weight = np.empty(len(self.y))
            fixed_point.draw_rows(key, self.start, share, self._weight, weight)
            weight.flags.writeable = False
        self.some_excluded = len(weight) > 0
        self._described_level = -1
        self.is_packed = False
        self.partition.reset()
        sums = fixed_point.quantise(self.pairs.reshape(-1), weight, self._importance, scale)
        return fixed_point.Totals(*sums)

    def pack(self, how: packing.Packing, key: np.uint64) -> packing.PackedTotals:
        sums = np.empty((len(self.loads), 4), np.int64)
        for own, span in zip(sums, self.partition.pages, strict=True):
            pairs, out = self.pairs[span].reshape(-1), self._packed[span].reshape(-1)
            own[:] = packing.pack_rows(pairs, how, key, self.start + span.start, out)
        np.maximum(sums[:, 1], sums[:, 2], out=self.loads)
        grad, _, hess, n_coarse = sums.sum(axis=0).tolist()
        return packing.PackedTotals(grad, hess, n_coarse, int(self.loads.max() >= packing.FULL))

    @property
    def cells(self) -> Array:
        return self._packed if self.is_packed else self.pairs

    @property
    def n_words(self) -> int:
        return PACKED if self.is_packed else WIDE

    @property
    def spare(self) -> Array:
        """A word for each row, which is free once the tree is grown."""
        return self._packed.reshape(-1)

    def select(self, tree: Sapling, page: int, out: Selection) -> Call:
        """A page's rows that count, of the nodes that are being built."""
        return self.partition.select(tree, page, self.cells, self.some_excluded, out)

    def label(self, page: int) -> Call:
        return self.partition.label(page, self.node)

    def sum_by_node(self, n_nodes: int) -> Array:
        sums = np.zeros((n_nodes, WIDE), np.int64)
        packing.sum_by_node(self.pairs, self.node, sums)
        return sums

    def add_counts(self, counting: fixed_point.Counting, key: np.uint64) -> int:
        return fixed_point.add_counts(self.pairs, counting, key, self.start)

    def sum_moments(
        self, tree: Sapling, page: int, chosen: Selection, units: Array, out: Array
    ) -> Call:
        span = self.partition.pages[page]
        rows = chosen.rows, chosen.bounds, self.pairs[span], self._importance[span]
        return partial(noise.sum_moments, tree.level, *rows, units, out)

    @cached_property
    def _described(self) -> Array:
        return np.empty(len(self.y), exact.ROW)

    def for_scan(self, first: int) -> Array:
        """The rows as `exact.scan` reads them, worked out once for the level that starts so."""
        with self._lock:
            if self._described_level != first:
                exact.describe_rows(self.node, self.cells, first, self._described)
                self._described_level = first
            return self._described

    def add_tree(self, output: int, value_of_node: Array) -> None:
        _add_and_reset(self.margin[output], self.node, value_of_node)


@kernel
def _add_and_reset(margin: Array, node: Array, value_of_node: Array) -> None:
    for row in range(len(node)):
        margin[row] += value_of_node[node[row]]
        node[row] = 0
