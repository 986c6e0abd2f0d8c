"""The speed of prediction with trees: python -m benchmarks.trees.prediction [batch] [frame]

Everything runs on one thread, with trees of depth 6. daal4py predicts with XGBoost's trees.
"""

import re
import sys
from functools import partial
from types import ModuleType

import catboost
import numpy as np
import pandas as pd
import xgboost

from benchmarks.harness import interleaved, run_sections
from benchmarks.pages import ratio, write_table
from benchmarks.workloads import binary, load
from daskml_cocoa import GBDTClassifier

N_TRAIN, N_BATCH, N_FRAME, N_CALLS = 30_000, 400_000, 100, 100


def fitted(n_trees, X, y):
    """Our model and XGBoost's."""
    same = {"n_estimators": n_trees, "max_depth": 6, "learning_rate": 0.1, "n_jobs": 1}
    kinds = GBDTClassifier, xgboost.XGBClassifier
    return [kind(enable_categorical=True, **same).fit(X[:N_TRAIN], y[:N_TRAIN]) for kind in kinds]


def timed(functions):
    for function in functions.values():
        function()
    return interleaved(functions)[0]


def with_daal4py(model):
    # Its own estimators cannot be imported beside today's scikit-learn, and are not needed.
    sys.modules.setdefault("daal4py.sklearn", ModuleType("daal4py.sklearn"))
    import daal4py

    daal4py.daalinit(1)
    booster = model.get_booster().copy()
    config = re.sub(r'("base_score":")\[(.*?)\]', r"\1\2", booster.save_config())
    booster.save_config = lambda: config  # it reads one number, where XGBoost 3.1 writes a list
    return daal4py.mb.convert_model(booster)


def batch():
    X, y, _, _ = load("events")
    X, rows = X[:N_BATCH].copy(), []
    for n_trees in (100, 500):
        ours, theirs = fitted(n_trees, X, y)
        symmetric = catboost.CatBoostClassifier(
            n_trees, 0.1, 6, verbose=0, thread_count=1, allow_writing_files=False
        ).fit(X[:N_TRAIN], y[:N_TRAIN])
        times = timed(
            {
                "ours": partial(ours.predict_proba, X),
                "XGBoost": partial(theirs.predict_proba, X),
                "daal4py": partial(with_daal4py(theirs).predict_proba, X),
                "CatBoost": partial(symmetric.predict_proba, X, thread_count=1),
                # It reads columns, so this spares it a copy.
                "CatBoost, by columns": partial(
                    symmetric.predict_proba, np.asfortranarray(X), thread_count=1
                ),
            }
        )
        own = times.pop("ours")
        rows.append([n_trees, np.median(own), *(ratio(each, own) for each in times.values())])
    write_table("trees-batch", ["trees", "our seconds", *times], rows)


def tables():
    X, y, X_test, _ = load("events")
    names = [f"x{column}" for column in range(X.shape[1])]
    yield "events", pd.DataFrame(X[:N_TRAIN], columns=names), y, pd.DataFrame(X_test, columns=names)
    X, y, X_test, _ = load("flights")
    yield "flights", X, binary("flights", y), X_test


def frame():
    rows = []
    for name, X, y, X_test in tables():
        model, peer = fitted(500, X, y)
        frames = [X_test[i * N_FRAME :][:N_FRAME] for i in range(N_CALLS)]
        methods = model.predict_proba, peer.get_booster().inplace_predict
        ours, theirs = timed({each: partial(_each, each, frames) for each in methods}).values()
        rows.append([name, 1000 * np.median(ours) / N_CALLS, ratio(theirs, ours)])
    write_table("trees-frame", ["data", "our milliseconds", "XGBoost"], rows)


def _each(predict, frames):
    return [predict(each) for each in frames]


if __name__ == "__main__":
    run_sections(batch, frame)
