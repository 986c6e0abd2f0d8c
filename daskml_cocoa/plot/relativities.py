"""Each column's fitted effect, with its interval, over the exposure."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse as sp
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from sklearn.base import BaseEstimator, is_classifier

from daskml_cocoa._typing import Array, Data
from daskml_cocoa.data.table.layout import Layout
from daskml_cocoa.estimators.chain import Chain
from daskml_cocoa.estimators.linear.coef_table import REACH, NoIntervals, WithCoefTable
from daskml_cocoa.linear.diagnostics.inference import Covariance, WeightType

from .common import GUIDE, text
from .terms import Term, features_at, terms_of

MOST_PANELS = 60  # twenty rows of them, which is a few pages
_ACROSS = 3
_MOST_CURVES = 4  # in a panel, before their bands hide one another


class _Curve(NamedTuple):
    """A term's effect, perhaps at one level of a column that it interacts with."""

    term: Term
    label: str | None
    rows: sp.csr_array


def effects(
    pipeline: BaseEstimator,
    X: Data,
    y: Data,
    *,
    sample_weight: Data | None = None,
    offset: Data | None = None,
    cov: Covariance = "robust",
    weight_type: WeightType | None = None,
    groups: Data | None = None,
    columns: Sequence[str] | None = None,
) -> list[Axes]:
    """Plot each column's fitted effect with its 95% interval, over bars of its exposure.

    Effects are relative to a row that has every category at its base level, or else its commonest,
    and every number at its median. They are relativities under a log link, and odds ratios in
    logistic regression. A column has a curve for each main level of a category that it interacts
    with. A model that has no `coef_table`, because of an L1 term or its size, has no intervals.

    Parameters
    ----------
    pipeline : fitted Pipeline
        A `TableEncoder`, and then a least-squares, logistic or generalised linear model.
    X, y, sample_weight, offset, cov, weight_type, groups
        As for `coef_table`. Lazy data stays on the workers.
    columns : list of str, optional
        The columns to show. By default, all but free text.

    Returns
    -------
    list of matplotlib.axes.Axes
        The panels of a new figure.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.pipeline import make_pipeline
    >>> from daskml_cocoa import GammaRegressor, TableEncoder, plot
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> steps = make_pipeline(TableEncoder(splines={"bmi": 4}), GammaRegressor(alpha=0)).fit(X, y)
    >>> [ax.get_xlabel() for ax in plot.effects(steps, X, y, columns=["bmi", "sex"])]
    ['bmi', 'sex']
    """
    chain = Chain.of(pipeline, "plot.effects")
    encoder, model = chain.encoder, chain.model
    if encoder is None or not isinstance(model, WithCoefTable) or len(model._coef_rows()) > 1:
        raise ValueError(
            "plot.effects needs a pipeline of a TableEncoder and a least-squares, logistic or "
            "generalised linear model, with one target or two classes."
        )
    model._check_offset(offset)
    layout, log_link = encoder._layout(), model._has_log_link()
    terms, reference = terms_of(encoder, X, sample_weight, offset if log_link else None)
    shown = _chosen(terms, layout, columns)
    panels = [_curves(term, terms, layout, reference) for term in shown]
    origin = features_at(layout, reference, (shown[0], np.array([shown[0].reference])))
    rows = sp.vstack([curve.rows for curves, _ in panels for curve in curves], "csr")
    contrasts = rows - origin[np.zeros(rows.shape[0], int)]

    heights, errors = contrasts @ model._coef_rows()[0], np.full(rows.shape[0], np.nan)
    with suppress(NoIntervals):
        contrasts = sp.hstack([sp.csr_array((rows.shape[0], 1)), contrasts], "csr")
        options = sample_weight, offset, cov, weight_type, groups
        errors = np.sqrt(
            model._contrasts(contrasts, encoder.transform(X), y, *options)[1].variances
        )
    bands = heights + REACH * np.outer([0, -1, 1], np.nan_to_num(errors))

    ratio = "Relativity" if log_link else "Odds ratio" if is_classifier(model) else None
    exposed = sample_weight is not None or (log_link and offset is not None)
    across = min(len(panels), _ACROSS)
    down = math.ceil(len(panels) / across)
    figure = plt.figure(figsize=(4.4 * across, 3.2 * down), layout="constrained")
    found = []
    for place, (curves, caption) in enumerate(panels, 1):
        own, bands = np.split(bands, [sum(curve.rows.shape[0] for curve in curves)], axis=1)
        found.append(ax := figure.add_subplot(down, across, place))
        _draw_exposure(ax, curves[0].term, "Exposure" if exposed else "Rows")
        _draw_curves(ax, curves, np.exp(own) if ratio else own, ratio)
        ax.set_xlabel(caption)
    return found


