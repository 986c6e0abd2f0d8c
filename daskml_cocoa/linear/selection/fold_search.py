"""Cross-validation in which the folds share each pass over the data.

The folds become the outputs of one problem, each with its own row weights. Softmax, whose outputs
are coupled, takes its folds in turn.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.linear.partition.columns import targets_of, whole_margins
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solvers import gram
from daskml_cocoa.linear.trainer import Trainer
from daskml_cocoa.runtime import Algorithm, Leader, Report, Shard, Shards, record

from .folds import Fold, Folds, Stacked
from .path import fold_moments

#: From the numbers of a fold's test rows, and their margins with a column for each output.
Score = Callable[[Array, Array], float]
_MOST_OUTPUTS = 16  # at once, since each has several vectors as long as y


@record
class FoldResults:
    """By path, point and fold."""

    scores: Array
    coefs: Array  # then by output and column
    rounds: Array
    short: Array  # whether the solver stopped before reaching `tol`
    done: int = 0  # points


class _FoldFits(NamedTuple):
    coefs: Array  # by fold, output and column
    rounds: int
    short: bool


def folds_at_once(problem: Problem, folds: Folds) -> int:
    most = 1 if problem.loss.coupled else max(_MOST_OUTPUTS // problem.n_outputs, 1)
    return min(most, len(folds.splits))


class FoldSearch(Algorithm[FoldResults]):
    """A round is one point on every fold, and starts from the point before it on its path."""

    state: FoldResults
    shards: Shards

    def __init__(
        self,
        trainer: Trainer,
        problem_at: Callable[[int, int], Problem],
        grid: tuple[int, int],
        folds: Folds,
        score: Score | None,
    ) -> None:
        self._trainer, self._problem_at, self.shards = trainer, problem_at, trainer.shards
        self._folds, self._score = folds, score
        self.shards.send_once(*folds.masks())
        shape, n_outputs = (*grid, len(folds.splits)), problem_at(0, 0).n_outputs
        coefs = np.zeros((*shape, n_outputs, trainer.shape.n_features + 1))
        self.state = FoldResults(
            np.zeros(shape), coefs, np.zeros(shape, int), np.zeros(shape, bool)
        )

    def batches(self, singly: bool) -> Iterator[list[Report]]:
        state = self.state
        n_paths, n_points, n_folds = state.scores.shape
        while state.done < n_paths * n_points:
            path, point = divmod(state.done, n_points)
            problem = self._problem_at(path, point)
            size = folds_at_once(problem, self._folds)
            for first in range(0, n_folds, size):
                group = slice(first, first + size)
                own = path, point, group
                start = state.coefs[path, point - 1, group] if point else 0 * state.coefs[own]
                state.coefs[own], state.rounds[own], state.short[own] = self._solve(
                    problem, group, start
                )
                state.scores[own] = self._scores(problem, group, state.coefs[own])
            state.done += 1
            score = state.scores[path, point].mean()
            yield [Report({"path": path + 1, "point": point + 1, "score": score})]

    def result(self) -> FoldResults:
        return self.state

    def _solve(self, problem: Problem, group: slice, start: Array) -> _FoldFits:
        trains = Stacked(tuple(fold.train for fold in self._folds.splits[group]))
        stacked = replace(problem, penalties=problem.penalties * len(start), fold=trains)
        found = self._trainer.solve(stacked, np.concatenate(start))
        return _FoldFits(found.coef.reshape(start.shape), len(found.history["primal"]), found.short)

    def _scores(self, problem: Problem, group: slice, coefs: Array) -> list[float]:
        assert self._score is not None
        folds, n_rows = self._folds.splits[group], self._trainer.shape.n_rows
        coef = np.concatenate(coefs)
        coef = sp.csr_array(coef) if problem.kinked else coef
        margins = self.shards.lead(held_out_margins, problem, coef, folds, peek=True)
        rows = (np.repeat(np.arange(n_rows), fold.test(0, n_rows)) for fold in folds)
        return [self._score(*pair) for pair in zip(rows, margins, strict=True)]


class GramFoldSearch(FoldSearch):
    """One pass gives every fold's moments, and those give every point. With no `score`, R² too."""

    _moments: tuple[list[gram.Moments], list[gram.Moments]] | None = None

    def _solve(self, problem: Problem, group: slice, start: Array) -> _FoldFits:
        if self._moments is None:
            self._moments = fold_moments(self.shards, problem, self._folds)[1:]
        coefs = np.empty_like(start)
        for fold, train in enumerate(self._moments[0][group]):
            train = train if problem.bias else train.about_origin()
            for output, penalty in enumerate(problem.penalties):
                target, first = output - problem.n_outputs, start[fold, output, :-1]
                coefs[fold, output] = gram.solve(train, target, penalty, first)[0]
        return _FoldFits(coefs, 1, False)

    def _scores(self, problem: Problem, group: slice, coefs: Array) -> list[float]:
        if self._score is not None:
            return super()._scores(problem, group, coefs)
        assert self._moments is not None
        return [_r2(*pair) for pair in zip(self._moments[1][group], coefs, strict=True)]


def _r2(test: gram.Moments, coef: Array) -> float:
    residuals = np.hstack([-coef[:, :-1], np.eye(len(coef))])
    errors = np.vecdot(residuals @ test.scatter, residuals)
    errors += test.weight * (residuals @ test.mean - coef[:, -1]) ** 2
    squares = np.diagonal(test.scatter)[-len(coef) :]
    return float(np.mean(1 - np.divide(errors, squares, out=np.sign(errors), where=squares > 0)))


def held_out_margins(
    leader: Leader, problem: Problem, coef: Matrix, folds: Sequence[Fold]
) -> list[Array]:
    if targets_of(leader) is not None:
        return _held_out(whole_margins(leader, problem, sp.csr_array(coef)), folds, 0)
    parts = leader.peek(held_out_rows, problem, coef, folds)
    return [np.vstack(margins) for margins in zip(*parts, strict=True)]


def held_out_rows(
    shard: Shard, problem: Problem, coef: Matrix, folds: Sequence[Fold]
) -> list[Array]:
    coef = coef.toarray() if sp.issparse(coef) else coef
    return _held_out(CentredProblem(problem).margins(shard.block, coef), folds, shard.block.start)


def _held_out(margins: Array, folds: Sequence[Fold], start: int) -> list[Array]:
    pairs = zip(np.split(margins, len(folds)), folds, strict=True)
    stop = start + margins.shape[1]
    return [np.repeat(own.T, fold.test(start, stop), axis=0) for own, fold in pairs]
