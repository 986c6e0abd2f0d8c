"""The parameters that say something about each column, checked against the data."""

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from numbers import Integral
from types import SimpleNamespace

import numpy as np
from numpy.typing import ArrayLike

from daskml_cocoa._typing import Array, Frame
from daskml_cocoa.data import Dataset, Schema
from daskml_cocoa.data.columns.levels import positions

Signs = Mapping[str, int] | Mapping[int, int] | Sequence[int] | Array | str
Groups = Iterable[Iterable[str | int]] | str


def monotone_signs(given: Signs | None, schema: Schema) -> dict[int, int]:
    if given is None:
        return {}
    signs: Sequence[object]
    if isinstance(given, Mapping):
        columns, signs = (
            column_numbers(list(given), schema, "monotone_constraints"),
            [*given.values()],
        )
    else:
        columns, signs = list(range(schema.n_features)), _listed_signs(given)
    if len(signs) != len(columns):
        raise ValueError(
            f"monotone_constraints has {len(signs)} entries, but X has {schema.n_features} "
            "features. Give one for each, or a dict."
        )
    for sign in signs:
        if sign not in (-1, 0, 1):
            raise ValueError(f"monotone_constraints must hold only -1, 0 and 1, not {sign!r}.")
    return {j: 1 if sign == 1 else -1 for j, sign in zip(columns, signs, strict=True) if sign}


def _listed_signs(given: Sequence[int] | Array | str) -> Sequence[object]:
    if not isinstance(given, str):
        return list(given)
    words = [word.strip() for word in given.strip("()[] ,").split(",")]  # XGBoost's "(1,0,-1)"
    return [{"1": 1, "0": 0, "-1": -1}.get(word, word) for word in words]


def guarded_columns(options: SimpleNamespace, schema: Schema) -> list[int]:
    """The categorical columns whose splits must beat chance."""
    monotone = monotone_signs(options.monotone_constraints, schema)
    return [j for j in schema.categories if options.category_guard and j not in monotone]


def level_orders(data: Dataset, monotone: Mapping[int, int]) -> dict[int, Array]:
    """For each constrained categorical column, its levels' codes in the order of its dtype."""
    schema = data.schema
    levels = {j: schema.categories[j] for j in monotone if j in schema.categories}
    found = data.map_chunks(partial(_orders_in, levels)) if levels else []
    orders = {}
    for column in levels:
        seen = [each[column] for each in found if each]
        longest = max(seen, key=lambda order: 0 if order is None else len(order))
        if any(order is None for order in seen):
            raise ValueError(
                f"Column {schema.label(column)} is categorical and has no order. Give it an "
                "ordered CategoricalDtype, or remove its entry in monotone_constraints."
            )
        if len(longest) < len(levels[column]) or not all(
            np.array_equal(order, longest[np.isin(longest, order)]) for order in seen
        ):
            raise ValueError(
                f"The partitions of column {schema.label(column)} do not give one order to all its "
                "categories. Use astype with an ordered CategoricalDtype that lists them all."
            )
        orders[column] = longest if len(longest) else np.zeros(1, np.int64)
    return orders


def _orders_in(levels: Mapping[int, Array], table: Frame) -> dict[int, Array | None]:
    orders: dict[int, Array | None] = {}
    for column, known in levels.items() if len(table) else ():
        dtype, orders[column] = table.dtypes.iloc[column], None
        if getattr(dtype, "ordered", False):
            codes = positions(dtype.categories, known)
            orders[column] = codes[codes >= 0]
    return orders


def interaction_groups(given: Groups | None, schema: Schema) -> tuple[tuple[int, ...], ...]:
    try:
        parsed = json.loads(given or "[]") if isinstance(given, str) else given
        groups = [] if parsed is None else list(parsed)
    except (ValueError, TypeError):
        groups = [str(given)]
    if not all(isinstance(group, list | tuple | set | np.ndarray) for group in groups):
        raise ValueError(
            "interaction_constraints must be a list of lists of columns, such as "
            f'[["a", "b"], ["c"]] or "[[0, 1], [2]]", not {given!r}.'
        )
    found = (column_numbers(list(group), schema, "interaction_constraints") for group in groups)
    return tuple(tuple(sorted(set(group))) for group in found)


def sampling_weights(given: ArrayLike | None, schema: Schema) -> Array | None:
    if given is None:
        return None
    weights = as_floats(given, "feature_weights")
    if weights.shape != (schema.n_features,) or not (
        weights.min() >= 0 and 0 < weights.sum() < np.inf
    ):
        raise ValueError(
            f"feature_weights must have a finite number for each of the {schema.n_features} "
            "features, with none negative and not all zero."
        )
    return weights


def as_floats(given: ArrayLike, parameter: str) -> Array:
    try:
        return np.asarray(given, np.float64)
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"{parameter} must hold numbers: {error}.") from error


def column_numbers(keys: Sequence[object], schema: Schema, parameter: str) -> list[int]:
    """The numbers of columns that are given by name or by number."""
    numbers = {name: column for column, name in enumerate(schema.names or ())}
    columns = []
    for key in keys:
        column = numbers.get(key) if isinstance(key, str) else key
        if not (isinstance(column, Integral) and 0 <= int(column) < schema.n_features):
            raise ValueError(f"{parameter} names {key!r}, which is not a column of X.")
        columns.append(int(column))
    return columns
