"""Least squares with no intercept, on sparse columns that all push the margins' mean.

Counts and tf-idf are such columns. That one direction is then far stiffer than any other, so the
blocks overshoot along it, and their own coordinate steps undo one another. Damping therefore gives
it only a share ρ of its step and of its curvature, which is nearly what a free intercept would do.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.kernels.descent import measure
from daskml_cocoa.linear.kernels.lines import rows_of
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solver import Shape
from daskml_cocoa.runtime import Shard

from .settings import CoCoASettings
from .subproblem import Subproblem
from .tuning import TUNING


def applies(problem: Problem, shape: Shape, settings: CoCoASettings) -> bool:
    plain = settings.damped and settings.local_solver is None
    return plain and shape.sparse and problem.loss.quadratic and not problem.bias


def push(shard: Shard) -> Array:
    """For each output: over the columns in use, the squared cosines with a constant column."""
    if "cosines" not in shard.cache:
        X = shard.block.X
        shifts, means, spreads, n_rows = measure(rows_of(X.T), np.ones(X.shape[0]), True)
        along = n_rows * (shifts + means) ** 2
        shard.cache["cosines"] = np.divide(along, along + spreads, out=along, where=along > 0)
    return (shard.state.coef != 0) @ shard.cache["cosines"]


def share_for(pushes: Array, n_blocks: int) -> Array:
    """Each output's ρ, from the sums of `push` over the blocks."""
    each = pushes / n_blocks
    return np.divide(TUNING.push_left, each, out=np.ones_like(each), where=each > TUNING.least_push)


def loosened(sub: Subproblem, share: float) -> Subproblem:
    """With empty rows that tie an intercept to zero. Minimised over that, the mean has `share`."""
    greatest, total = sub.curvature.max(), sub.curvature.sum()
    count = int(np.ceil(total / greatest * share / (1 - share)))
    block = sp.csr_array(sub.block)
    return replace(
        sub,
        block=sp.csr_array(
            (block.data, block.indices, block.indptr), (block.shape[0], block.shape[1] + count)
        ),
        linear=np.append(sub.linear, np.full(count, -sub.linear.sum() / count)),
        curvature=np.append(sub.curvature, np.full(count, greatest)),
    )
