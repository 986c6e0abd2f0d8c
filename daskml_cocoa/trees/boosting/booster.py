"""A fit on the client: load the data, gather the workers' trees, and watch the metrics."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, fields
from functools import partial
from typing import NamedTuple

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.metrics.metric import Metric
from daskml_cocoa.runtime import Algorithm, Checkpoint, Observer, Report, Shards, drive
from daskml_cocoa.runtime.loop import worker_loop
from daskml_cocoa.trees.model.forest import Forest
from daskml_cocoa.trees.settings import Settings

from . import loading
from .rounds import BoostingState, boost_rounds
from .start import starting_point
from .tree import as_forest
from .validation import History, Monitor, Validation, scored_blocks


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
    with boosting(data, settings, plan) as run:
        boosted = drive(run, observer, plan.checkpoint)
        if plan.print_every and (run.monitor.n_rounds - 1) % plan.print_every:
            run.monitor.print_last()
        return boosted


@contextmanager
def boosting(data: Dataset, settings: Settings, plan: Plan) -> Iterator["Boosting"]:
    """Load the data, for rounds to run on."""
    with ExitStack() as stack:
        training = stack.enter_context(loading.loaded(data, settings, plan.threads))
        yield Boosting(training, _monitor(stack, data, settings, plan), data, settings, plan)


@dataclass
class Boosting(Algorithm[Boosted]):
    """Its checkpoint is only the forest, from which the margins and metrics follow."""

    training: loading.Training
    monitor: Monitor
    data: Dataset
    settings: Settings
    plan: Plan
    forest: Forest = field(init=False)
    resumed: Forest | None = None

    def restart(self, model: Mapping[str, Array]) -> None:
        values = {name: array.item() for name, array in model.items() if not array.ndim}
        self.resumed = Forest(**{**model, **values})

    def model(self) -> dict[str, Array]:
        forest = self.result().forest
        return {each.name: getattr(forest, each.name) for each in fields(forest)}

    def result(self) -> Boosted:
        monitor = self.monitor
        return Boosted(self.forest.rounds(0, monitor.n_rounds), monitor.best_round, monitor.history)

    def batches(self, singly: bool) -> Iterator[Iterator[Report]]:
        """A batch is cut short after the fact, so it need not be of single rounds."""
        training, monitor, plan = self.training, self.monitor, self.plan
        self.forest = starting_point(training, self.data, self.settings, self.resumed or plan.start)
        for scores in monitor.score(self.forest) if self.forest.n_trees else ():
            monitor.record(scores)
        rounds = partial(boost_rounds, training.layout, self.settings, training.weights)
        state = BoostingState(self.forest.n_rounds)
        limit = 0 if monitor.exhausted else plan.n_rounds - state.n_rounds
        for batch in worker_loop(
            training.shards.together, rounds, state, limit, most=monitor.patience
        ):
            grown = [tree for trees in batch.reports for tree in trees]
            more = as_forest(grown, self.settings, training.ranks)
            first, self.forest = self.forest.n_rounds, self.forest.extended([more])
            scored = monitor.score(self.forest.rounds(first, self.forest.n_rounds))
            yield map(self._report, scored)

    def _report(self, scores: list[list[float]]) -> Report:
        monitor, period = self.monitor, self.plan.print_every
        figures = monitor.record(scores)
        if period and not (monitor.n_rounds - 1) % period:
            monitor.print_last()
        return Report(figures, monitor.exhausted)


def _monitor(stack: ExitStack, data: Dataset, settings: Settings, plan: Plan) -> Monitor:
    sources = [*plan.eval_sets, *([data] if settings.validation_fraction else [])]
    sets = []
    for source in sources:
        share = settings.validation_fraction if source is data else 1
        blocks = scored_blocks(source, settings.loss.n_outputs, share)
        shards = stack.enter_context(Shards(blocks, threads=plan.threads))
        sets.append(Validation(shards, source.n_rows, of_training_data=source is data))
    first_round = plan.start.n_rounds if plan.start else 0
    return Monitor(sets, plan.metrics, settings, plan.patience, first_round)
