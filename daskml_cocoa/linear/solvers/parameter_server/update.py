"""The servers' side of delayed block proximal gradient: where weights live, and how they move."""

from dataclasses import dataclass

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.runtime import record

from .tuning import TUNING

_FLAT = 1e-12  # of a column's squares: if centring leaves less, the column is constant


@record
class KeySpace:
    """Assigns columns to blocks round-robin, since neighbours tend to be correlated.

    Each block of each output is one range of the table. Its first key is not a column's: it holds
    the block's share of a free intercept, which can then move in step with the block's weights.
    """

    n_columns: int
    n_blocks: int
    n_outputs: int

    @property
    def n_ranges(self) -> int:
        return self.n_outputs * self.n_blocks

    @property
    def range_size(self) -> int:
        return 1 + -(-self.n_columns // self.n_blocks)

    @property
    def intercept_keys(self) -> Array:
        return np.arange(self.n_ranges) * self.range_size

    def keys(self, outputs: Array | int, columns: Array) -> Array:
        place, block = np.divmod(columns.astype(np.int64), self.n_blocks)
        return (outputs * self.n_blocks + block) * self.range_size + 1 + place

    def locate(self, keys: Array) -> tuple[Array, Array]:
        """The output and the column of each key. Shares of the intercept have a column below 0."""
        key_range, slot = np.divmod(keys, self.range_size)
        output, block = np.divmod(key_range, self.n_blocks)
        return output, (slot - 1) * self.n_blocks + block


@dataclass(frozen=True)
class ProximalUpdate:
    """The table's update function.

    A key holds its weight, its last change, and the logarithm of its damping over the first.
    Workers push Σ residual · x, Σ curvature · x² and Σ curvature · x.
    """

    problem: Problem
    space: KeySpace
    staleness: int

    def __call__(self, keys: Array, values: Array, pushed: Array) -> Array:
        penalty = self.problem.penalties[keys[0] // self.space.range_size // self.space.n_blocks]
        centred = int(keys[0] % self.space.range_size == 0)
        correlation, norm, moment = pushed[centred:].T
        if centred:
            # Moves that leave the mean margin alone interfere far less, most of all when delayed.
            residual_sum, total, _ = pushed[0]
            means = moment / total
            correlation, raw_norm = correlation - means * residual_sum, norm
            norm = np.where(norm - means * moment > _FLAT * raw_norm, norm - means * moment, 0)

        old, last_change, log_damping = values[centred:].T
        flat = norm <= 0
        step = np.exp(-log_damping) / (TUNING.first_weight_damping * np.where(flat, 1, norm))
        new = np.where(flat, 0, penalty.prox(old + step * correlation, step))

        # A weight that takes back over half of its last change oscillates, and stops halfway.
        trend = (new - old) * last_change
        oscillating, steady = trend < -0.5 * last_change**2, trend > 0
        new = np.where(oscillating & (new != 0), (old + new) / 2, new)
        decay = np.log(TUNING.weight_damping_decay)
        limits = np.log(np.divide(TUNING.weight_damping_limits, TUNING.first_weight_damping))
        log_damping = np.clip(log_damping + np.log(2) * oscillating - decay * steady, *limits)

        change = new - old
        values[centred:] = np.column_stack([new, change, log_damping])
        if centred:  # every step in flight corrects the same error in the mean
            values[0, 0] += residual_sum / total / (1 + self.staleness) - means @ change
        return values
