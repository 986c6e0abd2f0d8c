"""The driver of a fit: load the data, ask the workers for rounds, and decide when to stop."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._typing import Array
from ..runtime import Checkpoint, Dataset, Shards
from . import loading
from .forest import Forest
from .metrics import Metric
from .rounds import best_constant, boost_rounds
from .settings import Settings
from .validation import History, Monitor, Validation

# A call costs a trip through the scheduler, and is the least that a lost worker makes us repeat.
_CALL_SECONDS = 1.0
_CLOCK_TICK = 0.016  # on Windows, a shorter call may seem to take no time


class Boosted(NamedTuple):
    forest: Forest
    best_round: int
    history: History


@dataclass(frozen=True)
class Plan:
    """What only the driver needs to know. `start` is a warm start, or just a base margin."""

    n_rounds: int
    start: Forest | None = None
    eval_sets: Sequence[Dataset] = ()
    metrics: Sequence[Metric] = ()
    patience: int | None = None
    checkpoint: Checkpoint | None = None
    threads: int | None = None


# Gets a round's metrics and a function that gives the model as of then. True means stop.
OnRound = Callable[[dict[str, float], Callable[[], Boosted]], bool]


def boost(data: Dataset, settings: Settings, plan: Plan, on_round: OnRound) -> Boosted:
    """Fit a forest of `plan.n_rounds` rounds, or fewer if it is stopped early."""
    with ExitStack() as stack:
        training = stack.enter_context(loading.loaded(data, settings, plan.threads))
        shards, job = training.shards, (training.layout, settings, training.weights)
        forest = _starting_point(training, data, settings, plan)
        monitor = _monitor(stack, data, settings, plan)
        for scores in monitor.score(forest) if forest.n_trees else ():
            monitor.record(scores)

        stopped, count = monitor.exhausted, 1
        while not stopped and forest.n_rounds < plan.n_rounds:
            began = time.monotonic()
            rounds = range(forest.n_rounds, min(forest.n_rounds + count, plan.n_rounds))
            forest = forest.extended([shards.together(boost_rounds, *job, rounds)])
            for scores in monitor.score(forest.rounds(rounds.start, rounds.stop)):
                figures = monitor.record(scores)
                stopped = on_round(figures, partial(_result, forest, monitor)) or monitor.exhausted
                if stopped:
                    break
            if plan.checkpoint and not stopped:
                plan.checkpoint.offer(None, partial(_saved, forest))  # margins follow from it
            # How rounds are grouped into calls has no effect on the model.
            seconds = max(time.monotonic() - began, _CLOCK_TICK)
            count = int(len(rounds) * _CALL_SECONDS / seconds)
            count = min(max(count, 1), monitor.patience or plan.n_rounds)
    if plan.checkpoint:
        plan.checkpoint.finish()
    return _result(forest, monitor)


def _starting_point(
    training: loading.Training, data: Dataset, settings: Settings, plan: Plan
) -> Forest:
    """The forest to add to, with the training margins set to match."""
    constant = partial(Forest.constant, n_features=data.n_features, missing=settings.missing)
    resumed = plan.checkpoint.load() if plan.checkpoint else None
    if resumed:
        forest = Forest(**{name: _unboxed(array) for name, array in resumed.model.items()})
    elif plan.start:
        forest = plan.start
    elif data.classes is not None:
        totals = data.class_totals * (1 if settings.class_weight is None else settings.class_weight)
        forest = constant(settings.loss.link((totals / totals.sum())[-settings.loss.n_outputs :]))
    else:
        loading.start_from(constant(np.zeros(1)), training, data, plan.threads)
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


def _result(forest: Forest, monitor: Monitor) -> Boosted:
    return Boosted(forest.rounds(0, monitor.n_rounds), monitor.best_round, monitor.history)


def _saved(forest: Forest) -> tuple[dict[str, Any], dict[str, Any]]:
    return {field.name: getattr(forest, field.name) for field in fields(forest)}, {}


def _unboxed(array: Array) -> Any:
    return array if array.ndim else array.item()
