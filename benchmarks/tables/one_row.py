"""The time to predict one row in a running process.

python -m benchmarks.tables.one_row [trees] [linear] [pipeline]
"""

import argparse
import tempfile
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import linear_model

import daskml_cocoa
from benchmarks.harness import best_time
from benchmarks.pages import ratio, write_table
from benchmarks.tables import pipeline
from benchmarks.workloads import binary, load

N_TRAIN, N_ROWS = 30_000, 200
TREES = {"n_estimators": 100, "max_depth": 6, "learning_rate": 0.1}


def compare(work, peer, ours, theirs, rows):
    """Median microseconds over different rows. Short turns share any noise between the two."""

    def turn(predict):
        return np.median([best_time(partial(predict, row), 1)[0] for row in rows])

    mine, others = 1e6 * np.transpose([(turn(ours), turn(theirs)) for _ in range(3)])
    return work, peer, np.median(mine), np.median(others), ratio(others, mine)


def loaded(model):
    with tempfile.TemporaryDirectory() as folder:
        daskml_cocoa.save_model(model, f"{folder}/model.cocoa")
        return daskml_cocoa.load_model(f"{folder}/model.cocoa")


def events():
    X, y, X_test, _ = load("events")
    return X[:N_TRAIN].copy(), y[:N_TRAIN], np.split(X_test[:N_ROWS], N_ROWS)


def trees():
    X, y, rows = events()
    ours = loaded(daskml_cocoa.GBDTClassifier(**TREES).fit(X, y)).predict_proba
    booster = (
        lightgbm.LGBMClassifier(**TREES, num_leaves=64, verbose=-1, n_jobs=1).fit(X, y).booster_
    )
    theirs = partial(booster.predict, num_threads=1)
    yield compare("100 trees, a NumPy row", "LightGBM's `Booster.predict`", ours, theirs, rows)

    X, y, X_test, _ = load("flights")
    X, y, rows = (
        X[:N_TRAIN],
        binary("flights", y[:N_TRAIN]),
        [X_test[i : i + 1] for i in range(N_ROWS)],
    )
    ours = loaded(daskml_cocoa.GBDTClassifier(**TREES).fit(X, y)).predict_proba
    peer = xgboost.XGBClassifier(**TREES, enable_categorical=True, n_jobs=1).fit(X, y)
    theirs = peer.get_booster().inplace_predict
    yield compare(
        "100 trees, a row with categories", "XGBoost's `inplace_predict`", ours, theirs, rows
    )


def linear():
    X, y, rows = events()
    named = partial(pd.DataFrame, columns=[f"x{column}" for column in range(X.shape[1])])
    for form, label in ((np.asarray, "NumPy"), (named, "DataFrame")):
        for name, method in (("LogisticRegression", "predict_proba"), ("Ridge", "predict")):
            ours, theirs = (
                getattr(getattr(package, name)().fit(form(X), y), method)
                for package in (daskml_cocoa, linear_model)
            )
            yield compare(
                f"{name}, a {label} row", "scikit-learn", ours, theirs, [*map(form, rows)]
            )


def raw_row():
    train, test = pipeline.flights()
    records = test.drop(columns="late")[:N_ROWS].to_dict("records")
    ours = loaded(pipeline.fit(pipeline.ours(), train[:N_TRAIN])).predict_proba
    theirs = pipeline.fit(pipeline.theirs(), train[:N_TRAIN]).predict_proba
    rows = [pd.DataFrame([record]) for record in records]
    yield compare("the flights pipeline, a raw row", "scikit-learn", ours, theirs, rows)


if __name__ == "__main__":
    groups = {"trees": trees, "linear": linear, "pipeline": raw_row}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {list(groups)}; all by default")
    names = parser.parse_args().groups
    header = ["work", "peer", "ours, µs", "the peer's, µs", "speed-up"]
    rows = [row for name in names or groups for row in groups[name]()]
    write_table("one-row", header, rows, update=bool(names))
