"""The parameters of the paper's algorithm, as both forms read them."""

from dataclasses import dataclass

from .subproblem import LocalSolver


@dataclass(frozen=True)
class CoCoASettings:
    gamma: float = 1.0
    sigma: float | None = None
    local_steps: int | None = None
    local_solver: LocalSolver | None = None
    damped: bool = True

    def sigma_prime(self, n_blocks: int) -> float:
        return self.gamma * n_blocks if self.sigma is None else self.sigma
