"""What more workers would gain: python -m benchmarks.runtime.critical_path [trees] [logistic]

Two cores cannot time eight workers, but they can count. With a core for each process, a fit takes
about the CPU seconds of the busiest worker plus those of the client and the scheduler.

Dask's processes also use CPU time when idle, for heartbeats and monitors. Sharing two cores makes a
fit last longer, and so adds idle time that a real cluster would not have. The second ratio measures
that idle rate, and charges it only for as long as the critical path lasts.
"""

import sys
import time
import warnings
from functools import partial

import dask.array as da
import numpy as np
from distributed import wait
from sklearn.base import clone

from benchmarks import harness
from daskml_cocoa import GBDTClassifier, LogisticRegression

CHUNKS = 16
IDLE_SECONDS = 5


def _events(chunk, block_id):
    score = np.tanh(chunk[:, :8] * chunk[:, 8:16] + np.sin(2 * chunk[:, 16:24])).sum(axis=1)
    return score + np.random.default_rng(block_id).logistic(size=len(chunk)) > 0


def _linear(chunk, block_id):
    score = chunk @ np.random.default_rng(0).normal(0, 0.1, chunk.shape[1]).astype(np.float32)
    return score + np.random.default_rng(block_id).logistic(size=len(chunk)) > 0


def generate(shape, label):
    chunks = -(-shape[0] // CHUNKS), shape[1]
    X = da.random.default_rng(0).standard_normal(shape, chunks=chunks, dtype=np.float32).persist()
    y = X.map_blocks(label, drop_axis=1, dtype=bool).persist()
    wait([X, y])
    return X, y


PROBLEMS = {
    "trees": (partial(generate, (4_000_000, 28), _events), GBDTClassifier()),
    "logistic": (partial(generate, (1_200_000, 1000), _linear), LogisticRegression()),
}


def seconds(client, work):
    """CPU time of the busiest worker and of this process, with the scheduler in it; wall time."""
    before, began, began_wall = client.run(time.process_time), time.process_time(), time.time()
    work()
    here, wall = time.process_time() - began, time.time() - began_wall
    worker = max(now - before[name] for name, now in client.run(time.process_time).items())
    return worker, here, wall


def critical_path(n_workers, make_data, model):
    """A fit's `seconds`, the idle rate, and the path without the idle time that sharing adds."""
    with harness.cluster(n_workers, memory_limit="16GB") as client:
        X, y = make_data()
        # One round on the same data loads every kernel on every worker.
        first_round = {"n_estimators" if isinstance(model, GBDTClassifier) else "max_iter": 1}
        clone(model).set_params(**first_round).fit(X, y)
        worker, here, wall = seconds(client, lambda: model.fit(X, y))
        *idle, waited = seconds(client, lambda: time.sleep(IDLE_SECONDS))
    rate = sum(idle) / waited
    return worker, here, wall, rate, (worker + here - rate * wall) / (1 - rate)


def compare(problems):
    """One worker and eight, for each name's function that makes the data, and its model."""
    rows = []
    for name, problem in problems.items():
        runs = {count: critical_path(count, *problem) for count in (1, 8)}
        paths = {count: (run[0] + run[1], run[-1]) for count, run in runs.items()}
        for count, (worker, here, wall, rate, _) in runs.items():
            ratios = (one / own for one, own in zip(paths[1], paths[count], strict=True))
            rows.append((name, count, worker, here, wall, rate, *ratios))
    times = "busiest worker, CPU s", "client and scheduler, CPU s", "wall, s", "idle CPU s per s"
    harness.print_table(("", "workers", *times, "ratio", "ratio, idle time corrected"), rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    compare({name: PROBLEMS[name] for name in sys.argv[1:] or PROBLEMS})
