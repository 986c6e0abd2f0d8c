"""SHAP values, ranking and Tweedie fits against XGBoost.

python -m benchmarks.trees.objectives [contributions] [ranking] [tweedie]
"""

from functools import partial

import numpy as np
import xgboost
import xgboost.dask
from sklearn.metrics import mean_tweedie_deviance, ndcg_score

from benchmarks.harness import CORES, cluster, interleaved, persist, run_sections
from benchmarks.pages import ratio, write_table
from benchmarks.trees.speed import timed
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
    model.predict_contributions(rows[:100])  # which loads the kernels
    times, values = interleaved(
        {
            "ours": partial(model.predict_contributions, rows),
            "theirs": partial(booster.predict, matrix, pred_contribs=True),
        }
    )
    row = [f"flights, {n_rows:,} rows", *map(np.median, times.values())]
    row += ratio(times["theirs"], times["ours"]), abs(values["ours"] - values["theirs"]).max()
    write_table("shap", ["data", "seconds", "XGBoost", "speed-up", "largest difference"], [row])


def signal():
    """The features of events, and a standardised non-linear function of them."""
    X = load("events")[0][: N_ROWS + N_TEST]
    rng = np.random.default_rng(1)
    columns = (X[:, rng.choice(X.shape[1], 3, replace=False)].T for _ in range(12))
    score = sum(rng.standard_normal() * np.tanh(a * b + np.sin(2 * c)) for a, b, c in columns)
    return X, (score - score.mean()) / score.std(), rng


def compare(objective, ours, theirs, data, quality):
    """Whole fits, from rows that are already on two workers."""
    with cluster() as client:
        small, whole = ([persist(client, a[:n]) for a in data] for n in (N_ROWS // 10, N_ROWS))
        for fit in (ours, theirs):
            fit(*small, **TREES | {"n_estimators": 1})
        times, models = interleaved({fit: partial(fit, *whole, **TREES) for fit in (ours, theirs)})
        methods = {ours: models[ours].predict, theirs: models[theirs].get_booster().inplace_predict}
        cells = [
            timed(np.median(times[fit]), quality(data[1][N_ROWS:], predict(data[0][N_ROWS:])))
            for fit, predict in methods.items()
        ]
    row = f"`{objective}`", *cells, ratio(times[theirs], times[ours])
    write_table("objectives", ("objective", "ours", "`xgboost.dask`", "speed-up"), [row], True)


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
    compare("rank:ndcg", ours, theirs, data, ndcg)


def tweedie():
    X, score, rng = signal()
    claims = rng.gamma(2.0 * rng.poisson(0.2 * np.exp(0.7 * score)), 1.0)

    def ours(X, y, **options):
        return GBDTRegressor(objective="reg:tweedie", **options).fit(X, y)

    def theirs(X, y, **options):
        model = xgboost.dask.DaskXGBRegressor(objective="reg:tweedie", coll_cfg=loopback())
        return model.set_params(**options).fit(X, y, verbose=False)

    compare("reg:tweedie", ours, theirs, (X, claims), partial(mean_tweedie_deviance, power=1.5))


if __name__ == "__main__":
    run_sections(contributions, ranking, tweedie)
