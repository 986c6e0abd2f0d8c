"""How linear fits grow with the classes and with the length of a path.

python -m benchmarks.linear.scaling [classes] [path]
"""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from benchmarks import harness, workloads
from benchmarks.harness import run_sections, solver_of
from benchmarks.linear.problems import problems
from benchmarks.pages import cell, write_table
from daskml_cocoa import Lasso, LinearSVC, LogisticRegression

ACCURACY = 1e-4
LONGEST = 20  # seconds, after which a peer that is still inaccurate is stopped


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
        rows.append((f"`{type(model).__name__}`", solver_of(model), peak / model.coef_.nbytes))
    write_table("classes", ("model", "solver", "peak memory over the size of `coef_`"), rows)


def _celer(X, y, alphas):
    """(seconds, coefficients) at ever tighter tolerances."""
    from celer import celer_path

    alphas = alphas.astype(X.dtype)  # celer takes only one precision at a time
    for tol in (1e-4, 1e-5, 1e-6, 1e-7, 1e-8):
        fit = partial(celer_path, X, y, "lasso", alphas=alphas, tol=tol, prune=True)
        seconds, (_, coefs, _) = harness.best_time(fit, 1)
        yield seconds, coefs


def _adelie(X, y, alphas):
    script = Path(__file__).with_name("peers_adelie.py")
    with tempfile.TemporaryDirectory() as folder:
        for name, array in {"X": X, "y": y, "alphas": alphas}.items():
            np.save(f"{folder}/{name}.npy", array)
        for tol in 10.0 ** -np.arange(5, 13):
            subprocess.run([harness.ADELIE_PYTHON, "-P", script, folder, str(tol)], check=True)
            with np.load(f"{folder}/path.npz") as found:
                seconds, coefs = float(found["seconds"]), found["coefs"]
            yield seconds, coefs


def path():
    """100 alphas down to a hundredth of the largest, each to within 1e-4 of its objective."""
    rows = []
    for problem in problems("lasso, tall", "lasso, genotype"):
        X, y = problem.data
        X, y = np.asfortranarray(X - X.mean(axis=0)), (y - y.mean()).astype(X.dtype)
        alphas = np.abs(y @ X).max() / len(y) * np.geomspace(1, 0.01, 100)
        given = X if problem.wide_lasso else np.ascontiguousarray(X)
        ours, (_, coefs, _) = harness.best_time(partial(Lasso.path, given, y, alphas=alphas), 2)
        solver = solver_of(Lasso(alphas[-1], fit_intercept=False).fit(given, y))
        reached = _objectives(X, y, alphas, coefs)
        for name, peer in {"adelie": _adelie, "celer": _celer}.items():
            for theirs, their_coefs in peer(X, y, alphas):
                excess = (_objectives(X, y, alphas, their_coefs) / reached - 1).max()
                if excess <= ACCURACY or theirs > LONGEST:
                    break
            over = "" if excess <= ACCURACY else "over "
            times = ours, name, over + cell(theirs), over + cell(theirs / ours)
            rows.append((problem.workload, solver, *times, float(excess)))
    header = "data", "solver", "seconds", "peer", "its seconds", "speed-up", "its worst excess"
    write_table("lasso-path", header, rows)


def _objectives(X, y, alphas, coefs):
    used = np.flatnonzero(coefs.any(axis=1))
    X, y, coefs = X[:, used].astype(float), y.astype(float), coefs[used].astype(float)
    losses = [np.mean((y - X @ coef) ** 2) / 2 for coef in coefs.T]
    return losses + alphas * np.abs(coefs).sum(axis=0)


if __name__ == "__main__":
    run_sections(classes, path)
