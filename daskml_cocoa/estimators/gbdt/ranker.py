"""Gradient-boosted trees that rank the rows of each query."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import ClassVar, Self, TypeGuard

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from daskml_cocoa._lazy import deferred
from daskml_cocoa._sklearn import StrOptions
from daskml_cocoa._typing import Array, Data, Frame
from daskml_cocoa.data import Dataset
from daskml_cocoa.data.blocks import QUERY_IDS
from daskml_cocoa.data.containers import as_pandas
from daskml_cocoa.data.convert import is_frame
from daskml_cocoa.metrics.metric import Metric
from daskml_cocoa.metrics.queries import check_relevance, ranking_metric
from daskml_cocoa.trees.boosting.metric_functions import Function, query_function_metric
from daskml_cocoa.trees.boosting.ranking import LambdaRankObjective
from daskml_cocoa.trees.boosting.validation import final_score
from daskml_cocoa.trees.losses import Objective

from . import inputs
from .base import BoostedTrees
from .files import Model
from .fitted import Finish, Task, by_row
from .inputs import FIT_PARAMETERS, Examples
from .parameters import (
    SHARED_ATTRIBUTES,
    SHARED_PARAMETERS,
    count_from,
    parameter_constraints,
    with_shared,
)

dask = deferred("dask")


@with_shared
class GBDTRanker(BoostedTrees):
    __doc__ = f"""Gradient-boosted trees that order each query's rows, with XGBoost's parameters.

    Parameters
    ----------
    objective : {{"rank:ndcg", "rank:pairwise"}}, default="rank:ndcg"
        LambdaMART, which weighs a pair of rows by its effect on NDCG, or the plain pairwise loss.
    lambdarank_num_pair_per_sample : int, default=32
        Train on the pairs that have a row among this many at the top of their query.
    lambdarank_normalization : bool, default=True
        Shrink the gradients of queries that have many pairs.
    lambdarank_score_normalization : bool, default=True
        Divide a pair's gradient by the gap between its scores.
    ndcg_exp_gain : bool, default=True
        Whether NDCG's gain is `2 ** y - 1`, for grades up to 31, or `y` itself.
    lambdarank_pair_method, lambdarank_unbiased, scale_pos_weight : optional
        Only "topk", False and 1 are supported.
    {SHARED_PARAMETERS}

    Attributes
    ----------
    {SHARED_ATTRIBUTES}

    Examples
    --------
    >>> from daskml_cocoa import GBDTRanker
    >>> X, y, qid = [[1.0], [3.0], [2.0]] * 20, [0, 2, 1] * 20, [n // 3 for n in range(60)]
    >>> GBDTRanker().fit(X, y, qid=qid).predict(X[:3]).argsort()
    array([0, 2, 1])
    """

    _parameter_constraints: ClassVar = parameter_constraints(
        objective=[StrOptions({"rank:ndcg", "rank:pairwise"})],
        lambdarank_num_pair_per_sample=[count_from(1)],
        lambdarank_normalization=["boolean"],
        lambdarank_score_normalization=["boolean"],
        ndcg_exp_gain=["boolean"],
    ) | dict.fromkeys(
        ("lambdarank_pair_method", "lambdarank_unbiased", "scale_pos_weight"), "no_validation"
    )

    def __init__(
        self,
        *,
        objective: str = "rank:ndcg",
        lambdarank_num_pair_per_sample: int = 32,
        lambdarank_normalization: bool = True,
        lambdarank_score_normalization: bool = True,
        ndcg_exp_gain: bool = True,
        lambdarank_pair_method: str = "topk",
        lambdarank_unbiased: bool = False,
        scale_pos_weight: float | None = None,
        **shared: object,
    ) -> None:
        self._store_with_shared(locals(), shared)

    def fit(
        self,
        X: Data,
        y: Data,
        *,
        qid: Data | None = None,
        group: Data | None = None,
        sample_weight: Data | None = None,
        base_margin: Data | None = None,
        eval_set: Sequence[tuple[Data, Data]] | None = None,
        eval_qid: Sequence[Data] | None = None,
        eval_group: Sequence[Data] | None = None,
        sample_weight_eval_set: Sequence[Data] | None = None,
        base_margin_eval_set: Sequence[Data] | None = None,
        verbose: bool | int | None = None,
        xgb_model: Model | None = None,
        feature_weights: Data | None = None,
    ) -> Self:
        training = _with_queries(Examples(X, y, sample_weight, base_margin), qid, group)
        sets = inputs.eval_sets(eval_set, sample_weight_eval_set, base_margin_eval_set)
        ids = inputs.one_each(eval_qid, "eval_qid", len(sets))
        sizes = inputs.one_each(eval_group, "eval_group", len(sets))
        sets = [_with_queries(*each, "eval_") for each in zip(sets, ids, sizes, strict=True)]
        self._boost(training, sets, verbose, xgb_model, feature_weights)
        return self

    fit.__doc__ = f"""Grow the trees, on the current Dask client or else on local threads.

        Parameters
        ----------
        X : array, sparse matrix or DataFrame, in memory or Dask
            A query's rows must be adjacent, but chunks may cut it anywhere. A column named "qid"
            is taken as `qid`, and is not a feature.
        y : array or Series, in memory or Dask
            Each row's relevance.
        qid : array or Series, in memory or Dask, optional
            Each row's query, as a number or a string.
        group : array of int, optional
            In place of `qid`, the sizes of the queries in their order.
        sample_weight : array or Series, optional
            One weight for each query, in memory, or one for each row.
        eval_qid, eval_group : list, optional
            One entry for each of `eval_set`.
        {FIT_PARAMETERS}

        Returns
        -------
        self
        """

    def score(
        self,
        X: Data,
        y: Data,
        sample_weight: Data | None = None,
        *,
        qid: Data | None = None,
        group: Data | None = None,
        base_margin: Data | None = None,
    ) -> float:
        """The last `eval_metric`, by default NDCG. The queries are given as in `fit`."""
        check_is_fitted(self)
        examples = _with_queries(Examples(X, y, sample_weight, base_margin), qid, group)
        options = self._options()
        metric = self._metrics(options, self._link())[-1]
        with self._judged(examples, "regression") as (data, trees):
            return final_score(data, trees, self._link(), metric, self._threads())

    def _features(self, X: Data) -> Data:
        X = as_pandas(X)
        return X.drop(columns=QUERY_IDS) if _has_queries(X) else X

    def _finish(self) -> Finish:
        return by_row

    def _task(self, y: Data) -> Task:
        return "regression"

    def _choose_loss(self, options: SimpleNamespace, data: Dataset) -> tuple[str, Objective]:
        loss = LambdaRankObjective(
            top=int(options.lambdarank_num_pair_per_sample),
            by_ndcg=options.objective == "rank:ndcg",
            exponential_gain=bool(options.ndcg_exp_gain),
            by_gap=bool(options.lambdarank_score_normalization),
            per_query=bool(options.lambdarank_normalization),
        )
        if loss.by_ndcg:
            check_relevance(data.target_range, loss.exponential_gain)
        return options.objective, loss

    def _metric(
        self, options: SimpleNamespace, loss: Objective, given: str | Function | None
    ) -> Metric:
        if callable(given):
            return query_function_metric(given, loss)
        name = given or f"ndcg@{options.lambdarank_num_pair_per_sample}"
        return ranking_metric(name, bool(options.ndcg_exp_gain))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _has_queries(X: Data) -> TypeGuard[Frame]:
    return is_frame(X) and QUERY_IDS in X.columns


def _with_queries(examples: Examples, qid: Data, group: Data, prefix: str = "") -> Examples:
    X, ways = as_pandas(examples.X), f'{prefix}qid, {prefix}group or a column "qid" in X'
    n_given = (qid is not None) + (group is not None) + _has_queries(X)
    if n_given != 1:
        raise ValueError(f"A ranker needs each row's query. Give exactly one of {ways}.")
    if _has_queries(X):
        X, qid = X.drop(columns=QUERY_IDS), X[QUERY_IDS]
    elif group is not None:
        qid = _ids_from_sizes(group, examples.y, f"{prefix}group")
    return examples._replace(X=X, qid=qid)


def _ids_from_sizes(group: Data, y: Data, name: str) -> Array:
    sizes = np.asarray(group)
    if not (sizes.ndim == 1 and sizes.dtype.kind in "iuf" and (sizes == abs(sizes.round())).all()):
        raise ValueError(f"{name} must list the queries' sizes, which are whole numbers.")
    if y is not None and not dask.is_dask_collection(y) and sizes.sum() != len(y):
        raise ValueError(f"The sizes in {name} add up to {sizes.sum()}, but y has {len(y)} rows.")
    return np.repeat(np.arange(len(sizes)), sizes.astype(np.intp))
