"""Filters, which withhold the part of a push that is not worth sending.

A filter is any callable that takes a `Push` and returns the values to send instead, with zeros
for the keys that it withholds. Each worker has its own copy, so a filter may keep state.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from daskml_cocoa._typing import Array

from .store import Store, as_rows, match, nonzero_rows


@dataclass(frozen=True)
class Push:
    """What a filter is shown.

    Attributes
    ----------
    keys : ndarray of shape (n,)
        In increasing order.
    values : ndarray of shape (n,) or (n, columns)
        What the worker pushed, as the filters before this one left it.
    pulled : ndarray of shape (n,) or (n, width)
        What this worker last pulled under those keys; zero for a key that it never pulled.
    rank, n_workers : int
        Which worker this is, out of how many.
    step : int
        How many pushes the worker has made in this run.

    Examples
    --------
    >>> def only_gains(push):
    ...     return push.values.clip(min=0)
    >>> only_gains(Push(np.arange(2), np.array([-1.0, 2.0]), np.zeros(2), 0, 1, 0))
    array([0., 2.])
    """

    keys: Array
    values: Array
    pulled: Array
    rank: int
    n_workers: int
    step: int


Filter: TypeAlias = Callable[[Push], Array]


def _keep(values: Array, mask: Array) -> Array:
    kept = np.zeros_like(values)
    positions = np.flatnonzero(mask)
    kept[positions] = values[positions]
    return kept


class KKTFilter:
    """Withhold the gradient of a zero weight that an L1 penalty will keep at zero.

    A worker takes `n_workers` times its own gradient as an estimate of the whole. If no worker's
    estimate is above the penalty, neither is the whole, and nothing is lost. If only some are, the
    server sees part of the sum: list the keys for which that matters in `always`.

    Parameters
    ----------
    penalty : float
        The weight of the L1 term, on the scale of the gradient summed over workers. The gradient
        is the first column pushed, and the weight the first column pulled.
    always : array-like of int, default=()
        Keys that are never withheld.

    Examples
    --------
    >>> gradient, weights = np.array([0.1, 0.1, 0.9]), np.array([0.0, 3.0, 0.0])
    >>> KKTFilter(penalty=1.0)(Push(np.arange(3), gradient, weights, 0, 2, 0))
    array([0. , 0.1, 0.9])
    """

    def __init__(self, penalty: float, always: ArrayLike = ()) -> None:
        if not penalty >= 0:
            raise ValueError(f"penalty must be zero or more, not {penalty!r}.")
        self.penalty = penalty
        self.always = np.unique(np.asarray(always, np.int64))

    def __call__(self, push: Push) -> Array:
        needed = np.abs(as_rows(push.values)[:, 0]) > self.penalty / push.n_workers
        needed |= as_rows(push.pulled)[:, 0] != 0
        needed[match(push.keys, self.always)[0]] = True
        return _keep(push.values, needed)


class ThresholdFilter:
    """Hold small updates back until they add up to something.

    What is withheld from a key is added to that key's next push, so the table is never further
    than `threshold` a worker from where it would be. That suits updates that the server adds.

    Parameters
    ----------
    threshold : float
        A key is sent once any of its columns reaches this magnitude.

    Examples
    --------
    >>> small = Push(np.array([7]), np.array([0.75]), np.zeros(1), 0, 1, 0)
    >>> threshold = ThresholdFilter(1.0)
    >>> threshold(small), threshold(small)
    (array([0.]), array([1.5]))
    """

    def __init__(self, threshold: float) -> None:
        if not threshold >= 0:
            raise ValueError(f"threshold must be zero or more, not {threshold!r}.")
        self.threshold = threshold
        self._owed: Store | None = None

    def __call__(self, push: Push) -> Array:
        rows = as_rows(push.values)
        if self._owed is None:
            self._owed = Store(rows.shape[1])
        due = rows + self._owed.read(push.keys)
        sent = _keep(due, nonzero_rows(~(np.abs(due) < self.threshold)))
        self._owed.write(push.keys, due - sent)
        return sent.reshape(push.values.shape)
