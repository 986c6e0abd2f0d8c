"""How a search judges the coefficients of some folds on their test rows. Higher is better."""

from collections.abc import Callable, Sequence

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.partition.columns import UsedColumns, targets_of, whole_margins
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.runtime import Leader, Shard

from .fitters import PathFitter
from .folds import Side

#: A score for each set of rows, from coefficients by set, output and column.
Scorer = Callable[[Sequence[Side], Array], Array]
#: From the numbers of some rows, and their margins with a column for each output.
Metric = Callable[[Array, Array], float]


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
        # As in scikit-learn, a constant target scores 1 if it is matched exactly, and otherwise 0.
        return np.mean(1 - np.divide(own, null, out=np.sign(own), where=null > 0), axis=1)

    return score


def by_metric(fitter: PathFitter, metric: Metric) -> Scorer:
    """The margins of the test rows come to the client."""
    problem, trainer = fitter.problem, fitter.trainer

    def score(tests: Sequence[Side], coefs: Array) -> Array:
        coef, n_rows = np.concatenate(coefs), trainer.shape.n_rows
        margins = trainer.shards.lead(
            held_out_margins, problem, UsedColumns.of(coef), tests, peek=True
        )
        rows = (np.repeat(np.arange(n_rows), test(0, n_rows)) for test in tests)
        return np.array([metric(*pair) for pair in zip(rows, margins, strict=True)])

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
