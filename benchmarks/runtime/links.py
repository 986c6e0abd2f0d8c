"""Two workers behind slow links: python -m benchmarks.runtime.links"""

import sys
import warnings
from copy import copy
from functools import partial

import dask.array as da
from distributed import wait

from benchmarks import harness, workloads
from benchmarks.harness import solver_of
from benchmarks.linear.problems import problems
from benchmarks.pages import write_table
from benchmarks.runtime import network
from daskml_cocoa import GBDTClassifier
from daskml_cocoa.solvers import CoCoA

LINKS = {
    "seconds": {},
    "with 1 ms of delay": {"delay": 0.001},
    "with 10 ms of delay": {"delay": 0.01},
    "at 100 Mbit/s": {"megabits": 100},
}


def read_on_workers(client, read, axis=0):
    """`harness.persist` for an array that each worker reads itself, as from a shared disk."""
    whole = read()
    spans = harness.spans(whole.shape[axis], len(client.nthreads()))
    chunks = []
    for span, home in zip(spans, sorted(client.nthreads()), strict=True):
        index = (slice(None), span) if axis else span
        future = client.submit(lambda index=index: copy(read()[index]), workers=[home], pure=False)
        chunks.append(da.from_delayed(future, whole[index].shape, meta=whole[:0]))
    persisted = da.concatenate(chunks, axis).persist()
    wait(persisted)
    return persisted


def _linear_data(name, part):
    (problem,) = problems(name)
    return problem.by_columns() if problem.wide_lasso and part == 0 else problem.data[part]


def _events(part):
    return workloads.load("events")[part]


def fits(client):
    """(problem, setting, a function that fits) for each row of the table."""
    for problem in problems("tall", "lasso, glosses", "logistic, glosses", "logistic, fashion"):
        read = partial(_linear_data, problem.name)
        X = read_on_workers(client, partial(read, 0), axis=int(problem.wide_lasso))
        y = read_on_workers(client, partial(read, 1))

        def fit(solver, problem=problem, X=X, y=y):
            return problem.ours(solver=solver).fit(X, y)

        yield problem.name, "auto", partial(fit, "auto")
        if problem.workload == "glosses":
            yield problem.name, "cocoa, 2 blocks", partial(fit, CoCoA(n_blocks=2))
    data = [read_on_workers(client, partial(_events, part)) for part in (0, 1)]
    yield "events", "10 trees", partial(GBDTClassifier(n_estimators=10).fit, *data)


def main():
    warnings.simplefilter("ignore")
    rows = {}
    for link, settings in LINKS.items():
        with network.linked_cluster(2, **settings) as client:
            for name, setting, fit in fits(client):
                seconds, model = harness.best_time(fit, 2)
                sent = getattr(model, "history_", {}).get("bytes")
                traffic = ("", "") if sent is None else (len(sent), float(sent.sum() / 1e6))
                solver = setting if sent is None else solver_of(model)
                rows.setdefault((name, setting), [name, solver, *traffic]).append(seconds)
                print(link, rows[name, setting], file=sys.stderr)
    header = ("problem", "solver", "rounds", "MB", *LINKS)
    write_table("links", header, rows.values())


if __name__ == "__main__":
    network.isolate()
    main()
