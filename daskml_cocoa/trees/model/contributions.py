"""Exact SHAP values, with absent features averaged over the training rows' cover.

For a leaf and a feature j on its path, let z_j be the share of the cover that the splits on j let
through, and o_j be 1 if the row passes them all, and otherwise 0. Shapley's weights are Beta
integrals, so the leaf gives feature i

    value · (o_i − z_i) · ∫₀¹ Π_{j ≠ i} f_j(t) dt,    where f_j(t) = z_j (1 − t) + o_j t.

The integrand is a polynomial, for which Gauss–Legendre quadrature is exact with half as many points
as the path has features. Leaves share their products, so one walk of the tree serves them all:
products go down, and their sums come back up. Where a path splits on a feature again, the lower
split replaces the upper one's factor and takes back its credit.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from daskml_cocoa._jit import kernel
from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.trees.storage.missing import blank_missing

from .forest import Forest

_TILE = 256  # rows that walk a tree together, so that the arithmetic vectorises
_SCRATCH = 1 << 22  # the most numbers that a tile's products may take, in very deep trees


class _Branches(NamedTuple):
    """Nodes, numbered across the forest, and the branch that leads to each."""

    roots: Array
    n_points: Array  # of each tree's quadrature
    left: Array  # 0 for a leaf
    column: Array  # of the node's split, among the features that the forest uses
    threshold: Array
    missing_right: Array
    value: Array
    category_starts: Array
    categories: Array
    depth: Array
    parent: Array
    previous: Array  # the last node above whose branch has the same feature, or else the root
    share: Array  # z, after this branch
    step: Array  # this branch's own share of its parent's cover


class Explainer:
    """Called on rows, gives XGBoost's `pred_contribs`, of shape (n_rows, n_outputs, n + 1)."""

    def __init__(self, forest: Forest) -> None:
        self._n_features, self._missing = forest.n_features, forest.missing
        splits, roots = forest.left > 0, forest.tree_starts[:-1]
        tree = np.repeat(np.arange(len(roots)), np.diff(forest.tree_starts))
        self._used = np.unique(forest.feature[splits])
        self._categorical = np.isin(self._used, forest.feature[np.isnan(forest.threshold)])
        left = np.where(splits, roots[tree] + forest.left, 0)
        column = self._used.searchsorted(forest.feature)
        depth, parent, previous, n_distinct, share, step, reach = _trace(
            left, column, roots[tree], np.array(forest.cover)
        )
        self._bias = forest.base + np.bincount(
            tree % forest.n_outputs, ~splits * reach * forest.value, forest.n_outputs
        )
        n_points = np.zeros(len(roots), np.int64)
        np.maximum.at(n_points, tree, (n_distinct + 1) // 2)
        self._rules = _quadrature_rules(int(n_points.max(initial=0)))
        own = "threshold", "missing_right", "value", "category_starts", "categories"
        self._branches = _Branches(
            roots=roots.copy(),
            n_points=n_points,
            left=left,
            column=column,
            depth=depth,
            parent=parent,
            previous=previous,
            share=share,
            step=step,
            **{name: np.array(getattr(forest, name)) for name in own},
        )

    def __call__(self, X: Matrix) -> Array:
        result = np.zeros((X.shape[0], len(self._bias), self._n_features + 1))
        result[..., -1] = self._bias
        if not len(self._used):
            return result
        n_depths = int(self._branches.depth.max()) + 1
        height = int(np.clip(_SCRATCH // (n_depths * len(self._rules)), 1, _TILE))
        for first in range(0, X.shape[0], height):
            rows = X[first : first + height][:, self._used]
            rows = rows.toarray() if sparse.issparse(rows) else rows
            rows = blank_missing(rows, self._missing, self._categorical)
            tile = np.array(rows.T, np.float64, order="C")
            found = np.zeros((len(self._bias), *tile.shape))
            _explain_tile(tile, self._branches, self._rules, n_depths, found)
            result[first : first + height, :, self._used] = found.transpose(2, 0, 1)
        return result


def _quadrature_rules(most: int) -> Array:
    """`rules[n, :n]` holds the n points of Gauss–Legendre's rule on [0, 1], and their weights."""
    rules = np.zeros((most + 1, most, 2))
    for n in range(1, most + 1):
        points, weights = np.polynomial.legendre.leggauss(n)
        rules[n, :n] = np.column_stack([points + 1, weights]) / 2
    return rules


@kernel
def _trace(left: Array, column: Array, root: Array, cover: Array) -> tuple[Array, ...]:
    """Fields of `_Branches`, with each node's count of features above it and share of the root."""
    n = len(left)
    depth, n_distinct = np.zeros(n, np.int64), np.zeros(n, np.int64)
    parent, previous = root.copy(), root.copy()
    share, step, reach = np.ones(n), np.ones(n), np.ones(n)
    for node in range(n):
        if not left[node]:
            continue
        above = node
        while above != root[node] and column[parent[above]] != column[node]:
            above = parent[above]
        for child in range(left[node], left[node] + 2):
            depth[child], parent[child], previous[child] = depth[node] + 1, node, above
            n_distinct[child] = n_distinct[node] + (above == root[node])
            step[child] = cover[child] / cover[node] if cover[node] > 0 else 0.5
            share[child], reach[child] = share[above] * step[child], reach[node] * step[child]
    return depth, parent, previous, n_distinct, share, step, reach


@kernel
def _explain_tile(tile: Array, tree: _Branches, rules: Array, n_depths: int, out: Array) -> None:
    """Walk each tree depth first. The buffers hold what belongs to the current path, by depth."""
    n_rows = tile.shape[1]
    products = np.ones((n_depths, rules.shape[1], n_rows))
    sums = np.zeros((n_depths, rules.shape[1], n_rows))
    passes = np.ones((n_depths, n_rows))
    right = np.zeros((n_depths, n_rows))
    in_set = np.zeros(tree.categories.max() + 2 if len(tree.categories) else 1)
    for number, root in enumerate(tree.roots):
        n_points = tree.n_points[number]
        rule, own = rules[n_points, :n_points], out[number % len(out)]
        node = root
        while n_points:
            if tree.left[node]:
                _decide(tile, tree, node, in_set, right)
                node = tree.left[node]
            else:
                _ascend(tree, node, rule, passes, products, tree.value[node], sums, own)
                while node != root and node != tree.left[tree.parent[node]]:
                    node = tree.parent[node]
                    if node != root:
                        _ascend(tree, node, rule, passes, sums, 1.0, sums, own)
                if node == root:
                    break
                node += 1
            _descend(tree, node, rule, right, passes, products)


@kernel(inline="always")
def _decide(tile: Array, tree: _Branches, node: int, in_set: Array, right: Array) -> None:
    """Set `right` to 1 for the rows that this split sends right."""
    depth, column, threshold = tree.depth[node], tree.column[node], tree.threshold[node]
    if_missing = np.float64(tree.missing_right[node])
    if not np.isnan(threshold):
        for i in range(tile.shape[1]):
            x = tile[column, i]
            right[depth, i] = if_missing if np.isnan(x) else np.float64(x >= threshold)
        return
    levels = tree.categories[tree.category_starts[node] : tree.category_starts[node + 1]]
    for level in levels:
        in_set[level] = 1
    for i in range(tile.shape[1]):
        x = tile[column, i]
        right[depth, i] = if_missing if np.isnan(x) else in_set[min(int(x), len(in_set) - 1)]
    for level in levels:
        in_set[level] = 0


@kernel(inline="always")
def _descend(
    tree: _Branches, node: int, rule: Array, right: Array, passes: Array, products: Array
) -> None:
    """Work out o for the branch into `node`, and put its factor in place of the previous one."""
    depth, previous = tree.depth[node], tree.previous[node]
    above, side = tree.depth[previous], np.float64(node - tree.left[tree.parent[node]])
    for i in range(passes.shape[1]):
        passes[depth, i] = passes[above, i] * (right[depth - 1, i] == side)
    for k in range(len(rule)):
        t = rule[k, 0]
        absent, before = tree.share[node] * (1 - t), tree.share[previous] * (1 - t) + t
        still, newly, already = (absent + t) / before, absent / before, tree.step[node]
        for i in range(passes.shape[1]):
            failed = newly if passes[above, i] else already
            products[depth, k, i] = products[depth - 1, k, i] * (
                still if passes[depth, i] else failed
            )


@kernel(inline="always")
def _ascend(
    tree: _Branches,
    node: int,
    rule: Array,
    passes: Array,
    terms: Array,
    scale: float,
    sums: Array,
    out: Array,
) -> None:
    """Credit the branch into `node` with `scale * terms`, which is the sum over its leaves."""
    depth, previous, parent = tree.depth[node], tree.previous[node], tree.parent[node]
    above, column = tree.depth[previous], tree.column[parent]
    z, z_before = tree.share[node], tree.share[previous]
    kept = np.float64(node != tree.left[parent])  # the left child starts its parent's sum
    for k in range(len(rule)):
        t, weight = rule[k, 0], rule[k, 1]
        before = (1 - z_before) / (z_before * (1 - t) + t)
        still = weight * ((1 - z) / (z * (1 - t) + t) - before)
        newly = weight * (-1 / (1 - t) - before)
        for i in range(passes.shape[1]):
            credit = still if passes[depth, i] else newly * passes[above, i]
            out[column, i] += credit * (scale * terms[depth, k, i])
        for i in range(passes.shape[1]):
            sums[depth - 1, k, i] = kept * sums[depth - 1, k, i] + scale * terms[depth, k, i]
