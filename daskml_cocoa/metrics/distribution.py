"""A mergeable summary of weighted values, whose accuracy does not depend on how they are spread."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from daskml_cocoa._typing import Array

#: Thinning moves the weight on either side of any value by at most half this share of itself. So a
#: share of the whole moves by at most 1.3e-5, and the 10,000 rows at each end stay where they are.
FINE = 1e-4
#: For pictures, and for summaries that are made in every round of a fit.
COARSE = 1e-3
_NEGLIGIBLE = 1e-12  # of the total weight; cumulative sums have no more digits than that


@dataclass(frozen=True)
class Distribution:
    """Distinct values in rising order, with the weight at each.

    It is exact until it is long. Then it keeps one value for each `step` in the log-odds of the
    cumulative weight, and shares out the weight between two such values equally. A value that many
    rows share is therefore always kept, and the length grows with the logarithm of the rows.

    Attributes
    ----------
    values : ndarray of shape (n_values,)
    totals : ndarray of shape (1 + n_amounts, n_values)
        The weights, and then any amounts that go wherever their rows' weights do.
    """

    values: Array
    totals: Array
    step: float

    @classmethod
    def of(cls, values: Array, weight: Array, *amounts: Array, step: float = FINE) -> Self:
        if not weight.all():
            values, weight, *rest = (each[weight > 0] for each in (values, weight, *amounts))
            amounts = tuple(rest)
        if not amounts and (weight == weight[:1]).all():  # sorting is far quicker than argsort
            return cls._of_sorted(np.sort(values), weight[None], step)
        order = values.argsort()
        totals = np.array([each[order] for each in (weight, *amounts)])
        return cls._of_sorted(values[order], totals, step)

    def __add__(self, other: Self) -> Self:
        values = np.concatenate([self.values, other.values])
        order = values.argsort(kind="stable")  # which merges two sorted runs in linear time
        totals = np.hstack([self.totals, other.totals]).take(order, axis=1)
        return self._of_sorted(values[order], totals, self.step)

    @classmethod
    def _of_sorted(cls, values: Array, totals: Array, step: float) -> Self:
        if not (differs := values[1:] != values[:-1]).all():
            starts = np.flatnonzero(np.append(True, differs))
            values, totals = values[starts], np.add.reduceat(totals, starts, axis=1)
        if len(values) * step > 10:  # a shorter one would lose few of its values
            values, totals = _thinned(values, totals, step)
        return cls(values, totals, step)

    @property
    def weights(self) -> Array:
        return self.totals[0]

    def quantile(self, share: float) -> float:
        """The lowest value with this share of the weight at or below it."""
        below = self.weights.cumsum()
        return float(self.values[below.searchsorted(share * below[-1])])

    def median(self) -> float:
        """As in NumPy, the mean of two values that halve the weight between them."""
        return (self.quantile(0.5 - _NEGLIGIBLE) + self.quantile(0.5 + _NEGLIGIBLE)) / 2


def _thinned(values: Array, totals: Array, step: float) -> tuple[Array, Array]:
    below = totals[0].cumsum()
    least = _NEGLIGIBLE * below[-1]
    cells = np.floor(np.log((below + least) / (below[-1] - below + least)) / step)
    kept = np.append(True, cells[1:] != cells[:-1])
    kept[-1] = True
    places = np.flatnonzero(kept)
    own = totals.take(places, axis=1)
    passed_on = (np.add.reduceat(totals, places, axis=1) - own) / 2
    own += passed_on
    own[:, 1:] += passed_on[:, :-1]
    return values[places], own
