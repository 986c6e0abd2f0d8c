"""What linear fits cost besides the time of the seven problems.

python -m benchmarks.linear.costs [rounds] [cv] [memory] [startup] [readiness]
"""

import subprocess
import sys
import time
import warnings
from contextlib import nullcontext
from unittest import mock

import dask.array as da
import numpy as np
from distributed import wait
from sklearn import linear_model

from benchmarks import harness
from benchmarks.linear.problems import Problem, problems
from benchmarks.linear.speed import ACCURACY, on_workers
from daskml_cocoa import ElasticNet, GBDTRegressor, Lasso, LassoCV, LinearSVC
from daskml_cocoa.runtime import Shards
from daskml_cocoa.solvers import CoCoA


def rounds():
    """Eight blocks on two workers."""
    rows = []
    squared_hinge = Problem("squared_hinge", "glosses", np.nan)
    with harness.cluster() as client:
        for problem in (squared_hinge, *problems("hinge, glosses", "lasso, g")):
            primal = problem.model == "lasso"
            solver = CoCoA("primal" if primal else "dual", n_blocks=8)
            model = problem.ours(solver=solver, max_iter=100).fit(*on_workers(client, problem))
            if primal:
                near = np.flatnonzero(model.history_["primal"] <= problem.optimum * (1 + ACCURACY))
                goal, count = "within 1e-4 of the optimum", near[0] + 1 if len(near) else "over 100"
            else:
                goal = "a gap of 1e-4"
                count = model.n_iter_ if model.n_iter_ < 100 else "over 100"
            rows.append((problem.name, solver.form, goal, count))
    harness.print_table(("problem", "form", "goal", "rounds"), rows)


def cv():
    (problem,) = problems("tall")
    X, y = problem.data
    began = time.perf_counter()
    peer = linear_model.LassoCV(alphas=100, cv=5, precompute=True, n_jobs=2).fit(X, y)
    peer_seconds, rows = time.perf_counter() - began, []
    for setting, cluster in (("no client", nullcontext), ("two workers", harness.cluster)):
        with cluster() as client:
            data = on_workers(client, problem) if client else (X, y)
            seconds, model = harness.best_time(lambda data=data: LassoCV(cv=5).fit(*data))
        error = model.mse_path_.mean(axis=1).min() / peer.mse_path_.mean(axis=1).min() - 1
        rows.append((setting, seconds, peer_seconds, peer_seconds / seconds, float(error)))
    header = ("LassoCV, tall", "seconds", "scikit-learn", "ratio", "relative difference in error")
    harness.print_table(header, rows)


def memory():
    rows = []
    with harness.cluster() as client:
        for problem in problems("tall", "genotype", "fashion"):
            X, y = on_workers(client, problem)
            problem.ours().fit(X, y)
            peak = harness.peak_memory(lambda p=problem, X=X, y=y: p.ours().fit(X, y), client)
            rows.append((problem.name, "workers", peak / problem.data[0].nbytes))
        rng = da.random.default_rng(0)
        X = rng.standard_normal((2_500_000, 100), chunks=(312_500, -1), dtype="float32").persist()
        y = (X[:, 0] + X[:, 1] * X[:, 2]).persist()
        wait([X, y])
        for model, target in (
            (Lasso(0.01), y),
            (ElasticNet(0.01, solver="cocoa", max_iter=3), y),
            (LinearSVC(), y > 0),
            (GBDTRegressor(n_estimators=3), y),
        ):
            model.fit(X[:9999], target[:9999])  # so that loading code is not counted
            peak = harness.peak_memory(lambda m=model, t=target: m.fit(X, t))
            rows.append((f"{model}, 1 GB", "client", peak / X.nbytes))
    harness.print_table(("fit", "process", "peak memory above idle / X"), rows)


_FIRST_FIT = """
import sys, time
from benchmarks.linear.problems import problems
(problem,) = problems(sys.argv[1])
problem.alpha
times = []
for _ in range(2):
    began = time.perf_counter()
    problem.ours().fit(*problem.data)
    times.append(time.perf_counter() - began)
print(times[0] - times[1])
"""


def startup():
    rows = []
    for name in ("lasso, tall", "lasso, glosses", "logistic, fashion", "logistic, glosses"):
        command = [sys.executable, "-c", _FIRST_FIT, name]
        extra = [float(subprocess.check_output(command)) for _ in range(2)]  # the first may compile
        rows.append((name, extra[1]))
    harness.print_table(("problem", "extra seconds in a new process's first fit"), rows)


def readiness():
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
        mock.patch.object(Shards, "_record", timed(Shards._record)),
        mock.patch.object(Shards, "_stay_ready", timed(Shards._stay_ready)),
    ):
        X, y = on_workers(client, problem)
        model = problem.ours(solver=CoCoA(n_blocks=2), tol=0, max_iter=300)
        seconds, _ = harness.best_time(lambda: model.fit(X, y), 1)
    row = (f"{problem.name}, 300 rounds", seconds, sum(spent), 100 * sum(spent) / seconds)
    harness.print_table(("fit", "seconds", "for recovery", "percent"), [row])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in (rounds, cv, memory, startup, readiness):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
