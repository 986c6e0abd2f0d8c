"""Poisson and Tweedie elastic nets against glum, and LogisticRegressionCV against scikit-learn.

    python -m benchmarks.linear.glm [poisson] [tweedie] [errors] [clicks]

Every contestant gets the loosest tolerance at which one fit is accurate enough.
"""

from copy import deepcopy
from functools import partial
from types import SimpleNamespace

import dask.dataframe as dd
import glum
import numpy as np
import pandas as pd
from distributed import wait
from scipy.interpolate import BSpline
from sklearn import linear_model
from sklearn.metrics import log_loss, mean_tweedie_deviance
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

import daskml_cocoa
from benchmarks import harness, workloads
from benchmarks.harness import run_sections, solver_of
from benchmarks.linear.speed import race
from benchmarks.pages import ratio, write_table

LEVELS = {"region": 22, "brand": 11, "model": 300, "job": 60, "area": 6, "cover": 3, "age": 15}
SPLINES, N_GROUPS = {"power": 6, "bonus": 6}, 100_000
HEADER = "work", "seconds", "glum", "speed-up", "largest relative difference"
# Most of a deviance is noise that no model explains, so 1e-4 of it would be a poor fit.
ACCURACY, L1_RATIO, FOLDS = 1e-6, 0.5, KFold(3)
ALPHAS = np.geomspace(1e-2, 1e-5, 10)
CS = np.logspace(-4, 0, 5)


def policies(n_rows=1_000_000):
    """A simulated portfolio, with levels of uneven size that depend on one another."""
    rng = np.random.default_rng(0)
    latent, table, score = rng.normal(size=n_rows), {}, np.full(n_rows, -2.3)
    for name, size in LEVELS.items():
        rank = pd.Series(latent + 1.5 * rng.normal(size=n_rows)).rank(pct=True).to_numpy()
        codes = np.minimum((size * rank**2).astype(int), size - 1)
        table[name] = pd.Categorical.from_codes(codes, [f"{code:03}" for code in range(size)])
        score += (rng.normal(0, 0.25, size) * (rng.random(size) < 0.5))[codes]
    for name in ("power", "density", "bonus", "value"):
        raw = 0.5 * latent + rng.normal(size=n_rows)
        table[name] = (raw - raw.mean()) / raw.std()
        score += rng.normal(0, 0.15) * table[name] + 0.2 * np.sin(2 * table[name]) * (
            name in SPLINES
        )
    exposure = rng.uniform(0.05, 1, n_rows)
    counts = rng.poisson(exposure * np.exp(score))
    amounts = rng.gamma(2 * counts, 0.5 * np.exp(0.1 * table["value"]))
    return pd.DataFrame(table), {1.0: counts.astype(float), 1.5: amounts}, np.log(exposure)


class Ours:
    """From the raw table, so that encoding is timed, as glum's own conversion is."""

    def __init__(self, power, offset, alpha, tol, drop=None):
        self.offset, self.settings = offset, {"power": power, "l1_ratio": L1_RATIO, "tol": tol}
        self.encoder = daskml_cocoa.TableEncoder(min_frequency=1, splines=SPLINES, drop=drop)
        self.model = daskml_cocoa.TweedieRegressor(alpha=alpha, **self.settings)

    def fit(self, table, y):
        self.model.fit(self.encoder.fit_transform(table), y, offset=self.offset)
        return self

    def predict(self, table):
        return self.model.predict(self.encoder.transform(table), self.offset)

    def cross_validate(self, table, y):
        search = daskml_cocoa.TweedieRegressorCV(alphas=ALPHAS, cv=FOLDS, **self.settings)
        return search.fit(self.encoder.fit_transform(table), y, offset=self.offset)

    def errors(self, table, y, groups):
        steps, options = make_pipeline(self.encoder, self.model), {"offset": self.offset}
        return daskml_cocoa.coef_table(steps, table, y, cov="cluster", groups=groups, **options).se


class Glum:
    """It gets our knots for nothing, and its splines from SciPy, which is faster than a formula."""

    def __init__(self, knots, power, offset, alpha, tol, drop=None):
        family = "poisson" if power == 1 else glum.TweedieDistribution(power)
        self.settings = {"family": family, "l1_ratio": L1_RATIO, "gradient_tol": tol}
        self.knots, self.offset = knots, offset
        self.model = glum.GeneralizedLinearRegressor(
            alpha=alpha, drop_first=bool(drop), **self.settings
        )

    def expanded(self, table):
        bases = [
            pd.DataFrame(
                BSpline.design_matrix(table[name], np.pad(knots, 3, "edge"), 3).toarray()[:, 1:]
            ).add_prefix(name)
            for name, knots in self.knots.items()
        ]
        return pd.concat([table.drop(columns=list(self.knots)), *bases], axis=1)

    def fit(self, table, y):
        self.model.fit(self.expanded(table), y, offset=self.offset)
        return self

    def predict(self, table):
        return self.model.predict(self.expanded(table), offset=self.offset)

    def cross_validate(self, table, y):
        search = glum.GeneralizedLinearRegressorCV(alphas=ALPHAS, cv=FOLDS, **self.settings)
        return search.fit(self.expanded(table), y, offset=self.offset)

    def errors(self, table, y, groups):
        options = {"offset": self.offset, "clusters": pd.factorize(groups)[0]}
        return self.model.coef_table(self.expanded(table), y, **options).se


def knots_of(table):
    layout = daskml_cocoa.TableEncoder(splines=SPLINES).fit(table)._layout()
    return {source.name: source.knots for source in layout.sources if source.name in SPLINES}


