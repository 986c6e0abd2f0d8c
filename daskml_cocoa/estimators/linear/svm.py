"""LinearSVC and LinearSVR."""

from typing import ClassVar

from sklearn.base import clone

from daskml_cocoa._files import Location
from daskml_cocoa._lazy import deferred
from daskml_cocoa._sklearn import StrOptions
from daskml_cocoa._typing import Array, Data, Predicted
from daskml_cocoa.data import Dataset
from daskml_cocoa.estimators.base import Constraints, Regressor, Seed
from daskml_cocoa.estimators.class_weight import class_weights
from daskml_cocoa.linear.objectives import (
    ElasticNetPenalty,
    Hinge,
    Insensitive,
    SquaredHinge,
    SquaredInsensitive,
)
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solver import Solver
from daskml_cocoa.linear.solvers.cocoa.solver import CoCoA

from .base import LINEAR_CONSTRAINTS, NON_NEGATIVE, POSITIVE, LinearModel
from .classifier import CLASS_WEIGHT, ClassWeight, LinearClassifier
from .penalty_factor import Factors

dask, da = deferred("dask"), deferred("dask.array")

_SVM_CONSTRAINTS: Constraints = {
    **LINEAR_CONSTRAINTS,
    "C": [POSITIVE],
    "dual": ["boolean", StrOptions({"auto"})],
    "intercept_scaling": [POSITIVE],
}


class _SupportVectorMachine(LinearModel):
    C: float
    loss: str
    dual: bool | str
    intercept_scaling: float

    def _intercept_rule(self) -> tuple[float, bool]:
        """The value in the intercept's column, and whether it is penalised."""
        return (float(self.intercept_scaling), True) if self.fit_intercept else (0.0, False)

    def _asked_solver(self, problem: Problem) -> str | Solver:
        """`dual` picks CoCoA's form, if that is open and the form can take the problem."""
        asked = super()._asked_solver(problem)
        solver = CoCoA() if asked == "cocoa" else asked
        possible = problem.penalties[0].strongly_convex if self.dual else problem.loss.smooth
        if isinstance(solver, CoCoA) and solver.form == "auto" != self.dual and possible:
            return clone(solver).set_params(form="dual" if self.dual else "primal")
        return solver


class LinearSVC(_SupportVectorMachine, LinearClassifier):
    """A linear support vector classifier.

    It minimises, summed over classes against the rest::

        penalty(w, b / intercept_scaling) + C * Σ weight * loss(y * (Xw + b))

    As in scikit-learn the intercept is penalised, and with three or more classes a class's weight
    applies where it is the one and not where it is among the rest.

    Parameters
    ----------
    penalty : {"l2", "l1"}, default="l2"
        ½‖w‖² or ‖w‖₁, which needs the squared hinge.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
    C : float, default=1.0
    class_weight : dict or "balanced", default=None
    intercept_scaling : float, default=1
    dual : "auto" or bool, default="auto"
        The form that CoCoA takes when it is asked for, where both are possible.
    multi_class : {"ovr"}, default="ovr"
    keep_duals : bool, default=False
        Keep `dual_coef_`. The fit then goes on until those very duals close the gap.
    %(parameters)s

    Attributes
    ----------
    classes_ : ndarray
    %(attributes)s

    Examples
    --------
    >>> from daskml_cocoa import LinearSVC
    >>> LinearSVC().fit([[-1.0], [1.0]], ["no", "yes"]).predict([[0.4]]).tolist()
    ['yes']
    """

    _parameter_constraints: ClassVar[Constraints] = {
        **_SVM_CONSTRAINTS,
        "class_weight": CLASS_WEIGHT,
        "keep_duals": ["boolean"],
        "loss": [StrOptions({"hinge", "squared_hinge"})],
        "multi_class": [StrOptions({"ovr"})],
        "penalty": [StrOptions({"l1", "l2"})],
    }
    penalty: str
    _duals: Array | None = None
    _lazy_duals: bool = False

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | str = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: ClassWeight = None,
        verbose: int = 0,
        random_state: Seed = None,
        max_iter: int | None = 1000,
        solver: str | Solver = "auto",
        warm_start: bool = False,
        checkpoint_dir: Location | None = None,
        penalty_factor: Factors = None,
        standardize: bool = False,
        keep_duals: bool = False,
    ) -> None:
        self._store_parameters(locals())

    @property
    def dual_coef_(self) -> Predicted:
        """Each training row's dual variable times its sign, shaped as `decision_function` is.

        With a plain L2 penalty, `dual_coef_.T @ X` is `coef_`, as nearly as the gap implies. It is
        a dask array if X was lazy, although the model holds its values, so as to outlive a cluster.
        """
        if self._duals is None:
            raise AttributeError("dual_coef_ is there only after a fit with keep_duals=True.")
        duals = self._duals[0] if len(self._duals) == 1 else self._duals.T
        return da.from_array(duals) if self._lazy_duals else duals

    def _fit(self, data: Dataset, *given: Data) -> None:
        super()._fit(data, *given)
        self._lazy_duals = dask.is_dask_collection(given[0])

    def _keep_duals(self, duals: Array | None) -> None:
        self._duals = duals

    def _problem(self, data: Dataset) -> Problem:
        if (self.penalty, self.loss) == ("l1", "hinge"):
            raise ValueError(
                "penalty='l1' with loss='hinge' is not supported: use 'squared_hinge'."
            )
        penalty = ElasticNetPenalty(l1=1.0) if self.penalty == "l1" else ElasticNetPenalty(l2=1.0)
        classes = self._outputs()
        return Problem(
            Hinge() if self.loss == "hinge" else SquaredHinge(),
            (penalty,) * len(classes),
            float(self.C),
            *self._intercept_rule(),
            classes=classes,
            class_weight=class_weights(self.class_weight, data),
            weigh_rest=len(classes) == 1,
        )

    def _shaped(self, coef: Array, intercept: Array, data: Dataset) -> tuple[Array, Array | float]:
        return coef, intercept if self.fit_intercept else 0.0


