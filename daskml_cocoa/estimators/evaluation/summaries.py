"""One pass over X and y that gives the sum of their summaries, wherever the rows are."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import reduce
from numbers import Real

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from daskml_cocoa._lazy import deferred
from daskml_cocoa._typing import Array, Data, Shaped
from daskml_cocoa.data import Dataset, Offset, Schema, checks
from daskml_cocoa.data.blocks import QUERY_IDS
from daskml_cocoa.data.containers import as_pandas
from daskml_cocoa.data.convert import to_matrix
from daskml_cocoa.data.describe import ValueSummary, describe_numbers
from daskml_cocoa.data.lazy.offsets import width_of
from daskml_cocoa.metrics.metric import Response, Summarise
from daskml_cocoa.metrics.scorer_names import Task
from daskml_cocoa.runtime import Shard, Shards
from daskml_cocoa.runtime.blocks import Cut
from daskml_cocoa.runtime.collectives.fold import add
from daskml_cocoa.trees.boosting.ranking import with_queries

from .model import Model, is_lazy
from .responses import Responder, check_flags, map_chunks, positions

dask = deferred("dask")

_ROWS_PER_THREAD = 1 << 20  # enough for a summary of the ranks to be much shorter than its rows


@dataclass(frozen=True)
class Rows:
    """The user's arguments. X is left as it is, for the model to read."""

    X: Data
    y: Shaped
    weight: Shaped | None = None
    offset: Offset | None = None
    qid: Shaped | None = None

    @classmethod
    def of(
        cls, X: Data, y: Data, weight: Data = None, offset: Data = None, qid: Data = None
    ) -> "Rows":
        if y is None:
            raise ValueError("Scoring requires y to be passed, but the target y is None.")
        if isinstance(weight, Real):
            checks.check_weights([_checked(np.full(1, weight), "sample_weight")])
            weight = None
        weight = None if weight is None else checks.as_values(weight, "sample_weight")
        return cls(X, checks.as_values(y, "y"), weight, as_offset(offset), qid)

    @property
    def n_targets(self) -> int:
        if np.isnan(width := width_of(self.y)):
            raise ValueError("y has an unknown number of columns. Call y.compute_chunk_sizes().")
        return width


def as_offset(given: Data | Offset | None) -> Offset | None:
    """The model checks its width."""
    if given is None or isinstance(given, Offset):
        return given
    width = 1 if isinstance(given, Real) else width_of(checks.as_values(given, "offset"))
    return Offset(given, "offset", width)


@dataclass(frozen=True)
class Totals:
    """The sum of each summary over some rows, which is absent if none of them has any weight."""

    n_rows: int
    sums: tuple[object, ...] | None = None

    def __add__(self, other: "Totals") -> "Totals":
        sums = add(self.sums, other.sums) if self.sums and other.sums else self.sums or other.sums
        return Totals(self.n_rows + other.n_rows, sums)


def summarise(
    model: Model,
    task: Task,
    rows: Rows,
    summaries: Sequence[Summarise],
    reads: Collection[Response],
    refuse_unseen: bool = True,
) -> tuple[int, dict[Summarise, object]]:
    """The number of rows, and the sum of each summary. `reads` are the responses that they need."""
    if task.kind in ("binary", "multiclass", "ranking") and rows.y.ndim == 2:
        checks.check_one_target((rows.y.shape[0], rows.n_targets))
    model.check_lazy(rows.X)
    if is_lazy(getattr(model.last, "X_", None)):
        model, rows = _voted(model, rows)
    responder = Responder(model, task, _widths(model, task, rows, reads))
    reader = _Reader(responder, tuple(dict.fromkeys(summaries)), refuse_unseen)
    if task.kind == "ranking":
        totals = _in_blocks(reader, _responses(responder, rows), rows)
    else:
        totals = _lazily(reader, rows) if is_lazy(rows.X) else _in_memory(reader, rows)
    checks.check_not_empty(totals.n_rows, 1)
    if totals.sums is None:
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return totals.n_rows, dict(zip(reader.summaries, totals.sums, strict=True))


def _widths(model: Model, task: Task, rows: Rows, reads: Collection[Response]) -> dict[str, int]:
    if task.kind == "ranking":
        return {"margin": 1}
    if task.n_classes:
        n_outputs = 1 if task.kind == "binary" else task.n_classes
        return {name: rows.n_targets if name == "label" else n_outputs for name in sorted(reads)}
    n_outputs = len(task.alphas) if task.kind == "quantiles" else rows.n_targets
    if rows.n_targets not in (1, n_outputs):
        raise ValueError(f"y has {rows.n_targets} targets, but the model has {n_outputs}.")
    exposed = rows.offset is not None and model.has_exposure
    return dict.fromkeys(["prediction", *["exposure"] * exposed], n_outputs)


