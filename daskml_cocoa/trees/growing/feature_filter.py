"""Which features a node may split on: column sampling and interaction constraints."""

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.trees.settings import Settings

from .split import Level

_LEAST_WEIGHT = 1e-30  # a feature of no weight is drawn only when the others have run out


class FeatureFilter:
    """For one tree. It must be asked about the levels in order."""

    def __init__(self, settings: Settings, seed: np.random.SeedSequence) -> None:
        self._settings, self._of_tree = settings, None
        shares = settings.colsample_bytree, settings.colsample_bylevel, settings.colsample_bynode
        if min(shares) < 1:
            self._rng = np.random.default_rng(seed)
            self._of_tree = self._some(np.arange(settings.n_features), settings.colsample_bytree)
        self._members = np.zeros((len(settings.interactions), settings.n_features), np.bool_)
        for members, group in zip(self._members, settings.interactions, strict=True):
            members[list(group)] = True
        # For each node of the last level: the groups that hold every feature on its path.
        self._groups = np.ones((1, len(self._members)), np.bool_)

    def allowed(self, levels: list[Level]) -> Array | None:
        """`Level.allowed` for the last of these levels."""
        sampled = self._sample(len(levels[-1].nodes))
        if not len(self._members) or len(levels) == 1:
            return sampled
        parents = levels[-1].parents.repeat(2)
        features = levels[-2].nodes["feature"][parents]
        self._groups = self._groups[parents] & self._members.T[features]
        allowed = self._groups @ self._members
        allowed[np.arange(len(parents)), features] = True  # one that is in no group stays alone
        return allowed if sampled is None else allowed & sampled

    def _sample(self, n_nodes: int) -> Array | None:
        """From the tree's features for the level, and from those for each node."""
        if self._of_tree is None:
            return None
        settings = self._settings
        of_level = self._some(self._of_tree, settings.colsample_bylevel)
        n_rows = n_nodes if settings.colsample_bynode < 1 else 1
        allowed = np.zeros((n_rows, settings.n_features), np.bool_)
        for row in allowed:
            row[self._some(of_level, settings.colsample_bynode)] = True
        return allowed

    def _some(self, features: Array, share: float) -> Array:
        if share == 1:
            return features
        count, chances = max(int(share * len(features)), 1), None
        if (weights := self._settings.feature_weights) is not None:
            chances = np.maximum(weights[features] / weights.max(), _LEAST_WEIGHT)
            chances /= chances.sum()
        return self._rng.choice(features, count, replace=False, p=chances, shuffle=False)
