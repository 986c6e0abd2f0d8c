"""Passes over a table that leave only its encoding on the client."""

import math
import operator
import uuid
from collections.abc import Callable
from functools import partial

import dask
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef

from daskml_cocoa._typing import Data, Lazy, Shaped, Sparse
from daskml_cocoa.data._dask import shuffles
from daskml_cocoa.data.convert import columns_of, is_frame
from daskml_cocoa.data.lazy.rowwise import bands_of
from daskml_cocoa.runtime.cluster.session import Session

from . import summary
from .encoding import Encoding
from .learning import Rules, laid_out

_LEAST_GROUP = 8  # partitions whose summaries one task merges


def survey(X: Data, rules: Rules) -> Encoding:
    """Summarise each partition of X where it lies, merge the summaries, and apply the rules."""
    encoding = _learn_columns(X, rules)
    return _narrow_interactions(X, rules, encoding) if encoding.interactions else encoding


def _learn_columns(X: Data, rules: Rules) -> Encoding:
    summarise = partial(
        summary.summarise, rules.schema, rules.text, rules.n_text_features, rules.splines
    )
    if not dask.is_dask_collection(X):
        return rules.learn(summarise([X]))
    graph = _Graph(X)
    groups = graph.merged_groups(summarise, summary.merge)
    total = groups[0]
    if len(groups) > 1:
        # A column of identifiers has more levels than one worker could count. So each bucket
        # counts some of the levels over all rows, and passes on only those that may be kept.
        add, n_buckets = graph.add, len(groups)
        dealt = [add(summary.split_levels, n_buckets, group) for group in groups]
        buckets = [
            add(summary.merge, *(add(operator.getitem, each, bucket) for each in dealt))
            for bucket in range(n_buckets)
        ]
        total = add(summary.join_levels, *(add(rules.prune, bucket) for bucket in buckets))
    return graph.compute(rules.learn, total)


def _narrow_interactions(X: Shaped, rules: Rules, encoding: Encoding) -> Encoding:
    """Which products the rows have is known only once their factors are, so this reads those."""
    used = sorted({at for each in encoding.interactions for at in each.columns})
    X = X.iloc[:, used] if is_frame(X) else X[:, used]
    gather, narrow = partial(_evidence, rules, encoding, used), partial(_narrowed, rules, encoding)
    if not dask.is_dask_collection(X):
        return narrow(gather([X]))
    graph = _Graph(X)
    return graph.compute(narrow, graph.add(_summed, *graph.merged_groups(gather, _summed)))


def _evidence(
    rules: Rules, encoding: Encoding, used: list[int], band: list[Shaped]
) -> dict[int, Sparse]:
    """By interaction. The band has the columns in `used`."""
    if not band[0].shape[0]:
        return {}
    entries = {
        at: encoding.columns[at].entries(column, rules.schema.label(at))
        for at, column in zip(used, columns_of(band), strict=True)
    }
    return {
        index: each.evidence(entries[each.columns[0]], entries[each.columns[1]], bool(rules.drop))
        for index, each in enumerate(encoding.interactions)
        if each.width
    }


def _summed(*parts: dict[int, Sparse]) -> dict[int, Sparse]:
    indexes = {index for part in parts for index in part}
    return {index: sum(part[index] for part in parts if part) for index in indexes}


def _narrowed(rules: Rules, encoding: Encoding, evidence: dict[int, Sparse]) -> Encoding:
    interactions = tuple(
        each.narrowed(evidence[index], bool(rules.drop)) if each.width else each
        for index, each in enumerate(encoding.interactions)
    )
    return laid_out(encoding.columns, interactions, encoding.dtype)


class _Graph:
    """Tasks that start from the bands of a lazy table, and end in an encoding."""

    def __init__(self, X: Lazy) -> None:
        self._name, self._bands = f"survey-{uuid.uuid4().hex}", bands_of(X, prune=True)
        self._tasks: dict[tuple[str, int], Task] = {}

    def add(self, function: Callable[..., object], *args: object) -> TaskRef:
        key = (self._name, len(self._tasks))
        self._tasks[key] = Task(key, _passing_refusals, function, *args)
        return TaskRef(key)

    def merged_groups(
        self, of_band: Callable[..., object], merge: Callable[..., object]
    ) -> list[TaskRef]:
        parts = [self.add(of_band, List(*(TaskRef(c.key) for c in band))) for band in self._bands]
        size = max(_LEAST_GROUP, math.isqrt(len(parts)))  # so that pairs of groups are few
        return [self.add(merge, *parts[i : i + size]) for i in range(0, len(parts), size)]

    def compute(self, learn: Callable[..., Encoding], total: TaskRef) -> Encoding:
        result = self.add(learn, total)
        graph = HighLevelGraph.from_collections(self._name, self._tasks, [self._bands[0][0]])
        with Session(limit_blas=False) as session:
            learned = session.compute(shuffles.repeatable(graph), result.key)
        if isinstance(learned, Exception):
            raise learned
        return learned


def _passing_refusals(function: Callable[..., object], *args: object) -> object:
    """Hand a refusal on as a value, so that the client raises it and no task fails."""
    for arg in args:
        if isinstance(arg, Exception):
            return arg
    try:
        return function(*args)
    except (TypeError, ValueError) as refusal:
        return refusal.with_traceback(None)
