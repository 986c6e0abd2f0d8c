"""STRADS against Shotgun, and both against the other solvers, on Lasso.

python -m benchmarks.strads [policies] [solvers]
"""

import sys
import time
import warnings

import numpy as np

from benchmarks.harness import cluster, persist, print_table
from benchmarks.workloads import binary, load
from daskml_cocoa import Lasso, LogisticRegression
from daskml_cocoa.solvers import Strads

POLICIES = {
    "STRADS": (True, True),
    "priority only": (True, False),
    "interference control only": (False, True),
    "Shotgun": (False, False),
}
PATIENCE = 30  # seconds


def lasso(X, y, fraction):
    largest = np.abs(X.T @ (y - y.mean()).astype(X.dtype)).max() / len(y)
    return Lasso(alpha=float(largest * fraction))


def optimum(model, X, y):
    return model.set_params(solver="auto", tol=1e-7).fit(X, y).history_["primal"][-1]


def race(model, solver, X, y, target, tol=0, patience=PATIENCE):
    """Fit until the objective is at most `target`, or the gap at most `tol`.

    Returns the seconds that took (None if patience ran out), and the solver's state.
    """
    states = []

    class Stopping(type(solver)):
        portable = False  # a subclass defined here stays on the client

        def iterate(self, run, shards):
            states.append(run.state)
            for found in super().iterate(run, shards):
                yield found
                if found.primal.sum() <= target or time.perf_counter() - began > patience:
                    return

    model.set_params(solver=Stopping(**solver.get_params()), tol=tol, max_iter=10**6)
    began = time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        model.fit(X, y)
    seconds = time.perf_counter() - began
    return seconds if seconds < patience else None, states[0]


def policies(client):
    X, y, *_ = load("genotype")
    model, columns = lasso(X, y, 1 / 20), persist(client, X, axis=1)
    best, rows = optimum(model, columns, y), []
    race(model, Strads(), columns, y, np.inf)  # loads the kernels
    for name, (priority, control) in POLICIES.items():
        solver = Strads(priority=priority, interference_control=control)
        seconds, state = race(model, solver, columns, y, best * (1 + 1e-3))
        excess = model.history_["primal"][-1] / best - 1
        figures = state["updates"] / 1e6, model.n_iter_, state["back_offs"], excess
        rows.append([name, seconds or f"over {PATIENCE}", *figures])
    print_table(["", "seconds", "updates, millions", "rounds", "back-offs", "excess"], rows)


def problems():
    X, y, *_ = load("genotype")
    yield "Lasso, genotype", lasso(X, y, 1 / 20), X, y
    X, y, *_ = load("glosses")
    y = binary("glosses", y)
    yield "Lasso, glosses", lasso(X, y, 1 / 100), X, y
    yield "L1 logistic, glosses", LogisticRegression(l1_ratio=1), X, y


def solvers(client):
    """Seconds to a certified gap of 1e-4, each solver with the data cut the way that it wants."""
    names, rows = ["cocoa", "working_set", "strads", "parameter_server"], []
    for title, model, X, y in problems():
        rows.append([title])
        for name in names:
            by_rows = name == "parameter_server"
            data = persist(client, X, axis=0 if by_rows else 1)
            with warnings.catch_warnings(action="ignore"):
                model.set_params(solver=name, max_iter=1).fit(data, y)  # loads the kernels
                # The parameter server's rounds on dense, wide data take seconds each.
                model.set_params(max_iter=5 if by_rows and isinstance(X, np.ndarray) else 1000)
                began = time.perf_counter()
                model.fit(data, y)
            seconds, gap = (
                time.perf_counter() - began,
                model.dual_gap_ / model.history_["primal"][-1],
            )
            megabytes = model.history_["bytes"].sum() / 1e6
            short = "" if gap <= model.tol else f", stopped at a gap of {gap:.1g}"
            rows[-1].append(f"{seconds:.2g} s, {megabytes:.3g} MB{short}")
    print_table(["", *names], rows)


if __name__ == "__main__":
    with cluster() as client:
        for part in sys.argv[1:] or ["policies", "solvers"]:
            {"policies": policies, "solvers": solvers}[part](client)
