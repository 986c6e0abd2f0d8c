"""Bytes on the wire in a round: python -m benchmarks.runtime.traffic [workers...]

They are counted on the network interfaces, so they include Dask's own messages, TCP's headers and
the snapshots.
"""

import sys
import warnings
from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from distributed import wait

from benchmarks.harness import solver_of
from benchmarks.pages import write_table
from benchmarks.runtime import network
from daskml_cocoa import LogisticRegression
from daskml_cocoa.linear.solvers.quasi_newton.solver import QuasiNewton
from daskml_cocoa.solvers import CoCoA

FEATURES, ROWS_PER_WORKER, ENTRIES_PER_ROW, ROUNDS = 400_000, 200_000, 20, 30
SOLVERS = ("cocoa", "quasi_newton")


def _sparse_rows(seed, n_rows, n_features):
    """Half of a row's features are as frequent as words, by Zipf's law, and half are uniform."""
    draws = np.random.default_rng(seed).random((2, n_rows, ENTRIES_PER_ROW // 2))
    columns = np.hstack([n_features ** draws[0], n_features * draws[1]]).astype(np.int32).ravel()
    starts = np.arange(n_rows + 1) * ENTRIES_PER_ROW
    values = np.full(len(columns), ENTRIES_PER_ROW**-0.5)
    X = sp.csr_array((values, columns, starts), (n_rows, n_features))
    X.sum_duplicates()
    return X


def generate(n_rows, n_features, n_chunks):
    shape, meta = (n_rows // n_chunks, n_features), sp.csr_array((0, 0))
    chunks = [dask.delayed(_sparse_rows)(seed, *shape) for seed in range(n_chunks)]
    X = da.concatenate([da.from_delayed(chunk, shape, meta=meta) for chunk in chunks])
    X, y = dask.persist(X, da.random.default_rng(0).random(X.shape[0], chunks=shape[0]) < 0.5)
    wait([X, y])
    return X, y


class QuasiNewtonOnChunks(QuasiNewton):
    """Left to itself, it would merge small chunks, and leave some workers with no block."""

    def blocks(self, problem, data):
        in_runs = super().blocks(problem, data).in_runs
        return replace(data.row_blocks(data.n_chunks[0]), in_runs=in_runs)


def model_for(solver, X):
    """With a block for each chunk. It is weakly penalised, so that it does not stop early."""
    if solver == "cocoa":
        solver = CoCoA("dual", X.numblocks[0], local_steps=X.chunksize[0])
    else:
        solver = QuasiNewtonOnChunks()
    return LogisticRegression(C=1e4, solver=solver, tol=1e-12)


def per_round(model, X, y):
    """The bytes that a long fit moves beyond a short one's, for each further round."""
    rises, counts = [], []
    for most in (2, 4, 4 + ROUNDS):  # the first loads the kernels
        before = network.count_bytes()
        counts.append(len(model.set_params(max_iter=most).fit(X, y).history_["primal"]))
        rises.append(np.subtract(network.count_bytes(), before))
    assert model.n_blocks_ == X.numblocks[0]
    return (rises[2] - rises[1]) / (counts[2] - counts[1])


def measure(n_workers):
    with network.linked_cluster(n_workers):
        X, y = generate(ROWS_PER_WORKER * n_workers, FEATURES, n_workers)
        for solver in SOLVERS:
            model = model_for(solver, X)
            moved = per_round(model, X, y)
            hub, *workers = moved / (8 * FEATURES)
            sent, received = map(max, zip(*workers, strict=True))
            yield solver_of(model), n_workers, float(hub.sum()), float(sent), float(received)


if __name__ == "__main__":
    network.isolate()
    warnings.simplefilter("ignore")
    rows = [row for count in sys.argv[1:] or [8, 16] for row in measure(int(count))]
    copies = "client and scheduler, both ways", "most sent by a worker", "most received"
    write_table("traffic", ("solver", "workers", *copies), rows, update=bool(sys.argv[1:]))
