"""SHAP values, ranking and Tweedie fits against XGBoost.

python -m benchmarks.trees.objectives [contributions] [ranking] [tweedie]
"""

from functools import partial

import numpy as np
import xgboost
import xgboost.dask
from sklearn.metrics import mean_tweedie_deviance, ndcg_score

from benchmarks.harness import CORES, best_time, cluster, persist, run_sections
from benchmarks.pages import write_table
from benchmarks.workloads import binary, load
from daskml_cocoa import GBDTClassifier, GBDTRanker, GBDTRegressor

N_ROWS, N_TEST, QUERY_SIZE = 1_000_000, 100_000, 100
TREES = {"n_estimators": 100, "max_depth": 6, "learning_rate": 0.1}


def contributions(n_rows=10_000):
    """Both explain the same 100 trees, for a DataFrame in memory, on two threads."""
    X, y, X_test, _ = load("flights")
    model, rows = GBDTClassifier(**TREES).fit(X, binary("flights", y)), X_test[:n_rows]
    booster = model.get_booster()
    booster.set_param({"nthread": CORES})
    matrix = xgboost.DMatrix(rows, enable_categorical=True)
    ours, found = best_time(partial(model.predict_contributions, rows))
    theirs, expected = best_time(partial(booster.predict, matrix, pred_contribs=True), repeats=1)
    row = [f"flights, {n_rows:,} rows", ours, theirs, theirs / ours, abs(found - expected).max()]
    write_table("shap", ["data", "seconds", "XGBoost", "speed-up", "largest difference"], [row])


def signal():
    """The features of events, and a standardised non-linear function of them."""
    X = load("events")[0][: N_ROWS + N_TEST]
    rng = np.random.default_rng(1)
    columns = (X[:, rng.choice(X.shape[1], 3, replace=False)].T for _ in range(12))
    score = sum(rng.standard_normal() * np.tanh(a * b + np.sin(2 * c)) for a, b, c in columns)
    return X, (score - score.mean()) / score.std(), rng


def compare(fits, data, measure, quality):
    """Whole fits, from rows that are already on two workers."""
    rows = []
    with cluster() as client:
        small, whole = ([persist(client, a[:n]) for a in data] for n in (N_ROWS // 10, N_ROWS))
        for label, fit in fits.items():
            fit(*small, **TREES | {"n_estimators": 1})
            seconds, model = best_time(partial(fit, *whole, **TREES), repeats=1)
            predict = model.predict if label == "ours" else model.get_booster().inplace_predict
            found = quality(data[1][N_ROWS:], predict(data[0][N_ROWS:]))
            rows.append([label, seconds, seconds / rows[0][1] if rows else "", f"{found:.4f}"])
    return ["library", "seconds", "our speed-up", measure], rows


def loopback():
    return xgboost.collective.Config(tracker_host_ip="127.0.0.1")


def ranking():
    X, score, rng = signal()
    grades = np.digitize(score + rng.standard_normal(len(X)), [0, 1, 2, 3])

    def ours(X, y, qid, **options):
        return GBDTRanker(**options).fit(X, y, qid=qid)

    def theirs(X, y, qid, **options):
        # Its faster setting, which skips a shuffle. No query is cut here, so it loses nothing.
        model = xgboost.dask.DaskXGBRanker(allow_group_split=True, coll_cfg=loopback(), **options)
        return model.fit(X, y, qid=qid, verbose=False)

    def ndcg(y, scores):
        return ndcg_score(2 ** y.reshape(-1, QUERY_SIZE) - 1, scores.reshape(-1, QUERY_SIZE), k=10)

    data = X, grades, np.arange(len(X)) // QUERY_SIZE
    fits = {"ours": ours, "`xgboost.dask`": theirs}
    write_table("ranking", *compare(fits, data, "test NDCG@10", ndcg))


def tweedie():
    X, score, rng = signal()
    claims = rng.gamma(2.0 * rng.poisson(0.2 * np.exp(0.7 * score)), 1.0)

    def ours(X, y, **options):
        return GBDTRegressor(objective="reg:tweedie", **options).fit(X, y)

    def theirs(X, y, **options):
        model = xgboost.dask.DaskXGBRegressor(objective="reg:tweedie", coll_cfg=loopback())
        return model.set_params(**options).fit(X, y, verbose=False)

    fits, deviance = (
        {"ours": ours, "`xgboost.dask`": theirs},
        partial(mean_tweedie_deviance, power=1.5),
    )
    write_table("tweedie", *compare(fits, (X, claims), "test deviance", deviance))


if __name__ == "__main__":
    run_sections(contributions, ranking, tweedie)
