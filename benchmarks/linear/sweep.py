"""Default fits on real tables as they come, for each loss and penalty, from strong to weak.

    python -m benchmarks.linear.sweep [--no-peers] [WORD ...]  # fits whose names have every word
    python -m benchmarks.linear.sweep --large [WORD ...]       # the large tables, with no peers

A fit is at fault if it does not certify, takes over 10 s, or takes over 0.1 s and more than twice
what scikit-learn's best solver needs to come within 1e-4 of the same objective.
"""

import sys
import warnings
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numba.core import event
from scipy.special import logsumexp
from sklearn import linear_model, svm
from sklearn.exceptions import ConvergenceWarning

import daskml_cocoa
from benchmarks import harness
from benchmarks.harness import solver_of
from benchmarks.linear.tables import LARGE_TABLES, TABLES
from benchmarks.pages import print_table, write_table

CS = (1e-3, 1.0, 1e4)
ACCURACY, NOTICED, LONGEST, SLOWER = 1e-4, 0.1, 10.0, 2.0
CLASSIFIERS = {
    "logistic l2": ("LogisticRegression", {}),
    "logistic l1": ("LogisticRegression", {"l1_ratio": 1.0}),
    "logistic net": ("LogisticRegression", {"l1_ratio": 0.5}),
    "squared_hinge l2": ("LinearSVC", {}),
    "squared_hinge l1": ("LinearSVC", {"penalty": "l1"}),
    "hinge l2": ("LinearSVC", {"loss": "hinge"}),
}
REGRESSORS = {
    "squares l2": ("Ridge", {}),
    "squares l1": ("Lasso", {}),
    "squares net": ("ElasticNet", {}),
    "absolute l2": ("LinearSVR", {}),
}
# The penalty holds the intercept near 0 where y is near 150, so the optimum has an R² of -3.9.
REFUSED = {"diabetes, absolute l2, C=0.001"}

HARD = "logistic l1", "logistic l2", "hinge l2"  # on the large tables, with C of 1 and 10,000


class Outcome(NamedTuple):
    name: str
    solver: str
    rounds: int
    seconds: float
    gap: float
    certified: bool
    peer: float  # seconds; infinite if none is over twice as fast, and NaN if none was tried

    @property
    def at_fault(self):
        return not self.certified or self.seconds > min(LONGEST, SLOWER * self.peer)


def cases(words, tables=TABLES):
    """(name, estimator's name, its parameters, X, y). Numeric targets are also cut in two."""
    for table, load in tables.items():
        loaded = None
        for model, (kind, parameters) in (CLASSIFIERS | REGRESSORS).items():
            for C in CS:
                name = f"{table}, {model}, C={C:g}"
                if name in REFUSED:
                    continue
                if not all(any(one in name for one in word.split("|")) for word in words):
                    continue
                X, y = loaded = loaded or load()
                numeric = y.dtype.kind == "f"
                if model in REGRESSORS and not numeric:
                    continue
                if model in CLASSIFIERS and numeric:
                    y = y > np.median(y)
                alpha = 1 / C if kind == "Ridge" else 1 / (C * len(y))
                strength = {"alpha": alpha} if model.startswith("squares") else {"C": C}
                yield name, kind, parameters | strength, X, y


def objective(model, X, y):
    kind, coef = type(model).__name__, np.atleast_2d(model.coef_)
    margins = X @ coef.T + model.intercept_
    ratio = getattr(model, "l1_ratio", getattr(model, "penalty", None) == "l1")
    if kind.startswith("LinearSV"):
        coef = np.append(coef, model.intercept_)
    penalty = ratio * np.abs(coef).sum() + (1 - ratio) * (coef**2).sum() / 2
    if kind == "LinearSVR":
        return penalty + model.C * np.abs(y - margins[:, 0]).sum()
    if kind in ("Ridge", "Lasso", "ElasticNet"):
        squares = ((y - margins[:, 0]) ** 2).sum() / (1 if kind == "Ridge" else len(y))
        return squares / 2 + model.alpha * penalty
    own = y[:, None] == model.classes_[-margins.shape[1] :]
    if kind == "LinearSVC":
        excess = np.maximum(1 - np.where(own, margins, -margins), 0)
        return penalty + model.C * (excess ** (1 if model.loss == "hinge" else 2)).sum()
    if margins.shape[1] == 1:
        margins, own = np.hstack([0 * margins, margins]), np.hstack([~own, own])
    return penalty + model.C * (logsumexp(margins, axis=1) - margins[own]).sum()


