"""The curves of a report, each short enough to draw and to keep."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array

from .distribution import COARSE, Distribution
from .metric import Scored
from .ranks import RankTable

_POINTS = 500  # along each axis, which is about one for each pixel
_GROUPS = 10  # deciles, as is usual in tables of lift


class RocCurve(NamedTuple):
    """If the class is predicted from each threshold of the score up. The first is infinite."""

    false_positive_rate: Array
    true_positive_rate: Array
    threshold: Array


class PrecisionRecallCurve(NamedTuple):
    """If the class is predicted from each threshold of the score up."""

    recall: Array
    precision: Array
    threshold: Array


class CalibrationCurve(NamedTuple):
    """The means of ten groups of equal weight, from the lowest predictions to the highest.

    With an exposure, the groups have equal exposure, and the means are rates for one unit of it.
    """

    predicted: Array
    observed: Array
    weight: Array


class LiftCurve(NamedTuple):
    """For each top share of the weight or exposure, its observed rate over that of all the rows."""

    share: Array
    lift: Array


@dataclass(frozen=True)
class Curves:
    """Those of one class or target. One that the model or the rows cannot give is None."""

    roc: RocCurve | None = None
    precision_recall: PrecisionRecallCurve | None = None
    calibration: CalibrationCurve | None = None
    lift: LiftCurve | None = None


def of_class(table: RankTable, by_probability: RankTable | None) -> Curves:
    calibration = None
    if by_probability is not None:
        p, negative, positive = (each[::-1] for each in by_probability)
        calibration = _calibration(negative + positive, p * (negative + positive), positive)
    if not table.has_both:
        return Curves(calibration=calibration)
    lift = _lift(table.negative + table.positive, table.positive)
    return Curves(*_by_threshold(table), calibration, lift)


def by_rate(rows: Scored) -> Distribution:
    """A target's predicted rates, with the exposure, predicted total and observed total at each."""
    (y,), (p,), weight = rows.targets, rows.prediction, rows.weight
    rate, exposure = p, weight
    if rows.exposure is not None:
        (own,) = rows.exposure
        # Fewer digits, or the division's rounding would break the ties among equal rates.
        rate, exposure = (p / np.where(own > 0, own, 1)).astype(np.float32), weight * own
    return Distribution.of(rate, exposure, weight * p, weight * y, step=COARSE)


def of_target(rates: Distribution) -> Curves:
    exposure, predicted, observed = rates.totals
    if not len(exposure):
        return Curves()
    is_amount = observed.any() and observed.min() >= 0  # or a ratio of two means says nothing
    lift = _lift(exposure[::-1], observed[::-1]) if is_amount else None
    return Curves(calibration=_calibration(exposure, predicted, observed), lift=lift)


def _by_threshold(table: RankTable) -> tuple[RocCurve, PrecisionRecallCurve]:
    false_alarms, hits = table.negative.cumsum(), table.positive.cumsum()
    rates = np.array([false_alarms / false_alarms[-1], hits / hits[-1]])
    # The points on both sides of each step, so that a corner of the curve is never cut.
    steps = np.diff(np.floor(rates * _POINTS), prepend=-1).any(axis=0)
    kept = np.flatnonzero(steps | np.append(steps[1:], True))
    thresholds, precision = table.scores[kept], hits[kept] / (hits + false_alarms)[kept]
    false_rate, true_rate = np.pad(rates[:, kept], ((0, 0), (1, 0)))
    return (
        RocCurve(false_rate, true_rate, np.append(np.inf, thresholds)),
        PrecisionRecallCurve(rates[1, kept], precision, thresholds),
    )


def _up_to(shares: Array, weight: Array, amount: Array) -> Array:
    """The amount within each first share of the weight. Tied rows are cut in proportion."""
    weights, amounts = (np.append(0, each.cumsum()) for each in (weight, amount))
    return np.interp(shares * weights[-1], weights, amounts)


def _calibration(weight: Array, predicted: Array, observed: Array) -> CalibrationCurve:
    edges, each = np.linspace(0, 1, _GROUPS + 1), np.full(_GROUPS, weight.sum() / _GROUPS)
    means = [np.diff(_up_to(edges, weight, amount)) / each for amount in (predicted, observed)]
    return CalibrationCurve(means[0], means[1], each)


def _lift(weight: Array, observed: Array) -> LiftCurve:
    shares = np.arange(1, 101) / 100
    return LiftCurve(shares, _up_to(shares, weight, observed) / (shares * observed.sum()))
