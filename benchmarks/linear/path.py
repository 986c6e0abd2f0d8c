"""A Lasso path against adelie's and celer's: python -m benchmarks.linear.path"""

import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from celer import celer_path

from benchmarks import harness
from benchmarks.linear.problems import problems
from benchmarks.linear.trace import short_by
from benchmarks.pages import cell, ratio, write_table
from daskml_cocoa import Lasso

ACCURACY = 1e-4
LONGEST = 20  # seconds, after which a peer that is still inaccurate is stopped


def _celer(X, y, alphas, tol):
    """Seconds and coefficients."""
    alphas = alphas.astype(X.dtype)  # celer takes only one precision at a time
    fit = partial(celer_path, X, y, "lasso", alphas=alphas, tol=tol, prune=True)
    seconds, (_, coefs, _) = harness.best_time(fit, 1)
    return seconds, coefs


def _adelie(X, y, alphas, tol):
    script = Path(__file__).with_name("peers_adelie.py")
    with tempfile.TemporaryDirectory() as folder:
        for name, array in {"X": X, "y": y, "alphas": alphas}.items():
            np.save(f"{folder}/{name}.npy", array)
        subprocess.run([harness.ADELIE_PYTHON, "-P", script, folder, str(tol)], check=True)
        with np.load(f"{folder}/path.npz") as found:
            return float(found["seconds"]), found["coefs"]


#: With the loosest tolerance worth a try.
PEERS = {"adelie": (_adelie, 1e-5), "celer": (_celer, 1e-4)}


def _objectives(X, y, alphas, coefs):
    used = np.flatnonzero(coefs.any(axis=1))
    X, y, coefs = X[:, used].astype(float), y.astype(float), coefs[used].astype(float)
    losses = [np.mean((y - X @ coef) ** 2) / 2 for coef in coefs.T]
    return losses + alphas * np.abs(coefs).sum(axis=0)


def compare(problem):
    """100 alphas down to a hundredth of the largest, each to within 1e-4 of its objective."""
    X, y = problem.data
    X, y = np.asfortranarray(X - X.mean(axis=0)), (y - y.mean()).astype(X.dtype)
    alphas = np.abs(y @ X).max() / len(y) * np.geomspace(1, 0.01, 100)
    ours = partial(Lasso.path, X if problem.wide_lasso else X.copy("C"), y, alphas=alphas)
    reached, cells, accurate = _objectives(X, y, alphas, ours()[1]), {}, {}
    for name, (peer, loosest) in PEERS.items():
        for tol in loosest / 10.0 ** np.arange(8):
            seconds, coefs = peer(X, y, alphas, tol)
            excess = (_objectives(X, y, alphas, coefs) / reached - 1).max()
            if excess <= ACCURACY:
                cells[name], accurate[name] = cell(seconds), (seconds, tol)
                break
            cells[name] = short_by(excess, seconds)
            if seconds > LONGEST and tol < loosest:
                break
    best = min(accurate, key=accurate.get)
    peer = partial(PEERS[best][0], X, y, alphas, accurate[best][1])
    mine, theirs = np.transpose([(harness.best_time(ours, 1)[0], peer()[0]) for _ in range(3)])
    cells[best] = np.median(theirs)
    return problem.workload, np.median(mine), *cells.values(), ratio(theirs, mine)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows = [compare(problem) for problem in problems("lasso, tall", "lasso, genotype")]
    write_table("lasso-path", ("data", "seconds", *PEERS, "speed-up"), rows)
