"""How a search judges the coefficients of some folds on their test rows. Higher is better."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import chain

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.partition.columns import UsedColumns, targets_of, whole_margins
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem, Targets
from daskml_cocoa.metrics.explained import share_explained
from daskml_cocoa.metrics.metric import Metric, Scored, from_margin
from daskml_cocoa.runtime import Leader, Shard
from daskml_cocoa.runtime.collectives.fold import add

from .fitters import PathFitter
from .folds import Side

#: A score for each set of rows, from coefficients by set, output and column.
Scorer = Callable[[Sequence[Side], Array], Array]
#: A user's own, from the numbers of some rows, and their margins with a column for each output.
Judge = Callable[[Array, Array], float]


def by_loss(fitter: PathFitter) -> Scorer:
    """Minus the model's own mean loss: the log-loss, or half the squared error or deviance."""
    return lambda tests, coefs: -fitter.losses(tests, coefs).sum(axis=1)


def by_r2(fitter: PathFitter) -> Scorer:
    """For squared loss, averaged over the targets."""
    tests = [fold.test for fold in fitter.splits]
    means, variances = np.stack([fitter.targets(test) for test in tests], axis=1)
    variances[variances <= (1e-14 * means) ** 2] = 0  # or they are only the means' rounding
    if not variances.any() and not np.allclose(means, means[0], rtol=1e-12, atol=0):
        raise ValueError(
            "R² is not defined, because y is constant within each fold's test rows. Use larger "
            "folds, or scoring='neg_mean_squared_error'."
        )
    null_losses = dict(zip(tests, variances / 2, strict=True))

    def score(tests: Sequence[Side], coefs: Array) -> Array:
        own, null = fitter.losses(tests, coefs), np.array([null_losses[test] for test in tests])
        return share_explained(own, null).mean(axis=1)

    return score


def by_metric(fitter: PathFitter, metric: Metric, classifies: bool) -> Scorer:
    """The workers summarise their own test rows."""
    problem, shards = fitter.problem, fitter.trainer.shards

    def score(tests: Sequence[Side], coefs: Array) -> Array:
        model, judging = UsedColumns.of(np.concatenate(coefs)), _Judging(metric, classifies, tests)
        return shards.lead(held_out_scores, problem, model, judging, peek=True)

    return score


@dataclass(frozen=True)
class _Judging:
    metric: Metric
    classifies: bool
    tests: Sequence[Side]

    def summaries(self, margins: Array, targets: Targets, start: int) -> list[list[object]]:
        """For each set of test rows, the summary of those that are here, if any are."""
        y, weight, offset = targets
        found: list[list[object]] = []
        for own, test in zip(np.split(margins, len(self.tests)), self.tests, strict=True):
            counts = test(start, start + len(y)) * (1.0 if weight is None else weight)
            rows = np.flatnonzero(counts)
            margin = own[:, rows] + (0.0 if offset is None else offset[rows].T)
            found.append([self._summary(y[rows], counts[rows], margin)] if len(rows) else [])
        return found

    def _summary(self, y: Array, weight: Array, margin: Array) -> object:
        reads = self.metric.reads if self.classifies else "margin"
        response = from_margin(reads, margin, rivals=len(margin) > 1)
        return self.metric.summarise(Scored(y, weight, margin, response, response[0]))


def held_out_scores(
    leader: Leader, problem: Problem, model: UsedColumns, judging: _Judging
) -> Array:
    if (targets := targets_of(leader)) is not None:
        parts = [judging.summaries(whole_margins(leader, problem, model), targets, 0)]
    else:
        parts = leader.peek(held_out_summaries, problem, model, judging)
    by_test = (list(chain.from_iterable(own)) for own in zip(*parts, strict=True))
    return np.array([judging.metric.finish(reduce(add, own)) if own else np.nan for own in by_test])


def held_out_summaries(
    shard: Shard, problem: Problem, model: UsedColumns, judging: _Judging
) -> list[list[object]]:
    block = shard.block
    margins = CentredProblem(problem).margins(block, model.dense())
    targets = Targets(block.y, block.weight, block.extra.get("offset"))
    return judging.summaries(margins, targets, block.start)


def by_judge(fitter: PathFitter, judge: Judge) -> Scorer:
    """The margins of the test rows come to the client."""
    problem, trainer = fitter.problem, fitter.trainer

    def score(tests: Sequence[Side], coefs: Array) -> Array:
        coef, n_rows = np.concatenate(coefs), trainer.shape.n_rows
        margins = trainer.shards.lead(
            held_out_margins, problem, UsedColumns.of(coef), tests, peek=True
        )
        rows = (np.repeat(np.arange(n_rows), test(0, n_rows)) for test in tests)
        return np.array([judge(*pair) for pair in zip(rows, margins, strict=True)])

    return score


def held_out_margins(
    leader: Leader, problem: Problem, model: UsedColumns, tests: Sequence[Side]
) -> list[Array]:
    if (targets := targets_of(leader)) is not None:
        return _held_out(whole_margins(leader, problem, model), targets.offset, tests, 0)
    parts = leader.peek(held_out_rows, problem, model, tests)
    return [np.vstack(margins) for margins in zip(*parts, strict=True)]


def held_out_rows(
    shard: Shard, problem: Problem, model: UsedColumns, tests: Sequence[Side]
) -> list[Array]:
    margins = CentredProblem(problem).margins(shard.block, model.dense())
    return _held_out(margins, shard.block.extra.get("offset"), tests, shard.block.start)


def _held_out(
    margins: Array, offset: Array | None, tests: Sequence[Side], start: int
) -> list[Array]:
    pairs = zip(np.split(margins, len(tests)), tests, strict=True)
    stop = start + margins.shape[1]
    added = 0.0 if offset is None else offset.reshape(len(offset), -1)
    return [np.repeat(own.T + added, test(start, stop), axis=0) for own, test in pairs]
