"""What one more round costs, on generated sparse rows in which every row takes a step."""

from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from distributed import wait

from daskml_cocoa import LogisticRegression
from daskml_cocoa.linear.solvers.quasi_newton.solver import QuasiNewton
from daskml_cocoa.solvers import CoCoA

ENTRIES_PER_ROW = 20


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


def per_round(model, X, y, read_counters, rounds):
    """By how much some counters rise in a long fit over a short one, for each further round."""
    rises, counts = [], []
    for most in (2, 4, 4 + rounds):  # the first loads the kernels
        before = read_counters()
        counts.append(len(model.set_params(max_iter=most).fit(X, y).history_["primal"]))
        rises.append(np.subtract(read_counters(), before))
    assert model.n_blocks_ == X.numblocks[0]
    return (rises[2] - rises[1]) / (counts[2] - counts[1])
