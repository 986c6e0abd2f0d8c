"""Levels that no tree has learnt from: a warm start's, the merely declared, and the unused."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from daskml_cocoa._lazy import deferred
from daskml_cocoa._pandas import column_arrays
from daskml_cocoa._typing import Array, Frame
from daskml_cocoa.data import Dataset, Schema, inference
from daskml_cocoa.data.columns import read
from daskml_cocoa.data.columns.levels import (
    BOOLEANS,
    NUMBERS,
    as_levels,
    exact_array,
    is_text,
    union,
)
from daskml_cocoa.data.columns.vocabulary import Vocabulary
from daskml_cocoa.trees.storage.binning import MAX_BINS

from .forest import Forest

pd = deferred("pandas")

Levels = Mapping[int, Array]  # by column
Finder = Callable[[read.Column, Vocabulary], Array | None]

_ADDRESS = re.compile(r"\S@[\w-]+\.\w")


def with_new_levels(data: Dataset, forest: Forest) -> tuple[Schema, Forest]:
    """The schema with what is new in the data, and a forest that reads that as missing."""
    levels, sources = dict(data.schema.categories), {}
    for column, new in _collect(data, _new_levels).items():
        old = levels[column]
        levels[column] = _appended(old, new)[: inference.MAX_LEVELS]
        codes = np.arange(len(levels[column]))
        sources[column] = np.where(codes < len(old), codes, -1)
    data.learn_columns(inference.summarise(data.schema.blank, data.map_chunks))
    schema = replace(data.schema, categories=data.schema.categories | levels, withheld=())
    return schema, forest.recoded(sources)


def without_unused_levels(
    schema: Schema, forest: Forest, declared: Levels, identifiers: Collection[int]
) -> tuple[Schema, Forest, Levels]:
    """The same model for storing, without the unused levels of columns that name people.

    Those are the `identifiers`, and e-mail addresses however often each repeats. Any other column
    is kept whole, because XGBoost must be told all its levels. So is one that is mostly used.
    """
    listed = {**schema.categories, **declared}
    personal = [j for j, levels in listed.items() if j in identifiers or _are_addresses(levels)]
    sources = {
        column: np.flatnonzero(used)
        for column, used in _used_levels(schema, forest, personal).items()
        if max(len(used), len(listed[column])) > 2 * used.sum()
    }
    if not sources:
        return schema, forest, declared
    kept = {column: schema.categories[column][codes] for column, codes in sources.items()}
    withheld = tuple(sorted({*schema.withheld, *sources}))
    return (
        replace(schema, categories=schema.categories | kept, withheld=withheld),
        forest.recoded(sources),
        {column: levels for column, levels in declared.items() if column not in sources},
    )


def _are_addresses(levels: Array) -> bool:
    """A few of them may be stand-ins, such as "guest"."""
    some = levels[:: len(levels) // 100 + 1]
    return is_text(levels) and 2 * sum(bool(_ADDRESS.search(text)) for text in some) >= len(some)


def _used_levels(schema: Schema, forest: Forest, columns: list[int]) -> dict[int, Array]:
    """For each level, whether some split tells it from a missing value."""
    used = {column: np.zeros(len(schema.categories[column]), bool) for column in columns}
    starts = forest.category_starts
    for node in np.flatnonzero(np.isin(forest.feature, list(used))):
        own = used[forest.feature[node]]
        goes_right = np.zeros(len(own), bool)
        goes_right[forest.categories[starts[node] : starts[node + 1]]] = True
        own |= goes_right != forest.missing_right[node]
    return used


def with_given_levels(schema: Schema, declared: Levels, given: Mapping[int, ArrayLike]) -> Levels:
    """The `declared` levels and those of some columns' values, which must cover the withheld."""
    for column in sorted({*schema.withheld} - given.keys()):
        label = schema.label(column)
        raise ValueError(
            f"XGBoost needs every level of column {label}, but they name individuals, so those "
            f"that no tree uses were not stored. Pass them as levels={{{label}: values}}."
        )
    joined = dict(declared)
    for column in given.keys() & schema.categories.keys():
        levels = pd.Categorical(given[column]).categories
        numbers = schema.vocabularies[column].kind == NUMBERS
        if levels.inferred_type != (needed := "integer" if numbers else "string"):
            raise ValueError(f"The levels of column {schema.label(column)} must be {needed}s.")
        own = np.asarray(levels)
        joined[column] = union([own, declared.get(column, own)])
    return joined


def declared_levels(data: Dataset, earlier: Levels) -> dict[int, Array]:
    """What the columns' dtypes declare, in their own type, if that is integers or strings."""
    declared = dict(earlier)
    for column, levels in _collect(data, _declared_levels).items():
        declared[column] = union([levels, earlier.get(column, levels)])[:MAX_BINS]
    return declared


def _collect(data: Dataset, find: Finder) -> dict[int, Array]:
    """For each categorical column, the union of what `find` returns in each partition."""
    categories = data.schema.categories
    if not categories:
        return {}
    found = data.map_chunks(partial(_in_table, find, data.schema))
    parts = {column: [each[column] for each in found if column in each] for column in categories}
    return {column: union(own) for column, own in parts.items() if own}


def _in_table(find: Finder, schema: Schema, table: Frame) -> Levels:
    if not len(table):  # an empty partition's types are only Dask's guess
        return {}
    columns = column_arrays(table)
    found = {at: find(columns[at], known) for at, known in schema.vocabularies.items()}
    return {column: new for column, new in found.items() if new is not None and len(new)}


def _new_levels(column: read.Column, vocabulary: Vocabulary) -> Array:
    found, known = read.Levels(*read.distinct(column)), vocabulary.levels
    places = zip(found.values, vocabulary.places(found, ""), strict=True)
    new = as_levels(np.fromiter((value for value, place in places if place < 0), object))
    if not len(new):
        return new
    if not len(known) or is_text(new) == is_text(known):
        return new
    # Only booleans may be numbers in one fit and text in another.
    if is_text(known):
        return np.array([str(level) for level in new.tolist()], object)
    return np.array([BOOLEANS[level] for level in new])


def _declared_levels(column: read.Column, vocabulary: Vocabulary) -> Array | None:
    declared, known = read.declared_levels(column), vocabulary.levels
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
