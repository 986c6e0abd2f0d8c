"""What each column adds to the rows' predictions."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from scipy.stats import rankdata
from sklearn.base import BaseEstimator

from daskml_cocoa._typing import Array, Data, Shaped
from daskml_cocoa.estimators.chain import Chain
from daskml_cocoa.estimators.contributions import predict_contributions

from .common import GUIDE, axes, largest, text
from .rows import Cells, chosen_output, numbered, take

_MOST_LINES = 5  # for one column's levels, which would otherwise crowd out the other columns
_VALUES_AT_ONCE = 1 << 23  # 64 MB. Sparse rows have a contribution for each of their many columns.


class _Line(NamedTuple):
    """The dots at one height: those of a column, or of some of its levels."""

    label: str
    rows: Array
    ranks: Array | None = None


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
    """Plot `predict_contributions`: a dot for each row and column.

    A number's dots are coloured by its rank, or grey if it is missing. A category has a line for
    each of the levels that contribute most.

    Parameters
    ----------
    model : fitted estimator
        Trees or a linear model, perhaps after a `TableEncoder`, and perhaps calibrated.
    X : array, sparse matrix or DataFrame, in memory or Dask
        The rows to explain.
    output : int, optional
        Which class, target or quantile to show, by position, if the model has several.
    top : int, default=15
        How many columns to show, in order of their mean absolute contribution.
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
    chain, _ = Chain.calibrated(model, "plot.contributions")
    if max_rows < 1:
        raise ValueError(f"max_rows must be one or more, not {max_rows}.")
    whole, _ = numbered(X)
    rows = take(whole, np.arange(0, whole.shape[0], -(-whole.shape[0] // max_rows) or 1))
    offset = 0 if chain.model._needs_offset else None  # which no column's contribution depends on
    shown, values = _largest_contributions(model, rows, offset, output, top)
    cells = Cells(chain, rows)
    groups = [
        _of_levels(name, *cells.values(at), x)
        if cells.has_levels(at)
        else [_of_numbers(name, cells.numbers(at))]
        for at, name, x in zip(shown, cells.names(shown, feature_names), values.T, strict=True)
    ]

    labels = [line.label for lines in groups for line in lines]
    ax, place = axes(ax, max(2.0, 1 + 0.28 * len(labels)), labels), 0
    colours = plt.get_cmap("coolwarm").with_extremes(bad="0.45")
    scale: dict[str, Any] = {"cmap": colours, "norm": Normalize(0, 1)}
    for lines, column in zip(groups, values.T, strict=True):
        if place:
            ax.axhline(place - 0.5, color="0.88", linewidth=0.8)
        for line in lines:
            x = column[line.rows]
            style = {"color": "C2"} if line.ranks is None else {"c": line.ranks, **scale}
            ax.scatter(x, place + _swarm(x), s=7, linewidths=0, plotnonfinite=True, **style)
            place += 1
    ax.axvline(0, **GUIDE)
    ax.set_yticks(range(len(labels)), labels)
    ax.set(xlabel="Contribution to the margin", ylim=(max(len(labels), 1) - 0.4, -0.6))
    if any(lines[0].ranks is not None for lines in groups):
        meaning = "Value (grey if missing)"
        bar = ax.figure.colorbar(ScalarMappable(**scale), ax=ax, label=meaning, aspect=40)
        bar.set_ticks([0, 1], labels=["low", "high"])
    return ax


def _largest_contributions(
    model: BaseEstimator, X: Shaped, offset: float | None, output: int | None, top: int
) -> tuple[Array, Array]:
    """The columns that contribute most, and their contributions by row."""
    n_rows, step = X.shape[0], _VALUES_AT_ONCE // X.shape[1] + 1

    @lru_cache(1)
    def batch(first: int) -> Array:
        rows = take(X, np.arange(first, min(first + step, n_rows)))
        found = np.asarray(predict_contributions(model, rows, offset=offset))
        found = found.reshape(len(found), -1, found.shape[-1])
        return found[:, chosen_output(output, found.shape[1]), :-1]

    firsts = range(0, n_rows or 1, step)
    shown = largest(np.sum([np.abs(batch(first)).sum(axis=0) for first in firsts], axis=0), top)
    return shown, np.vstack([batch(first)[:, shown] for first in firsts])


def _of_numbers(name: str, values: Array) -> _Line:
    ranks = (rankdata(values, nan_policy="omit") - 0.5) / max(np.isfinite(values).sum(), 1)
    return _Line(text(name), np.arange(len(values)), ranks)


def _of_levels(name: str, codes: Array, levels: list[object], x: Array) -> list[_Line]:
    """From the level that raises the margin most to the one that lowers it most."""
    present = np.unique(codes)
    order = present[np.argsort(-np.bincount(codes, np.abs(x))[present], kind="stable")]
    own, others = np.split(order, [_MOST_LINES - (len(order) > _MOST_LINES)])
    lines = [_Line(f"{text(name, 28)} = {text(levels[at], 24)}", codes == at) for at in own]
    lines.sort(key=lambda line: -x[line.rows].mean())
    rest = _Line(f"{text(name, 28)}: {len(others):,} other levels", np.isin(codes, others))
    return [*lines, rest] if len(others) else lines


def _swarm(x: Array) -> Array:
    """Heights that spread dots out where they are dense."""
    bins = ((x - x.min()) / (np.ptp(x) or 1) * 49.999).astype(int)
    counts = np.bincount(bins)
    return (
        0.4 * np.sqrt(counts[bins] / counts.max()) * np.random.default_rng(0).uniform(-1, 1, len(x))
    )
