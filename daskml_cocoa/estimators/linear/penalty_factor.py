"""The `penalty_factor` and `standardize` parameters."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset, Schema
from daskml_cocoa.data.table.origins import layout_of
from daskml_cocoa.linear.objectives import PenaltyFactors
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.projection import MOST_UNPENALISED

Factors = ArrayLike | Mapping[Hashable, float] | None
_SHOWN = 5


def name_columns(schema: Schema, columns: Array) -> str:
    more = f" and {len(columns) - _SHOWN:,} more" if len(columns) > _SHOWN else ""
    return ", ".join(schema.label(column) for column in columns[:_SHOWN]) + more


def read_factors(given: Factors, data: Dataset) -> Array:
    """A number for each feature. One that a dict or Series leaves out has 1."""
    schema = data.schema
    pairs = list(items()) if (items := getattr(given, "items", None)) else None
    try:
        values = np.array(given if pairs is None else [value for _, value in pairs], float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"penalty_factor must hold numbers: {error}") from None
    factors = values
    if pairs is not None and values.ndim == 1:
        factors = np.ones(schema.n_features)
        named = zip(_features([key for key, _ in pairs], data), values, strict=True)
        for features, value in sorted(named, key=lambda pair: -len(pair[0])):  # the narrower wins
            factors[features] = value
    if factors.shape != (schema.n_features,):
        raise ValueError(
            f"penalty_factor must have one number for each of the {schema.n_features} features, "
            f"but has shape {factors.shape}."
        )
    if len(wrong := np.flatnonzero(~np.isfinite(factors) | (factors < 0))):
        raise ValueError(
            f"penalty_factor must be finite and not negative, but is {factors[wrong[0]]} for "
            f"column {name_columns(schema, wrong)}."
        )
    return factors


def _features(keys: list[Hashable], data: Dataset) -> list[Sequence[int]]:
    """A table's columns go by their labels, and an array's by their numbers.

    Behind a `TableEncoder`, a key may also name one of its columns, interactions or features.
    """
    schema, known = data.schema, dict[Hashable, Sequence[int]]()
    if labels := schema.names or schema.headers:
        known = {label: [position] for position, label in enumerate(labels)}
        remedy = "Use the labels of its columns"
    else:
        numbers = [int(key) for key in keys if isinstance(key, int | np.integer)]
        known = {number: [number] for number in numbers if 0 <= number < schema.n_features}
        remedy = "It has no column names, so use numbers from 0, or pass a frame"
    if layout := layout_of(data):
        known |= layout.features_by_name()
        remedy = f"Use the encoder's columns, {list(layout.names)}, or its features' names"
    found = [known.get(key, known.get(str(key)) if labels else None) for key in keys]
    if unknown := [key for key, features in zip(keys, found, strict=True) if features is None]:
        raise ValueError(f"penalty_factor names {unknown[:_SHOWN]}, which X lacks. {remedy}.")
    return [features for features in found if features is not None]


def check_unpenalised(problem: Problem, schema: Schema) -> None:
    columns = problem.unpenalised
    if len(columns) and not problem.loss.smooth:
        raise ValueError(
            f"penalty_factor is 0 for column {name_columns(schema, columns)}, but a loss with a "
            "kink needs a penalty on every feature. Use a small factor, or the squared loss."
        )
    count = len(columns) * (problem.n_outputs if problem.loss.coupled else 1)
    if problem.has_gap and count > MOST_UNPENALISED:
        raise ValueError(
            f"penalty_factor leaves {count:,} coefficients unpenalised, and the limit is "
            f"{MOST_UNPENALISED:,}. Give the rest a small factor instead of 0."
        )


def penalty_factors(problem: Problem, factors: Array, deviations: Array | None) -> PenaltyFactors:
    """For the `penalised` columns. As in `StandardScaler`, a constant column is not scaled."""
    l1 = l2 = factors
    if deviations is not None:
        scales = np.where(deviations > 0, deviations, 1.0)
        l1, l2 = factors * scales, factors * scales**2
    if problem.penalise_intercept:
        l1, l2 = np.append(l1, 1.0), np.append(l2, 1.0)
    return PenaltyFactors(l1, l2)
