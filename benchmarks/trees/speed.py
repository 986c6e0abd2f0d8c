"""Boosted trees against XGBoost and LightGBM: python -m benchmarks.trees.speed [section ...]

lightgbm.dask listens on every interface, so this runs in a network namespace with only loopback.
"""

import selectors
import sys
import tempfile
import threading
import time
from collections import Counter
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
    best_time,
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


def ours(n_trees, X, y, **options):
    return GBDTClassifier(n_estimators=n_trees, learning_rate=0.1, **options).fit(X, y)


def xgboost_dask(n_trees, X, y):
    loopback = xgboost.collective.Config(tracker_host_ip="127.0.0.1")
    model = xgboost.dask.DaskXGBClassifier(n_estimators=n_trees, coll_cfg=loopback, **XGBOOST)
    local = xgboost.XGBClassifier(**XGBOOST)
    local.load_model(model.fit(X, y, verbose=False).get_booster().save_raw())
    return local


def lightgbm_dask(n_trees, X, y):
    return lightgbm.DaskLGBMClassifier(n_estimators=n_trees, **LIGHTGBM).fit(X, y).to_local()


def xgboost_threads(n_trees, X, y):
    return xgboost.XGBClassifier(n_estimators=n_trees, n_jobs=CORES, **XGBOOST).fit(X, y)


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


def prediction():
    """Both predict with 100 trees of their own, for a NumPy array, on two threads."""
    X, y, _, _ = two_classes("events")
    seconds = []
    for fit in (ours, xgboost_threads):
        model = fit(100, X[:200_000], y[:200_000])
        seconds.append(best_time(partial(model.predict_proba, X))[0])
    write_table(
        "trees-prediction",
        ["seconds", "XGBoost", "speed-up"],
        [[*seconds, seconds[1] / seconds[0]]],
    )


def sparsity(n_rows=4000):
    """The first rows of glosses, with every column, as CSR and as a dense float32 array."""
    X, y, _, _ = two_classes("glosses")
    X, y = X[:n_rows].astype(np.float32), y[:n_rows]
    seconds, predictions = [], []
    with cluster() as client:
        for given in (X, X.toarray()):
            ours(1, persist(client, given[:, :5000], axis=1), y)
            placed = persist(client, given, axis=1)
            elapsed, model = best_time(partial(ours, 30, placed, y), repeats=1)
            seconds.append(elapsed)
            predictions.append(model.decision_function(X))
    row = [*seconds, seconds[1] / seconds[0], np.array_equal(*predictions)]
    write_table("trees-sparse", ["seconds, sparse", "dense", "ratio", "same predictions"], [row])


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


def paging():
    """Events with its bins in memory and in files, which the operating system may cache."""
    X, y, X_test, _ = two_classes("events")
    seconds, margins = [], []
    with cluster() as client, tempfile.TemporaryDirectory() as folder:
        warm_up(client, [ours], X, y)
        data = on_workers(client, X, y)
        for folders in (None, [f"{folder}/a", f"{folder}/b"]):
            elapsed, model = best_time(partial(ours, 30, *data, external_memory=folders), repeats=1)
            seconds.append(elapsed)
            margins.append(model.decision_function(X_test))
    row = [*seconds, seconds[1] / seconds[0], np.array_equal(*margins)]
    write_table(
        "trees-paging", ["seconds, in memory", "external", "ratio", "same predictions"], [row]
    )


KERNELS = {
    **dict.fromkeys(["_select", "_accumulate_dense", "clear", "_complete"], "histograms"),
    **dict.fromkeys(["_mark_dense", "_split", "_label"], "routing"),
    **dict.fromkeys(["search_numeric", "search_categorical"], "splits"),
    **dict.fromkeys(["_write", "_add"], "messages"),
}


def _install_clocks(dask_worker):
    """Wrap a worker's kernels and messages in timers."""
    from daskml_cocoa import _program
    from daskml_cocoa.runtime.collectives import team
    from daskml_cocoa.trees.boosting import rounds
    from daskml_cocoa.trees.growing import exact
    from daskml_cocoa.trees.layouts import by_columns, by_rows
    from daskml_cocoa.trees.storage import rows

    clocks = dask_worker.extensions["clocks"] = Counter()
    event_loop = threading.current_thread()

    def clocked(owner, attribute, label):
        function = getattr(owner, attribute)

        def timed(*args, **kwargs):
            began = time.perf_counter()
            try:
                return function(*args, **kwargs)
            finally:
                if threading.current_thread() is not event_loop:
                    clocks[label] += time.perf_counter() - began

        setattr(owner, attribute, timed)

    def run(program, repeat=False):
        """A program's calls one at a time, which workers of a team never repeat."""
        for i, call in enumerate(program._calls):
            began = time.perf_counter()
            outcome = _program._run(program._frames[i : i + 1], False)
            clocks[KERNELS.get(call.func.__name__, "other")] += time.perf_counter() - began
            if outcome:
                return True
        return False

    _program.Program.run = run
    for label, owner, attributes in [
        ("splits", exact, ["scan"]),
        ("gradients", rows.TrainingRows, ["differentiate", "quantise", "pack"]),
        ("gradients", rows.TrainingRows, ["sum_by_node", "add_tree"]),
        ("waiting", selectors.PollSelector, ["select"]),
        ("messages", team.Team, ["swap"]),
        ("all", rounds, ["_plant", "_add"]),
        ("all", by_rows.RowLayout, ["grow"]),
        ("all", by_columns.ColumnLayout, ["grow"]),
    ]:
        for attribute in attributes:
            clocked(owner, attribute, label)


def _read_clocks(dask_worker):
    clocks = dask_worker.extensions["clocks"]
    read = Counter(clocks)
    clocks.clear()
    return read


def breakdown():
    """Milliseconds a tree on the average worker. Waiting covers delivery and the slower worker."""
    parts = ["histograms", "routing", "splits", "gradients", "messages", "waiting"]
    rows = []
    with cluster() as client:
        client.run(_install_clocks)
        for name in N_TREES:
            X, y, _, _ = two_classes(name)
            warm_up(client, [ours], X, y)
            data, n_trees = on_workers(client, X, y), 20
            client.run(_read_clocks)
            seconds, _ = best_time(partial(ours, n_trees, *data), repeats=1)
            clocks = sum(client.run(_read_clocks).values(), Counter())
            clocks["messages"] -= clocks["waiting"]
            each = [1000 * clocks[part] / CORES / n_trees for part in (*parts, "all")]
            rest = each[-1] - sum(each[:-1])
            rows.append([name, *each[:-1], rest, each[-1], seconds - clocks["all"] / CORES])
    write_table(
        "trees-breakdown", ["data", *parts, "other", "all", "seconds outside the trees"], rows
    )


if __name__ == "__main__":
    isolate()
    fits = {name: partial(training, name) for name in N_TREES}
    run_sections(prediction, sparsity, memory, paging, breakdown, **fits)
