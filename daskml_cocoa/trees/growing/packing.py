"""Gradients coarse enough to share a word with their Hessians, for choosing splits only.

Shi et al. ("Quantized training of gradient boosting decision trees", 2022) show that a few bits
choose splits as well, if the rounding is unbiased and the leaves come from the exact sums. Here the
step is set by the *sum* of the magnitudes, not by their peak. So no sum of rows can overflow its
half of the word, and an outlier costs the other rows only its share of that sum.

With very many rows, such a step is too coarse. A finer one is then *widened*: it lets only a run of
pages be summed in packed cells, which are added to wide ones before they can overflow.
"""

from typing import NamedTuple

import numpy as np

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array, Integer

from .cells import add_to, pack, read
from .fixed_point import Totals, dither, round_off
from .sapling import SplitRule

LEAST_ROWS = 1 << 13  # smaller fits gain little, and stay exact
_SUM_BITS = 30
_MEAN_BITS = 8  # of a row's value, if widened. The sums of a hundred pages then fit in a cell.
FULL = 1 << 31  # what half a word cannot hold
_LEAST_STEPS = 4  # a value of fewer steps is coarse


class PackedTotals(NamedTuple):
    grad: int
    hess: int
    n_coarse: int  # rows with a gradient or a Hessian that is not zero, but coarse
    n_full: int  # blocks with a page whose own sums could overflow


class Packing(NamedTuple):
    """How many bits are rounded off."""

    grad_bits: int
    hess_bits: int

    @classmethod
    def choices(cls, totals: Totals, can_widen: bool) -> list["Packing"]:
        """The plain one and, if it is finer, one that must be widened."""
        sums, widened = (totals.absolute_grad, totals.hess), totals.n_rows.bit_length() + _MEAN_BITS
        sizes = [_SUM_BITS, widened][: 1 + (can_widen and widened > _SUM_BITS)]
        return [cls(*(max(total.bit_length() - bits, 0) for total in sums)) for bits in sizes]

    def applied_to(self, rule: SplitRule) -> SplitRule:
        return rule._replace(
            grad_unit=rule.grad_unit * 2.0**self.grad_bits,
            hess_unit=rule.hess_unit * 2.0**self.hess_bits,
        )


def is_faithful(packed: PackedTotals, totals: Totals) -> bool:
    """Whether most rows have kept their detail. If not, a few wild or heavy ones swamp them.

    Unless it is widened, it also means that there are under 2**29 rows, so that rounding them all
    up cannot overflow.
    """
    return 2 * packed.n_coarse <= totals.n_rows and not packed.n_full


@kernel
def pack_rows(
    pairs: Array, packing: Packing, key: np.uint64, first_row: int, out: Array
) -> tuple[Integer, Integer, Integer, Integer]:
    """As in `pairs`, the Hessian is zero just for rows that do not count. Arrays are flat.

    Returns the sums of the gradients, of their sizes and of the Hessians, and the coarse rows.
    """
    grad_bits, hess_bits = packing
    grad = size = hess = n_coarse = np.int64(0)
    for i in range(len(out)):
        g, h, noise = pairs[2 * i], pairs[2 * i + 1], dither(key, first_row + i)
        small_grad = (abs(g) >> grad_bits < _LEAST_STEPS) & (g != 0)
        n_coarse += small_grad | (h >> hess_bits < _LEAST_STEPS) & (h != 0)
        g = round_off(g, grad_bits, noise)
        h = max(round_off(h, hess_bits, noise << np.uint64(32)), np.int64(h != 0))
        out[i] = pack(g, h)
        grad += g
        size += abs(g)
        hess += h
    return grad, size, hess, n_coarse


@kernel
def widen(levels: Array, held: Array, packed: Array, wide: Array, load: Array) -> None:
    """Make room in the packed histograms for a page's `load`, by moving what they hold.

    A load bounds any sum of the rows, and `held` is that of the pages since the last move.
    """
    held[0] += load[0]
    if held[0] >= FULL:
        held[0] = load[0] % FULL
        for k in range(levels[0].n_built):
            for cell in range(packed.shape[1]):
                grad, hess = read(packed[k], cell)
                wide[k, cell, 0] += grad
                wide[k, cell, 1] += hess
                packed[k, cell, 0] = 0


@kernel
def sum_by_node(pairs: Array, node: Array, sums: Array) -> None:
    for row in range(len(node)):
        add_to(sums, 0, node[row], (pairs[row, 0], pairs[row, 1]))
