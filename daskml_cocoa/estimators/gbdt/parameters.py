"""The boosted trees' parameters: their documentation, their limits and their meaning."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from daskml_cocoa._sklearn import Interval, StrOptions
from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset, Schema
from daskml_cocoa.estimators.base import COMMON_CONSTRAINTS
from daskml_cocoa.runtime.disk import as_folders
from daskml_cocoa.trees.boosting import losses
from daskml_cocoa.trees.boosting.metric_functions import function_metric
from daskml_cocoa.trees.boosting.metrics import Metric, make_metric
from daskml_cocoa.trees.model.forest import Forest
from daskml_cocoa.trees.settings import Settings
from daskml_cocoa.trees.storage.binning import MAX_BINS

SHARED_PARAMETERS = """\
n_estimators : int, default=100
        The number of rounds. With `warm_start` it counts those already fitted.
    learning_rate : float, default=0.1
    max_depth : int, default=6
        0 is no limit.
    max_leaves : int, default=0
        0 is no limit.
    grow_policy : {"depthwise", "lossguide"}, default="depthwise"
        Whether `max_leaves` is spent on the shallowest nodes, or on those of highest gain.
    tree_method : {"hist", "approx", "exact"}, default="hist"
        Cut at weighted quantiles found once, at quantiles weighted by each tree's Hessians, or
        between any two values.
    max_bin : int, default=256
        The most bins of a numeric feature, counting the one for missing values.
    min_child_weight : float, default=1
        The least sum of Hessians in a leaf.
    gamma : float, default=0
        The least gain of a split.
    reg_lambda, reg_alpha : float, default=1 and 0
        The L2 and L1 penalties on leaf weights.
    max_delta_step : float, optional
        The largest leaf weight before shrinking. No limit by default, but 0.7 for Poisson.
    subsample : float, default=1
        The share of rows that each tree sees.
    colsample_bytree, colsample_bylevel, colsample_bynode : float, default=1
        Shares of the features, each drawn from those of the one before.
    monotone_constraints : sequence, dict or str, optional
        1, -1 or 0 for each feature, or by the names or numbers of some.
    base_score : float, optional
        The prediction before any tree. By default the best constant.
    missing : float, default=nan
        A value of numeric features that is missing, as NaN always is. An entry absent from a
        sparse matrix is zero, so 0 gives XGBoost's reading of one.
    enable_categorical : bool, default=True
        Split string and category columns by sets of levels. If False they are refused.
    frequency_weights : bool, default=False
        Whether `sample_weight` counts repeated rows, as in a table of counts. Otherwise a row is
        one observation whatever its weight. This only affects splits of categories.
    eval_metric : str, callable or list of them, optional
        XGBoost's names, by default the objective's own. A function `(y_true, y_pred)` gets all
        the validation rows at once, on the client. Weighted rows add `sample_weight=`.
    maximize : bool, optional
        Whether early stopping seeks a high value of the last metric. By default it does for "auc",
        "aucpr" and scikit-learn's scores, such as `roc_auc_score`.
    early_stopping_rounds : int, optional
        Stop when the last metric on the last validation set has not improved for this long.
    validation_fraction : float, optional
        Hold out this share of the training rows, at random, as the last validation set.
        They keep their sample and class weights.
    importance_type : {"gain", "weight", "cover", "total_gain", "total_cover"}, default="gain"
    warm_start : bool, default=False
        Add to the trees of the last fit. The new trees also learn new categories.
    external_memory : path or list of paths, optional
        Folders on each worker in which to keep the binned data, instead of in memory.
    checkpoint_dir : path, optional
        A folder on the client that lets an interrupted fit resume.
    n_jobs : int, optional
        How many threads to use when there is no client. All cores by default.
    random_state : int or RandomState, optional
    verbose : bool, default=False
        Show a progress bar."""

SHARED_ATTRIBUTES = """\
best_iteration_ : int
        The last round, counted from 0, that `predict` uses.
    evals_result_ : dict
        `{"validation_0": {metric: one value a round}, ...}`.
    feature_importances_ : ndarray of shape (n_features,)
    n_iter_ : int
        The number of rounds fitted.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        Present if X had column names."""

_SHARE = [Interval(Real, 0, 1, closed="right")]
_NONNEGATIVE = [Interval(Real, 0, None, closed="left")]
SHARED_CONSTRAINTS: dict[str, list[Any]] = {
    **COMMON_CONSTRAINTS,
    "n_estimators": [Interval(Integral, 1, None, closed="left")],
    "max_depth": [Interval(Integral, 0, None, closed="left")],
    "max_leaves": [Interval(Integral, 0, None, closed="left"), None],
    "grow_policy": [StrOptions({"depthwise", "lossguide"})],
    "tree_method": [StrOptions({"hist", "approx", "exact"})],
    "max_bin": [Interval(Integral, 2, MAX_BINS, closed="both")],
    **dict.fromkeys(("learning_rate", "min_child_weight", "gamma"), _NONNEGATIVE),
    **dict.fromkeys(("reg_lambda", "reg_alpha"), _NONNEGATIVE),
    "max_delta_step": [*_NONNEGATIVE, None],
    **dict.fromkeys(("subsample", "colsample_bytree"), _SHARE),
    **dict.fromkeys(("colsample_bylevel", "colsample_bynode"), _SHARE),
    "monotone_constraints": ["array-like", dict, str, None],
    "base_score": [Interval(Real, None, None, closed="neither"), None],
    "missing": [Real],
    "enable_categorical": ["boolean"],
    "frequency_weights": ["boolean"],
    "eval_metric": [str, callable, list, tuple, None],
    "maximize": ["boolean", None],
    "early_stopping_rounds": [Interval(Integral, 1, None, closed="left"), None],
    "validation_fraction": [Interval(Real, 0, 1, closed="neither"), None],
    "importance_type": [StrOptions({"gain", "weight", "cover", "total_gain", "total_cover"})],
    "warm_start": ["boolean"],
    "external_memory": [str, os.PathLike, list, tuple, None],
    "n_jobs": [Integral, None],
}

LOSSES: dict[str, type[losses.Objective]] = {
    "reg:squarederror": losses.SquaredError,
    "reg:absoluteerror": losses.AbsoluteError,
    "reg:pseudohubererror": losses.PseudoHuberError,
    "reg:quantileerror": losses.QuantileError,
    "reg:logistic": losses.LogisticObjective,
    "count:poisson": losses.PoissonObjective,
    "binary:logistic": losses.LogisticObjective,
    "multi:softprob": losses.SoftmaxObjective,
}


def make_settings(
    model: Any, data: Dataset, loss: losses.Objective, class_weight: Array | None, seed: int
) -> Settings:
    if callable(model.objective):
        loss = losses.CustomObjective(loss.n_outputs, function=model.objective, like=loss)
    # One type for each, whatever the user wrote, means one compiled kernel.
    plain = {
        field.name: field.type(getattr(model, field.name) or 0)
        for field in fields(Settings)
        if field.type in (int, float, str) and isinstance(field.type, type)
        if hasattr(model, field.name)
    }
    if isinstance(loss, losses.PoissonObjective):
        plain["max_delta_step"] = loss.max_delta_step
    return Settings(
        **plain,
        loss=loss,
        seed=seed,
        n_features=data.n_features,
        n_levels=_count_levels(data.schema, model.enable_categorical),
        monotone=_monotone(model.monotone_constraints, data.schema),
        class_weight=class_weight,
        frequency_weights=bool(model.frequency_weights),
        folders=as_folders(model.external_memory),
    )


def make_metrics(model: Any, loss: losses.Objective, classifies: bool) -> list[Metric]:
    given = model.eval_metric or loss.metric
    slope, alphas = getattr(model, "huber_slope", 1.0), getattr(model, "quantile_alpha", 0.5)
    metrics = [
        function_metric(each, classifies)
        if callable(each)
        else make_metric(each, loss, classifies, slope, np.ravel(alphas))
        for each in (given if isinstance(given, list | tuple) else [given])
    ]
    if len({metric.name for metric in metrics}) < len(metrics):
        raise ValueError("Two entries of eval_metric have the same name. Rename or remove one.")
    if model.maximize is not None:
        metrics[-1] = replace(metrics[-1], maximise=bool(model.maximize))
    return metrics


def constant_start(base_score: float, loss: losses.Objective, settings: Settings) -> Forest:
    low, high = loss.domain
    if not low < base_score < high:
        raise ValueError(f"base_score={base_score} is a prediction, so must be in ({low}, {high}).")
    base = np.full(loss.n_outputs, float(base_score))
    return Forest.constant(loss.link(base), settings.n_features, settings.missing)


def describe_objective(model: Any, name: str, n_outputs: int) -> dict[str, Any]:
    """The objective as XGBoost's model files have it."""
    alphas = np.ravel(getattr(model, "quantile_alpha", 0.5)).astype(float).tolist()
    section, key, value = {
        "reg:pseudohubererror": ("pseudo_huber", "huber_slope", getattr(model, "huber_slope", 1)),
        "reg:quantileerror": ("quantile_loss", "quantile_alpha", alphas),
        "count:poisson": ("poisson_regression", "max_delta_step", model.max_delta_step or 0.7),
        "multi:softprob": ("softmax_multiclass", "num_class", n_outputs),
    }.get(name, ("reg_loss", "scale_pos_weight", 1))
    return {"name": name, f"{section}_param": {key: str(value)}}


