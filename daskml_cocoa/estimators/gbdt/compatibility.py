"""What becomes of the parameters of XGBoost, LightGBM and CatBoost that are not options here."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator

#: XGBoost's other spellings, which its scikit-learn interface passes on to the booster.
ALIASES = {
    "eta": "learning_rate",
    "min_split_loss": "gamma",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "seed": "random_state",
    "nthread": "n_jobs",
}
#: Old scripts pass these, and XGBoost 3's estimators disregard or overwrite them.
OBSOLETE = {"use_label_encoder", "silent", "num_class"}


class Fixed(NamedTuple):
    """A parameter that only takes None, or a value that describes what is done anyway."""

    allowed: tuple[object, ...]
    advice: str


_BY_SETS = (
    "Categories are always split into two sets, and category_guard limits overfitting. For one "
    "level against the rest, one-hot encode the column"
)
FIXED = {
    "booster": Fixed(
        ("gbtree",),
        'For "gblinear" use Ridge, ElasticNet or LogisticRegression, and for "dart" a lower '
        "learning_rate with subsample",
    ),
    "device": Fixed(("cpu",), "Fits run on CPUs. For more of them, connect a Dask Client"),
    "sampling_method": Fixed(("uniform",), "Use subsample, which draws rows uniformly"),
    "num_parallel_tree": Fixed(
        (1,), "A round grows one tree for each output. Use subsample with more n_estimators"
    ),
    "multi_strategy": Fixed(
        ("one_output_per_tree",), "Leave it out, and each output gets trees of its own"
    ),
    "max_cat_to_onehot": Fixed((1,), _BY_SETS),
    "max_cat_threshold": Fixed((), _BY_SETS),
    "feature_types": Fixed((), "Give X as a DataFrame, with string or category columns"),
    "callbacks": Fixed(
        (), "Use early_stopping_rounds, checkpoint_dir, or scikit-learn's with set_callbacks"
    ),
    "lambdarank_pair_method": Fixed(
        ("topk",), "For every pair, set lambdarank_num_pair_per_sample to the longest query's size"
    ),
    "lambdarank_unbiased": Fixed((False,), "Correct for position bias with sample_weight"),
}
_FIXED_WITHOUT_CLASSES = {"scale_pos_weight": Fixed((1,), "Use sample_weight")}

_OBJECTIVES = {
    "binary:logitraw": 'Use "binary:logistic", and predict with output_margin=True',
    "binary:hinge": 'Use "binary:logistic", or give the hinge loss as a function',
    "reg:squaredlogerror": 'Fit "reg:squarederror" to log1p(y)',
    "rank:map": 'Use "rank:ndcg", with eval_metric="map" if you wish',
    "survival:cox": 'Use "count:poisson", with the logarithm of the time at risk as base_margin',
    "survival:aft": 'Use "count:poisson", with the logarithm of the time at risk as base_margin',
    "reg:expectileerror": 'Use "reg:quantileerror", or give the expectile loss as a function',
    # CatBoost's
    "Logloss": 'Use "binary:logistic"',
    "MultiClass": 'Use "multi:softprob"',
    "RMSE": 'Use "reg:squarederror"',
    "MAE": 'Use "reg:absoluteerror"',
    "Poisson": 'Use "count:poisson"',
    "YetiRank": 'Use "rank:ndcg"',
    # LightGBM's
    "binary": 'Use "binary:logistic"',
    "multiclass": 'Use "multi:softprob"',
    "regression": 'Use "reg:squarederror"',
    "regression_l1": 'Use "reg:absoluteerror"',
    "huber": 'Use "reg:pseudohubererror"',
    "quantile": 'Use "reg:quantileerror", with quantile_alpha',
    "poisson": 'Use "count:poisson"',
    "gamma": 'Use "reg:gamma"',
    "tweedie": 'Use "reg:tweedie"',
    "lambdarank": 'Use "rank:ndcg"',
}

_LIGHTGBM = {
    ("num_leaves",): 'max_leaves, with grow_policy="lossguide" and max_depth=0',
    ("min_data_in_leaf", "min_data"): "min_child_samples",
    ("min_sum_hessian_in_leaf",): "min_child_weight",
    ("min_split_gain", "min_gain_to_split"): "gamma",
    ("feature_fraction",): "colsample_bytree",
    ("feature_fraction_bynode",): "colsample_bynode",
    ("bagging_fraction",): "subsample",
    ("bagging_freq", "subsample_freq"): "subsample alone, which draws rows for every tree",
    ("lambda_l1",): "reg_alpha",
    ("lambda_l2",): "reg_lambda",
    ("num_iterations", "num_boost_round", "num_round"): "n_estimators",
    ("early_stopping_round",): "early_stopping_rounds",
    ("metric",): "eval_metric",
    ("num_threads",): "n_jobs",
    ("is_unbalance",): 'class_weight="balanced"',
    ("boosting_type", "boosting"): "the default, which is plain gradient boosting",
    ("categorical_feature",): "a DataFrame with string or category columns",
}
_CATBOOST = {
    ("iterations", "num_trees"): "n_estimators",
    ("depth",): "max_depth",
    ("l2_leaf_reg",): "reg_lambda",
    ("loss_function",): "objective",
    ("custom_metric", "custom_loss"): "eval_metric",
    ("random_seed",): "random_state",
    ("thread_count",): "n_jobs",
    ("border_count",): "max_bin",
    ("rsm",): "colsample_bylevel",
    ("class_weights", "auto_class_weights"): "class_weight",
    ("od_type", "od_wait", "use_best_model"): "early_stopping_rounds, which keeps the best round",
    ("bootstrap_type", "bagging_temperature", "random_strength"): "subsample and colsample_bynode",
    ("cat_features", "one_hot_max_size"): "a DataFrame with string or category columns",
    ("text_features",): "TableEncoder(text=...) before the trees",
    ("save_snapshot", "snapshot_file", "train_dir"): "checkpoint_dir",
    ("logging_level", "metric_period"): "verbose",
    ("task_type", "devices"): "a Dask Client for more CPUs",
    ("allow_writing_files",): "the default, which writes no files",
}
_XGBOOST = {
    ("expectile_alpha",): 'quantile_alpha with "reg:quantileerror", or a function as the objective',
    ("rate_drop", "skip_drop", "one_drop", "sample_type", "normalize_type"): (
        "a lower learning_rate with subsample, in place of dropout"
    ),
    ("updater", "process_type", "refresh_leaf"): "tree_method, and xgb_model to add rounds",
    ("max_cached_hist_node",): "external_memory to save memory",
    ("seed_per_iteration",): "random_state",
}
_HINTS = {
    name: f"Use {ours}"
    for names, ours in (_LIGHTGBM | _CATBOOST | _XGBOOST).items()
    for name in names
}
_HINTS["coll_cfg"] = "Leave it out: the workers talk over Dask's own connections"
_HINTS["allow_group_split"] = "Leave it out: a query's rows are always brought together"


def translated(
    given: Mapping[str, object], ours: Mapping[str, object] | None = None
) -> dict[str, object]:
    """The `given` parameters under our names, joined to those that are `ours` already."""
    result = dict(ours or {})
    for name, value in given.items():
        if name in ALIASES and (ALIASES[name] in given or ALIASES[name] in result):
            raise ValueError(f"{name} is another name for {ALIASES[name]}. Give only one of them.")
        if name not in OBSOLETE:
            result[ALIASES.get(name, name)] = value
    return result


def unknown(model: BaseEstimator, name: str) -> str | None:
    """The message for a parameter that belongs to another library, if this is one."""
    hint = _HINTS.get(name)
    return hint and f"{type(model).__name__} has no parameter {name!r}. {hint}."


def refuse_unsupported(model: BaseEstimator) -> None:
    fixed = FIXED if hasattr(model, "class_weight") else FIXED | _FIXED_WITHOUT_CLASSES
    for name, (allowed, advice) in fixed.items():
        value = getattr(model, name, None)
        empty = value is None or (isinstance(value, list | tuple) and not value)
        if not (empty or (np.isscalar(value) and value in allowed)):
            raise ValueError(f"{name}={value!r:.80} is not supported. {advice}.")
    if isinstance(model.objective, str) and model.objective in _OBJECTIVES:
        advice = _OBJECTIVES[model.objective]
        raise ValueError(f"objective={model.objective!r} is not supported. {advice}.")
    if str(getattr(model, "tree_method", None)) == "gpu_hist":
        raise ValueError(f"tree_method='gpu_hist' is not supported. {FIXED['device'].advice}.")
