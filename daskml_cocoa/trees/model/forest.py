"""The fitted model: every tree's nodes, end to end, in plain arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.trees.storage.binning import MAX_BINS

from .predictor import Predictor

_OF_NODES = {
    "left": np.int32,
    "feature": np.int32,
    "threshold": np.float64,
    "missing_right": np.bool_,
    "value": np.float64,
    "gain": np.float64,
    "cover": np.float64,
}
_TYPES = _OF_NODES | {
    "base": np.float64,
    "tree_starts": np.int64,
    "category_starts": np.int64,
    "categories": np.int32,
}


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees whose leaves add up to a margin. One that could lead a kernel astray is refused.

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
        for name, dtype in _TYPES.items():
            array = getattr(self, name)
            if not (isinstance(array, np.ndarray) and array.ndim == 1 and array.dtype == dtype):
                return f"{name} is not a vector of {np.dtype(dtype)}"
        if not (isinstance(self.n_features, int) and isinstance(self.missing, float)):
            return "n_features or missing has the wrong type"
        if not isinstance(self.on_margin, bool):
            return "on_margin is not a boolean"
        n_nodes, starts, sets = len(self.left), self.tree_starts, self.category_starts
        if any(len(getattr(self, name)) != n_nodes for name in _OF_NODES):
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

    def __reduce__(self) -> tuple[type["Forest"], tuple[object, ...]]:
        return Forest, tuple(getattr(self, field.name) for field in fields(self))

    @classmethod
    def constant(cls, base: Array, n_features: int, missing: float) -> "Forest":
        arrays = {name: np.zeros(name.endswith("starts") * 1, t) for name, t in _TYPES.items()}
        arrays["base"] = np.array(base, np.float64)
        return cls(n_features, missing, **arrays, on_margin=False)

    @property
    def n_trees(self) -> int:
        return len(self.tree_starts) - 1

    @property
    def n_outputs(self) -> int:
        return len(self.base)

    @property
    def n_rounds(self) -> int:
        return self.n_trees // self.n_outputs

    @property
    def by_sets(self) -> Array:
        """Which nodes split by levels. A set may be empty, if only missing values go right."""
        return np.isnan(self.threshold) & (self.left > 0)

    def extended(self, more: Sequence["Forest"]) -> "Forest":
        """This forest followed by the trees of others, whose `base` is ignored."""
        parts = [self, *more]
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        for name in (*_OF_NODES, "categories"):
            arrays[name] = np.concatenate([getattr(part, name) for part in parts])
        for name in ("tree_starts", "category_starts"):
            sizes = [np.diff(getattr(part, name)) for part in parts]
            arrays[name] = np.concatenate([[0], *sizes]).cumsum()
        return Forest(**arrays)

    def rounds(self, start: int, stop: int) -> "Forest":
        """The trees of some rounds."""
        starts = self.tree_starts[start * self.n_outputs : stop * self.n_outputs + 1]
        sets = self.category_starts[starts[0] : starts[-1] + 1]
        return replace(
            self,
            **{name: getattr(self, name)[starts[0] : starts[-1]] for name in _OF_NODES},
            tree_starts=starts - starts[0],
            category_starts=sets - sets[0],
            categories=self.categories[sets[0] : sets[-1]],
        )

    def recoded(self, sources: Mapping[int, Array]) -> "Forest":
        """The same trees for new codes of some categorical features.

        Code c of feature j goes where code `sources[j][c]` went. For -1, it goes as if missing.
        """
        if not sources:
            return self
        sizes, sets = np.diff(self.category_starts), [self.categories[:0]]
        for node in np.flatnonzero(self.by_sets):
            levels = self.categories[self.category_starts[node] : self.category_starts[node + 1]]
            if (source := sources.get(self.feature[node])) is not None:
                goes_right = np.where(source < 0, self.missing_right[node], np.isin(source, levels))
                levels = np.flatnonzero(goes_right).astype(np.int32)
            sizes[node] = len(levels)
            sets.append(levels)
        starts = np.concatenate([[0], sizes]).cumsum()
        return replace(self, category_starts=starts, categories=np.concatenate(sets))

    def levels_needed(self) -> dict[int, int]:
        """For each feature that is split by sets, how many levels it must have at least."""
        features = self.feature.repeat(np.diff(self.category_starts))
        return {
            j: int(self.categories[features == j].max(initial=-1)) + 1
            for j in np.unique(self.feature[self.by_sets]).tolist()
        }

    def origin(self, start: Array | None) -> Array:
        """The margins before any tree, given base margins with a column for each output."""
        if start is None:
            return self.base
        return start + self.base if self.on_margin else start

    def margin(self, X: Matrix, rounds: range | None = None, start: Array | None = None) -> Array:
        """The sum of `origin(start)` and some rounds, or all, of shape (n_outputs, n_rows)."""
        margin = np.empty((self.n_outputs, X.shape[0]))
        margin.T[:] = self.origin(None if start is None else start.reshape(margin.T.shape))
        self.add_rounds(X, range(self.n_rounds) if rounds is None else rounds, margin)
        return margin

    def add_rounds(self, X: Matrix, rounds: range, margin: Array) -> None:
        self._predictor.add(X, self._trees(rounds), margin)

    def apply(self, X: Matrix, n_rounds: int) -> Array:
        """The leaf that each row reaches in each tree, counted from that tree's root."""
        return self._predictor.leaves(X, self._trees(range(n_rounds)))

    def importances(self, kind: str) -> Array:
        """XGBoost's importance of each feature, scaled to sum to one if there is any split."""
        splits = self.left > 0
        features = self.feature[splits]
        scores = counts = np.bincount(features, minlength=self.n_features).astype(np.float64)
        if kind != "weight":
            amounts = getattr(self, kind.removeprefix("total_"))[splits]
            scores = np.bincount(features, amounts, self.n_features).astype(np.float64)
            scores /= 1 if kind.startswith("total_") else np.maximum(counts, 1)
        return scores / (scores.sum() or 1)

    def _trees(self, rounds: range) -> Array:
        if not 0 <= rounds.start <= rounds.stop <= self.n_rounds:
            raise ValueError(f"The forest has {self.n_rounds} rounds, not {rounds.stop}.")
        return np.arange(rounds.start * self.n_outputs, rounds.stop * self.n_outputs)

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(self)


def _divides(starts: Array, total: int, least: int) -> bool:
    ends_fit = len(starts) > 0 and starts[0] == 0 and starts[-1] == total
    return ends_fit and _within(starts, total + 1) and bool((np.diff(starts) >= least).all())


def _within(indices: Array, stop: int) -> bool:
    return bool(((indices >= 0) & (indices < stop)).all())
