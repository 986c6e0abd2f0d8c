"""Ridge regression's leave-one-out errors for many alphas, from one factorisation.

The error of a row that is left out is its residual over 1 - leverage. The factorisation is of the
features' products, or with fewer rows than features, of the rows' products.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy import linalg

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.linear.conditioning.basis import CLEAR, Basis, RowColumns
from daskml_cocoa.linear.numerics.hessians import blocks_for_products, products_footprint
from daskml_cocoa.linear.numerics.moments import Moments
from daskml_cocoa.linear.partition.columns import stack, targets_of
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.projection import unpenalised_columns
from daskml_cocoa.linear.solver import Shape
from daskml_cocoa.linear.solvers.gram import moments_of
from daskml_cocoa.runtime import Footprint, Leader, Shard, Shards

_LARGEST_SIDE = 10_000
_SLAB_ENTRIES = 1 << 21
_EPS = np.finfo(np.float64).eps
_BLURRED = 0.01  # of a typical eigenvalue: the most by which the largest one's rounding may move it


class LeftOut(NamedTuple):
    squares: Array  # Σ weight · error², by target and alpha
    errors: list[Array]  # if they were asked for: each block's, by row, target and alpha
    fourths: Array  # by alpha, Σ (a row's mean of weight · error²)², for the mean's standard error
    coefs: Array | None = None  # of the first target, by alpha and feature, where they come free


def leave_one_out(
    data: Dataset, problem: Problem, alphas: Array, keep: bool, threads: int | None
) -> LeftOut:
    """The costs of `problem` are the rows' weights, and each alpha multiplies its penalty."""
    if min(data.n_rows, data.n_features) > _LARGEST_SIDE:
        raise ValueError(
            f"Leave-one-out needs at most {_LARGEST_SIDE:,} rows or features, and X has shape "
            f"{(data.n_rows, data.n_features)}. Pass folds, such as cv=5."
        )
    if data.n_rows > data.n_features:
        method, blocks = errors_by_columns, blocks_for_products(data, data.n_features)
    else:
        method = errors_by_rows
        blocks = data.with_targets(data.column_blocks(Shape.of(data).few_blocks(axis=1)))
    side = min(data.n_rows, data.n_features + problem.n_outputs + 1)
    errors = 8 * data.n_rows * problem.n_outputs * len(alphas)
    # An eigendecomposition, whose vectors then go to every worker, and the slabs of errors.
    held = products_footprint(side, blocks, kept=3) | Footprint(per_thread=5 * 8 * _SLAB_ENTRIES)
    held += Footprint(per_worker=8 * side**2, leader=3 * errors * keep, remedy="folds, as in cv=5")
    with Shards(blocks.holding(held), threads=threads) as shards:
        return shards.lead(method, problem, Shape.of(data), alphas, keep)


class _Factorised(NamedTuple):
    """The inverse of XᵀWX + alpha · L2 is `basis · diag(shrink[:, alpha]) · basisᵀ`."""

    mean: Array  # of the features, and then the targets
    basis: Array
    shrink: Array
    cross: Array  # basisᵀ XᵀWy
    intercept_leverage: float


def errors_by_columns(
    leader: Leader, problem: Problem, shape: Shape, alphas: Array, keep: bool
) -> LeftOut:
    (whole,), p = moments_of(leader, [problem], np.float64), shape.n_features
    moments = whole if problem.bias else whole.about_origin()
    l2, least = np.broadcast_to(problem.penalties[0].l2, p), alphas.min()
    # Whiten the least penalised matrix, and then rotate so that the penalty is diagonal too.
    white, smallest = _whitening(moments.scatter[:p, :p] + np.diag(least * l2))
    cross = white.T @ moments.scatter[:p, p:]
    if smallest < CLEAR:
        features = Moments(whole.weight, whole.mean[:p], whole.scatter[:p, :p])
        found_basis = RowColumns(problem).basis(leader, shape, bool(problem.bias), features)
        if len(found_basis.remainders):
            white, cross = _whitening_in(leader, problem, found_basis, least * l2)
    penalties, rotation = np.linalg.eigh((white.T * l2) @ white)
    basis, shrink = white @ rotation, 1 / (1 + np.outer(np.maximum(penalties, 0), alphas - least))
    leverage = bool(problem.bias) / moments.weight
    found = _Factorised(moments.mean, basis, shrink, rotation.T @ cross, leverage)
    left_out: LeftOut = leader.map_reduce(left_out_errors, problem, found, keep)
    return left_out._replace(coefs=(basis @ (found.cross[:, :1] * shrink)).T)


def _whitening(matrix: Array) -> tuple[Array, float]:
    """Of its range, and its smallest eigenvalue once it is scaled to a unit diagonal."""
    scale = np.sqrt(np.where(np.diagonal(matrix) > 0, np.diagonal(matrix), 1))
    values, vectors = linalg.eigh(matrix / scale / scale[:, None], driver="evd")
    kept = values > 8 * len(matrix) * _EPS
    return vectors[:, kept] / np.sqrt(values[kept]) / scale[:, None], values[0]


def _whitening_in(leader: Leader, problem: Problem, basis: Basis, l2: Array) -> tuple[Array, Array]:
    """With its relations in place of nearly collinear columns. Also the whitened XᵀWy."""
    p, replaced = len(l2), basis.replaced[: len(basis.remainders)]
    moments = Moments.pooled(*leader.map_reduce(moments_with_relations, problem, basis))
    scatter = (moments if problem.bias else moments.about_origin()).scatter
    places, vectors = np.arange(p), np.eye(p)
    places[replaced], vectors[replaced] = p + np.arange(len(replaced)), basis.inexact[:, :-1]
    white, _ = _whitening(scatter[np.ix_(places, places)] + (vectors * l2) @ vectors.T)
    return vectors.T @ white, white.T @ scatter[places, p + len(replaced) :]


