"""Everyday fits, searches and predictions with default settings, against scikit-learn's.

python -m benchmarks.linear.everyday [small] [large] [prediction]
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn import linear_model, svm
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

import daskml_cocoa
from benchmarks import harness
from benchmarks.harness import CORES, run_sections
from benchmarks.pages import ratio, write_table

SMALL, LARGE, PREDICTED = (2000, 20), (400_000, 60), (4_000_000, 60)
OUTPUTS = 5
GRID = {"C": [0.01, 0.1, 1, 10]}
SHORTEST = 0.2  # seconds: a quicker fit is repeated until it has taken so long


class Case(NamedTuple):
    name: str
    kind: str
    target: str
    parameters: tuple = ()
    quicker: tuple = ()  # settings for scikit-learn on large data, which leave the model the same
    search: bool = False
    large: bool = True


_GRAM, _PARALLEL = ("precompute", True), ("n_jobs", CORES)
CASES = [
    Case("`LinearRegression`", "LinearRegression", "real"),
    Case("`Ridge`", "Ridge", "real"),
    Case(f"`Ridge`, {OUTPUTS} targets", "Ridge", "targets"),
    Case("`Lasso`", "Lasso", "real", (("alpha", 0.1),), (_GRAM,)),
    Case(f"`Lasso`, {OUTPUTS} targets", "Lasso", "targets", (("alpha", 0.1),), (_GRAM,)),
    Case("`RidgeCV`", "RidgeCV", "real"),
    Case("`ElasticNetCV`", "ElasticNetCV", "real", quicker=(_PARALLEL,)),
    Case("`LogisticRegression`", "LogisticRegression", "binary"),
    Case(f"`LogisticRegression`, {OUTPUTS} classes", "LogisticRegression", "classes"),
    Case("`LogisticRegressionCV`", "LogisticRegressionCV", "binary", quicker=(_PARALLEL,)),
    Case("`GridSearchCV` of `LogisticRegression`", "LogisticRegression", "binary", search=True),
    Case("`PoissonRegressor`", "PoissonRegressor", "counts", (("alpha", 1e-4),)),
    Case("`LinearSVC`", "LinearSVC", "binary"),
    Case("`LinearSVR`", "LinearSVR", "real", large=False),  # liblinear does not converge there
]


def simulate(n, p):
    """Features that share one mild factor, and a target of each kind."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p))
    X += 0.5 * rng.standard_normal((n, 1))
    margins = X @ rng.normal(0, 2 / np.sqrt(p), (p, OUTPUTS))
    targets = margins + rng.standard_normal(margins.shape)
    return X, {
        "real": targets[:, 0].copy(),
        "targets": targets,
        "binary": (margins[:, 0] + rng.logistic(size=n) > 0).astype(int),
        "classes": (margins + rng.gumbel(size=margins.shape)).argmax(axis=1),
        "counts": rng.poisson(np.exp(margins[:, 0] / 4)),
    }


def models(case, large):
    """Ours, and scikit-learn's."""
    peer = getattr(linear_model, case.kind, None) or getattr(svm, case.kind)
    pair = (
        getattr(daskml_cocoa, case.kind)(**dict(case.parameters)),
        peer(**dict(case.parameters + case.quicker * large)),
    )
    return [GridSearchCV(model, GRID) if case.search else model for model in pair]


def _repeated(model, X, y, count):
    for _ in range(count):
        model.fit(X, y)


def _race(shape, cases):
    (X, targets), rows = simulate(*shape), []
    for case in cases:
        y, (ours, peer) = targets[case.target], models(case, shape == LARGE)
        for model in (ours, peer):  # to load code
            model.fit(X[: SMALL[0]], y[: SMALL[0]])
        count = 1
        if shape == SMALL:
            count += int(SHORTEST / harness.best_time(partial(ours.fit, X, y), 1)[0])
        runs = {model: partial(_repeated, model, X, y, count) for model in (ours, peer)}
        times, _ = harness.interleaved(runs)
        milliseconds = [1e3 * float(np.median(times[model])) / count for model in runs]
        better = float(ours.score(X, y) - peer.score(X, y))
        rows.append((case.name, *milliseconds, ratio(times[peer], times[ours]), round(better, 5)))
    return ("fit", "milliseconds", "scikit-learn", "speed-up", "difference in score"), rows


def small():
    with threadpool_limits(1):  # waking BLAS's threads makes one of the peers 30 times slower
        write_table("everyday-small", *_race(SMALL, CASES))


def large():
    write_table("everyday-large", *_race(LARGE, [case for case in CASES if case.large]))


def _mean(predict, X):
    return predict(X).mean(axis=0).compute()


def prediction():
    """The peer is scikit-learn's model mapped over the chunks, as dask-ml's wrapper does it."""
    (X, targets), rows = simulate(*PREDICTED), []
    first = slice(SMALL[0])
    with harness.cluster() as client:
        lazy = harness.persist(client, X, parts=8)
        for kind, target, method in (
            ("Ridge", "real", "predict"),
            ("LogisticRegression", "binary", "predict"),
            ("LogisticRegression", "classes", "predict_proba"),
        ):
            ours, peer = (
                getattr(clone(model).fit(X[first], targets[target][first]), method)
                for model in models(Case("", kind, target), large=False)
            )
            meta = peer(X[:1])
            layout = {"drop_axis": 1} if meta.ndim == 1 else {"chunks": (lazy.chunks[0], OUTPUTS)}
            mapped = partial(type(lazy).map_blocks, func=peer, meta=meta[:0], **layout)
            runs = {"ours": partial(_mean, ours, lazy), "peer": partial(_mean, mapped, lazy)}
            harness.interleaved(runs, repeats=1)  # to load code
            times, _ = harness.interleaved(runs)
            seconds = (float(np.median(each)) for each in times.values())
            name = f"`{kind}.{method}`" + f", {OUTPUTS} classes" * (target == "classes")
            rows.append((name, *seconds, ratio(times["peer"], times["ours"])))
    write_table("everyday-prediction", ("call", "seconds", "scikit-learn", "speed-up"), rows)


if __name__ == "__main__":
    run_sections(small, large, prediction)
