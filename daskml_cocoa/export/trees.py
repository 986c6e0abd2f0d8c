"""A forest as one `TreeEnsemble`, all of whose nodes compare a number with a threshold.

The operator can test membership in a set, but onnxruntime unrolls that into a comparison for each
level, with a copy of the subtree under each. So a table holds one bit for each level and set, a row
looks up its level's bits, and a node compares its own bit with one half.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array
from daskml_cocoa.trees.model.forest import Forest
from daskml_cocoa.trees.storage.missing import as_float32, blank_missing

from .columns import Columns
from .features import Term, weighted_sums
from .graph import ML, Graph, Tensor, check_size, side_by_side

#: With more bits than this in a row, the rows go through in batches, whose bits stay in the cache.
_FEW_BITS = 128
_BATCH = 64
_BITS_OF_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(float)


class _Coded(NamedTuple):
    """Features that a row's level decides.

    `values` gives a feature's value at each level. `recode` takes a number for each level, and
    gives each row's.
    """

    features: Sequence[int]
    values: Callable[[int], Array]
    recode: Callable[[Array], Tensor]


def margins_of_columns(forest: Forest, columns: Columns) -> Tensor:
    """The margins of trees that read a table themselves."""
    schema, coded = columns.schema, []
    for at in range(schema.n_features):
        if at in schema.categories:
            # Missing and unseen values follow the levels.
            values = np.append(np.arange(len(schema.categories[at])), [np.nan, np.nan])
            recode = partial(columns.codes, at, schema.vocabularies[at])
            recode(np.zeros(len(values), int))  # an input, even if no tree uses it
            coded.append(_Coded([at], {at: values}.__getitem__, recode))
        elif at in schema.unread or at in schema.blank:
            columns.ignore(at)
        else:
            columns.several([at])
    return _margins(forest, columns.graph, coded, columns.several)


def margins_of_terms(forest: Forest, graph: Graph, terms: Sequence[Term], dtype: str) -> Tensor:
    """The margins of trees that read an encoder's features, which it gives in that type."""
    n_terms = np.bincount(
        np.concatenate([np.unique(term.table.indices) for term in terms]), minlength=1
    )

    def values(table: sp.csc_array, feature: int) -> Array:
        found = table[:, [feature]].toarray().astype(dtype).astype(float)
        return blank_missing(found, forest.missing, np.zeros(1, bool))[:, 0]

    def numbers(features: Sequence[int]) -> Tensor:
        chosen = sp.eye_array(forest.n_features, format="csc")[:, features].tocsr()
        return weighted_sums(graph, terms, chosen).astype(dtype).astype(float)

    coded = [
        _Coded(own[n_terms[own] == 1].tolist(), partial(values, term.table.tocsc()), term.code.pick)
        for term in terms
        if term.code and not term.scale and len(own := np.unique(term.table.indices))
    ]
    return _margins(forest, graph, coded, numbers)


def _margins(
    forest: Forest, graph: Graph, coded: list[_Coded], numbers: Callable[[list[int]], Tensor]
) -> Tensor:
    splits = forest.left > 0
    if not splits.any():
        sums = forest.value.reshape(-1, forest.n_outputs).sum(axis=0)
        return graph.zeros(forest.n_outputs) + (forest.base + sums)
    owner = np.full(forest.n_features, -1)
    for at, each in enumerate(coded):
        owner[each.features] = at
    by_number = splits & (owner[forest.feature] < 0)

    # Every node asks whether a column is at most a limit, which NaN never is: onnxruntime is
    # quickest so. If missing values go left, the node asks of the negated number, and swaps sides.
    used, swapped = np.unique(forest.feature[by_number]), by_number & ~forest.missing_right
    column = used.searchsorted(forest.feature) + len(used) * swapped
    limit = np.where(swapped, -forest.threshold, np.nextafter(forest.threshold, -np.inf))
    limit[~by_number] = 0.5
    parts = []
    if len(used):
        parts.append(_without_marker(numbers(used.tolist()), forest.missing))
        parts += [-parts[0]] * bool(swapped.any())

    n_numbers, n_bits, packed = len(used) * len(parts), 0, []
    for at in np.unique(owner[forest.feature[splits & ~by_number]]):
        (nodes,) = np.nonzero(splits & (owner[forest.feature] == at))
        table, bits = _sets(forest, nodes, coded[at].values)
        table, codes = np.unique(table, axis=0, return_inverse=True)
        column[nodes] = n_numbers + n_bits + bits
        packed.append((coded[at].recode(codes.ravel()), table))
        n_bits += 8 * table.shape[1]

    def walk(rows_of: Callable[[Tensor], Tensor]) -> Tensor:
        inputs = [rows_of(part) for part in parts]
        if packed:
            found = side_by_side([rows_of(code).pick(table) for code, table in packed])
            unpacked = graph.tensor(_BITS_OF_BYTES).apply("Gather", found.astype(np.int32))
            inputs.append(unpacked.reshape(-1, n_bits))
        return _ensemble(forest, side_by_side(inputs), column, limit, swapped)

    if n_bits <= _FEW_BITS:
        return walk(lambda whole: whole)
    return _in_batches(walk, packed[0][0], forest.n_outputs)


