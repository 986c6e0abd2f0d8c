"""Boosted trees with no cluster: python -m benchmarks.trees.in_memory [again] [row ...]

Every peer is timed once, and the fastest of them then takes turns with us. `again` skips the first
part, and takes the peers that the table already names.
"""

import sys
import warnings
from functools import partial
from statistics import median
from typing import NamedTuple

import lightgbm
import xgboost
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, mean_absolute_error

from benchmarks.harness import CORES, best_time, interleaved
from benchmarks.pages import ratio, read_table, write_table
from benchmarks.trees.speed import N_TREES, timed, two_classes
from benchmarks.workloads import load
from daskml_cocoa import GBDTClassifier, GBDTRegressor

SAME_LOSS = 1.005  # a peer counts if its test loss is within this factor of ours or the best peer's


class Work(NamedTuple):
    workload: str
    n_rounds: int
    max_leaves: int = 0  # 0 is depth 6
    n_classes: int = 2
    n_rows: int | None = None
    numeric: bool = False  # leave out the categories
    exact: bool = False
    absolute: bool = False
    validated: bool = False

    @property
    def single_hessian_rate(self):
        """The rate for libraries whose softmax Hessian lacks XGBoost's factor of two."""
        return 0.1 / 2 if self.n_classes > 2 else 0.1

    def data(self):
        X, y, X_test, y_test = (two_classes if self.n_classes == 2 else load)(self.workload)
        if self.numeric:
            X, X_test = X.select_dtypes("number"), X_test.select_dtypes("number")
        if self.absolute:
            y, y_test = 2 * y + X[:, 0], 2 * y_test + X_test[:, 0]
        return X[: self.n_rows], y[: self.n_rows], X_test, y_test


ROWS = {
    **{name: Work(name, n_rounds) for name, n_rounds in N_TREES.items()},
    "leafwise": Work("events", 30, max_leaves=255),
    "classes": Work("fashion", 5, n_classes=10),
    "500": Work("flights", 100, n_rows=500, numeric=True),
    "5,000": Work("flights", 100, n_rows=5000, numeric=True),
    "21,000": Work("flights", 100, n_rows=21_000),
    "exact": Work("events", 10, n_rows=200_000, exact=True),
    "absolute": Work("events", 50, n_rows=500_000, absolute=True),
    "validated": Work("events", 50, n_rows=500_000, validated=True),
}


def _like_xgboost(kinds, work, X, y, valid, **options):
    if work.max_leaves:
        options |= {"max_depth": 0, "max_leaves": work.max_leaves, "grow_policy": "lossguide"}
    if work.absolute:
        options["objective"] = "reg:absoluteerror"
    options["tree_method"] = "exact" if work.exact else "hist"
    options["enable_categorical"] = not work.exact
    kind = kinds[work.absolute]
    model = kind(n_estimators=work.n_rounds, learning_rate=0.1, n_jobs=CORES, **options)
    return model.fit(X, y, eval_set=valid, verbose=False)


def _lightgbm(work, X, y, valid, **options):
    # Its softmax Hessian has the factor K / (K - 1) in place of two.
    factor = work.n_classes / (work.n_classes - 1) if work.n_classes > 2 else 1
    if work.n_rows and work.n_rows < 100_000:  # its own limits would make its trees smaller
        options |= {"min_child_samples": 1, "min_child_weight": 1, "reg_lambda": 1}
    kind = partial(lightgbm.LGBMRegressor, objective="l1") if work.absolute else None
    return (kind or lightgbm.LGBMClassifier)(
        n_estimators=work.n_rounds,
        learning_rate=work.single_hessian_rate * factor,
        max_depth=-1 if work.max_leaves else 6,
        num_leaves=work.max_leaves or 64,
        n_jobs=CORES,
        verbose=-1,
        **options,
    ).fit(X, y, eval_set=valid)


def _scikit_learn(work, X, y, valid):
    kind = partial(HistGradientBoostingRegressor, loss="absolute_error") if work.absolute else None
    return (kind or HistGradientBoostingClassifier)(
        max_iter=work.n_rounds,
        learning_rate=work.single_hessian_rate,
        max_depth=None if work.max_leaves else 6,
        max_leaf_nodes=work.max_leaves or None,
        early_stopping=bool(valid),
        n_iter_no_change=work.n_rounds,
    ).fit(X, y, **dict(zip(("X_val", "y_val"), valid[0], strict=True)) if valid else {})


