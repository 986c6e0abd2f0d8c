"""CoCoA's dual form: blocks of samples, which share v = Σ cost · dual · x.

The comments in `iterate` are the lines of Algorithm 1 in Smith et al. (JMLR 2018), where α is the
duals and A is the transpose of X.
"""

from collections.abc import Iterator

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.certificate import Best, Round
from daskml_cocoa.linear.partition.rows import CentredProblem, DualCorrection, Means, centre
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solver import Run
from daskml_cocoa.runtime import Shard, ShardCalls, record

from .damping import DualDamping
from .dual_local import DualTask, DualUpdate, cocoa_dual, start_duals
from .rounding import Message, Rounding
from .settings import CoCoASettings


@record
class DualState:
    shared: Array  # the paper's v
    model: Array  # the paper's w
    means: Means | None
    damping: DualDamping
    rounding: Rounding
    best: Best
    local_steps: int  # the paper's H, for the average block
    rounds: int = 0

    def coefficients(self, run: Run, shards: ShardCalls) -> Array:
        return CentredProblem.of(run.problem, self.means).uncentred(self.best.model)

    def duals(self, shard: Shard, problem: Problem) -> Array:
        return shard.state.duals


def iterate(
    run: Run, shards: ShardCalls, state: DualState, settings: CoCoASettings
) -> Iterator[Round]:
    problem, centred = run.problem, CentredProblem.of(run.problem, state.means)
    damping, rounding = state.damping, state.rounding
    while True:
        model = rounding.pack(state.model)
        exact = DualCorrection.of(problem, state.means, state.shared)
        correction = rounding.allow_for_drift(problem, exact)
        task = DualTask(centred, settings, rounding.mode, state.rounds)

        # for k in 1..K in parallel: solve subproblem k; α_k += γ Δα_k; return Δv_k = A Δα_k
        update = shards.map_reduce(cocoa_dual, task, model, correction)
        # v += γ Σ Δv_k
        change = rounding.unpack_change(update.shared, state.shared)
        state.shared = state.shared + change
        # w = ∇f(v), or if damped, a step towards it
        state.model = damping.next_model(problem, state.model, state.shared, change)

        state.rounds += 1
        found = _certify(run, state.best, model, update, correction)
        gap = run.certificate.gap(state.best.primal)
        rounding.adapt(problem, update.shared, len(shards), exact, gap, found.primal)
        if damping.stalled(gap):
            damping.fallback = state.rounds
            damping.switch(False, run, shards, settings)
            state.model = damping.next_model(problem, state.model, state.shared, 0.0)
        yield found


def start(run: Run, shards: ShardCalls, coef: Array, settings: CoCoASettings) -> DualState:
    """α = 0 and v = 0, or for a warm start the duals that suit its margins."""
    means, warm = centre(run, shards, coef), bool(coef[:, :-1].any())
    centred = CentredProblem.of(run.problem, means)
    shared, sizes = shards.map_reduce(start_duals, centred, settings, coef if warm else None)
    shared = np.zeros_like(coef) if shared is None else np.asarray(shared)
    damping = DualDamping.start(run, shards, settings, sizes)
    if not damping.active:
        coef = damping.next_model(run.problem, coef, shared, 0.0)
    rounding = Rounding.start(coef, len(shards), warm)
    return DualState(shared, coef, means, damping, rounding, Best(), sizes.steps // len(shards))


def _certify(
    run: Run, best: Best, model: Message, update: DualUpdate, correction: DualCorrection
) -> Round:
    """The blocks evaluate both objectives on their way, so these are as of the round's start."""
    problem, coef = run.problem, model.unpacked()
    best.update(update.loss + problem.penalty_value(coef[:, problem.penalised]), coef)
    dual = problem.dual_objective(update.dual_loss, correction.feasibility)
    return run.certify(best.primal, dual)
