"""Least squares on narrow data: one pass for XᵀX, and the rest on one worker."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import DTypeLike

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.linear.certificate import Round
from daskml_cocoa.linear.conditioning.normal_equations import NormalEquations
from daskml_cocoa.linear.numerics.hessians import (
    blocks_for_products,
    product_type,
    products_footprint,
    too_wide,
)
from daskml_cocoa.linear.numerics.moments import Moments
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solver import Run, Shape, Solver, Units
from daskml_cocoa.runtime import Blocks, Footprint, Shard, ShardCalls, record


def first_type(problem: Problem, shape: Shape, tol: float) -> DTypeLike:
    """Rough products are tried first only if a gap will tell whether they were enough."""
    return product_type(shape) if problem.has_gap and tol >= 1e-5 else np.float64


@record
class GramState:
    coef: Array
    dtype: str | None  # of the next round's products; None once they have been exact

    def coefficients(self, run: Run, shards: ShardCalls) -> Array:
        return self.coef.copy()


class Gram(Solver[GramState]):
    """Exact for squared loss, in one pass. Time and memory grow with the features squared."""

    name = "gram"

    def obstacle(self, problem: Problem, shape: Shape) -> str | None:
        if not problem.loss.quadratic or problem.penalise_intercept:
            return "it needs a squared loss"
        return too_wide(shape.n_features + problem.n_outputs)

    def blocks(self, problem: Problem, data: Dataset) -> Blocks:
        return blocks_for_products(data, data.n_features)

    def footprint(self, problem: Problem, shape: Shape, blocks: Blocks) -> Footprint:
        side = shape.n_features + problem.n_outputs + 1
        targets = Footprint(
            per_thread=4 * Units.of(problem, shape, blocks).block,
            remedy='solver="quasi_newton", which needs no products of the features',
        )
        return products_footprint(side, blocks) + targets

    def start(self, run: Run, shards: ShardCalls, coef: Array) -> GramState:
        return GramState(coef, np.dtype(first_type(run.problem, run.shape, run.tol)).name)

    def iterate(self, run: Run, shards: ShardCalls, state: GramState) -> Iterator[Round]:
        """One round, and if float32 products leave the gap too wide, another in float64."""
        problem = run.problem
        while state.dtype:
            dtype = np.dtype(state.dtype)
            (moments,) = moments_of(shards, [problem], dtype)
            equations = NormalEquations(shards, run.shape, problem, moments, dtype)
            solved = [
                equations.solve(output, penalty, state.coef[output, :-1], run.tol)
                for output, penalty in enumerate(problem.penalties)
            ]
            state.coef, primal, gap = (np.array(column) for column in zip(*solved, strict=True))
            state.dtype = None if dtype == np.float64 else "float64"
            run.certificate.null_objective = equations.null_objectives()
            yield run.certify(primal, primal - gap, gain=gap)


def moments_of(shards: ShardCalls, problems: list[Problem], dtype: DTypeLike) -> list[Moments]:
    """In one pass, for problems that weigh the rows differently."""
    return [Moments.pooled(*sums) for sums in shards.map_reduce(gram_matrices, problems, dtype)]


def gram_matrices(
    shard: Shard, problems: list[Problem], dtype: DTypeLike
) -> tuple[tuple[Array, list[tuple[float, Array]]], ...]:
    """Scatters add entry by entry, so workers can share their sum. The short lists are joined."""
    block = shard.block
    weighings = (CentredProblem(problem).rows(block) for problem in problems)
    found = (Moments.of(block.X, rows.y, rows.cost[0], dtype) for rows in weighings)
    return tuple((each.scatter, [(each.weight, each.mean)]) for each in found)
