"""Linear models against scikit-learn, celer, skglm and Snap ML.

    python -m benchmarks.linear [WORD ...]      # the problems whose names contain a word

Each time is that of a warm fit which ends within 1e-4 of the optimal objective. Every contestant,
this library included, gets the loosest tolerance that does so and the memory layout it likes best.
"""

import sys
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp
from sklearn import linear_model, svm

from benchmarks import harness
from benchmarks.problems import problems
from daskml_cocoa.solvers import CoCoA

ACCURACY = 1e-4
TOLERANCES = [10 ** (-k / 2) for k in range(19)]
# A peer is dropped at a fit that is still inaccurate and already this much slower than another.
PATIENCE = 1.5


def peers(problem):
    """(name, tol -> estimator, X) for each peer, the likely winner first."""
    import celer
    import skglm
    import snapml

    X, _ = problem.data
    many = {"max_iter": 100_000}
    if problem.model == "lasso":
        columns, alpha = problem.by_columns(), problem.alpha
        lasso = partial(linear_model.Lasso, alpha, **many)
        if not problem.wide_lasso:
            yield "scikit-learn, precompute", lambda tol: lasso(tol=tol, precompute=True), columns
        yield "skglm", lambda tol: skglm.Lasso(alpha, tol=tol * alpha), columns
        yield "celer", lambda tol: celer.Lasso(alpha, tol=tol), columns
        if problem.wide_lasso:
            yield "scikit-learn", lambda tol: lasso(tol=tol), columns
    elif problem.model == "logistic":
        for solver in ("newton-cg" if sp.issparse(X) else "newton-cholesky", "lbfgs"):
            make = partial(linear_model.LogisticRegression, solver=solver, **many)
            yield f"scikit-learn, {solver}", lambda tol, make=make: make(tol=tol / 100), X
    else:
        make = partial(svm.LinearSVC, loss=problem.model, dual=problem.model == "hinge", **many)
        yield "scikit-learn", lambda tol: make(tol=tol if sp.issparse(X) else tol / 100), X
        snap = partial(
            snapml.SupportVectorMachine, loss=problem.model, fit_intercept=True, n_jobs=2
        )
        yield "Snap ML", lambda tol: snap(tol=tol / 100), X


def race(problem, make, X, y, limit=np.inf, accuracy=ACCURACY):
    """The time at the loosest tolerance that is accurate enough, and that fit."""
    rung = 0
    while rung < len(TOLERANCES):
        fit = partial(_fit, make, TOLERANCES[rung], X, y)
        seconds, model = harness.best_time(fit, 1)
        error = problem.error(model)
        if error <= accuracy:
            if seconds < 10:
                seconds = min(seconds, harness.best_time(fit, 1 if seconds > 2 else 3)[0])
            return SimpleNamespace(seconds=seconds, model=model)
        if seconds > limit and rung:  # the first fit may include compiling
            break
        # A rung gains about a digit, so a slow fit that is many digits off can skip some.
        rung += max(1, int(np.log10(error / accuracy)) - 1) if seconds > 2 else 1
    return SimpleNamespace(seconds=np.inf, model=None, error=error, spent=seconds)


def _fit(make, tol, X, y):
    return make(tol).fit(X, y)


def fastest_peer(problem):
    best, notes = (np.inf, None), []
    for name, make, X in peers(problem):
        result = race(problem, make, X, problem.data[1], PATIENCE * best[0])
        best = min(best, (result.seconds, name))
        if result.model is None:
            notes.append(f"{name}: {result.error:.1e} off after {result.spent:.3g}")
        else:
            notes.append(f"{name}: {result.seconds:.3g}")
    return best[0], "; ".join(notes)


def ours(problem, X, y, solver):
    result = race(problem, lambda tol: problem.ours(solver=solver, tol=tol), X, y)
    result.certified, _ = harness.best_time(lambda: problem.ours(solver=solver).fit(X, y), 1)
    return result


def on_workers(client, problem):
    X = problem.by_columns() if problem.wide_lasso else problem.data[0]
    by_columns = int(problem.wide_lasso)
    return harness.persist(client, X, by_columns), harness.persist(client, problem.data[1])


def main(words):
    warnings.simplefilter("ignore")
    peer_rows, rows = [], []
    for problem in problems(*words):
        peer, notes = fastest_peer(problem)
        peer_rows.append((problem.name, notes))
        X = problem.by_columns() if problem.wide_lasso else problem.data[0]
        results = {"auto, no client": ours(problem, X, problem.data[1], "auto")}
        with harness.cluster() as client:
            X, y = on_workers(client, problem)
            results["auto, two workers"] = ours(problem, X, y, "auto")
            if problem.workload in ("genotype", "glosses"):
                results["CoCoA(n_blocks=2)"] = ours(problem, X, y, CoCoA(n_blocks=2))
        for setting, found in results.items():
            model = found.model
            figures = (
                found.seconds,
                peer / found.seconds,
                found.certified,
                len(model.history_["primal"]),
            )
            megabytes = float(model.history_["bytes"].sum() / 1e6)
            rows.append((problem.name, setting, model.solver_, *figures, megabytes))
    harness.print_table(("problem", "peers' seconds"), peer_rows)
    header = ("seconds", "fastest peer / ours", "seconds at default tol", "rounds", "MB sent")
    harness.print_table(("problem", "setting", "solver", *header), rows)


if __name__ == "__main__":
    main(sys.argv[1:])
