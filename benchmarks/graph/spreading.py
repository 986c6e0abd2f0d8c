"""LabelSpreading against scikit-learn's, in memory: python -m benchmarks.graph.spreading"""

from functools import partial

import numpy as np
from sklearn import semi_supervised

from benchmarks.harness import CORES, interleaved, run_sections
from benchmarks.pages import ratio, write_table
from benchmarks.workloads import load
from daskml_cocoa import LabelSpreading

LABELLED = 0.05
#: The workload, and how many of its first rows and columns to take.
SHAPES = [
    ("events", 200_000, 3),
    ("events", 40_000, 8),
    ("events", 30_000, 28),
    ("fashion", 8000, 784),
]


def compare(scale=1.0):
    rows = []
    for name, n_rows, n_columns in SHAPES:
        X, y = (each[: int(scale * n_rows)] for each in load(name)[:2])
        X = np.ascontiguousarray(X[:, :n_columns])
        y = np.where(np.random.default_rng(0).random(len(y)) < LABELLED, y.astype(int), -1)
        models = {
            "ours": LabelSpreading(),
            "peer": semi_supervised.LabelSpreading("knn", n_jobs=CORES),
        }
        models["ours"].fit(X[:2000], y[:2000])  # which loads the kernels
        times, _ = interleaved({key: partial(each.fit, X, y) for key, each in models.items()})
        reached = models["peer"].label_distributions_.any(axis=1)
        same = np.equal(*(each.transduction_[reached] for each in models.values())).mean()
        seconds = map(np.median, times.values())
        speed_up = ratio(times["peer"], times["ours"])
        rows.append([f"{name}, {len(X):,} x {n_columns}", *seconds, speed_up, f"{same:.2%}"])
    write_table("spreading", ["data", "seconds", "scikit-learn", "speed-up", "same labels"], rows)


if __name__ == "__main__":
    run_sections(compare)
