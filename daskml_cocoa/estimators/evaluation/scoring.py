"""`evaluate`, `get_scorer` and the estimators' own `score`."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import starmap, zip_longest
from typing import Any, ClassVar, cast

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.metadata_routing import UNUSED

from daskml_cocoa._typing import Data
from daskml_cocoa.data.blocks import QUERY_IDS
from daskml_cocoa.data.containers import as_pandas
from daskml_cocoa.data.convert import is_frame
from daskml_cocoa.metrics import curves, scorer_names
from daskml_cocoa.metrics.distribution import COARSE
from daskml_cocoa.metrics.labels import ACCURACY, ClassWeights, Confusion
from daskml_cocoa.metrics.metric import Metric, Summarise
from daskml_cocoa.metrics.ranks import Rankings
from daskml_cocoa.metrics.scorer_names import Task

from .model import Model
from .report import Report
from .summaries import Rows, summarise

#: Each class that is ranked against the rest costs a sort of all the rows, and 2 MB in a summary.
_MOST_RANKED = 50
_MOST_CONFUSED = 1000  # classes, whose matrix takes 8 MB


def evaluate(
    estimator: BaseEstimator,
    X: Data,
    y: Data,
    *,
    scoring: str | Iterable[str] | None = None,
    sample_weight: Data | None = None,
    offset: Data | None = None,
    qid: Data | None = None,
    pos_label: Hashable = None,
) -> Report:
    """Score a fitted model in one pass. Dask data is read on the workers, and stays there.

    Parameters
    ----------
    estimator : fitted estimator or Pipeline
        Any classifier, regressor or ranker that follows scikit-learn's conventions.
    X, y : arrays, sparse matrices or tables, in memory or Dask
    scoring : str or list of str, optional
        The names of scikit-learn's scorers, or of the deviances, quantile losses and ranking
        metrics that the manual lists. By default, those that suit the model.
    sample_weight : array or Series, in memory or Dask, optional
    offset : array or Series, in memory or Dask, or a number, optional
        The model's `offset` or `base_margin`. Under a log link, the curves count by its exposure.
    qid : array or Series, in memory or Dask, optional
        Each row's query, for the ranking metrics. A ranker also takes it from a column "qid" of X.
    pos_label : label, optional
        Of two classes, the one that the curves and such metrics as "f1" are about. By default it
        is the label 1 if there is one, and otherwise the second class.

    Returns
    -------
    Report
        It has the `scores`, the curves and the confusion matrix, which `plot.evaluation` draws.

    Examples
    --------
    >>> from daskml_cocoa import LogisticRegression, evaluate
    >>> X, y = [[0.0], [1.0], [2.0], [3.0]], ["stays", "leaves", "stays", "stays"]
    >>> evaluate(LogisticRegression().fit(X, y), X, y, scoring=["accuracy", "roc_auc"])
    LogisticRegression on 4 rows, for the class 'stays'
    accuracy   0.75000
    roc_auc    0.66667
    """
    model, task, rows = _prepared(estimator, Rows.of(X, y, sample_weight, offset, qid), pos_label)
    responses = model.responses if task.n_classes <= _MOST_RANKED else model.responses - {"margin"}
    if scoring is None:
        names = scorer_names.defaults(task, responses)
        names = [name for name in names if task.n_classes <= _MOST_RANKED or "auc" not in name]
    else:
        several = isinstance(scoring, Iterable) and not isinstance(scoring, str | Mapping)
        names = list(scoring) if several else [cast(str, scoring)]
    if not names:
        raise ValueError("scoring is empty. Name a metric, or leave it out for the usual ones.")
    metrics = [_metric(name, model, task) for name in names]
    drawn = _for_curves(model, task, rows)
    reads = {metric.reads for metric in metrics} | (responses if drawn else set())
    n_rows, sums = summarise(
        model, task, rows, [*_summaries(metrics, task), *drawn.values()], reads
    )
    report = Report(
        model=str(model),
        n_rows=n_rows,
        scores={metric.name: _value(metric, sums, model, task) for metric in metrics},
        weighted=rows.weight is not None,
        by_exposure=rows.offset is not None and model.has_exposure,
    )
    return _with_curves(report, model, task, {name: sums[each] for name, each in drawn.items()})


def get_scorer(name: str, pos_label: Hashable = None) -> "Scorer":
    """A scorer for searches and `cross_validate`, which computes as `evaluate` does.

    With metadata routing, it takes the `sample_weight`, `offset`, `base_margin` and `qid` of a
    search without being asked to.

    Parameters
    ----------
    name : str
        One of the names that `evaluate` takes as `scoring`.
    pos_label : label, optional
        As for `evaluate`.

    Returns
    -------
    callable
        `scorer(estimator, X, y)` is the metric. Higher is better.

    Examples
    --------
    >>> from daskml_cocoa import Ridge, get_scorer
    >>> X, y = [[0.0], [1.0]], [0.0, 2.0]
    >>> round(get_scorer("neg_mean_absolute_error")(Ridge(alpha=0.5).fit(X, y), X, y), 6)
    -0.5
    """
    scorer_names.check_name(name)
    return Scorer(name, pos_label)


class Scorer(BaseEstimator):
    """What `get_scorer` returns. As a `BaseEstimator`, it has `set_score_request`."""

    __metadata_request__score: ClassVar = {
        "estimator": UNUSED,
        **dict.fromkeys(("sample_weight", "offset", "base_margin", QUERY_IDS), True),
    }

    def __init__(self, name: str, pos_label: Hashable = None) -> None:
        self.name = name
        self.pos_label = pos_label

    def score(
        self,
        estimator: BaseEstimator,
        X: Data,
        y: Data,
        sample_weight: Data | None = None,
        offset: Data | None = None,
        base_margin: Data | None = None,
        qid: Data | None = None,
    ) -> float:
        rows = Rows.of(X, y, sample_weight, base_margin if offset is None else offset, qid)
        model, task, rows = _prepared(estimator, rows, self.pos_label)
        metric = _metric(self.name, model, task)
        _, sums = summarise(model, task, rows, _summaries([metric], task), [metric.reads])
        return _value(metric, sums, model, task)

    __call__ = score

    def _accept_sample_weight(self) -> bool:
        """What a search asks each of several scorers, if metadata routing is off."""
        return True

    def __repr__(self, N_CHAR_MAX: int = 0) -> str:
        about = "" if self.pos_label is None else f", pos_label={self.pos_label!r}"
        return f"get_scorer({self.name!r}{about})"


def usual_score(estimator: BaseEstimator, rows: Rows) -> float:
    """Accuracy or R². As in scikit-learn, a label that the model never saw is just a wrong one."""
    model = Model.of(estimator)
    if is_classifier(estimator):
        task, metric = model.task(rows.n_targets, grouped=False), ACCURACY
    else:
        metric = scorer_names.find("r2", task := Task("regression"))
    _, sums = summarise(model, task, rows, [metric.summarise], [metric.reads], refuse_unseen=False)
    return metric.finish(sums[metric.summarise])


def _prepared(
    estimator: BaseEstimator, rows: Rows, pos_label: Hashable
) -> tuple[Model, Task, Rows]:
    model = Model.of(estimator)
    model.check_offset(rows.offset)
    if model.ranks and rows.qid is None:
        if not (is_frame(table := as_pandas(rows.X)) and QUERY_IDS in table.columns):
            raise ValueError('A ranker needs each row\'s query. Give qid, or a column "qid" in X.')
        rows = replace(rows, qid=table[QUERY_IDS])
    task = model.task(rows.n_targets, grouped=rows.qid is not None)
    return model, task.about(pos_label, model.classes if task.kind == "binary" else None), rows


def _metric(name: str, model: Model, task: Task) -> Metric:
    metric = scorer_names.find(name, task)
    if metric.reads not in model.responses:
        raise ValueError(
            f"The metric {name!r} needs {'scores' if metric.reads == 'margin' else 'probabilities'}"
            f", which {model} does not give. Choose another, such as 'accuracy'"
            f"{', or wrap the model in CalibratedClassifier' * ('margin' in model.responses)}."
        )
    return metric


def _summaries(metrics: Sequence[Metric], task: Task) -> list[Summarise]:
    """The classes' weights serve to explain a metric that turns out to have no value."""
    by_class = [ClassWeights(task.n_classes)] * (task.kind in ("binary", "multiclass"))
    return [*(metric.summarise for metric in metrics), *by_class]


