"""What CoCoA's two forms share: their settings, and the watch on the damped step."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .subproblem import LocalSolver

_PATIENCE = 60  # rounds
_PROGRESS = 0.9


@dataclass(frozen=True)
class Settings:
    gamma: float = 1.0
    sigma: float | None = None
    local_steps: int | None = None
    local_solver: LocalSolver | None = None
    damped: bool = True

    def safety(self, n_blocks: int) -> float:
        """The paper's σ′."""
        return self.gamma * n_blocks if self.sigma is None else self.sigma


def stalled(state: dict[str, Any], gap: float) -> bool:
    """Whether the gap has stopped closing. Damping has no proof, so it must then give way."""
    if gap < _PROGRESS * state.get("gap_to_beat", np.inf):
        state["gap_to_beat"], state["rounds_waited"] = gap, 0
    state["rounds_waited"] = int(state.get("rounds_waited", 0)) + 1
    return bool(state["rounds_waited"] > _PATIENCE)
