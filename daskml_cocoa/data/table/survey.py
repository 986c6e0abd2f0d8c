"""One pass over a table that leaves only its encoding on the client."""

import math
import operator
import uuid
from collections.abc import Callable
from functools import partial

import dask
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import List, Task, TaskRef

from daskml_cocoa._typing import Data
from daskml_cocoa.data._dask import shuffles
from daskml_cocoa.data.lazy.rowwise import bands_of
from daskml_cocoa.runtime.cluster.session import Session

from . import summary
from .encoding import Encoding
from .learning import Rules

_LEAST_GROUP = 8  # partitions whose summaries one task merges


def survey(X: Data, rules: Rules) -> Encoding:
    """Summarise each partition of X where it lies, merge the summaries, and apply the rules."""
    summarise = partial(summary.summarise, rules.schema, rules.text, rules.n_text_features)
    if not dask.is_dask_collection(X):
        return rules.learn(summarise([X]))
    name, bands = f"survey-{uuid.uuid4().hex}", bands_of(X, prune=True)
    tasks: dict[tuple[str, int], Task] = {}

    def add(function: Callable[..., object], *args: object) -> TaskRef:
        key = (name, len(tasks))
        tasks[key] = Task(key, _passing_refusals, function, *args)
        return TaskRef(key)

    parts = [add(summarise, List(*(TaskRef(chunk.key) for chunk in band))) for band in bands]
    size = max(_LEAST_GROUP, math.isqrt(len(parts)))  # so that pairs of groups are few
    groups = [add(summary.merge, *parts[i : i + size]) for i in range(0, len(parts), size)]
    total = groups[0]
    if len(groups) > 1:
        # A column of identifiers has more levels than one worker could count. So each bucket
        # counts some of the levels over all rows, and passes on only those that may be kept.
        n_buckets = len(groups)
        dealt = [add(summary.split_levels, n_buckets, group) for group in groups]
        buckets = [
            add(summary.merge, *(add(operator.getitem, each, bucket) for each in dealt))
            for bucket in range(n_buckets)
        ]
        total = add(summary.join_levels, *(add(rules.prune, bucket) for bucket in buckets))
    result = add(rules.learn, total)
    graph = shuffles.repeatable(HighLevelGraph.from_collections(name, tasks, [bands[0][0]]))
    with Session(limit_blas=False) as session:
        learned = session.compute(graph, result.key)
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
