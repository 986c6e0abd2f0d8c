"""Fits that can be disturbed at a chosen round, and compared bit for bit."""

import dask.array as da
import numpy as np
from sklearn.callback import FitCallback

from daskml_cocoa import ElasticNet, GBDTClassifier, Lasso, LassoCV, LinearSVC, LogisticRegression
from daskml_cocoa.linear.plan import Plan, Reserve, Stage, StallRule
from daskml_cocoa.linear.solvers.interior_point.solver import InteriorPoint
from daskml_cocoa.solvers import CoCoA


def with_reserve(solver, patience):
    return Plan((Stage(solver),), Reserve(InteriorPoint(), StallRule(patience, 0.25)))


MODELS = {
    "dual": lambda: LinearSVC(C=0.02, loss="hinge", solver=CoCoA(n_blocks=8)),
    "primal": lambda: Lasso(alpha=0.01, solver=CoCoA(n_blocks=5), tol=1e-8),
    "published": lambda: ElasticNet(alpha=0.3, solver=CoCoA(n_blocks=3, damping=None)),
    "quasi_newton": lambda: LogisticRegression(l1_ratio=0.5, solver="quasi_newton", tol=1e-10),
    "newton": lambda: LinearSVC(loss="hinge", solver="newton"),
    "working_set": lambda: LogisticRegression(C=0.05, l1_ratio=1, solver="working_set", tol=1e-9),
    "fallback": lambda: LinearSVC(
        loss="hinge", solver=with_reserve(CoCoA(n_blocks=4), 2), tol=1e-8
    ),
    "folds": lambda: LassoCV(alphas=3, eps=0.1, cv=2, solver=CoCoA(n_blocks=2)),
    "trees": lambda: GBDTClassifier(n_estimators=40, max_depth=4, subsample=0.8),
}


def lazy_data(rows=4000, seed=0):
    X = da.random.default_rng(seed).standard_normal((rows, 24), chunks=(rows // 8, 24))
    return X, (X[:, 0] - X[:, 1] + X[:, 2] * X[:, 3] > 0).astype(float)


def signature(model):
    """Equal only for models that are equal to the last bit."""
    X = np.random.default_rng(1).standard_normal((200, 24))
    scores = getattr(model, "predict_proba", None) or getattr(model, "decision_function", None)
    return (scores or model.predict)(X).tobytes()


class AtRound(FitCallback):
    """A scikit-learn callback that runs `actions[n]` after round n."""

    def __init__(self, actions):
        self.actions, self.rounds = dict(actions), 0

    def on_fit_task_end(self, estimator, context):
        self.rounds += 1
        return self.actions.pop(self.rounds, lambda: None)() is True


def disturbed(model, X, y, actions):
    callback = AtRound(actions)
    model.set_callbacks(callback).fit(X, y)
    assert not callback.actions, f"the fit ended after {callback.rounds} rounds, undisturbed"
    return model
