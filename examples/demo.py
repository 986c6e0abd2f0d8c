"""Four models on a Dask cluster, beside scikit-learn's.

python examples/demo.py [SCHEDULER_ADDRESS] [--rows N]
"""

import argparse
import time
import warnings

import dask.array as da
import numpy as np
from distributed import Client, wait
from sklearn import datasets, ensemble, linear_model, svm
from sklearn.base import is_classifier
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from daskml_cocoa import ElasticNet, GBDTClassifier, Lasso, LinearSVC
from daskml_cocoa.solvers import CoCoA


def regressors():
    return [
        (Lasso(alpha=0.05), linear_model.Lasso(alpha=0.05)),
        (ElasticNet(alpha=0.05), linear_model.ElasticNet(alpha=0.05)),
        (ElasticNet(alpha=0.05, solver=CoCoA(n_blocks=2)), linear_model.ElasticNet(alpha=0.05)),
    ]


def classifiers():
    boosting = ensemble.HistGradientBoostingClassifier(
        max_depth=6, max_leaf_nodes=None, early_stopping=False
    )
    return [(LinearSVC(C=0.1), svm.LinearSVC(C=0.1)), (GBDTClassifier(), boosting)]


def tasks(rows):
    X, y = datasets.load_diabetes(return_X_y=True)
    yield "diabetes", scale(X), y, regressors()
    X, y = datasets.load_breast_cancer(return_X_y=True)
    yield "breast cancer", scale(X), y, classifiers()

    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, 60), np.float32)
    X[:, 1:] += 0.7 * X[:, :-1]
    y = X[:, :12] @ rng.standard_normal(12) + 2 * X[:, 20] * X[:, 30] + rng.standard_normal(rows)
    yield "generated", X, y, regressors()
    yield "generated", X, y > 0, classifiers()


def timed_fit(model, X, y):
    began = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - began


def compare(name, X, y, pairs):
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
    chunk = -(-len(X) // 2)
    lazy_X, lazy_y = da.from_array(X, (chunk, -1)).persist(), da.from_array(y, chunk).persist()
    wait([lazy_X, lazy_y])
    print(f"\n{name}: {X.shape[0]:,} rows, {X.shape[1]} features")
    print(f"{'':24}{'seconds':>9}{'sklearn':>9}{'score':>9}{'sklearn':>9}{'duality gap':>13}")
    for ours, theirs in pairs:
        ours.fit(lazy_X, lazy_y)  # the first fit compiles or loads kernels
        times = timed_fit(ours, lazy_X, lazy_y), timed_fit(theirs, X, y)
        scores = ours.score(X_test, y_test), theirs.score(X_test, y_test)
        label, gap = type(ours).__name__, ""
        if hasattr(ours, "dual_gap_"):
            label, gap = f"{label} ({ours.solver_})", f"{ours.dual_gap_:.1e}"
        print(f"{label:24}{times[0]:9.2f}{times[1]:9.2f}{scores[0]:9.4f}{scores[1]:9.4f}{gap:>13}")
    print("The score is", "accuracy" if is_classifier(ours) else "R²", "on held-out rows.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scheduler", nargs="?", help="an address; by default, a LocalCluster")
    parser.add_argument("--rows", type=int, default=400_000, help="of the generated data")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Sending large graph")
    local = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(options.scheduler) if options.scheduler else Client(**local) as client:
        print(f"{len(client.nthreads())} workers. The first run compiles kernels, and caches them.")
        for task in tasks(options.rows):
            compare(*task)


if __name__ == "__main__":
    main()
