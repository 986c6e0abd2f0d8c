"""Scoring and calibrating a fitted model, against scikit-learn.

python -m benchmarks.tables.evaluation [scores] [memory] [calibration]
"""

from contextlib import contextmanager
from functools import partial

import dask
import dask.array as da
import numpy as np
from distributed import wait
from sklearn import metrics
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator

from benchmarks.harness import cluster, interleaved, peak_memory, run_sections
from benchmarks.pages import ratio, write_table
from benchmarks.workloads import binary, load
from daskml_cocoa import (
    CalibratedClassifier,
    GBDTClassifier,
    LinearSVC,
    LogisticRegression,
    evaluate,
)

N_ROWS, CHUNK = 20_000_000, 1_000_000
OF_PROBABILITIES = {
    "roc_auc": metrics.roc_auc_score,
    "average_precision": metrics.average_precision_score,
    "neg_log_loss": lambda y, p: -metrics.log_loss(y, p),
    "neg_brier_score": lambda y, p: -metrics.brier_score_loss(y, p),
}
OF_LABELS = {"accuracy": metrics.accuracy_score, "f1": metrics.f1_score}


def lazy_rows(n_rows, seed=0):
    X = da.random.default_rng(seed).standard_normal(
        (n_rows, 11), dtype=np.float32, chunks=(CHUNK, -1)
    )
    return X[:, :10], X[:, 0] - X[:, 1] * X[:, 2] + X[:, 10] > 1


@contextmanager
def persisted(n_rows):
    with cluster():
        wait(rows := dask.persist(*lazy_rows(n_rows)))
        yield rows


def fitted(model):
    return model.fit(*dask.compute(*lazy_rows(50_000, seed=1)))


def ours(model, X, y):
    return evaluate(model, X, y, scoring=[*OF_PROBABILITIES, *OF_LABELS]).scores


def theirs(model, X, y):
    """It predicts only once, and fetches only the column that it needs."""
    p, y = dask.compute(model.predict_proba(X)[:, 1], y)
    found = {name: function(y, p) for name, function in OF_PROBABILITIES.items()}
    return found | {name: function(y, p > 0.5) for name, function in OF_LABELS.items()}


def scores():
    models = {
        "logistic regression": fitted(LogisticRegression()),
        "100 trees of depth 6": fitted(GBDTClassifier(n_estimators=100, max_depth=6)),
    }
    rows = []
    with persisted(N_ROWS) as (X, y):
        for name, model in models.items():
            ours(model, X[: 2 * CHUNK], y[: 2 * CHUNK])
            times, found = interleaved({f: partial(f, model, X, y) for f in (ours, theirs)})
            error = max(abs(value - found[theirs][key]) for key, value in found[ours].items())
            seconds = [np.median(each) for each in times.values()]
            rows.append([name, *seconds, ratio(times[theirs], times[ours]), error])
    header = ["model", "`evaluate`", "scikit-learn", "speed-up", "largest difference"]
    write_table("evaluate", header, rows)


def memory():
    model, rows = fitted(LogisticRegression()), []
    for n_rows in (N_ROWS // 10, N_ROWS):
        with persisted(n_rows) as (X, y):
            ours(model, X[:CHUNK], y[:CHUNK])
            rows.append(
                [n_rows, *(peak_memory(partial(f, model, X, y)) / 1e6 for f in (ours, theirs))]
            )
    write_table("evaluate-memory", ["rows", "`evaluate`, MB", "scikit-learn, MB"], rows)


def calibration_problems():
    """A model of the first 50,000 rows, the other rows to calibrate on, and the test rows."""
    for name, data, model in [
        ("events, `LinearSVC`", "events", LinearSVC()),
        ("events, 100 trees", "events", GBDTClassifier(n_estimators=100, max_depth=6)),
        ("flights, 100 trees", "flights", GBDTClassifier(n_estimators=100, max_depth=6)),
    ]:
        X, y, X_test, y_test = load(data)
        if data == "flights":
            y, y_test = binary(data, y), binary(data, y_test)
        yield name, model.fit(X[:50_000], y[:50_000]), (X[50_000:], y[50_000:]), (X_test, y_test)


def calibrators(model, method, n_rows):
    """With one fold, scikit-learn predicts once, and does not copy the rows five times."""
    fold = [(np.arange(2), np.arange(n_rows))]
    return {
        "ours": CalibratedClassifier(model, method),
        "theirs": CalibratedClassifierCV(FrozenEstimator(model), method=method, cv=fold),
    }


def calibration():
    rows = []
    for name, model, (X, y), (X_test, y_test) in calibration_problems():
        for method in ("sigmoid", "isotonic"):
            both = calibrators(model, method, len(y))
            both["ours"].fit(X, y)
            runs = {key: partial(each.fit, X, y) for key, each in both.items()}
            times, _ = interleaved({"prediction": partial(model.decision_function, X), **runs})
            own, other = (metrics.log_loss(y_test, f.predict_proba(X_test)) for f in both.values())
            seconds = [np.median(each) for each in times.values()]
            speed_up = ratio(times["theirs"], times["ours"])
            rows.append([name, method, *seconds, speed_up, f"{own:.5f}", f"{other:.5f}"])
    header = [
        "problem",
        "method",
        "predicting alone",
        "ours",
        "scikit-learn",
        "speed-up",
        "our log-loss",
        "its log-loss",
    ]
    write_table("calibration", header, rows)


if __name__ == "__main__":
    run_sections(scores, memory, calibration)
