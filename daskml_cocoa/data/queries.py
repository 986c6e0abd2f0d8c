"""Queries: runs of rows that share a `qid`, and must share a block."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from daskml_cocoa._typing import Array

from .convert import factorize
from .describe import ValueSummary


def find_starts(chunks: Sequence[ValueSummary]) -> Array:
    """Each query's first row, and then the number of rows, from the runs in each chunk of `qid`."""
    runs = [(chunk.labels, chunk.counts) for chunk in chunks if chunk.shape[0]]
    ids, sizes = map(np.concatenate, zip(*runs, strict=True))
    codes, _ = factorize(ids)
    new = np.flatnonzero(np.diff(codes, prepend=-1))  # a chunk may end within a query
    starts = np.append(0, sizes.cumsum())
    _, first = np.unique(codes[new], return_index=True)
    if len(first) < len(new):
        run = new[np.setdiff1d(np.arange(len(new)), first)[0]]
        raise ValueError(
            f"qid is not grouped: the query {ids[run : run + 1].tolist()[0]!r} comes back at row "
            f"{starts[run]}, after other queries. Sort the rows by qid."
        )
    return np.append(starts[new], starts[-1])


def whole_queries(spans: list[range], starts: Array) -> list[range]:
    """The spans, with each end moved on to the end of its query."""
    ends = np.unique(starts[starts.searchsorted([0, *(span.stop for span in spans)])])
    return [range(*pair) for pair in pairwise(ends.tolist())]


def weights_of_rows(weights: Array, starts: Array) -> Array:
    """From a weight for each query. As in XGBoost, those are scaled to a mean of one."""
    return np.repeat(weights / (np.abs(weights).mean() or 1), np.diff(starts))
