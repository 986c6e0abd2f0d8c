"""Which solvers run: those of the first row of `TABLE` that matches and has no obstacle."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from daskml_cocoa._sklearn import check_parameters
from daskml_cocoa.runtime import ShardCalls

from .plan import Plan, Reserve, Stage, StallRule
from .problem import Problem
from .sizes import SIZES
from .solver import Run, Shape, Solver, SolverState
from .solvers.cocoa.solver import CoCoA
from .solvers.gram import Gram
from .solvers.interior_point.solver import InteriorPoint
from .solvers.newton.solver import Newton
from .solvers.newton.tuning import TUNING as NEWTON
from .solvers.parameter_server.solver import ParameterServer
from .solvers.quasi_newton.layout import head_share, survey
from .solvers.quasi_newton.solver import QuasiNewton
from .solvers.strads.solver import Shotgun, Strads
from .solvers.working_set.solver import WorkingSet, WorkingSetState


@dataclass(frozen=True)
class _Limits:
    #: Features whose products cost next to nothing, however many classes there are.
    few: int = 256
    #: Features whose products are cheap to make, send and factorise in every round.
    narrow: int = 2048
    #: The same for a squared loss, which needs its products only once.
    narrow_once: int = 4096
    #: The products of all the classes, which take half a gigabyte in each block.
    products: int = 1 << 26
    #: Rows for each feature, from which a problem is better conditioned than its dual.
    tall: int = 4
    #: Stored entries for each feature, under which most of a class's vector is for empty columns.
    entries_per_feature: int = 8
    #: A vector with up to so many features is cheap to send, however empty it is.
    short_vector: int = 1 << 16
    #: If the heaviest few columns hold more than this share of Σ x², they set a row's whole step.
    uneven: float = 0.7


LIMITS = _Limits()
# CoCoA's rounds are cheap, and quasi-Newton's too beside Newton's, so they get many.
_PATIENT = StallRule(150, 0.5)
# With a smooth loss, quasi-Newton is nearly as fast as CoCoA at its best.
_IMPATIENT = StallRule(15, 0.5)


class Case(NamedTuple):
    """A problem and its data, in the table's words."""

    problem: Problem
    shape: Shape

    @property
    def few(self) -> bool:
        return self.shape.n_features <= LIMITS.few

    @property
    def products_fit(self) -> bool:
        return self.problem.n_outputs * self.shape.n_features**2 <= LIMITS.products

    @property
    def narrow(self) -> bool:
        most = LIMITS.narrow_once if self.problem.loss.quadratic else LIMITS.narrow
        return self.few or (self.shape.n_features <= most and self.products_fit)

    @property
    def tall(self) -> bool:
        return self.shape.n_rows >= LIMITS.tall * self.shape.n_features

    @property
    def mostly_unused(self) -> bool:
        """Whether an L1 penalty would leave most features out, so that products are wasted."""
        wide = not self.narrow or (not self.few and self.shape.n_features > self.shape.n_rows)
        return wide and not (self.tall and self.shape.sparse)

    @property
    def whole_hessian(self) -> bool:
        """Whether Newton's method keeps all that matters of it, which may couple the classes."""
        problem, unknowns = self.problem, self.problem.n_outputs * self.shape.n_features
        return problem.kinked or not problem.loss.coupled or unknowns <= NEWTON.most_coupled

    @property
    def suits_cocoa(self) -> bool:
        """Its rounds grow with the blocks, and its vectors have room for every feature."""
        problem, shape = self
        if not shape.sparse:  # a preconditioner would lead out of the rows' span and its optimum
            return LIMITS.tall * shape.n_rows <= shape.n_features
        longest = max(shape.nnz / LIMITS.entries_per_feature, LIMITS.short_vector)
        roomy = problem.n_outputs > 1 and shape.n_features > longest
        return shape.small and not (self.tall or roomy or problem.loss.coupled)


def columns_are_even(run: Run, shards: ShardCalls, before: SolverState | None) -> bool:
    return head_share(shards.map_reduce(survey, run.problem)) <= LIMITS.uneven


def outgrown(run: Run, shards: ShardCalls, before: SolverState | None) -> bool:
    return isinstance(before, WorkingSetState) and before.outgrown


class Row(NamedTuple):
    words: str  # as docs/solvers.md has them
    matches: Callable[[Case], bool]
    stages: tuple[Stage, ...]
    #: The rounds in which the gap must fall to a quarter, or the interior-point method is called
    #: if it can be. They are about what these stages need when all goes well.
    patience: int | None

    def obstacle(self, case: Case) -> str | None:
        return next(filter(None, (stage.solver.obstacle(*case) for stage in self.stages)), None)


