"""Linear fits on lazy data six times the workers' memory: python -m benchmarks.linear_out_of_core

It is the data of `trees_external`, whose bins alone are 1.5 times that memory.
"""

import os
import sys
import tempfile
import warnings

from benchmarks.harness import best_time, cluster, print_table
from benchmarks.trees_external import generate
from daskml_cocoa import Lasso, LinearSVC

LIMIT, FEATURES = 800_000_000, 500


def main():
    warnings.simplefilter("ignore")
    X, y = generate(3 * LIMIT // FEATURES, FEATURES)
    rows = []
    with (
        tempfile.TemporaryDirectory() as folder,
        cluster(memory_limit=LIMIT, local_directory=folder) as client,
    ):
        pids = client.run(os.getpid)
        for model in (Lasso(alpha=0.001), LinearSVC(solver="cocoa", max_iter=10)):
            seconds, _ = best_time(lambda model=model: model.fit(X, y), 1)
            restarted = client.run(os.getpid) != pids
            rows.append((model, model.n_blocks_, model.n_iter_, seconds, restarted))
            print(*rows[-1], file=sys.stderr)
    print(f"\nX is {X.nbytes / 1e9:.1f} GB, and the workers have {2 * LIMIT / 1e9:.1f} GB.")
    print_table(("model", "blocks", "rounds", "seconds", "a worker restarted"), rows)


if __name__ == "__main__":
    main()
