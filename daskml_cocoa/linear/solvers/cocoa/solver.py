"""CoCoA: the user's settings, and the choice of form."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from typing import ClassVar, TypeAlias

from daskml_cocoa._migrations import Migration
from daskml_cocoa._sklearn import Interval, StrOptions
from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.linear.certificate import Round
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.sizes import SIZES
from daskml_cocoa.linear.solver import (
    AUTO_OR_COUNT,
    Details,
    Run,
    Shape,
    TaskSolver,
)
from daskml_cocoa.runtime import Blocks, Footprint, ShardCalls

from . import dual, primal
from .own_columns import may_renumber
from .settings import CoCoASettings
from .subproblem import LocalSolver

FormState: TypeAlias = dual.DualState | primal.PrimalState


class CoCoA(TaskSolver[FormState]):
    """Communication-efficient primal-dual optimisation (Smith et al., JMLR 2018).

    In a round, every block improves its own variables against a local model of the objective, and
    sends back one vector.

    Parameters
    ----------
    form : {"auto", "primal", "dual"}, default="auto"
        The primal form splits the features, needs a smooth loss, and sends one number per sample.
        The dual form splits the samples, needs an L2 term, and sends one number per feature.
    n_blocks : int or "auto", default="auto"
        The paper's K. Rounds grow with it, so "auto" keeps it small: 1 for small data.
    gamma : float in (0, 1], default=None
        How much of each update is taken: 1 adds them, and 1/K averages them. None adds them too,
        and leaves `damping` free to act.
    sigma : float, default=None
        The paper's σ′, which makes local steps cautious. None is γK, which is always safe.
    local_steps : int or "auto", default="auto"
        The paper's H: coordinate steps per block and round. "auto" derives it from the data's size.
    local_solver : callable, default=None
        `local_solver(subproblem, rng)` returns the change in the block's variables; see
        `Subproblem`. None is compiled coordinate descent, or for a few dense features an exact
        solve.
    damping : "auto" or None, default="auto"
        "auto" damps the shared vector with a primal-dual step, which takes far fewer rounds, and
        falls back on the published algorithm if the gap stalls. None is the published algorithm,
        and so is any setting of `gamma` or `sigma`.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from daskml_cocoa import LinearSVC
    >>> from daskml_cocoa.solvers import CoCoA
    >>> X, y = make_classification(400, random_state=0)
    >>> model = LinearSVC(C=0.1, solver=CoCoA(form="dual", n_blocks=4)).fit(X, y)
    >>> bool(model.dual_gap_ <= 1e-4 * model.history_["primal"][-1])
    True
    """

    name = "cocoa"
    _migrations = (Migration(version=2, parameter="gamma", old=1.0, new=None),)
    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        "form": [StrOptions({"auto", "primal", "dual"})],
        "n_blocks": AUTO_OR_COUNT,
        "gamma": [Interval(Real, 0, 1, closed="right"), None],
        "sigma": [Interval(Real, 0, None, closed="neither"), None],
        "local_steps": AUTO_OR_COUNT,
        "local_solver": [callable, None],
        "damping": [StrOptions({"auto"}), None],
    }

    def __init__(
        self,
        form: str = "auto",
        n_blocks: int | str = "auto",
        gamma: float | None = None,
        sigma: float | None = None,
        local_steps: int | str = "auto",
        local_solver: LocalSolver | None = None,
        damping: str | None = "auto",
    ) -> None:
        self.form = form
        self.n_blocks = n_blocks
        self.gamma = gamma
        self.sigma = sigma
        self.local_steps = local_steps
        self.local_solver = local_solver
        self.damping = damping

    def obstacle(self, problem: Problem, shape: Shape) -> str | None:
        if not problem.loss.convex:
            return "it needs a convex loss"
        if not self.by_columns(problem, shape):
            return self._dual_obstacle(problem)
        return (
            None if problem.loss.smooth else 'its primal form needs a smooth loss; use form="dual"'
        )

    def by_columns(self, problem: Problem, shape: Shape) -> bool:
        if self.form != "auto":
            return self.form == "primal"
        if not problem.loss.smooth:
            return False
        sparse_and_wide = problem.kinked and shape.n_features > shape.n_rows
        return sparse_and_wide or self._dual_obstacle(problem) is not None

    def blocks(self, problem: Problem, data: Dataset) -> Blocks:
        shape = Shape.of(data)
        axis = int(self.by_columns(problem, shape))
        n_blocks = shape.few_blocks(axis) if self.n_blocks == "auto" else int(self.n_blocks)
        blocks = data.column_blocks(n_blocks) if axis else data.row_blocks(n_blocks)
        update_bytes = 8 * problem.n_outputs * (shape.n_rows if axis else shape.n_features)
        return replace(blocks, in_runs=SIZES.rounds * update_bytes * n_blocks > data.nbytes)

    def footprint(self, problem: Problem, shape: Shape, blocks: Blocks) -> Footprint:
        whole = super().footprint(problem, shape, blocks)
        if self.by_columns(problem, shape):
            return whole
        whole += Footprint(per_thread=16.0 * shape.n_features)  # the table that the steps work on
        entries = shape.nnz / len(blocks)
        if self.local_solver or not (shape.sparse and may_renumber(shape.n_features, entries)):
            return whole
        # A block's own columns have a place each, and it has no more of them than entries.
        saved = len(blocks) * max(16 * shape.n_features - 32 * entries, 0)
        return replace(whole, spread=whole.spread - saved, spillable=4.0 * shape.nnz)

    def start(self, run: Run, shards: ShardCalls, coef: Array) -> FormState:
        form = dual if run.targets is None else primal  # as the blocks were cut
        return form.start(run, shards, coef, self._settings())

    def iterate(self, run: Run, shards: ShardCalls, state: FormState) -> Iterator[Round]:
        if isinstance(state, dual.DualState):
            return dual.iterate(run, shards, state, self._settings())
        return primal.iterate(run, shards, state, self._settings())

    def details(self, state: FormState) -> Details:
        return {
            "form": "dual" if isinstance(state, dual.DualState) else "primal",
            "local_steps": state.local_steps,
            "gamma": self._settings().gamma,
            "sigma": state.damping.sigma,
            "damped": state.damping.active,
            "fallback": state.damping.fallback,
        }

    def _settings(self) -> CoCoASettings:
        return CoCoASettings(
            float(self.gamma or 1),
            self.sigma,
            None if self.local_steps == "auto" else int(self.local_steps),
            self.local_solver,
            damped=self.damping == "auto" and self.gamma is None and self.sigma is None,
        )

    def _dual_obstacle(self, problem: Problem) -> str | None:
        if not all(penalty.strongly_convex for penalty in problem.penalties):
            return 'its dual form needs an L2 term for every feature; use form="primal"'
        if problem.loss.coupled and self.local_solver is not None:
            return 'a multinomial dual is not separable, as local_solver expects; use form="primal"'
        return None
