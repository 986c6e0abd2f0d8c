"""Input from which a fit would get a wrong model, and that only the user can put right."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from daskml_cocoa.data import Dataset
from daskml_cocoa.data.lazy.offsets import OffsetFormat
from daskml_cocoa.trees import aggregates
from daskml_cocoa.trees.boosting.loading import BASE_MARGIN
from daskml_cocoa.trees.losses import Objective
from daskml_cocoa.trees.model.forest import Forest
from daskml_cocoa.trees.scales import Scales
from daskml_cocoa.trees.settings import Settings

from .constraints import guarded_columns
from .inputs import Examples

_SMALL_WEIGHT = 0.1  # a mean below this is in another unit than the defaults expect


def check_targets(name: str, loss: Objective, data: Dataset) -> None:
    """Refuse targets outside the objective's range."""
    (low, high), (least, most) = loss.domain, data.target_range
    if least < low or most > high or (least == low and not loss.takes_lowest):
        raise ValueError(
            f"objective={name!r} needs y within {'[' if loss.takes_lowest else '('}{low}, "
            f"{high}], but y runs from {least} to {most}. Transform y, or choose another "
            "objective."
        )


def check_margin(data: Dataset, name: str, n_outputs: int) -> None:
    if (shape := data.extra_shapes.get(BASE_MARGIN)) is not None:
        OffsetFormat(name, n_outputs).check_width(int(np.prod(shape)))


def check_validation(
    data: Dataset,
    sets: Sequence[Dataset],
    given: Sequence[Examples],
    settings: Settings,
    threads: int | None,
) -> None:
    """Refuse validation sets whose shapes or scale differ from the training data's."""
    scales = Scales(data, settings.missing, threads)
    for each, examples in zip(sets, given, strict=True):
        check_margin(each, examples.margin_name, settings.loss.n_outputs)
        if each.target_shape != data.target_shape:
            found, expected = (int(np.prod(d.target_shape)) for d in (each, data))
            raise ValueError(f"A validation y has {found} column(s), but y has {expected}.")
        # `X_val` is the remedy for drift too, so it is refused only if no column is of any use.
        if scales.differ(each, expect_drift=examples.name == "X_val"):
            raise ValueError(
                f"The rows of {examples.name} are on another scale than those of X. A Pipeline "
                'does not transform them unless they are X_val, with transform_input=["X_val"]. '
                "Do that, or transform them yourself. If some columns have really drifted so far, "
                "give the rows as X_val and y_val."
            )


def check_counts(
    options: SimpleNamespace, data: Dataset, threads: int | None, for_totals: str
) -> None:
    """Refuse what looks like a table of counts or rates, where the guard needs to know.

    `for_totals` is the estimator's setting for rows that are totals over a base margin.
    """
    if options.frequency_weights is not None:
        return
    column = aggregates.hidden_column(data, guarded_columns(options, data.schema), threads)
    if column is None:
        return
    cause = f"Each row seems to sum up many observations, and column {data.schema.label(column)} "
    cause += "has too few rows for each level to tell its effect from chance."
    remedy = (
        f"{for_totals} if each row is a group's total"
        if BASE_MARGIN in data.extra_shapes
        else "frequency_weights=True if sample_weight holds counts or exposures"
    )
    raise ValueError(
        f"{cause} Set {remedy}, or frequency_weights=False if each row is one observation."
    )


def check_weights_allow_splits(data: Dataset, settings: Settings, forest: Forest) -> None:
    """Refuse a constant model that is due to the unit of the weights, as when they sum to one."""
    if not data.weighted or forest.left.any():
        return
    hessians, needed = forest.cover.max(), 2 * settings.min_child_weight
    mean = data.total_weight / data.n_rows
    if mean < _SMALL_WEIGHT and mean * needed <= hessians < needed:
        raise ValueError(
            f"sample_weight adds up to {data.total_weight:.3g} over {data.n_rows:,} rows, which is "
            f"too little for any split to leave min_child_weight={settings.min_child_weight:g} on "
            "each side. Divide the weights by their mean, or lower min_child_weight and reg_lambda."
        )
