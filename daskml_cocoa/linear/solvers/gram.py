"""Least squares on narrow data: one pass for XᵀX, and the rest on one worker."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.linear.certificate import Round
from daskml_cocoa.linear.kernels.quadratic import inverse_of, least_norm, minimise
from daskml_cocoa.linear.numerics.hessians import blocks_for_products, product_type, too_wide
from daskml_cocoa.linear.numerics.moments import Moments
from daskml_cocoa.linear.objectives import Penalty
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solver import Run, Shape, Solver
from daskml_cocoa.runtime import Blocks, Shard, ShardCalls, record

_MANY_PRODUCTS = 1e9


def first_type(problem: Problem, shape: Shape, tol: float) -> Any:
    """Rough products are tried first only if a gap will tell whether they were enough."""
    rough = product_type(shape) if _MANY_PRODUCTS else shape.dtype
    return rough if problem.has_gap and tol >= 1e-5 else np.float64


@record
class GramState:
    coef: Array
    dtype: str | None  # of the next round's products; None once they have been exact

    def coefficients(self, run: Run, shards: ShardCalls) -> Array:
        return self.coef.copy()


class Gram(Solver):
    """Exact for squared loss, in one pass. Time and memory grow with the features squared."""

    name = "gram"

    def obstacle(self, problem: Problem, shape: Shape) -> str | None:
        if not problem.loss.quadratic or problem.penalise_intercept:
            return "it needs a squared loss"
        return too_wide(shape.n_features + problem.n_outputs)

    def blocks(self, problem: Problem, data: Dataset) -> Blocks:
        return blocks_for_products(data)

    def start(self, run: Run, shards: ShardCalls, coef: Array) -> GramState:
        return GramState(coef, np.dtype(first_type(run.problem, run.shape, run.tol)).name)

    def iterate(self, run: Run, shards: ShardCalls, state: GramState) -> Iterator[Round]:
        """One round, and if float32 products leave the gap too wide, another in float64."""
        problem = run.problem
        while state.dtype:
            dtype = np.dtype(state.dtype)
            (moments,) = moments_of(shards, [problem], dtype)
            moments = moments if problem.bias else moments.about_origin()
            solved = [
                solve(moments, output - problem.n_outputs, penalty, state.coef[output, :-1], dtype)
                for output, penalty in enumerate(problem.penalties)
            ]
            state.coef, primal, gap = (np.array(column) for column in zip(*solved, strict=True))
            state.dtype = None if dtype == np.float64 else "float64"
            squares = np.diagonal(moments.scatter)[-problem.n_outputs :]
            run.certificate.null_objective = float(squares.sum() / 2)
            yield run.certify(primal, primal - gap, gain=0.0)


def moments_of(shards: ShardCalls, problems: list[Problem], dtype: Any) -> list[Moments]:
    """In one pass, for problems that weigh the rows differently."""
    return [Moments.pooled(*sums) for sums in shards.map_reduce(gram_matrices, problems, dtype)]


def gram_matrices(shard: Shard, problems: list[Problem], dtype: Any) -> tuple[Any, ...]:
    """Scatters add entry by entry, so workers can share their sum. The short lists are joined."""
    block = shard.block
    weighings = (CentredProblem(problem).rows(block) for problem in problems)
    found = (Moments.of(block.X, rows.y, rows.cost[0], dtype) for rows in weighings)
    return tuple((each.scatter, [(each.weight, each.mean)]) for each in found)


def solve(
    moments: Moments, target: int, penalty: Penalty, start: Array, dtype: Any = np.float64
) -> tuple[Array, float, float]:
    """One target's coefficients with the intercept last, their objective, and its gap."""
    p = len(start)
    gram, cross = moments.scatter[:p, :p], moments.scatter[target, :p]
    if penalty.kinked:
        coef = minimise(gram, cross - gram @ start, start, penalty)
    elif penalty.bounding:
        inverse = inverse_of(gram + penalty.l2 * np.eye(p))
        coef = inverse(cross)
        coef += inverse(cross - gram @ coef - penalty.l2 * coef)
    else:
        coef = least_norm(gram, cross)

    correlation = cross - gram @ coef
    squares = moments.scatter[target, target]
    loss, cost = max(0.5 * (squares - coef @ (cross + correlation)), 0.0), penalty.value(coef)
    shrinkage, pull = penalty.shrinkage(correlation), coef @ correlation
    gap = cost + min(
        penalty.conjugate(correlation) - pull, (1 - shrinkage) ** 2 * loss - shrinkage * pull
    )
    if gap > cost:  # under a tiny penalty, plain least squares is the better bound
        gap = min(gap, cost + 0.5 * abs(correlation @ inverse_of(gram)(correlation)))
    # The sums were rounded, so the problem solved is only nearly the one given.
    size = np.abs(coef) @ np.sqrt(np.abs(np.diagonal(gram))) + np.sqrt(abs(squares))
    rounding = np.finfo(dtype).eps * size**2 / 2
    intercept = moments.mean[target] - moments.mean[:p] @ coef
    return np.append(coef, intercept), loss + cost, max(gap, 0.0) + rounding
