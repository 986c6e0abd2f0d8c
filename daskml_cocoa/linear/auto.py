"""Which solver runs."""

from daskml_cocoa._sklearn import check_parameters

from .problem import Problem
from .solver import Shape, Solver
from .solvers.cocoa.solver import CoCoA
from .solvers.gram import Gram
from .solvers.newton.solver import Newton
from .solvers.parameter_server.solver import ParameterServer
from .solvers.strads.solver import Shotgun, Strads
from .solvers.working_set.solver import WorkingSet

SOLVERS: dict[str, type[Solver]] = {
    kind.name: kind for kind in (CoCoA, Gram, Newton, WorkingSet, Strads, Shotgun, ParameterServer)
}

# Up to this many features, a matrix of their products is cheap to make, send and factorise.
_NARROW = 2048
_FEW = 256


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
    p = shape.n_features
    narrow = p <= (2 * _NARROW if problem.loss.quadratic else _NARROW)
    narrow = narrow and (p <= _FEW or problem.n_outputs * p**2 <= 16 * _NARROW**2)
    # With more features than rows, an L1 penalty leaves most unused, and products are wasted.
    selective = not WorkingSet().obstacle(problem, shape)
    if selective and (not narrow or p > max(shape.n_rows, _FEW)):
        return WorkingSet()
    if not narrow:
        return CoCoA()
    return Newton() if Gram().obstacle(problem, shape) else Gram()
