"""The curves and the confusion matrix that `evaluate` reports."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from daskml_cocoa.estimators.evaluation.report import Report
from daskml_cocoa.metrics.curves import (
    CalibrationCurve,
    Curves,
    LiftCurve,
    PrecisionRecallCurve,
    RocCurve,
)

from .common import GUIDE, text

_MOST_NAMED = 10  # lines, which is how many colours matplotlib's cycle has
_MOST_COUNTED = 8  # classes whose counts fit into the cells of a matrix
_MOST_TICKS = 25


def evaluation(report: Report | Mapping[str, Report], *, figure: Figure | None = None) -> Figure:
    """Draw a report's scores, its curves and its confusion matrix, in a panel each.

    Parameters
    ----------
    report : Report, or dict of them by name
        What `evaluate` returned. Several share their panels, to compare models on the same rows.
    figure : matplotlib Figure, optional
        An empty figure to draw on.

    Returns
    -------
    Figure
    """
    reports = dict(report) if isinstance(report, Mapping) else {"": report}
    if not reports or not all(isinstance(each, Report) for each in reports.values()):
        raise ValueError("Give the report that evaluate(model, X, y) returns, or a dict of them.")
    first, alone = next(iter(reports.values())), len(reports) == 1
    lines = _lines(reports)
    fields = [name for name in _PANELS if any(getattr(each, name) for each in lines.values())]
    confused = alone and first.confusion_matrix is not None
    n_panels = 1 + len(fields) + confused
    n_columns = 2 if n_panels == 4 else min(n_panels, 3)
    n_rows = -(-n_panels // n_columns)
    figure = figure or plt.figure(figsize=(4.6 * n_columns, 4 * n_rows + 0.4), layout="constrained")
    panels = (figure.add_subplot(n_rows, n_columns, place + 1) for place in range(n_panels))

    _scores(next(panels), reports)
    handles = {}
    for field, ax in zip(fields, panels, strict=False):
        for number, (name, curves) in enumerate(lines.items()):
            if curve := getattr(curves, field):
                style = {"color": f"C{number}", "alpha": 1 if len(lines) <= _MOST_NAMED else 0.4}
                _PANELS[field](ax, curve, first, style)
                handles[name] = ax.lines[-1]
    if confused:
        _confusion(next(panels), first)
    if 1 < len(handles) <= _MOST_NAMED:
        names = [text(name) for name in handles]
        figure.legend(handles.values(), names, loc="outside lower center", ncols=n_columns)
    title = f"{first.model} on {first.n_rows:,} rows" if alone else "Models compared"
    if first.pos_label is not None:
        title += f", for the class “{text(first.pos_label)}”"
    figure.suptitle(title)
    return figure


def _lines(reports: Mapping[str, Report]) -> dict[str, Curves]:
    lines: dict[str, Curves] = {}
    for name, report in reports.items():
        by_class = {f"{name} {label}".strip(): each for label, each in report.by_class.items()}
        lines |= by_class or {str(name): report}
    return lines


def _scores(ax: Axes, reports: Mapping[str, Report]) -> None:
    """A row for each metric, and a column for each report, in the colour of its curves."""
    names = list(dict.fromkeys(name for each in reports.values() for name in each.scores))
    ax.set(xlim=(0, 1.08), ylim=(max(len(names), 9) - 0.5, -1), title="Scores")
    ax.set_axis_off()
    size = min(10, 190 / len(names), 23 / len(reports))
    for row, name in enumerate(names):
        ax.text(0, row, name, size=size, va="center")
        for column, report in enumerate(reports.values()):
            coloured = len(reports) > 1 and not report.by_class
            ax.text(
                1 - 0.022 * size * (len(reports) - 1 - column),
                row,
                f"{report.scores[name]:#.4g}" if name in report.scores else "",
                size=size,
                color=f"C{column}" if coloured else None,
                ha="right",
                va="center",
            )


def _roc(ax: Axes, curve: RocCurve, _: Report, style: dict[str, Any]) -> None:
    if not ax.lines:
        ax.plot([0, 1], [0, 1], **GUIDE)
        ax.set(title="ROC", xlabel="False positive rate", ylabel="True positive rate")
    ax.plot(curve.false_positive_rate, curve.true_positive_rate, **style)


def _precision(ax: Axes, curve: PrecisionRecallCurve, _: Report, style: dict[str, Any]) -> None:
    ax.set(title="Precision and recall", xlabel="Recall", ylabel="Precision", ylim=(-0.05, 1.05))
    recall, precision = np.append(0, curve.recall), np.append(curve.precision[0], curve.precision)
    ax.plot(recall, precision, drawstyle="steps-pre", **style)


def _calibration(ax: Axes, curve: CalibrationCurve, report: Report, style: dict[str, Any]) -> None:
    if not ax.lines:
        middle = curve.predicted.mean()
        ax.axline((middle, middle), slope=1, **GUIDE)
        what = "rate" if report.by_exposure or report.classes is not None else "mean"
        title = f"Calibration, by tenths of the {_unit(report)}"
        ax.set(title=title, xlabel=f"Predicted {what}", ylabel=f"Observed {what}")
        ax.locator_params(nbins=6)
    ax.plot(curve.predicted, curve.observed, marker="o", markersize=4, **style)


def _lift(ax: Axes, curve: LiftCurve, report: Report, style: dict[str, Any]) -> None:
    if not ax.lines:
        ax.axhline(1, **GUIDE)
        ax.xaxis.set_major_formatter(PercentFormatter(1))
        share = f"Share of the {_unit(report)}, highest predictions first"
        ax.set(title="Lift", xlabel=share, ylabel="Observed, over the overall mean")
    ax.plot(curve.share, curve.lift, **style)


def _unit(report: Report) -> str:
    return "exposure" if report.by_exposure else "weight" if report.weighted else "rows"


def _confusion(ax: Axes, report: Report) -> None:
    """Shaded by the share of each true class, so that a rare class shows too."""
    assert report.confusion_matrix is not None
    assert report.classes is not None
    counts, n_classes = report.confusion_matrix, len(report.classes)
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, 1)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    ax.set(title="Confusion matrix", xlabel="Predicted class", ylabel="True class")
    places: Sequence[int] = range(0, n_classes, -(-n_classes // _MOST_TICKS))
    names = [text(report.classes[place], 18) for place in places]
    size = min(10, 170 / len(names))
    ax.set_xticks(places, names, size=size)
    if len("".join(names)) > 36:
        for tick in ax.get_xticklabels():
            tick.set(rotation=40, ha="right", rotation_mode="anchor")
    ax.set_yticks(places, names, size=size)
    for (row, column), count in np.ndenumerate(counts if n_classes <= _MOST_COUNTED else []):
        label = f"{count:,.0f}" if count >= 100 else f"{count:.3g}"
        colour = "white" if shares[row, column] > 0.6 else "black"
        size = min(10, 270 / (n_classes * len(f"{counts.max():,.0f}")))
        ax.text(column, row, label, color=colour, size=size, ha="center", va="center")


_PANELS: dict[str, Callable[[Axes, Any, Report, dict[str, Any]], None]] = {
    "roc": _roc,
    "precision_recall": _precision,
    "calibration": _calibration,
    "lift": _lift,
}
