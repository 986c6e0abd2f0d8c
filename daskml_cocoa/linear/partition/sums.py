"""Sums over all the rows at given coefficients, whether the blocks are of rows or of columns."""

from collections.abc import Callable

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.partition.columns import UsedColumns, targets_of, whole_margins
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem, Rows
from daskml_cocoa.runtime import Leader, Shard, Shards

#: The sums for some rows, from their margins.
Terms = Callable[[Problem, Rows, Array], Array]


def sum_over_rows(shards: Shards, terms: Terms, problem: Problem, coef: Array) -> Array:
    """`coef` has a row for each output, with the intercept last."""
    return shards.lead(row_sums, terms, problem, UsedColumns.of(coef), peek=True)


def row_sums(leader: Leader, terms: Terms, problem: Problem, model: UsedColumns) -> Array:
    if (targets := targets_of(leader)) is None:
        return leader.map_reduce(block_sums, terms, problem, model.dense())
    return terms(problem, problem.rows(*targets), whole_margins(leader, problem, model))


def block_sums(shard: Shard, terms: Terms, problem: Problem, coef: Array) -> Array:
    centred = CentredProblem(problem)
    return terms(problem, centred.rows(shard.block), centred.margins(shard.block, coef))
