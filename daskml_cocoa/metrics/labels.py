"""Metrics of predicted classes, which all follow from three totals for each class."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from daskml_cocoa._typing import Array

from .metric import Metric, Scored, weighted_mean, weighted_sums
from .ranks import RankTable


class Tally(NamedTuple):
    """The weight of each class's rows. A second axis, if there is one, holds other thresholds."""

    right: Array
    actual: Array
    predicted: Array

    @classmethod
    def by_threshold(cls, table: RankTable) -> "Tally":
        """If the second class is predicted from each of the table's scores up."""
        hits, false_alarms = table.positive.cumsum(), table.negative.cumsum()
        misses, rejections = hits[-1] - hits, false_alarms[-1] - false_alarms
        return cls(
            np.array([rejections, hits]),
            np.broadcast_to([[false_alarms[-1]], [hits[-1]]], (2, len(hits))),
            np.array([rejections + misses, hits + false_alarms]),
        )


#: A value for each class of a tally.
Rate: TypeAlias = Callable[[Tally], Array]


@dataclass(frozen=True)
class Tallies:
    """With several targets of 0 or 1, each target's 1 is a class."""

    n_classes: int

    def __call__(self, rows: Scored) -> Tally:
        assert rows.label is not None
        y, label, weight = rows.y, rows.label, rows.weight
        if y.ndim == 2:
            return Tally(*((each.T * weight).sum(axis=1) for each in (y * label, y, label)))
        pairs = (y, weight * (y == label)), (y, weight), (label, weight)
        return Tally(*(np.bincount(of, by, self.n_classes) for of, by in pairs))


def _ratio(part: Array, whole: Array) -> Array:
    """As in scikit-learn, a share of nothing is 0."""
    return part / np.where(whole > 0, whole, np.inf)


def precision(tally: Tally) -> Array:
    return _ratio(tally.right, tally.predicted)


def recall(tally: Tally) -> Array:
    return _ratio(tally.right, tally.actual)


def f1(tally: Tally) -> Array:
    return _ratio(2 * tally.right, tally.actual + tally.predicted)


def jaccard(tally: Tally) -> Array:
    return _ratio(tally.right, tally.actual + tally.predicted - tally.right)


def of_class(rate: Rate, position: int, tally: Tally) -> Array:
    return rate(tally)[position]


def micro(rate: Rate, tally: Tally) -> Array:
    return rate(Tally(*(each.sum(axis=0) for each in tally)))


def macro(rate: Rate, tally: Tally) -> Array:
    """Over the classes that occur or are predicted."""
    return np.average(rate(tally), axis=0, weights=tally.actual + tally.predicted > 0)


def over_targets(rate: Rate, tally: Tally) -> Array:
    return rate(tally).mean(axis=0)


def weighted(rate: Rate, tally: Tally) -> Array:
    return _ratio((rate(tally) * tally.actual).sum(axis=0), tally.actual.sum(axis=0))


def balanced_accuracy(tally: Tally) -> Array:
    return np.average(recall(tally), axis=0, weights=tally.actual > 0)


def matthews(tally: Tally) -> Array:
    right, actual, predicted = (each / tally.actual.sum(axis=0) for each in tally)
    spreads = [(each * (each.sum(axis=0) - each)).sum(axis=0) for each in (actual, predicted)]
    return _ratio((right - actual * predicted).sum(axis=0), np.sqrt(spreads[0] * spreads[1]))


def positive_ratio(position: int, tally: Tally) -> Array:
    sensitivity, specificity = recall(tally)[[position, 1 - position]]
    return _likelihood_ratio(sensitivity, 1 - specificity, tally)


def negative_ratio(position: int, tally: Tally) -> Array:
    sensitivity, specificity = recall(tally)[[position, 1 - position]]
    return _likelihood_ratio(1 - sensitivity, specificity, tally)


def _likelihood_ratio(among_positive: Array, among_negative: Array, tally: Tally) -> Array:
    """As in scikit-learn's scorers, it is 1 where it is not defined."""
    defined = (among_negative > 0) & tally.actual.all(axis=0)
    return np.where(defined, _ratio(among_positive, among_negative), 1.0)


def _count_right(rows: Scored) -> Array:
    assert rows.label is not None
    return weighted_sums((np.atleast_2d(rows.label.T) == rows.targets).all(axis=0), rows.weight)


#: The share of rows that are predicted right: with several targets, in all of them.
ACCURACY = Metric("accuracy", _count_right, weighted_mean, maximise=True, reads="label")


def count_in_top_two(rows: Scored) -> Array:
    """As in scikit-learn, the later class wins a tie."""
    own = np.take_along_axis(rows.margin, rows.targets, axis=0)
    later = np.arange(len(rows.margin))[:, None] > rows.y
    ahead = (rows.margin > own) | ((rows.margin == own) & later)
    return weighted_sums(ahead.sum(axis=0) < 2, rows.weight)


@dataclass(frozen=True)
class Confusion:
    """The weight of the rows of each class, by the class that is predicted for them."""

    n_classes: int

    def __call__(self, rows: Scored) -> Array:
        n = self.n_classes
        return np.bincount(rows.y * n + rows.label, rows.weight, n * n).reshape(n, n)


@dataclass(frozen=True)
class ClassWeights:
    n_classes: int

    def __call__(self, rows: Scored) -> Array:
        return np.bincount(rows.y, rows.weight, self.n_classes)
