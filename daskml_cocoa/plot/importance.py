"""Which features a model relies on."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from sklearn.base import BaseEstimator

from .common import axes, coefficients, column_names, column_scales, largest, last_step, text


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
    model : fitted tree or linear estimator, perhaps in a Pipeline or a CalibratedClassifier
        Trees show `feature_importances_`. A linear model shows each coefficient times its
        column's standard deviation in `fit`, so that units do not matter. With several classes or
        targets, the magnitudes are summed.
    top : int, default=20
        The most bars to draw.
    scaled : bool, default=True
        False shows a linear model's raw coefficients. So does a model that has no record of its
        columns' scales, such as one set by hand. The axis says which is shown.
    feature_names : sequence of str, optional
        By default, the names seen in `fit`, or those that the pipeline gives its features.
    ax : matplotlib.axes.Axes, optional

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from daskml_cocoa import Lasso, plot
    >>> model = Lasso().fit(*load_diabetes(return_X_y=True, as_frame=True))
    >>> [tick.get_text() for tick in plot.feature_importance(model).get_yticklabels()]
    ['bmi', 's5', 'bp']
    """
    model, names = last_step(model, feature_names)
    if hasattr(model, "feature_importances_"):
        values, meaning = model.feature_importances_, f"Importance ({model.importance_type})"
    else:
        coef = coefficients(model)
        values = coef[0] if len(coef) == 1 else np.abs(coef).sum(axis=0)
        meaning = "Coefficient" if len(coef) == 1 else "Summed |coefficients|"
        if scaled and (scales := column_scales(model, coef)) is not None:
            values, meaning = (
                values * scales,
                f"{meaning} \N{MULTIPLICATION SIGN} standard deviation",
            )
        else:
            meaning += " (not scaled)"
    shown = largest(np.abs(values), top)
    labels = [text(name, 48) for name in column_names(shown, names, len(values))]
    ax = axes(ax, max(2.0, 1 + 0.22 * len(shown)), labels)
    ax.barh(range(len(shown)), values[shown], color=np.where(values[shown] < 0, "C1", "C0"))
    ax.set_yticks(range(len(shown)), labels)
    ax.set(xlabel=meaning, ylim=(max(len(shown), 1) - 0.4, -0.6))
    return ax