def timed(work, contestants, method, *arguments):
    """A row of the table, and each one's result."""
    calls = {kind: partial(getattr(each, method), *arguments) for kind, each in contestants.items()}
    times, results = harness.interleaved(calls)
    theirs, ours = times["glum"], times["ours"]
    row = work, np.median(ours), np.median(theirs), ratio(theirs, ours)
    return row, results["glum"], results["ours"]


def on_workers(work, contestants, method, table, *columns):
    """A row as `timed` gives it, for which two workers hold our table. glum has no such way."""
    ours, theirs = deepcopy(contestants["ours"]), contestants["glum"]
    further = {f"further{at}": each for at, each in enumerate([ours.offset, *columns])}
    with harness.cluster(current=False) as client:
        held = client.persist(dd.from_pandas(table.assign(**further), harness.CORES))
        harness.through(client, wait, held)
        client.rebalance([held])
        ours.offset, *lazy = (held[name] for name in further)
        calls = {
            "ours": partial(harness.through, client, getattr(ours, method), held[[*table]], *lazy),
            "glum": partial(getattr(theirs, method), table, *columns),
        }
        calls["ours"]()  # which loads the kernels
        times, _ = harness.interleaved(calls)
    seconds = map(np.median, times.values())
    return f"{work}, on two workers", *seconds, ratio(times["glum"], times["ours"]), None


def report(*rows):
    write_table("glm", HEADER, rows, update=True)


def compare_glms(name, power):
    table, targets, offset = policies()
    y, alpha = targets[power], 1e-4

    def objective(fitted):
        coef = fitted.model.coef_
        penalty = L1_RATIO * np.abs(coef).sum() + (1 - L1_RATIO) * coef @ coef / 2
        return mean_tweedie_deviance(y, fitted.predict(table), power=power) / 2 + alpha * penalty

    best = objective(Ours(power, offset, alpha, 1e-10).fit(table, y))
    problem = SimpleNamespace(name=name, error=lambda fitted: objective(fitted) / best - 1)
    kinds = {"glum": partial(Glum, knots_of(table)), "ours": Ours}
    contestants = {
        key: race(
            problem, partial(kind, power, offset, alpha), table, y, accuracy=ACCURACY, rung=5
        ).model
        for key, kind in kinds.items()
    }
    fit, *_ = timed(f"{name}, one fit", contestants, "fit", table, y)
    path, theirs, ours = timed(
        f"{name}, cross-validated path", contestants, "cross_validate", table, y
    )
    difference = np.abs(ours.deviance_path_ / theirs.deviance_path_[:, 0].T - 1).max()
    report((*fit, None), on_workers(fit[0], contestants, "fit", table, y), (*path, difference))


def _errors(work, table, y, offset, n_groups):
    """The table's row, and the arguments of its contest."""
    groups = np.random.default_rng(0).integers(n_groups, size=len(table))
    kinds = {"glum": partial(Glum, knots_of(table)), "ours": Ours}
    fitted = {key: kind(1.0, offset, 0, 1e-8, "first").fit(table, y) for key, kind in kinds.items()}
    contest = work, fitted, "errors", table, y, groups
    row, theirs, ours = timed(*contest)
    difference = np.abs(np.sort(ours) / np.sort(theirs) - 1).max()  # the features' orders differ
    return (*row, difference), contest


def compare_errors(n_few=2000):
    table, targets, offset = policies()
    large, contest = _errors("Poisson, clustered errors", table, targets[1.0], offset, N_GROUPS)
    few = table[["area", "cover", *SPLINES]][:n_few], targets[1.0][:n_few], offset[:n_few]
    small, _ = _errors(f"Poisson, clustered errors, {n_few:,} rows", *few, n_few // 10)
    report(large, on_workers(*contest), small)


def compare_logistic():
    X, y, _, _ = workloads.load("clicks")
    folds, fits = list(KFold(4).split(y)), {}
    settings = {"Cs": CS, "cv": folds, "scoring": "neg_log_loss", "use_legacy_attributes": False}

    def objectives(model):
        found = []
        for (train, _), ((*path,),) in zip(folds, model.coefs_paths_, strict=True):
            for C, (coef,) in zip(CS, path, strict=True):
                mean = 1 / (1 + np.exp(-X[train] @ coef[:-1] - coef[-1]))
                found.append(
                    C * log_loss(y[train], mean, normalize=False) + coef[:-1] @ coef[:-1] / 2
                )
        return np.array(found)

    best = objectives(daskml_cocoa.LogisticRegressionCV(**settings, tol=1e-6).fit(X, y))
    problem = SimpleNamespace(name="clicks", error=lambda m: (objectives(m) / best - 1).max())
    peer = {"solver": "newton-cg", "l1_ratios": (0,), "n_jobs": harness.CORES, "max_iter": 10_000}
    for name, make, rung in [
        ("ours", lambda tol: daskml_cocoa.LogisticRegressionCV(**settings, tol=tol), 6),
        ("theirs", lambda tol: linear_model.LogisticRegressionCV(**settings, **peer, tol=tol), 7),
    ]:
        fits[name] = race(problem, make, X, y, limit=np.inf, rung=rung)
    theirs, ours = fits["theirs"], fits["ours"]
    times, _ = harness.interleaved({"ours": ours.fit, "theirs": theirs.fit})
    row = solver_of(ours.model), *map(np.median, times.values())
    row += (ratio(times["theirs"], times["ours"]),)
    same = bool(np.isclose(theirs.model.C_, ours.model.C_))
    header = "solver", "seconds", "scikit-learn", "speed-up", "same `C`"
    write_table("logistic-cv", header, [(*row, same)])


if __name__ == "__main__":
    run_sections(
        poisson=partial(compare_glms, "Poisson", 1.0),
        tweedie=partial(compare_glms, "Tweedie", 1.5),
        errors=compare_errors,
        clicks=compare_logistic,
    )
