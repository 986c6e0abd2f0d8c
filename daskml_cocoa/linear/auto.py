"""Which solver runs."""

from daskml_cocoa._sklearn import check_parameters

from .problem import Problem
from .solver import SMALL_ENTRIES, Shape, Solver
from .solvers.cocoa.solver import CoCoA
from .solvers.gram import Gram
from .solvers.interior_point.fallback import Fallback
from .solvers.interior_point.solver import InteriorPoint
from .solvers.newton.hessian import MOST_COUPLED
from .solvers.newton.solver import Newton
from .solvers.parameter_server.solver import ParameterServer
from .solvers.quasi_newton.solver import QuasiNewton
from .solvers.row_space import RowSpace
from .solvers.strads.solver import Shotgun, Strads
from .solvers.succession import Succession
from .solvers.working_set.solver import WorkingSet

SOLVERS: dict[str, type[Solver]] = {
    kind.name: kind
    for kind in (CoCoA, Gram, Newton, QuasiNewton, WorkingSet, Strads, Shotgun, ParameterServer)
}

# Up to this many features, a matrix of their products is cheap to make, send and factorise.
_NARROW = 2048
_FEW = 256
_TALL = 4  # rows for each feature, from which a problem is better conditioned than its dual
# Rounds in which a gap must halve, or another solver takes over.
_PATIENT, _IMPATIENT = 150, 15
# By the first solver's name: rounds in which its gap must fall to a quarter, or the interior-point
# method takes over. Any other solver gets `_USUAL`.
_BEFORE_FALLBACK = {"working_set": 3, "newton": 80, "quasi_newton": 200}
_USUAL = 100


def choose(solver: str | Solver, problem: Problem, shape: Shape) -> Solver:
    """The solver asked for, if it can take the problem. It never depends on the cluster."""
    if isinstance(solver, str):
        solver = _auto(problem, shape) if solver == "auto" else SOLVERS[solver]()
    check_parameters(solver)
    if obstacle := solver.obstacle(problem, shape):
        able = [name for name, kind in SOLVERS.items() if not kind().obstacle(problem, shape)]
        raise ValueError(
            f"The solver {solver.name!r} cannot fit this model: {obstacle}. These can: "
            f"{', '.join(map(repr, ['auto', *able]))}."
        )
    return solver


def _auto(problem: Problem, shape: Shape) -> Solver:
    solver = _fastest(problem, shape)
    if isinstance(solver, Gram) or InteriorPoint().obstacle(problem, shape):
        return solver
    return Fallback(solver, _patience(solver))


def _patience(solver: Solver) -> int:
    if isinstance(solver, Succession):  # its second solver may run from the first round
        return max(_USUAL, _patience(solver.second))
    return _BEFORE_FALLBACK.get(solver.name, _USUAL)


def _fastest(problem: Problem, shape: Shape) -> Solver:
    p, outputs, loss = shape.n_features, problem.n_outputs, problem.loss
    narrow = p <= (2 * _NARROW if loss.quadratic else _NARROW)
    narrow = narrow and (p <= _FEW or outputs * p**2 <= 16 * _NARROW**2)
    tall = shape.n_rows >= _TALL * p
    if not WorkingSet().obstacle(problem, shape):
        # With more features than rows, an L1 penalty leaves most unused, and products are wasted.
        if not narrow and tall and shape.sparse:
            return QuasiNewton()
        if not narrow or p > max(shape.n_rows, _FEW):
            return WorkingSet()
    if narrow and not Gram().obstacle(problem, shape):
        return Gram()
    if p > _FEW and not RowSpace().obstacle(problem, shape):
        return RowSpace()
    if QuasiNewton().obstacle(problem, shape):
        return Newton()
    if narrow and (problem.kinked or not loss.coupled or outputs * p <= MOST_COUPLED):
        return Newton()
    products_fit = outputs * p**2 <= 16 * _NARROW**2
    if not loss.smooth:
        return Succession(CoCoA("dual"), Newton() if products_fit else QuasiNewton(), _PATIENT)
    if _suits_cocoa(problem, shape) and not tall:
        return Succession(CoCoA("dual"), QuasiNewton(), _IMPATIENT, needs_even_columns=True)
    return Succession(QuasiNewton(), Newton(), _PATIENT) if narrow else QuasiNewton()


def _suits_cocoa(problem: Problem, shape: Shape) -> bool:
    """Its rounds grow with the blocks, and its vectors have room for features that no row has."""
    if CoCoA("dual").obstacle(problem, shape):
        return False
    if not shape.sparse:  # a preconditioner would lead out of the rows' span, where the optimum is
        return _TALL * shape.n_rows <= shape.n_features
    if problem.loss.coupled:
        return False
    roomy = problem.n_outputs > 1 and 8 * shape.n_features > max(shape.nnz, SMALL_ENTRIES // 8)
    return shape.small and not roomy
