"""Every tree's nodes, end to end, in plain arrays, and the check that they form trees."""

from dataclasses import dataclass

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.trees.storage.binning import MAX_BINS

OF_NODES = {
    "left": np.int32,
    "feature": np.int32,
    "threshold": np.float64,
    "missing_right": np.bool_,
    "value": np.float64,
    "gain": np.float64,
    "cover": np.float64,
}
TYPES = OF_NODES | {
    "base": np.float64,
    "tree_starts": np.int64,
    "category_starts": np.int64,
    "categories": np.int32,
}


@dataclass(frozen=True, eq=False)
class Nodes:
    """A forest's arrays. Any that could lead a kernel astray are refused.

    Attributes
    ----------
    n_features : int
    missing : float
        The value of a numeric feature that stands for a missing one, besides NaN.
    base : ndarray of shape (n_outputs,)
        The margin before any tree. Tree t adds to output `t % n_outputs`.
    tree_starts : ndarray
        Tree t has the nodes `tree_starts[t]:tree_starts[t + 1]`, root first.
    left : ndarray
        The left child, counted from the root; the right child follows it. 0 for a leaf.
    feature, threshold, missing_right : ndarray
        A row goes right if its value is at least the threshold. A leaf's feature is -1.
    value, gain, cover : ndarray
        A node's shrunk weight, its split's gain, and the sum of its training rows' Hessians.
    category_starts, categories : ndarray
        A node with a NaN threshold sends `categories[category_starts[n]:category_starts[n + 1]]`
        right, and other levels left.
    on_margin : bool
        Whether the trees were grown on top of base margins. A row's base margin is then added to
        `base`. Otherwise it takes the place of `base`, as in XGBoost.
    """

    n_features: int
    missing: float
    base: Array
    tree_starts: Array
    left: Array
    feature: Array
    threshold: Array
    missing_right: Array
    value: Array
    gain: Array
    cover: Array
    category_starts: Array
    categories: Array
    on_margin: bool = False

    def __post_init__(self) -> None:
        if (fault := self._fault()) is not None:
            raise ValueError(f"This is not a valid forest: {fault}.")

    def _fault(self) -> str | None:
        for name, dtype in TYPES.items():
            array = getattr(self, name)
            if not (isinstance(array, np.ndarray) and array.ndim == 1 and array.dtype == dtype):
                return f"{name} is not a vector of {np.dtype(dtype)}"
        if not (isinstance(self.n_features, int) and isinstance(self.missing, float)):
            return "n_features or missing has the wrong type"
        if not isinstance(self.on_margin, bool):
            return "on_margin is not a boolean"
        n_nodes, starts, sets = len(self.left), self.tree_starts, self.category_starts
        if any(len(getattr(self, name)) != n_nodes for name in OF_NODES):
            return "the nodes' arrays differ in length"
        if not _divides(starts, n_nodes, 1) or not len(self.base) or self.n_trees % len(self.base):
            return "the nodes do not divide into whole rounds of trees"
        if len(sets) != n_nodes + 1 or not _divides(sets, len(self.categories), 0):
            return "the categories do not divide among the nodes"
        if not np.isfinite(np.concatenate([self.base, self.value, self.cover])).all():
            return "a weight or a cover is not finite"
        if not ((self.gain >= 0) & (self.cover >= 0)).all():
            return "a gain or a cover is negative or NaN"
        # Children come in order and after their parents, so that every walk ends at a leaf.
        splits = np.flatnonzero(self.left)
        tree = starts.searchsorted(splits, "right") - 1
        children = 2 * np.arange(len(splits)) + tree + 1
        if (
            not np.array_equal(np.diff(starts), 2 * np.bincount(tree, minlength=self.n_trees) + 1)
            or not np.array_equal(starts[tree] + self.left[splits], children)
            or (children <= splits).any()
        ):
            return "the children do not form trees"
        if not _within(self.feature[splits], self.n_features):
            return "a feature is out of range"
        if not _within(self.categories, MAX_BINS):
            return "a category is out of range"
        if (np.diff(sets).astype(np.bool_) & ~self.by_sets).any():
            return "a node has categories, but does not split by them"
        return None

    @property
    def n_trees(self) -> int:
        return len(self.tree_starts) - 1

    @property
    def by_sets(self) -> Array:
        """Which nodes split by levels. A set may be empty, if only missing values go right."""
        return np.isnan(self.threshold) & (self.left > 0)


def _divides(starts: Array, total: int, least: int) -> bool:
    ends_fit = len(starts) > 0 and starts[0] == 0 and starts[-1] == total
    return ends_fit and _within(starts, total + 1) and bool((np.diff(starts) >= least).all())


def _within(indices: Array, stop: int) -> bool:
    return bool(((indices >= 0) & (indices < stop)).all())
