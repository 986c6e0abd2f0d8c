"""Lists the kernels that usual calls need. After changing a kernel's arguments, run this:

python -m tests.variants
"""

import json
import sys
import tempfile
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import scipy.sparse as sp
from distributed import Client
from sklearn.base import clone, is_classifier
from sklearn.pipeline import make_pipeline

from daskml_cocoa import (
    AutoGBDTClassifier,
    AutoGBDTRegressor,
    GBDTClassifier,
    GBDTRanker,
    GBDTRegressor,
    LabelSpreading,
    Lasso,
    LassoCV,
    LinearRegression,
    LinearSVC,
    LinearSVR,
    LogisticRegression,
    LogisticRegressionCV,
    PoissonRegressor,
    Ridge,
    RidgeCV,
    TableEncoder,
    TweedieRegressorCV,
    _jit,
    _numba,
    _program,
    coef_table,
    evaluate,
    graph,
    read_svmlight,
)
from daskml_cocoa._compiling.variants import LIST
from daskml_cocoa.linear.objectives import pointer
from daskml_cocoa.solvers import CoCoA, ParameterServer, Strads

FEW = {"n_estimators": 3}
SOLVERS = ["newton", "quasi_newton", "working_set", CoCoA("dual", 2), CoCoA("primal", 2)]
ROUGH = {"max_iter": 8}
# Those whose names have no brackets are what workers prepare for while the data loads.
TREES = {
    "GBDTClassifier": GBDTClassifier(**FEW),
    "GBDTRegressor": GBDTRegressor(**FEW),
    "GBDTClassifier(classes)": GBDTClassifier(**FEW),
    "GBDTClassifier(bins)": GBDTClassifier(**FEW, max_bin=1024),
    "GBDTClassifier(validation)": GBDTClassifier(**FEW, early_stopping_rounds=2),
    "GBDTRegressor(exact)": GBDTRegressor(**FEW, tree_method="exact"),
    "GBDTRegressor(leaves)": GBDTRegressor(**FEW, grow_policy="lossguide", max_leaves=9, gamma=1),
    "GBDTRegressor(samples)": GBDTRegressor(**FEW, subsample=0.5, colsample_bynode=0.5),
    "GBDTRegressor(absolute)": GBDTRegressor(**FEW, objective="reg:absoluteerror"),
    "GBDTRegressor(counts)": GBDTRegressor(**FEW, objective="reg:tweedie"),
    "GBDTRegressor(interactions)": GBDTRegressor(**FEW, interaction_constraints=[[0, 1]]),
    "GBDTRanker": GBDTRanker(**FEW),
    "AutoGBDTClassifier": AutoGBDTClassifier(),
    "AutoGBDTRegressor": AutoGBDTRegressor(),
}
LINEAR = {
    **{
        kind.__name__: kind()
        for kind in (LinearRegression, Ridge, RidgeCV, LinearSVC, LinearSVR, PoissonRegressor)
    },
    "Lasso": Lasso(alpha=0.01),
    "LassoCV": LassoCV(alphas=3, cv=2),
    "LogisticRegression": LogisticRegression(),
    "LogisticRegression(classes)": LogisticRegression(),
    "LogisticRegression(l1)": LogisticRegression(l1_ratio=1, C=0.1),
    "LogisticRegressionCV": LogisticRegressionCV(Cs=2, cv=2),
    "TweedieRegressorCV": TweedieRegressorCV(power=1.5, alphas=2, cv=2),
}
NAMED = {
    f"{name}({number})": clone(model).set_params(solver=solver, **ROUGH)
    for name, model, solvers in [
        ("LogisticRegression", LogisticRegression(), [*SOLVERS[:2], *SOLVERS[3:]]),
        ("LogisticRegression(classes)", LogisticRegression(), [SOLVERS[1], SOLVERS[3]]),
        ("LogisticRegression(l1)", LogisticRegression(l1_ratio=1), SOLVERS[1:3]),
        ("LinearSVC", LinearSVC(loss="hinge"), [SOLVERS[3]]),
        ("LinearSVC(squared)", LinearSVC(), [SOLVERS[3]]),
        ("LinearSVR", LinearSVR(), [SOLVERS[3]]),
        ("LinearSVR(squared)", LinearSVR(loss="squared_epsilon_insensitive"), [SOLVERS[3]]),
        ("PoissonRegressor", PoissonRegressor(), [SOLVERS[1], SOLVERS[3]]),
        ("Lasso", Lasso(alpha=0.01), [SOLVERS[2], SOLVERS[4], Strads(), ParameterServer()]),
    ]
    for number, solver in enumerate(solvers)
}
ON_WORKERS = ["GBDTClassifier", "GBDTRegressor", "LogisticRegression", "LinearSVC", "Lasso"]


