"""What the plots share: their axes, and the names and scales of a model's columns."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse as sp
from matplotlib.axes import Axes
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.utils.validation import check_is_fitted

from daskml_cocoa._typing import Array
from daskml_cocoa.estimators.calibration import CalibratedClassifier
from daskml_cocoa.estimators.chain import steps_of

GUIDE: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1}


def axes(ax: Axes | None, height: float = 4.5, labels: Sequence[str] = ()) -> Axes:
    """A new figure is widened for long `labels` at its side."""
    width = max(7, 4.8 + 0.085 * max(map(len, labels), default=0))
    return plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def text(label: object, width: int = 40) -> str:
    """A user's name as matplotlib must be given it: on one line, short, and never as a formula."""
    name = " ".join(str(label).split())
    if len(name) > width:  # names often differ only at their ends
        name = f"{name[: width // 2]}…{name[width // 2 + 1 - width :]}"
    return name.replace("$", r"\$")


def last_step(
    estimator: BaseEstimator, names: Sequence[str] | None = None
) -> tuple[BaseEstimator, Sequence[str] | None]:
    """The model in a pipeline or a calibration, and unless they are given, its features' names."""
    *before, model = steps_of(estimator) or [estimator]
    check_is_fitted(model)
    if isinstance(model, CalibratedClassifier):
        return last_step(make_pipeline(*before, model.estimator_), names)
    if names is None and before and all(hasattr(each, "get_feature_names_out") for each in before):
        names = make_pipeline(*before).get_feature_names_out()
    return model, getattr(model, "feature_names_in_", None) if names is None else names


def fitted(model: BaseEstimator, attribute: str, kind: str) -> Any:
    if not hasattr(model, attribute):
        raise ValueError(f"This plot needs {kind}, but {type(model).__name__} has no {attribute}.")
    return getattr(model, attribute)


def coefficients(model: BaseEstimator) -> Array:
    """By output and feature."""
    coef = fitted(model, "coef_", "trees or a linear model")
    return coef.toarray() if sp.issparse(coef) else np.atleast_2d(coef)  # after sparsify()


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


def column_names(columns: Array, names: Sequence[str] | None, width: int) -> list[str]:
    if names is None:
        return [f"x{column}" for column in columns]
    if len(names := list(names)) != width:
        raise ValueError(f"Got {len(names)} feature_names for {width} features.")
    return [str(names[column]) for column in columns]
