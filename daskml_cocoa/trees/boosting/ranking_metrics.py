"""NDCG, mean average precision and precision, as XGBoost defines them: means over queries.

Rows with tied scores count as the mean over all their orders (McSherry and Najork, 2008), so the
order in which a query's rows are stored cannot flatter a model.
"""

import sys
from functools import partial

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array
from daskml_cocoa.trees.losses import Objective

from .metric_functions import Function, function_metric
from .metrics import Metric, Scored, parse_metric, weighted_mean
from .ranking import check_relevance, descending, discounts, gains, ideal_dcg, query_starts

RANKING_METRICS = ["ndcg", "ndcg@<k>", "map", "map@<k>", "pre@<k>"]
_NDCG, _MAP, _PRECISION = range(3)
_DEFAULT_TOP = 32  # as in XGBoost 3


def ranking_metric(given: str, exponential_gain: bool) -> Metric:
    """A query with no relevant row scores 1, or 0 if the name ends in a minus sign."""
    name, top = parse_metric(given.removesuffix("-"), RANKING_METRICS)
    if top is not None and not (top >= 1 and top.is_integer()):
        raise ValueError(f"eval_metric={given!r} needs a whole number from 1 up after its '@'.")
    kind = {"ndcg": _NDCG, "map": _MAP, "pre": _PRECISION}[name]
    options = kind, min(int(top or _DEFAULT_TOP), sys.maxsize), float(not given.endswith("-"))
    return Metric(given, partial(_by_query, exponential_gain, options), weighted_mean, True)


def query_function_metric(function: Function, loss: Objective) -> Metric:
    """As in XGBoost, the mean over queries of `function(y_true, y_score)`, on the client."""
    return function_metric(function, loss, classifies=False, judge=_on_each_query)


def _on_each_query(function: Function, y: Array, score: Array, weight: Array) -> float:
    starts = query_starts(y)
    spans = map(slice, starts[:-1], starts[1:])
    found = [function(y[own, 0], score[own]) if len(y[own]) > 1 else 1.0 for own in spans]
    return weighted_mean(_weighted_sums(np.array(found, float), starts, weight))


def _by_query(exponential_gain: bool, options: tuple[int, int, float], rows: Scored) -> Array:
    starts, relevance = query_starts(rows.y), rows.y[:, 0]
    if options[0] == _NDCG and len(relevance):
        check_relevance((relevance.min(), relevance.max()), exponential_gain)
    gain = gains(relevance, exponential_gain and options[0] == _NDCG)
    return _weighted_sums(_score(starts, gain, rows.margin[0], *options), starts, rows.weight)


def _weighted_sums(values: Array, starts: Array, weight: Array) -> Array:
    """Of the queries' values and of ones. A query's weight is the mean of its rows'."""
    weight = np.add.reduceat(weight, starts[:-1]) / np.diff(starts)
    return np.array([(values * weight).sum(), weight.sum()])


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
