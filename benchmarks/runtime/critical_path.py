"""What more workers would gain.

python -m benchmarks.runtime.critical_path [WORD ...]    # the fits whose names contain a word

Two cores cannot time eight workers, but they can count. With a core for each process, a fit takes
about the CPU seconds of the busiest worker plus those of the client and the scheduler.

Dask's processes also use CPU time when idle, for heartbeats and monitors. Sharing two cores makes a
fit last longer, and so adds idle time that a real cluster would not have. The second ratio measures
that idle rate, and charges it only for as long as the critical path lasts. Workers that share
cores also share caches, and the control shows what that costs.
"""

import sys
import time
import warnings
from functools import partial
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from distributed import wait
from sklearn.base import BaseEstimator, clone

from benchmarks import harness
from benchmarks.harness import solver_of
from benchmarks.pages import ratio, write_table
from benchmarks.workloads import words
from daskml_cocoa import GBDTClassifier, Lasso, LinearSVC, LogisticRegression
from daskml_cocoa.linear.kernels.lines import combine, multiply

CHUNKS = 16
IDLE_SECONDS, RUNS = 3, 3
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


def tall_sparse():
    rows = ROWS // CHUNKS
    pairs = [dask.delayed(words, nout=2)(rows, FEATURES, PER_ROW, seed) for seed in range(CHUNKS)]
    X = da.concatenate(
        [da.from_delayed(X, (rows, FEATURES), meta=sp.csr_array((0, 0))) for X, _ in pairs]
    )
    y = da.concatenate([da.from_delayed(y, (rows,), float) for _, y in pairs])
    X, y = dask.persist(X, y)
    wait([X, y])
    return X, y


def _passes(chunk, count):
    vector = np.ones((1, chunk.shape[1]))
    for _ in range(count):
        combine(chunk, multiply(chunk, vector))


class Control(BaseEstimator):
    """A sparse fit's passes, in one task for each chunk. Its workers have nothing to exchange."""

    def __init__(self, max_iter=20):
        self.max_iter = max_iter

    def fit(self, X, y):
        dask.compute([dask.delayed(_passes)(chunk, self.max_iter) for chunk in X.to_delayed().flat])


FITS = {
    partial(generate, (4_000_000, 28), _events): {"trees": GBDTClassifier()},
    partial(generate, (1_200_000, 1000), _linear): {"logistic, dense": LogisticRegression()},
    tall_sparse: {
        "control, sparse": Control(),
        "logistic, sparse": LogisticRegression(),
        "lasso, sparse": Lasso(alpha=2e-6),
        # It would take minutes to certify, and its rounds are the same on any number of workers.
        "hinge, sparse": LinearSVC(loss="hinge", max_iter=30),
    },
}


class Usage(NamedTuple):
    """In CPU seconds, but for the last."""

    busiest: float
    workers: float
    client: float  # with the scheduler, which is in its process
    wall: float

    @classmethod
    def of(cls, client, work):
        before, began, began_wall = client.run(time.process_time), time.process_time(), time.time()
        work()
        here, wall = time.process_time() - began, time.time() - began_wall
        each = [now - before[name] for name, now in client.run(time.process_time).items()]
        return cls(max(each), sum(each), here, wall)

    @property
    def path(self):
        return self.busiest + self.client

    def corrected(self, idle):
        """The path without the idle time that sharing cores adds."""
        rate = idle.path / idle.wall
        return (self.path - rate * self.wall) / (1 - rate)

    def working(self, idle):
        """The CPU time of all the workers, without what they would have used at rest."""
        return self.workers - self.wall * idle.workers / idle.wall


def measure(n_workers, make_data, models):
    """Each fit's usage by name, in arrays over its runs, and that of the same cluster at rest."""
    with harness.cluster(n_workers, memory_limit="16GB") as client:
        X, y = make_data()
        used = {}
        for name, model in models.items():
            # One round on the same data loads every kernel on every worker.
            first_round = {"n_estimators" if isinstance(model, GBDTClassifier) else "max_iter": 1}
            clone(model).set_params(**first_round).fit(X, y)
            runs = [Usage.of(client, partial(model.fit, X, y)) for _ in range(RUNS)]
            used[name] = Usage(*np.transpose(runs))
        return used, Usage.of(client, partial(time.sleep, IDLE_SECONDS))


def compare(make_data, models):
    (ones, one_idle), (eights, idle) = (measure(count, make_data, models) for count in (1, 8))
    rows = []
    for name, model in models.items():
        one, eight = ones[name], eights[name]
        solver = solver_of(model) if hasattr(model, "solver_") else ""
        ratios = ratio(one.path, eight.path), ratio(one.corrected(one_idle), eight.corrected(idle))
        seconds = np.median([one.path, eight.busiest, eight.client], axis=1)
        growth = ratio(eight.working(idle), one.working(one_idle))
        rows.append((name, solver, *seconds, *ratios, growth))
    return rows


def main(wanted):
    warnings.simplefilter("ignore")
    for make_data, fits in FITS.items():
        if models := {n: m for n, m in fits.items() if not wanted or any(w in n for w in wanted)}:
            header = "fit", "solver", "path on one", "busiest of eight"
            header += "client and scheduler", "speed-up", "corrected for idle time", "work"
            write_table("critical-path", header, compare(make_data, models), update=True)


if __name__ == "__main__":
    main(sys.argv[1:])
