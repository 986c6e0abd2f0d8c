"""Growing a recipe's probes and members in turn, as one fit."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.metrics.losses import Loss, tweedie_deviance
from daskml_cocoa.metrics.metric import Metric, weighted_mean
from daskml_cocoa.runtime import Algorithm, Observer, Report, drive
from daskml_cocoa.trees.boosting.booster import Boosted, Boosting, Plan, boosting
from daskml_cocoa.trees.losses import LogLinkObjective, Objective, SquaredError
from daskml_cocoa.trees.model.forest import Forest

from .recipe import Member, Recipe


class Ensemble(NamedTuple):
    """The mean of the members' forests. Each member has its final rounds and weight."""

    forest: Forest
    members: list[Member]


def search(data: Dataset, recipe: Recipe, plan: Plan, observer: Observer[Ensemble]) -> Ensemble:
    """`plan` has the objective's own metric."""
    if metric := _deviance(recipe.settings.loss):
        plan = replace(plan, metrics=[metric])
    with ExitStack() as stack:
        return drive(_Search(data, recipe, plan, stack), observer, plan.checkpoint)


@dataclass
class _Search(Algorithm[Ensemble]):
    """Its checkpoint has every forest so far. One that is finished resumes, and ends at once."""

    data: Dataset
    recipe: Recipe
    plan: Plan
    loaded: ExitStack  # holds the data of the forest that is growing
    runs: list[tuple[Member, Boosting]] = field(default_factory=list)
    saved: Mapping[str, Array] = field(default_factory=dict)

    def restart(self, model: Mapping[str, Array]) -> None:
        self.saved = model

    def model(self) -> dict[str, Array]:
        return dict(self.saved) | {
            f"{place}.{name}": array
            for place, (_, run) in enumerate(self.runs)
            for name, array in run.model().items()
        }

    def result(self) -> Ensemble:
        """The members so far, or until there is one, the latest probe."""
        runs = [each for each in self.runs if not each[0].patience] or self.runs[-1:]
        total = sum(member.weight for member, _ in runs)
        forests, members = [], []
        for member, run in runs:
            forest, best_round, _ = run.result()
            forests.append(forest.rounds(0, best_round + 1))
            members.append(member._replace(n_rounds=best_round + 1, weight=member.weight / total))
        return Ensemble(Forest.mean(forests, [each.weight for each in members]), members)

    def batches(self, singly: bool) -> Iterator[Iterable[Report]]:
        for probe in self.recipe.probes():
            yield from self._grow(probe, singly)
        probed = [run.result() for _, run in self.runs]
        best_rounds = [each.best_round + 1 for each in probed]
        for member in self.recipe.members(best_rounds, list(map(_least_loss, probed))):
            yield from self._grow(member, singly)

    def _grow(self, member: Member, singly: bool) -> Iterator[Iterable[Report]]:
        plan = replace(self.plan, n_rounds=member.n_rounds, patience=member.patience)
        run = self.loaded.enter_context(boosting(self.data, member.settings, plan))
        prefix = f"{len(self.runs)}."
        if own := {
            k.removeprefix(prefix): v for k, v in self.saved.items() if k.startswith(prefix)
        }:
            run.restart(own)
        self.runs.append((member, run))
        for batch in run.batches(singly):
            yield _without_end(batch)
            if run.monitor.exhausted:
                break
        self.loaded.close()


def _without_end(batch: Iterable[Report]) -> Iterator[Report]:
    """The end of one forest is not that of the search."""
    for report in batch:
        yield Report(report.figures)
        if report.last:
            return


def _deviance(loss: Objective) -> Metric | None:
    """Probes are weighted by the ratios of their losses, so a perfect one must have none."""
    if isinstance(loss, LogLinkObjective | SquaredError):
        power = getattr(loss, "power", 0 if isinstance(loss, SquaredError) else 1)
        return Metric("deviance", Loss(tweedie_deviance, (power,)), weighted_mean)
    return None


def _least_loss(probe: Boosted) -> float:
    (losses,) = probe.history["validation_0"].values()
    return max(losses[probe.best_round], 0.0)
