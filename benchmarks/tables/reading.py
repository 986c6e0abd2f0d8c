"""What reading Parquet files costs a fit, on the click log and two workers.

python -m benchmarks.tables.reading [clicks] [choosing]
"""

from functools import partial

import dask.dataframe as dd
import numpy as np
from distributed import wait
from sklearn.pipeline import make_pipeline

from benchmarks.harness import cluster, interleaved, run_sections
from benchmarks.pages import ratio, write_table
from benchmarks.workloads import click_log
from daskml_cocoa import GBDTClassifier, LogisticRegression, Ridge, TableEncoder

N_FILES = 10
NUMBERS, MIXED = ["n1", "n2"], ["n1", "c3"]
MODELS = {
    "`Ridge`": (Ridge, NUMBERS),
    "`LogisticRegression`": (LogisticRegression, NUMBERS),
    "`GBDTClassifier`, 3 trees": (partial(GBDTClassifier, n_estimators=3), MIXED),
    "the pipeline": (lambda: make_pipeline(TableEncoder(), LogisticRegression()), MIXED),
}


def fit(model, table, columns=None):
    return model().fit(table[columns] if columns else table.drop(columns="click"), table.click)


def clicks(n_files=N_FILES):
    table, (pipeline, _) = dd.read_parquet(click_log(n_files)), MODELS["the pipeline"]
    jobs = {
        "reading the files": lambda: len(wait(table.persist()).done),
        "fitting the encoder": lambda: TableEncoder().fit(table.drop(columns="click")),
        "fitting the whole pipeline": partial(fit, pipeline, table),
    }
    with cluster():
        fit(pipeline, table.partitions[:2])  # which loads the kernels on both workers
        times, _ = interleaved(jobs)
    read = times["reading the files"]
    rows = [[name, np.median(each), ratio(each, read)] for name, each in times.items()]
    write_table("click-log", ["work", "seconds", "in reads of the files"], rows)


def ways_to_choose(folder, model, columns, filtered):
    """A fit that chooses from the whole table, and one that tells the reader."""

    def chosen():
        table = dd.read_parquet(folder)
        return fit(model, table[table.n5 > 10] if filtered else table, columns)

    def named():
        filters = [("n5", ">", 10)] if filtered else None
        table = dd.read_parquet(folder, columns=[*columns, "click"], filters=filters)
        return fit(model, table, columns)

    return {"chosen": chosen, "named": named}


def choosing(n_files=N_FILES):
    folder, rows = click_log(n_files), []
    with cluster():
        for name, (model, columns) in MODELS.items():
            for filtered in (False, True):
                ways = ways_to_choose(folder, model, columns, filtered)
                if not filtered:
                    ways["named"]()  # which loads the kernels
                times, _ = interleaved(ways)
                seconds = map(np.median, times.values())
                rows.append([name, filtered, *seconds, ratio(*times.values())])
    header = ["model", "filter", "chosen, seconds", "named, seconds", "chosen over named"]
    write_table("choosing", header, rows)


if __name__ == "__main__":
    run_sections(clicks, choosing)
