"""What the linear estimators share: choosing and running a solver, and reading its result."""

import inspect
import sys
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from numbers import Integral, Real
from typing import ClassVar, Self

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._sklearn import Hidden, Interval, StrOptions
from daskml_cocoa._typing import Array, Data, Matrix
from daskml_cocoa.data import Dataset
from daskml_cocoa.estimators.base import COMMON_CONSTRAINTS, Constraints, Estimator, Predictor, Task
from daskml_cocoa.estimators.progress import Reporter, reporting
from daskml_cocoa.linear.auto import SOLVERS, choose
from daskml_cocoa.linear.diagnostics.intercept import better_intercept
from daskml_cocoa.linear.kernels.lines import multiply
from daskml_cocoa.linear.objectives import PenaltyFactors
from daskml_cocoa.linear.plan import Plan
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solver import Shape, Solver
from daskml_cocoa.linear.trainer import Solution, Trainer

from .convergence import Convergence
from .penalty_factor import Factors, check_unpenalised, penalty_factors, read_factors

# These pick among scikit-learn's serial algorithms, and here mean "auto".
_SERIAL_SOLVERS = {
    *("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga"),
    *("svd", "cholesky", "lsqr", "sparse_cg"),
}
NON_NEGATIVE = Interval(Real, 0, None, closed="left")
POSITIVE = Interval(Real, 0, None, closed="neither")
RATIO = Interval(Real, 0, 1, closed="both")
SOLVER_CONSTRAINTS: Constraints = {
    **COMMON_CONSTRAINTS,
    "fit_intercept": ["boolean"],
    "max_iter": [Interval(Integral, 1, sys.maxsize, closed="both"), None],
    "solver": [StrOptions({"auto", *SOLVERS, *_SERIAL_SOLVERS}), Solver, Hidden(Plan)],
    "tol": [NON_NEGATIVE],
    "warm_start": ["boolean"],
}
LINEAR_CONSTRAINTS: Constraints = {
    **SOLVER_CONSTRAINTS,
    "penalty_factor": ["array-like", dict, None],
    "standardize": ["boolean"],
}
_DEFAULT_ROUNDS = 1000

_PENALTY_PARAMETERS = """penalty_factor : array-like of shape (n_features,) or dict, default=None
        Multiplies each feature's penalty, and 0 leaves it unpenalised. A dict goes by column
        name, and gives 1 to the columns that it leaves out.
    standardize : bool, default=False
        Penalise the coefficients of columns scaled to a weighted standard deviation of 1.
        `coef_` is still in the units of X."""
_SOLVER_PARAMETERS = """fit_intercept : bool, default=True
    solver : str or solver object, default="auto"
        "auto" goes by the data's shape. The others are "cocoa", "gram", "newton",
        "quasi_newton", "working_set", "strads", "shotgun", "parameter_server", and the objects
        of `daskml_cocoa.solvers`.
    tol : float, default=1e-4
        The largest duality gap to accept, relative to the objective.
    max_iter : int, default=1000
        The most rounds to take.
    warm_start : bool, default=False
        Start from the last fit's coefficients.
    random_state : int, RandomState or None, default=None
        With the same chunks and on like CPUs, it decides the model bit for bit. None is 0.
    verbose : bool, default=False
        Show a progress bar.
    checkpoint_dir : path, default=None
        A folder in which the fit saves its progress, and from which the same fit resumes."""
_SHARED_ATTRIBUTES = """coef_, intercept_ : ndarray or float
        Shaped as in scikit-learn.
    dual_gap_ : float
        An upper bound on how far the objective is above its optimum. NaN without a penalty.
    history_ : dict of ndarray
        For each round: `seconds` so far, the `primal` and `dual` objectives, and `bytes` sent.
    n_iter_, n_blocks_ : int
    solver_ : str
        The name of the solver that ran last.
    solver_info_ : dict
        The `stages` that ran and the `rounds` of each. For CoCoA, also its `form`, `local_steps`
        (H), `gamma`, `sigma` (σ′), whether it was `damped`, and the round of any `fallback`."""


