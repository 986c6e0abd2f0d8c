"""Boosted trees with no cluster: python -m benchmarks.trees.in_memory [row ...]"""

import sys
import warnings
from functools import partial
from typing import NamedTuple

import lightgbm
import xgboost
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss

from benchmarks.harness import CORES, best_time
from benchmarks.pages import write_table
from benchmarks.trees.speed import N_TREES, timed, two_classes
from benchmarks.workloads import load
from daskml_cocoa import GBDTClassifier

SAME_LOSS = 1.005  # a peer counts if its test loss is within this factor of ours or the best peer's


class Work(NamedTuple):
    workload: str
    n_rounds: int
    max_leaves: int = 0  # 0 is depth 6
    n_classes: int = 2

    @property
    def single_hessian_rate(self):
        """The rate for libraries whose softmax Hessian lacks XGBoost's factor of two."""
        return 0.1 / 2 if self.n_classes > 2 else 0.1


ROWS = {
    **{name: Work(name, n_rounds) for name, n_rounds in N_TREES.items()},
    "leafwise": Work("events", 30, max_leaves=255),
    "classes": Work("fashion", 5, n_classes=10),
}


def _like_xgboost(kind, work, **options):
    if work.max_leaves:
        options |= {"max_depth": 0, "max_leaves": work.max_leaves, "grow_policy": "lossguide"}
    return kind(n_estimators=work.n_rounds, learning_rate=0.1, n_jobs=CORES, **options)


def _lightgbm(work, **options):
    # Its softmax Hessian has the factor K / (K - 1) in place of two.
    factor = work.n_classes / (work.n_classes - 1) if work.n_classes > 2 else 1
    return lightgbm.LGBMClassifier(
        n_estimators=work.n_rounds,
        learning_rate=work.single_hessian_rate * factor,
        max_depth=-1 if work.max_leaves else 6,
        num_leaves=work.max_leaves or 64,
        n_jobs=CORES,
        verbose=-1,
        **options,
    )


def _scikit_learn(work):
    return HistGradientBoostingClassifier(
        max_iter=work.n_rounds,
        learning_rate=work.single_hessian_rate,
        max_depth=None if work.max_leaves else 6,
        max_leaf_nodes=work.max_leaves or None,
        early_stopping=False,
    )


def _catboost(work):
    import catboost

    leaves = {"grow_policy": "Lossguide", "max_leaves": work.max_leaves, "depth": 16}
    return catboost.CatBoostClassifier(
        iterations=work.n_rounds,
        learning_rate=0.1,
        thread_count=CORES,
        verbose=False,
        allow_writing_files=False,
        **(leaves if work.max_leaves else {"depth": 6}),
    )


PEERS = {
    "LightGBM": _lightgbm,
    "LightGBM, quantised": partial(_lightgbm, use_quantized_grad=True),
    "XGBoost": partial(_like_xgboost, xgboost.XGBClassifier, enable_categorical=True),
    "scikit-learn": _scikit_learn,
    "CatBoost": _catboost,
}


def measure(name, make, work, X, y, X_test, y_test):
    """Seconds and test loss."""
    if name in ("scikit-learn", "CatBoost") and hasattr(X, "columns"):
        # Neither takes these columns as they are: there are too many levels, and missing ones.
        X, X_test = (_as_codes(part) for part in (X, X_test))
    if name == "ours":  # enough rows to load every kernel
        make(work._replace(n_rounds=1)).fit(X[:40_000], y[:40_000])
    seconds, model = best_time(lambda: make(work).fit(X, y), repeats=1)
    if seconds < 3:  # short fits are the noisiest
        seconds = min(seconds, best_time(lambda: make(work).fit(X, y), repeats=2)[0])
    loss = log_loss(y_test, model.predict_proba(X_test))
    print(f"{work.workload}: {name} took {seconds:.3g} s, for {loss:.4f}", file=sys.stderr)
    return seconds, loss


def _as_codes(table):
    return table.apply(lambda column: column.cat.codes if column.dtype == "category" else column)


def compare(name):
    work = ROWS[name]
    data = two_classes(work.workload) if work.n_classes == 2 else load(work.workload)
    seconds, loss = measure("ours", partial(_like_xgboost, GBDTClassifier), work, *data)
    found = {
        peer: measure(peer, make, work, *data)
        for peer, make in PEERS.items()
        if not (peer == "scikit-learn" and sparse.issparse(data[0]))
    }
    best = min(theirs for _, theirs in found.values())
    bar = SAME_LOSS * max(best, loss)
    peer = min((peer for peer in found if found[peer][1] <= bar), key=found.get)
    cells = [timed(*found[each]) if each in found else "takes no sparse data" for each in PEERS]
    return name, work.n_rounds, timed(seconds, loss), *cells, peer, found[peer][0] / seconds


def main(words):
    warnings.simplefilter("ignore")
    header = "work", "rounds", "ours", *PEERS, "compared with", "speed-up"
    for number, name in enumerate(words or ROWS):
        write_table("trees-in-memory", header, [compare(name)], update=bool(words or number))


if __name__ == "__main__":
    main(sys.argv[1:])
