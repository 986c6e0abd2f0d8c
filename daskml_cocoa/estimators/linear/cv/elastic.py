"""The search over `alphas` and `l1_ratio` that least squares and GLMs share."""

from abc import abstractmethod
from numbers import Integral
from typing import ClassVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from daskml_cocoa._typing import Array, Data
from daskml_cocoa.data import Dataset
from daskml_cocoa.estimators.base import Constraints
from daskml_cocoa.estimators.progress import Reporter
from daskml_cocoa.linear.objectives import Loss, elastic_net
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.selection.choice import path_fitter
from daskml_cocoa.linear.selection.fitters import PathFitter
from daskml_cocoa.linear.selection.folds import make_folds
from daskml_cocoa.linear.selection.grids import (
    check_size,
    elastic_path,
    path_problem,
    read_alphas,
    read_grid,
)
from daskml_cocoa.linear.selection.scorers import by_loss
from daskml_cocoa.linear.selection.search import Search

from .base import GRID, CrossValidated, best_of, widest_problem

SEARCH_CONSTRAINTS: Constraints = {
    "alphas": GRID,
    "cv": ["cv_object"],
    "n_jobs": [Integral, None],
}


class ElasticSearch(CrossValidated):
    """It chooses the elastic net with the least held-out deviance."""

    _deviances: ClassVar[str]  # the attribute that holds them
    alphas: int | ArrayLike
    l1_ratio: float | ArrayLike
    positive: bool

    @abstractmethod
    def _checked_loss(self, data: Dataset) -> Loss: ...

    @abstractmethod
    def _grids(self, fitter: PathFitter, count: int, ratios: list[float]) -> Array:
        """So many falling alphas for each ratio."""

    def _cross_validate(self, data: Dataset, groups: Data, reporter: Reporter) -> None:
        alphas, ratios = read_alphas(self.alphas), read_grid(self.l1_ratio, "l1_ratio").tolist()
        if not all(0 <= ratio <= 1 for ratio in ratios):
            raise ValueError(f"Every l1_ratio must be in [0, 1]. Got {self.l1_ratio!r}.")
        folds, loss = make_folds(self.cv, data, groups), self._checked_loss(data)
        n_alphas = alphas if isinstance(alphas, int) else len(alphas)
        check_size(n_alphas * len(ratios), folds, "alphas, l1_ratio")
        kind = path_problem(alphas, ratios, self.positive, self.fit_intercept, loss)
        together = not loss.quadratic  # whose fitters have better ways to save passes
        widest = widest_problem([kind], folds) if together else kind
        with self._training(data, widest) as (trainer, factors):
            fitter = path_fitter(trainer, kind, factors, folds, averaged=True, together=together)
            if not loss.quadratic:
                fitter.check_events()
            if isinstance(alphas, int):
                grids = self._grids(fitter, alphas, ratios)
            else:
                grids = np.tile(alphas, (len(ratios), 1))
            paths = [
                elastic_path(kind, grid, ratio, self.positive)
                for ratio, grid in zip(ratios, grids, strict=True)
            ]
            search = Search(fitter, by_loss(fitter), paths, keep="means")
            found = self._search(search, data, folds, reporter)
            assert found.means is not None
            ratio, alpha = best_of(found.scores.mean(axis=2))
            self.alpha_, self.l1_ratio_ = float(grids[ratio, alpha]), ratios[ratio]
            self.alphas_ = grids if len(ratios) > 1 and isinstance(alphas, int) else grids[0]
            setattr(self, self._deviances, np.squeeze(-2 * found.scores))
            self.coef_path_ = sp.vstack(found.means[ratio], "csr")[:, :-1]
            problem = self._problem(data).times(factors)
            start = self._warm_coefficients(data, problem)
            if start is None:
                start = found.means[ratio][alpha].toarray()
            self._solve(data, trainer, problem, start, reporter)

    def _problem(self, data: Dataset) -> Problem:
        penalties = (elastic_net(self.alpha_, self.l1_ratio_, self.positive),)
        scale = 1 / data.total_weight
        return Problem(self._checked_loss(data), penalties, scale, float(self.fit_intercept))