_WORKING_SET = Stage(WorkingSet()), Stage(CoCoA("primal"), only_if=outgrown)
_NEWTON, _QUASI_NEWTON = Stage(Newton()), Stage(QuasiNewton())

TABLE = (
    Row(
        "An L1 penalty on wide data, unless it is tall and sparse",
        lambda case: case.mostly_unused,
        _WORKING_SET,
        patience=3,
    ),
    Row(
        "A squared loss on narrow data",
        lambda case: case.narrow,
        (Stage(Gram()),),
        patience=None,
    ),
    Row(
        "An L2 penalty on a few dense rows of many features",
        lambda case: not case.few,
        (Stage(Newton(row_space=True)),),
        patience=80,
    ),
    Row(
        "Narrow data, unless the model is multinomial and large",
        lambda case: case.narrow and case.whole_hessian,
        (_NEWTON,),
        patience=80,
    ),
    Row(
        "A hinge loss, if the features' products fit",
        lambda case: not case.problem.loss.smooth and case.products_fit,
        (Stage(CoCoA("dual"), _PATIENT), _NEWTON),
        patience=100,
    ),
    Row(
        "Any other hinge loss",
        lambda case: not case.problem.loss.smooth,
        (Stage(CoCoA("dual"), _PATIENT), _QUASI_NEWTON),
        patience=200,
    ),
    Row(
        "An L2 penalty on data that is text-like, or dense with four features per row",
        lambda case: case.suits_cocoa,
        (Stage(CoCoA("dual"), _IMPATIENT, only_if=columns_are_even), _QUASI_NEWTON),
        patience=200,
    ),
    Row(
        "Any other narrow data",
        lambda case: case.narrow,
        (Stage(QuasiNewton(), _PATIENT), _NEWTON),
        patience=100,
    ),
    Row("Any other convex loss", lambda case: True, (_QUASI_NEWTON,), patience=200),
    Row("A loss that is not convex", lambda case: True, (_NEWTON,), patience=None),
)

SOLVERS: dict[str, type[Solver]] = {
    kind.name: kind
    for kind in (CoCoA, Gram, Newton, QuasiNewton, WorkingSet, Strads, Shotgun, ParameterServer)
}


def choose(asked: str | Solver | Plan, problem: Problem, shape: Shape) -> Plan:
    """The plan asked for, if it can take the problem. It never depends on the cluster."""
    if isinstance(asked, Plan):
        return asked
    if asked == "auto":
        return _auto(Case(problem, shape))
    solver = SOLVERS[asked]() if isinstance(asked, str) else asked
    check_parameters(solver)
    if obstacle := solver.obstacle(problem, shape):
        able = [name for name, kind in SOLVERS.items() if not kind().obstacle(problem, shape)]
        able = ["auto"] * bool(_row(Case(problem, shape))) + able
        advice = f"These can: {', '.join(map(repr, able))}." if able else "No other can."
        raise ValueError(f"The solver {solver.name!r} cannot fit this model: {obstacle}. {advice}")
    # A working set that outgrows its worker cannot go on alone.
    return Plan(_WORKING_SET) if isinstance(solver, WorkingSet) else Plan.of(solver)


def _row(case: Case) -> Row | None:
    return next((row for row in TABLE if row.matches(case) and not row.obstacle(case)), None)


def _auto(case: Case) -> Plan:
    if (row := _row(case)) is None:
        raise ValueError(
            f"No solver can fit this model. Only Newton's method could, but "
            f"{TABLE[-1].obstacle(case)}. Use fewer features, or a convex loss with a penalty."
        )
    plan = Plan(row.stages)
    if row.patience and not InteriorPoint().obstacle(*case):
        # On large data, quasi-Newton's rounds are shared among workers, and the reserve's are not.
        cheap = case.shape.nnz > SIZES.gathered and row.stages[-1] is _QUASI_NEWTON
        rule = StallRule(row.patience * (1 + cheap), 0.25, futile=2)
        plan = replace(plan, reserve=Reserve(InteriorPoint(), rule))
    if isinstance(row.stages[0].solver, CoCoA) and case.shape.sparse and not case.shape.small:
        # Even the many blocks of such data are large enough for CoCoA to need few rounds.
        plan = replace(plan, cut_for=QuasiNewton())
    return plan