def data(kind, n_rows):
    """Features, and a score that they explain."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 12))
    score = X[:, 0] + rng.standard_normal(n_rows)
    if kind.endswith("table"):
        table = pd.DataFrame(X).add_prefix("x").mask(X > 2)
        for size in (5, n_rows // 30)[: 1 + (kind == "wide table")]:
            table[f"level{size}"] = (rng.random(n_rows) ** 3 * size).astype(int)
            table[f"level{size}"] = "L" + table[f"level{size}"].astype(str)
        return table.assign(short=rng.integers(9, size=n_rows, dtype=np.int16)), score
    if kind.startswith("sparse"):
        rest = sp.random(n_rows, 2000, 0.005, random_state=rng)
        X = sp.hstack([X[:, :1], rest], "csr")
    return X.astype(kind.split()[1]), score


def target(name, model, score):
    if "classes" in name:
        return np.digitize(score, [-1, 1])
    return score > 0 if is_classifier(model) else np.round(np.exp(score / 2))


def lazy(values):
    if isinstance(values, pd.DataFrame):
        return dd.from_pandas(values, npartitions=2)
    return da.from_array(values, (-(-values.shape[0] // 2), -1)[: values.ndim], asarray=False)


def fits(models, kinds, n_rows, wrap=lambda values: values):
    for kind in kinds:
        X, score = data(kind, n_rows)
        for name, model in models.items():
            model, y, options = clone(model), target(name, model, score), {}
            if name == "GBDTRanker":
                options = {"qid": np.arange(n_rows) // 10}
            if "validation" in name:
                options = {"eval_set": [(X, y)]}
            if name not in TREES and kind.endswith("table"):
                model = make_pipeline(TableEncoder(), model)
            where = f"on {n_rows} rows, {kind}" + ", on workers" * (wrap is lazy)
            yield f"{name} {where}", partial(model.fit, wrap(X), wrap(y), **options)
            if name in ("GBDTClassifier", "LogisticRegression", "Lasso"):
                yield f"predict {name} {where}", partial(model.predict, X)
                yield f"predict {name} once {where}", partial(model.predict, X[:1])
            if name == "GBDTClassifier":
                yield f"explain {where}", partial(model.predict_contributions, X[:9])
                yield f"evaluate {where}", partial(evaluate, model, wrap(X), wrap(y))


def others():
    table, score = data("table", 300)
    texts = table.assign(note=[f"word{n} and some word{n % 7} more" for n in range(300)])
    encoder = TableEncoder(text=["note"], splines={"x0": 4}, interactions=[("x1", "level5")])
    yield "encode text and splines", partial(encoder.fit_transform, texts)
    X, counts = data("dense f8", 300)[0], np.round(np.exp(score))
    steps = make_pipeline(TableEncoder(drop="first"), PoissonRegressor(alpha=0)).fit(table, counts)
    groups = {"cov": "cluster", "groups": np.arange(300) % 20}
    yield "coef_table", partial(coef_table, steps, table, counts, **groups)
    queries = {"qid": np.arange(300) // 10}
    ranker = GBDTRanker(**FEW).fit(X, score > 0, **queries)
    yield "score a ranking", partial(ranker.score, X, score > 0, **queries)
    yield "LabelSpreading", partial(LabelSpreading().fit, X, np.digitize(score, [-1, 1]) - 1)
    edges = graph.from_edges(np.arange(99), np.arange(99) // 2)
    for algorithm in (graph.pagerank, graph.connected_components):
        yield algorithm.__name__, partial(algorithm, edges)
    yield "shortest_paths", partial(graph.shortest_paths, edges, 98)
    sources = np.append(np.zeros(50, int), np.arange(49))  # the first vertex is a hub
    weighted = graph.from_edges(sources, np.arange(99), np.arange(1.0, 100))
    yield "pagerank in partitions", partial(graph.pagerank, weighted, n_partitions=2)
    yield "paths in partitions", partial(graph.shortest_paths, weighted, 0, n_partitions=2)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "rows.svm")).write_text("1 1:0.5 3:2\n0 2:1\n")
        yield "read_svmlight", lambda: [part.compute() for part in read_svmlight(path)]


def hard_fits():
    """What only large or badly conditioned data leads to."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((9000, 500)) + 3 * rng.standard_normal((9000, 1))
    score = X[:, :20] @ np.resize([1, -1], 20) + rng.standard_normal(9000)
    single, few = X.astype("f4"), score[:100]
    years = np.arange(1950.0, 2050)[:, None] ** np.arange(1, 7)
    levels = sp.csr_matrix(np.eye(60)[rng.integers(60, size=9000)])
    offset = sp.hstack([levels, 2000 + X[:, :1]], "csr")
    for name, (model, *given) in {
        "single, newton": (LogisticRegression(solver="newton"), single, score > 0),
        "single, quasi-newton": (LogisticRegression(solver="quasi_newton"), single, score > 0),
        "wide, single": (Lasso(0.01), single[:100], few),
        "wide": (Lasso(0.01), X[:100], few),
        "correlated": (Lasso(0.01), X[:600, :200], score[:600]),
        "collinear": (LinearRegression(), years, few),
        "offset": (LogisticRegression(solver="quasi_newton"), offset, score > 0),
        "dual": (Ridge(solver=CoCoA("dual", 2), **ROUGH), X[:100], few),
        "stalled": (LinearSVC(penalty="l1", C=1e4), *one_hot(rng)),
    }.items():
        yield f"hard, {name}", partial(model.fit, *given)
    forest = GBDTRegressor(n_estimators=20).fit(X[:100, :3], few)
    for rows in (X, single):
        yield f"predict many trees, {rows.dtype}", partial(forest.predict, rows[:, :3].copy())


