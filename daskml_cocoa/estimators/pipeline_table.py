"""`coef_table` as a function, which takes a pipeline's coefficients back to its columns' units."""

from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.utils.validation import check_is_fitted

from daskml_cocoa._typing import Data, Sparse
from daskml_cocoa.linear.diagnostics.inference import Covariance, WeightType

from .chain import steps_of
from .linear.coef_table import WithCoefTable
from .table_encoder import TableEncoder

if TYPE_CHECKING:
    import pandas as pd


def coef_table(
    estimator: BaseEstimator,
    X: Data,
    y: Data,
    sample_weight: Data | None = None,
    offset: Data | None = None,
    cov: Covariance = "robust",
    weight_type: WeightType | None = None,
    groups: Data | None = None,
) -> "pd.DataFrame":
    """Standard errors, tests and 95% intervals, in the own units of the columns of X.

    A coefficient is the effect of one more unit of a number, or of a level against the base level,
    however the pipeline has scaled them. The intercept is the margin where all those are zero.

    Parameters
    ----------
    estimator : fitted linear model, or Pipeline
        A least-squares, logistic or generalised linear model. Before it there may be a
        `TableEncoder`, and scikit-learn's scalers.
    X, y, sample_weight, offset
        As they were given to the estimator's `fit`. Any others are refused.
    cov, weight_type, groups
        As for the method `LinearRegression.coef_table`.

    Returns
    -------
    pandas.DataFrame
        As that method returns, with the names of the encoder's features.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> from sklearn.pipeline import make_pipeline
    >>> from daskml_cocoa import PoissonRegressor, TableEncoder, coef_table
    >>> X, y = pd.DataFrame({"smokes": [0, 0, 0, 1, 1]}), [1, 2, 3, 5, 7]
    >>> steps = make_pipeline(TableEncoder(), PoissonRegressor(alpha=0)).fit(X, y)
    >>> np.exp(coef_table(steps, X, y).coef).round(2).to_dict()
    {'intercept': 2.0, 'smokes': 3.0}
    """
    *before, model = steps_of(estimator) or [estimator]
    if not isinstance(model, WithCoefTable):
        raise ValueError(
            "coef_table takes daskml-cocoa's least-squares, logistic and generalised linear "
            f"models, or a pipeline that ends in one, but not this {type(model).__name__}."
            + " Pass its best_estimator_."
            * hasattr(model, "best_estimator_")
        )
    names, units = None, None
    for step in before:
        undone = _to_own_units(step)
        units = undone if units is None else _through(units, undone, step)
        known = hasattr(step, "feature_names_in_")
        X, names = step.transform(X), step.get_feature_names_out(None if known else names)
    return model._coef_table(X, y, sample_weight, offset, cov, weight_type, groups, units, names)


def _to_own_units(step: BaseEstimator) -> Sparse:
    """The matrix that takes `[intercept, *coef]` after a step to the same model's before it."""
    check_is_fitted(step)
    if isinstance(step, TableEncoder):
        return step._layout().to_own_units()
    if isinstance(step, MinMaxScaler) and not step.clip:
        factor, shift = step.scale_, step.min_
    elif isinstance(step, StandardScaler | RobustScaler | MaxAbsScaler):
        factor = np.ones(step.n_features_in_) if step.scale_ is None else 1 / step.scale_
        centre = step.mean_ if getattr(step, "with_mean", False) else getattr(step, "center_", None)
        shift = 0 * factor if centre is None else -centre * factor
    else:
        raise ValueError(
            f"coef_table cannot take coefficients back through this {type(step).__name__}. Use "
            "TableEncoder in its place, or for the units of its output, call "
            "coef_table(pipeline[-1], pipeline[:-1].transform(X), y)."
        )
    return sp.block_array(
        [[np.ones((1, 1)), shift[None]], [None, sp.diags_array(factor)]], format="csr"
    )


def _through(units: Sparse, undone: Sparse, step: BaseEstimator) -> Sparse:
    if isinstance(step, TableEncoder):
        raise ValueError("coef_table needs the TableEncoder to be the pipeline's first step.")
    return units @ undone
