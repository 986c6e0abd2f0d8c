"""Which rows `validation_fraction` keeps from training."""

import numpy as np
from scipy import sparse

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.data import RowBlock
from daskml_cocoa.data.blocks import GROUPS
from daskml_cocoa.trees.growing import fixed_point
from daskml_cocoa.trees.settings import Settings


def held_out(settings: Settings, block: RowBlock, y: Array) -> Array:
    """`y` is the block's, as objectives read it. A query follows its first row."""
    by_class = settings.held_out_shares
    share = settings.validation_fraction if by_class is None else by_class[y]
    drawn = draws(settings, block) < share
    return drawn[y[:, 1].astype(np.intp) - block.start] if settings.loss.by_queries else drawn


def draws(settings: Settings, block: RowBlock) -> Array:
    """A uniform random number for each row. The rows with the lowest are held out."""
    (word,) = settings.key().generate_state(1, np.uint64)
    if settings.held_out_by == "position":
        assert block.y is not None
        found = np.empty(len(block.y))
        fixed_point.draw_uniforms(word, block.start, found)
        return found
    keys = block.extra[GROUPS] if settings.held_out_by == "groups" else cells(block.X)
    bits = keys.view(np.uint64) ^ word
    for _ in range(3):  # each spreads the high bits over the low, and the low over the high
        bits = (bits ^ bits >> 32) * 0xD6E8FEB86659FD93
    return (bits >> 11) * 2.0**-53


def cells(X: Matrix, ignored: list[int] | None = None) -> Array:
    """A number for each row, which rows share if they have the same features."""
    factors = np.random.default_rng(0).uniform(1, 2, int(X.shape[1]))
    factors[ignored or []] = 0
    if sparse.issparse(X):
        return sparse.csr_array((_finite(X.data), X.indices, X.indptr), X.shape) @ factors
    # Not by BLAS, which may round equal rows differently.
    return (_finite(np.ascontiguousarray(X)) * factors).sum(axis=1)


def _finite(values: Array) -> Array:
    return np.nan_to_num(values, nan=-np.pi, posinf=np.e, neginf=-np.e)
