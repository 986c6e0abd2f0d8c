"""Linear fits on lazy data six times a worker's memory: python -m benchmarks.linear.out_of_core

As in `benchmarks.trees.out_of_core`, the data's bins alone would be 1.5 times that memory.
"""

import os
import tempfile
import warnings
from functools import partial

from benchmarks.harness import best_time, cluster, print_table
from benchmarks.trees.out_of_core import generate
from daskml_cocoa import Lasso, LinearSVC

LIMIT, FEATURES = 640_000_000, 500


def main():
    warnings.simplefilter("ignore")
    X, y = generate(3 * LIMIT // 2 // FEATURES, FEATURES)
    print(f"X is {X.nbytes / 1e9:.1f} GB, and the worker has {LIMIT / 1e9:.2f} GB.")
    with (
        tempfile.TemporaryDirectory() as folder,
        cluster(1, memory_limit=LIMIT, local_directory=folder) as client,
    ):
        pids = client.run(os.getpid)
        for model in (LinearSVC(solver="cocoa", max_iter=10), Lasso(alpha=0.001)):
            seconds, _ = best_time(partial(model.fit, X, y), 1)
            row = (model, model.n_blocks_, model.n_iter_, seconds, client.run(os.getpid) != pids)
            print_table(("model", "blocks", "rounds", "seconds", "restarted"), [row])


if __name__ == "__main__":
    main()
