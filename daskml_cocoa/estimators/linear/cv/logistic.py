"""LogisticRegressionCV."""

from numbers import Integral
from typing import ClassVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from sklearn.metrics import get_scorer

from daskml_cocoa._files import Location
from daskml_cocoa._typing import Array, Data
from daskml_cocoa.data import Dataset
from daskml_cocoa.estimators.base import Constraints, Seed
from daskml_cocoa.estimators.evaluation.scoring import Scorer
from daskml_cocoa.estimators.linear.classifier import ClassWeight
from daskml_cocoa.estimators.linear.logistic import LOGISTIC_CONSTRAINTS, LogisticModel
from daskml_cocoa.estimators.linear.penalty_factor import Factors
from daskml_cocoa.estimators.progress import Reporter
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.selection.choice import path_fitter
from daskml_cocoa.linear.selection.folds import CV, make_folds
from daskml_cocoa.linear.selection.grids import check_length, check_size, read_grid
from daskml_cocoa.linear.selection.scorers import by_loss
from daskml_cocoa.linear.selection.search import Search
from daskml_cocoa.linear.solver import Solver

from .base import GRID, CrossValidated, best_of, widest_problem
from .scoring import SCORING, Classified, Scoring, own_metric, scorer_of

_N_POINTS = 10


class LogisticRegressionCV(CrossValidated, LogisticModel):
    """`LogisticRegression`, with the penalty that has the best cross-validated score.

    The data is loaded once. With two classes, each pass over it serves all the folds.

    Parameters
    ----------
    Cs : int or array-like, default=10
        The values, or how many to spread from 1e-4 to 1e4 on a logarithmic scale.
    alphas : int or array-like, default=10
        scikit-learn's newer way to set `Cs`, which are 1 / alphas. Set only one of them.
    l1_ratios : array-like, default=None
        None is 0, or 1 with `penalty="l1"`.
    cv : int, splitter or list of (train, test), default=None
        None is five stratified folds.
    scoring : str or callable, default=None
        None chooses by log-loss, and leaves `score` as the accuracy. A callable gets the held-out
        margins in place of X.
    refit : bool, default=True
        Fit all the rows with the best setting. If False, average each fold's best model.
    use_legacy_attributes : bool, default=True
        Shape the attributes as scikit-learn 1.9 does by default, with dicts by class.
    penalty, class_weight, intercept_scaling, dual, n_jobs
        As for `LogisticRegression`.
    %(parameters)s

    Attributes
    ----------
    classes_, Cs_, alphas_, l1_ratios_ : ndarray
    alpha_ : float
    C_, l1_ratio_, scores_, coefs_paths_
        Shaped as in scikit-learn, and so is `n_iter_`, which counts the rounds on the folds.
        `coefs_paths_` is kept sparse, and made dense each time that you read it.
    %(attributes)s

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from daskml_cocoa import LogisticRegressionCV
    >>> model = LogisticRegressionCV(Cs=[0.001, 10], use_legacy_attributes=False)
    >>> model.fit(*load_iris(return_X_y=True)).C_
    10.0
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **LOGISTIC_CONSTRAINTS,
        **dict.fromkeys(("Cs", "alphas"), GRID),
        "l1_ratios": ["array-like", None],
        "cv": ["cv_object"],
        "scoring": SCORING,
        "refit": ["boolean"],
        "use_legacy_attributes": ["boolean"],
    }
    Cs: int | ArrayLike
    alphas: int | ArrayLike
    l1_ratios: ArrayLike | None
    scoring: Scoring
    refit: bool
    use_legacy_attributes: bool
    C_: float | Array
    l1_ratio_: float | Array
    scores_: Array | dict[object, Array]
    _coefs_paths: sp.csr_array  # a row for each of the scores and each class

    def __init__(
        self,
        *,
        Cs: int | ArrayLike = _N_POINTS,
        alphas: int | ArrayLike = _N_POINTS,
        l1_ratios: ArrayLike | None = None,
        fit_intercept: bool = True,
        cv: CV = None,
        dual: bool = False,
        penalty: str | None = "deprecated",
        scoring: Scoring = None,
        solver: str | Solver = "auto",
        tol: float = 1e-4,
        max_iter: int | None = 1000,
        class_weight: ClassWeight = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Seed = None,
        use_legacy_attributes: bool = True,
        warm_start: bool = False,
        checkpoint_dir: Location | None = None,
        penalty_factor: Factors = None,
        standardize: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def _cross_validate(self, data: Dataset, groups: Data, reporter: Reporter) -> None:
        (Cs, self.alphas_), ratios = self._strengths(), self._ratios()
        self.Cs_, self.l1_ratios_ = Cs, ratios
        folds, order = make_folds(self.cv, data, groups), np.argsort(Cs)
        check_size(len(Cs) * len(ratios), folds, "Cs, l1_ratios")
        folds.check_classes(data)
        corners = {(Cs.min(), ratios.min()), (Cs.min(), ratios.max()), (Cs.max(), ratios.min())}
        kinds = [self._problem_at(data, *corner) for corner in sorted(corners)]
        paths = [[self._problem_at(data, C, ratio) for C in Cs[order]] for ratio in ratios]
        with self._training(data, widest_problem(kinds, folds)) as (trainer, factors):
            fitter = path_fitter(trainer, kinds[0], factors, folds, averaged=False, together=True)
            scorer = scorer_of(self.scoring, data, fitter) if self.scoring else by_loss(fitter)
            search = Search(fitter, scorer, paths, keep="coefs")
            found = self._search(search, data, folds, reporter)
            assert found.coefs is not None
            # By fold, C as given, and ratio: among equal scores, scikit-learn takes the first.
            places = np.arange(found.scores.size).reshape(found.scores.shape)
            scores, places, rounds = (
                np.swapaxes(each[:, np.argsort(order)], 0, 2)
                for each in (found.scores, places, found.rounds)
            )
            start = np.mean([found.coefs[at].toarray() for at in self._choose(scores, places)], 0)
            problem = self._problem(data).times(factors)
            if self.refit:
                warm = self._warm_coefficients(data, problem)
                self._solve(data, trainer, problem, start if warm is None else warm, reporter)
            else:
                self._keep_average(data, problem, start)
                self.solver_, self.n_blocks_ = trainer.solver.name, len(trainer.shards)
            self._shape_results(scores, places, rounds, found.coefs, problem.bias)

    @property
    def coefs_paths_(self) -> Array | dict[object, Array]:
        """Every fold's coefficients at every setting, with any intercept last."""
        if "coefs_paths_" in vars(self):  # as release 0.3.0 stored it
            return vars(self)["coefs_paths_"]
        scores = self.scores_
        grid = np.shape(next(iter(scores.values())) if isinstance(scores, dict) else scores)
        coefs = self._coefs_paths.toarray().reshape(*grid, -1, self._coefs_paths.shape[1])
        if isinstance(scores, dict):
            return dict(zip(scores, np.moveaxis(coefs, -2, 0), strict=True))
        return coefs

    @coefs_paths_.setter
    def coefs_paths_(self, paths: Array | dict[object, Array]) -> None:
        self.__dict__["coefs_paths_"] = paths

    def score(
        self, X: Data, y: Data, sample_weight: Data | None = None, offset: Data | None = None
    ) -> float:
        """The score that `scoring` names, or else the accuracy."""
        if self.scoring in (None, "accuracy"):
            return super().score(X, y, sample_weight, offset)
        self._check_fitted()
        if metric := own_metric(self.scoring, self.classes_):
            scorer = self.scoring if isinstance(self.scoring, Scorer) else Scorer(metric.name)
            return scorer(self, X, y, sample_weight, offset)
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        if offset is not None:  # which no scorer passes on
            model, margins = Classified(self.classes_), self.decision_function(X, offset)
            return float(get_scorer(self.scoring)(model, margins, y, **weights))
        return float(get_scorer(self.scoring)(self, X, y, **weights))

    def _strengths(self) -> tuple[Array, Array]:
        """The Cs, and the alphas."""
        by_alphas = not np.array_equal(self.alphas, _N_POINTS)
        if by_alphas and not np.array_equal(self.Cs, _N_POINTS):
            raise ValueError("Cs and alphas both set the penalties to try. Give only one.")
        name, given = ("alphas", self.alphas) if by_alphas else ("Cs", self.Cs)
        if isinstance(given, Integral):
            check_length(int(given), name)
            Cs = np.logspace(-4, 4, int(given))
            return Cs, 1 / Cs
        values = read_grid(given, name)
        with np.errstate(divide="ignore"):
            Cs, alphas = (1 / values, values) if by_alphas else (values, 1 / values)
        if not (Cs > 0).all():
            allowed = "finite and at least 0" if by_alphas else "numbers above 0"
            raise ValueError(f"{name} must be {allowed}. Got {given!r}.")
        return Cs, alphas

    def _ratios(self) -> Array:
        if self.penalty is None:
            raise ValueError("penalty=None leaves nothing to choose. Use LogisticRegression.")
        given = [None] if self.l1_ratios is None else read_grid(self.l1_ratios, "l1_ratios")
        ratios = np.array([self._effective_l1_ratio(ratio) for ratio in given])
        if not ((ratios >= 0) & (ratios <= 1)).all():
            raise ValueError(f"l1_ratios must be numbers in [0, 1]. Got {self.l1_ratios!r}.")
        return ratios

    def _choose(self, scores: Array, places: Array) -> Array:
        """Set the chosen penalty, and return the place of each fold's chosen coefficients."""
        chosen = [best_of(scores.sum(axis=0) if self.refit else own) for own in scores]
        C, ratio = np.transpose(chosen)
        mean = np.median if self.refit else np.mean  # of equal values, without rounding
        self.C_, self.l1_ratio_ = float(mean(self.Cs_[C])), float(mean(self.l1_ratios_[ratio]))
        self.alpha_ = float(mean(self.alphas_[C]))
        return places[np.arange(len(places)), C, ratio]

    def _keep_average(self, data: Dataset, problem: Problem, coef: Array) -> None:
        self.coef_, self.intercept_ = self._shaped(coef[:, :-1], problem.bias * coef[:, -1], data)
        self.dual_gap_ = np.nan  # an average is the optimum of no problem
        self.solver_info_ = {"stages": [], "rounds": []}  # like `history_`, of the final fit
        for stale in ("history_", "_column_scales", "_column_means"):
            self.__dict__.pop(stale, None)

    def _shape_results(
        self, scores: Array, places: Array, rounds: Array, coefs: list[sp.csr_array], bias: float
    ) -> None:
        """From arrays by fold, C and ratio. `places` are those of the coefficients in `coefs`."""
        if not self.use_legacy_attributes:
            scores, places, rounds = (np.swapaxes(each, 1, 2) for each in (scores, places, rounds))
        self.__dict__.pop("coefs_paths_", None)
        self._coefs_paths = _stacked([coefs[at] for at in places.flat], bias)
        if not self.use_legacy_attributes:
            self.scores_, self.n_iter_ = scores, rounds
            return
        if self.l1_ratios is None:
            scores, rounds = scores[:, :, 0], rounds[:, :, 0]
        labels = self.classes_[list(self._outputs())]
        self.scores_ = {label: scores.copy() for label in labels}
        self.n_iter_ = rounds[None]
        self.C_, self.l1_ratio_ = np.repeat([[self.C_], [self.l1_ratio_]], len(labels), axis=1)

    def _setting(self) -> tuple[float, float]:
        return np.ravel(self.C_)[0], np.ravel(self.l1_ratio_)[0]


def _stacked(coefs: list[sp.csr_array], bias: float) -> sp.csr_array:
    """One below the other, with any intercepts in the user's units, and centred if of classes."""
    whole = sp.vstack(coefs, "csr")
    if not bias:
        return whole[:, :-1]
    intercepts = bias * whole[:, [-1]].toarray().reshape(len(coefs), -1)
    if intercepts.shape[1] > 1:
        intercepts -= intercepts.mean(axis=1, keepdims=True)
    return sp.hstack([whole[:, :-1], sp.csr_array(intercepts.reshape(-1, 1))], "csr")
