"""Ten times the data, twice the workers, and many blocks.

python -m benchmarks.runtime.scale [rows] [features] [workers] [blocks]
"""

import sys
from functools import partial

import dask.array as da
import numpy as np
from distributed import wait
from sklearn.base import clone

from benchmarks import harness, workloads
from benchmarks.harness import run_sections, solver_of
from benchmarks.linear.problems import problems
from benchmarks.linear.speed import on_workers
from benchmarks.pages import cell, write_table
from daskml_cocoa import GBDTClassifier, Lasso, LogisticRegression
from daskml_cocoa.solvers import CoCoA

MOST_ROUNDS, TREES = 20, 5


def generate(shape, axis):
    """Uniform float32 features in two chunks along `axis`, and labels that ten of them explain."""
    rng = da.random.default_rng(0)
    chunks = [size // 2 if each == axis else size for each, size in enumerate(shape)]
    X = rng.random(shape, chunks=chunks, dtype=np.float32).persist()
    y = (X[:, :10].sum(axis=1) + rng.normal(size=shape[0], chunks=chunks[0]) > 5).persist()
    wait([X, y])
    return X, y


def _costs(client, model, X, y):
    """Rounds, seconds a round, and peak megabytes on the workers (with X) and on the client."""
    model, found = clone(model), {}

    def fit():
        found["seconds"], _ = harness.best_time(lambda: model.fit(X, y), 1)

    def fit_watching_the_client():
        found["client"] = harness.peak_memory(fit)

    workers = harness.peak_memory(fit_watching_the_client, client) + X.nbytes
    rounds = len(model.history_["primal"]) if hasattr(model, "history_") else TREES
    solver = solver_of(model) if hasattr(model, "solver_") else ""
    return solver, rounds, found["seconds"] / rounds, workers / 1e6, found["client"] / 1e6


def _growth(shapes, models):
    """`models` maps a name to a model and the axis that it likes its chunks cut along."""
    costs = {name: [] for name in models}
    with harness.cluster(memory_limit="10GB") as client:
        for axis in sorted({axis for _, axis in models.values()}):
            for shape in ((20_000, 300), *shapes):  # the first loads the kernels
                X, y = generate(shape, axis)
                for name in (name for name in models if models[name][1] == axis):
                    costs[name].append(_costs(client, models[name][0], X, y))
                    print(name, shape, costs[name][-1], file=sys.stderr)
                del X, y
    rows = []
    for name, (_, (_, *small), (solver, *large)) in costs.items():
        pairs = [f"{cell(a)} → {cell(b)}" for a, b in zip(small, large, strict=True)]
        growth = large[1] / small[1], large[2] / small[2]
        rows.append((name, solver, pairs[0], pairs[1], growth[0], growth[1], pairs[3]))
    header = "asked for", "solver on the larger", "rounds", "seconds per round", "growth"
    return (*header, "growth of the workers' peak", "client's peak, MB"), rows


def _lasso(solver):
    return Lasso(0.01, solver=solver, max_iter=MOST_ROUNDS)


def rows():
    models = {
        "gram": (_lasso("gram"), 0),
        "newton": (LogisticRegression(solver="newton"), 0),
        "cocoa, dual": (LogisticRegression(C=1e-3, solver="cocoa", max_iter=5), 0),
        "parameter_server": (_lasso("parameter_server").set_params(max_iter=2), 0),
        "trees": (GBDTClassifier(n_estimators=TREES), 0),
        "cocoa, primal": (_lasso("cocoa"), 1),
        "working_set": (_lasso("working_set"), 1),
        "strads": (_lasso("strads").set_params(max_iter=2), 1),
    }
    write_table("more-rows", *_growth([(1_000_000, 100), (10_000_000, 100)], models))


def features():
    models = {
        "cocoa, primal": (_lasso("cocoa"), 1),
        "working_set": (_lasso("working_set"), 1),
        "trees": (GBDTClassifier(n_estimators=TREES), 1),
        "cocoa, dual": (LogisticRegression(C=1e-3, solver="cocoa", max_iter=5), 0),
    }
    write_table("more-features", *_growth([(50_000, 2000), (50_000, 20_000)], models))


def _multiply_matrices(_):
    matrix = np.ones((1000, 1000), np.float32)
    for _ in range(20):
        matrix @ matrix


def _count_in_bins(_):
    codes = np.random.default_rng(0).integers(256, size=1 << 22)
    for _ in range(30):
        np.bincount(codes)


def _two_tasks(client, task):
    homes = 2 * sorted(client.nthreads())
    client.gather([client.submit(task, i, workers=homes[i], pure=False) for i in range(2)])


def workers():
    """The same two chunks, on one single-threaded worker and on two.

    Two tasks that share nothing show how much the machine's second core can give at all.
    """
    seconds, solvers = {}, {}
    for n_workers in (1, 2):
        with harness.cluster(n_workers) as client:
            for task in (_multiply_matrices, _count_in_bins):
                control = harness.best_time(partial(_two_tasks, client, task))[0]
                seconds.setdefault(f"control{task.__name__.replace('_', ' ')}", []).append(control)
            for problem in problems("tall", "genotype", "fashion"):
                fit = partial(problem.ours().fit, *on_workers(client, problem))
                least, model = harness.best_time(fit, 4)
                seconds.setdefault(problem.name, []).append(least)
                solvers[problem.name] = solver_of(model)
            X, y, _, _ = workloads.load("events")
            data = harness.persist(client, X), harness.persist(client, y)
            fit = partial(GBDTClassifier(n_estimators=20).fit, *data)
            seconds.setdefault("20 trees, events", []).append(harness.best_time(fit, 2)[0])
    ratios = {name: one / two for name, (one, two) in seconds.items()}
    control = np.mean([ratio for name, ratio in ratios.items() if name.startswith("control")])
    table = [
        (name, solvers.get(name), *seconds[name], r, f"{r / control:.0%}")
        for name, r in ratios.items()
    ]
    header = "work", "solver", "one worker", "two", "speed-up", "share of the controls' speed-up"
    write_table("two-workers", header, table)


def blocks(n_workers=8):
    table = []
    with harness.cluster(n_workers, "2GB") as client:
        for problem in problems("lasso, glosses", "logistic, glosses"):
            data = on_workers(client, problem)
            for n_blocks in (2, 8, 32, 256):
                model = problem.ours(solver=CoCoA(n_blocks=n_blocks), tol=1e-3, max_iter=200)
                history = model.fit(*data).history_
                gap = model.dual_gap_ / history["primal"][-1]
                sent = float(np.median(history["bytes"])) / 1e6
                table.append((problem.name, solver_of(model), len(history["bytes"]), gap, sent))
                print(table[-1], file=sys.stderr)
    write_table("blocks", ("problem", "solver", "rounds", "gap", "MB per round"), table)


if __name__ == "__main__":
    run_sections(rows, features, workers, blocks)