def _count_levels(schema: Schema, enabled: bool) -> dict[int, int]:
    for column, levels in schema.categories.items():
        if not enabled:
            raise ValueError(
                f"Column {schema.label(column)} of X holds strings or categories. Encode it, or "
                "set enable_categorical=True."
            )
        if len(levels) >= MAX_BINS:
            raise ValueError(
                f"Column {schema.label(column)} of X has {len(levels)} categories, and the limit "
                f"is {MAX_BINS - 1}. Drop it, or merge its rare categories."
            )
    return {column: max(len(levels), 1) for column, levels in schema.categories.items()}


def _monotone(given: Any, schema: Schema) -> dict[int, int]:
    if given is None:
        return {}
    if isinstance(given, str):  # XGBoost's "(1,0,-1)"
        words = [word.strip() for word in given.strip("()[] ,").split(",")]
        given = [{"1": 1, "0": 0, "-1": -1}.get(word, word) for word in words]
    if not isinstance(given, Mapping):
        if len(given) != schema.n_features:
            raise ValueError(
                f"monotone_constraints has {len(given)} entries, but X has {schema.n_features} "
                "features. Give one for each, or a dict."
            )
        given = dict(enumerate(given))
    numbers = {name: column for column, name in enumerate(schema.names or ())}
    signs = {}
    for key, sign in given.items():
        column = numbers.get(key, key)
        if not (isinstance(column, Integral) and 0 <= int(column) < schema.n_features):
            raise ValueError(f"monotone_constraints names {key!r}, which is not a column of X.")
        if sign not in (-1, 0, 1):
            raise ValueError(f"monotone_constraints must hold only -1, 0 and 1, not {sign!r}.")
        if sign and column in schema.categories:
            raise ValueError(
                f"Column {schema.label(int(column))} is categorical and has no order. Remove its "
                "entry in monotone_constraints, or encode it as numbers."
            )
        if sign:
            signs[int(column)] = int(sign)
    return signs