class LinearModel(Estimator):
    """A subclass states its `_problem`, and how coefficients are shaped."""

    _task: ClassVar[Task]
    coef_: Array
    intercept_: float | Array
    fit_intercept: bool
    solver: str | Solver
    tol: float
    max_iter: int | None
    warm_start: bool
    penalty_factor: Factors = None
    standardize: bool = False
    keep_duals: bool = False
    solver_info_: dict[str, object]
    _column_means: Array  # of the columns in `_column_scales`; release 0.3 did not record them
    _cost_scale: float | None = None  # of the fit's problem, by which `coef_table` knows its rows

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        if cls.__doc__:
            shared = {
                "%(parameters)s": f"{_PENALTY_PARAMETERS}\n    {_SOLVER_PARAMETERS}",
                "%(solver_parameters)s": _SOLVER_PARAMETERS,
                "%(attributes)s": _SHARED_ATTRIBUTES,
            }
            cls.__doc__ = inspect.cleandoc(cls.__doc__)  # as Python 3.13 has done already
            for mark, text in shared.items():
                cls.__doc__ = cls.__doc__.replace(mark, text.replace("\n    ", "\n"))

    def fit(self, X: Data, y: Data, sample_weight: Data | None = None) -> Self:
        """Fit on the current Dask client, or on local threads if there is none.

        Parameters
        ----------
        X : NumPy, SciPy sparse, pandas or Dask data of shape (n_samples, n_features)
        y : array-like or Dask data with a target for each row
        sample_weight : array-like or Dask data of shape (n_samples,), default=None
        """
        with self._fitting(X, y, sample_weight, self._task) as data:
            self._fit(data, X, y, sample_weight)
        return self

    def _fit(self, data: Dataset, *given: Data) -> None:
        """`given` is X, y and the weights as the user passed them, for callbacks."""
        with reporting(self, self._rounds(), *given) as reporter:
            problem = self._problem(data)
            with self._training(data, problem) as (trainer, factors):
                start = self._warm_coefficients(data, problem)
                self._solve(data, trainer, problem.times(factors), start, reporter)

    def _keep_duals(self, duals: Array | None) -> None:
        """For an estimator that has the parameter `keep_duals`."""

    @abstractmethod
    def _problem(self, data: Dataset) -> Problem: ...

    @abstractmethod
    def _shaped(self, coef: Array, intercept: Array, data: Dataset) -> tuple[Array, Array | float]:
        """`coef_` and `intercept_`, from arrays with a row for each output."""

    def _rounds(self) -> int:
        return self.max_iter or _DEFAULT_ROUNDS

    def _asked_solver(self, problem: Problem) -> str | Solver:
        serial = isinstance(self.solver, str) and self.solver in _SERIAL_SOLVERS
        return "auto" if serial else self.solver

    @contextmanager
    def _training(
        self, data: Dataset, problem: Problem, solver: Solver | None = None
    ) -> Iterator[tuple[Trainer, PenaltyFactors | None]]:
        """A trainer for `problem.times(factors)`, and the factors, which may need its blocks."""
        given, factors = np.ones(data.n_features if self.standardize else 0), None
        if self.penalty_factor is not None:
            given = read_factors(self.penalty_factor, data)
        if len(given):
            factors = penalty_factors(problem, given, None)
            check_unpenalised(problem.times(factors), data.schema)
        plan, convergence = solver and Plan.of(solver), Convergence(self, data.schema)
        with convergence, self._trainer(data, problem.times(factors), plan, convergence) as trainer:
            if self.standardize:
                columns = np.arange(data.n_features)
                deviations = trainer.audit.scales.of(columns, exact=True)[1]
                factors = penalty_factors(problem, given, deviations)
            yield trainer, factors

    def _trainer(
        self,
        data: Dataset,
        problem: Problem,
        plan: Plan | None,
        convergence: Convergence | None = None,
    ) -> Trainer:
        """Without `convergence`, nobody hears of a solve that falls short."""
        return Trainer(
            data,
            problem,
            plan or choose(self._asked_solver(problem), problem, Shape.of(data)),
            tol=self.tol,
            max_iter=self._rounds(),
            seed=self._seed(),
            threads=self._threads(),
            on_short=convergence.fell_short if convergence else None,
            overrun=bool(convergence and convergence.by_default),
        )

    def _warm_coefficients(self, data: Dataset, problem: Problem) -> Array | None:
        if not (self.warm_start and hasattr(self, "coef_")):
            return None
        coef = self._coef_rows()
        if coef.shape != (problem.n_outputs, data.n_features):
            raise ValueError(
                f"warm_start=True, but the last fit's coefficients have shape {coef.shape} and "
                f"this one needs {(problem.n_outputs, data.n_features)}. Set warm_start=False."
            )
        last = getattr(self, "intercept_", 0.0) / problem.bias if problem.bias else 0.0
        start = np.column_stack([coef, last + np.zeros(len(coef))])
        for row, penalty in zip(start, problem.penalties, strict=True):
            row[problem.penalised] = np.clip(row[problem.penalised], *penalty.bounds)
        return start

    def _solve(
        self,
        data: Dataset,
        trainer: Trainer,
        problem: Problem,
        start: Array | None,
        report: Reporter,
    ) -> None:
        def shaped(coef: Array) -> tuple[Array, Array | float]:
            return self._shaped(coef[:, :-1].copy(), problem.bias * coef[:, -1], data)

        def attributes(solution: Solution) -> dict[str, object]:
            return dict(zip(("coef_", "intercept_"), shaped(solution.coef), strict=True))

        trainer.shards.send_once(*(g for g in problem.penalties if not g.uniform))
        checkpoint = self._checkpoint(data, trainer.seed, start)
        observer = report.observer(attributes)
        solution = trainer.solve(problem, start, observer, checkpoint, self.keep_duals)
        if problem.penalise_intercept:
            self._check_penalised_intercept(data, trainer, problem, solution)
        self.coef_, self.intercept_ = shaped(solution.coef)
        self._cost_scale = problem.scale
        self.dual_gap_, self.history_ = solution.gap, solution.history
        self.n_iter_: int | Array = len(solution.history["primal"])
        self.n_blocks_ = len(trainer.shards)
        self.solver_, self.solver_info_ = solution.solver, solution.info
        self._keep_duals(solution.duals)
        used = np.flatnonzero(solution.coef[:, :-1].any(axis=0)).astype(np.int32)
        # For plots and explanations, which do not have the rows of the fit.
        self._column_means, deviations = trainer.audit.scales.of(used)
        self._column_scales = used, deviations

    def _check_penalised_intercept(
        self, data: Dataset, trainer: Trainer, problem: Problem, solution: Solution
    ) -> None:
        def solve(other: Problem) -> Array:
            with self._trainer(data, other, choose("auto", other, trainer.shape)) as second:
                return second.solve(other).coef

        if (needed := better_intercept(trainer, problem, solution, solve)) is not None:
            scaling = 10 ** np.ceil(np.log10(max(needed, 10 * problem.bias)))
            raise ValueError(
                f"{type(self).__name__} penalises the intercept, and that spoils this fit: a model "
                f"with an intercept of about ±{needed:.3g} is far better. Subtract the mean from "
                f"{'y and from ' * (problem.classes is None)}features that are far from zero, or "
                f"weaken that penalty with intercept_scaling={scaling:g}."
            )

    def _coef_rows(self) -> Array:
        coef: Matrix = self.coef_  # sparse after `sparsify`
        return coef.toarray() if sp.issparse(coef) else np.atleast_2d(coef)

    def _margins(self) -> Predictor:
        """X @ coef_.T + intercept_ for one block, with a column per output if there are several."""
        coef = self._coef_rows()
        return partial(_margins, coef, np.asarray(self.intercept_), len(coef) == 1)

    def _predictor(self) -> Predictor:
        return self._margins()

    def _check_loaded(self) -> None:
        super()._check_loaded()
        coef = self._coef_rows()
        if coef.shape[1:] != (self._schema.n_features,):
            raise ValueError("coef_ does not have one column per feature")
        np.broadcast_to(self.intercept_, len(coef))


def _margins(
    coef: Array, intercept: Array, flat: bool, X: Matrix, offset: Array | None = None
) -> Array:
    if coef.shape[1] != X.shape[1]:  # coef_ is the user's to set, and kernels check no bounds
        raise ValueError(f"coef_ has {coef.shape[1]} columns, but X has {X.shape[1]}.")
    margins = multiply(X, coef).T + intercept
    if offset is not None:
        margins += offset
    return margins[:, 0] if flat else margins
