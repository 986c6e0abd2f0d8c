"""Trees on a click log in Parquet files: python -m benchmarks.trees.clicks [peer] [scale]

lightgbm.dask listens on every interface, so this runs in a network namespace with only loopback.
"""

from functools import partial
from statistics import median

import dask.dataframe as dd
import lightgbm
import pandas as pd
from sklearn.metrics import log_loss

from benchmarks.harness import best_time, cluster, interleaved, run_sections
from benchmarks.pages import ratio, write_table
from benchmarks.runtime.network import isolate
from benchmarks.trees.speed import LIGHTGBM, timed
from benchmarks.workloads import click_log
from daskml_cocoa import GBDTClassifier

N_FILES, N_TREES, MEMORY = 10, 50, "6GB"


def ours(path, n_trees):
    table = dd.read_parquet(path)
    model = GBDTClassifier(n_estimators=n_trees, learning_rate=0.1)
    return model.fit(table.drop(columns="click"), table.click)


def lightgbm_dask(path, n_trees):
    """It needs known categories. The table is kept meanwhile, so that it is read only once."""
    table = dd.read_parquet(path).persist()
    table = table.categorize(
        [name for name in table.columns if name[1:].isdigit() and name[0] == "c"]
    )
    model = lightgbm.DaskLGBMClassifier(n_estimators=n_trees, **LIGHTGBM)
    return model.fit(table.drop(columns="click"), table.click).to_local()


def held_out_loss(model):
    X = pd.read_parquet(click_log(1, first=1000))
    y = X.pop("click")
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    return log_loss(y, model.predict_proba(X))


def peer(n_files=N_FILES, n_trees=N_TREES, repeats=3):
    """Whole fits, reading included."""
    fits, files = (ours, lightgbm_dask), sorted(map(str, click_log(N_FILES).glob("*.parquet")))
    with cluster(memory_limit=MEMORY):
        for fit in fits:
            fit(files[:2], 1)
        jobs = {fit: partial(fit, files[:n_files], n_trees) for fit in fits}
        times, models = interleaved(jobs, repeats)
    cells = [timed(median(times[fit]), held_out_loss(models[fit])) for fit in fits]
    row = [*cells, ratio(times[lightgbm_dask], times[ours])]
    write_table("trees-clicks", ["ours", "`lightgbm.dask`", "speed-up"], [row])


def scale(sizes=(N_FILES, 10 * N_FILES), n_trees=N_TREES):
    folders, rows = [click_log(n_files) for n_files in sizes], []
    with cluster(memory_limit=MEMORY):
        ours(folders[0], 1)
        for n_files, folder in zip(sizes, folders, strict=True):
            seconds, model = best_time(partial(ours, folder, n_trees), repeats=1)
            rows.append([n_files * 500_000, seconds, f"{held_out_loss(model):.4f}"])
    write_table("trees-clicks-scale", ["rows", "seconds", "test log-loss"], rows)


if __name__ == "__main__":
    isolate()
    run_sections(peer, scale)
