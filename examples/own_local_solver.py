"""Run CoCoA with a solver of your own inside: here, scikit-learn's elastic net.

    python examples/own_local_solver.py

CoCoA still certifies the result, whatever the local solver does.
"""

import numpy as np
from sklearn import linear_model
from sklearn.datasets import make_regression

from daskml_cocoa import ElasticNet
from daskml_cocoa.solvers import CoCoA


def scikit_learn_inside(subproblem, rng):
    """A primal subproblem is a weighted elastic net on the block's own features."""
    features, weight = subproblem.block.T, subproblem.curvature
    target = features @ subproblem.variables - subproblem.linear / weight
    l1, l2 = subproblem.separable.l1, subproblem.separable.l2
    local = linear_model.ElasticNet(
        alpha=(l1 + l2) / weight.sum(), l1_ratio=l1 / (l1 + l2), fit_intercept=False, tol=1e-8
    )
    return local.fit(features, target, sample_weight=weight).coef_ - subproblem.variables


if __name__ == "__main__":
    X, y = make_regression(300, 400, noise=5, random_state=0)
    solver = CoCoA(form="primal", n_blocks=4, local_solver=scikit_learn_inside)
    model = ElasticNet(alpha=2, l1_ratio=0.9, solver=solver, tol=1e-6).fit(X, y)
    serial = linear_model.ElasticNet(alpha=2, l1_ratio=0.9, tol=1e-10).fit(X, y)
    print(f"{model.n_iter_} rounds, duality gap {model.dual_gap_:.1e}")
    print(f"largest difference from a serial fit: {np.abs(model.coef_ - serial.coef_).max():.1e}")
