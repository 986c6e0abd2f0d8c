"""The means of some columns and their products, in a form that blocks can merge."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.linear.kernels.lines import stored_counts
from daskml_cocoa.linear.kernels.outer_products import outer_products


class Moments(NamedTuple):
    """Of the columns of [X, y]. The scatter is about the mean, which saves its digits."""

    weight: float
    mean: Array
    scatter: Array

    @classmethod
    def of(cls, X: Matrix, y: Array, weights: Array, dtype: DTypeLike) -> "Moments":
        used = np.flatnonzero(weights)
        if not len(used):
            width = X.shape[1] + len(y)
            return cls(0.0, np.zeros(width), np.zeros((width, width)))
        # Medians of a few rows are near enough to the means, and exact for a constant column.
        sample = used[:: -(-len(used) // 65)]
        some, middle = X[sample].toarray() if sp.issparse(X) else X[sample], len(sample) // 2
        x_origin = np.sort(some, axis=0)[middle] * (stored_counts(X) == X.shape[0])
        y_origin = np.sort(y[:, sample], axis=1)[:, middle]
        extra = np.vstack([y - y_origin[:, None], np.ones(len(weights))])
        unit = weights.max()
        sums = unit * outer_products(X, x_origin, extra, np.sqrt(weights / unit)[None], dtype)
        weight, offset = sums[-1, -1], sums[-1, :-1] / sums[-1, -1]
        scatter = sums[:-1, :-1] - weight * np.outer(offset, offset)
        # Of a constant column that was not shifted, only rounding is left.
        flat = np.diagonal(scatter) <= 16 * np.finfo(dtype).eps * np.diagonal(sums)[:-1]
        scatter[flat] = scatter[:, flat] = 0
        return cls(weight, np.concatenate([x_origin, y_origin]) + offset, scatter)

    @classmethod
    def pooled(cls, scatter: Array, groups: list[tuple[float, Array]]) -> "Moments":
        """From the sum of some groups' scatters, and each one's weight and mean."""
        weights, means = map(
            np.array, zip(*([g for g in groups if g[0]] or groups[:1]), strict=True)
        )
        steps = means - means[0]
        steps[np.abs(steps) <= 4e-16 * np.abs(means[0])] = 0
        shift = weights @ steps / (weights.sum() or 1)
        scaled = np.sqrt(weights)[:, None] * (steps - shift)
        between = scaled.T @ scaled if len(weights) > 1 else 0.0
        return cls(weights.sum(), means[0] + shift, scatter + between)

    def merge(self, other: "Moments") -> "Moments":
        return Moments.pooled(self.scatter + other.scatter, [self[:2], other[:2]])

    def about_origin(self) -> "Moments":
        """For a model without an intercept."""
        scatter = self.scatter + self.weight * np.outer(self.mean, self.mean)
        return Moments(self.weight, np.zeros_like(self.mean), scatter)