def _chosen(terms: list[Term], layout: Layout, columns: Sequence[str] | None) -> list[Term]:
    varying = [term for term in terms if len(term.points) > 1]
    if columns is not None:
        names = [str(name) for name in ([columns] if isinstance(columns, str) else columns)]
        if unknown := [name for name in names if name not in layout.names]:
            raise ValueError(f"columns names {unknown[0]!r}, but X has {list(layout.names)}.")
        varying = [term for name in names for term in varying if layout.names[term.column] == name]
    if not 1 <= len(varying) <= MOST_PANELS:
        raise ValueError(
            f"These columns have {len(varying):,} effects to show, and a figure takes from 1 to "
            f"{MOST_PANELS}. Choose numbers, dates or categories with `columns`."
        )
    return varying


def _curves(
    term: Term, terms: list[Term], layout: Layout, reference: Array
) -> tuple[list[_Curve], str]:
    """Also a caption, which says where the other columns of its interactions are held."""
    others = {at for pair in layout.interactions if term.column in pair for at in pair}
    firsts = {each.column: each for each in reversed(terms)}
    partners = [firsts[at] for at in sorted(others & firsts.keys() - {term.column})]
    points, levels = np.arange(len(term.points)), [each for each in partners if not each.smooth]
    curves = [_Curve(term, None, features_at(layout, reference, (term, points)))]
    if levels:
        partners = [each for each in partners if each is not levels[0]]
        by, curves = levels[0], []
        for level in np.sort(np.argsort(-by.exposure, kind="stable")[:_MOST_CURVES]):
            rows = features_at(layout, reference, (term, points), (by, np.full(len(points), level)))
            curves.append(_Curve(term, f"{layout.names[by.column]} = {by.points[level]}", rows))
    held = [
        f"{text(layout.names[each.column])} = " + (f"{point:.4g}" if each.smooth else text(point))
        for each in partners
        for point in [each.points[each.reference]]
    ]
    return curves, ", at ".join([text(term.name, 48), *held])


def _draw_exposure(ax: Axes, term: Term, label: str) -> None:
    bars = ax.twinx()
    places = term.points if term.smooth else np.arange(len(term.points))
    bars.bar(places, term.exposure, 0.9 * np.diff(places).min(), color="0.85")
    bars.set_ylim(0, 3 * term.exposure.max())  # which keeps them under the curves
    bars.set_yticks([0, float(f"{term.exposure.max():.1g}")])
    bars.set_ylabel(label, color="0.4", loc="bottom")
    bars.tick_params(axis="y", colors="0.4")
    ax.set_zorder(bars.get_zorder() + 1)
    ax.patch.set_visible(False)
    if not term.smooth:
        names = [text(name, 16) for name in term.points]
        slant = {"rotation": 60, "ha": "right", "rotation_mode": "anchor"}
        crowded = len(names) * max(map(len, names)) > 36
        ax.set_xticks(places, names, **slant if crowded else {})  # type: ignore[arg-type]


def _draw_curves(ax: Axes, curves: list[_Curve], bands: Array, ratio: str | None) -> None:
    term, handles = curves[0].term, []
    for number, (middle, lower, upper) in enumerate(np.split(bands, len(curves), axis=1)):
        colour = f"C{number}"
        if term.smooth:
            handles += ax.plot(term.points, middle, color=colour)
            ax.fill_between(term.points, lower, upper, color=colour, alpha=0.25, linewidth=0)
        else:
            places = np.arange(len(middle)) + 0.15 * (number - (len(curves) - 1) / 2)
            handles += ax.plot(places, middle, "o", color=colour, markersize=4)
            ax.vlines(places, lower, upper, color=colour)
    if curves[0].label:
        ax.legend(handles, [text(curve.label) for curve in curves], fontsize="small")
    ax.axhline(1 if ratio else 0, **GUIDE)
    ax.set_ylabel(ratio or "Effect")
    if ratio and bands.max() > 10 * bands.min():  # a narrower range reads better on a plain axis
        ax.set_yscale("log")
        ax.yaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if bands.max() < 1e3 * bands.min() else (1,))
        )
        ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.yaxis.set_minor_formatter(NullFormatter())
