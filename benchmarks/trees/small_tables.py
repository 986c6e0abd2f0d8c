"""Accuracy with no tuning, on real tables: python -m benchmarks.trees.small_tables [section ...]

The sections are accuracy and rate. Every fit has one thread, and is timed by its CPU. Each core
takes a table at a time, and fits it with every library.
"""

import time
from functools import partial
from multiprocessing import get_context
from typing import NamedTuple

import catboost
import lightgbm
import numpy as np
import xgboost
from sklearn.metrics import log_loss, mean_squared_error

import daskml_cocoa
from benchmarks.harness import CORES, run_sections
from benchmarks.pages import write_table

from .real_tables import KEPT_ASIDE, LARGE, OPEN, folds, load

SEEDS = 0, 1, 2


def with_xgboost(X, n_classes):
    kind = xgboost.XGBClassifier if n_classes else xgboost.XGBRegressor
    return kind(enable_categorical=True, n_jobs=1), X


def with_lightgbm(X, n_classes):
    kind = lightgbm.LGBMClassifier if n_classes else lightgbm.LGBMRegressor
    return kind(verbose=-1, n_jobs=1), X


def with_catboost(X, n_classes):
    names = list(X.select_dtypes("category"))
    kind = catboost.CatBoostClassifier if n_classes else catboost.CatBoostRegressor
    model = kind(cat_features=names, verbose=0, thread_count=1, allow_writing_files=False)
    return model, X.assign(**{name: X[name].cat.codes for name in names})


def ours(prefix, seed, X, n_classes):
    kind = getattr(daskml_cocoa, prefix + ("Classifier" if n_classes else "Regressor"))
    return kind(n_jobs=1, random_state=seed), X


PEERS = {
    "CatBoost": (catboost, with_catboost),
    "LightGBM": (lightgbm, with_lightgbm),
    "XGBoost": (xgboost, with_xgboost),
}


def measure(make, table):
    """The mean over folds of the log-loss or mean squared error, and of a fit's CPU seconds."""
    X, y, n_classes = load(table)
    found = []
    for train, test in folds(len(y)):
        model, rows = make(X, n_classes)
        began = time.process_time()
        model.fit(rows.iloc[train], y[train])
        seconds = time.process_time() - began
        if n_classes:
            loss = log_loss(y[test], model.predict_proba(rows.iloc[test]), labels=range(n_classes))
        else:
            loss = mean_squared_error(y[test], model.predict(rows.iloc[test]))
        found.append((loss, seconds))
    return np.mean(found, axis=0).tolist()


class Result(NamedTuple):
    losses: dict[str, np.ndarray]  # ours for each seed, over each peer's
    seconds: float
    catboost_seconds: float


def compare(table):
    losses, seconds = np.transpose([measure(partial(ours, "AutoGBDT", s), table) for s in SEEDS])
    print(f"{table.name}: {seconds.mean():.2f} s for a fit", flush=True)
    peers = {name: measure(make, table) for name, (_, make) in PEERS.items()}
    ratios = {name: losses / loss for name, (loss, _) in peers.items()}
    return Result(ratios, seconds.mean(), peers["CatBoost"][1])


def accuracy():
    tables = sorted(OPEN + KEPT_ASIDE, key=lambda table: -table.most_rows)
    with get_context("spawn").Pool(CORES, warm_up) as pool:
        results = dict(zip(tables, pool.map(compare, tables, chunksize=1), strict=True))
    found = {table: results[table] for table in OPEN + KEPT_ASIDE}
    rows = []
    for table, (losses, *_) in found.items():
        X, _, n_classes = load(table)
        name = table.name + " (kept aside)" * (table in KEPT_ASIDE)
        means = (f"{each.mean():.3f}" for each in losses.values())
        shape = "{:,} × {}".format(*X.shape)
        rows.append([name, shape, n_classes or "", *means])
    write_table("auto-tables", ["table", "shape", "classes", *PEERS], rows)

    parts = {"all": OPEN + KEPT_ASIDE, "tuned on": OPEN, "kept aside": KEPT_ASIDE}
    rows, costs = [], []
    for part, tables in parts.items():
        for peer in PEERS:
            ratios = np.array([found[table].losses[peer].mean() for table in tables])
            wins, worst = f"{(ratios < 1).sum()} of {len(tables)}", tables[ratios.argmax()].name
            median = f"{np.median(ratios):.3f}"
            release = f"{peer} {PEERS[peer][0].__version__}"
            rows.append([part, release, wins, median, f"{ratios.max():.3f} ({worst})"])
        spreads = [_spread(found[table].losses) for table in tables]
        own, theirs = np.transpose([found[table][1:] for table in tables])
        times = np.median(own / theirs), (own / theirs).max(), own.sum() / theirs.sum()
        costs.append([part, f"{np.median(spreads):.1%}", f"{max(spreads):.1%}", *times])
    write_table("auto-summary", ["tables", "peer", "we win on", "median", "worst"], rows)
    header = ["tables", "median spread", "greatest spread", "median time", "greatest time"]
    write_table("auto-costs", [*header, "total time"], costs)


def _spread(losses):
    return np.ptp(losses["CatBoost"]) / losses["CatBoost"].mean()


def warm_up():
    """Load the compiled kernels, for each kind of target."""
    for name in ("Sacramento", "OJ", "fgl"):
        X, y, n_classes = load(next(table for table in OPEN if table.name == name))
        ours("AutoGBDT", 0, X, n_classes)[0].fit(X[:200], y[:200])


def rate():
    """The plain estimators' defaults, on the tables that are large enough to raise the rate."""
    rows = []
    for table in OPEN + KEPT_ASIDE:
        if table.most_rows == LARGE:
            loss = measure(partial(ours, "GBDT", 0), table)[0]
            rows.append([table.name, f"{loss / measure(with_xgboost, table)[0]:.3f}"])
    write_table("default-rate", ["table", "our loss over XGBoost's"], rows)


if __name__ == "__main__":
    run_sections(accuracy, rate)
