"""What more workers would gain.

python -m benchmarks.runtime.critical_path [WORD ...]    # the fits whose names contain a word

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

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from distributed import wait
from sklearn.base import clone

from benchmarks import harness
from benchmarks.harness import solver_of
from benchmarks.pages import write_table
from daskml_cocoa import GBDTClassifier, Lasso, LinearSVC, LogisticRegression

CHUNKS = 16
IDLE_SECONDS = 3
ROWS, FEATURES, PER_ROW = 2_400_000, 500_000, 30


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


def _chunk(seed, rows):
    """Rows of about unit length, whose features are as unequal in frequency as words are."""
    rng = np.random.default_rng([1, seed])
    columns = (FEATURES ** rng.random(rows * PER_ROW)).astype(np.int32)
    starts = np.arange(0, len(columns) + 1, PER_ROW, dtype=np.int32)
    X = sp.csr_array((np.full(len(columns), PER_ROW**-0.5), columns, starts), (rows, FEATURES))
    X.sum_duplicates()
    score = X @ np.random.default_rng(0).normal(0, 3, FEATURES)
    return X, (score - np.median(score) + rng.logistic(size=rows) > 0).astype(float)


def tall_sparse():
    rows = ROWS // CHUNKS
    pairs = [dask.delayed(_chunk, nout=2)(seed, rows) for seed in range(CHUNKS)]
    X = da.concatenate(
        [da.from_delayed(X, (rows, FEATURES), meta=sp.csr_array((0, 0))) for X, _ in pairs]
    )
    y = da.concatenate([da.from_delayed(y, (rows,), float) for _, y in pairs])
    X, y = dask.persist(X, y)
    wait([X, y])
    return X, y


PROBLEMS = {
    "trees": (partial(generate, (4_000_000, 28), _events), GBDTClassifier()),
    "logistic, dense": (partial(generate, (1_200_000, 1000), _linear), LogisticRegression()),
    "logistic, sparse": (tall_sparse, LogisticRegression()),
    "lasso, sparse": (tall_sparse, Lasso(alpha=2e-6)),
    # It would take many minutes to certify, and its rounds are the same on any number of workers.
    "hinge, sparse": (tall_sparse, LinearSVC(loss="hinge", max_iter=30)),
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


def compare(name):
    """A row for one worker, and one for eight."""
    make_data, model = PROBLEMS[name]
    runs = {count: critical_path(count, make_data, model) for count in (1, 8)}
    paths = {count: (run[0] + run[1], run[-1]) for count, run in runs.items()}
    solver = solver_of(model) if hasattr(model, "solver_") else ""
    for count, (worker, here, *_) in runs.items():
        ratios = [one / own for one, own in zip(paths[1], paths[count], strict=True)]
        yield name, solver, count, worker, here, *(ratios if count > 1 else ("", ""))


def main(words):
    warnings.simplefilter("ignore")
    header = "fit", "solver", "workers", "busiest worker", "client and scheduler", "speed-up"
    header += ("corrected for idle time",)
    for number, name in enumerate(PROBLEMS):
        if not words or any(word in name for word in words):
            write_table("critical-path", header, compare(name), update=bool(words or number))


if __name__ == "__main__":
    main(sys.argv[1:])
