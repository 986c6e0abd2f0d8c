"""GBDTRanker, against XGBoost and against the definitions."""

from functools import cache
from itertools import permutations

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn.base import clone
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GroupKFold, cross_val_score

from daskml_cocoa import GBDTRanker, load_model
from daskml_cocoa.trees.boosting import ranking
from tests.thresholds import small_blocks_for_trees, trees_split_by_columns
from tests.trees.helpers import assert_same_forest, labels, table

X, value = table(missing=0)
y = np.maximum(labels(value, 8) - 3, 0)
sizes = np.array([1, 2, 3, 4, *[10, 25, 45] * 11, 610])
qid = np.repeat(np.arange(len(sizes)), sizes)
OPTIONS = {"n_estimators": 4, "max_depth": 3, "learning_rate": 0.3, "min_child_weight": 0.5}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"objective": "rank:pairwise"},
        {"lambdarank_num_pair_per_sample": 40, "ndcg_exp_gain": False},
        {"lambdarank_normalization": False, "lambdarank_score_normalization": False},
    ],
)
@pytest.mark.parametrize("weight", [None, np.linspace(1, 3, len(sizes))], ids=["plain", "weighted"])
def test_scores_and_metrics_equal_xgboosts(options, weight):
    names = ["map@5", "ndcg", "ndcg@3-", "ndcg@10"]
    # XGBoost leaves the weight off the score of a query that has no relevant row.
    relevant = (y > 1) | ((weight is not None) & (np.diff(qid, prepend=-1) > 0))
    untied = np.random.default_rng(0).permutation(len(y)) / len(y)  # XGBoost does not average ties
    ours, theirs = (
        kind(eval_metric=names, n_jobs=1, **OPTIONS, **options).fit(
            X,
            y,
            qid=qid,
            sample_weight=weight,
            eval_set=[(X, relevant)],
            eval_group=[sizes],
            base_margin_eval_set=[untied],
            sample_weight_eval_set=[weight],
            verbose=False,
        )
        for kind in (GBDTRanker, xgboost.XGBRanker)
    )
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-4)
    np.testing.assert_allclose(ours.get_booster().inplace_predict(X), ours.predict(X), atol=1e-6)
    for name in names:
        found, expected = (m.evals_result()["validation_0"][name] for m in (ours, theirs))
        np.testing.assert_allclose(found, expected, atol=1e-6)


@given(st.integers(0, 2**32), st.integers(1, 6), st.sampled_from(["ndcg", "map", "pre"]))
def test_tied_rows_count_as_the_mean_over_their_orders(seed, top, name):
    rng = np.random.default_rng(seed)
    relevance, score = rng.integers(3, size=(2, rng.integers(2, 6))).astype(float)
    relevance[0] += 1
    orders = [list(order) for order in permutations(range(len(score)))]
    shown = np.array([relevance[o] for o in orders if (np.diff(score[o]) <= 0).all()])[:, :top]
    hits = shown > 0
    precisions = hits * hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)
    expected = {
        "ndcg": ndcg_score([2**relevance - 1], [score], k=top),
        "map": precisions.sum(axis=1).mean() / min(np.count_nonzero(relevance), top),
        "pre": hits.mean(),
    }
    model, rows = constant_ranker().set_params(eval_metric=f"{name}@{top}"), X[: len(score)]
    found = model.score(rows, relevance, group=[len(score)], base_margin=score)
    assert found == pytest.approx(expected[name])


@cache
def constant_ranker():
    return GBDTRanker(n_estimators=1, learning_rate=0).fit(X, y, qid=qid)


def test_rows_sorted_by_relevance_do_not_flatter_the_first_tree():
    order = np.lexsort((-y, qid))
    rows = order[qid % 2 == 0]
    held = {"eval_set": [(X[rows], y[rows])], "eval_qid": [qid[rows]]}
    model = GBDTRanker(max_depth=1, early_stopping_rounds=10, n_estimators=30)
    assert model.fit(X, y, qid=qid, **held).best_iteration_ > 10


@given(st.integers(0, 2**32), st.integers(1, 12), st.sampled_from([0.0, 1.0, 400.0]))
def test_gradients_are_lambdamarts(seed, top, spread):
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 20)
    relevance, score = rng.integers(4, size=n).astype(float), spread * rng.integers(4, size=n)
    out, loss = np.empty((n, 2)), ranking.LambdaRankObjective(1, top, True, True, False, False)
    next(loss.derivatives(ranking.with_queries(relevance, np.zeros(n), 7), score[None], out))

    rank, gain = np.argsort(-score, kind="stable").argsort(), 2**relevance - 1
    discount = 1 / np.log2(rank + 2)
    ideal = (np.sort(gain)[::-1] / np.log2(np.arange(n) + 2))[:top].sum() or 1
    swap = np.maximum(gain[:, None] - gain, 0) * abs(discount[:, None] - discount) / ideal
    swap *= np.minimum(rank[:, None], rank) < top
    wrong = special.expit(score - score[:, None])
    grad, hess = swap * wrong, 2 * swap * wrong * (1 - wrong)
    expected = np.column_stack([grad.sum(0) - grad.sum(1), hess.sum(0) + hess.sum(1)])
    if spread > 100:  # far below the best score, pairs are taken to be tied
        assert np.isfinite(out).all()
    else:
        np.testing.assert_allclose(out, expected, atol=1e-10)


