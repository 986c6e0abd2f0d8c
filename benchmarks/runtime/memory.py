"""Whether fits keep to their account of memory, and what many partitions cost.

python -m benchmarks.runtime.memory [stated] [tall] [wide] [classes] [partitions]
"""

import logging
import os
import time
from contextlib import contextmanager

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import scipy.sparse as sp

from benchmarks import harness
from benchmarks.pages import print_table, ratio, write_table
from daskml_cocoa import (
    GBDTClassifier,
    Lasso,
    LinearSVC,
    LogisticRegression,
    Ridge,
    RidgeCV,
    TableEncoder,
    indexable,
)
from daskml_cocoa.solvers import CoCoA

LIMIT = 1_200_000_000  # of each of two workers
CHUNK_BYTES = 16_000_000
PER_ROW = 100  # entries of the wide data
#: Features and classes. Only the wide data is sparse.
SHAPES = {"tall": (50, 2), "wide": (200_000, 2), "classes": (500, 30), "square": (2000, 2)}
SHORT = {"max_iter": 3, "random_state": 0}
FITS = {
    "gram": lambda: Ridge(solver="gram"),
    "RidgeCV": lambda: RidgeCV(cv=3),
    "leave-one-out": RidgeCV,
    "newton": lambda: LogisticRegression(solver="newton", **SHORT),
    "quasi_newton": lambda: LogisticRegression(solver="quasi_newton", **SHORT),
    "cocoa, dual": lambda: LinearSVC(solver=CoCoA("dual"), **SHORT),
    "cocoa, primal": lambda: Lasso(1e-4, solver=CoCoA("primal"), **SHORT),
    "working_set": lambda: Lasso(1e-4, solver="working_set", **SHORT),
    "strads": lambda: Lasso(1e-4, solver="strads", max_iter=1),
    "parameter_server": lambda: Lasso(1e-4, solver="parameter_server", max_iter=1),
    "trees": lambda: GBDTClassifier(n_estimators=1, max_depth=4),
}
CASES = {
    "tall": ["gram", "newton", "cocoa, dual", "cocoa, primal", "trees"],
    "wide": ["quasi_newton", "cocoa, dual", "working_set", "trees"],
    "classes": ["quasi_newton", "cocoa, dual", "trees"],
}
#: Measured on little data only, since they are slow or meant for narrow data.
FURTHER = {
    "tall": ["quasi_newton", "strads", "parameter_server"],
    "wide": ["cocoa, primal"],
    "classes": ["newton"],
    "square": ["gram", "RidgeCV", "leave-one-out", "newton", "quasi_newton"],
}


def _chunk(shape, n_rows, seed):
    rng, n_features = np.random.default_rng(seed), SHAPES[shape][0]
    if shape != "wide":
        return rng.random((n_rows, n_features)) - 0.5
    stride = n_features // PER_ROW
    columns = rng.integers(stride, size=(n_rows, PER_ROW)) + stride * np.arange(PER_ROW)
    starts = np.arange(0, columns.size + 1, PER_ROW, dtype=np.int32)
    parts = rng.random(columns.size) - 0.5, columns.astype(np.int32).ravel(), starts
    return sp.csr_array(parts, (n_rows, n_features))


