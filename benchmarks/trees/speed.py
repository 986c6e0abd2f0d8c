"""Boosted trees against XGBoost and LightGBM: python -m benchmarks.trees.speed [section ...]

lightgbm.dask listens on every interface, so this runs in a network namespace with only loopback.
"""

import sys
from functools import partial

import dask.dataframe as dd
import lightgbm
import numpy as np
import xgboost
import xgboost.dask
from distributed import wait
from scipy import sparse
from sklearn.metrics import log_loss

from benchmarks.harness import (
    CORES,
    cluster,
    interleaved,
    peak_memory,
    persist,
    run_sections,
)
from benchmarks.pages import cell, ratio, write_table
from benchmarks.runtime.network import isolate
from benchmarks.workloads import binary, load
from daskml_cocoa import GBDTClassifier

N_TREES = {"events": 100, "flights": 100, "fashion": 30, "glosses": 30}
XGBOOST = {"max_depth": 6, "learning_rate": 0.1, "max_bin": 256, "enable_categorical": True}
# The same trees in LightGBM's words. Its other limits are left at their faster defaults.
LIGHTGBM = {"max_depth": 6, "num_leaves": 64, "learning_rate": 0.1, "max_bin": 255, "verbose": -1}


def two_classes(name):
    X, y, X_test, y_test = load(name)
    if name != "events":
        y, y_test = binary(name, y), binary(name, y_test)
    return sparse.csr_matrix(X) if sparse.issparse(X) else X, y, X_test, y_test


def on_workers(client, X, y):
    if not hasattr(X, "columns"):
        return persist(client, X), persist(client, y)
    whole = dd.from_pandas(X.reset_index(drop=True).assign(y=y), CORES)
    parts = client.persist([whole.drop(columns="y"), whole.y])
    wait(parts)
    client.rebalance(parts)
    return parts


def ours(n_trees, X, y):
    return GBDTClassifier(n_estimators=n_trees, learning_rate=0.1).fit(X, y)


def xgboost_dask(n_trees, X, y):
    loopback = xgboost.collective.Config(tracker_host_ip="127.0.0.1")
    model = xgboost.dask.DaskXGBClassifier(n_estimators=n_trees, coll_cfg=loopback, **XGBOOST)
    local = xgboost.XGBClassifier(**XGBOOST)
    local.load_model(model.fit(X, y, verbose=False).get_booster().save_raw())
    return local


def lightgbm_dask(n_trees, X, y):
    return lightgbm.DaskLGBMClassifier(n_estimators=n_trees, **LIGHTGBM).fit(X, y).to_local()


def warm_up(client, fits, X, y):
    """Import, compile and connect, on enough rows to take the paths that the timed fit takes."""
    rows = 100_000 if X.shape[1] < 100 else 40_000
    for fit in fits:
        fit(1, *on_workers(client, X[:rows], y[:rows]))


def timed(seconds, loss):
    return f"{cell(seconds)} ({loss:.4f})"


def training(name):
    """Whole fits, sketching and binning included, from data already on the workers."""
    X, y, X_test, y_test = two_classes(name)
    fits = ours, lightgbm_dask, xgboost_dask
    with cluster() as client:
        warm_up(client, fits, X, y)
        data = on_workers(client, X, y)
        jobs = {fit: partial(fit, N_TREES[name], *data) for fit in fits}
        times, models = interleaved(jobs, repeats=1)
        peer = min(fits[1:], key=lambda fit: times[fit][0])
        more, _ = interleaved({fit: jobs[fit] for fit in (ours, peer)}, repeats=2)
    times |= {fit: np.append(times[fit], more[fit]) for fit in more}
    cells = [
        timed(np.median(times[fit]), log_loss(y_test, models[fit].predict_proba(X_test)))
        for fit in fits
    ]
    row = name, N_TREES[name], *cells, ratio(times[peer], times[ours])
    header = "data", "trees", "ours", "`lightgbm.dask`", "`xgboost.dask`", "speed-up"
    first = name == next(iter(N_TREES)) and not sys.argv[1:]
    write_table("trees", header, [row], update=not first)


def memory():
    X, y, _, _ = two_classes("events")
    extra = []
    for fit in (ours, lightgbm_dask):
        with cluster() as client:
            warm_up(client, [fit], X, y)
            extra.append(peak_memory(partial(fit, 10, *on_workers(client, X, y)), client) >> 20)
    write_table(
        "trees-memory",
        ["`X`, MB", "our peak on top of `X`", "`lightgbm.dask`'s"],
        [[X.nbytes >> 20, *extra]],
    )


if __name__ == "__main__":
    isolate()
    fits = {name: partial(training, name) for name in N_TREES}
    run_sections(memory, **fits)
