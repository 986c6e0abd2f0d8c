"""A fit on the client: load the data, gather the workers' trees, and watch the metrics."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Algorithm, Checkpoint, Observer, Report, Shards, drive
from daskml_cocoa.runtime.loop import worker_loop
from daskml_cocoa.trees.model.forest import Forest
from daskml_cocoa.trees.settings import Settings

from . import loading
from .metrics import Metric
from .rounds import BoostingState, best_constant, boost_rounds
from .validation import History, Monitor, Validation


class Boosted(NamedTuple):
    forest: Forest
    best_round: int
    history: History


@dataclass(frozen=True)
class Plan:
    """What only the driver needs to know. `start` is a warm start, or just a base score."""

    n_rounds: int
    start: Forest | None = None
    eval_sets: Sequence[Dataset] = ()
    metrics: Sequence[Metric] = ()
    patience: int | None = None
    checkpoint: Checkpoint | None = None
    threads: int | None = None
    print_every: int = 0  # rounds


def boost(data: Dataset, settings: Settings, plan: Plan, observer: Observer[Boosted]) -> Boosted:
    """Fit a forest of `plan.n_rounds` rounds, or fewer if it is stopped early."""
    with ExitStack() as stack:
        training = stack.enter_context(loading.loaded(data, settings, plan.threads))
        monitor = _monitor(stack, data, settings, plan)
        boosting = _Boosting(training, monitor, data, settings, plan)
        boosted = drive(boosting, observer, plan.checkpoint)
        if plan.print_every and (monitor.n_rounds - 1) % plan.print_every:
            monitor.print_last()
        return boosted


@dataclass
class _Boosting(Algorithm[Boosted]):
    """Its checkpoint is only the forest, from which the margins and metrics follow."""

    training: loading.Training
    monitor: Monitor
    data: Dataset
    settings: Settings
    plan: Plan
    forest: Forest = field(init=False)
    resumed: Forest | None = None

    def restart(self, model: Mapping[str, Array]) -> None:
        self.resumed = Forest(**{name: _unboxed(array) for name, array in model.items()})

    def model(self) -> dict[str, Any]:
        return {each.name: getattr(self.forest, each.name) for each in fields(self.forest)}

    def result(self) -> Boosted:
        monitor = self.monitor
        return Boosted(self.forest.rounds(0, monitor.n_rounds), monitor.best_round, monitor.history)

    def batches(self, singly: bool) -> Iterator[Iterator[Report]]:
        """A batch is cut short after the fact, so it need not be of single rounds."""
        training, monitor, plan = self.training, self.monitor, self.plan
        self.forest = _starting_point(training, self.data, self.settings, plan, self.resumed)
        for scores in monitor.score(self.forest) if self.forest.n_trees else ():
            monitor.record(scores)
        rounds = partial(boost_rounds, training.layout, self.settings, training.weights)
        state = BoostingState(self.forest.n_rounds)
        limit = 0 if monitor.exhausted else plan.n_rounds - state.n_rounds
        for batch in worker_loop(
            training.shards.together, rounds, state, limit, most=monitor.patience
        ):
            first, self.forest = self.forest.n_rounds, self.forest.extended(batch.reports)
            scored = monitor.score(self.forest.rounds(first, self.forest.n_rounds))
            yield map(self._report, scored)

    def _report(self, scores: list[list[float]]) -> Report:
        monitor, period = self.monitor, self.plan.print_every
        figures = monitor.record(scores)
        if period and not (monitor.n_rounds - 1) % period:
            monitor.print_last()
        return Report(figures, monitor.exhausted)


def _starting_point(
    training: loading.Training,
    data: Dataset,
    settings: Settings,
    plan: Plan,
    resumed: Forest | None,
) -> Forest:
    """The forest to add to, with the training margins set to match."""
    constant = partial(Forest.constant, n_features=data.n_features, missing=settings.missing)
    if given := resumed or plan.start:
        forest = given
    elif data.classes is not None:
        totals = data.class_totals * (1 if settings.class_weight is None else settings.class_weight)
        forest = constant(settings.loss.link((totals / totals.sum())[-settings.loss.n_outputs :]))
    elif settings.loss.by_queries:  # which only differences between margins enter
        forest = constant(np.zeros(1))
    else:
        loading.start_at(np.zeros(settings.loss.n_outputs), training)
        job = training.layout, settings, training.weights
        forest = constant(settings.loss.link(training.shards.together(best_constant, *job)))
    # Prediction adds the same numbers in the same order as training, so this loses no bit.
    loading.start_from(forest, training, data, plan.threads)
    return forest


def _monitor(stack: ExitStack, data: Dataset, settings: Settings, plan: Plan) -> Monitor:
    sources = [*plan.eval_sets, *([data] if settings.validation_fraction else [])]
    sets = []
    for source in sources:
        shards = stack.enter_context(Shards(loading.row_blocks(source), threads=plan.threads))
        sets.append(Validation(shards, source.n_rows, of_training_data=source is data))
    first_round = plan.start.n_rounds if plan.start else 0
    return Monitor(sets, plan.metrics, settings, plan.patience, first_round)


def _unboxed(array: Array) -> Any:
    return array if array.ndim else array.item()
