"""CoCoA's primal form: blocks of features, which share the margins.

As published, blocks see the loss's gradient at the present margins, and allow for the worst: that
all K push the same way, where the loss is most curved. Damped, they see it at a running average
that looks one update ahead, and allow only for the *interference* κ that recent rounds have shown:

    seen ← (seen + τ · (2 margins′ - margins)) / (1 + τ)        τ = 1 / √round,  σ′ = τ · κ
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._typing import Array
from ..runtime import Shards
from .by_columns import best_intercepts, collect_coefficients, duals_at, start_margins
from .certify import keep_best
from .cocoa_primal_steps import Start, Task, Update, cocoa_primal
from .cocoa_settings import Settings, stalled
from .curvature import step_curvature
from .problem import Problem, Rows
from .solver import SMALL_ENTRIES, Round, Run

_MOST_ROUNDS_A_SCAN = 5
_MEMORY = 0.9  # how much of the interference is still feared a round later


def iterate(run: Run, shards: Shards, settings: Settings) -> Iterator[Round]:
    problem, state, rows = run.problem, run.state, run.rows()
    start = None if "seen" in state else _start(run, shards, settings)
    scan_every = min(1 + run.shape.nnz // (4 * SMALL_ENTRIES * len(shards)), _MOST_ROUNDS_A_SCAN)
    margins = state["margins"] + state["offsets"]
    present = duals_at(problem, rows, margins)
    while True:
        sigma, duals = settings.safety(len(shards)), present
        if state["damped"]:
            sigma = _tau(state) * state["interference"]
            duals = duals_at(problem, rows, state["seen"])
        sigmas = sigma * np.ones(problem.n_outputs)
        rounds, improved = int(state["rounds"]), state["improved"]
        task = Task(problem, run.shape, settings, sigmas, scan_every, rounds, start, improved)
        update = shards.map_reduce(cocoa_primal, task, rows.cost * duals, combine=Update.merge)
        start, state["rounds"] = None, state["rounds"] + 1
        state["margins"] = state["margins"] + update.margins
        guess = state["offsets"] - update.margins.mean(axis=1, keepdims=True)
        state["offsets"] = best_intercepts(problem, rows, state["margins"], guess)
        old_margins, margins = margins, state["margins"] + state["offsets"]
        old_duals, present = present, duals_at(problem, rows, margins)

        primal = problem.loss_value(rows, margins) + update.penalty
        dual = np.zeros_like(primal)
        if feasibility := update.feasibility:
            dual = problem.bound(rows, duals, feasibility)
        gap = (primal - np.fmax(dual, state.get("best_dual", 0))).sum()
        if state["damped"] and stalled(state, gap if problem.has_gap else update.gain):
            state["damped"] = False
        if state["damped"]:
            change = margins - old_margins
            shown = _interference(problem.weigh(rows, (old_duals - present) * change), update.bend)
            guessed = state["rounds"] == 1 and len(shards) > 1
            feared = np.maximum(shown, 0 if guessed else _MEMORY * state["interference"])
            state["interference"] = np.clip(feared, _alone(problem, rows, margins), len(shards))
            _follow(run, rows, margins + change)
        gain = update.gain if update.feasibility else np.inf
        state["improved"] = keep_best(state, primal, state["offsets"])
        coef = partial(collect_coefficients, problem, shards, state["best"], state["improved"])
        yield Round(state["best_primal"], dual, coef, gain)


def _start(run: Run, shards: Shards, settings: Settings) -> Start:
    state, loss = run.state, run.problem.loss
    start_margins(run, shards)
    state.update(seen=state["margins"] + state["offsets"], rounds=0)
    exact = len(shards) == 1 and loss.quadratic  # the subproblem is then the problem
    state.update(damped=settings.damped and not exact, interference=max(len(shards) / 2, 1.0))
    problem, rows = run.problem, run.rows()
    penalty = problem.penalty_value(state["coef"][:, problem.penalised])
    primal = problem.loss_value(rows, state["seen"]) + penalty
    state["improved"] = keep_best(state, primal, state["offsets"])
    cost = rows.cost
    cost = cost[:, :1] if (cost == cost[:, :1]).all() else cost
    return Start(sp.csc_array(state.pop("coef")), loss.smoothness * cost)


def _tau(state: dict[str, Any]) -> float:
    """It falls, as momentum grows in Nesterov's method: what is left of the error is slow."""
    return float(1 + state["rounds"]) ** -0.5


def _follow(run: Run, rows: Rows, ahead: Array) -> None:
    state, tau = run.state, _tau(run.state)
    seen = (state["seen"] + tau * ahead) / (1 + tau)
    if not run.problem.loss.quadratic:  # with squared loss, the intercept is the best already
        seen += best_intercepts(run.problem, rows, seen, np.zeros_like(state["offsets"]))
    state["seen"] = seen


def _interference(met: Array, reckoned: Array) -> Array:
    """The curvature that the blocks' changes met together, over what they reckoned with apart.

    If it is underrated, the changes that this makes unstable grow, and so soon show their own.
    """
    return np.divide(met, reckoned, out=np.zeros_like(met), where=reckoned > 0)


def _alone(problem: Problem, rows: Rows, margins: Array) -> Array | float:
    """The interference of a block with nobody: the loss's mean curvature over its greatest."""
    if problem.loss.quadratic:
        return 1.0
    mean = problem.total(step_curvature(problem.loss, rows, margins).sum(axis=1))
    return mean / problem.total(problem.loss.smoothness * rows.cost.sum(axis=1))
