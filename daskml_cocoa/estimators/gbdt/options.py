"""From an estimator's options to what the workers and the export need."""

from collections.abc import Sequence
from dataclasses import fields, replace
from types import SimpleNamespace

import numpy as np
from numpy.typing import ArrayLike

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset, Schema
from daskml_cocoa.metrics.metric import Metric
from daskml_cocoa.runtime.storage.disk import as_folders
from daskml_cocoa.trees import losses, survey
from daskml_cocoa.trees.boosting.ranking import LambdaRankObjective
from daskml_cocoa.trees.model.forest import Forest
from daskml_cocoa.trees.settings import Settings

from . import constraints

_ROWS, _LEARNING_RATES = (10_000, 100_000), (0.1, 0.3)

LOSSES: dict[str, type[losses.Objective]] = {
    "reg:squarederror": losses.SquaredError,
    "reg:absoluteerror": losses.AbsoluteError,
    "reg:pseudohubererror": losses.PseudoHuberError,
    "reg:quantileerror": losses.QuantileError,
    "reg:logistic": losses.LogisticObjective,
    "count:poisson": losses.PoissonObjective,
    "reg:gamma": losses.GammaObjective,
    "reg:tweedie": losses.TweedieObjective,
    "binary:logistic": losses.LogisticObjective,
    "multi:softprob": losses.SoftmaxObjective,
    "rank:ndcg": LambdaRankObjective,
    "rank:pairwise": LambdaRankObjective,
}


def default_learning_rate(options: SimpleNamespace, data: Dataset, threads: int | None) -> float:
    """In 100 rounds, XGBoost's rate overfits a small table, and a third of it underfits a large."""
    n_rows: float = data.n_rows
    if data.weighted and (options.frequency_weights or n_rows > _ROWS[0]):
        n_rows = survey.weight_sums(data, threads)[1 if options.frequency_weights else 0]
    return round(float(np.interp(np.log(n_rows), np.log(_ROWS), _LEARNING_RATES)), 2)


def make_settings(
    options: SimpleNamespace,
    data: Dataset,
    loss: losses.Objective,
    class_weight: Array | None,
    seed: int,
    on_margin: bool,
) -> Settings:
    if callable(options.objective):
        loss = losses.CustomObjective(loss.n_outputs, function=options.objective, like=loss)
    # One type for each, whatever the user wrote, means one compiled kernel.
    plain = {
        field.name: field.type(getattr(options, field.name) or 0)
        for field in fields(Settings)
        if field.type in (int, float, str) and isinstance(field.type, type)
        if hasattr(options, field.name)
    }
    if isinstance(loss, losses.PoissonObjective):
        plain["max_delta_step"] = loss.max_delta_step
    monotone = constraints.monotone_signs(options.monotone_constraints, data.schema)
    return Settings(
        **plain,
        loss=loss,
        seed=seed,
        n_features=data.n_features,
        n_levels=_count_levels(data.schema, options.enable_categorical),
        monotone=monotone,
        level_order=constraints.level_orders(data, monotone),
        interactions=constraints.interaction_groups(options.interaction_constraints, data.schema),
        feature_weights=constraints.sampling_weights(options.feature_weights, data.schema),
        class_weight=class_weight,
        frequency_weights=bool(options.frequency_weights),
        on_margin=on_margin,
        folders=as_folders(options.external_memory),
    )


def watched(options: SimpleNamespace, metrics: Sequence[Metric]) -> list[Metric]:
    """The metrics, of which the last decides when to stop."""
    metrics = list(metrics)
    if len({metric.name for metric in metrics}) < len(metrics):
        raise ValueError("Two entries of eval_metric have the same name. Rename or remove one.")
    if options.maximize is not None:
        metrics[-1] = replace(metrics[-1], maximise=bool(options.maximize))
    return metrics


def constant_start(base_score: ArrayLike, settings: Settings) -> Forest:
    loss = (
        settings.loss.like if isinstance(settings.loss, losses.CustomObjective) else settings.loss
    )
    base, (low, high) = constraints.as_floats(base_score, "base_score").ravel(), loss.domain
    if len(base) not in (1, loss.n_outputs):
        raise ValueError(
            f"base_score has {len(base)} entries, but the model has {loss.n_outputs} output(s)."
        )
    if not ((low < base) & (base < high)).all():
        raise ValueError(
            f"base_score={base_score!r} is a prediction, so must be in ({low}, {high})."
        )
    # As in XGBoost, a score for each of several classes is a margin.
    margin = base if len(base) > 1 and isinstance(loss, losses.SoftmaxObjective) else None
    margin = loss.link(np.resize(base, loss.n_outputs)) if margin is None else margin
    forest = Forest.constant(margin, settings.n_features, settings.missing)
    return replace(forest, on_margin=settings.on_margin)


def describe_objective(options: SimpleNamespace, name: str, n_outputs: int) -> dict[str, object]:
    """The objective as XGBoost's model files have it."""
    given = vars(options)
    if name.startswith("rank:"):
        own = {key: value for key, value in given.items() if key.startswith(("lambdarank", "ndcg"))}
        texts = {key: v if isinstance(v, str) else str(int(v)) for key, v in own.items()}
        return {"name": name, "lambdarank_param": texts}
    alphas = np.ravel(given.get("quantile_alpha", 0.5)).astype(float).tolist()
    power = given.get("tweedie_variance_power")
    section, key, value = {
        "reg:pseudohubererror": ("pseudo_huber", "huber_slope", given.get("huber_slope")),
        "reg:quantileerror": ("quantile_loss", "quantile_alpha", alphas),
        "reg:tweedie": ("tweedie_regression", "tweedie_variance_power", power),
        "count:poisson": ("poisson_regression", "max_delta_step", options.max_delta_step or 0.7),
        "multi:softprob": ("softmax_multiclass", "num_class", n_outputs),
    }.get(name, ("reg_loss", "scale_pos_weight", 1))
    return {"name": name, f"{section}_param": {key: str(value)}}


def _count_levels(schema: Schema, enabled: bool) -> dict[int, int]:
    for column in schema.categories:
        if not enabled:
            raise ValueError(
                f"Column {schema.label(column)} of X holds strings or categories. Encode it, or "
                "set enable_categorical=True."
            )
    return {column: max(len(levels), 1) for column, levels in schema.categories.items()}
