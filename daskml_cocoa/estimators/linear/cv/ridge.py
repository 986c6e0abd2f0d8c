"""RidgeCV."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin

from daskml_cocoa._files import Location
from daskml_cocoa._sklearn import StrOptions
from daskml_cocoa._typing import Array, Data
from daskml_cocoa.data import Dataset
from daskml_cocoa.estimators.base import Constraints, Seed
from daskml_cocoa.estimators.linear.base import LINEAR_CONSTRAINTS, POSITIVE
from daskml_cocoa.estimators.linear.least_squares import LeastSquares, ridge_problem
from daskml_cocoa.estimators.linear.penalty_factor import Factors
from daskml_cocoa.estimators.progress import Reporter
from daskml_cocoa.linear.objectives import ElasticNetPenalty, PenaltyFactors
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.selection.choice import path_fitter
from daskml_cocoa.linear.selection.folds import CV, Folds, make_folds
from daskml_cocoa.linear.selection.grids import check_size, read_grid
from daskml_cocoa.linear.selection.leave_one_out import leave_one_out
from daskml_cocoa.linear.selection.scorers import by_r2
from daskml_cocoa.linear.selection.search import Search, summarised
from daskml_cocoa.linear.solver import Solver
from daskml_cocoa.linear.trainer import Trainer

from .base import CrossValidated, best_of
from .scoring import SCORING, Scoring, judge_of, scorer_of

# A ridge path has no zeros, so a longer one would swell the model for the sake of a plot.
_MOST_PATH_VALUES = 200_000


class RidgeCV(MultiOutputMixin, CrossValidated, LeastSquares):
    """`Ridge`, with the alpha that has the best cross-validated score.

    Parameters
    ----------
    alphas : array-like, default=(0.1, 1.0, 10.0)
    cv : int, splitter or list of (train, test), default=None
        None is exact leave-one-out, for up to 10,000 features or up to 10,000 rows.
    scoring : str or callable, default=None
        None is minus the mean squared error for leave-one-out, and R² on folds. Any other brings
        `y` and the held-out predictions to the client, and gets those in place of X.
    store_cv_results : bool, default=False
        Keep each row's leave-one-out results.
    alpha_per_target : bool, default=False
        Choose by leave-one-out for each target apart.
    gcv_mode : {"auto", "svd", "eigen"}, default=None
        Accepted as in scikit-learn, where it picks a serial algorithm.
    %(parameters)s

    Attributes
    ----------
    alpha_, best_score_ : float or ndarray of shape (n_targets,)
    cv_results_ : ndarray of shape (n_samples, n_alphas) or (n_samples, n_targets, n_alphas)
        With `store_cv_results`: weighted squared errors, or with `scoring`, predictions.
    %(attributes)s

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from daskml_cocoa import RidgeCV
    >>> RidgeCV(alphas=[1e-3, 1e-2, 1e-1, 1]).fit(*load_diabetes(return_X_y=True)).alpha_
    0.01
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **LINEAR_CONSTRAINTS,
        "alphas": ["array-like", POSITIVE],
        "scoring": SCORING,
        "cv": ["cv_object"],
        "gcv_mode": [StrOptions({"auto", "svd", "eigen"}), None],
        "store_cv_results": ["boolean"],
        "alpha_per_target": ["boolean"],
    }
    alphas: ArrayLike
    scoring: Scoring
    store_cv_results: bool
    alpha_per_target: bool
    alpha_: float | Array
    best_score_: float | Array
    # For `plot.regularization_path`. Release 0.3 did not record them.
    _score_path: tuple[Array, Array, Array]  # alphas, mean scores, and their standard errors or NaN
    _coef_path: Array | None  # by alpha and feature

    def __init__(
        self,
        alphas: ArrayLike = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        scoring: Scoring = None,
        cv: CV = None,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
        alpha_per_target: bool = False,
        max_iter: int | None = 1000,
        tol: float = 1e-4,
        solver: str | Solver = "auto",
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: bool = False,
        checkpoint_dir: Location | None = None,
        penalty_factor: Factors = None,
        standardize: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def _cross_validate(self, data: Dataset, groups: Data, reporter: Reporter) -> None:
        alphas = self._checked_alphas(groups)
        self.__dict__.pop("cv_results_", None)
        folds = None if self.cv is None else make_folds(self.cv, data, groups)
        with self._training(data, self._problem_at(data, alphas.min())) as (trainer, factors):
            if folds is None:
                self._choose_by_leaving_out(data, alphas, factors)
            else:
                self._choose_on_folds(data, alphas, factors, folds, trainer, reporter)
            problem = self._problem(data).times(factors)
            start = self._warm_coefficients(data, problem)
            self._solve(data, trainer, problem, start, reporter)

    def _checked_alphas(self, groups: Data) -> Array:
        alphas = read_grid(self.alphas, "alphas")
        allowed = (alphas > 0) if self.cv is None else (alphas >= 0)
        if not (np.isfinite(alphas) & allowed).all():
            raise ValueError(
                f"alphas must be finite numbers above 0, or with folds also 0. Got {self.alphas!r}."
            )
        if self.cv is None and groups is not None:
            raise ValueError("Leave-one-out would ignore groups. Use folds, such as cv=5.")
        for name in ("store_cv_results", "alpha_per_target"):
            if self.cv is not None and getattr(self, name):
                raise ValueError(f"{name}=True needs leave-one-out, which is cv=None.")
        return alphas

    def _choose_on_folds(
        self,
        data: Dataset,
        alphas: Array,
        factors: PenaltyFactors | None,
        folds: Folds,
        trainer: Trainer,
        reporter: Reporter,
    ) -> None:
        check_size(len(alphas), folds, "alphas")
        order = np.argsort(-alphas, kind="stable")
        path = [self._problem_at(data, alpha) for alpha in alphas[order]]
        fitter = path_fitter(trainer, path[0], factors, folds, averaged=False, together=True)
        # The fitter knows only the variance of y minus the offset.
        scoring = self.scoring or ("r2" if "offset" in data.extra_shapes else None)
        scorer = scorer_of(scoring, data, fitter) if scoring else by_r2(fitter)
        search = Search(fitter, scorer, [path], "means" if _keeps_path(data, alphas) else None)
        found, given = self._search(search, data, folds, reporter), np.argsort(order)
        scores, errors = summarised(found.scores[0][given])
        self._choose(alphas, scores)
        self._score_path = alphas, scores, errors
        self._coef_path = sp.vstack(found.means[0]).toarray()[given, :-1] if found.means else None

    def _choose_by_leaving_out(
        self, data: Dataset, alphas: Array, factors: PenaltyFactors | None
    ) -> None:
        penalties = (ElasticNetPenalty(l2=1.0),) * int(np.prod(data.target_shape))
        problem = replace(self._problem_at(data, 1.0), penalties=penalties, scale=1.0)
        keep = self.store_cv_results or self.scoring is not None
        found = leave_one_out(data, problem.times(factors), alphas, keep, self._threads())
        scores, apart = -found.squares / data.n_rows, self.alpha_per_target and len(penalties) > 1
        if keep:
            (y, weight), errors = data.targets(), np.concatenate(found.errors)
            results = errors**2 if weight is None else weight[:, None, None] * errors**2
        if self.scoring is not None:
            results = y.reshape(len(y), -1, 1) - errors
            rows, by_alpha = np.arange(len(y)), np.moveaxis(results, 2, 0)
            parts = [slice(k, k + 1) for k in range(len(penalties))] if apart else [slice(None)]
            scorers = [judge_of(self.scoring, data, part) for part in parts]
            pairs = zip(scorers, parts, strict=True)
            scores = np.array([[f(rows, each[:, part]) for each in by_alpha] for f, part in pairs])
        if self.store_cv_results:
            self.cv_results_ = results if data.target_shape else results[:, 0]
        means = scores.mean(axis=0)
        self._choose(alphas, scores if apart else means)
        with np.errstate(over="ignore", invalid="ignore"):
            variances = (found.fourths / data.n_rows - means**2).clip(0) / (data.n_rows - 1)
        known = np.isfinite(variances) & (self.scoring is None)  # a scorer judges all rows at once
        self._score_path = alphas, means, np.where(known, np.sqrt(variances), np.nan)
        self._coef_path = found.coefs if _keeps_path(data, alphas) else None

    def _choose(self, alphas: Array, scores: Array) -> None:
        if scores.ndim == 1:
            (best,) = best_of(scores)
            self.alpha_, self.best_score_ = float(alphas[best]), float(scores[best])
        else:
            each = np.ravel([best_of(own) for own in scores])
            self.alpha_, self.best_score_ = alphas[each], scores[np.arange(len(each)), each]

    def _problem_at(self, data: Dataset, alpha: float | ArrayLike) -> Problem:
        return ridge_problem(alpha, data, self.fit_intercept, positive=False)

    def _problem(self, data: Dataset) -> Problem:
        return self._problem_at(data, self.alpha_)


def _keeps_path(data: Dataset, alphas: Array) -> bool:
    return data.target_shape in ((), (1,)) and data.n_features * len(alphas) <= _MOST_PATH_VALUES
