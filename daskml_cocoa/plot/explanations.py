"""What each feature adds to the rows' predictions."""

from collections.abc import Sequence
from typing import Any

import dask
import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse as sp
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from scipy.stats import rankdata
from sklearn.base import BaseEstimator

from daskml_cocoa._typing import Array, Data, Shaped
from daskml_cocoa.data.checks import as_features
from daskml_cocoa.data.indexing.indexable import indexable

from .common import GUIDE, axes, column_names, fitted, largest


def contributions(
    model: BaseEstimator,
    X: Data,
    *,
    output: int | None = None,
    top: int = 15,
    max_rows: int = 2000,
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot SHAP values: a dot for each row and feature, coloured by the feature's value.

    Parameters
    ----------
    model : GBDTClassifier, GBDTRegressor or GBDTRanker
    X : array, sparse matrix or DataFrame, in memory or Dask
        The rows to explain. Categories and missing values are grey.
    output : int, optional
        Which class, target or quantile to show, by position, if the model has several.
    top : int, default=15
        How many features to show, in order of their mean absolute contribution.
    max_rows : int, default=2000
        Of more rows than this, evenly spaced ones are shown. Only those come to the client.
    feature_names : sequence of str, optional
        By default, the names seen in `fit`.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from daskml_cocoa import GBDTRegressor, plot
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> ax = plot.contributions(GBDTRegressor(max_depth=2).fit(X, y), X, top=2)
    >>> sorted(tick.get_text() for tick in ax.get_yticklabels())
    ['bmi', 's5']
    """
    explain = fitted(model, "predict_contributions", "boosted trees")
    n_outputs = len(model.intercept_)
    if (0 if output is None and n_outputs == 1 else output) not in range(n_outputs):
        raise ValueError(
            f"The model has {n_outputs} output(s). Set output from 0 to {n_outputs - 1}."
        )
    X = _spaced_rows(X, max_rows)
    values = explain(X).reshape(X.shape[0], n_outputs, -1)[:, output or 0, :-1]
    used = np.flatnonzero(values.any(axis=0))  # sparse data has many others
    shown = used[largest(np.abs(values[:, used]).mean(axis=0), top)]
    ax = axes(ax, height=max(2.0, 1 + 0.35 * len(shown)))
    colours = plt.get_cmap("coolwarm").with_extremes(bad="0.45")
    style: dict[str, Any] = {"cmap": colours, "norm": Normalize(0, 1)}
    for place, (column, feature) in enumerate(zip(shown, _numbers(model, X, shown).T, strict=True)):
        rank = (rankdata(feature, nan_policy="omit") - 0.5) / max(np.isfinite(feature).sum(), 1)
        x = values[:, column]
        ax.scatter(x, place + _swarm(x), c=rank, s=7, linewidths=0, plotnonfinite=True, **style)
    ax.axvline(0, **GUIDE)
    ax.set_yticks(range(len(shown)), column_names(model, shown, feature_names, values.shape[1]))
    ax.set(xlabel="Contribution to the margin", ylim=(max(len(shown), 1) - 0.4, -0.6))
    bar = ax.figure.colorbar(ScalarMappable(**style), ax=ax, label="Feature value", aspect=40)
    bar.set_ticks([0, 1], labels=["low", "high"])
    return ax


def _spaced_rows(X: Data, most: int) -> Shaped:
    """At most so many of X's rows, in memory."""
    if most < 1:
        raise ValueError(f"max_rows must be one or more, not {most}.")
    whole: Shaped = indexable(as_features(X))[0]
    rows = np.arange(0, whole.shape[0], -(-whole.shape[0] // most))
    return dask.compute(getattr(whole, "iloc", whole)[rows])[0]


def _numbers(model: BaseEstimator, X: Data, columns: Array) -> Array:
    """Some columns as the trees read them, with NaN for categories and missing values."""
    schema = model._schema
    values = model._map_features(lambda rows: sp.csr_array(rows[:, columns]).toarray(), X)
    unordered = np.isin(columns, list(schema.categories))
    return np.where(unordered | (values == schema.missing), np.nan, values)


def _swarm(x: Array) -> Array:
    """Heights that spread dots out where they are dense."""
    counts, edges = np.histogram(x, 50)
    density = counts[edges[1:-1].searchsorted(x, "right")] / counts.max()
    return 0.4 * np.sqrt(density) * np.random.default_rng(0).uniform(-1, 1, len(x))
