"""Input from which a fit would get a wrong model, and that only the user can put right."""

from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np

from daskml_cocoa.data import Dataset
from daskml_cocoa.data.lazy.offsets import OffsetFormat
from daskml_cocoa.trees import survey
from daskml_cocoa.trees.boosting.loading import BASE_MARGIN
from daskml_cocoa.trees.losses import Objective
from daskml_cocoa.trees.model.forest import Forest
from daskml_cocoa.trees.scales import Scales
from daskml_cocoa.trees.settings import Settings

from .constraints import guarded_columns
from .inputs import Examples

_FEW_WEIGHTS = 4, 10  # distinct ones, in a tiny table and in any other, that are taken for groups'
# With this many rows for each level, the guard hides under about 1% of the variance of y.
_ROWS_PER_LEVEL = 100
_LEAST_GUARDED_LEVELS = 3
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


def check_counts(options: SimpleNamespace, data: Dataset, threads: int | None) -> None:
    """Refuse whole weights that may be counts of rows, where the guard needs to know."""
    guarded = {j: len(data.schema.categories[j]) for j in guarded_columns(options, data.schema)}
    n_levels = max(guarded.values(), default=0)
    undecided = data.weighted and options.frequency_weights is None
    if not undecided or n_levels < _LEAST_GUARDED_LEVELS:
        return
    n_classes = 0 if data.classes is None else len(data.classes)
    weights = survey.weights(data, max(*_FEW_WEIGHTS, n_classes) + 1, threads)
    few = max(np.clip(weights.n_rows // 2, *_FEW_WEIGHTS), n_classes)
    effective_rows = weights.total**2 / weights.square
    if weights.n_fractional or len(weights.values) <= few:
        return
    if effective_rows < _ROWS_PER_LEVEL * n_levels:
        column = data.schema.label(max(guarded, key=guarded.__getitem__))
        raise ValueError(
            f"sample_weight holds whole numbers, and column {column} has few rows for its "
            f"{n_levels} levels, so the model depends on what the weights mean. Set "
            "frequency_weights=True if they count repeated rows, as in a table of counts, or "
            "frequency_weights=False if each row is one observation."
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
