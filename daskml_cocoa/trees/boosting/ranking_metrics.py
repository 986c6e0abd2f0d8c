"""NDCG, mean average precision and precision, as XGBoost defines them: means over queries."""

from dataclasses import replace
from functools import partial

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array

from .metric_functions import Block, Function, function_metric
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
    options = kind, int(top or _DEFAULT_TOP), float(not given.endswith("-"))
    return Metric(given, partial(_by_query, exponential_gain, options), weighted_mean, True)


def query_function_metric(function: Function) -> Metric:
    """As in XGBoost, the mean over queries of `function(y_true, y_score)`, on the client."""
    metric = function_metric(function, classifies=False)
    return replace(metric, finish=partial(_on_each_query, function))


def _on_each_query(function: Function, blocks: list[Block]) -> float:
    y, score, weight = map(np.concatenate, zip(*blocks, strict=True))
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
        for rank in range(shown):
            own = gain[first + order[rank]]
            dcg, hits = dcg + own * discount[rank], hits + (own > 0)
            precisions += (own > 0) * hits / (rank + 1)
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
