"""Linear models against scikit-learn, celer, skglm and Snap ML.

    python -m benchmarks.linear.speed [WORD ...]      # the problems whose names contain a word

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
from benchmarks.linear.problems import problems
from daskml_cocoa.solvers import CoCoA

ACCURACY = 1e-4
TOLERANCES = [10 ** (-k / 2) for k in range(19)]
# A peer is dropped at a fit that is still inaccurate and already this much slower than another.
PATIENCE = 1.2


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


def race(problem, make, X, y, limit=np.inf, accuracy=ACCURACY, rung=0):
    """The time at the loosest tolerance that is accurate enough, and that fit."""
    while rung < len(TOLERANCES):
        fit = partial(_fit, make, TOLERANCES[rung], X, y)
        seconds, model = harness.best_time(fit, 1)
        error = problem.error(model)
        package = type(model).__module__.partition(".")[0]
        print(f"{problem.name}, {package}: {error:.1e} off in {seconds:.2f} s", file=sys.stderr)
        if error <= accuracy:
            if seconds < 10:
                seconds = min(seconds, harness.best_time(fit, 1 if seconds > 2 else 3)[0])
            return SimpleNamespace(seconds=seconds, model=model)
        if seconds > limit:
            break
        # A rung gains about a digit, so a slow fit that is many digits off can skip some.
        rung += max(1, int(np.log10(error / accuracy)) - 1) if seconds > 2 else 1
    return SimpleNamespace(seconds=np.inf, model=None, error=error, spent=seconds)


def _fit(make, tol, X, y):
    return make(tol).fit(X, y)


def fastest_peer(problem):
    best, notes = (np.inf, None), []
    for name, make, X in peers(problem):
        if name == "skglm":  # so that its compiling is not timed
            _fit(make, 1e-2, X[:200, :50], problem.data[1][:200])
        result = race(problem, make, X, problem.data[1], PATIENCE * best[0])
        best = min(best, (result.seconds, name))
        if result.model is None:
            notes.append(f"{name}: {result.error:.1e} off after {result.spent:.3g}")
        else:
            notes.append(f"{name}: {result.seconds:.3g}")
    return best[0], "; ".join(notes)


def ours(problem, X, y, solver, accuracy=ACCURACY):
    """A first fit loads the kernels, and its history tells which tolerances are worth trying."""
    history = problem.ours(solver=solver, tol=accuracy).fit(X, y).history_
    near = np.argmax(history["primal"] <= problem.optimum * (1 + accuracy))
    gap = 1 - history["dual"][near - 1] / history["primal"][near - 1] if near else 1.0
    rung = sum(tol > gap for tol in TOLERANCES)
    make = partial(_ours, problem, solver)
    return race(problem, make, X, y, accuracy=accuracy, rung=min(rung, len(TOLERANCES) - 1))


def _ours(problem, solver, tol):
    return problem.ours(solver=solver, tol=tol)


def on_workers(client, problem):
    X = problem.by_columns() if problem.wide_lasso else problem.data[0]
    by_columns = int(problem.wide_lasso)
    return harness.persist(client, X, by_columns), harness.persist(client, problem.data[1])


def compare(problem):
    peer, notes = fastest_peer(problem)
    X = problem.by_columns() if problem.wide_lasso else problem.data[0]
    results = {"auto, no client": ours(problem, X, problem.data[1], "auto")}
    with harness.cluster() as client:
        X, y = on_workers(client, problem)
        results["auto, two workers"] = ours(problem, X, y, "auto")
        if problem.workload in ("genotype", "glosses"):
            results["CoCoA(n_blocks=2)"] = ours(problem, X, y, CoCoA(n_blocks=2))
    rows = []
    for setting, found in results.items():
        sent = found.model.history_["bytes"]
        times = found.seconds, peer / found.seconds
        rows.append((setting, found.model.solver_, *times, len(sent), float(sent.sum() / 1e6)))
    header = ("seconds", "fastest peer / ours", "rounds", "MB sent")
    harness.print_table((problem.name, "solver", *header), rows)
    print(f"\nPeers' seconds: {notes}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for each in problems(*sys.argv[1:]):
        compare(each)
