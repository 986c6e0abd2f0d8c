"""How one row's columns lead from the baseline to its prediction."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import BaseEstimator, is_classifier

from daskml_cocoa._typing import Array, Data, Shaped
from daskml_cocoa.estimators.chain import Chain
from daskml_cocoa.estimators.contributions import predict_contributions
from daskml_cocoa.estimators.gbdt.fitted import FittedTrees

from .common import GUIDE, axes, largest, text
from .rows import Cells, chosen_output, numbered, take


def waterfall(
    model: BaseEstimator,
    X: Data,
    *,
    row: int = 0,
    output: int | None = None,
    top: int = 10,
    baseline: Data | None = None,
    offset: Data | None = None,
    feature_names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot one row's contributions, as steps from the baseline's margin to its own.

    Parameters
    ----------
    model : fitted estimator
        Trees or a linear model, perhaps after a `TableEncoder`. Of a `CalibratedClassifier`, the
        steps are those before calibration, and the title has the calibrated probability.
    X : array, sparse matrix or DataFrame, in memory or Dask
    row : int, default=0
        The row's position in X. Only that row comes to the client.
    output : int, optional
        Which class, target or quantile to show, by position, if the model has several. By default,
        the class with the highest margin.
    top : int, default=10
        How many columns get a step of their own. The others share one.
    baseline, offset : optional
        As for `predict_contributions`.
    feature_names : sequence of str, optional
        By default, the names seen in `fit`.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from daskml_cocoa import Lasso, plot
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> ax = plot.waterfall(Lasso().fit(X, y), X, row=0, top=2)
    >>> [tick.get_text() for tick in ax.get_yticklabels()]
    ['Baseline', 'bmi = 32.1', 's3 = 38', '8 other columns', 'This row']
    """
    chain, calibration = Chain.calibrated(model, "plot.waterfall")
    if getattr(X, "ndim", 2) == 1:
        raise ValueError("Give rows and a position, as in row=3, or a table such as X.iloc[[3]].")
    whole, offset = numbered(X, offset)
    if not (isinstance(row, Integral) and -whole.shape[0] <= row < whole.shape[0]):
        raise ValueError(f"row must be a position among the {whole.shape[0]:,} of X, not {row!r}.")
    X, offset = (take(each, np.array([row % whole.shape[0]])) for each in (whole, offset))
    found = np.atleast_2d(predict_contributions(model, X, baseline=baseline, offset=offset)[0])
    one_class = is_classifier(chain.model) and not (
        isinstance(chain.model, FittedTrees) and chain.model._multilabel()
    )
    if output is None and one_class:
        output = int(found.sum(axis=1).argmax())
    output = chosen_output(output, len(found))

    values, start, cells = found[output, :-1], found[output, -1], Cells(chain, X)
    shown = largest(np.abs(values), top)
    names = zip(shown, cells.names(shown, feature_names), strict=True)
    labels = [f"{text(name, 28)} = {text(_cell(cells, at), 24)}" for at, name in names]
    steps = values[shown]
    if (others := np.delete(values, shown)).any():
        labels.append(f"{len(others):,} other column{'s' * (len(others) > 1)}")
        steps = np.append(steps, others.sum())
    labels = ["Baseline", *labels, "This row"]
    ax = axes(ax, 1.3 + 0.32 * len(labels), labels)
    _draw_steps(ax, start, steps)
    ax.set_yticks(range(len(labels)), labels)

    name = "offset" if calibration else chain.model._offset_name
    given = {} if offset is None else {str(name): offset}
    classes = chain.model.classes_ if one_class else None
    ax.set_title(_outcome(model, X, given, classes, output if len(found) > 1 else -1))
    odds = hasattr(chain.model, "predict_proba") and (len(found) == 1 or not one_class)
    ax.set_xlabel("Margin" + " in log-odds" * odds + ", before calibration" * bool(calibration))
    return ax


def _cell(cells: Cells, at: int) -> str:
    (code,), values = cells.values(at)
    if isinstance(value := values[code], float | np.floating):
        return f"{value:.0f}" if 1e4 <= abs(float(value)) < 1e15 else f"{value:.5g}"
    return str(value).removesuffix(" 00:00:00")


def _draw_steps(ax: Axes, start: float, steps: Array) -> None:
    ends, places = start + np.cumsum([0, *steps]), np.arange(len(steps) + 2)
    decimals = max(0, 2 - int(np.floor(np.log10(np.ptp(ends) or abs(start) or 1))))
    colours = np.where(steps < 0, "C0", "C3")
    bars = ax.barh(places[1:-1], steps, 0.7, ends[:-1], color=colours)
    ax.bar_label(bars, [f"{step:+,.{decimals}f}" for step in steps], padding=3, fontsize="small")
    ax.vlines(ends, places[:-1], places[1:], **GUIDE)
    for margin, place in (start, 0), (ends[-1], places[-1]):
        ax.plot(margin, place, "ko")
        label = f"{margin:,.{decimals}f}"
        ax.annotate(label, (margin, place), (7, 0), textcoords="offset points", va="center")
    ax.use_sticky_edges = False
    ax.margins(x=0.2)  # for the labels
    ax.locator_params("x", nbins=6)
    ax.set_ylim(places[-1] + 0.6, -0.6)


def _outcome(
    model: BaseEstimator, X: Shaped, offset: dict[str, Data], classes: Array | None, output: int
) -> str:
    if not is_classifier(model):
        value = np.ravel(model.predict(X, **offset))[output]
        return f"Prediction: {value:,.0f}" if abs(value) >= 1000 else f"Prediction: {value:.4g}"
    subject = f"target {output}" if classes is None else f"“{text(classes[output], 24)}”"
    if not hasattr(model, "predict_proba"):
        return f"Score for {subject}"
    return f"Probability of {subject}: {model.predict_proba(X, **offset)[0, output]:.3g}"