def _labels(chunk, n_classes):
    score = chunk @ (np.arange(chunk.shape[1]) % 25 == 0)
    return (np.argsort(np.argsort(score)) * n_classes // len(score)).astype(np.int32)


def lazy_data(shape, nbytes):
    n_features, n_classes = SHAPES[shape]
    height = CHUNK_BYTES // (12 * PER_ROW if shape == "wide" else 8 * n_features)
    make, meta = dask.delayed(_chunk), _chunk(shape, 0, 0)
    X = da.concatenate(
        [
            da.from_delayed(make(shape, height, seed), (height, n_features), meta=meta)
            for seed in range(round(nbytes / CHUNK_BYTES))
        ]
    )
    return X, X.map_blocks(_labels, n_classes, drop_axis=1, meta=np.empty(0, np.int32))


@contextmanager
def statements():
    """The most that the account says each worker may hold, by address."""
    stated, logger = {}, logging.getLogger("daskml_cocoa")

    def note(record):
        if record.levelno == logging.DEBUG:
            address, _, most = record.args
            stated[address] = max(stated.get(address, 0), most)
        return record.levelno > logging.DEBUG

    logger.setLevel(logging.DEBUG)
    logger.addFilter(note)
    try:
        yield stated
    finally:
        logger.removeFilter(note)
        logger.setLevel(logging.NOTSET)


def _stated_row(client, shape, name):
    FITS[name]().fit(*lazy_data(shape, 4 * CHUNK_BYTES))  # which loads the kernels
    time.sleep(0.5)  # in which the workers free that fit
    data = lazy_data(shape, 12 * CHUNK_BYTES)
    with statements() as stated:
        peaks = harness.peak_memory_by_worker(lambda: FITS[name]().fit(*data), client)
    said, measured = max(stated.values()), max(peaks.values())
    return f"{shape}, {name}", said / 1e6, measured / 1e6, said / measured


def stated():
    cases = [(s, name) for each in (CASES, FURTHER) for s, names in each.items() for name in names]
    with harness.cluster() as client:
        rows = [_stated_row(client, *case) for case in sorted(cases)]
    print_table(("fit", "stated, MB", "measured, MB", "ratio"), rows)
    ratios = np.quantile([row[-1] for row in rows], [0, 0.5, 1])
    write_table("memory-stated", ("fits", "least", "median", "greatest"), [(len(rows), *ratios)])


def _outcome(client, shape, name, times):
    pids = client.run(os.getpid)
    earlier = {address: len(client.get_events(address)) for address in pids}
    client.run(harness.reset_peak)
    try:
        FITS[name]().fit(*lazy_data(shape, times * harness.CORES * LIMIT))
        refused = False
    except MemoryError:
        refused = True
    if client.run(os.getpid) != pids:
        return "**a worker died**"
    events = [event for at, count in earlier.items() for _, event in client.get_events(at)[count:]]
    if any(event.get("status") == "paused" for event in events):
        return "**a worker paused**"
    peak = max(client.run(harness.status, "VmHWM").values())
    return f"{'refused, ' * refused}{peak / LIMIT:.0%}"


@contextmanager
def small_cluster(n_workers=harness.CORES, limit=LIMIT):
    """Of workers that are spawned, as Dask's are. A forked one seems 100 MB smaller than it is."""
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": "spawn"}),
        harness.cluster(n_workers, memory_limit=limit) as client,
    ):
        yield client


def _limits(shape):
    with small_cluster() as client:
        for name in CASES[shape]:
            outcomes = (_outcome(client, shape, name, times) for times in (0.3, 0.7, 3))
            header = "fit", "0.3 times", "0.7 times", "3 times"
            write_table("memory-limits", header, [(f"{shape}, {name}", *outcomes)], update=True)


def _partition(number):
    rng = np.random.default_rng(number)
    table = pd.DataFrame({"a": rng.random(200), "b": rng.random(200)})
    return table.assign(town=rng.choice(list("pqrst"), 200), y=(table.a > table.b).astype(int))


def _works(n_partitions, model):
    def table():
        return dd.from_map(_partition, range(n_partitions), meta=_partition(0)[:0])

    def select():
        (rows,) = indexable(table())
        return rows.iloc[np.arange(0, 200 * n_partitions, 3)].a.sum().compute()

    def predict():
        df = table()
        return df.assign(p=model.predict(df[["a", "b"]])).p.sum().compute()

    return {
        "Dask alone: a sum": lambda: table().a.sum().compute(),
        "`TableEncoder.fit`": lambda: TableEncoder().fit(table().drop(columns="y")),
        "`LogisticRegression.fit`": lambda: LogisticRegression().fit(
            table()[["a", "b"]], table().y
        ),
        "`indexable`, and a third of the rows": select,
        "`predict`, with `assign`": predict,
    }


def partitions():
    model = Ridge().fit(_partition(0)[["a", "b"]], _partition(0).y)
    with dask.config.set(harness.NO_MONITORS), harness.cluster() as client:

        def cpu(work):
            before = time.process_time() + sum(client.run(time.process_time).values())
            work()
            return time.process_time() + sum(client.run(time.process_time).values()) - before

        rows, many = [], _works(3000, model)
        for name, work in _works(100, model).items():
            work()  # which loads the kernels
            turns = [(cpu(many[name]), cpu(work)) for _ in range(3)]
            rows.append((name, ratio(*np.transpose(turns))))
    write_table("many-partitions", ("work", "growth of the CPU time"), rows)


if __name__ == "__main__":
    limits = {shape: lambda shape=shape: _limits(shape) for shape in CASES}
    harness.run_sections(stated, partitions, **limits)