def test_chunks_may_cut_a_query_anywhere(backend, monkeypatch):
    model = GBDTRanker(validation_fraction=0.3, subsample=0.8, **OPTIONS)
    expected = clone(model).fit(X, y, qid=qid)
    small_blocks_for_trees(monkeypatch)
    names = dd.from_pandas(pd.Series(qid * 7 % 101).astype(str), 7)
    lazy = da.from_array(X, ((5, 0, 300, 695, 200, 300), -1))
    assert_same_forest(model.fit(lazy, da.from_array(y, 333), qid=names), expected)
    found, wanted = (m.evals_result()["validation_0"]["ndcg@32"] for m in (model, expected))
    np.testing.assert_allclose(found, wanted)
    assert model.score(lazy, y, qid=names) == pytest.approx(expected.score(X, y, group=sizes))
    with trees_split_by_columns():
        assert_same_forest(model.fit(sparse.csr_array(X), y, qid=2**62 + qid), expected)


def test_a_column_of_query_ids_serves_scikit_learns_tools(tmp_path):
    df = pd.DataFrame(X).add_prefix("x").assign(qid=qid)
    model = GBDTRanker(eval_metric="ndcg@5", **OPTIONS).fit(dd.from_pandas(df, 4), y)
    theirs = xgboost.XGBRanker(n_jobs=1, **OPTIONS).fit(df, y)
    model.save_model(tmp_path / "ranker")
    loaded = load_model(tmp_path / "ranker")
    np.testing.assert_allclose(loaded.predict(df), theirs.predict(df), atol=1e-4)
    features = df.drop(columns="qid")
    for rows in (df, pl.from_pandas(df)):
        assert loaded.score(rows, y) == pytest.approx(model.score(features, y, qid=qid))
        np.testing.assert_array_equal(loaded.predict(rows), model.predict(features))
    assert model.predict_contributions(df).shape == (len(y), X.shape[1] + 1)
    assert cross_val_score(model, df, y, groups=qid, cv=GroupKFold(2)).min() > 0.5


def test_early_stopping_maximises_and_a_function_gets_each_query():
    def mine(y_true, y_score):
        return ndcg_score([y_true], [y_score], k=10)

    model = GBDTRanker(eval_metric=[mine, "ndcg@10"], early_stopping_rounds=3, learning_rate=1)
    rows = qid % 2 == 0
    held = {"eval_set": [(X[rows], y[rows])], "eval_qid": [qid[rows]]}
    found = model.fit(X[~rows], y[~rows], qid=qid[~rows], **held).evals_result()["validation_0"]
    assert model.best_score == max(found["ndcg@10"])
    assert model.n_iter_ == model.best_iteration + 4
    each = [mine(y[qid == q], model.predict(X[qid == q])) for q in np.unique(qid[rows])[1:]]
    assert found["mine"][model.best_iteration] == pytest.approx(np.mean([1, *each]))


def test_precision_is_the_share_of_relevant_rows_at_the_top():
    model = GBDTRanker(eval_metric="pre@3", **OPTIONS).fit(X, y, qid=qid)
    untied = np.random.default_rng(0).random(len(y))
    score = model.predict(X, base_margin=untied)
    order = pd.DataFrame({"q": qid, "s": -score, "hit": y > 0}).sort_values(["q", "s"])
    expected = order.groupby("q").head(3).groupby("q").hit.mean().mean()
    assert model.score(X, y, qid=qid, base_margin=untied) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "fit", "message"),
    [
        ({}, {"qid": None}, "exactly one of qid, group"),
        ({}, {"group": sizes}, "exactly one of qid, group"),
        ({}, {"qid": da.from_array(qid % 5, 100)}, "not grouped: the query 0 comes back at row 20"),
        ({}, {"qid": qid[1:]}, "1500 rows and qid has 1499"),
        ({}, {"qid": None, "group": sizes[1:]}, "sizes in group add up to 1499"),
        ({}, {"qid": None, "group": [1501, -1]}, "whole numbers"),
        ({}, {"sample_weight": [1, 2]}, "sample_weight has 2"),
        ({}, {"eval_set": [(X, y)]}, "exactly one of eval_qid"),
        ({}, {"y": y * 10}, "NDCG needs y from 0 to 31"),
        ({}, {"eval_set": [(X, -y)], "eval_qid": [qid]}, "NDCG needs y from 0"),
        ({"eval_metric": "auc"}, {}, "unknown for this model"),
        ({"eval_metric": "ndcg@0"}, {}, "whole number from 1"),
        ({"objective": "rank:map"}, {}, 'Use "rank:ndcg"'),
        ({"lambdarank_pair_method": "mean"}, {}, "not supported"),
    ],
)
def test_refusals_name_their_cause(options, fit, message):
    with pytest.raises(ValueError, match=message):
        GBDTRanker(**options).fit(**{"X": X, "y": y, "qid": qid} | fit)