def _catboost(work, X, y, valid):
    import catboost

    leaves = {"grow_policy": "Lossguide", "max_leaves": work.max_leaves, "depth": 16}
    kind = partial(catboost.CatBoostRegressor, loss_function="MAE") if work.absolute else None
    return (kind or catboost.CatBoostClassifier)(
        iterations=work.n_rounds,
        learning_rate=0.1,
        thread_count=CORES,
        verbose=False,
        allow_writing_files=False,
        **(leaves if work.max_leaves else {"depth": 6}),
    ).fit(X, y, eval_set=valid)


OURS = partial(_like_xgboost, (GBDTClassifier, GBDTRegressor))
_XGBOOST = xgboost.XGBClassifier, xgboost.XGBRegressor
PEERS = {
    "LightGBM": _lightgbm,
    "LightGBM, quantised": partial(_lightgbm, use_quantized_grad=True),
    "XGBoost": partial(_like_xgboost, _XGBOOST),
    "scikit-learn": _scikit_learn,
    "CatBoost": _catboost,
}
HEADER = "work", "rounds", "ours", *PEERS, "compared with", "speed-up"


def _absence(peer, work, X):
    """Why a peer is left out, if it is."""
    if work.exact and peer != "XGBoost":
        return "has no exact method"
    if work.workload == "flights" and work.n_rows and peer != "LightGBM":
        return "not timed"
    return "takes no sparse data" if peer == "scikit-learn" and sparse.issparse(X) else None


def _prepared(name, work, X, y, X_test, y_test):
    """A function that fits, and one that gives the test loss of what it returns."""
    if name in ("scikit-learn", "CatBoost") and hasattr(X, "columns"):
        # Neither takes these columns as they are: there are too many levels, and missing ones.
        X, X_test = (_as_codes(part) for part in (X, X_test))

    def loss(model):
        if work.absolute:
            return mean_absolute_error(y_test, model.predict(X_test))
        return log_loss(y_test, model.predict_proba(X_test))

    valid = [(X_test, y_test)] if work.validated else None
    return partial(PEERS.get(name, OURS), work, X, y, valid), loss


def _as_codes(table):
    return table.apply(lambda column: column.cat.codes if column.dtype == "category" else column)


def _race(work, data):
    """The row's cells for the peers, and the fastest that is about as accurate as the best."""
    row = {peer: _absence(peer, work, data[0]) for peer in PEERS}
    found = {}
    for name in ("ours", *(peer for peer in PEERS if not row[peer])):
        fit, loss = _prepared(name, work, *data)
        seconds, model = best_time(fit, repeats=1)
        found[name] = seconds, loss(model)
        row[name] = timed(*found[name])
        print(f"{work.workload}: {name} took {row[name]}", file=sys.stderr)
    ours = found.pop("ours")[1]
    bar = SAME_LOSS * max(min(theirs for _, theirs in found.values()), ours)
    return row | {"compared with": min((p for p in found if found[p][1] <= bar), key=found.get)}


def compare(name, earlier=None):
    work = ROWS[name]
    X, y, *test = data = work.data()
    _prepared("ours", work._replace(n_rounds=1), X[:40_000], y[:40_000], *test)[0]()  # compile
    row = earlier or _race(work, data)
    rivals = {each: _prepared(each, work, *data) for each in ("ours", row["compared with"])}
    times, models = interleaved({each: fit for each, (fit, _) in rivals.items()})
    for each, (_, loss) in rivals.items():
        row[each] = timed(median(times[each]), loss(models[each]))
    row |= {"work": name, "rounds": work.n_rounds}
    row["speed-up"] = ratio(times[row["compared with"]], times["ours"])
    return [row[heading] for heading in HEADER]


def main(words):
    warnings.simplefilter("ignore")
    earlier = {row["work"]: row for row in read_table("trees-in-memory") if "again" in words}
    for number, name in enumerate([word for word in words if word != "again"] or ROWS):
        write_table(
            "trees-in-memory", HEADER, [compare(name, earlier.get(name))], bool(words or number)
        )


if __name__ == "__main__":
    main(sys.argv[1:])
