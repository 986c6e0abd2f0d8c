"""LambdaMART (Burges, 2010), with XGBoost's choice of pairs and its two normalisations.

A ranker's targets have two columns: a row's relevance, and the number of its query's first row.
Every block holds whole queries.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from daskml_cocoa._jit import REORDER, kernel
from daskml_cocoa._typing import Array
from daskml_cocoa.trees.losses import Objective, exp

_HIGHEST_GRADE = 31  # XGBoost's limit: higher values are scores rather than grades
_RUN = 128


@dataclass(frozen=True)
class LambdaRankObjective(Objective):
    """A logistic loss on each pair of a query's rows that has one among the `top` by score.

    Attributes
    ----------
    by_ndcg : bool
        Weigh a pair by how much swapping it would change NDCG. Otherwise all pairs count alike.
    exponential_gain : bool
        Whether NDCG's gain is 2^relevance − 1, or the relevance itself.
    by_gap : bool
        Divide a pair's weight by the gap between its scores.
    per_query : bool
        Shrink the gradients of a query from their total t to log₂(1 + t).
    """

    metric = "ndcg"
    by_queries = True
    constant_hessian = False
    top: int = 32
    by_ndcg: bool = True
    exponential_gain: bool = True
    by_gap: bool = True
    per_query: bool = True

    def derivatives(self, y: Array, margin: Array, out: Array) -> Iterator[None]:
        gain = gains(y[:, 0], self.exponential_gain and self.by_ndcg)
        options = self.top, self.by_ndcg, self.by_gap, self.per_query
        _lambdas(query_starts(y), gain, margin[0], *options, out)
        yield


def with_queries(relevance: Array, qid: Array, first_row: int) -> Array:
    """A ranker's targets, for whole queries that begin at `first_row`."""
    begins = np.append(True, qid[1:] != qid[:-1])
    rows = np.arange(first_row, first_row + len(qid))
    return np.column_stack([relevance, np.maximum.accumulate(rows * begins)])


def check_relevance(extremes: tuple[float, float], exponential_gain: bool) -> None:
    """Refuse the lowest and highest relevance if NDCG is not defined for them."""
    least, most = extremes
    if least < 0 or (exponential_gain and most > _HIGHEST_GRADE):
        raise ValueError(
            f"NDCG needs y from 0 to {_HIGHEST_GRADE}, or from 0 up with ndcg_exp_gain=False, but "
            f"y runs from {least} to {most}. Change y or ndcg_exp_gain."
        )


def query_starts(y: Array) -> Array:
    """Where each query begins among these rows, and where the last one ends."""
    begins = np.ones(len(y) + 1, np.bool_)
    np.not_equal(y[1:, 1], y[:-1, 1], out=begins[1:-1])
    return np.flatnonzero(begins)


def gains(relevance: Array, exponential: bool) -> Array:
    gain = relevance.copy()  # contiguous, which is far faster
    return np.exp2(gain, out=gain) - 1 if exponential else gain


@kernel
def discounts(starts: Array) -> Array:
    """DCG's weight for each rank that these queries have."""
    longest = 0
    for query in range(len(starts) - 1):
        longest = max(longest, starts[query + 1] - starts[query])
    weights = np.empty(longest)
    for rank in range(longest):
        weights[rank] = 1 / np.log2(rank + 2.0)
    return weights


@kernel
def descending(values: Array, room: Array) -> Array:
    """The positions of the values from the highest, in one of the two rows of `room`.

    Ties keep their order. Short runs are sorted by counting the values ahead of each, which
    vectorises, and are then merged.
    """
    n, width, source = len(values), _RUN, 0
    for i in range(n):
        room[0, i] = i  # with NaN, the counts would leave some places unset
    for first in range(0, n, _RUN):
        start, end = np.uint64(first), np.uint64(min(first + _RUN, n))
        for row in range(start, end):
            ahead, value = first, values[row]
            for other in range(start, end):
                ahead += (values[other] > value) | ((values[other] == value) & (other < row))
            room[0, ahead] = row
    while width < n:
        for first in range(0, n, 2 * width):
            middle, stop = min(first + width, n), min(first + 2 * width, n)
            i, j = first, middle
            for place in range(first, stop):
                low, high = room[source, min(i, middle - 1)], room[source, min(j, stop - 1)]
                overtakes = (i == middle) | ((j < stop) & (values[high] > values[low]))
                room[1 - source, place] = high if overtakes else low
                i, j = i + 1 - overtakes, j + overtakes
        width, source = 2 * width, 1 - source
    return room[source]


