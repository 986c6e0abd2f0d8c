"""The metrics that scikit-learn's scorers name, and a few more in their style. Higher is better."""

import difflib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Literal, TypeAlias, cast, get_args

import numpy as np

from daskml_cocoa._typing import Array

from . import explained, labels, losses, ranks
from .distribution import Distribution
from .losses import EPSILON, Loss
from .metric import Metric, Response, Scored, Summarise, weighted_mean
from .queries import ranking_metric

Kind: TypeAlias = Literal[
    "binary", "multiclass", "multilabel", "regression", "quantiles", "ranking"
]

_MODELS: dict[Kind, str] = {
    "binary": "a classifier of two classes",
    "multiclass": "a classifier of more than two classes",
    "multilabel": "a classifier of several targets",
    "regression": "a regressor",
    "quantiles": "a model of several quantiles",
    "ranking": "rows that are grouped into queries by qid",
}
_OF_POWER = ("neg_mean_tweedie_deviance", "d2_tweedie_score")
_OF_QUANTILE = ("neg_mean_pinball_loss", "d2_pinball_score")
_OF_QUERIES = ("ndcg", "map", "pre")
_RATES = labels.precision, labels.recall, labels.f1, labels.jaccard


@dataclass(frozen=True)
class Task:
    """What a model predicts, as far as that decides its metrics."""

    kind: Kind
    n_classes: int = 0
    positive: int = 1  # the class that "f1" and its like are about
    diagnosed: int = 1  # that of the likelihood ratios, which scikit-learn takes to be the second
    power: float = 0.0  # of the Tweedie deviance that the model minimises
    alphas: tuple[float, ...] = ()  # the quantiles that it predicts, if any
    exponential_gain: bool = True  # in NDCG

    @classmethod
    def of_classes(cls, classes: Array) -> "Task":
        if len(classes) != 2:
            return cls("multiclass", len(classes))
        return cls("binary", 2, positive=int(classes.tolist()[0] != 1))  # scikit-learn's default

    def about(self, pos_label: Hashable, classes: Array | None) -> "Task":
        """With the class that the user has named as the positive one, if any."""
        if pos_label is None:
            return self
        if classes is None or self.kind != "binary":
            raise ValueError(f"pos_label is for two classes, and not for {_MODELS[self.kind]}.")
        if not (places := [at for at, label in enumerate(classes) if label == pos_label]):
            raise ValueError(f"pos_label={pos_label!r} is not one of {classes.tolist()}.")
        return replace(self, positive=places[0], diagnosed=places[0])


def find(given: str, task: Task) -> Metric:
    """The metric of this name, or an error that says which ones this model has."""
    check_name(given)
    if (metric := look_up(given, task)) is None:
        raise ValueError(
            f"The metric {given!r} is not for {_MODELS[task.kind]}. Use one of {_names(task)}."
        )
    return metric


def check_name(given: str) -> None:
    """Refuse a name that no model has."""
    if not isinstance(given, str):
        raise ValueError(f"A metric must be given by its name, such as 'roc_auc', not {given!r}.")
    if not is_known(given):
        known = sorted({name for kind in get_args(Kind) for name in _names(Task(kind))})
        near = difflib.get_close_matches(given, known)
        remedy = f"Did you mean {' or '.join(map(repr, near))}?" if near else f"Use one of {known}."
        raise ValueError(f"The metric {given!r} is unknown. {remedy}")


def is_known(given: str) -> bool:
    return any(look_up(given, Task(kind)) for kind in get_args(Kind))


def defaults(task: Task, responses: set[Response]) -> list[str]:
    """The usual metrics for a model that gives these responses."""
    if task.kind == "ranking":
        names = ["ndcg@10", "map@10"]
    elif task.alphas:
        names = list(_OF_QUANTILE)
    elif task.kind == "regression":
        names = [*_OF_POWER] if task.power else ["r2"]
        names += ["neg_root_mean_squared_error", "neg_mean_absolute_error"]
    else:
        names = ["roc_auc_ovr"] if task.kind == "multiclass" else ["roc_auc", "average_precision"]
        names += ["neg_log_loss", "neg_brier_score", "accuracy"]
        names += ["f1"] if task.kind == "binary" else ["f1_macro"]
    found = filter(None, (look_up(name, task) for name in names))
    return [metric.name for metric in found if metric.reads in responses]