@dataclass(frozen=True)
class _Reader:
    """Summarises some responses, with their targets and weights as the user gave them."""

    responder: Responder
    summaries: tuple[Summarise, ...]
    refuse_unseen: bool

    def __call__(self, responses: Array, y: Shaped, weight: Shaped | None = None) -> Totals:
        for name, values in (("y", y), ("sample_weight", weight)):
            if values is not None:
                checks.check_values([], name, len(responses), values.shape[0])
        if not len(responses):
            return Totals(0)
        if weight is not None:
            # Only all the rows together need to have some weight.
            checks.check_weights([replace(_checked(weight, "sample_weight"), highest=1)])
            weight = to_matrix(weight, np.float64)
        return self.of_numbers(responses, self.targets(y), weight)

    def targets(self, y: Shaped) -> Array:
        kind = self.responder.task.kind
        if kind in ("binary", "multiclass"):
            return positions(y, self.responder.model.classes, self.refuse_unseen)
        _checked(y, "y")
        values = to_matrix(y, np.float64)
        if kind == "multilabel":
            check_flags(values, "y")
        return values

    def of_numbers(self, responses: Array, y: Array, weight: Array | None) -> Totals:
        n_rows = len(y)
        if weight is None:
            weight = np.ones(n_rows)
        elif not weight.any():
            return Totals(n_rows)
        elif not weight.all() and self.responder.task.kind != "ranking":
            responses, y, weight = (each[weight > 0] for each in (responses, y, weight))
        scored = self.responder.scored(responses, y, weight)
        return Totals(n_rows, tuple(summary(scored) for summary in self.summaries))


def _checked(values: Shaped, name: str) -> ValueSummary:
    checks.check_values([described := describe_numbers(values)], name, 0, 0)
    return described


def _responses(responder: Responder, rows: Rows) -> Shaped:
    """Unpruned, so that X shares its tasks with y."""
    return map_chunks(responder, rows.X, rows.offset, responder.example, prune=False)


def _in_memory(reader: _Reader, rows: Rows) -> Totals:
    from daskml_cocoa.data.lazy.evaluation import collect

    _, y, weight = collect(as_pandas(rows.X), rows.y, rows.weight)
    columns = [_responses(reader.responder, rows), y, *[weight] * (weight is not None)]
    n_rows = len(columns[0])
    if n_rows <= _ROWS_PER_THREAD or any(len(each) != n_rows for each in columns):
        return reader(*columns)
    cuts = [Cut((start, start + _ROWS_PER_THREAD)) for start in range(0, n_rows, _ROWS_PER_THREAD)]
    with ThreadPoolExecutor(dask.system.CPU_COUNT) as pool:
        return reduce(add, pool.map(lambda cut: reader(*map(cut, columns)), cuts))


def _lazily(reader: _Reader, rows: Rows) -> Totals:
    from daskml_cocoa.data.lazy.evaluation import sum_by_band

    responses = _responses(reader.responder, rows)
    inputs = {"X": responses, "y": rows.y, "sample_weight": rows.weight}
    given = {name: values for name, values in inputs.items() if values is not None}
    return sum_by_band(reader, given) or _in_blocks(reader, responses, rows)


def _in_blocks(reader: _Reader, responses: Shaped, rows: Rows) -> Totals:
    """As in a fit, the workers hold the inputs, to cut them alike. The responses stand for X."""
    labelled = reader.responder.task.kind in ("binary", "multiclass")
    with Dataset(
        responses,
        rows.y,
        rows.weight,
        task="classification" if labelled else "multioutput",
        raw=True,
        like=Schema(responses.shape[1], None),
        extra={QUERY_IDS: rows.qid},
    ) as data:
        places = None if data.classes is None else reader.targets(data.classes)
        with Shards(data.row_blocks()) as shards:
            return shards.map_reduce(_of_block, reader, places)


def _of_block(shard: Shard, reader: _Reader, places: Array | None) -> Totals:
    block = shard.block
    y = reader.targets(block.y) if places is None else places[block.y]
    if QUERY_IDS in block.extra:
        y = with_queries(y.ravel(), block.extra[QUERY_IDS], block.start)
    return reader.of_numbers(block.X, y, block.weight)


def _voted(model: Model, rows: Rows) -> tuple[Model, Rows]:
    """`LabelSpreading` predicts where its lazy training rows are, which a task cannot do."""
    from daskml_cocoa.data.indexing.indexable import indexable
    from daskml_cocoa.data.lazy.column import plain
    from daskml_cocoa.data.lazy.evaluation import collect

    pair = indexable if is_lazy(rows.X) else collect
    X, y, weight = pair(rows.X, rows.y, rows.weight)
    votes = plain(model.last.predict_proba(model.transform(X)))
    return Model((), _Votes(model.classes)), Rows(votes, y, weight, rows.offset)


class _Votes(ClassifierMixin, BaseEstimator):
    def __init__(self, classes_: Array) -> None:
        self.classes_ = classes_

    def predict_proba(self, votes: Array) -> Array:
        return votes

    def predict(self, votes: Array) -> Array:
        return self.classes_[votes.argmax(axis=1)]