def _without_marker(values: Tensor, missing: float) -> Tensor:
    if np.isnan(missing):
        return values
    return values.replace(values.equals(missing) | values.equals(as_float32(missing)), np.nan)


def _sets(forest: Forest, nodes: Array, values_of: Callable[[int], Array]) -> tuple[Array, Array]:
    """For each level, the packed bits that say which sets send it right. And each node's set."""
    sets: dict[bytes, int] = defaultdict(lambda: len(sets))
    bits, starts = np.empty(len(nodes), np.int64), forest.category_starts
    for feature in np.unique(forest.feature[nodes]).tolist():
        values = values_of(feature)
        missing = np.isnan(values)
        for at in np.flatnonzero(forest.feature[nodes] == feature):
            node = nodes[at]
            right = values >= forest.threshold[node]
            right[forest.categories[starts[node] : starts[node + 1]]] = True
            right[missing] = forest.missing_right[node]
            bits[at] = sets[np.packbits(right).tobytes()]
            check_size(len(sets) * len(values) / 8)
    by_set = np.frombuffer(b"".join(sets), np.uint8).reshape(len(sets), -1)
    eights = np.split(by_set, range(8, len(sets), 8))
    by_level = [
        np.packbits(np.unpackbits(each, axis=1, count=len(values)), axis=0) for each in eights
    ]
    return np.vstack(by_level).T, bits


def _ensemble(
    forest: Forest, inputs: Tensor, column: Array, limit: Array, swapped: Array
) -> Tensor:
    """The operator numbers splits and leaves apart, and has no tree that is only a leaf."""
    splits, roots, n_outputs = forest.left > 0, forest.tree_starts[:-1], forest.n_outputs
    tree = np.repeat(np.arange(forest.n_trees), np.diff(forest.tree_starts))
    (grown,), (bare,) = np.nonzero(splits[roots]), np.nonzero(~splits[roots])
    constant = forest.base + np.bincount(bare % n_outputs, forest.value[roots[bare]], n_outputs)
    # An output's first tree carries its constant, which saves a step.
    outputs, first = np.unique(grown % n_outputs, return_index=True)
    weights = forest.value + np.isin(tree, grown[first]) * constant[tree % n_outputs]
    constant[outputs] = 0

    # onnxruntime takes a root for a leaf if its children have the same number, though one is a
    # split and one a leaf. Two unused leaves keep a tree's leaves ahead of its splits.
    leaves = np.pad(np.flatnonzero(~splits), (2, 0), "edge")
    number = np.where(splits, np.cumsum(splits) - 1, np.cumsum(~splits) + 1)
    left = (roots[tree] + forest.left)[splits]
    true, false = left + swapped[splits], left + ~swapped[splits]
    margins = inputs.apply(
        "TreeEnsemble",
        domain=ML,
        n_targets=n_outputs,
        tree_roots=number[roots[grown]].tolist(),
        nodes_modes=np.zeros(len(left), np.uint8),  # "at most"
        nodes_featureids=column[splits].tolist(),
        nodes_splits=limit[splits],
        nodes_truenodeids=number[true].tolist(),
        nodes_trueleafs=(1 - splits[true]).tolist(),
        nodes_falsenodeids=number[false].tolist(),
        nodes_falseleafs=(1 - splits[false]).tolist(),
        leaf_targetids=(tree[leaves] % n_outputs).tolist(),
        leaf_weights=weights[leaves],
    )
    return margins + constant if constant.any() else margins


def _in_batches(
    function: Callable[[Callable[[Tensor], Tensor]], Tensor], rows: Tensor, width: int
) -> Tensor:
    """`function` of equal batches of rows. The last row fills up the last batch."""
    graph, n_rows = rows.graph, rows.length(0)
    last = n_rows - 1
    n_batches = last / _BATCH + 1  # integers round towards zero
    size = last / n_batches + 1
    steps = graph.tensor(0, np.int64).apply("Range", size, 1)

    def batch(number: Tensor, going: Tensor) -> list[Tensor]:
        own = (steps + number * size).apply("Min", last)
        return [going, function(lambda whole: whole.apply("Gather", own))]

    body = graph.subgraph(batch, (np.int64, []), (bool, []))
    (results,) = graph.node("Loop", [n_batches, None], [float], body=body)
    return results.reshape(-1, width).apply("Slice", np.array([0]), n_rows.reshape(1))
