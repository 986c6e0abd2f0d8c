"""LambdaMART (Burges, 2010), with XGBoost's choice of pairs and its two normalisations.

A ranker's targets have two columns: a row's relevance, and the number of its query's first row.
Every block holds whole queries.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from daskml_cocoa._jit import REORDER, kernel
from daskml_cocoa._typing import Array
from daskml_cocoa.metrics.queries import descending, discounts, gains, ideal_dcg, query_starts
from daskml_cocoa.trees.losses import Objective, exp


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
