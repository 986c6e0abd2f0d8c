"""A path in batches, as in BASIL (Qian et al., 2020).

Several points are solved on one working set. One pass over X then checks them all, and chooses the
columns for the next batch.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Sparse
from daskml_cocoa.linear.kernels.lines import combine
from daskml_cocoa.linear.objectives import Penalty
from daskml_cocoa.linear.partition.columns import (
    UsedColumns,
    best_intercepts,
    duals_at,
    margins_of,
    targets_of,
)
from daskml_cocoa.linear.problem import Problem, Rows
from daskml_cocoa.linear.sizes import SIZES
from daskml_cocoa.linear.solver import Shape
from daskml_cocoa.runtime import Shards, Team, TeamLeader

from .restricted import Aim, solve_restricted
from .solver import Scan, ask_for_candidates, gather_candidates, scan_columns

_BATCH = 10  # points; further along a path, too many other columns have entered
_MOST_PASSES = 6  # that a point may fail when it is next in line


def certified_points(
    shards: Shards,
    problem: Problem,
    shape: Shape,
    penalties: Iterable[Penalty],
    start: Array,
    tol: float,
    max_iter: int,
) -> Iterator[tuple[Array, float, float, int]]:
    """Each point's coefficients, objective, gap and passes, until one proves too hard."""
    batch = int(np.clip(SIZES.scratch // shape.n_rows, 1, _BATCH))
    guesses, passes, penalties = sp.csr_array(start), 0, iter(penalties)
    ahead: tuple[Penalty, ...] = ()
    while guesses is not None and passes < min(_MOST_PASSES, max_iter):
        ahead += tuple(islice(penalties, 2 * batch - len(ahead)))
        if not ahead:
            return
        certified, primal, gaps, guesses = shards.lead(
            check_and_solve, replace(problem, penalties=ahead), shape, guesses, tol, batch
        )
        ahead, passes = ahead[len(gaps) :], passes + 1
        for point, gap in enumerate(gaps):
            yield certified[[point]].toarray(), primal[point], gap, passes
            passes = 1


def check_and_solve(
    leader: TeamLeader, ahead: Problem, shape: Shape, guesses: Sparse, tol: float, batch: int
) -> tuple[Sparse, Array, Array, Sparse | None]:
    """`ahead` has an output for each point to come, and `guesses` a row for the first few.

    Returns those guesses that are certified, their objectives and gaps, and the next guesses.
    """
    problem = replace(ahead, penalties=ahead.penalties[: guesses.shape[0]])
    targets = targets_of(leader)
    assert targets is not None
    rows = Rows(*(np.repeat(one, problem.n_outputs, axis=0) for one in problem.rows(*targets)))
    products = leader.map_reduce(margins_of, problem, UsedColumns.of(guesses))
    offsets = best_intercepts(problem, rows, products, np.zeros((problem.n_outputs, 1)))
    guesses = sp.hstack([guesses[:, :-1], sp.csr_array(offsets / (problem.bias or 1))], "csr")
    used = np.unique(guesses[:, :-1].indices)

    duals = duals_at(problem, rows, products + offsets)
    feasibility, entries = leader.map_reduce(
        scan_columns, problem, shape, len(leader), rows.cost * duals, used, combine=Scan.merge
    )
    primal = problem.loss_value(rows, products + offsets)
    primal += problem.take(used).penalty_value(guesses[:, used].toarray())
    gaps = np.maximum(primal - problem.bound(rows, duals, feasibility), 0)
    done = int(np.cumprod(gaps <= tol * primal).sum())

    following, better = ahead.penalties[done : done + batch], None
    if following and entries <= SIZES.working_set:
        starts = guesses[min(done, problem.n_outputs - 1) :]
        ask_for_candidates(leader, shape, entries)
        better = leader.together(
            solve_points, replace(ahead, penalties=following), starts, Aim(0.0, tol, shape.nnz)
        )
    return guesses[:done], primal[:done], gaps[:done], better


def solve_points(team: Team, points: Problem, starts: Sparse, aim: Aim) -> Sparse | None:
    """On the worker of block 0, and without intercepts. Points past `starts` follow the last."""
    if (gathered := gather_candidates(team, points)) is None:
        return None
    (rows, indices, columns), rng = gathered, team.shards[0].rng()
    coefs = list(starts[:, indices].toarray()[: points.n_outputs, None])
    for k, penalty in enumerate(points.penalties):
        if k == len(coefs):
            coefs.append(coefs[-1].copy())
        problem, margins = (
            replace(points, penalties=(penalty.take(indices),)),
            combine(columns, coefs[k]),
        )
        offsets = best_intercepts(problem, rows, margins, np.zeros((1, 1)))
        objective = problem.loss_value(rows, margins + offsets) + problem.penalty_value(coefs[k])
        wanted = aim._replace(gap=0.5 * aim.tol * objective.sum())
        coefs[k] = solve_restricted(problem, rows, columns, coefs[k], offsets, wanted, rng).coef
    found = sp.csr_array(np.vstack(coefs))
    return sp.csr_array(
        (found.data, indices[found.indices], found.indptr), (len(coefs), starts.shape[1])
    )
