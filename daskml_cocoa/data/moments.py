"""Weighted means and variances that are computed per block and then merged."""

from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array


class WeightedMoments(NamedTuple):
    weight: float
    mean: Array
    squares: Array  # summed about the mean, so that values far from zero lose no digits

    def merge(self, other: "WeightedMoments") -> "WeightedMoments":
        weight, step = self.weight + other.weight, other.mean - self.mean
        share = other.weight / (weight or 1)
        squares = self.squares + other.squares + self.weight * share * step**2
        return WeightedMoments(weight, self.mean + share * step, squares)

    def deviations(self) -> Array:
        return np.sqrt(self.squares / self.weight)
