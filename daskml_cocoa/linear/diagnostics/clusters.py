"""The middle of a clustered sandwich: Σ s sᵀ, where s is the sum of one group's scores.

A group's rows may be in any blocks, so the groups' sums must meet before they are squared. They do
so on the leader, a bucket of groups at a time.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.data.blocks import GROUPS
from daskml_cocoa.linear.kernels.lines import stored_counts
from daskml_cocoa.linear.kernels.outer_products import outer_products
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.runtime import Leader, Shard

from .covariance import RowTerms

#: Entries of the sums in one bucket. At 100 MB they are about the size of a block.
BUCKET_ENTRIES = 1 << 23


class Clusters(NamedTuple):
    meat: Array  # about the origin, with the intercept last
    n_groups: int
    confined: Array  # whether each coefficient rests on one group, which says nothing of its error


class _GroupSums(NamedTuple):
    """Σ score · x and Σ score, for each of these groups."""

    groups: Array
    products: Matrix
    scores: Array

    @classmethod
    def of(cls, groups: Array, factors: Array, products: Matrix, scores: Array) -> "_GroupSums":
        """From rows, each times its factor."""
        order = np.argsort(groups, kind="stable").astype(np.int32)
        starts = np.flatnonzero(np.diff(groups[order], prepend=-1, append=-1)).astype(np.int32)
        starts = starts if len(groups) else np.zeros(1, np.int32)
        members = sp.csr_array((factors[order], order, starts), (len(starts) - 1, len(groups)))
        return cls(groups[order[starts[:-1]]], members @ products, members @ scores)

    def merge(self, other: "_GroupSums") -> "_GroupSums":
        groups, scores = np.append(self.groups, other.groups), np.append(self.scores, other.scores)
        stack = sp.vstack if sp.issparse(self.products) else np.vstack
        return self.of(groups, np.ones(len(groups)), stack([self.products, other.products]), scores)


def clusters(leader: Leader, problem: Problem, coef: Array, origin: Array) -> Clusters:
    entries, first, last = leader.map_reduce(survey_groups, combine=_merge_surveys)
    n_buckets = max(math.ceil(entries / BUCKET_ENTRIES), 1)
    meat, count = np.zeros((len(coef), len(coef))), 0
    for bucket in range(n_buckets):
        sums = leader.map_reduce(
            sum_groups, problem, coef, bucket, n_buckets, combine=_GroupSums.merge
        )
        if len(sums.groups):
            meat += _squares(sums, origin, problem.bias)
            count += len(sums.groups)
    confined = first == last
    # If each group but one has a column of its own, the intercept is that one's.
    return Clusters(meat, count, np.append(confined, len(set(first[confined])) >= count - 1))


def survey_groups(shard: Shard) -> tuple[int, Array, Array]:
    """A bound on the sums' entries, and the least and greatest group in which each column is."""
    X, weight, groups = shard.block.X, shard.block.weight, shard.block.extra[GROUPS]
    first, last = np.full(X.shape[1], np.inf), np.full(X.shape[1], -np.inf)
    counted = np.ones(len(groups), bool) if weight is None else weight > 0
    if sp.issparse(X):
        lengths = np.diff(X.indptr)
        present = np.repeat(counted, lengths) & (X.data != 0)
        columns, owners = X.indices[present], np.repeat(groups, lengths)[present]
        np.minimum.at(first, columns, owners)
        np.maximum.at(last, columns, owners)
    else:
        present, owners = counted[:, None] & (X != 0), np.broadcast_to(groups[:, None], X.shape)
        first = owners.min(axis=0, where=present, initial=np.inf)
        last = owners.max(axis=0, where=present, initial=-np.inf)
    return min(X.size, len(np.unique(groups)) * X.shape[1]), first, last


def _merge_surveys(
    a: tuple[int, Array, Array], b: tuple[int, Array, Array]
) -> tuple[int, Array, Array]:
    return a[0] + b[0], np.minimum(a[1], b[1]), np.maximum(a[2], b[2])


def sum_groups(
    shard: Shard, problem: Problem, coef: Array, bucket: int, n_buckets: int
) -> _GroupSums:
    X, weight, groups = shard.block.X, shard.block.weight, shard.block.extra[GROUPS]
    if "scores" not in shard.cache:
        shard.cache["scores"] = RowTerms.of(shard, problem, coef).score
    scores = shard.cache["scores"]
    chosen = (groups.astype(np.int64) % n_buckets == bucket) & (weight is None or weight > 0)
    if not chosen.all():
        X, groups, scores = X[chosen], groups[chosen], scores[chosen]
    return _GroupSums.of(groups, scores, X, np.ones(len(groups)))


def _squares(sums: _GroupSums, origin: Array, bias: float) -> Array:
    """Columns that every group has may be far from zero, so they are moved before any product."""
    products, ones = sums.products, np.ones((1, len(sums.groups)))
    early = origin * (stored_counts(products) == len(sums.groups))
    if not sp.issparse(products):
        products = products - np.outer(sums.scores, early)
    elif early.any():
        products.data -= np.repeat(sums.scores, np.diff(products.indptr)) * early[products.indices]
    squares = outer_products(products, None, sums.scores[None], ones, np.float64)
    late = np.append(origin - early, 1 - bias)
    squares -= np.outer(late, squares[-1])
    return squares - np.outer(squares[:, -1], late)
