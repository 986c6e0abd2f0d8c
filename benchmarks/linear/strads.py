"""STRADS against Shotgun, and it and the parameter server against their peers.

python -m benchmarks.linear.strads [policies] [recommended]
"""

import warnings
from functools import partial
from operator import attrgetter
from unittest import mock

import numpy as np
import scipy.sparse as sp
from sklearn import linear_model
from sklearn.base import clone

from benchmarks.harness import best_time, cluster, interleaved, persist, run_sections, solver_of
from benchmarks.linear.trace import StopAt
from benchmarks.pages import ratio, write_table
from benchmarks.workloads import binary, load
from daskml_cocoa import Lasso, LogisticRegression
from daskml_cocoa.linear import trainer
from daskml_cocoa.solvers import Strads

POLICIES = {
    "STRADS": (True, True),
    "priority only": (True, False),
    "interference control only": (False, True),
    "Shotgun": (False, False),
}
PATIENCE = 30  # seconds
HASHED = 2**24  # columns


def lasso(X, y, fraction):
    largest = np.abs(X.T @ (y - y.mean()).astype(X.dtype)).max() / len(y)
    return Lasso(alpha=float(largest * fraction))


def optimum(model, X, y):
    return model.set_params(solver="auto", tol=1e-7).fit(X, y).history_["primal"][-1]


def race(model, solver, X, y, target, tol=0, patience=PATIENCE):
    """Fit until the objective is at most `target`, or the gap at most `tol`.

    Returns the seconds that took (None if patience ran out), and the solver's state.
    """
    model.set_params(solver=solver, tol=tol, max_iter=10**6)
    model.set_callbacks(StopAt(target, patience))
    states, result = [], trainer._LinearFit.result

    def note_state(fit):
        """It is on the client, or else with the leader."""
        held = fit.state.solve.states or fit.shards.lead(attrgetter("state"), peek=True)
        states.append(held.latest)
        return result(fit)

    spy = mock.patch.object(trainer._LinearFit, "result", note_state)
    with spy, warnings.catch_warnings(action="ignore"):
        seconds, _ = best_time(partial(model.fit, X, y), 1)
    return seconds if seconds < patience else None, states[-1]


def policies(client):
    X, y, *_ = load("genotype")
    model, columns = lasso(X, y, 1 / 20), persist(client, X, axis=1)
    best, rows = optimum(model, columns, y), []
    race(model, Strads(), columns, y, np.inf)  # loads the kernels
    for name, (priority, control) in POLICIES.items():
        solver = Strads(priority=priority, interference_control=control)
        seconds, state = race(model, solver, columns, y, best * (1 + 1e-3))
        excess = model.history_["primal"][-1] / best - 1
        figures = state.updates / 1e6, model.n_iter_, state.back_offs, excess
        rows.append([name, solver_of(model), seconds or f"over {PATIENCE}", *figures])
    header = ["policy", "solver", "seconds", "updates, millions", "rounds", "steps undone"]
    write_table("strads-policies", [*header, "above the optimum"], rows)


def _recommendations():
    """Each solver, with the data that the manual gives it, its axis, our model and a peer."""
    import skglm

    X, y, *_ = load("genotype")
    model = lasso(X, y, 1 / 20)
    peer = skglm.Lasso(model.alpha, tol=0.01 * model.alpha)
    yield "strads", "Lasso, genotype", X, y, 1, model, peer
    X, y, *_ = load("glosses")
    places = np.random.default_rng(0).choice(HASHED, X.shape[1], replace=False).astype(np.int32)
    X = sp.csr_array((X.data, places[X.indices], X.indptr), (len(y), HASHED)).sorted_indices()
    plain = {"l1_ratio": 1, "fit_intercept": False}
    peer = linear_model.LogisticRegression(**plain, solver="liblinear", tol=1e-3, random_state=0)
    title = "L1 logistic, glosses on 2²⁴ columns"
    yield "parameter_server", title, X, binary("glosses", y), 0, LogisticRegression(**plain), peer


def _objective(model, X, y):
    margins, size = X @ np.ravel(model.coef_) + model.intercept_, np.abs(model.coef_).sum()
    if not hasattr(model, "classes_"):
        return np.mean((y - margins) ** 2) / 2 + model.alpha * size
    return np.logaddexp(0, (1 - 2 * y) * margins).sum() + size


def recommended(client):
    rows = []
    for name, title, X, y, axis, model, peer in _recommendations():
        data = persist(client, X, axis)
        ours = [clone(model).set_params(solver=each, tol=1e-3) for each in (name, "auto")]
        fits = {each: partial(each.fit, data, y) for each in ours}
        for each in (*ours, peer):  # to load code
            each.fit(X[:200, :5000], y[:200])
        times, _ = interleaved(fits | {peer: partial(peer.fit, X, y)})
        best = min(_objective(each, X, y) for each in times)
        for each in ours:
            figures = float(np.median(times[each])), ratio(times[peer], times[each])
            excess = float(_objective(peer, X, y) / best - 1)
            sent = each.history_["bytes"].sum() / 1e6
            rows.append((title, solver_of(each), *figures, sent, excess))
    header = "problem", "solver", "seconds", "speed-up", "MB sent", "the peer's excess"
    write_table("recommended", header, rows)


if __name__ == "__main__":
    with cluster() as client:
        sections = policies, recommended
        run_sections(**{each.__name__: partial(each, client) for each in sections})
