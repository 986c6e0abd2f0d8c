"""A forest in XGBoost's JSON model format."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Schema
from daskml_cocoa.data.columns.levels import is_text, positions, union
from daskml_cocoa.trees.losses import (
    LogisticObjective,
    Objective,
    SquaredError,
    TweedieObjective,
)
from daskml_cocoa.trees.storage.binning import MAX_BINS

from .forest import Forest

_LARGEST = float(np.finfo(np.float32).max)
_NO_PARENT = 2**31 - 1
# XGBoost's codes for the types of integer categories. It refuses a frame that has another type.
_INTEGER_TYPES = {
    f"{sign}int{bits}": 9 + 2 * rank + bool(sign)
    for rank, bits in enumerate((8, 16, 32, 64))
    for sign in ("", "u")
}
_LINKS: dict[str, Objective] = {
    **dict.fromkeys(("binary:logistic", "reg:logistic"), LogisticObjective()),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie"), TweedieObjective()),
}
_SAFE_MARGIN = 10.0  # a probability beyond it would lose its digits in float32


def to_xgboost(
    forest: Forest,
    objective: Mapping[str, object],
    schema: Schema,
    declared: Mapping[int, Array],
    keep_base: bool,
) -> dict[str, object]:
    """The JSON document, given XGBoost's description of the objective.

    XGBoost reads a level that the file lacks as its neighbour. So the file also gets the levels
    that were `declared` but had no rows, and they go where missing values go.

    Unless told to `keep_base`, it adds the start to the first trees' leaves, and has a neutral one.
    So it does for trees that were grown on top of a base margin, which XGBoost would put in the
    place of their start.
    """
    _check_float32(forest, schema)
    categories = {j: _all_levels(schema, j, declared.get(j)) for j in schema.categories}
    forest = forest.recoded({j: positions(categories[j], schema.categories[j]) for j in categories})
    n_outputs, name = forest.n_outputs, str(objective["name"])
    classifies = name.startswith("multi:")
    base_score, rest = _base_score(forest.base, name, keep_base and not forest.on_margin)
    types = ["c" if j in categories else "float" for j in range(forest.n_features)]
    model = {
        "gbtree_model_param": {"num_parallel_tree": "1", "num_trees": str(forest.n_trees)},
        "iteration_indptr": list(range(0, forest.n_trees + 1, n_outputs)),
        "tree_info": [tree % n_outputs for tree in range(forest.n_trees)],
        "trees": [_tree(forest, tree, rest) for tree in range(forest.n_trees)],
        **_encoding(categories, forest.n_features),
    }
    learner = {
        "attributes": {},
        "feature_names": list(schema.names or ()),
        "feature_types": types if categories else [],
        "gradient_booster": {"name": "gbtree", "model": model},
        "learner_model_param": {
            "base_score": base_score,
            "boost_from_average": "0",
            "num_class": str(n_outputs if classifies else 0),
            "num_feature": str(forest.n_features),
            "num_target": str(1 if classifies else n_outputs),
        },
        "objective": objective,
    }
    return {"learner": learner, "version": [3, 1, 0]}


def for_sparse_rows(forest: Forest, gaps: Array, schema: Schema) -> Forest:
    """The forest with missing values sent where zero goes, since XGBoost takes absent for missing.

    `gaps` are the columns in which the training rows had missing values as well as absent ones.
    """
    numeric = (forest.left > 0) & ~forest.by_sets
    moved = numeric & (forest.missing_right != (forest.threshold <= 0))
    for column in np.intersect1d(forest.feature[moved], gaps).tolist():
        raise ValueError(
            f"The trees tell the missing values of sparse column {schema.label(column)} from its "
            "zeros, but XGBoost reads a sparse matrix's zeros as missing. Fit again with "
            "missing=0, or on dense rows."
        )
    return replace(forest, missing_right=forest.missing_right ^ moved)


def _base_score(base: Array, objective: str, keep: bool) -> tuple[str, Array]:
    """XGBoost's `base_score`, and what is left of the start for the first trees' leaves."""
    link = _LINKS.get(objective, SquaredError())
    limit = _SAFE_MARGIN if isinstance(link, LogisticObjective) else link.link(np.array(_LARGEST))
    score = link.predict(base.clip(-limit, limit) if keep else np.zeros(1)).astype(np.float32)
    text = ",".join(map(str, score))
    return text if len(score) == 1 else f"[{text}]", base - link.link(score.astype(np.float64))


def _check_float32(forest: Forest, schema: Schema) -> None:
    for column, kind in (schema.times or {}).items():
        raise ValueError(
            f"XGBoost cannot read column {schema.label(column)}, which holds {kind}. Convert it to "
            "numbers, such as days since some date, and fit again."
        )
    threshold = forest.threshold
    with np.errstate(over="ignore"):
        single, below = (
            a.astype(np.float32) for a in (threshold, np.nextafter(threshold, -np.inf))
        )
    # A threshold is where float32's rounding changes or, in older models, a float32 itself.
    too_fine = np.isfinite(threshold) & (single == below) & (single != threshold)
    if too_fine.any():
        feature = forest.feature[too_fine.argmax()]
        raise ValueError(
            f"XGBoost compares in float32, which cannot separate the values of column "
            f"{schema.names[feature] if schema.names else feature} around "
            f"{forest.threshold[too_fine.argmax()]}. Subtract an offset from that column or cast "
            "X to float32, and fit again."
        )
    if abs(forest.value).max() + abs(forest.base).max() > _LARGEST:
        raise ValueError(
            "XGBoost predicts in float32, which cannot hold this model's leaves. Rescale y, and "
            "fit again."
        )


def _all_levels(schema: Schema, column: int, declared: Array | None) -> Array:
    """A column's trained and declared levels, sorted, if XGBoost can hold them."""
    trained = schema.categories[column]
    parts = [part for part in (trained, declared) if part is not None and len(part)]
    if not parts:
        return trained
    levels, label = union(parts), schema.label(column)
    for level in levels.tolist():
        if not (type(level) is int or (is_text(levels) and level.isascii() and "\0" not in level)):
            raise ValueError(
                f"XGBoost can only read categories that are integers or ASCII text, but column "
                f"{label} has {level!r}. Rename that column's categories, and fit again."
            )
    if len(levels) >= MAX_BINS:
        raise ValueError(
            f"Column {label} declares more than {MAX_BINS - 1} categories, which is the limit for "
            "an export. Use .cat.remove_unused_categories(), and fit again."
        )
    if declared is None or is_text(levels):
        return levels
    narrow = levels.astype(declared.dtype)
    return narrow if narrow.tolist() == levels.tolist() else levels


