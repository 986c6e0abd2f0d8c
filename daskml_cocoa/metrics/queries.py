"""NDCG, mean average precision and precision, as XGBoost defines them: means over queries.

Rows with tied scores count as the mean over all their orders (McSherry and Najork, 2008), so the
order in which a query's rows are stored cannot flatter a model. The targets have two columns: a
row's relevance, and the number of its query's first row.
"""

import sys
from functools import partial

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array

from .metric import Metric, Scored, weighted_mean, weighted_sums
from .xgboost_names import parse_metric

RANKING_METRICS = ["ndcg", "ndcg@<k>", "map", "map@<k>", "pre@<k>"]
_NDCG, _MAP, _PRECISION = range(3)
_DEFAULT_TOP = 32  # as in XGBoost 3
_HIGHEST_GRADE = 31  # XGBoost's limit: higher values are scores rather than grades
_RUN = 128


def ranking_metric(given: str, exponential_gain: bool) -> Metric:
    """A query with no relevant row scores 1, or 0 if the name ends in a minus sign."""
    name, top = parse_metric(given.removesuffix("-"), RANKING_METRICS)
    if top is not None and not (top >= 1 and top.is_integer()):
        raise ValueError(f"eval_metric={given!r} needs a whole number from 1 up after its '@'.")
    kind = {"ndcg": _NDCG, "map": _MAP, "pre": _PRECISION}[name]
    options = kind, min(int(top or _DEFAULT_TOP), sys.maxsize), float(not given.endswith("-"))
    summarise = partial(_by_query, exponential_gain, options)
    return Metric(given, summarise, weighted_mean, maximise=True, reads="margin")


def _by_query(exponential_gain: bool, options: tuple[int, int, float], rows: Scored) -> Array:
    starts, relevance = query_starts(rows.y), rows.y[:, 0]
    if options[0] == _NDCG and len(relevance):
        check_relevance((relevance.min(), relevance.max()), exponential_gain)
    gain = gains(relevance, exponential_gain and options[0] == _NDCG)
    return query_sums(_score(starts, gain, rows.margin[0], *options), starts, rows.weight)


def query_sums(values: Array, starts: Array, weight: Array) -> Array:
    """The `weighted_sums` of the queries' values. A query's weight is the mean of its rows'."""
    return weighted_sums(values, np.add.reduceat(weight, starts[:-1]) / np.diff(starts))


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
def _score(starts: Array, gain: Array, score: Array, kind: int, top: int, if_none: float) -> Array:
    discount = discounts(starts)
    room, found = np.empty((2, len(discount)), np.uint32), np.empty(len(starts) - 1)
    for query in range(len(found)):
        first, stop = starts[query], starts[query + 1]
        order = descending(score[first:stop], room)
        shown = min(top, stop - first)
        dcg = hits = precisions = n_relevant = 0.0
        rank = 0
        while rank < shown:
            tied, total, relevant = _tie(gain[first:stop], score[first:stop], order, rank)
            before, share = hits, relevant / tied
            others = (relevant - 1) / max(tied - 1, 1)  # their share, given that one is relevant
            for place in range(rank, min(rank + tied, shown)):
                dcg, hits = dcg + total / tied * discount[place], hits + share
                precisions += share * (before + (place - rank) * others + 1) / (place + 1)
            rank += tied
        for row in range(first, stop):
            n_relevant += gain[row] > 0
        if kind == _PRECISION:
            found[query] = hits / shown
        elif not n_relevant:
            found[query] = if_none
        elif kind == _MAP:
            found[query] = precisions / min(n_relevant, top)
        else:
            found[query] = dcg / ideal_dcg(gain[first:stop], discount, top)
    return found


@kernel(inline="always")
def _tie(gain: Array, score: Array, order: Array, rank: int) -> tuple[int, float, float]:
    """How many rows from this rank on have its score, their gain, and how many are relevant."""
    end, total, relevant = rank, 0.0, 0.0
    while end == rank or (end < len(score) and score[order[end]] == score[order[rank]]):
        total, relevant = total + gain[order[end]], relevant + (gain[order[end]] > 0)
        end += 1
    return end - rank, total, relevant
