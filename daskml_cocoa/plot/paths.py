"""What a cross-validated estimator saw along its grid."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator
from sklearn.base import BaseEstimator

from daskml_cocoa._typing import Array
from daskml_cocoa.estimators.linear.cv.elastic import ElasticSearch
from daskml_cocoa.estimators.linear.cv.logistic import LogisticRegressionCV
from daskml_cocoa.estimators.linear.cv.ridge import RidgeCV
from daskml_cocoa.linear.selection.search import summarised

from .common import GUIDE, axes, coefficients, column_names, column_scales, largest, last_step, text

_MOST_GREY = 300  # lines. More would only blacken the picture, and take seconds to draw.


class _Path(NamedTuple):
    parameter: str
    grid: Array
    chosen: Array  # one value, or one for each target
    metric: str
    means: Array
    errors: Array  # the means' standard errors, which are NaN if unknown
    coefs: sp.csc_array | None  # by point and feature


def regularization_path(
    model: BaseEstimator,
    *,
    top: int = 8,
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot coefficients and the cross-validated error against the penalty, and mark the choice.

    The band is one standard error on each side. With several classes, a feature's line is the sum
    of its coefficients' magnitudes.

    Parameters
    ----------
    model : fitted estimator whose name ends in CV, or a Pipeline that ends in one
        With several values of `l1_ratio`, the path is that of the chosen one.
    top : int, default=8
        How many features to colour and name: the first in `feature_importance`.
    feature_names : sequence of str, optional
        By default, the names seen in `fit`, or those that the pipeline gives its features.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from daskml_cocoa import LassoCV, plot
    >>> model = LassoCV().fit(*load_diabetes(return_X_y=True))
    >>> plot.regularization_path(model).get_xscale()
    'log'
    """
    model, names = last_step(model, feature_names)
    path = _path_of(model)
    order = np.argsort(path.grid)
    grid, means, errors = path.grid[order], path.means[order], path.errors[order]
    right = ax = axes(ax, height=5)
    handles, labels, marker = [], [], "." if len(grid) < 6 else ""
    if path.coefs is not None:
        coef = coefficients(model)
        scales = column_scales(model, coef)
        named = largest(np.abs(coef).sum(axis=0) * (1 if scales is None else scales), top)
        others = np.setdiff1d(largest(abs(path.coefs).sum(axis=0), _MOST_GREY), named)
        ax.plot(grid, path.coefs[:, others].toarray()[order], color="0.8", linewidth=0.6)
        labels = [text(name, 30) for name in column_names(named, names, coef.shape[1])]
        for at, label in zip(named, labels, strict=True):
            handles += ax.plot(
                grid, path.coefs[:, [at]].toarray()[order], marker=marker, label=label
            )
        ax.set_ylabel("Coefficient" if len(coef) == 1 else "Summed |coefficients|")
        right = ax.twinx()

    (line,) = right.plot(grid, means, "k--", marker=marker)
    band = right.fill_between(grid, means - errors, means + errors, color="gold", alpha=0.2, lw=0)
    right.set_ylabel(f"{path.metric} in cross-validation")
    marks = [ax.axvline(value, **GUIDE) for value in np.unique(path.chosen)]
    choice = f"= {path.chosen[0]:.3g}" if len(marks) == 1 else "of each target"
    banded = not np.isnan(errors).all()
    keys: list[Artist | tuple[Artist, ...]] = [*handles, marks[0], (band, line) if banded else line]
    labels += [f"{path.parameter} {choice}", "Held out" + " ± standard error" * banded]
    ncols = 3 if max(map(len, labels)) < 26 else 2
    ax.legend(
        keys, labels, ncols=ncols, loc="lower center", bbox_to_anchor=(0.5, 1), fontsize="small"
    )
    _scale_axis(ax, path.parameter, grid)
    return ax


def _scale_axis(ax: Axes, parameter: str, grid: Array) -> None:
    """It reads from the strongest penalty on the left."""
    positive = grid[grid > 0]
    if len(positive) == len(grid):
        ax.set_xscale("log")
        if grid[-1] <= 2e3 * grid[0]:  # whole powers of ten would be few
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 3), numticks=99))
    else:
        ax.set_xscale("symlog", linthresh=positive[0] if len(positive) else 1)
    ax.xaxis.set(label_text=parameter, inverted=parameter == "alpha", minor_formatter="")
    ax.xaxis.set_major_formatter("{x:g}")


def _path_of(model: BaseEstimator) -> _Path:
    match model:
        case ElasticSearch():
            return _of_elastic_net(model)
        case LogisticRegressionCV():
            return _of_logistic(model)
        case RidgeCV():
            return _of_ridge(model)
    raise ValueError(
        "This plot needs a LassoCV, ElasticNetCV, RidgeCV, LogisticRegressionCV or "
        f"TweedieRegressorCV, not this {type(model).__name__}."
    )


def _of_elastic_net(model: ElasticSearch) -> _Path:
    coefs, ratios = sp.csc_array(model.coef_path_), np.ravel(model.l1_ratio).tolist()
    shape, chosen = (len(ratios), coefs.shape[0]), ratios.index(model.l1_ratio_)
    alphas = np.broadcast_to(model.alphas_, shape)[chosen]
    by_fold = getattr(model, model._deviances).reshape(*shape, -1)[chosen]
    metric = "Mean squared error" if model._deviances == "mse_path_" else "Mean deviance"
    return _Path("alpha", alphas, np.ravel(model.alpha_), metric, *summarised(by_fold), coefs)


def _of_logistic(model: LogisticRegressionCV) -> _Path:
    """Both of scikit-learn's layouts become arrays by fold, ratio and C."""
    scores, coefs, n_Cs = model.scores_, model.coefs_paths_, len(model.Cs_)
    if isinstance(scores, dict):
        scores = next(iter(scores.values()))
        scores = np.swapaxes(scores.reshape(len(scores), n_Cs, -1), 1, 2)
    if isinstance(coefs, dict):
        coefs = np.stack(list(coefs.values()), axis=-2)
        coefs = np.swapaxes(coefs.reshape(len(coefs), n_Cs, -1, *coefs.shape[-2:]), 1, 2)
    C, ratio = model._setting()
    chosen = np.abs(model.l1_ratios_ - ratio).argmin()  # without a refit, it is the folds' mean
    coefs = coefs[:, chosen, :, :, : model.n_features_in_].mean(axis=0)
    coefs = coefs[:, 0] if coefs.shape[1] == 1 else np.abs(coefs).sum(axis=1)
    metric, sign = _metric(model.scoring or "neg_log_loss")
    summary = summarised(sign * scores[:, chosen].T)
    return _Path("C", model.Cs_, np.ravel(C), metric, *summary, sp.csc_array(coefs))


def _of_ridge(model: RidgeCV) -> _Path:
    if not hasattr(model, "_score_path"):
        raise ValueError("This RidgeCV is from a release that did not record its scores. Refit it.")
    alphas, means, errors = model._score_path
    metric, sign = _metric(
        model.scoring or ("neg_mean_squared_error" if model.cv is None else "R²")
    )
    coefs = None if model._coef_path is None else sp.csc_array(model._coef_path)
    return _Path("alpha", alphas, np.ravel(model.alpha_), metric, sign * means, errors, coefs)


def _metric(scoring: object) -> tuple[str, int]:
    """Its name, and the sign that makes an error of a negated one."""
    name = scoring if isinstance(scoring, str) else "score"
    label = text(name.removeprefix("neg_").replace("_", " "))
    return label.capitalize(), -1 if name.startswith("neg_") else 1
