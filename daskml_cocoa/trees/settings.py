"""What a fit is asked to do, in the form that workers receive."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal

import numpy as np

from daskml_cocoa._typing import Array

from .growing.split import Features
from .losses import Objective

_SKETCH_ENTRIES_PER_BIN = 8


@dataclass(frozen=True)
class Settings:
    """The estimators' parameters, checked and resolved, under XGBoost's names."""

    loss: Objective
    learning_rate: float
    max_depth: int
    max_leaves: int
    grow_policy: str
    tree_method: str
    max_bin: int
    min_child_weight: float
    gamma: float
    reg_lambda: float
    reg_alpha: float
    max_delta_step: float
    subsample: float
    colsample_bytree: float
    colsample_bylevel: float
    colsample_bynode: float
    missing: float
    validation_fraction: float
    seed: int
    n_features: int
    n_levels: Mapping[int, int] = field(default_factory=dict)  # of the categorical features
    monotone: Mapping[int, int] = field(default_factory=dict)  # of the constrained features
    # Of constrained categorical features: the codes of all their levels, lowest first.
    level_order: Mapping[int, Array] = field(default_factory=dict)
    interactions: tuple[tuple[int, ...], ...] = ()  # the groups of features that may share a path
    min_child_samples: int = 0
    feature_weights: Array | None = None  # their chances in column sampling
    category_guard: float = 1.0  # multiplies the noise that a categorical split must exceed
    random_cuts: bool = False  # as in extremely randomised trees; only for dense, binned columns
    class_weight: Array | None = None
    frequency_weights: bool = False
    on_margin: bool = False  # whether the fit was given a base margin
    held_out_shares: Array | None = None  # `validation_fraction`, adjusted for each class
    held_out_by: Literal["position", "features", "groups"] = "position"  # what is drawn
    folders: tuple[str, ...] = ()

    @property
    def sketch_size(self) -> int:
        return _SKETCH_ENTRIES_PER_BIN * max(self.max_bin, 256)

    @property
    def widest_level(self) -> int:
        """The most nodes that are searched together."""
        return min(2 ** min(self.max_depth or 16, 16) // 2, self.max_leaves or 1 << 16)

    @property
    def resketches(self) -> bool:
        """Whether bins change from tree to tree. With constant Hessians they would not."""
        return self.tree_method == "approx" and not self.loss.constant_hessian

    def features(self, span: range | None = None) -> Features:
        """A description of some adjacent features, or of all."""
        span = span or range(self.n_features)
        arrays = np.zeros((3, len(span)), np.int64)
        starts = accumulate(map(len, self.level_order.values()), initial=0)
        order_start = dict(zip(self.level_order, starts, strict=False))
        for array, values in zip(arrays, (self.n_levels, self.monotone, order_start), strict=True):
            for feature, value in values.items():
                if feature in span:
                    array[feature - span.start] = value
        n_levels, monotone, order_starts = arrays
        orders = np.concatenate([[], *self.level_order.values()]).astype(np.int64)
        return Features(np.arange(span.start, span.stop), n_levels, monotone, order_starts, orders)

    def key(self, *labels: int) -> np.random.SeedSequence:
        """The seed of one random choice. No placement, chunking or restart changes it."""
        return np.random.SeedSequence(self.seed, spawn_key=labels)
