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
from benchmarks.harness import solver_of
from benchmarks.linear.problems import WEAK_L1, problems
from benchmarks.linear.trace import short_by
from benchmarks.pages import cell, write_table
from daskml_cocoa.solvers import CoCoA

ACCURACY = 1e-4
TOLERANCES = [10 ** (-k / 2) for k in range(19)]
# A peer is dropped at a fit that is still inaccurate and already this much slower than another,
# or half as slow and two digits short.
PATIENCE = 1.2
# The same holds for a fit of this many seconds. A whole search may take three times as long.
LONGEST = 60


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
    """The time at the loosest tolerance that is accurate enough, and that fit."""
    spent = 0.0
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
        spent += seconds
        if seconds > limit / (1 if error < 100 * accuracy else 2) or spent > 3 * LONGEST:
            break
        # A rung gains about a digit, so a slow fit that is many digits off can skip some.
        rung += max(1, int(np.log10(error / accuracy)) - 1) if seconds > 2 else 1
    return SimpleNamespace(seconds=np.inf, model=None, error=error, spent=seconds)


def _fit(make, tol, X, y):
    return make(tol).fit(X, y)


def race_peers(problem):
    """The fastest peer's seconds, "over " if those are only a bound, and how each peer did."""
    reached, stopped, rows = {}, {}, []
    for name, make, X in peers(problem):
        if name == "skglm":  # so that its compiling is not timed
            _fit(make, 1e-2, X[:200, :50], problem.data[1][:200])
        limit = min([LONGEST, *(PATIENCE * seconds for seconds in reached.values())])
        result = race(problem, make, X, problem.data[1], limit)
        if result.model is None:
            stopped[name] = result.spent
            rows.append(f"{name}: {short_by(result.error, result.spent)}")
        else:
            reached[name] = result.seconds
            rows.append(f"{name}: {cell(result.seconds)}")
    seconds = min((reached or stopped).values())
    return seconds, "" if reached else "over ", "; ".join(rows)


def ours(problem, X, y, solver, accuracy=ACCURACY):
    """A first fit loads the kernels, and its history tells which tolerances are worth trying.

    It is at the default `tol`, and so also gives the time to certify.
    """
    fit = partial(_fit, partial(_ours, problem, solver), accuracy, X, y)
    certified, model = harness.best_time(fit, 1)
    history = model.history_
    near = np.argmax(history["primal"] <= problem.optimum * (1 + accuracy))
    gap = 1 - history["dual"][near - 1] / history["primal"][near - 1] if near else 1.0
    rung = min(sum(tol > gap for tol in TOLERANCES), len(TOLERANCES) - 1)
    found = race(problem, partial(_ours, problem, solver), X, y, accuracy=accuracy, rung=rung)
    if found.model is None:
        raise RuntimeError(f"{problem.name}: our fit ended {found.error:.1e} above the optimum.")
    # The first fit may have had to compile.
    found.certified = min(certified, harness.best_time(fit, 1)[0])
    if model.dual_gap_ > accuracy * history["primal"][-1]:
        found.certified = np.inf
    return found


def _ours(problem, solver, tol):
    return problem.ours(solver=solver, tol=tol)


def on_workers(client, problem):
    X = problem.by_columns() if problem.wide_lasso else problem.data[0]
    by_columns = int(problem.wide_lasso)
    return harness.persist(client, X, by_columns), harness.persist(client, problem.data[1])


def compare(problem):
    """The problem's rows in the main table, in that of the peers' times, and in CoCoA's."""
    peer, over, notes = race_peers(problem)

    def speed_up(found):
        return over + cell(peer / found.seconds)

    X = problem.by_columns() if problem.wide_lasso else problem.data[0]
    alone, cocoa = ours(problem, X, problem.data[1], "auto"), []
    with harness.cluster() as client:
        X, y = on_workers(client, problem)
        spread = ours(problem, X, y, "auto")
        if problem.with_cocoa:
            found = ours(problem, X, y, CoCoA(n_blocks=2))
            sent = found.model.history_["bytes"]
            figures = found.seconds, speed_up(found), len(sent), sent.sum() / 1e6
            cocoa = [(problem.name, solver_of(found.model), *figures)]
    main = problem.name, solver_of(spread.model), spread.seconds, speed_up(spread), spread.certified
    local = problem.name, solver_of(alone.model), alone.seconds, speed_up(alone), alone.certified
    return [main], [local], [(problem.name, notes)], cocoa


def main(words):
    warnings.simplefilter("ignore")
    start = "problem", "solver", "seconds"
    end = "seconds to certify"
    for number, problem in enumerate(problems(*words, hard=True)):
        spread, alone, notes, cocoa = compare(problem)
        update = bool(words or number)
        write_table("linear-speed", (*start, "speed-up, two workers", end), spread, update)
        write_table("linear-no-client", (*start, "speed-up, no client", end), alone, update)
        write_table("linear-peers", ("problem", "the peers' seconds"), notes, update)
        write_table("linear-cocoa", (*start, "speed-up", "rounds", "MB sent"), cocoa, update)


if __name__ == "__main__":
    main(sys.argv[1:])
