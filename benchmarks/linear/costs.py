"""What linear fits cost besides the time of one fit.

python -m benchmarks.linear.costs [cv] [memory] [readiness]
"""

import time
from contextlib import nullcontext
from unittest import mock

import dask.array as da
from distributed import wait
from sklearn import linear_model

from benchmarks import harness
from benchmarks.harness import run_sections, solver_of
from benchmarks.linear.problems import problems
from benchmarks.linear.speed import on_workers
from benchmarks.pages import write_table
from daskml_cocoa import ElasticNet, GBDTRegressor, Lasso, LassoCV, LinearSVC
from daskml_cocoa.runtime import Shards
from daskml_cocoa.runtime.recovery.journal import Journal
from daskml_cocoa.solvers import CoCoA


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
        rows.append(
            (setting, solver_of(model), seconds, peer_seconds, peer_seconds / seconds, float(error))
        )
    header = (
        "ours runs on",
        "solver",
        "seconds",
        "scikit-learn",
        "speed-up",
        "difference in error",
    )
    write_table("lasso-cv", header, rows)


def memory():
    rows = []
    with harness.cluster() as client:
        for problem in problems("tall", "genotype", "fashion"):
            X, y = on_workers(client, problem)
            solver = solver_of(problem.ours().fit(X, y))
            peak = harness.peak_memory(lambda p=problem, X=X, y=y: p.ours().fit(X, y), client)
            rows.append((problem.name, solver, "workers", peak / problem.data[0].nbytes))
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
            solver = solver_of(model) if hasattr(model, "solver_") else ""
            rows.append((f"`{type(model).__name__}`, 1 GB", solver, "client", peak / X.nbytes))
    write_table(
        "linear-memory", ("fit", "solver", "process", "peak memory over the size of `X`"), rows
    )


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
        mock.patch.object(Journal, "record", timed(Journal.record)),
        mock.patch.object(Shards, "_stay_ready", timed(Shards._stay_ready)),
    ):
        X, y = on_workers(client, problem)
        model = problem.ours(solver=CoCoA(n_blocks=2), tol=0, max_iter=300)
        seconds, _ = harness.best_time(lambda: model.fit(X, y), 1)
    row = (problem.name, solver_of(model), seconds, sum(spent), 100 * sum(spent) / seconds)
    write_table(
        "readiness", ("problem", "solver", "seconds", "of which for recovery", "percent"), [row]
    )


if __name__ == "__main__":
    run_sections(cv, memory, readiness)
