"""CoCoA's primal form: blocks of features, which share the margins v = Xα.

The comments in `iterate` are the lines of Algorithm 1 in Smith et al. (JMLR 2018), where α is the
coefficients and A is X.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix, Sparse
from daskml_cocoa.linear.certificate import Best, Round
from daskml_cocoa.linear.partition.columns import Margins, duals_at, with_intercepts
from daskml_cocoa.linear.problem import Rows
from daskml_cocoa.linear.solver import Run
from daskml_cocoa.runtime import Shard, ShardCalls, record

from .damping import PrimalDamping
from .primal_local import PrimalTask, PrimalUpdate, cocoa_primal
from .settings import CoCoASettings
from .trust_region import TrustRegion


@record
class PrimalState:
    shared: Margins  # the paper's v
    damping: PrimalDamping
    best: Best  # its model is only the intercepts: the blocks keep their own best coefficients
    improved: Array  # a column: the outputs whose latest coefficients are their best
    start: Sparse | None  # the coefficients, until the first round has taken them to the blocks
    region: TrustRegion | None  # for a loss whose curvature has no bound
    local_steps: int | None = None  # the paper's H, for the average block. None: they solve exactly

    def schedule(self) -> tuple[int, Matrix | None, Array]:
        """What the blocks must know of earlier rounds."""
        return self.damping.rounds, self.start, self.improved

    def note(self, task: PrimalTask, update: PrimalUpdate) -> None:
        """That a round has been run."""
        self.start, self.damping.sigma = None, float(np.max(task.sigma))
        self.local_steps = -(-update.steps // task.n_blocks) or None

    def coefficients(self, run: Run, shards: ShardCalls) -> Array:
        parts = shards.peek(best_coefficients, self.improved)
        return with_intercepts(run.problem, parts, self.best.model)


def iterate(
    run: Run, shards: ShardCalls, state: PrimalState, settings: CoCoASettings
) -> Iterator[Round]:
    if state.region:
        yield from _iterate_in_region(run, shards, state, state.region, settings)
    problem, rows, damping = run.problem, run.rows(), state.damping
    margins = state.shared.total()
    duals = duals_at(problem, rows, margins)
    while True:
        # w = ∇f(v), or if damped, the gradient at a running average of v
        seen, sigma = damping.view(problem, rows, duals, settings)
        curvature = None if state.start is None else _greatest_curvature(run, rows)
        task = PrimalTask(
            run.shape, len(shards), problem, settings, sigma, *state.schedule(), curvature,
            mean_share=damping.mean_share,
        )  # fmt: skip

        # for k in 1..K in parallel: solve subproblem k; α_k += γ Δα_k; return Δv_k = A Δα_k
        update = shards.map_reduce(cocoa_primal, task, rows.cost * seen, combine=PrimalUpdate.merge)
        # v += γ Σ Δv_k
        state.shared.add(problem, rows, update.margins)

        state.note(task, update)
        old, margins = (margins, duals), state.shared.total()
        duals = duals_at(problem, rows, margins)
        found, gap = _certify(run, rows, state, margins, seen, update)
        damping.adapt(problem, rows, old, (margins, duals), update, gap)
        yield found


def _iterate_in_region(
    run: Run, shards: ShardCalls, state: PrimalState, region: TrustRegion, settings: CoCoASettings
) -> Iterator[Round]:
    """The same rounds with the curvature at v. An output whose objective rises goes back."""
    problem, rows = run.problem, run.rows()
    while True:
        margins = state.shared.total()
        duals, curvature = duals_at(problem, rows, margins), problem.step_curvature(rows, margins)
        task = PrimalTask(
            run.shape, len(shards), problem, settings, region.sigma, *state.schedule(), curvature,
            undo=True,
        )  # fmt: skip
        update = shards.map_reduce(
            cocoa_primal, task, rows.cost * duals, combine=PrimalUpdate.merge
        )
        before = replace(state.shared)
        state.shared.add(problem, rows, update.margins)
        state.note(task, update)
        state.damping.rounds += 1
        found, _ = _certify(run, rows, state, state.shared.total(), duals, update)
        kept = state.improved
        region.adapt(problem, rows, margins, state.shared.total(), update.curvature, kept[:, 0])
        state.shared.products = np.where(kept, state.shared.products, before.products)
        state.shared.offsets = np.where(kept, state.shared.offsets, before.offsets)
        yield found


def _greatest_curvature(run: Run, rows: Rows) -> Array:
    cost = rows.cost[:, :1] if (rows.cost == rows.cost[:, :1]).all() else rows.cost
    return run.problem.loss.smoothness * cost


def start(run: Run, shards: ShardCalls, coef: Array, settings: CoCoASettings) -> PrimalState:
    problem, rows, best = run.problem, run.rows(), Best()
    shared = Margins.start(run, shards, coef)
    penalty = problem.penalty_value(coef[:, problem.penalised])
    improved = best.update(problem.loss_value(rows, shared.total()) + penalty, shared.offsets)
    damping = PrimalDamping.start(run, shared.total(), len(shards), settings)
    sigma = np.full(problem.n_outputs, settings.sigma_prime(len(shards)), float)
    region = TrustRegion(sigma) if np.isinf(problem.loss.smoothness) else None
    return PrimalState(shared, damping, best, improved, sp.csr_array(coef), region)


def _certify(
    run: Run, rows: Rows, state: PrimalState, margins: Array, duals: Array, update: PrimalUpdate
) -> tuple[Round, float]:
    """Also returns how far the latest model, not the best, is from the optimum."""
    problem = run.problem
    primal = problem.loss_value(rows, margins) + update.penalty
    state.improved = state.best.update(primal, state.shared.offsets)
    if update.feasibility is None:  # the blocks looked only at their shortlists
        found = run.certify(state.best.primal, np.zeros_like(primal))
    else:
        dual = problem.bound(rows, duals, update.feasibility)
        found = run.certify(state.best.primal, dual, update.gain)
    return found, run.certificate.gap(primal) if problem.has_gap else update.gain


def best_coefficients(shard: Shard, improved: Array) -> Matrix:
    return sp.csr_array(np.where(improved, shard.state.coef, shard.state.best))