def _tree(forest: Forest, tree: int, rest: Array) -> dict[str, object]:
    first, stop = forest.tree_starts[tree : tree + 2]
    own, sets = slice(first, stop), forest.category_starts[first : stop + 1]
    left, sizes = forest.left[own], np.diff(sets)
    splits = left > 0
    value = forest.value[own] + (rest[tree] if tree < forest.n_outputs else 0.0)
    threshold = np.nan_to_num(forest.threshold[own], nan=_LARGEST, posinf=_LARGEST)
    return {
        "id": tree,
        "left_children": np.where(splits, left, -1).tolist(),
        "right_children": np.where(splits, left + 1, -1).tolist(),
        "parents": [_NO_PARENT, *np.flatnonzero(splits).repeat(2).tolist()],
        "split_indices": np.where(splits, forest.feature[own], 0).tolist(),
        "split_conditions": _floats(np.where(splits, threshold, value)),
        "split_type": (sizes > 0).astype(int).tolist(),
        "default_left": (splits & ~forest.missing_right[own]).astype(int).tolist(),
        "base_weights": _floats(value),
        "loss_changes": _floats(forest.gain[own]),
        "sum_hessian": _floats(forest.cover[own]),
        "categories": forest.categories[sets[0] : sets[-1]].tolist(),
        "categories_nodes": np.flatnonzero(sizes).tolist(),
        "categories_segments": (sets[:-1] - sets[0])[sizes > 0].tolist(),
        "categories_sizes": sizes[sizes > 0].tolist(),
        "tree_param": {
            "num_deleted": "0",
            "num_feature": str(forest.n_features),
            "num_nodes": str(len(left)),
            "size_leaf_vector": "1",
        },
    }


def _floats(values: Array) -> list[float]:
    # XGBoost's parser rounds correctly only what has no more digits than a float32 needs.
    return [float(str(value)) for value in values.clip(-_LARGEST, _LARGEST).astype(np.float32)]


def _encoding(categories: Mapping[int, Array], n_features: int) -> dict[str, object]:
    """The levels, from which XGBoost recodes a frame."""
    if not categories:
        return {}
    levels = [categories.get(j, np.empty(0)) for j in range(n_features)]
    columns: list[dict[str, object]] = []
    for own in levels:
        if own.dtype.name in _INTEGER_TYPES:
            # XGBoost's parser reads signed 64-bit integers, and then casts them.
            values = own.astype(np.int64).tolist()
            columns.append({"type": _INTEGER_TYPES[own.dtype.name], "values": values})
        else:
            offsets = np.cumsum([0, *map(len, own)]).tolist() if len(own) else []
            columns.append({"offsets": offsets, "values": list("".join(own).encode())})
    segments = np.cumsum([0, *map(len, levels)]).tolist()
    order = [position for own in levels for position in range(len(own))]  # they are sorted
    return {"cats": {"enc": columns, "feature_segments": segments, "sorted_idx": order}}
