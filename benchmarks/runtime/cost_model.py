"""What a round of dual CoCoA costs, fitted to runs: python -m benchmarks.runtime.cost_model

The runs are of logistic regression on generated sparse rows, where every row takes a step in every
round. Each is predicted by a model fitted to the others.
"""

import warnings
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from distributed import wait
from scipy.optimize import nnls

from benchmarks import harness
from benchmarks.runtime import network
from daskml_cocoa import LogisticRegression
from daskml_cocoa.solvers import CoCoA

ENTRIES_PER_ROW, ROUNDS, FAN_IN = 20, 8, 8
TERMS = ("a round", "a worker", "an entry", "a block", "a feature")
TERMS += ("a feature of a block", "a feature of a worker")
BOTH_CORES = 1.5  # two workers' speed-up on a fit here, as benchmarks.runtime.scale measures it


class Run(NamedTuple):
    rows: int
    features: int
    blocks: int
    workers: int
    megabits: float | None = None
    cores: float = BOTH_CORES

    def hops(self):
        """How many vectors cross the busiest link, one after another."""
        if self.workers <= 2:
            return 2  # down, and up
        levels = np.ceil(np.log(self.workers) / np.log(FAN_IN))
        # One worker hands the model to the others, and the updates meet in a tree.
        return self.workers + levels * (min(self.workers, FAN_IN) - 1) + 1

    def terms(self):
        busy = min(self.workers, self.cores, self.blocks)
        entries, blocks = self.rows * ENTRIES_PER_ROW / busy, self.blocks / busy
        by_feature = self.features * np.array([1, blocks, self.workers])
        return [1, self.workers, entries, blocks, *by_feature]

    def on_the_wire(self):
        """Seconds, from the link's speed alone: nothing here is fitted."""
        return 32e-6 * self.features * self.hops() / self.megabits if self.megabits else 0.0


RUNS = {
    (1, None): [(100_000, 100_000, 2), (1_000_000, 100_000, 2)],
    (2, None): [
        (10_000, 100_000, 2),
        (100_000, 100_000, 2),
        (1_000_000, 100_000, 2),
        (100_000, 1_000_000, 2),
        (100_000, 100_000, 16),
        (100_000, 100_000, 64),
        (100_000, 100_000, 256),
        (100_000, 1_000_000, 16),
    ],
    (2, 100): [(100_000, 100_000, 2), (1_000_000, 100_000, 2), (100_000, 1_000_000, 2)],
    (4, None): [(100_000, 100_000, 4), (1_000_000, 100_000, 4)],
    (4, 100): [(100_000, 100_000, 4)],
    (8, None): [(100_000, 100_000, 8), (100_000, 1_000_000, 8)],
}


def _sparse_rows(seed, n_rows, n_features):
    """Features as frequent as words are, by Zipf's law."""
    columns = n_features ** np.random.default_rng(seed).random(n_rows * ENTRIES_PER_ROW)
    starts = np.arange(n_rows + 1) * ENTRIES_PER_ROW
    values = np.full(len(columns), ENTRIES_PER_ROW**-0.5)
    X = sp.csr_array((values, columns.astype(np.int32), starts), (n_rows, n_features))
    X.sum_duplicates()
    return X


def measure(run):
    """The median seconds a round."""
    shape = run.rows // run.workers, run.features
    chunks = [dask.delayed(_sparse_rows)(seed, *shape) for seed in range(run.workers)]
    X = da.concatenate(
        [da.from_delayed(chunk, shape, meta=sp.csr_array((0, 0))) for chunk in chunks]
    )
    X, y = dask.persist(X, da.random.default_rng(0).random(X.shape[0], chunks=shape[0]) < 0.5)
    wait([X, y])
    solver = CoCoA("dual", run.blocks, local_steps=run.rows // run.blocks)
    model = LogisticRegression(solver=solver, max_iter=ROUNDS).fit(X, y)
    return float(np.median(np.diff(model.history_["seconds"])))


def fit(runs, seconds):
    """Seconds for each term, none negative, that make the relative errors least."""
    terms = np.array([run.terms() for run in runs]) / seconds[:, None]
    scale = terms.max(axis=0)
    return nnls(terms / scale, 1 - [run.on_the_wire() for run in runs] / seconds)[0] / scale


def predict(prices, run):
    return float(prices @ run.terms() + run.on_the_wire())


def report(runs, seconds):
    rows = []
    for left_out, (run, measured) in enumerate(zip(runs, seconds, strict=True)):
        prices = fit(runs[:left_out] + runs[left_out + 1 :], np.delete(seconds, left_out))
        predicted = predict(prices, run)
        rows.append((*run[:5], float(measured), predicted, f"{predicted / measured - 1:+.0%}"))
    harness.print_table((*Run._fields[:5], "seconds a round", "predicted", "error"), rows)
    prices = fit(runs, seconds)
    harness.print_table([f"seconds {term}" for term in TERMS], [prices.tolist()])
    projected = [
        Run(10**9, 10**6, workers, workers, megabits, cores=workers)
        for workers in (100, 1000)
        for megabits in (1000, 10_000)
    ]
    rows = [(run.workers, run.megabits, predict(prices, run)) for run in projected]
    harness.print_table(("projected workers", "megabits", "seconds a round, 1e9 × 1e6"), rows)


def main():
    warnings.simplefilter("ignore")
    runs, seconds = [], []
    for (workers, megabits), sizes in RUNS.items():
        with network.linked_cluster(workers, megabits):
            runs += (own := [Run(*size, workers, megabits) for size in sizes])
            seconds += map(measure, own)
    report(runs, np.array(seconds))


if __name__ == "__main__":
    network.isolate()
    main()
