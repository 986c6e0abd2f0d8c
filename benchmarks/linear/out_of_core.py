"""Linear fits on six times a worker's memory: python -m benchmarks.linear.out_of_core

The machine could cache the worker's files, so they are dropped from its cache before each round.
It needs Linux.
"""

import os
import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path

import dask.array as da
import numpy as np
import psutil
from sklearn.callback import FitCallback

from benchmarks.harness import best_time, cluster, solver_of
from benchmarks.pages import ratio, write_table
from benchmarks.trees.out_of_core import generate
from daskml_cocoa import ElasticNet, LinearSVC, LogisticRegression
from daskml_cocoa.solvers import CoCoA

LIMIT, X_BYTES, FEATURES, ROUNDS = 800_000_000, 3_840_000_000, 500, 5


def _files(dask_worker):
    """The nameless files that a worker has open in its folder."""
    found = {}
    for link in Path("/proc/self/fd").iterdir():
        with suppress(FileNotFoundError):
            if os.readlink(link).startswith(dask_worker.local_directory):
                found.setdefault(link.stat().st_ino, link)
    return found.values()


def evict(dask_worker):
    for path in _files(dask_worker):
        with open(path, "rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_once(dask_worker):
    buffer = bytearray(8 << 20)
    for path in _files(dask_worker):
        with open(path, "rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


class ColdRounds(FitCallback):
    """A callback that times each round but the first, and then one plain read of the files."""

    def __init__(self, client):
        self.client, self.seconds, self.began = client, [], None

    def on_fit_task_end(self, estimator, context):
        if len(self.seconds) == ROUNDS - 1:
            return True
        if self.began:
            self.seconds.append(time.perf_counter() - self.began)
        self.client.run(evict)
        if len(self.seconds) == ROUNDS - 1:
            self.reading, _ = best_time(lambda: self.client.run(read_once), 1)
            return True
        self.began = time.perf_counter()
        return False


def measure(model, X, y, limit):
    """Seconds for a round and for a read, and the bytes written for each byte of X."""
    with (
        tempfile.TemporaryDirectory() as folder,
        cluster(1, memory_limit=limit, local_directory=folder) as client,
    ):
        worker = psutil.Process(*client.run(os.getpid).values())
        model.set_callbacks(rounds := ColdRounds(client)).fit(X, y)
        written = worker.io_counters().write_bytes  # which fails if the worker was restarted
    return float(np.median(rounds.seconds)), rounds.reading, written / X.nbytes


def main():
    warnings.simplefilter("ignore")
    tall = generate(X_BYTES // (4 * FEATURES), FEATURES)
    shape = 8000, X_BYTES // (4 * 8000)
    wide = da.random.default_rng(0).random(shape, chunks=(-1, 1000), dtype=np.float32)
    fits = {
        "SVM, by rows": (LinearSVC(solver=CoCoA("dual", tall[0].numblocks[0])), *tall),
        "logistic, by rows": (LogisticRegression(solver="quasi_newton"), *tall),
        "ridge, by columns": (
            ElasticNet(l1_ratio=0, solver=CoCoA("primal", wide.numblocks[1])),
            wide,
            wide[:, :10].sum(axis=1),
        ),
    }
    rows = []
    for name, (model, X, y) in fits.items():
        turns = []
        for _ in range(3):
            in_memory, _, _ = measure(model.set_params(tol=1e-12), X, y, "16GB")
            streamed, reading, written = measure(model, X, y, LIMIT)
            turns.append((streamed, reading, in_memory))
        streamed, *bounds = np.transpose(turns)
        overlap = ratio(streamed, np.maximum(*bounds))
        rows.append((name, solver_of(model), *np.median(turns, axis=0), overlap, written))
    seconds = "a round from disk", "one read", "a round in memory"
    header = "model", "solver", *seconds, "ratio", "bytes written per byte of `X`"
    write_table("linear-out-of-core", header, rows)


if __name__ == "__main__":
    main()