def moments_with_relations(
    shard: Shard, problem: Problem, basis: Basis
) -> tuple[Array, list[tuple[float, Array]]]:
    X, (y, cost) = shard.block.X, CentredProblem(problem).rows(shard.block)
    moments = Moments.of(X, np.vstack([basis.values(X), y]), cost[0], np.float64)
    return moments.scatter, [(moments.weight, moments.mean)]


def left_out_errors(shard: Shard, problem: Problem, found: _Factorised, keep: bool) -> LeftOut:
    X, (y, cost), p = shard.block.X, CentredProblem(problem).rows(shard.block), len(found.basis)
    coefs = (found.cross[:, :, None] * found.shrink[:, None]).reshape(len(found.cross), -1)
    squares, kept = np.zeros((len(y), found.shrink.shape[1])), []
    fourths = np.zeros(squares.shape[1])
    height = max(_SLAB_ENTRIES // max(p, squares.size), 1)
    for first in range(0, X.shape[0], height):
        slab, weight = X[first : first + height], cost[0, first : first + height]
        if sp.issparse(slab):
            rotated = slab @ found.basis - found.mean[:p] @ found.basis
        else:
            rotated = (slab - found.mean[:p]) @ found.basis
        targets = y[:, first : first + height].T - found.mean[p:]
        residuals = targets[:, :, None] - (rotated @ coefs).reshape(len(weight), *squares.shape)
        leverage = weight[:, None] * (rotated**2 @ found.shrink + found.intercept_leverage)
        errors = residuals / np.maximum(1 - leverage, 1e-15)[:, None]
        second, fourth = _sums_of_powers(weight, errors)
        squares, fourths = squares + second, fourths + fourth
        kept += [errors] * keep
    return LeftOut(squares, kept, fourths)


def _sums_of_powers(weight: Array, errors: Array) -> tuple[Array, Array]:
    squared = errors**2
    by_row = squared[:, 0] if errors.shape[1] == 1 else squared.mean(axis=1)
    with np.errstate(over="ignore", invalid="ignore"):  # which costs only a plot its band
        return np.tensordot(weight, squared, 1), weight**2 @ by_row**2


def errors_by_rows(
    leader: Leader, problem: Problem, shape: Shape, alphas: Array, keep: bool
) -> LeftOut:
    targets = targets_of(leader)
    assert targets is not None
    y, cost = problem.rows(*targets)
    weight, used = cost[0], cost[0] > 0
    root = np.sqrt(weight[used])[:, None]
    kernel = leader.map_reduce(row_products, problem, weight / weight.sum())
    free = np.full((len(weight), 1), problem.bias)
    if len(problem.unpenalised):
        columns = stack(leader.peek(unpenalised_columns, problem, shape.n_features))
        free = np.hstack([free, (columns.toarray() if sp.issparse(columns) else columns).T])
        free[:, 1:] -= bool(problem.bias) * np.average(free[:, 1:], axis=0, weights=weight)
    free /= np.maximum(np.abs(free).max(axis=0), 1e-300)
    # The duals lie in the space that the intercept and the unpenalised columns leave.
    space = linalg.null_space((root * free[used]).T) * root
    own = kernel[np.ix_(used, used)]
    values, vectors = np.linalg.eigh(space.T @ own @ space)
    if len(values) and _EPS * values[-1] > _BLURRED * (max(np.median(values), 0) + alphas.min()):
        raise ValueError(
            "Leave-one-out errors would be lost in rounding, because some columns of X are huge "
            "beside the penalty. Pass standardize=True, larger alphas, or folds such as cv=5."
        )
    basis, shrink = space @ vectors, 1 / (np.maximum(values, 0)[:, None] + alphas)
    duals = np.tensordot(basis, (basis.T @ y.T[used])[:, :, None] * shrink[:, None], 1)
    errors = np.empty((len(weight), *duals.shape[1:]))
    errors[used] = duals / np.maximum(basis**2 @ shrink, 1e-300)[:, None]
    if not used.all():  # these rows are left out already, so their residuals are their errors
        rest = y.T[:, :, None] - np.tensordot(kernel[:, used], duals, 1)
        fit = np.tensordot(np.linalg.pinv(root * free[used]) * root.T, rest[used], 1)
        errors[~used] = rest[~used] - np.tensordot(free[~used], fit, 1)
    squares, fourths = _sums_of_powers(weight, errors)
    return LeftOut(squares, [errors] * keep, fourths)


def row_products(shard: Shard, problem: Problem, shares: Array) -> Array:
    """X L2⁻¹ Xᵀ over the block's penalised columns."""
    X, first = shard.block.X, shard.block.start
    l2 = problem.penalties[0].take(slice(first, first + X.shape[1])).l2 + np.zeros(X.shape[1])
    scale = np.divide(1, np.sqrt(l2), out=np.zeros(len(l2)), where=l2 > 0)
    if sp.issparse(X):
        scaled = X @ sp.diags_array(scale)
        return (scaled @ scaled.T).toarray()
    total, width = np.zeros((len(X), len(X))), max(_SLAB_ENTRIES // len(X), 256)
    for first in range(0, X.shape[1], width):
        slab = X[:, first : first + width] * scale[first : first + width]
        slab -= bool(problem.bias) * (shares @ slab)  # which saves digits, and changes no error
        total += slab @ slab.T
    return total
