"""Each row's dual variable, whichever solver ran. It is for models with no free intercept.

A gap may rest on the duals of some earlier round, or on none that a solver keeps. So a fit that is
to report its duals ends only when those very duals close the gap.
"""

from dataclasses import replace
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import Shard, ShardCalls

from .certificate import Round
from .partition.columns import UsedColumns, feasibility_of, whole_margins
from .partition.rows import CentredProblem
from .problem import Problem
from .solver import Run, SolverState


@runtime_checkable
class HasDuals(Protocol):
    """A state on blocks of rows whose duals are better than the loss's slopes, as at a kink."""

    def duals(self, shard: Shard, problem: Problem) -> Array:
        """For each output and each of the block's rows, without the rows' costs."""


class Duals(NamedTuple):
    values: Array  # (outputs, rows), with the rows' costs
    objective: Array

    @classmethod
    def of(cls, run: Run, shards: ShardCalls, state: SolverState) -> "Duals":
        problem = run.problem
        if run.targets is None:
            source = state if isinstance(state, HasDuals) else state.coefficients(run, shards)
            parts, correlations, loss = shards.map_reduce(block_duals, problem, source)
            conjugate = problem.feasibility(correlations[:, problem.penalised]).conjugate
            return cls(np.hstack(parts), loss - conjugate)
        rows, coef = run.rows(), UsedColumns.of(state.coefficients(run, shards))
        duals = problem.loss.dual(rows.y, whole_margins(shards, problem, coef))
        values = rows.cost * duals
        conjugate = feasibility_of(run, shards, values).conjugate
        return cls(values, problem.weigh(rows, problem.loss.dual_value(rows.y, duals)) - conjugate)


def dual_values(run: Run, shards: ShardCalls, state: SolverState) -> Array:
    return Duals.of(run, shards, state).values


def confirmed(run: Run, shards: ShardCalls, state: SolverState, found: Round) -> Round:
    """A round that has converged, judged again by the duals that the fit would report.

    Without an L2 term on every column, duals must be corrected before they bound anything.
    """
    if not all(penalty.strongly_convex for penalty in run.problem.penalties):
        return found
    afresh = replace(run.certificate, dual=Duals.of(run, shards, state).objective)
    return found._replace(converged=afresh.relative_gap() <= run.tol)


def block_duals(
    shard: Shard, problem: Problem, source: HasDuals | Array
) -> tuple[list[Array], Array, Array]:
    """In a sum, the lists are joined."""
    block, centred = shard.block, CentredProblem(problem)
    rows = centred.rows(block)
    if isinstance(source, HasDuals):
        duals = source.duals(shard, problem)
    else:
        duals = problem.loss.dual(rows.y, centred.margins(block, source))
    values, loss = rows.cost * duals, problem.weigh(rows, problem.loss.dual_value(rows.y, duals))
    return [values], centred.correlations(block, values), loss
