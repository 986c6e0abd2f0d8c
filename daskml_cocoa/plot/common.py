"""What the plots share: their axes, and the names and scales of a model's columns."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from daskml_cocoa._typing import Array

GUIDE: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1}


def axes(ax: Axes | None, height: float = 4.5) -> Axes:
    return plt.subplots(figsize=(7, height), layout="constrained")[1] if ax is None else ax


def text(label: object, width: int = 40) -> str:
    """A user's name as matplotlib must be given it: on one line, short, and never as a formula."""
    name = " ".join(str(label).split())
    if len(name) > width:  # names often differ only at their ends
        name = f"{name[: width // 2]}…{name[width // 2 + 1 - width :]}"
    return name.replace("$", r"\$")


def fitted(model: BaseEstimator, attribute: str, kind: str) -> Any:
    check_is_fitted(model)
    if not hasattr(model, attribute):
        raise ValueError(f"This plot needs {kind}, but {type(model).__name__} has no {attribute}.")
    return getattr(model, attribute)


def column_scales(model: BaseEstimator, coef: Array) -> Array | None:
    """The columns' standard deviations, if the fit recorded them for all that `coef` uses."""
    columns, deviations = getattr(model, "_column_scales", (None, None))
    if columns is None or coef.shape[1] != model.n_features_in_:
        return None
    scales = np.full(coef.shape[1], np.nan)
    scales[columns] = deviations
    scales[~coef.any(axis=0)] = 0
    return None if np.isnan(scales).any() else scales


def largest(sizes: Array, top: int) -> Array:
    if top < 0:
        raise ValueError(f"top must be zero or more, not {top}.")
    return np.argsort(-sizes, kind="stable")[: min(top, np.count_nonzero(sizes))]


def column_names(
    model: BaseEstimator, columns: Array, given: Sequence[str] | None, width: int
) -> list[str]:
    names = getattr(model, "feature_names_in_", None) if given is None else list(given)
    if names is None:
        return [f"x{column}" for column in columns]
    if len(names) != width:
        raise ValueError(f"Got {len(names)} feature_names for {width} features.")
    return [str(names[column]) for column in columns]
