"""`predict_contributions`: what each column of a table adds to a row's margin."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator

from daskml_cocoa._typing import Array, Data, Matrix, Predicted
from daskml_cocoa.trees.model.contributions import Explainer
from daskml_cocoa.trees.model.forest import Forest

from .chain import Chain
from .gbdt.fitted import FittedTrees
from .linear.base import LinearModel

#: From rows of features, and perhaps their offsets, to an array of (rows, outputs, columns + 1).
Explain = Callable[..., Array]
#: The trees' values for an encoder's many features are summed this many at a time, which is 8 MB.
_VALUES_AT_ONCE = 1 << 20


def predict_contributions(
    estimator: BaseEstimator, X: Data, *, baseline: Data | None = None, offset: Data | None = None
) -> Predicted:
    """How much each column of X adds to each row's margin, compared with an average row.

    For trees, these are exact SHAP values. For a linear model, they are each coefficient times its
    feature's distance from the mean. After a `TableEncoder`, a column gets the sum over all its
    features, and half of each interaction that it is part of.

    Parameters
    ----------
    estimator : fitted estimator
        Trees or a linear model, alone or in a `Pipeline` after a `TableEncoder`. Of a
        `CalibratedClassifier`, the margin before calibration is explained.
    X : array, sparse matrix or DataFrame, in memory or Dask
    baseline : rows like those of X, optional
        Compare with the average of these rows, in place of the rows of `fit`.
    offset : array or Series, in memory or Dask, optional
        The model's `offset` or `base_margin`, which joins the last column.

    Returns
    -------
    ndarray or dask array of shape (n_rows, n_columns + 1)
        The last column is the baseline's margin, so that a row adds up to its own. With several
        outputs the shape is (n_rows, n_outputs, n_columns + 1). It is lazy for Dask input.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.pipeline import make_pipeline
    >>> from daskml_cocoa import LinearRegression, TableEncoder, predict_contributions
    >>> flats = pd.DataFrame({"rooms": [1, 3, 1, 3], "town": ["Ayr", "Ayr", "Bath", "Bath"]})
    >>> model = make_pipeline(TableEncoder(drop="first"), LinearRegression())
    >>> predict_contributions(model.fit(flats, [400, 600, 700, 900]), flats[:1]).round()
    array([[-100., -150.,  650.]])
    """
    chain, _ = Chain.calibrated(estimator, "predict_contributions")
    model, shares = chain.model, _shares(chain)
    if offset is not None and model._offset_name is None:
        raise ValueError(f"{type(model).__name__} takes no offset.")
    if isinstance(model, FittedTrees):
        forest = model._trees()
        explain: Explain = partial(_of_trees, Explainer(forest), forest, shares)
        centre, start = np.zeros((forest.n_outputs, shares.shape[1])), model._margin(offset)
        map_rows: Callable[..., Data] = model._map_features
    else:
        coef = model._coef_rows()
        weights = [sp.csr_array(shares * row[:, None]) for row in coef]
        explain = partial(_of_linear, weights, np.asarray(model.intercept_, float))
        if baseline is None:
            centre = explain(_means(model, coef)[None])[0, :, :-1]
        start, map_rows = model._offset(offset), model._map_rows

    def features(rows: Data) -> Data:
        return chain.encoder.transform(rows) if chain.encoder else rows

    if baseline is not None:
        centre = np.asarray(np.mean(map_rows(explain, features(baseline)), axis=0))[:, :-1]
        if np.isnan(centre).any():
            raise ValueError("baseline has no rows.")
    shift = np.column_stack([-centre, centre.sum(axis=1)])
    return map_rows(partial(_shifted, explain, shift), features(X), start)


def _shares(chain: Chain) -> sp.csr_array:
    """For each of the model's features, how it is divided among the table's columns."""
    if chain.encoder is None:
        return sp.eye_array(chain.model._expected_schema().n_features, format="csr")
    layout = chain.encoder._layout()
    spans = {(at,): each.features for at, each in enumerate(layout.sources)} | layout.interactions
    rows = [
        sp.csr_array(([1 / len(own)] * len(own), own, [0, len(own)]), (1, len(layout.sources)))
        for own in spans
    ]
    return sp.vstack(rows, "csr")[np.repeat(range(len(spans)), list(map(len, spans.values())))]


def _means(model: LinearModel, coef: Array) -> Array:
    """The means in `fit` of the features that have a coefficient."""
    means, known = np.zeros(coef.shape[1]), np.count_nonzero(coef, axis=0) == 0
    if hasattr(model, "_column_means") and len(means) == model.n_features_in_:
        columns, _ = model._column_scales
        means[columns], known[columns] = model._column_means, True
    if not known.all():
        raise ValueError(
            f"This {type(model).__name__} has no record of an average row, as it was fitted by an "
            "earlier release or without a refit, or set by hand. Pass rows to compare with, such "
            "as those of the fit, as baseline."
        )
    return means


def _of_linear(
    weights: list[sp.csr_array], intercept: Array, X: Matrix, offset: Array | None = None
) -> Array:
    found = np.empty((X.shape[0], len(weights), weights[0].shape[1] + 1))
    for output, own in enumerate(weights):
        product = X @ own
        found[:, output, :-1] = product.toarray() if sp.issparse(product) else product
    found[..., -1] = intercept if offset is None else intercept + offset
    return found


def _of_trees(
    explain: Explainer, forest: Forest, shares: sp.csr_array, X: Matrix, start: Array | None = None
) -> Array:
    n_features, n_columns = shares.shape
    found = np.empty((X.shape[0], forest.n_outputs, n_columns + 1))
    step = _VALUES_AT_ONCE // (forest.n_outputs * n_features) + 1
    for first in range(0, len(found), step):
        values, own = explain(X[first : first + step]), found[first : first + step]
        sums = values[..., :-1].reshape(-1, n_features) @ shares
        own[..., :-1], own[..., -1] = sums.reshape(len(own), -1, n_columns), values[..., -1]
    found[..., -1] += forest.origin(start) - forest.base
    return found


def _shifted(explain: Explain, shift: Array, X: Matrix, *offset: Array) -> Array:
    found = explain(X, *offset)
    found += shift
    return found[:, 0] if len(shift) == 1 else found
