"""Boosted trees on data far larger than memory: python -m benchmarks.trees_external"""

import os
import tempfile

import dask.array as da
import numpy as np

from benchmarks.harness import best_time, cluster, print_table
from daskml_cocoa import GBDTClassifier

CHUNK_BYTES = 32 << 20


def generate(n_rows, n_features):
    """Lazy uniform float32 features, whose bins cannot be compressed, and noisy labels."""
    rng, height = da.random.default_rng(0), CHUNK_BYTES // (4 * n_features)
    X = rng.random((n_rows, n_features), chunks=(height, -1), dtype=np.float32)
    return X, X.map_blocks(_label, drop_axis=1, dtype=bool)


def _label(X):
    return np.sin(6 * X[:, 0] * X[:, 1]) + X[:, 2] + X[:, 3:13].sum(axis=1) / 2 > 3.3 + X[:, -1]


def main(limit=800_000_000, n_features=500, n_trees=3):
    """The bins of X, at one byte a value, are 1.5 times the two workers' memory limits."""
    X, y = generate(3 * limit // n_features, n_features)
    with (
        tempfile.TemporaryDirectory() as folder,
        cluster(memory_limit=limit, local_directory=folder) as client,
    ):
        pids = client.run(os.getpid)
        model = GBDTClassifier(n_estimators=n_trees, external_memory=[f"{folder}/a", f"{folder}/b"])
        seconds, _ = best_time(lambda: model.fit(X, y), repeats=1)
        row = [X.nbytes // 10**6, seconds, client.run(os.getpid) != pids]
    print_table(["X, MB", "seconds", "any worker restarted"], [row])


if __name__ == "__main__":
    main()
