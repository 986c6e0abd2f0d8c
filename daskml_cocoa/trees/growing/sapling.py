"""A growing tree, held in arrays that tell kernels what to do next.

So the calls that grow a level are the same for every level of every tree, and can be a `Program`.
"""

from typing import NamedTuple, Protocol, get_type_hints

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array, Integer


class Node(Protocol):
    """A node, and the best split found for it so far."""

    grad: int
    hess: int
    lower: float  # bounds on the weight
    upper: float
    weight: float
    score: float
    parent: int
    left: int  # the left child, which the right one follows; 0 for a leaf
    wanted: int  # whether its split is among the `max_leaves - 1` that are allowed
    kept_as: int  # itself or, if it was pruned, the leaf above it
    size: int  # how costly its histogram is to fill
    slot: int  # where that is kept
    noise: float  # the gain that one degree of freedom yields by chance

    gain: float
    feature: int  # -1 if there is no split
    threshold: float  # NaN for a split by a set of levels
    missing_right: int
    last_left_bin: int  # later bins go right, but for `missing_bin`
    missing_bin: int  # -1 unless missing values go left
    left_grad: int
    left_hess: int


class Level(Protocol):
    """The nodes `first:stop`, which are searched a batch at a time. Siblings are adjacent."""

    depth: int
    above: int  # the first node of the level above
    first: int
    stop: int
    unplanned: int  # the first node that has been in no batch
    is_last: int  # if so it is not searched, and the tree is grown
    n_built: int  # the batch's first nodes, whose histograms come from their rows
    n_batch: int  # the others are their siblings, in the same order
    subtracts: int  # whether there are such others
    n_slots: int  # in use
    is_whole: int  # whether all the level's histograms are kept


class SplitRule(NamedTuple):
    """How integer sums of gradients become leaf weights and gains."""

    grad_unit: float
    hess_unit: float
    l2: float
    l1: float
    max_step: float
    min_child_weight: float
    min_child_samples: int
    count_mask: int  # the bits of a sum of Hessians that count its rows
    least_gain: float  # to be split
    cut_key: int = 0  # if not 0, it seeds the one cut that each numeric feature of a node may offer


def record_type(fields: type) -> np.dtype[np.void]:
    """Kernels see such a record as an instance of the class."""
    hints = get_type_hints(fields).items()
    return np.dtype([(name, np.float64 if kind is float else np.int64) for name, kind in hints])


NODE, LEVEL, RULE = map(record_type, (Node, Level, SplitRule))
MOST_BUILT = 1024  # nodes in a batch


class Sapling(NamedTuple):
    """`rule` and `level` have one record each.

    A node that splits by levels has a row of `sets`, with a bit for each bin that goes right.
    `allowed` tells which features may be used. It has no rows, one, or one for each of the level's
    nodes.
    """

    rule: Array
    level: Array
    batch: Array
    nodes: Array
    sets: Array
    allowed: Array

    @classmethod
    def empty(cls, n_nodes: int, n_levels: int, allowed: tuple[int, int]) -> "Sapling":
        sets = np.zeros((n_nodes, n_levels and n_levels // 8 + 1), np.uint8)
        records = np.zeros(1, RULE), np.zeros(1, LEVEL), np.zeros(2 * MOST_BUILT, np.int64)
        return cls(*records, np.zeros(n_nodes, NODE), sets, np.zeros(allowed, np.bool_))

    def newest(self) -> slice:
        level = self.level[0]
        return slice(level["first"], level["stop"])

    def parents(self) -> slice:
        """The level above the newest."""
        level = self.level[0]
        return slice(level["above"], level["first"])

    def is_searched(self) -> bool:
        """Whether the newest level has had its last batch."""
        level = self.level[0]
        return level["unplanned"] == level["stop"]


@kernel(inline="always")
def is_allowed(allowed: Array, position: Integer, feature: Integer) -> bool:
    return len(allowed) == 0 or allowed[position if len(allowed) > 1 else 0, feature]


@kernel(inline="always")
def is_share(level: Level, i: Integer, share: tuple[int, int]) -> bool:
    """Whether the batch's i-th node is for the k-th of n threads. Siblings stay together."""
    return i % level.n_built % share[1] == share[0]
