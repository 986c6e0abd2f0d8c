"""Cross-validation along paths: a fitter fits each point on each fold, and a scorer judges it."""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import Literal

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.runtime import Algorithm, Report, Shards, record

from .fitters import PathFitter
from .scorers import Scorer


@record
class SearchResults:
    """Arrays are by path, point and fold. Coefficients are by output and column."""

    scores: Array
    rounds: Array
    means: list[list[sp.csr_array]] | None = None  # of the folds' coefficients, by path and point
    # Of each fold, in the order of `scores.flat`. Wide data leaves most columns at zero.
    coefs: list[sp.csr_array] | None = None
    done: int = 0  # steps
    latest: Array | None = None  # the coefficients that the path goes on from, by fold


class Search(Algorithm[SearchResults]):
    """A round is a stretch of one path on one group of folds, as long as the fitter likes."""

    state: SearchResults
    shards: Shards

    def __init__(
        self,
        fitter: PathFitter,
        scorer: Scorer,
        paths: Sequence[Sequence[Problem]],
        keep: Literal["means", "coefs"] | None = None,
    ) -> None:
        self._fitter, self._scorer, self._paths = fitter, scorer, paths
        self.shards, self.seed = fitter.trainer.shards, fitter.trainer.seed
        grid = len(paths), len(paths[0]), len(fitter.splits)
        shape = paths[0][0].n_outputs, fitter.trainer.shape.n_features + 1
        self.state = SearchResults(np.zeros(grid), np.zeros(grid, int))
        if keep == "means":
            self.state.means = [[sp.csr_array(shape)] * len(path) for path in paths]
        elif keep == "coefs":
            self.state.coefs = [sp.csr_array(shape)] * self.state.scores.size

    def batches(self, singly: bool) -> Iterator[list[Report]]:
        state, fitter = self.state, self._fitter
        n_paths, n_points, n_folds = state.scores.shape
        stretch = n_points if fitter.whole_paths else 1
        steps = product(
            range(n_paths), range(0, n_folds, fitter.at_once), range(0, n_points, stretch)
        )
        for path, fold, first in islice(steps, state.done, None):
            group = slice(fold, fold + fitter.at_once)
            trains, tests = zip(*fitter.splits[group], strict=True)
            problems = self._paths[path][first : first + stretch]
            fits = fitter.trace(problems, trains, state.latest if first else None)
            for point, fit in enumerate(fits, first):
                own = path, point, group
                state.scores[own] = self._scorer(tests, fit.coefs)
                state.rounds[own], state.latest = fit.rounds, fit.coefs
                if state.means is not None:
                    share = sp.csr_array(fit.coefs.sum(axis=0) / n_folds)
                    state.means[path][point] = state.means[path][point] + share
                if state.coefs is not None:
                    at = (path * n_points + point) * n_folds + fold
                    state.coefs[at : at + len(trains)] = map(sp.csr_array, fit.coefs)
            state.done += 1
            figures = {"path": path + 1, "fold": fold + len(trains), "point": point + 1}
            yield [Report(figures | {"score": state.scores[own].mean()})]

    def result(self) -> SearchResults:
        return self.state


def summarised(scores: Array) -> tuple[Array, Array]:
    """Each point's mean over the folds, and its standard error, which one fold leaves as NaN."""
    n_folds = scores.shape[1]
    with np.errstate(invalid="ignore", over="ignore"):
        return scores.mean(axis=1), np.sqrt(scores.var(axis=1) / (n_folds - 1))
