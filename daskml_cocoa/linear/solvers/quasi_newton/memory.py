"""L-BFGS from dot products alone, so that its vectors can stay in slices (Chen et al., 2014).

With the steps S, the falls Y in the descent g, and R the upper triangle of SᵀY, the direction is

    r + S R⁻ᵀ (diag(R) α - Yᵀr),    for α = R⁻¹ Sᵀg  and  r = γ P⁻¹ (g - Y α).

Arrays have a row for each objective, and a column for each slot of the slices' history.
"""

from typing import Self

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import record


@record
class Memory:
    products: Array  # of each slot's step with the fall of each that is no older
    count: int = 0  # of the pairs since it was last cleared

    @classmethod
    def empty(cls, n_objectives: int, size: int) -> Self:
        return cls(np.zeros((n_objectives, size, size)))

    @property
    def size(self) -> int:
        return self.products.shape[1]

    @property
    def filled(self) -> int:
        return min(self.count, self.size)

    @property
    def next_slot(self) -> int:
        return self.count % self.size

    @property
    def newest(self) -> int:
        return (self.count - 1) % self.size

    def clear(self) -> None:
        self.count = 0

    def add(self, steps_with_fall: Array) -> None:
        """After the slices have put a pair in `next_slot`."""
        slot = self.next_slot
        self.count += 1
        self.products[:, slot] = 0
        self.products[:, : self.filled, slot] = steps_with_fall

    def fall_weights(self, steps_with_descent: Array) -> Array:
        """α."""
        return self._solve(steps_with_descent, transposed=False)

    def scale(self, fall_norm: Array) -> Array:
        """γ, as a column, from the newest fall's product with P⁻¹ times itself."""
        curvature = self.products[:, self.newest, self.newest]
        usable = (curvature > 0) & (fall_norm > 0)
        return np.divide(curvature, fall_norm, out=np.ones(len(usable)), where=usable)[:, None]

    def step_weights(self, fall_weights: Array, falls_with_rest: Array) -> Array:
        curvatures = np.diagonal(self.products, axis1=1, axis2=2)[:, : self.filled]
        return self._solve(curvatures * fall_weights - falls_with_rest, transposed=True)

    def _solve(self, right: Array, transposed: bool) -> Array:
        """By substitution. A pair that met no curvature gets a weight of zero."""
        products = self.products[:, : self.filled, : self.filled]
        products, weights = products.mT if transposed else products, np.zeros_like(right)
        oldest_first = np.arange(self.count - self.filled, self.count) % self.size
        for slot in oldest_first if transposed else oldest_first[::-1]:
            rest = right[:, slot] - np.vecdot(products[:, slot], weights)
            curvature = products[:, slot, slot]
            np.divide(rest, curvature, out=weights[:, slot], where=curvature > 1e-300)
        return weights