def _value(metric: Metric, sums: Mapping[Summarise, Any], model: Model, task: Task) -> float:
    if not np.isnan(value := float(metric.finish(sums[metric.summarise]))):
        return value
    cause = "each target has only one class" if task.n_classes else "there is only one row"
    if (weights := sums.get(ClassWeights(task.n_classes))) is not None:
        cause = f"y has only one class, {model.classes[weights > 0].tolist()[0]!r}"
    raise ValueError(
        f"The metric {metric.name!r} is not defined, because {cause}. Give more rows, or choose "
        "another `scoring`."
    )


def _for_curves(model: Model, task: Task, rows: Rows) -> dict[str, Summarise]:
    if task.kind == "regression" and rows.n_targets == 1 and not task.alphas:
        return {"rates": curves.by_rate}
    found: dict[str, Summarise] = {}
    if task.kind in ("binary", "multiclass") and task.n_classes <= _MOST_CONFUSED:
        found["confusion"] = Confusion(task.n_classes)
    if 0 < task.n_classes <= _MOST_RANKED:
        if "margin" in model.responses:
            found["scores"] = Rankings("margin")
        if "prediction" in model.responses and task.kind == "multiclass":
            found["scores"] = found["probabilities"] = Rankings("prediction")  # as in roc_auc_ovr
        elif "prediction" in model.responses:
            found["probabilities"] = Rankings("prediction", COARSE)
    return found


def _with_curves(report: Report, model: Model, task: Task, sums: Mapping[str, Any]) -> Report:
    if "rates" in sums:
        return replace(report, **vars(curves.of_target(sums["rates"])))
    if not task.n_classes:
        return report
    classes = np.arange(task.n_classes) if task.kind == "multilabel" else model.classes
    report = replace(report, classes=classes, confusion_matrix=sums.get("confusion"))
    scores, chances = (
        [each.table() for each in sums.get(key, ())] for key in ("scores", "probabilities")
    )
    if task.kind != "binary":
        found = starmap(curves.of_class, zip_longest(scores, chances))
        return replace(report, by_class=dict(zip(classes.tolist(), found, strict=False)))
    if not task.positive:
        total = float(model.score_method == "predict_proba")
        scores, chances = [t.mirrored(total) for t in scores], [t.mirrored(1) for t in chances]
    own = curves.of_class(scores[0], chances[0] if chances else None) if scores else curves.Curves()
    return replace(report, pos_label=classes.tolist()[task.positive], **vars(own))
