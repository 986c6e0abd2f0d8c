"""Pictures of fitted models. Needs matplotlib: ``pip install "daskml-cocoa[plot]"``.

Each function draws on `ax`, or on a new figure, and returns the axes.
"""

from collections.abc import Sequence
from typing import Any, Literal

import dask
import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse as sp
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.ticker import LogLocator, MaxNLocator
from scipy.stats import rankdata
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from ._typing import Array, Data, Shaped
from .data.checks import as_features
from .data.indexing.indexable import indexable

__all__ = [
    "contributions",
    "convergence",
    "feature_importance",
    "learning_curves",
    "regularization_path",
]

_PROGRESS = {"rounds": "Round", "seconds": "Seconds", "bytes": "Bytes sent"}
_CHOICE: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1}


def convergence(
    model: BaseEstimator,
    *,
    x: Literal["rounds", "seconds", "bytes"] = "rounds",
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a linear model's duality gap, relative to its objective, as the fit went on.

    Parameters
    ----------
    model : fitted linear estimator
    x : {"rounds", "seconds", "bytes"}, default="rounds"
        What to measure progress in.
    label : str, optional
        The line's name in the legend; by default, the solver's.
    ax : matplotlib.axes.Axes, optional
        Give the axes that an earlier call returned to compare fits.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from daskml_cocoa import Lasso, plot
    >>> model = Lasso(0.1, solver="cocoa").fit(*load_diabetes(return_X_y=True))
    >>> plot.convergence(model, x="seconds").get_xlabel()
    'Seconds'
    """
    if x not in _PROGRESS:
        raise ValueError(f"x must be one of {list(_PROGRESS)}, not {x!r}.")
    history = _fitted(model, "history_", "a linear model")
    primal, dual = history["primal"], history["dual"]
    if not np.isfinite(dual).any():
        raise ValueError("A fit with no penalty has no duality gap. Plot history_['primal'].")
    # A logarithmic axis has no place for a gap that has rounded to zero.
    floor = np.finfo(float).eps
    gap = np.maximum((primal - dual) / np.maximum(np.abs(primal), floor), floor)
    ax = _axes(ax)
    rounds, sent = np.arange(1, len(gap) + 1), np.cumsum(history["bytes"])
    progress = {"rounds": rounds, "seconds": history["seconds"], "bytes": sent}[x]
    ax.semilogy(progress, gap, marker="o", markevery=[-1], label=label or model.solver_)
    ax.set(xlabel=_PROGRESS[x], ylabel="Relative duality gap")
    if x == "rounds":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.grid(alpha=0.3)
    ax.legend()
    return ax


def regularization_path(
    model: BaseEstimator,
    *,
    top: int = 8,
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot coefficients and cross-validation error against `alpha`, and mark the chosen one.

    Parameters
    ----------
    model : fitted LassoCV or ElasticNetCV
        With several values of `l1_ratio`, the path is that of the chosen one.
    top : int, default=8
        How many features to colour and name: the first in `feature_importance`.
    feature_names : sequence of str, optional
        By default, the names seen in `fit`.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from daskml_cocoa import LassoCV, plot
    >>> model = LassoCV().fit(*load_diabetes(return_X_y=True))
    >>> plot.regularization_path(model).get_xscale()
    'log'
    """
    path = sp.csc_array(_fitted(model, "coef_path_", "a LassoCV or ElasticNetCV"))
    ratios = np.ravel(model.l1_ratio).tolist()
    shape, chosen = (len(ratios), path.shape[0]), ratios.index(model.l1_ratio_)
    alphas = np.broadcast_to(model.alphas_, shape)[chosen]
    errors = model.mse_path_.reshape(*shape, -1)[chosen].mean(axis=1)
    scales = _scales(model, np.atleast_2d(model.coef_))
    named = _largest(np.abs(model.coef_) * (1 if scales is None else scales), top)
    others = np.setdiff1d(np.flatnonzero(np.diff(path.indptr)), named)

    ax = _axes(ax)
    ax.plot(alphas, path[:, others].toarray(), color="0.8", linewidth=0.6)
    names = _names(model, named, feature_names, path.shape[1])
    for column, name in zip(named, names, strict=True):
        ax.plot(alphas, path[:, [column]].toarray(), label=name)
    ax.axvline(model.alpha_, label=f"alpha = {model.alpha_:.3g}", **_CHOICE)
    ax.set(xscale="log", xlabel="alpha", ylabel="Coefficient")
    ax.xaxis.set_inverted(True)  # read from the empty model on the left
    ax.xaxis.set(major_locator=LogLocator(subs=(1, 3), numticks=99), minor_formatter="")
    ax.xaxis.set_major_formatter("{x:g}")
    right = ax.twinx()
    (error,) = right.plot(alphas, errors, "k--", label="CV error")
    right.set_ylabel("Mean squared error in cross-validation")
    handles = [*ax.get_legend_handles_labels()[0], error]
    ax.legend(
        handles=handles, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, fontsize="small"
    )
    return ax


def learning_curves(
    model: BaseEstimator, *, metric: str | None = None, ax: Axes | None = None
) -> Axes:
    """Plot a metric on each evaluation set against boosting rounds.

    Parameters
    ----------
    model : GBDTClassifier, GBDTRegressor or GBDTRanker
        Fitted with `eval_set` or `validation_fraction`.
    metric : str, optional
        One of the `eval_metric` names; by default the last, which early stopping watches.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from daskml_cocoa import GBDTRegressor, plot
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = GBDTRegressor(n_estimators=20).fit(X[:300], y[:300], eval_set=[(X[300:], y[300:])])
    >>> plot.learning_curves(model).get_ylabel()
    'rmse'
    """
    results = _fitted(model, "evals_result_", "boosted trees")
    if not results:
        raise ValueError("No metric was recorded. Fit with eval_set or validation_fraction.")
    recorded = list(next(iter(results.values())))
    metric = metric or recorded[-1]
    if metric not in recorded:
        raise ValueError(f"metric must be one that the fit recorded, {recorded}, not {metric!r}.")
    ax = _axes(ax)
    for name, metrics in results.items():
        ax.plot(metrics[metric], label=name)
    if model.early_stopping_rounds:
        ax.axvline(model.best_iteration_, label=f"best: {model.best_iteration_}", **_CHOICE)
    ax.set(xlabel="Boosting round", ylabel=metric)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(alpha=0.3)
    ax.legend()
    return ax


def feature_importance(
    model: BaseEstimator,
    *,
    top: int = 20,
    scaled: bool = True,
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the features that matter most, as bars. Unused features are left out.

    Parameters
    ----------
    model : fitted tree or linear estimator
        Trees show `feature_importances_`. A linear model shows each coefficient times its
        column's standard deviation in `fit`, so that units do not matter. With several classes or
        targets, the magnitudes are summed.
    top : int, default=20
        The most bars to draw.
    scaled : bool, default=True
        False shows a linear model's raw coefficients. So does a model that has no record of its
        columns' scales, such as one set by hand. The axis says which is shown.
    feature_names : sequence of str, optional
        By default, the names seen in `fit`.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from daskml_cocoa import Lasso, plot
    >>> model = Lasso().fit(*load_diabetes(return_X_y=True, as_frame=True))
    >>> [tick.get_text() for tick in plot.feature_importance(model).get_yticklabels()]
    ['bmi', 's5', 'bp']
    """
    if hasattr(model, "feature_importances_"):
        values, meaning = model.feature_importances_, f"Importance ({model.importance_type})"
    else:
        coef = _fitted(model, "coef_", "trees or a linear model")
        coef = coef.toarray() if sp.issparse(coef) else np.atleast_2d(coef)  # after sparsify()
        values = coef[0] if len(coef) == 1 else np.abs(coef).sum(axis=0)
        meaning = "Coefficient" if len(coef) == 1 else "Summed |coefficients|"
        if scaled and (scales := _scales(model, coef)) is not None:
            values, meaning = (
                values * scales,
                f"{meaning} \N{MULTIPLICATION SIGN} standard deviation",
            )
        else:
            meaning += " (not scaled)"
    shown = _largest(np.abs(values), top)
    ax = _axes(ax, height=max(2.0, 1 + 0.22 * len(shown)))
    ax.barh(range(len(shown)), values[shown], color=np.where(values[shown] < 0, "C1", "C0"))
    ax.set_yticks(range(len(shown)), _names(model, shown, feature_names, len(values)))
    ax.set(xlabel=meaning, ylim=(max(len(shown), 1) - 0.4, -0.6))
    return ax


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
    explain = _fitted(model, "predict_contributions", "boosted trees")
    n_outputs = len(model.intercept_)
    if (0 if output is None and n_outputs == 1 else output) not in range(n_outputs):
        raise ValueError(
            f"The model has {n_outputs} output(s). Set output from 0 to {n_outputs - 1}."
        )
    X = _spaced_rows(X, max_rows)
    values = explain(X).reshape(X.shape[0], n_outputs, -1)[:, output or 0, :-1]
    used = np.flatnonzero(values.any(axis=0))  # sparse data has many others
    shown = used[_largest(np.abs(values[:, used]).mean(axis=0), top)]
    ax = _axes(ax, height=max(2.0, 1 + 0.35 * len(shown)))
    colours = plt.get_cmap("coolwarm").with_extremes(bad="0.45")
    style: dict[str, Any] = {"cmap": colours, "norm": Normalize(0, 1)}
    for place, (column, feature) in enumerate(zip(shown, _numbers(model, X, shown).T, strict=True)):
        rank = (rankdata(feature, nan_policy="omit") - 0.5) / max(np.isfinite(feature).sum(), 1)
        x = values[:, column]
        ax.scatter(x, place + _swarm(x), c=rank, s=7, linewidths=0, plotnonfinite=True, **style)
    ax.axvline(0, **_CHOICE)
    ax.set_yticks(range(len(shown)), _names(model, shown, feature_names, values.shape[1]))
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


def _fitted(model: BaseEstimator, attribute: str, kind: str) -> Any:
    check_is_fitted(model)
    if not hasattr(model, attribute):
        raise ValueError(f"This plot needs {kind}, but {type(model).__name__} has no {attribute}.")
    return getattr(model, attribute)


def _scales(model: BaseEstimator, coef: Array) -> Array | None:
    """The columns' standard deviations, if the fit recorded them for all that `coef` uses."""
    columns, deviations = getattr(model, "_column_scales", (None, None))
    if columns is None or coef.shape[1] != model.n_features_in_:
        return None
    scales = np.full(coef.shape[1], np.nan)
    scales[columns] = deviations
    scales[~coef.any(axis=0)] = 0
    return None if np.isnan(scales).any() else scales


def _axes(ax: Axes | None, height: float = 4.5) -> Axes:
    return plt.subplots(figsize=(7, height), layout="constrained")[1] if ax is None else ax


def _largest(sizes: Array, top: int) -> Array:
    if top < 0:
        raise ValueError(f"top must be zero or more, not {top}.")
    return np.argsort(-sizes, kind="stable")[: min(top, np.count_nonzero(sizes))]


def _names(
    model: BaseEstimator, columns: Array, given: Sequence[str] | None, width: int
) -> list[str]:
    names = getattr(model, "feature_names_in_", None) if given is None else list(given)
    if names is None:
        return [f"x{column}" for column in columns]
    if len(names) != width:
        raise ValueError(f"Got {len(names)} feature_names for {width} features.")
    return [str(names[column]) for column in columns]
