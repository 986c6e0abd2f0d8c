"""The fitted model: its predictions, and the forests that can be made from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np

from daskml_cocoa._typing import Array, Matrix

from .nodes import OF_NODES, TYPES, Nodes
from .predictor import Predictor


@dataclass(frozen=True, eq=False)
class Forest(Nodes):
    """Trees whose leaves add up to a margin."""

    def __reduce__(self) -> tuple[type["Forest"], tuple[object, ...]]:
        return Forest, tuple(getattr(self, field.name) for field in fields(self))

    @classmethod
    def constant(cls, base: Array, n_features: int, missing: float) -> "Forest":
        arrays = {name: np.zeros(name.endswith("starts") * 1, t) for name, t in TYPES.items()}
        arrays["base"] = np.array(base, np.float64)
        return cls(n_features, missing, **arrays, on_margin=False)

    @property
    def n_outputs(self) -> int:
        return len(self.base)

    @property
    def n_rounds(self) -> int:
        return self.n_trees // self.n_outputs

    def extended(self, more: Sequence["Forest"]) -> "Forest":
        """This forest followed by the trees of others, whose `base` is ignored."""
        parts = [self, *more]
        arrays = {field.name: getattr(self, field.name) for field in fields(self)}
        for name in (*OF_NODES, "categories"):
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
            **{name: getattr(self, name)[starts[0] : starts[-1]] for name in OF_NODES},
            tree_starts=starts - starts[0],
            category_starts=sets - sets[0],
            categories=self.categories[sets[0] : sets[-1]],
        )

    @classmethod
    def mean(cls, forests: Sequence["Forest"], weights: Sequence[float]) -> "Forest":
        """One forest whose margin is the weighted sum of the forests' margins.

        Their rounds are interleaved, so that the first rounds are a shorter form of the whole.
        """
        first, *others = parts = [
            replace(each, base=w * each.base, value=w * each.value, gain=w * each.gain)
            for each, w in zip(forests, weights, strict=True)
        ]
        whole = replace(first.extended(others), base=np.sum([p.base for p in parts], axis=0))
        progress = np.concatenate([np.arange(p.n_rounds) / p.n_rounds for p in parts])
        trees = progress.repeat(whole.n_outputs).argsort(kind="stable")
        nodes, tree_starts = _gather(whole.tree_starts, trees)
        levels, category_starts = _gather(whole.category_starts, nodes)
        return replace(
            whole,
            **{name: getattr(whole, name)[nodes] for name in OF_NODES},
            tree_starts=tree_starts,
            category_starts=category_starts,
            categories=whole.categories[levels],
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


def _gather(starts: Array, chosen: Array) -> tuple[Array, Array]:
    """The positions of the items of some runs, and where those runs start when put end to end."""
    sizes = np.diff(starts)[chosen]
    new_starts = np.concatenate([[0], sizes.cumsum()])
    return np.arange(new_starts[-1]) + (starts[chosen] - new_starts[:-1]).repeat(sizes), new_starts
