"""The `class_weight` parameter."""

from collections.abc import Hashable, Mapping

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset


def class_weights(given: Mapping[Hashable, float] | str | None, data: Dataset) -> Array | None:
    """The weight of each of `data.classes`, or None if no weights are given."""
    if given is None:
        return None
    totals = data.class_totals
    if given == "balanced":
        return np.divide(totals.mean(), totals, out=np.zeros_like(totals), where=totals > 0)
    weights = compute_class_weight(given, classes=data.classes, y=data.classes)
    needed = min(int((totals > 0).sum()), 2)  # a batch for more rounds may have one class
    usable = (np.isfinite(weights) & (weights >= 0)).all()
    if not usable or np.count_nonzero(weights * totals) < needed:
        raise ValueError(
            "class_weight must be finite and not negative, and leave at least two classes "
            f"with weight above zero. Got {given}."
        )
    return weights
