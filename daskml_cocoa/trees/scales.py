"""Telling validation rows that missed a scaler, as in a `Pipeline`, from rows that have drifted.

A column has missed one in either of two cases. Its training values are small enough to be a
scaler's output, and the validation values are far outside them or far smaller. Or its training
values are exactly what a scaler gives, and do not drift themselves, and the validation values have
another distribution.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset

from . import survey

_MOST_COLUMNS, _LEAST_VALUES = 16, 10  # enough for a majority, and for a median
_SCALED = 10  # a scaler leaves most of a column's values smaller than this
_FAR = 0.5  # of the training range, beyond which a sample of the same rows hardly ever lies
_FAR_SMALLER = 0.1
_UNLIKE = 0.35  # a Kolmogorov–Smirnov distance, as from a shift of one standard deviation
_CHANCE = 2.0  # such a distance, times the root of the sample size, in one case of a thousand


@dataclass
class Scales:
    """Of the training data's numeric columns."""

    data: Dataset
    missing: float
    threads: int | None

    def differ(self, validation: Dataset, expect_drift: bool) -> bool:
        """Whether half of the columns have missed a scaler, or with drift, whether all are far."""
        if self.data.sparse or validation.sparse:  # whose scalers leave most entries at zero
            return False
        pairs = {
            column: (seen, new)
            for column, seen, new in zip(
                self._columns, self._training, self._sample(validation), strict=True
            )
            if min(len(seen), len(new)) >= _LEAST_VALUES and len(np.unique(seen)) > 2
        }
        far = {column for column, pair in pairs.items() if _is_far(*pair)}
        if expect_drift or not pairs:
            return len(far) == len(pairs) > 0
        unlike = [column for column in pairs.keys() - far if _is_unlike(*pairs[column])]
        needed = len(pairs) / 2 - len(far)
        return needed <= 0 or (len(unlike) >= needed and self._count_scaled(unlike) >= needed)

    @cached_property
    def _columns(self) -> Array:
        schema = self.data.schema
        columns = np.setdiff1d(
            range(schema.n_features), [*schema.categories, *(schema.times or ())]
        )
        return columns[:: len(columns) // _MOST_COLUMNS + 1]

    @cached_property
    def _training(self) -> list[Array]:
        return self._sample(self.data)

    def _sample(self, data: Dataset) -> list[Array]:
        rows = survey.sample(data, self._columns, self.missing, self.threads)
        return [own[np.isfinite(own)].astype(np.float64) for own in rows.T]

    def _count_scaled(self, columns: list[int]) -> int:
        """How many are standardised, or have been divided by their largest size."""
        mean, square, peak = survey.moments(self.data, np.array(columns), self.threads)
        standardised = (abs(mean) < 1e-5) & (abs(square - 1) < 0.1)  # by either kind of variance
        return int((standardised | (abs(peak - 1) < 1e-6)).sum())


def _is_far(seen: Array, new: Array) -> bool:
    size, low, high = np.median(abs(seen)), seen.min(), seen.max()
    if size >= _SCALED:
        return False
    beyond, far = np.maximum(low - new, new - high), _FAR * (high - low)
    if np.median(beyond) > far:
        continues_a_trend = beyond.min() < far and _drift(seen) > _UNLIKE
        return not continues_a_trend
    return bool(np.ptp(new) > 0 and np.mean(abs(new) < _FAR_SMALLER * size) > 0.75)


def _is_unlike(seen: Array, new: Array) -> bool:
    distance, chance = _distance(seen, new), _CHANCE * np.sqrt(1 / len(seen) + 1 / len(new))
    return distance > max(_UNLIKE, chance) and distance > 2 * _drift(seen)


def _drift(seen: Array) -> float:
    return _distance(*np.array_split(seen, 2))


def _distance(one: Array, other: Array) -> float:
    """The Kolmogorov–Smirnov distance between two samples."""
    points = np.concatenate([one, other])
    below = [np.sort(each).searchsorted(points, "right") / len(each) for each in (one, other)]
    return float(abs(below[0] - below[1]).max())
