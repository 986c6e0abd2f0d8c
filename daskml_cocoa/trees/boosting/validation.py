"""Metrics on validation rows, round by round, worked out where those rows are."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.metrics.metric import Metric, Scored
from daskml_cocoa.runtime import Blocks, Footprint, Shard, Shards
from daskml_cocoa.trees.losses import Objective
from daskml_cocoa.trees.model.forest import Forest
from daskml_cocoa.trees.settings import Settings
from daskml_cocoa.trees.storage.holdout import held_out
from daskml_cocoa.trees.storage.rows import TreeMargins, with_class_weight

from .loading import BASE_MARGIN, holder, margin_of_rows, row_blocks, targets_of

History = dict[str, dict[str, list[float]]]  # XGBoost's evals_result_: set, metric, round
_GATHERED_VALUES = 1 << 21  # the most predictions that a call of several rounds brings back


@dataclass(frozen=True)
class Validation:
    """Shards of validation rows. Those of the training data take only its held-out rows."""

    shards: Shards
    n_rows: int
    of_training_data: bool


class Monitor:
    """The metrics of every round so far, and the rule for stopping early.

    As in XGBoost, the last metric on the last set decides. Rounds before `first_round`, which a
    warm start brings, do not use up `patience`, and the first new round takes over as the best.
    """

    def __init__(
        self,
        sets: Sequence[Validation],
        metrics: Sequence[Metric],
        settings: Settings,
        patience: int | None,
        first_round: int,
    ) -> None:
        self._sets, self._metrics, self._settings = sets, metrics, settings
        self._first_round, self._best = first_round, np.inf
        self._maximise = metrics[-1].maximise if metrics else False
        self.patience = patience
        self.n_rounds = self.best_round = 0
        self.history: History = {
            f"validation_{i}": {metric.name: [] for metric in metrics} for i in range(len(sets))
        }

    def score(self, trees: Forest) -> Iterator[list[list[float]]]:
        """The metrics after each of the next rounds, by round, set and metric."""
        step = trees.n_rounds
        if self._sets and any(metric.gathers_rows for metric in self._metrics):
            values_per_round = trees.n_outputs * sum(each.n_rows for each in self._sets)
            step = max(_GATHERED_VALUES // values_per_round, 1)
        for first in range(0, trees.n_rounds, step):
            yield from self._score_together(trees.rounds(first, first + step))

    def _score_together(self, trees: Forest) -> list[list[list[float]]]:
        by_set = [
            each.shards.map_reduce(
                score_rounds, trees, self._metrics, self._settings, each.of_training_data
            )
            for each in self._sets
        ]
        scores = [
            [
                [metric.finish(s) for metric, s in zip(self._metrics, own[number], strict=True)]
                for own in by_set
            ]
            for number in range(trees.n_rounds)
        ]
        if self.patience and callable(self._maximise) and not np.isnan(scores[0][-1][-1]):
            self._maximise = self._maximise(by_set[-1][0][-1])
        return scores

    def record(self, scores: list[list[float]]) -> dict[str, float]:
        """Take one round of `score`, and return the last set's metrics by name."""
        for series, values in zip(self.history.values(), scores, strict=True):
            for metric, value in zip(series, values, strict=True):
                series[metric].append(value)
        if self.patience is None:
            self.best_round = self.n_rounds
        else:
            self._judge(scores[-1][-1])
        self.n_rounds += 1
        return {m.name: v for own in scores[-1:] for m, v in zip(self._metrics, own, strict=True)}

    def print_last(self) -> None:
        """Print the last round's metrics, as XGBoost does."""
        sets = self.history.items()
        found = [
            f"{name}-{key}:{values[-1]:.5f}" for name, own in sets for key, values in own.items()
        ]
        if found:
            print(f"[{self.n_rounds - 1}]", *found, sep="\t", flush=True)

    @property
    def exhausted(self) -> bool:
        waited = self.n_rounds - max(self.best_round + 1, self._first_round)
        return self.patience is not None and waited >= self.patience

    def _judge(self, score: float) -> None:
        metric = self._metrics[-1]
        if np.isnan(score):
            raise ValueError(
                f"Cannot stop early: {metric.name} is undefined on the validation rows, which "
                "have no weight or only one class. Give more of them, or another eval_metric."
            )
        loss = -score if self._maximise else score
        if loss < self._best or self.n_rounds == self._first_round:
            self._best, self.best_round = loss, self.n_rounds


def scored_blocks(data: Dataset, n_outputs: int, kept: float) -> Blocks:
    """Row blocks for metrics, with the margins of this share of the rows kept between rounds."""
    blocks = row_blocks(data, n_outputs)
    temporaries = 8 * (5 * n_outputs + 6) * blocks.longest
    margins = 8 * n_outputs * data.n_rows * kept
    return blocks.holding(Footprint(spillable=margins, per_thread=temporaries))


def score_rounds(
    shard: Shard, trees: Forest, metrics: Sequence[Metric], settings: Settings, only_held_out: bool
) -> tuple[tuple[object, ...], ...]:
    """Add the rounds to the shard's margins one by one, and summarise every metric after each."""
    X, y, weight = shard.block.X, targets_of(shard.block), shard.block.weight
    start = shard.block.extra.get(BASE_MARGIN)
    weight = by_class = np.ones(len(y)) if weight is None else weight
    if only_held_out:
        rows = np.flatnonzero(held_out(settings, shard.block, y))
        X, y, weight = X[rows], y[rows], weight[rows]
        start = None if start is None else start[rows]
        by_class = with_class_weight(y, weight, settings)
    if not shard.state:
        held = holder(shard, settings)(trees.margin(X, range(0), start))
        shard.state = TreeMargins(cast(Array, held))  # which maps it, if it is on disk
    margin, summaries = shard.state.values, []
    for number in range(trees.n_rounds):
        trees.add_rounds(X, range(number, number + 1), margin)
        plain = Scored(y, weight, margin, settings.loss.predict(margin))
        weighed = replace(plain, weight=by_class)
        summaries.append(
            tuple(m.summarise(weighed if m.weighs_classes else plain) for m in metrics)
        )
    return tuple(summaries)


def final_score(
    data: Dataset, forest: Forest, link: Objective, metric: Metric, threads: int | None
) -> float:
    """A metric of the margins after all the rounds."""
    with Shards(scored_blocks(data, forest.n_outputs, kept=0), threads=threads) as shards:
        (summary,) = shards.map_reduce(_summarise, forest, link, metric)
    return metric.finish(summary)


def _summarise(shard: Shard, forest: Forest, link: Objective, metric: Metric) -> tuple[object]:
    y, weight, margin = targets_of(shard.block), shard.block.weight, margin_of_rows(shard, forest)
    weight = np.ones(len(y)) if weight is None else weight
    start = shard.block.extra.get(BASE_MARGIN)
    exposure = None if start is None else link.predict(np.atleast_2d(start.T))
    return (
        metric.summarise(Scored(y, weight, margin, link.predict(margin), margin.T > 0, exposure)),
    )