@kernel
def ideal_dcg(gain: Array, discount: Array, top: int) -> float:
    """The DCG of the best order. It takes a pass for each distinct gain, and there are few."""
    total, rank, ceiling, top = 0.0, 0, np.inf, min(top, len(gain))
    while rank < top:
        best, count = 0.0, 0
        for each in gain:
            best = max(best, each if each < ceiling else 0.0)
        if best == 0:
            break
        for each in gain:
            count += each == best
        for place in range(rank, min(rank + count, top)):
            total += best * discount[place]
        rank, ceiling = rank + count, best
    return total


@kernel
def _lambdas(
    starts: Array,
    gain: Array,
    score: Array,
    top: int,
    by_ndcg: bool,
    by_gap: bool,
    per_query: bool,
    out: Array,
) -> None:
    discount = discounts(starts)
    room, ranked = np.empty((2, len(discount)), np.uint32), np.empty((5, len(discount)))
    for query in range(len(starts) - 1):
        first, stop = starts[query], starts[query + 1]
        n = stop - first
        order = descending(score[first:stop], room)
        highest, lowest = score[first + order[0]], score[first + order[n - 1]]
        for rank in range(n):
            row = first + order[rank]
            ranked[0, rank], ranked[1, rank] = gain[row], score[row]
            ranked[2, rank] = exp(score[row] - highest)
            ranked[3, rank] = ranked[4, rank] = 0.0
        total = _add_pairs(ranked, n, top, discount, by_ndcg, by_gap and highest != lowest)
        scale = 1.0
        if by_ndcg:
            ideal = ideal_dcg(gain[first:stop], discount, top)
            scale = 1 / ideal if ideal > 0 else 0.0
        if per_query and total * scale > 0:
            scale = np.log1p(2 * total * scale) / (np.log(2.0) * 2 * total)
        for rank in range(n):
            out[first + order[rank], 0] = scale * ranked[3, rank]
            out[first + order[rank], 1] = scale * ranked[4, rank]


@kernel(fastmath=REORDER)
def _add_pairs(
    ranked: Array, n: int, top: int, discount: Array, by_ndcg: bool, by_gap: bool
) -> float:
    """Add up one query's pairs, and return the sum of their gradients' sizes.

    `ranked` has its rows from the highest score: their gains, scores, the scores' exponentials, and
    room for gradients and Hessians. With those exponentials, a pair's sigmoid is one division.
    """
    total = 0.0
    for i in range(min(top, n)):
        gain, score, odds, weight = ranked[0, i], ranked[1, i], ranked[2, i], discount[i]
        grad = hess = 0.0
        for j in range(np.uint64(i + 1), np.uint64(n)):
            ahead = gain - ranked[0, j]
            size = abs(ahead) * (weight - discount[j]) if by_ndcg else np.float64(ahead != 0)
            gap = score - ranked[1, j] + 0.01 if by_gap else 1.0
            both = 1 / ((odds + ranked[2, j]) * gap)
            stays, swaps = odds * both, ranked[2, j] * both  # each a probability over the gap
            slope = size * (-swaps if ahead > 0 else stays)
            curvature = 2 * size * stays * swaps * gap
            grad, hess, total = grad + slope, hess + curvature, total + abs(slope)
            ranked[3, j] -= slope
            ranked[4, j] += curvature
        ranked[3, i] += grad
        ranked[4, i] += hess
    return total
