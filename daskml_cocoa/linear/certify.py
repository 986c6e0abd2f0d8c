"""The stopping rule."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._typing import Array
from ..runtime import Shards
from .solver import Run, Solver

# An objective this far below that of no model counts as zero, where a relative gap means nothing.
_FLOOR = 1e-8


class Report(NamedTuple):
    primal: float
    dual: float  # the best bound so far; NaN without a penalty
    converged: bool
    coef: Callable[[], Array]
    ago: float = 0.0  # seconds from the end of its round to when it is handed over


def keep_best(state: dict[str, Any], primal: Array, model: Array) -> Array:
    """Keep each objective's lowest value in `best_primal`, and its rows of `model` in `best`.

    A solver whose objective can rise reports those. Returns, as a column, which are this round's.
    """
    lowest = state.get("best_primal", np.inf)
    better = (primal <= lowest)[:, None]
    state["best_primal"] = np.minimum(primal, lowest)  # NaN must show
    state["best"] = model if better.all() else np.where(better, model, state.get("best", model))
    return better


def certified(solver: Solver, run: Run, shards: Shards) -> Iterator[Report]:
    """The solver's rounds, up to the first whose gap is within `tol` of its objective."""
    state = run.state
    if "null_objective" not in state and state["coef"].any():
        state["null_objective"] = 0.0  # a warm start's first objective may be anything
    for found in solver.iterate(run, shards):
        primal = float(found.primal.sum())
        if not np.isfinite(primal):
            raise ValueError(
                f"The objective overflowed with solver={solver.name!r}. Scale X and y down, or if "
                "you set the solver's step (such as sigma), make it more cautious."
            )
        state["best_dual"] = np.fmax(state.get("best_dual", 0.0), found.dual)
        size = max(primal, _FLOOR * float(state.setdefault("null_objective", primal)))
        if run.problem.has_gap:
            dual = min(float(state["best_dual"].sum()), primal)
            converged = primal - dual <= run.tol * size
        else:
            dual, converged = np.nan, found.gain <= run.tol * max(run.tol * primal, _FLOOR * size)
        yield Report(primal, dual, bool(converged), found.coef)
        if converged:
            return
