"""The sizes of the trees, and how many to grow. The constants were tuned on real tables.

Three shapes of tree are probed on one holdout, at a high learning rate. A probe's best round tells
the *distance* that its shape should go: the rounds times the rate. The good shapes then go that
distance on all the rows, in smaller steps, and their forests are averaged.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from daskml_cocoa.data import Dataset
from daskml_cocoa.trees import losses, survey
from daskml_cocoa.trees.settings import Settings

from . import table


class _Shape(NamedTuple):
    leaves: int  # for a small table
    colsample_bynode: float
    subsample: float
    least_rows: float  # in a leaf, for regression
    least_hessian: float = 1.0  # in a leaf, for classes
    reg_lambda: float = 1.0
    random_cuts: bool = False


class _Probing(NamedTuple):
    shapes: tuple[_Shape, ...]
    held_out: float
    learning_rate: float
    most_rounds: int
    patience: int


_SHAPES = (
    _Shape(24, 0.7, 0.8, 2),  # for sharp steps
    _Shape(4, 0.6, 0.8, 5, random_cuts=True),  # for smooth effects that add up
    _Shape(48, 0.5, 0.8, 1, 0.2, reg_lambda=4, random_cuts=True),  # for smooth interactions
)
_SMALL = _Probing(_SHAPES, 0.2, 0.2, 300, 16)
# Here the rows of the holdout are not missed, so the probe can be the model.
_LARGE = _Probing((_Shape(32, 0.8, 0.8, 1),), 0.05, 0.1, 500, 20)
_SMALL_ROWS, _LARGE_ROWS = 2500, 100_000  # between them, leaves grow with the rows' cube root
_MOST_LEAVES = 256
_LEAST_WEIGHT = 0.1  # a member with less is not worth its time
# With fewer rows, or fewer in all classes but one, a holdout's best round is mostly chance.
_LEAST_ROWS, _LEAST_IN_CLASSES = 50, 5
_FIXED_SHAPE, _FIXED_DISTANCE = _Shape(8, 1.0, 1.0, 1, 0.1), 5.0
_ROUNDS = 100  # for a distance of 1; twice as many would gain 0.5%
_TINY = 1e-300  # for a probe with no loss at all


class Member(NamedTuple):
    """A forest to grow, which is a probe if it has `patience`."""

    settings: Settings
    n_rounds: int
    patience: int | None = None
    weight: float = 1.0


@dataclass(frozen=True)
class Recipe:
    """`settings` describe the problem, with one row's Hessian as both of their regularisers."""

    settings: Settings
    n_rows: float  # not counting copies
    classifies: bool
    holdout: Settings | None = None

    @classmethod
    def of(cls, data: Dataset, settings: Settings, threads: int | None, totals: bool) -> Self:
        """With `totals`, each row sums up a level of its own, so no row can vouch for another."""
        n_rows, weight, _ = survey.weight_sums(data, threads)
        if totals:
            return cls(settings, max(n_rows, weight), data.classes is not None)
        repetition = table.repetition(data, threads)
        recipe = cls(settings, n_rows / repetition, data.classes is not None)
        if recipe.n_rows < _LEAST_ROWS or _has_one_class(data, threads):
            return recipe
        share = recipe._probing.held_out
        holdout = table.with_holdout(data, settings, share, repetition > 1, threads)
        return replace(recipe, holdout=holdout)

    def probes(self) -> list[Member]:
        if self.holdout is None:
            return []
        shapes, _, rate, n_rounds, patience = self._probing
        return [Member(self._shaped(self.holdout, s, rate), n_rounds, patience) for s in shapes]

    def members(self, best_rounds: Sequence[int], losses: Sequence[float]) -> list[Member]:
        """What to grow on all the rows, given the probes' results. Nothing if the probe will do."""
        if self.holdout is None:
            return [self._member(0, _FIXED_SHAPE, _FIXED_DISTANCE, 1.0, 1)]
        probing = self._probing
        if probing is _LARGE and self.holdout.held_out_by != "groups":  # which may be missed
            return []
        # The more rows were held out, the more a difference between their losses means.
        ratios = (min(losses) + _TINY) / (np.array(losses) + _TINY)
        weights = ratios ** (0.25 * math.sqrt(probing.held_out * self.n_rows))
        kept = np.flatnonzero(weights >= _LEAST_WEIGHT * weights.sum()).tolist()
        weights /= weights[kept].sum()
        # Smaller steps and more rows both allow a longer way.
        distances = 1.15 * (probing.learning_rate * np.array(best_rounds)) ** 1.15
        return [
            self._member(i, probing.shapes[i], distances[i], weights[i], len(kept)) for i in kept
        ]

    @property
    def _probing(self) -> _Probing:
        return _SMALL if self.n_rows < _LARGE_ROWS else _LARGE

    def _member(self, i: int, shape: _Shape, distance: float, weight: float, count: int) -> Member:
        """Averaging smooths as small steps do, so each of several members needs fewer rounds."""
        n_rounds = math.ceil(_ROUNDS * math.sqrt(distance / count))
        settings = replace(self.settings, seed=self.settings.seed + 1 + i)
        return Member(self._shaped(settings, shape, distance / n_rounds), n_rounds, None, weight)

    def _shaped(self, settings: Settings, shape: _Shape, rate: float) -> Settings:
        growth = max(self.n_rows / _SMALL_ROWS, 1) ** (1 / 3)
        leaves = min(round(shape.leaves * growth), _MOST_LEAVES)
        # XGBoost's definitions of these double the Hessian, and so halve each step.
        halved = isinstance(settings.loss, losses.SoftmaxObjective | losses.PoissonObjective)
        least = shape.least_hessian if self.classifies else shape.least_rows
        return replace(
            settings,
            learning_rate=float(rate) * (2 if halved else 1),
            grow_policy="lossguide",
            max_leaves=leaves,
            max_depth=math.ceil(math.log2(leaves)) + 2,
            colsample_bynode=shape.colsample_bynode,
            subsample=shape.subsample,
            min_child_weight=settings.min_child_weight * least,
            reg_lambda=settings.reg_lambda * shape.reg_lambda,
            random_cuts=shape.random_cuts,
        )


def _has_one_class(data: Dataset, threads: int | None) -> bool:
    """But for a few rows."""
    if data.classes is None:
        return False
    return bool(np.sort(survey.class_sizes(data, threads))[-2] < _LEAST_IN_CLASSES)
