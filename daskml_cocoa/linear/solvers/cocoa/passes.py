"""In what order a block steps on its rows in the dual form, and for how long."""

from collections.abc import Callable

import numpy as np

from daskml_cocoa._typing import Array, Matrix

from .settings import CoCoASettings
from .tuning import TUNING


def most_steps(X: Matrix, settings: CoCoASettings) -> int:
    """The paper's H."""
    passes = min(max(TUNING.entries_per_round // max(X.size, 1), 1), TUNING.passes)
    return int(settings.local_steps or passes * X.shape[0])


def shuffled(X: Matrix, active: Array, steps: int, rng: np.random.Generator) -> Array:
    """So many rows, in passes over the active ones."""
    passes = min(-(-steps // max(len(active), 1)), 10_000)
    run = max(min(_rows_with(X, TUNING.run_entries), len(active) // TUNING.fewest_runs), 1)
    left_over, runs = active[: len(active) % run], active[len(active) % run :].reshape(-1, run)
    orders = (runs[rng.permutation(len(runs))].ravel() for _ in range(passes))
    return np.concatenate([part for order in orders for part in (left_over, order)])[:steps]


def make_passes(
    ascend: Callable[[Array], float],
    X: Matrix,
    active: Array,
    settings: CoCoASettings,
    rng: np.random.Generator,
) -> None:
    """`ascend(order)` takes the steps and returns their gain. After one pass, they must pay."""
    steps = settings.local_steps or min(most_steps(X, settings), TUNING.passes * len(active))
    order = shuffled(X, active, steps, rng)
    if settings.local_steps or X.size <= TUNING.entries_per_round:
        ascend(order)
        return
    # A sixteenth of a pass is sample enough, unless it is too little work to be worth a call.
    size = max(len(active) // 16, _rows_with(X, TUNING.entries_per_round // 16), 1)
    enough = TUNING.dual_decrease * ascend(order[: len(active)]) * size / len(active)
    for first in range(len(active), steps, size):
        if ascend(order[first : first + size]) <= enough:
            return


def _rows_with(X: Matrix, entries: int) -> int:
    return int(entries * X.shape[0] // max(X.size, 1))
