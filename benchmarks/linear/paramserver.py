"""The parameter server on L1 logistic regression: its traffic, and stragglers.

python -m benchmarks.linear.paramserver [traffic] [stragglers]
"""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import linear_model

from benchmarks.harness import cluster, persist, run_sections, solver_of
from benchmarks.linear.strads import race
from benchmarks.pages import cell, write_table
from benchmarks.workloads import binary, load
from daskml_cocoa import LogisticRegression
from daskml_cocoa.solvers import ParameterServer

WORKERS = 4
FILTERS = {
    "none": (False, False, False),
    "key caching": (True, False, False),
    "and zero removal": (True, True, False),
    "and the KKT filter": (True, True, True),
}
# For each number of ranges, the values of staleness to try.
DELAYS = {8: (0, 4), 16: (0, 4)}


class Straggler:
    """A filter that changes nothing, and one time in ten sleeps first."""

    def __init__(self, seconds, seed):
        self.seconds, self.seed = seconds, seed

    def __call__(self, push):
        # Steps are counted anew in each round, so the gradient tells the rounds apart.
        draw = [self.seed, push.rank, push.step, abs(hash(float(push.values[0, 0])))]
        if np.random.default_rng(draw).random() < 0.1:
            time.sleep(self.seconds)
        return push.values


class StepLog:
    """A filter that changes nothing, and notes when each step of block 0 is pushed."""

    def __init__(self, folder):
        self.path = Path(folder, "steps")
        self.path.write_text("")

    def __call__(self, push):
        if push.rank == 0:
            with self.path.open("a") as file:
                print(time.time(), push.step, file=file)
        return push.values

    def read(self):
        return np.array(self.path.read_text().split(), float).reshape(-1, 2).T


def scikit_learns_objective(X, y):
    # So large a scaling leaves liblinear's intercept all but unpenalised.
    peer = linear_model.LogisticRegression(
        l1_ratio=1, solver="liblinear", intercept_scaling=100, tol=1e-6, random_state=0
    ).fit(X, y)
    return np.logaddexp(0, (1 - 2 * y) * peer.decision_function(X)).sum() + np.abs(peer.coef_).sum()


def traffic(client, X, y, target):
    """One fit with default settings for each set of filters."""
    rows, plain = [], None
    for name, (cache_keys, drop_zeros, kkt_filter) in FILTERS.items():
        solver = ParameterServer(
            n_blocks=WORKERS, cache_keys=cache_keys, drop_zeros=drop_zeros, kkt_filter=kkt_filter
        )
        model = LogisticRegression(l1_ratio=1)
        _, state = race(model, solver, X, y, target=0, tol=model.tol, patience=np.inf)
        reached = np.argmax(model.history_["primal"] <= target)
        sent = np.cumsum(model.history_["bytes"])[[reached, -1]] / 1e6
        plain = sent if plain is None else plain
        withheld = 1 - state.keys_sent / state.keys_offered
        cells = [f"{cell(mb)} ({cell(less)}×)" for mb, less in zip(sent, plain / sent, strict=True)]
        rows.append([name, solver_of(model), reached + 1, cells[0], model.n_iter_[0], cells[1]])
        rows[-1].append(f"{withheld:.0%}")
    header = "rounds to 1e-3", "MB to 1e-3", "rounds to certify", "MB to certify", "keys withheld"
    write_table("paramserver-traffic", ["filters", "solver", *header], rows)


def stragglers(client, X, y, target):
    model, rows = LogisticRegression(l1_ratio=1), []

    def seconds(staleness, n_ranges, extra):
        solver = ParameterServer(staleness, WORKERS, n_ranges, filters=[extra])
        return race(model, solver, X, y, target, patience=np.inf)[0]

    for n_ranges, delays in DELAYS.items():
        with tempfile.TemporaryDirectory() as folder:
            seconds(0, n_ranges, log := StepLog(folder))
            step = np.median(np.diff(log.read()[0]))
        for staleness in delays:
            runs = [seconds(staleness, n_ranges, Straggler(10 * step, seed)) for seed in range(2)]
            times = " and ".join(cell(run) for run in runs)
            rows.append(
                [solver_of(model), n_ranges, 1e3 * step, staleness, model.n_iter_[0], times]
            )
    header = ["solver", "ranges", "ms per step", "staleness", "rounds", "seconds"]
    write_table("stragglers", header, rows)


if __name__ == "__main__":
    X, y, *_ = load("glosses")
    y = binary("glosses", y)
    target = scikit_learns_objective(X, y) * (1 + 1e-3)
    with cluster(WORKERS, memory_limit="4GB") as client:
        rows = persist(client, X)
        race(LogisticRegression(l1_ratio=1), ParameterServer(n_blocks=WORKERS), rows, y, np.inf)
        run_sections(
            traffic=partial(traffic, client, rows, y, target),
            stragglers=partial(stragglers, client, rows, y, target),
        )
