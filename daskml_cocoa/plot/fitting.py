"""Pictures of how a fit went."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import scipy.sparse as sp
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator
from sklearn.base import BaseEstimator

from .common import GUIDE, axes, column_names, column_scales, fitted, largest

_PROGRESS = {"rounds": "Round", "seconds": "Seconds", "bytes": "Bytes sent"}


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
    history = fitted(model, "history_", "a linear model")
    primal, dual = history["primal"], history["dual"]
    if not np.isfinite(dual).any():
        raise ValueError("A fit with no penalty has no duality gap. Plot history_['primal'].")
    # A logarithmic axis has no place for a gap that has rounded to zero.
    floor = np.finfo(float).eps
    gap = np.maximum((primal - dual) / np.maximum(np.abs(primal), floor), floor)
    ax = axes(ax)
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
    path = sp.csc_array(fitted(model, "coef_path_", "a LassoCV or ElasticNetCV"))
    ratios = np.ravel(model.l1_ratio).tolist()
    shape, chosen = (len(ratios), path.shape[0]), ratios.index(model.l1_ratio_)
    alphas = np.broadcast_to(model.alphas_, shape)[chosen]
    errors = model.mse_path_.reshape(*shape, -1)[chosen].mean(axis=1)
    scales = column_scales(model, np.atleast_2d(model.coef_))
    named = largest(np.abs(model.coef_) * (1 if scales is None else scales), top)
    others = np.setdiff1d(np.flatnonzero(np.diff(path.indptr)), named)

    ax = axes(ax)
    ax.plot(alphas, path[:, others].toarray(), color="0.8", linewidth=0.6)
    names = column_names(model, named, feature_names, path.shape[1])
    for column, name in zip(named, names, strict=True):
        ax.plot(alphas, path[:, [column]].toarray(), label=name)
    ax.axvline(model.alpha_, label=f"alpha = {model.alpha_:.3g}", **GUIDE)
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
    results = fitted(model, "evals_result_", "boosted trees")
    if not results:
        raise ValueError("No metric was recorded. Fit with eval_set or validation_fraction.")
    recorded = list(next(iter(results.values())))
    metric = metric or recorded[-1]
    if metric not in recorded:
        raise ValueError(f"metric must be one that the fit recorded, {recorded}, not {metric!r}.")
    ax = axes(ax)
    for name, metrics in results.items():
        ax.plot(metrics[metric], label=name)
    if model.early_stopping_rounds:
        ax.axvline(model.best_iteration_, label=f"best: {model.best_iteration_}", **GUIDE)
    ax.set(xlabel="Boosting round", ylabel=metric)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(alpha=0.3)
    ax.legend()
    return ax
