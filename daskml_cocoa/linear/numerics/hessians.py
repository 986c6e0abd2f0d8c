"""Sums of products of features: what they may cost, which rows they take, and softmax's."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from daskml_cocoa._typing import Array
from daskml_cocoa.data import BLOCK_BYTES, Dataset
from daskml_cocoa.linear.solver import Shape
from daskml_cocoa.runtime import Blocks, Footprint, Shard


@dataclass(frozen=True)
class _Tuning:
    #: One matrix of this side takes over a gigabyte on each block, and a minute to factorise.
    most_unknowns: int = 12_000
    #: float32 products take half the time, which is worth having past this many of them.
    many_products: float = 1e9
    #: A sample doubles when it falls short. Once it has asked for this many times the rows that
    #: there are, the fault must be in the rounding.
    exact_share: float = 4.0


TUNING = _Tuning()


def too_wide(unknowns: int, matrices: int = 1) -> str | None:
    """The obstacle, if there is no room for so many matrices with this side."""
    if matrices * unknowns**2 <= TUNING.most_unknowns**2:
        return None
    return (
        f"it needs {8e-9 * matrices * unknowns**2:,.1f} GB of memory for each block's products of "
        f"{unknowns:,} features, and its limit is {8e-9 * TUNING.most_unknowns**2:.1f} GB"
    )


def blocks_for_products(data: Dataset, side: int, n_outputs: int = 1) -> Blocks:
    """Row blocks that are eight times the products of so many columns, which meet in a reduce."""
    return data.row_blocks(None, max(BLOCK_BYTES, 8 * 8 * side**2), n_outputs)


def products_bytes(side: int, blocks: Blocks) -> float:
    """The temporaries of one block's `outer_products`: a batch of rows, its products, and a sum."""
    return 8.0 * side * (min(max(2 * side, 1024), blocks.longest) + 2 * side)


def products_footprint(side: int, blocks: Blocks, kept: int = 1) -> Footprint:
    """For one sum of products over blocks of rows, of which the leader has `kept` copies."""
    matrix, vectors = 8 * side**2, 6 * 8 * blocks.longest
    return Footprint(
        per_thread=products_bytes(side, blocks) + vectors, leader=kept * matrix, term=matrix
    )


def product_type(shape: Shape, share: float = 1.0) -> DTypeLike:
    """The data's own type, if the products are many and a `share` of the rows is good enough."""
    many = shape.n_rows * shape.n_features**2 > TUNING.many_products
    return shape.dtype if many and share < TUNING.exact_share else np.float64


def row_draws(shard: Shard) -> Array:
    """The same at every step, so that a sample changes only as the rows' weights do."""
    return np.random.default_rng([shard.seed, shard.index]).random(shard.block.X.shape[0])


def sample_factors(weights: Array, share: float, draws: Array) -> Array | float:
    """Factors that keep about a share of the rows, the heavy ones by preference, without bias.

    A row's chance is in proportion to its weight, and its factor is one over that if it is drawn.
    """
    budget = share * len(weights)
    if np.count_nonzero(weights) <= budget:
        return 1.0
    chance = weights * (budget / weights.sum())
    for _ in range(3):  # what the sure rows cannot use goes to the others
        chance *= budget / np.minimum(chance, 1).sum()
    chance = np.minimum(chance, 1)
    return (draws < chance) / np.maximum(chance, 1e-300)


def softmax_hessian(
    products: Callable[[Array], Array], cost: Array, probabilities: Array, curvature: Array
) -> Array:
    """Σ cost · (diag(p) - p pᵀ) ⊗ x xᵀ, given `products(s)`, which is Σ (s ⊗ x) (s ⊗ x)ᵀ.

    Each class's own block is summed from its `curvature`, p (1 - p), since a difference of two
    sums would lose its digits where p is near 1.
    """
    whole = -products(np.sqrt(cost) * probabilities)
    size = len(whole) // len(curvature)
    for first, weight in zip(range(0, len(whole), size), cost * curvature, strict=True):
        whole[first : first + size, first : first + size] = products(np.sqrt(weight)[None])
    return whole
