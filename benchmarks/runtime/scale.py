"""Twice the workers, and ten times the data.

python -m benchmarks.runtime.scale [workers] [growth]
"""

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

TREES = 5
SHAPES = {
    "rows": [(1_000_000, 100), (10_000_000, 100)],
    "features": [(50_000, 2000), (50_000, 20_000)],
}
MODELS = {
    "gram": Lasso(0.01, solver="gram", max_iter=20),
    "newton": LogisticRegression(solver="newton"),
    "cocoa, dual": LogisticRegression(C=1e-3, solver="cocoa", max_iter=5),
    "cocoa, primal": Lasso(0.01, solver="cocoa", max_iter=20),
    "working_set": Lasso(0.01, solver="working_set", max_iter=20),
    "trees": GBDTClassifier(n_estimators=TREES),
}


def generate(shape, axis):
    """Uniform float32 features in two chunks along `axis`, and labels that ten of them explain."""
    rng = da.random.default_rng(0)
    chunks = [size // 2 if each == axis else size for each, size in enumerate(shape)]
    X = rng.random(shape, chunks=chunks, dtype=np.float32).persist()
    y = (X[:, :10].sum(axis=1) + rng.normal(size=shape[0], chunks=chunks[0]) > 5).persist()
    wait([X, y])
    return X, y


def _costs(client, model, X, y):
    """The solver, its rounds, seconds a round, and the workers' peak bytes with X."""
    model, seconds = clone(model), []

    def fit():
        seconds.append(harness.best_time(lambda: model.fit(X, y), 1)[0])

    peak = harness.peak_memory(fit, client) + X.nbytes
    rounds = len(model.history_["primal"]) if hasattr(model, "history_") else TREES
    solver = solver_of(model) if hasattr(model, "solver_") else ""
    return solver, rounds, seconds[0] / rounds, peak


def _growth(client, shapes, axis, names):
    """A row for each model, on chunks that are cut along `axis`."""
    costs = {name: [] for name in names}
    for shape in ((20_000, 300), *shapes):  # the first loads the kernels
        X, y = generate(shape, axis)
        for name in names:
            costs[name].append(_costs(client, MODELS[name], X, y))
        del X, y
    for name, (_, (_, *small), (solver, *large)) in costs.items():
        rounds, seconds, _ = (f"{cell(a)} → {cell(b)}" for a, b in zip(small, large, strict=True))
        yield name, solver, rounds, seconds, large[1] / small[1], large[2] / small[2]


def growth():
    by_columns = ["cocoa, primal", "working_set"]
    cases = [
        ("rows", 0, ["gram", "newton", "cocoa, dual", "trees"]),
        ("rows", 1, by_columns),
        ("features", 1, [*by_columns, "trees"]),
        ("features", 0, ["cocoa, dual"]),
    ]
    with harness.cluster(memory_limit="10GB") as client:
        rows = [
            (grown, *row)
            for grown, axis, names in cases
            for row in _growth(client, SHAPES[grown], axis, names)
        ]
    header = "ten times the", "asked for", "solver on the larger", "rounds", "seconds per round"
    write_table("growth", (*header, "growth", "growth of the workers' peak"), rows)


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


if __name__ == "__main__":
    run_sections(workers, growth)
