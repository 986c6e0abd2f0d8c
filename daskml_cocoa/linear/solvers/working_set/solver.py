"""Sparse models on wide data: find the few columns that matter, and solve those on one worker."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.data import Dataset
from daskml_cocoa.linear.certificate import Round
from daskml_cocoa.linear.partition.columns import (
    Columns,
    Margins,
    UsedColumns,
    choose,
    duals_at,
    excesses,
    stack,
    targets_of,
)
from daskml_cocoa.linear.problem import Feasibility, Problem, Rows
from daskml_cocoa.linear.sizes import SIZES
from daskml_cocoa.linear.solver import Run, Shape, SparseSolver
from daskml_cocoa.runtime import Blocks, Shard, ShardCalls, Team, TeamCalls, record

from .restricted import Aim, Point, solve_restricted


@dataclass(frozen=True)
class _Tuning:
    #: The share of its limit by which the set may grow in a round, so that a few rounds fit in it.
    new_share: float = 1 / 8
    #: The columns that a round adds: this share of them all, or so many if that is more. Most
    #: sparse models are then found in the first few rounds.
    new_columns: float = 0.01
    fewest_new: int = 1000
    #: A sparse column is added if its correlation falls short of the L1 term by under this share.
    within: float = 0.8
    #: A solve aims at this share of the gap, as it need not be much more exact than its columns
    #: were, and at no less than this share of `tol`, which leaves the next scan a margin.
    gap_share: float = 1e-3
    tol_share: float = 0.3
    #: Rounds in a row in which rounding error may let neither bound improve.
    most_idle: int = 10


TUNING = _Tuning()


@record
class WorkingSetState:
    coef: Array
    margins: Margins
    entries: int | None = None  # in the columns that the last scan set aside
    wanted_gap: float = np.inf
    best_bounds: Array | float = np.inf  # the objective, and minus the dual
    idle: int = 0
    outgrown: bool = False  # whether it has become too large for one worker

    def coefficients(self, run: Run, shards: ShardCalls) -> Array:
        return self.coef.copy()


@record
class Candidates:
    """The columns that a block has set aside."""

    indices: Array
    columns: Matrix  # as rows


class Scan(NamedTuple):
    feasibility: Feasibility
    entries: int

    def merge(self, other: "Scan") -> "Scan":
        return Scan(self.feasibility.merge(other.feasibility), self.entries + other.entries)


class WorkingSet(SparseSolver[WorkingSetState]):
    """A few rounds, however many blocks there are."""

    name = "working_set"

    def blocks(self, problem: Problem, data: Dataset) -> Blocks:
        shape = Shape.of(data)
        # Only whole, dense columns are cut without a copy.
        if shape.sparse or shape.n_chunks[0] > 1 or shape.few_blocks(axis=1) == 1:
            return data.column_blocks(shape.few_blocks(axis=1))
        return data.column_blocks(block_bytes=int(shape.block_share(axis=1) * data.nbytes) + 1)

    def start(self, run: Run, shards: ShardCalls, coef: Array) -> WorkingSetState:
        return WorkingSetState(coef, Margins.start(run, shards, coef))

    def iterate(self, run: Run, shards: TeamCalls, state: WorkingSetState) -> Iterator[Round]:
        problem, rows = run.problem, run.rows()
        while not state.outgrown and state.idle < TUNING.most_idle:
            duals = None if state.entries is None else _step(run, shards, state)
            margins = state.margins.total()
            duals = duals_at(problem, rows, margins) if duals is None else duals
            used = np.flatnonzero(state.coef[:, problem.penalised].any(axis=0))
            feasibility, state.entries = shards.map_reduce(
                scan_columns, problem, run.shape, len(shards), rows.cost * duals, used,
                combine=Scan.merge,
            )  # fmt: skip
            state.outgrown = len(shards) > 1 and state.entries > SIZES.working_set
            penalty = problem.take(used).penalty_value(state.coef[:, used])
            primal = problem.loss_value(rows, margins) + penalty
            dual = problem.bound(rows, duals, feasibility)
            state.wanted_gap = float(
                max(
                    TUNING.gap_share * (primal - dual).sum(),
                    TUNING.tol_share * run.tol * primal.sum(),
                )
            )
            bounds = np.array([primal.sum(), -dual.sum()])
            state.idle = 0 if (bounds < state.best_bounds).any() else state.idle + 1
            state.best_bounds = np.minimum(bounds, state.best_bounds)
            yield run.certify(primal, dual)


def _step(run: Run, shards: TeamCalls, state: WorkingSetState) -> Array | None:
    """Returns `Point.duals`."""
    coef, aim = state.coef, Aim(state.wanted_gap, run.tol, run.shape.nnz)
    ask_for_candidates(shards, run.shape, state.entries or 0)
    solved = shards.together(
        solve_working_set, run.problem, UsedColumns.of(coef), state.margins.offsets, aim
    )
    assert solved is not None, "the result is that of block 0's worker"
    indices, point = solved
    coef[:, indices], state.margins = point.coef, Margins(point.margins, point.offsets)
    if run.problem.free_intercept:
        coef[:, -1:] = point.offsets / run.problem.bias
    return point.duals


def scan_columns(
    shard: Shard, problem: Problem, shape: Shape, n_blocks: int, weights: Array, used: Array
) -> Scan:
    """Check every column, and set aside those in use and those nearest to entering."""
    columns = Columns(shard.block, problem, shape.n_features)
    correlations = columns.correlations(weights)
    in_use = np.zeros(columns.size, bool)
    in_use[used[(used >= columns.span.start) & (used < columns.span.stop)] - columns.span.start] = 1
    excess = excesses(columns.problem.penalties, correlations)
    wanted = max(int(columns.size * TUNING.new_columns), TUNING.fewest_new // n_blocks)
    if shape.sparse:  # most columns are so short that waiting for them costs more than taking them
        at_rest = excesses(columns.problem.penalties, np.zeros((len(correlations), 1)))
        wanted = max(wanted, int(np.count_nonzero(excess > TUNING.within * at_rest)))
    # A few at least, if all blocks have room for them, or if a neighbour has entered.
    few = 10 if in_use.any() else columns.new_ones_allowed(10, SIZES.working_set / 2 / n_blocks)
    extra = max(
        columns.new_ones_allowed(wanted, TUNING.new_share * SIZES.working_set / n_blocks),
        few,
        int(in_use.sum()),
    )
    in_use[columns.problem.unpenalised] = True
    chosen = choose(excess, in_use, extra)
    taken = columns.take(chosen)
    shard.state = Candidates(chosen + columns.span.start, taken if shape.sparse else taken.copy())
    return Scan(columns.problem.feasibility(correlations), taken.size)


def ask_for_candidates(shards: ShardCalls, shape: Shape, entries: int) -> None:
    """They are set aside, sent, joined, and then the active ones are taken from them."""
    shards.ask_for(4 * entries * (shape.dtype.itemsize + 4 * shape.sparse))


def gather_candidates(team: Team, problem: Problem) -> tuple[Rows, Array, Matrix] | None:
    """On the worker of block 0: the targets, and the indices and columns that were set aside."""
    states = team.to_first([shard.state for shard in team.shards])
    if states is None:
        return None
    targets = targets_of(team.shards[0])
    assert targets is not None
    indices = np.concatenate([state.indices for state in states])
    return problem.rows(*targets), indices, stack([state.columns for state in states])


def solve_working_set(
    team: Team, problem: Problem, model: UsedColumns, offsets: Array, aim: Aim
) -> tuple[Array, Point] | None:
    """On the worker of block 0: the indices of the columns set aside, and the `Point` on them."""
    if (gathered := gather_candidates(team, problem)) is None:
        return None
    rows, indices, columns = gathered
    coef = np.zeros((problem.n_outputs, len(indices)))
    coef[:, np.isin(indices, model.indices)] = model.coef[:, np.isin(model.indices, indices)]
    return indices, solve_restricted(
        problem.take(indices), rows, columns, coef, offsets, aim, team.shards[0].rng()
    )