class LinearSVR(_SupportVectorMachine, Regressor):
    """Linear support vector regression.

    It minimises::

        ½ ||(w, b / intercept_scaling)||² + C * Σ weight * loss(y - Xw - b)

    Parameters
    ----------
    epsilon : float, default=0.0
        Errors up to this cost nothing. At 0 the default loss is absolute deviation.
    loss : {"epsilon_insensitive", "squared_epsilon_insensitive"}, default="epsilon_insensitive"
    C : float, default=1.0
    intercept_scaling : float, default=1.0
    dual : "auto" or bool, default="auto"
        The form that CoCoA takes when it is asked for, where both are possible.
    %(parameters)s

    Attributes
    ----------
    %(attributes)s

    Examples
    --------
    >>> from daskml_cocoa import LinearSVR
    >>> X, y = [[1.0], [2.0], [3.0], [4.0], [5.0]], [1.0, 2.0, 90.0, 4.0, 5.0]
    >>> LinearSVR(C=10).fit(X, y).coef_.round(1)
    array([1.])
    """

    _task = "regression"
    _parameter_constraints: ClassVar[Constraints] = {
        **_SVM_CONSTRAINTS,
        "epsilon": [NON_NEGATIVE],
        "loss": [StrOptions({"epsilon_insensitive", "squared_epsilon_insensitive"})],
    }
    epsilon: float

    def __init__(
        self,
        *,
        epsilon: float = 0.0,
        tol: float = 1e-4,
        C: float = 1.0,
        loss: str = "epsilon_insensitive",
        fit_intercept: bool = True,
        intercept_scaling: float = 1.0,
        dual: bool | str = "auto",
        verbose: int = 0,
        random_state: Seed = None,
        max_iter: int | None = 1000,
        solver: str | Solver = "auto",
        warm_start: bool = False,
        checkpoint_dir: Location | None = None,
        penalty_factor: Factors = None,
        standardize: bool = False,
    ) -> None:
        self._store_parameters(locals())

    def _problem(self, data: Dataset) -> Problem:
        kind = Insensitive if self.loss == "epsilon_insensitive" else SquaredInsensitive
        penalties = (ElasticNetPenalty(l2=1.0),)
        return Problem(kind(self.epsilon), penalties, float(self.C), *self._intercept_rule())

    def _shaped(self, coef: Array, intercept: Array, data: Dataset) -> tuple[Array, Array | float]:
        return coef[0], intercept if self.fit_intercept else 0.0
