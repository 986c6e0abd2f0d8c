"""Linear models against scikit-learn, celer, skglm and Snap ML.

    python -m benchmarks.linear.speed [WORD ...]      # the problems whose names contain a word

Our fits have default settings. A peer gets the loosest tolerance that ends within 1e-4 of the
optimal objective, and every library gets the memory layout that it likes best.
"""

import sys
import warnings
from functools import partial
from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp
from sklearn import linear_model, svm

from benchmarks import harness
from benchmarks.harness import solver_of
from benchmarks.linear.problems import WEAK_L1, problems
from benchmarks.linear.trace import short_by
from benchmarks.pages import cell, ratio, write_table

ACCURACY = 1e-4
TOLERANCES = [10 ** (-k / 2) for k in range(19)]
# A peer is stopped at a fit that is still inaccurate and already this much slower than another.
PATIENCE = 1.2
# In seconds: a shorter fit never stops a peer, and a longer one always does. A whole search may
# take three times the second.
SHORTEST, LONGEST = 5, 60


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
    elif problem.model == "L1 logistic":
        make = partial(linear_model.LogisticRegression, solver="liblinear", **WEAK_L1, **many)
        yield "scikit-learn, liblinear", lambda tol: make(tol=tol / 100), X
    elif problem.model in ("logistic", "multinomial"):
        narrow = problem.model == "logistic" and X.shape[1] < 1000
        for solver in ("newton-cholesky" if narrow else "newton-cg", "lbfgs"):
            make = partial(linear_model.LogisticRegression, solver=solver, **many)
            yield f"scikit-learn, {solver}", lambda tol, make=make: make(tol=tol / 100), X
    else:
        make = partial(svm.LinearSVC, loss=problem.model, dual=problem.model == "hinge", **many)
        yield "scikit-learn", lambda tol: make(tol=tol if sp.issparse(X) else tol / 100), X
        snap = partial(
            snapml.SupportVectorMachine, loss=problem.model, fit_intercept=True, n_jobs=2
        )
        yield "Snap ML", lambda tol: snap(tol=tol / 100), X


def race(problem, make, X, y, limit=LONGEST, accuracy=ACCURACY, rung=0):
    """The fit at the loosest tolerance that is accurate enough, its time, and a way to repeat it.

    The first tolerance tried never ends the search, as a peer may hardly have begun at it.
    """
    spent, first = 0.0, rung
    while rung < len(TOLERANCES):
        fit = partial(_fit, make, TOLERANCES[rung], X, y)
        seconds, model = harness.best_time(fit, 1)
        error = problem.error(model)
        package = type(model).__module__.partition(".")[0]
        print(f"{problem.name}, {package}: {error:.1e} off in {seconds:.2f} s", file=sys.stderr)
        if error <= accuracy:
            if seconds < 10:
                seconds = min(seconds, harness.best_time(fit, 1 if seconds > 2 else 3)[0])
            return SimpleNamespace(seconds=seconds, model=model, fit=fit)
        spent += seconds
        if rung > first and (seconds > limit or spent > 3 * LONGEST):
            break
        # A rung gains about a digit, so a slow fit that is many digits off can skip some.
        rung += max(1, int(np.log10(error / accuracy)) - 1) if seconds > 2 else 1
    return SimpleNamespace(seconds=np.inf, model=None, error=error, spent=seconds)


def _fit(make, tol, X, y):
    return make(tol).fit(X, y)


def race_peers(problem):
    """The fastest peer's result, or if all were stopped the soonest's, and how each peer did."""
    results = {}
    for name, make, X in peers(problem):
        if name == "skglm":  # so that its compiling is not timed
            _fit(make, 1e-2, X[:200, :50], problem.data[1][:200])
        fastest = min((each.seconds for each in results.values()), default=np.inf)
        limit = np.clip(PATIENCE * fastest, SHORTEST, LONGEST)
        results[name] = race(problem, make, X, problem.data[1], limit)
    notes = (
        f"{name}: {short_by(each.error, each.spent) if each.model is None else cell(each.seconds)}"
        for name, each in results.items()
    )
    best = min(results.values(), key=lambda each: (each.seconds, getattr(each, "spent", 0)))
    return best, "; ".join(notes)


def ours(problem, X, y, solver, accuracy=ACCURACY):
    """Our own `race`. A first fit loads the kernels, and tells which tolerances are worth a try."""
    make = partial(_ours, problem, solver)
    history = _fit(make, accuracy, X, y).history_
    near = np.argmax(history["primal"] <= problem.optimum * (1 + accuracy))
    gap = 1 - history["dual"][near - 1] / history["primal"][near - 1] if near else 1.0
    rung = min(sum(tol > gap for tol in TOLERANCES), len(TOLERANCES) - 1)
    found = race(problem, make, X, y, accuracy=accuracy, rung=rung)
    if found.model is None:
        raise RuntimeError(f"{problem.name}: our fit ended {found.error:.1e} above the optimum.")
    return found


def _ours(problem, solver, tol):
    return problem.ours(solver=solver, tol=tol)


def on_workers(client, problem):
    X = problem.by_columns() if problem.wide_lasso else problem.data[0]
    by_columns = int(problem.wide_lasso)
    return harness.persist(client, X, by_columns), harness.persist(client, problem.data[1])


def compare(problem, peer):
    """The problem's row: on two workers, and then with no client."""
    X, y = problem.by_columns() if problem.wide_lasso else problem.data[0], problem.data[1]
    with harness.cluster(current=False) as client:
        held = harness.through(client, on_workers, client, problem)
        fits = {
            "workers": partial(harness.through, client, problem.ours().fit, *held),
            "threads": partial(problem.ours().fit, X, y),
        }
        harness.interleaved(fits, repeats=1)  # to load the kernels
        times, models = harness.interleaved(fits | ({"peer": peer.fit} if peer.model else {}))
    row = [problem.name, solver_of(models["workers"])]
    for name in fits:
        if (error := problem.error(models[name])) > ACCURACY:
            raise RuntimeError(f"{problem.name}: our fit ended {error:.1e} above the optimum.")
        seconds = float(np.median(times[name]))
        row.append(seconds)
        row.append(
            ratio(times["peer"], times[name])
            if peer.model
            else f"over {cell(peer.spent / seconds)}"
        )
    return row


def main(words):
    warnings.simplefilter("ignore")
    header = "problem", "solver", "seconds, two workers", "speed-up, two workers"
    header += "seconds, no client", "speed-up, no client"
    for problem in problems(*words, hard=True):
        peer, notes = race_peers(problem)
        write_table("linear-speed", header, [compare(problem, peer)], update=True)
        write_table(
            "linear-peers", ("problem", "the peers' seconds"), [(problem.name, notes)], update=True
        )


if __name__ == "__main__":
    main(sys.argv[1:])