def _names(task: Task) -> list[str]:
    return ["map@<k>", "ndcg@<k>", "pre@<k>"] if task.kind == "ranking" else sorted(_table(task))


def look_up(given: str, task: Task) -> Metric | None:
    """The metric of this name, if the task has it."""
    name, at, text = given.partition("@")
    if task.kind == "ranking":
        known = name.removesuffix("-") in _OF_QUERIES
        return ranking_metric(given, task.exponential_gain) if known else None
    if not at:
        return _table(task).get(name)
    if task.kind != "regression" or not text.replace(".", "", 1).isdecimal():
        return None
    number = float(text)
    if name in _OF_POWER and not 0 < number < 1:
        return replace(_table(replace(task, power=number))[name], name=given)
    if name in _OF_QUANTILE and number <= 1:
        return replace(_table(replace(task, alphas=(number,)))[name], name=given)
    return None


@cache
def _table(task: Task) -> dict[str, Metric]:
    if task.kind in ("regression", "quantiles"):
        found = _of_quantiles(task) + (_of_values(task) if task.kind == "regression" else [])
    else:
        found = _of_labels(task) + _of_ranks(task) + _of_probabilities(task)
    return {metric.name: metric for metric in found}


def _of_labels(task: Task) -> list[Metric]:
    several = task.kind == "multilabel"
    means = {"micro": labels.micro, "weighted": labels.weighted}
    means["macro"] = labels.over_targets if several else labels.macro
    found: dict[str, Callable[..., Array]] = {
        f"{rate.__name__}_{name}": partial(mean, rate)
        for rate in _RATES
        for name, mean in means.items()
    }
    if not several:
        found["accuracy"] = partial(labels.micro, labels.recall)
        found["balanced_accuracy"] = labels.balanced_accuracy
        found["matthews_corrcoef"] = labels.matthews
    if task.kind == "binary":
        found |= {rate.__name__: partial(labels.of_class, rate, task.positive) for rate in _RATES}
        found["positive_likelihood_ratio"] = partial(labels.positive_ratio, task.diagnosed)
        found["neg_negative_likelihood_ratio"] = _negated(
            partial(labels.negative_ratio, task.diagnosed)
        )
    tally = labels.Tallies(task.n_classes)
    metrics = [_metric(name, tally, finish, "label") for name, finish in found.items()]
    return metrics + [labels.ACCURACY] * several


def _of_ranks(task: Task) -> list[Metric]:
    by_margin, by_probability = ranks.Rankings("margin"), ranks.Rankings("prediction")

    def precision(table: ranks.RankTable) -> float:
        return ranks.average_precision(table if task.positive else table.mirrored())

    mean = ranks.one_against_rest
    found = [_metric("average_precision", by_margin, partial(mean, precision, False), "margin")]
    if task.kind != "multiclass":
        roc = partial(mean, ranks.area_under_roc, False)
        alike = [f"roc_auc_{way}{ending}" for way in ("ovr", "ovo") for ending in ("", "_weighted")]
        found += [_metric(name, by_probability, roc) for name in alike if task.kind == "binary"]
        return [*found, _metric("roc_auc", by_margin, roc, "margin")]
    for ending, weighted in (("", False), ("_weighted", True)):
        roc = partial(mean, ranks.area_under_roc, weighted)
        found.append(_metric(f"roc_auc_ovr{ending}", by_probability, roc))
        roc = partial(ranks.one_against_one, weighted)
        found.append(_metric(f"roc_auc_ovo{ending}", ranks.by_class, roc))
    return [*found, _metric("top_k_accuracy", labels.count_in_top_two, weighted_mean, "margin")]


