"""What a round costs, fitted to some runs and tested on others.

python -m benchmarks.runtime.cost_model

On fast links a round's cost is its critical path: the CPU time of the busiest worker, plus that of
the client and the scheduler. What slow links add is worked out, and tested on the clock.
"""

import time
import warnings
from itertools import groupby, product
from typing import NamedTuple

import dask
import numpy as np
from scipy.optimize import nnls

from benchmarks import harness
from benchmarks.pages import write_table
from benchmarks.runtime import network, rounds

SOLVERS = ("cocoa", "quasi_newton")
TERMS = ("round", "worker", "entry on a worker", "feature", "feature of each block on a worker")
TERMS += ("feature at each level of a tree",)
ROUNDS = 12
CALLS_PER_ROUND = 6  # of the quasi-Newton solver, each down a tree and up again


class Run(NamedTuple):
    workers: int
    rows: int
    features: int
    blocks: int
    megabits: float | None = None
    delay: float = 0.0

    @property
    def levels(self):
        return np.ceil(np.log2(self.workers))

    def terms(self):
        entries = self.rows * rounds.ENTRIES_PER_ROW / self.workers
        by_feature = self.features * np.array([1, self.blocks / self.workers, self.levels])
        return np.array([1, self.workers, entries, *by_feature])

    def on_the_wire(self, solver):
        """Seconds, from the links alone: nothing here is fitted."""
        if solver == "cocoa":  # float32, down a tree with two children and up one with two parts
            bits = 32 * self.features * 2 * (2 * self.levels - 1)
            # A future's value takes a report, an order, a request and a reply, at each level.
            trips = 2 * self.levels * 3
        else:  # float64, to the other workers' slices and back
            bits = 64 * self.features * 2 * (1 - 1 / self.workers)
            trips = 2 * self.levels * CALLS_PER_ROUND + 2
        return (bits / (1e6 * self.megabits) if self.megabits else 0) + trips * self.delay


FITTED = [
    Run(1, 40_000, 100_000, 2),
    Run(1, 400_000, 100_000, 2),
    Run(2, 40_000, 100_000, 2),
    Run(2, 400_000, 100_000, 2),
    Run(2, 200_000, 800_000, 2),
    Run(2, 320_000, 400_000, 16),
    Run(4, 400_000, 100_000, 4),
    Run(4, 200_000, 800_000, 4),
    Run(12, 240_000, 50_000, 12),
    Run(12, 240_000, 400_000, 12),
]
HELD_OUT = [
    Run(3, 600_000, 200_000, 6),
    Run(8, 800_000, 200_000, 8),
    Run(16, 320_000, 200_000, 16),
    Run(2, 200_000, 200_000, 2, megabits=100),
    Run(2, 200_000, 200_000, 2, delay=0.01),
]


def measure(runs):
    """Seconds per round, by run and solver."""
    seconds = {}
    for (workers, *link), own in groupby(runs, lambda run: (run.workers, run.megabits, run.delay)):
        start = network.linked_cluster(workers, *link) if any(link) else harness.cluster(workers)
        with start as client:

            def clocks():
                return time.time(), time.process_time(), *client.run(time.process_time).values()

            for run in own:
                X, y = rounds.generate(run.rows, run.features, run.blocks)
                for solver in SOLVERS:
                    model = rounds.model_for(solver, X)
                    wall, here, *there = rounds.per_round(model, X, y, clocks, ROUNDS)
                    seconds[run, solver] = float(wall if any(link) else here + max(there))
    return seconds


def fit(seconds):
    """Seconds for each term, none negative, that make the relative errors least."""
    terms = np.array(
        [run.terms() / measured for run, measured in zip(FITTED, seconds, strict=True)]
    )
    scale = terms.max(axis=0)
    return nnls(terms / scale, np.ones(len(terms)))[0] / scale


def predict(prices, run, solver):
    return float(prices @ run.terms() + run.on_the_wire(solver))


def project(prices, solver, megabits):
    """A round on 100 workers and on 1,000, when each has a second's work and a million features."""
    rows = 1 / (prices[TERMS.index("entry on a worker")] * rounds.ENTRIES_PER_ROW)
    runs = (Run(n, rows * n, 10**6, n, megabits, delay=1e-4) for n in (100, 1000))
    hundred, thousand = (predict(prices, run, solver) for run in runs)
    return (
        f"`{solver}`, a block per worker",
        megabits // 1000,
        hundred,
        thousand,
        thousand / hundred,
    )


def main():
    warnings.simplefilter("ignore")
    seconds = measure(FITTED + HELD_OUT)
    prices = {solver: fit([seconds[run, solver] for run in FITTED]) for solver in SOLVERS}
    columns = (prices[solver].tolist() for solver in SOLVERS)
    write_table(
        "cost-prices",
        ("seconds for each", *(f"`{name}`" for name in SOLVERS)),
        zip(TERMS, *columns, strict=True),
    )
    rows = []
    for run, solver in product(HELD_OUT, SOLVERS):
        measured, predicted = seconds[run, solver], predict(prices[solver], run, solver)
        rows.append((f"`{solver}`", *run, measured, predicted, f"{predicted / measured - 1:+.0%}"))
    write_table("cost-held-out", ("solver", *Run._fields, "seconds", "predicted", "error"), rows)
    rows = [project(prices[name], name, speed) for name in SOLVERS for speed in (10_000, 100_000)]
    write_table(
        "cost-projection", ("solver", "Gbit/s", "100 workers", "1,000 workers", "ratio"), rows
    )


if __name__ == "__main__":
    network.isolate()
    with dask.config.set(harness.NO_MONITORS):
        main()