def one_hot(rng):
    codes = (rng.random((2, 3000)) ** 2 * 1500).astype(int)
    columns = [sp.eye(1500, format="csr")[each] for each in codes]
    return sp.hstack(columns, "csr"), rng.random(3000) < 0.4


def calls():
    arrays = ["dense f8", "dense f4", "sparse f8", "sparse f4"]
    yield from fits(TREES, ["dense f8", "table"], 400)
    plain = {name: TREES[name] for name in ("GBDTClassifier", "GBDTRegressor(exact)")}
    yield from fits(plain, [*arrays[1:], "wide table"], 12_000)
    yield from fits(LINEAR, [*arrays, "table"], 400)
    yield from fits(NAMED, arrays, 400)
    yield from others()
    yield from hard_fits()
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with Client(n_workers=2, threads_per_worker=1, processes=False, **local, silence_logs=50):
        large = {name: (TREES | LINEAR)[name] for name in ON_WORKERS}
        yield from fits(large, ["dense f8", "dense f4", "sparse f8", "wide table"], 150_000, lazy)


def record():
    """The lines of the list."""
    users, names, retired = defaultdict(set), [], []
    for name, call in calls():
        # Forget what is loaded, so that it is asked for again, but keep its addresses valid.
        modules = [vars(module) for key, module in sys.modules.items() if "daskml_cocoa" in key]
        kernels = [each for module in modules for each in module.values()]
        retired += [vars(k).pop("dispatcher", None) for k in kernels if type(k) is _jit._Kernel]
        _program._addresses.clear()
        pointer._compiled.cache_clear()
        _numba.asked.clear()
        call()
        for variant in _numba.asked:
            users[variant].add(len(names))
        names.append(name)
    dump = partial(json.dumps, separators=",:")
    lines = [[v.kernel, json.loads(v.spelling), sorted(users[v])] for v in sorted(users)]
    return [dump(line) + "\n" for line in (names, *lines)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    Path(*sys.argv[1:] or [LIST]).write_text("".join(record()))
