"""dask-ml's ADMM and L-BFGS, called as its estimators call them, so that each round can be seen.

dask-ml penalises the intercept. To make that harmless, its features are centred where they are
dense, and so is a regression's target. None of this preparation is timed.
"""

import time
from functools import partial
from unittest import mock

import numpy as np
import scipy.sparse as sp
import sparse
from dask_glm import algorithms, families, regularizers
from scipy.optimize import fmin_l_bfgs_b

from benchmarks.harness import persist
from benchmarks.linear.trace import Trace

_ENDLESS = {"max_iter": 10**6, "normalize": False}
_POWERS = range(-3, 2)  # of ten, where the search for ρ starts
_MOST_TRIALS = 13


def methods(client, problem, accuracy, cap):
    """(name, trace) for each method that takes the problem. It has no SVM."""
    if problem.model not in ("lasso", "logistic"):
        return
    X, y = problem.data
    lasso, ones = problem.model == "lasso", np.ones((len(y), 1))
    x_mean = np.zeros(X.shape[1]) if sp.issparse(X) else X.mean(axis=0, dtype=float)
    y_mean = y.mean() if lasso else 0.0
    # Its coefficients are float64, and NumPy would convert a float32 X for every product.
    design = sparse.COO(sp.hstack([X, ones])) if sp.issparse(X) else np.hstack([X - x_mean, ones])
    data = persist(client, design), persist(client, y - y_mean)
    same = {"family": families.Logistic, "lamduh": 1.0}
    if lasso:
        same = {"family": families.Normal, "lamduh": 2 * len(y) * problem.alpha}

    def trace(method, cap):
        def run(report):
            def on_round(beta):
                intercept = beta[-1] + y_mean - x_mean @ beta[:-1]
                report(lambda: problem.objective(beta[:-1], intercept))

            bounded = partial(_local_update, time.time() + 1.2 * cap)
            with mock.patch.object(algorithms, "local_update", bounded):
                method(*data, on_round, **same, **_ENDLESS)

        return Trace.of_method(run, problem.optimum, accuracy, cap)

    penalty = regularizers.L1 if lasso else regularizers.L2
    if not lasso:  # an L1 penalty has no gradient at zero
        trace(_lbfgs, 0)  # a warm-up of one round
        yield "L-BFGS", trace(_lbfgs, cap)
    # The best ρ is a share of the loss's curvature along an average feature.
    curvature = float((design**2).sum() / design.shape[1])

    def admm(power, cap):
        return trace(partial(_admm, penalty, 10.0**power * curvature), cap)

    trials = {power: admm(power, cap / 6) for power in _POWERS}
    while True:
        ends = min(trials), max(trials)
        # In a tie an inner setting wins, since nothing is gained beyond it.
        best = min(trials, key=lambda power: (trials[power].rank(accuracy), power in ends))
        if best not in ends or len(trials) == _MOST_TRIALS:
            break
        further = best - 1 if best == ends[0] else best + 1
        trials[further] = admm(further, cap / 6)
    name = f"ADMM, ρ of 1e{best}" + ", at the search's limit" * (best in ends)
    yield name, trials[best] if trials[best].rounds_to(accuracy) else admm(best, cap)


def _local_update(deadline, *args, **options):
    """On a worker. One of ADMM's local solves can take minutes, so it too must heed the cap."""

    def heed(_):
        if time.time() > deadline:
            raise StopIteration

    solver = partial(fmin_l_bfgs_b, callback=heed)
    return algorithms.local_update(*args, solver=solver, **options)


def _lbfgs(X, y, on_round, **options):
    def watched(*args, iprint, **settings):  # dask-glm passes `iprint`, which SciPy has removed
        return fmin_l_bfgs_b(*args, callback=on_round, factr=10, **settings)

    with mock.patch.object(algorithms, "fmin_l_bfgs_b", watched):
        algorithms.lbfgs(X, y, regularizer="l2", tol=0, **options)


def _admm(penalty, rho, X, y, on_round, **options):
    class Watched(penalty):
        def proximal_operator(self, beta, t):
            on_round(consensus := super().proximal_operator(beta, t))
            return consensus

    algorithms.admm(X, y, Watched(), rho=rho, over_relax=1.5, abstol=0, reltol=0, **options)
