"""Levels that a model has not trained on: those of a warm start's data, and those only declared."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset, Schema
from daskml_cocoa.data.levels import BOOLEANS, as_levels, exact_array, is_text, positions, union
from daskml_cocoa.trees.model.forest import Forest

from .binning import MAX_BINS

Levels = Mapping[int, Array]  # by column


def with_new_levels(data: Dataset, forest: Forest) -> tuple[Schema, Forest]:
    """The schema with the data's new levels added, and a forest that reads them as missing."""
    levels, sources = dict(data.schema.categories), {}
    for column, new in _collect(data, _new_levels).items():
        old = levels[column]
        levels[column] = _appended(old, new)
        codes = np.arange(len(levels[column]))
        sources[column] = np.where(codes < len(old), codes, -1)
    return replace(data.schema, categories=levels), forest.recoded(sources)


def declared_levels(data: Dataset, earlier: Levels) -> dict[int, Array]:
    """What the columns' dtypes declare, in their own type, if that is integers or strings."""
    declared = dict(earlier)
    for column, levels in _collect(data, _declared_levels).items():
        declared[column] = union([levels, earlier.get(column, levels)])[:MAX_BINS]
    return declared


def _collect(data: Dataset, find: Callable[[Any, Array], Array | None]) -> dict[int, Array]:
    """For each categorical column, the union of what `find` returns in each partition."""
    categories = data.schema.categories
    if not categories:
        return {}
    found = data.map_chunks(partial(_in_table, find, categories))
    parts = {column: [each[column] for each in found if column in each] for column in categories}
    return {column: union(own) for column, own in parts.items() if own}


def _in_table(find: Callable[..., Array | None], categories: Levels, table: Any) -> Levels:
    if not len(table):  # an empty partition's types are only Dask's guess
        return {}
    found = {column: find(table.iloc[:, column], known) for column, known in categories.items()}
    return {column: new for column, new in found.items() if new is not None and len(new)}


def _new_levels(column: Any, known: Array) -> Array:
    _, seen = column.factorize()
    new = as_levels(seen[positions(seen, known) < 0])
    if not len(known) or is_text(new) == is_text(known):
        return new
    # Only booleans may be numbers in one fit and text in another.
    if is_text(known):
        return np.array([str(level) for level in new.tolist()], object)
    return np.array([BOOLEANS[level] for level in new])


def _declared_levels(column: Any, known: Array) -> Array | None:
    declared = getattr(column.dtype, "categories", None)
    if declared is None or not len(known):  # no tree splits a column that has no values
        return None
    if declared.inferred_type != ("string" if is_text(known) else "integer"):
        return None
    return np.asarray(declared[:MAX_BINS])  # enough for the export to know that it must refuse


def _appended(old: Array, new: Array) -> Array:
    if not len(old):
        return new
    if is_text(old) or old.dtype.kind == "f":  # widening a float32 would change what it matches
        return np.concatenate([old, np.unique(new.astype(old.dtype))])
    return exact_array([*old.tolist(), *new.tolist()])
