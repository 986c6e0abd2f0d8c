"""What a fit is asked to do, in the form that workers receive."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from daskml_cocoa._typing import Array

from .boosting.losses import Objective
from .growing.split import Features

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
    class_weight: Array | None = None
    frequency_weights: bool = False
    folders: tuple[str, ...] = ()

    @property
    def sketch_size(self) -> int:
        return _SKETCH_ENTRIES_PER_BIN * max(self.max_bin, 256)

    @property
    def resketches(self) -> bool:
        """Whether bins change from tree to tree. With constant Hessians they would not."""
        return self.tree_method == "approx" and not self.loss.constant_hessian

    def features(self, span: range | None = None) -> Features:
        """A description of some adjacent features, or of all."""
        span = span or range(self.n_features)
        n_levels, monotone = np.zeros((2, len(span)), np.int64)
        for array, values in ((n_levels, self.n_levels), (monotone, self.monotone)):
            for feature, value in values.items():
                if feature in span:
                    array[feature - span.start] = value
        return Features(np.arange(span.start, span.stop), n_levels, monotone)

    def key(self, *labels: int) -> np.random.SeedSequence:
        """The seed of one random choice. No placement, chunking or restart changes it."""
        return np.random.SeedSequence(self.seed, spawn_key=labels)
