"""What more workers would gain: python -m benchmarks.runtime.critical_path [trees] [logistic]

Two cores cannot time eight workers, but they can count. With a core for each process, a fit takes
about the CPU seconds of the busiest worker plus those of the client and the scheduler.
"""

import sys
import time
import warnings

import dask.array as da
import numpy as np
from distributed import wait

from benchmarks import harness
from daskml_cocoa import GBDTClassifier, LogisticRegression

CHUNKS = 16


def _events(chunk, block_id):
    score = np.tanh(chunk[:, :8] * chunk[:, 8:16] + np.sin(2 * chunk[:, 16:24])).sum(axis=1)
    return score + np.random.default_rng(block_id).logistic(size=len(chunk)) > 0


def _linear(chunk, block_id):
    score = chunk @ np.random.default_rng(0).normal(0, 0.1, chunk.shape[1]).astype(np.float32)
    return score + np.random.default_rng(block_id).logistic(size=len(chunk)) > 0


PROBLEMS = {
    "trees": ((4_000_000, 28), _events, GBDTClassifier),
    "logistic": ((1_200_000, 1000), _linear, LogisticRegression),
}


def generate(shape, label):
    chunks = -(-shape[0] // CHUNKS), shape[1]
    X = da.random.default_rng(0).standard_normal(shape, chunks=chunks, dtype=np.float32).persist()
    y = X.map_blocks(label, drop_axis=1, dtype=bool).persist()
    wait([X, y])
    return X, y


def cpu_seconds(client, fit):
    """Of the busiest worker, and of the client and the scheduler, which share this process."""
    before, began = client.run(time.process_time), time.process_time()
    fit()
    here = time.process_time() - began
    return max(now - before[name] for name, now in client.run(time.process_time).items()), here


def critical_path(n_workers, data, model, repeats=2):
    """The least of several fits, the first of which also loads the kernels."""
    with harness.cluster(n_workers, memory_limit="16GB") as client:
        X, y = data()
        return min((cpu_seconds(client, lambda: model.fit(X, y)) for _ in range(repeats)), key=sum)


def main(names):
    warnings.simplefilter("ignore")
    rows = []
    for name in names or PROBLEMS:
        shape, label, kind = PROBLEMS[name]
        one, eight = (critical_path(n, lambda: generate(shape, label), kind()) for n in (1, 8))  # noqa: B023
        rows.append((name, *one, *eight, sum(one) / sum(eight)))
    seconds = [f"{count}: {who}" for count in ("one", "eight") for who in ("worker", "client")]
    harness.print_table(("CPU seconds", *seconds, "ratio"), rows)


if __name__ == "__main__":
    main(sys.argv[1:])
