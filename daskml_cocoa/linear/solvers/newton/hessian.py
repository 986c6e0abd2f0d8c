"""A block's part of the Hessians: of all its rows or a sample, made anew or updated."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.linear.kernels.outer_products import outer_products
from daskml_cocoa.linear.numerics.hessians import row_draws, sample_factors, softmax_hessian
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Rows
from daskml_cocoa.runtime import Shard, record

from .tuning import TUNING


@record
class KeptHessians:
    triangles: Array
    weights: Array  # of the rows in them


@record
class NewtonBlockState:
    multipliers: Array | None = None  # of a smoothed loss
    kept: KeptHessians | None = None  # the last step's, if they are reused


class HessianAccuracy(NamedTuple):
    share: float  # of the rows, at most
    dtype: DTypeLike
    reuse: bool  # whether to update the last step's, for the rows whose weights have moved
    joint: bool  # whether one matrix covers all the classes, with the blocks that couple them
    renew: bool = True  # if not, the last step's will do as they are


def hessians(
    shard: Shard,
    X: Matrix,
    centred: CentredProblem,
    rows: Rows,
    duals: Array,
    curvature: Array,
    accuracy: HessianAccuracy,
) -> Array:
    """One matrix for each output or one for all, each as its upper triangle, to halve the bytes."""
    if not accuracy.renew:
        return shard.state.kept.triangles
    constant = np.full((1, X.shape[0]), float(centred.problem.bias))
    products = partial(outer_products, X, centred.origin, constant)
    weights, draws = rows.cost * curvature, row_draws(shard) if accuracy.share < 1 else np.empty(0)
    if accuracy.joint:
        cost = rows.cost * sample_factors(weights.sum(axis=0), accuracy.share, draws)
        exact = partial(products, dtype=np.float64)
        whole = _pack(softmax_hessian(exact, cost, rows.y - duals, curvature))[None]
        if accuracy.reuse:
            shard.state = NewtonBlockState(kept=KeptHessians(whole, np.empty(0)))
        return whole

    def triangle(weight: Array) -> Array:
        return _pack(products(np.sqrt(weight)[None], accuracy.dtype))

    sampled = np.array(
        [weight * sample_factors(weight, accuracy.share, draws) for weight in weights]
    )
    if not accuracy.reuse:
        return np.array([triangle(weight) for weight in sampled], accuracy.dtype)
    shard.state = shard.state or NewtonBlockState()
    shard.state.kept = _updated(shard.state.kept, sampled, triangle, accuracy.dtype)
    return shard.state.kept.triangles


def _updated(
    kept: KeptHessians | None, weights: Array, triangle: Callable[[Array], Array], dtype: DTypeLike
) -> KeptHessians:
    """The last step's Hessians, updated for the rows whose weights have moved, if those are few."""
    if kept is None or kept.weights.shape != weights.shape:  # groups of folds may differ in size
        return KeptHessians(np.array([triangle(weight) for weight in weights], dtype), weights)
    triangles = []
    moved = np.abs(weights - kept.weights) > TUNING.stale * np.maximum(weights, kept.weights)
    for output, weight in enumerate(weights):
        # An update takes two sums and keeps old errors, so it must save a third of the rows.
        if 3 * np.count_nonzero(moved[output]) < 2 * np.count_nonzero(weight):
            change = np.where(moved[output], weight - kept.weights[output], 0)
            difference = triangle(np.maximum(change, 0)) - triangle(np.maximum(-change, 0))
            triangles.append(kept.triangles[output] + difference)
        else:
            triangles.append(triangle(weight))
            moved[output] = True
    return KeptHessians(np.array(triangles, dtype), np.where(moved, weights, kept.weights))


def _pack(matrix: Array) -> Array:
    return matrix[_upper(len(matrix))]


def unpack(triangle: Array, size: int) -> Array:
    matrix, upper = np.empty((size, size)), _upper(size)
    matrix[upper] = matrix.T[upper] = triangle
    return matrix


@lru_cache(2)
def _upper(size: int) -> Array:
    return ~np.tri(size, k=-1, dtype=bool)