def _of_probabilities(task: Task) -> list[Metric]:
    if task.kind == "multilabel":
        return []
    two, tally = task.kind == "binary", labels.ClassWeights(task.n_classes)
    log = Loss(losses.log_loss if two else losses.class_log_loss, (EPSILON,))
    brier = Loss(losses.squared_error if two else losses.class_squared_error)
    return [
        _loss("neg_log_loss", log),
        _loss("neg_brier_score", brier),
        explained.d2_of_shares("d2_log_loss_score", log, tally),
        explained.d2_of_shares("d2_brier_score", brier, tally),
    ]


def _of_quantiles(task: Task) -> list[Metric]:
    alphas = task.alphas or (0.5,)
    pinball = Loss(losses.pinball, (alphas,))
    return [
        _loss("neg_mean_pinball_loss", pinball),
        explained.d2_of_quantile("d2_pinball_score", pinball, alphas),
    ]


def _of_values(task: Task) -> list[Metric]:
    squares, sizes = Loss(losses.squared_error), Loss(losses.absolute_error)
    logs, root = Loss(losses.squared_log_error), _negated(losses.root_mean)
    powers = {"poisson": 1.0, "gamma": 2.0, "tweedie": task.power}
    deviances = {name: Loss(losses.tweedie_deviance, (power,)) for name, power in powers.items()}
    return [
        explained.d2_of_mean("r2", squares),
        explained.d2_of_quantile("d2_absolute_error_score", sizes, (0.5,)),
        _metric("explained_variance", explained.spreads, explained.explained_variance),
        _loss("neg_mean_squared_error", squares),
        _metric("neg_root_mean_squared_error", squares, root),
        _loss("neg_mean_absolute_error", sizes),
        _loss("neg_mean_absolute_percentage_error", Loss(losses.relative_error)),
        _metric("neg_median_absolute_error", _errors, _negated(_median)),
        _metric("neg_max_error", _errors, _negated(_largest)),
        _within(_logarithms, _loss("neg_mean_squared_log_error", logs)),
        _within(_logarithms, _metric("neg_root_mean_squared_log_error", logs, root)),
        _within(
            partial(_deviances, task.power),
            explained.d2_of_mean("d2_tweedie_score", deviances["tweedie"]),
        ),
        *(
            _within(partial(_deviances, powers[name]), _loss(f"neg_mean_{name}_deviance", loss))
            for name, loss in deviances.items()
        ),
    ]


def _metric(
    name: str, summarise: Summarise, finish: Callable[..., object], reads: Response = "prediction"
) -> Metric:
    return Metric(name, summarise, cast(Callable[..., float], finish), maximise=True, reads=reads)


def _loss(name: str, loss: Loss) -> Metric:
    return _metric(name, loss, _negated(weighted_mean))


def _negated(finish: Callable[..., Array | float]) -> Callable[..., Array]:
    return lambda summary: np.negative(finish(summary))


def _errors(rows: Scored) -> tuple[Distribution, ...]:
    return tuple(Distribution.of(own, rows.weight) for own in abs(rows.targets - rows.prediction))


def _median(errors: tuple[Distribution, ...]) -> float:
    return float(np.mean([each.median() for each in errors]))


def _largest(errors: tuple[Distribution, ...]) -> float:
    return max(each.values[-1] for each in errors)


def _within(unmet: Callable[[Array, Array], str | None], metric: Metric) -> Metric:
    """The metric, refusing rows for which `unmet` says what they lack."""

    def summarise(rows: Scored) -> object:
        if need := unmet(rows.targets, rows.prediction):
            raise ValueError(f"The metric {metric.name!r} needs {need}. Choose another `scoring`.")
        return metric.summarise(rows)

    return replace(metric, summarise=summarise)


def _logarithms(y: Array, p: Array) -> str | None:
    lowest = min(y.min(), p.min())
    return f"y and the predictions above -1, but one is {lowest:g}" if lowest <= -1 else None


def _deviances(power: float, y: Array, p: Array) -> str | None:
    if (power >= 1 and y.min() < 0) or (power >= 2 and y.min() == 0):
        return f"y {'above 0' if power >= 2 else 'of 0 or above'}, but y holds {y.min():g}"
    if power and ((p < 0) | ((p == 0) & (y != 0))).any():
        return f"predictions above 0, but one is {p.min():g}"
    return None
