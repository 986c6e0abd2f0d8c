"""Pictures of how a fit went."""

from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.base import BaseEstimator

from .common import GUIDE, axes, fitted, last_step, text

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
    model : fitted linear estimator, or a Pipeline that ends in one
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
    model, _ = last_step(model)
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
    ax.semilogy(progress, gap, marker="o", markevery=[-1], label=text(label or model.solver_))
    ax.set(xlabel=_PROGRESS[x], ylabel="Relative duality gap")
    if x == "rounds":
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.grid(alpha=0.3)
    ax.legend()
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
    model, _ = last_step(model)
    results = fitted(model, "evals_result_", "boosted trees")
    if not results:
        raise ValueError("No metric was recorded. Fit with eval_set or validation_fraction.")
    recorded = list(next(iter(results.values())))
    metric = metric or recorded[-1]
    if metric not in recorded:
        raise ValueError(f"metric must be one that the fit recorded, {recorded}, not {metric!r}.")
    ax = axes(ax)
    for name, metrics in results.items():
        ax.plot(metrics[metric], label=text(name))
    if model.early_stopping_rounds:
        ax.axvline(model.best_iteration_, label=f"best: {model.best_iteration_}", **GUIDE)
    ax.set(xlabel="Boosting round", ylabel=text(metric))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.grid(alpha=0.3)
    ax.legend()
    return ax
