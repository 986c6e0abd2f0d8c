"""Sparse models on wide data: find the few columns that matter, and solve those on one worker."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .._typing import Array, Matrix
from ..runtime import Blocks, Dataset, Shard, Shards, Team
from . import cocoa_primal
from .by_columns import Columns, choose, duals_at, excesses, stack, start_margins
from .cocoa_settings import Settings
from .problem import Feasibility, Problem
from .restricted import solve_restricted
from .solver import Round, Run, Shape, Solver

_NEW_ENTRIES = 1 << 23  # how much all the blocks may add to the working set in a round
_MAX_ENTRIES = 1 << 26  # a larger working set stays spread over the workers
_MOST_IDLE = 10  # rounds in which rounding error lets neither bound improve
_CSR = ("data", "indices", "indptr")


class _Scan(NamedTuple):
    feasibility: Feasibility
    entries: int

    def merge(self, other: "_Scan") -> "_Scan":
        return _Scan(self.feasibility.merge(other.feasibility), self.entries + other.entries)


class WorkingSet(Solver):
    """A few rounds, however many blocks there are."""

    name = "working_set"

    def obstacle(self, problem: Problem, shape: Shape) -> str | None:
        if not (problem.kinked and problem.has_gap):
            return "it needs an L1 penalty"
        return None if problem.loss.smooth else "it needs a smooth loss"

    def by_columns(self, problem: Problem, shape: Shape) -> bool:
        return True

    def blocks(self, problem: Problem, data: Dataset) -> Blocks:
        return data.column_blocks(Shape.of(data).few_blocks(axis=1))

    def iterate(self, run: Run, shards: Shards) -> Iterator[Round]:
        problem, state, rows = run.problem, run.state, run.rows()
        if "margins" not in state:
            start_margins(run, shards)
        while len(shards) == 1 or state.get("entries", 0) <= _MAX_ENTRIES:
            if state.get("idle", 0) >= _MOST_IDLE:
                return
            if "entries" in state:
                _step(run, shards)
            margins = state["margins"] + state["offsets"]
            duals = duals_at(problem, rows, margins)
            used = np.flatnonzero(state["coef"][:, problem.penalised].any(axis=0))
            feasibility, state["entries"] = shards.map_reduce(
                scan_columns, problem, run.shape, len(shards), rows.cost * duals, used,
                combine=_Scan.merge,
            )  # fmt: skip
            primal = problem.loss_value(rows, margins) + problem.penalty_value(
                state["coef"][:, used]
            )
            dual = problem.bound(rows, duals, feasibility)
            # The next solve need not be much more exact than this choice of columns was.
            state["wanted_gap"] = max(1e-3 * (primal - dual).sum(), 0.3 * run.tol * primal.sum())
            progress = np.array([primal.sum(), -dual.sum()])
            best = state.get("best_bounds", np.inf)
            state["idle"] = 0 if (progress < best).any() else state["idle"] + 1
            state["best_bounds"] = np.minimum(progress, best)
            yield Round(primal, dual, state["coef"].copy)
        yield from cocoa_primal.iterate(run, shards, Settings())


def _step(run: Run, shards: Shards) -> None:
    state = run.state
    coef = state["coef"]
    used = np.flatnonzero(coef.any(axis=0))
    indices, point = shards.together(
        solve_working_set, run.problem, run.targets, (used, coef[:, used]),
        state["offsets"], float(state["wanted_gap"]),
    )  # fmt: skip
    coef[:, indices], state["margins"], state["offsets"] = point
    if run.problem.free_intercept:
        coef[:, -1:] = point.offsets / run.problem.bias


def scan_columns(
    shard: Shard, problem: Problem, shape: Shape, n_blocks: int, weights: Array, used: Array
) -> _Scan:
    """Check every column, and set aside those in use and those nearest to entering."""
    columns = Columns(shard.block, problem, shape.n_features)
    correlations = columns.correlations(weights)
    in_use = np.zeros(columns.size, bool)
    in_use[used[(used >= columns.span.start) & (used < columns.span.stop)] - columns.span.start] = 1
    wanted = max(columns.size // 100, 1000 // n_blocks)
    extra = max(columns.new_ones_allowed(wanted, _NEW_ENTRIES / n_blocks), int(in_use.sum()))
    chosen = choose(excesses(problem.penalties, correlations), in_use, extra)
    taken = columns.take(chosen)
    parts = (
        {name: getattr(taken, name) for name in _CSR} if shape.sparse else {"data": taken.copy()}
    )
    shard.state = {"chosen": chosen + columns.span.start, **parts}
    return _Scan(problem.feasibility(correlations), taken.size)


def solve_working_set(
    team: Team,
    problem: Problem,
    targets: Any,
    support: tuple[Array, Array],
    offsets: Array,
    gap: float,
) -> Any:
    """On the worker of block 0: the indices of the columns set aside, and the `Point` on them."""
    states = team.to_first([shard.state for shard in team.shards])
    if states is None:
        return None
    rows = problem.rows(*targets)
    indices = np.concatenate([state["chosen"] for state in states])
    columns = stack([_matrix(state, rows.y.shape[1]) for state in states])
    used, values = support
    coef = np.zeros((problem.n_outputs, len(indices)))
    coef[:, np.isin(indices, used)] = values[:, np.isin(used, indices)]
    return indices, solve_restricted(
        problem, rows, columns, coef, offsets, gap, team.shards[0].rng()
    )


def _matrix(state: dict[str, Array], n_rows: int) -> Matrix:
    if "indptr" not in state:
        return state["data"]
    return sp.csr_array(tuple(state[name] for name in _CSR), (len(state["chosen"]), n_rows))
