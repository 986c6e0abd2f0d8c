"""How linear fits grow with the workers, the classes and the length of a path.

    python -m benchmarks.linear.scaling [logistic] [lasso] [hinge] [classes] [path]

The first three are critical paths, as in `benchmarks.runtime.critical_path`.
"""

import sys
import warnings
from functools import partial

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from distributed import wait

from benchmarks import harness, workloads
from benchmarks.linear.problems import problems
from benchmarks.runtime.critical_path import CHUNKS, compare
from daskml_cocoa import Lasso, LinearSVC, LogisticRegression

ROWS, FEATURES, PER_ROW = 2_400_000, 500_000, 30
MODELS = {
    "logistic": LogisticRegression(),
    "lasso": Lasso(alpha=2e-6),
    "hinge": LinearSVC(loss="hinge"),
}


def _chunk(seed, rows):
    """Rows of about unit length, whose features are as unequal in frequency as words are."""
    rng = np.random.default_rng([1, seed])
    columns = (FEATURES ** rng.random(rows * PER_ROW)).astype(np.int32)
    starts = np.arange(0, len(columns) + 1, PER_ROW, dtype=np.int32)
    X = sp.csr_array((np.full(len(columns), PER_ROW**-0.5), columns, starts), (rows, FEATURES))
    X.sum_duplicates()
    score = X @ np.random.default_rng(0).normal(0, 3, FEATURES)
    return X, (score - np.median(score) + rng.logistic(size=rows) > 0).astype(float)


def tall_sparse():
    rows = ROWS // CHUNKS
    pairs = [dask.delayed(_chunk, nout=2)(seed, rows) for seed in range(CHUNKS)]
    X = da.concatenate(
        [da.from_delayed(X, (rows, FEATURES), meta=sp.csr_array((0, 0))) for X, _ in pairs]
    )
    y = da.concatenate([da.from_delayed(y, (rows,), float) for _, y in pairs])
    X, y = dask.persist(X, y)
    wait([X, y])
    return X, y


def classes():
    """The glosses' words, hashed onto a twentieth of 2²⁰ columns."""
    X, y, _, _ = workloads.load("glosses")
    rng = np.random.default_rng(0)
    used = rng.choice(2**20, 2**20 // 20, replace=False).astype(np.int32)
    X = sp.csr_array((X.data, rng.choice(used, X.shape[1])[X.indices], X.indptr), (len(y), 2**20))
    X.sum_duplicates()
    rows = []
    for model in (LogisticRegression(), LinearSVC(C=0.1)):
        model.fit(X[:300], y[:300] % 3)
        peak = harness.peak_memory(partial(model.fit, X, y))
        rows.append((type(model).__name__, model.solver_, peak / model.coef_.nbytes))
    harness.print_table(("45 classes", "solver", "peak memory over `coef_` (goal 3)"), rows)


def path():
    """100 alphas down to a hundredth of the largest, each to a gap of 1e-4 of its objective."""
    from celer import celer_path

    rows = []
    for problem in problems("lasso, tall", "lasso, genotype"):
        X, y = problem.data
        X, y = np.asfortranarray(X - X.mean(axis=0)), (y - y.mean()).astype(X.dtype)
        alphas = np.abs(y @ X).max() / len(y) * np.geomspace(1, 0.01, 100)
        given = X if problem.wide_lasso else np.ascontiguousarray(X)
        ours, (_, coefs, _) = harness.best_time(partial(Lasso.path, given, y, alphas=alphas), 2)
        peer = partial(celer_path, X, y, "lasso", alphas=alphas, tol=1e-4, prune=True)
        theirs, (_, their_coefs, _) = harness.best_time(peer, 1)
        objectives = [_objectives(X, y, alphas, each) for each in (coefs, their_coefs)]
        errors = (objectives / np.min(objectives, axis=0) - 1).max(axis=1).tolist()
        rows.append((problem.workload, ours, theirs, theirs / ours, *errors))
    header = ("100-value Lasso path", "seconds", "celer", "ratio (goal 1.5)")
    harness.print_table((*header, "worst excess objective", "celer's"), rows)


def _objectives(X, y, alphas, coefs):
    used = np.flatnonzero(coefs.any(axis=1))
    X, y, coefs = X[:, used].astype(float), y.astype(float), coefs[used].astype(float)
    losses = [np.mean((y - X @ coef) ** 2) / 2 for coef in coefs.T]
    return losses + alphas * np.abs(coefs).sum(axis=0)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    wanted = sys.argv[1:] or [*MODELS, "classes", "path"]
    if names := [name for name in wanted if name in MODELS]:
        compare({name: (tall_sparse, MODELS[name]) for name in names})
    for benchmark in (classes, path):
        if benchmark.__name__ in wanted:
            benchmark()