def peer_settings(kind, parameters, X, y):
    if kind == "LogisticRegression" and not parameters.get("l1_ratio"):
        return [{"solver": each} for each in ("newton-cholesky", "newton-cg", "lbfgs")]
    if kind == "LogisticRegression":
        binary_l1 = parameters["l1_ratio"] == 1 and len(np.unique(y)) == 2
        return [{"solver": "liblinear", "intercept_scaling": 100}] * binary_l1 + [
            {"solver": "saga"}
        ]
    if kind == "Ridge":
        return [{"solver": each} for each in ("auto", "lsqr")]
    if kind == "LinearSVC" and not {"loss", "penalty"} & set(parameters):
        return [{"dual": False}, {"dual": True}]
    return [{}, {"precompute": True}] if "alpha" in parameters and not sp.issparse(X) else [{}]


def _peer_fit(model, X, y, results):
    with warnings.catch_warnings(action="ignore"):
        seconds, _ = harness.best_time(lambda: model.fit(X, y), 1)
    results.send((seconds, objective(model, X, y)))


def peer_seconds(kind, parameters, X, y, target, limit):
    """The least time under `limit` in which a solver reaches the target. Each fit is a child
    process, since that is the only way to stop liblinear."""
    make, best = getattr(linear_model, kind, None) or getattr(svm, kind), np.inf
    context = get_context("fork")
    for settings in peer_settings(kind, parameters, X, y):
        for tol in 10.0 ** -np.arange(2, 11):
            model = make(**parameters, **settings, tol=tol, max_iter=10**6)
            results, sender = context.Pipe(duplex=False)
            child = context.Process(target=_peer_fit, args=(model, X, y, sender))
            child.start()
            allowed = min(limit, best)
            seconds, reached = results.recv() if results.poll(allowed + 0.05) else (np.inf, np.inf)
            child.kill()
            child.join()
            if seconds > allowed:
                break
            if reached <= target:
                best = seconds
                break
    return best


def measure(name, kind, parameters, X, y, with_peers):
    def fit():
        return getattr(daskml_cocoa, kind)(**parameters).fit(X, y)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        with event.install_recorder("numba:compile") as compiled:
            seconds, model = harness.best_time(fit, 1)
        if compiled.buffer or NOTICED < seconds < 2:  # the first may have loaded kernels
            seconds = min(seconds, harness.best_time(fit, 1)[0])
    certified = not any(each.category is ConvergenceWarning for each in caught)
    peer, primal = np.nan, model.history_["primal"]
    if seconds > NOTICED and with_peers:
        target = objective(model, X, y) * (1 + ACCURACY)
        peer = peer_seconds(kind, parameters, X, y, target, seconds / SLOWER)
    gap = float(model.dual_gap_ / primal[-1])
    return Outcome(name, solver_of(model), len(primal), seconds, gap, certified, peer)


def large(words):
    """Only the fits that stall most. With words, they are only printed."""
    outcomes = []
    for case in cases(["|".join(HARD), "C=1", *words], LARGE_TABLES):
        outcomes.append(measure(*case, with_peers=False))
        print(*outcomes[-1], file=sys.stderr)
    if not words:
        seconds = np.quantile([each.seconds for each in outcomes], [0.5, 1])
        row = len(outcomes), sum(not each.certified for each in outcomes), *seconds
        write_table("sweep-large", ("fits", "not certified", "median seconds", "slowest"), [row])


def main(arguments):
    words, outcomes = [word for word in arguments if word != "--no-peers"], []
    for case in cases(words):
        outcomes.append(measure(*case, with_peers=len(words) == len(arguments)))
        print("FAULT" if outcomes[-1].at_fault else "ok", *outcomes[-1], file=sys.stderr)
    counts = [
        len(outcomes),
        sum(not each.certified for each in outcomes),
        sum(each.seconds > LONGEST for each in outcomes),
        sum(each.seconds > SLOWER * each.peer for each in outcomes),
        float(np.median([each.seconds for each in outcomes])),
    ]
    header = ["fits", "not certified", "over 10 s", "over twice a peer's time", "median seconds"]
    outcomes.sort(key=lambda each: (each.at_fault, each.seconds), reverse=True)
    worst = outcomes[: max(sum(each.at_fault for each in outcomes), 5)]
    rows = [(*each[:-1], each.peer if each.peer < np.inf else None) for each in worst]
    columns = "fit", "solver", "rounds", "seconds", "gap", "certified", "scikit-learn"
    if arguments:  # the counts are of no use unless they cover every fit
        print_table(header, [counts])
        print_table(columns, rows)
    else:
        write_table("sweep", header, [counts])
        write_table("sweep-worst", columns, rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--large"]:
        large(sys.argv[2:])
    else:
        main(sys.argv[1:])
