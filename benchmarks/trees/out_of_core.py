"""Boosted trees on data far larger than memory: python -m benchmarks.trees.out_of_core"""

import os
import tempfile
from functools import partial

import dask
import dask.array as da
import numpy as np

from benchmarks.harness import best_time, cluster
from benchmarks.pages import write_table
from daskml_cocoa import GBDTClassifier

CHUNK_BYTES = 32 << 20
dask.config.set({"distributed.worker.memory.spill-compression": False})  # noise does not shrink


def generate(n_rows, n_features):
    """Lazy uniform float32 features, whose bins cannot be compressed, and noisy labels."""
    rng, height = da.random.default_rng(0), CHUNK_BYTES // (4 * n_features)
    X = rng.random((n_rows, n_features), chunks=(height, -1), dtype=np.float32)
    return X, X.map_blocks(_label, drop_axis=1, dtype=bool)


def _label(X):
    return np.sin(6 * X[:, 0] * X[:, 1]) + X[:, 2] + X[:, 3:13].sum(axis=1) / 2 > 3.3 + X[:, -1]


def main(limit=1_100_000_000, n_features=500, n_trees=3):
    """The bins of X, at one byte a value, are 1.5 times the two workers' memory limits."""
    X, y = generate(3 * limit // n_features, n_features)
    margins, rows = [], []
    for external in (True, False):
        with (
            tempfile.TemporaryDirectory() as folder,
            cluster(memory_limit=limit if external else "11GB", local_directory=folder) as client,
        ):
            pids = client.run(os.getpid)
            folders = [f"{folder}/a", f"{folder}/b"] if external else None
            model = GBDTClassifier(n_estimators=n_trees, external_memory=folders)
            seconds, _ = best_time(partial(model.fit, X, y), repeats=1)
            margins.append(model.decision_function(X[:1000]).compute())
            same = np.array_equal(margins[0], margins[-1])
            rows.append([external, seconds, client.run(os.getpid) != pids, same])
        header = "`external_memory`", "seconds", "a worker restarted", "same model"
        write_table("trees-out-of-core", header, rows)


if __name__ == "__main__":
    main()
