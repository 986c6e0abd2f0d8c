"""What it costs to be ready for lost workers: python -m benchmarks.runtime.readiness"""

import time
import warnings
from unittest import mock

from benchmarks import harness
from benchmarks.harness import solver_of
from benchmarks.linear.problems import problems
from benchmarks.linear.speed import on_workers
from benchmarks.pages import write_table
from daskml_cocoa.runtime import Shards
from daskml_cocoa.runtime.recovery.journal import Journal
from daskml_cocoa.solvers import CoCoA


def main():
    """The share of a fit that goes to logging calls, taking snapshots and looking for workers."""
    (problem,) = problems("hinge, glosses")
    spent = []

    def timed(method):
        def wrapper(*args):
            began = time.perf_counter()
            method(*args)
            spent.append(time.perf_counter() - began)

        return wrapper

    with (
        harness.cluster() as client,
        mock.patch.object(Journal, "record", timed(Journal.record)),
        mock.patch.object(Shards, "_stay_ready", timed(Shards._stay_ready)),
        warnings.catch_warnings(action="ignore"),
    ):
        X, y = on_workers(client, problem)
        model = problem.ours(solver=CoCoA(n_blocks=2), tol=0, max_iter=300)
        seconds, _ = harness.best_time(lambda: model.fit(X, y), 1)
    row = (problem.name, solver_of(model), seconds, sum(spent), 100 * sum(spent) / seconds)
    write_table(
        "readiness", ("problem", "solver", "seconds", "of which for recovery", "percent"), [row]
    )


if __name__ == "__main__":
    main()
