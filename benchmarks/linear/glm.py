"""Poisson and Tweedie elastic nets against glum, and LogisticRegressionCV against scikit-learn.

    python -m benchmarks.linear.glm [glum] [clicks]

Every contestant gets the loosest tolerance at which one fit is accurate enough.
"""

from functools import partial
from types import SimpleNamespace

import glum
import numpy as np
import pandas as pd
from sklearn import linear_model
from sklearn.metrics import log_loss, mean_tweedie_deviance
from sklearn.model_selection import KFold

import daskml_cocoa
from benchmarks import harness, workloads
from benchmarks.harness import run_sections, solver_of
from benchmarks.linear.speed import race
from benchmarks.pages import write_table

LEVELS = {"region": 22, "brand": 11, "model": 300, "job": 60, "area": 6, "cover": 3, "age": 15}
POWERS = {"Poisson": 1.0, "Tweedie": 1.5}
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
        score += rng.normal(0, 0.15) * table[name]
    exposure = rng.uniform(0.05, 1, n_rows)
    counts = rng.poisson(exposure * np.exp(score))
    amounts = rng.gamma(2 * counts, 0.5 * np.exp(0.1 * table["value"]))
    return pd.DataFrame(table), {1.0: counts.astype(float), 1.5: amounts}, np.log(exposure)


class Ours:
    """From the raw table, so that encoding is timed, as glum's own conversion is."""

    def __init__(self, power, offset, alpha, tol):
        self.offset, self.encoder = offset, daskml_cocoa.TableEncoder(min_frequency=1)
        self.model = daskml_cocoa.TweedieRegressor(
            power=power, alpha=alpha, l1_ratio=L1_RATIO, tol=tol, warm_start=True
        )

    def fit(self, table, y):
        self.model.fit(self.encoder.fit_transform(table), y, offset=self.offset)
        return self

    def predict(self, table):
        return self.model.predict(self.encoder.transform(table), self.offset)

    def cross_validate(self, table, y):
        """Each fit on a fold starts from the last. The best alpha is then fitted on all rows."""
        X, errors = self.encoder.fit_transform(table), np.zeros(len(ALPHAS))
        for train, test in FOLDS.split(y):
            (A, a, o), (B, b, p) = ((X[rows], y[rows], self.offset[rows]) for rows in (train, test))
            for point, alpha in enumerate(ALPHAS):
                mean = self.model.set_params(alpha=alpha).fit(A, a, offset=o).predict(B, p)
                errors[point] += mean_tweedie_deviance(b, mean, power=self.model.power)
        self.model.set_params(alpha=ALPHAS[errors.argmin()]).fit(X, y, offset=self.offset)
        return self.model.alpha


class Glum:
    def __init__(self, power, offset, alpha, tol):
        family = "poisson" if power == 1 else glum.TweedieDistribution(power)
        self.settings = {"family": family, "l1_ratio": L1_RATIO, "gradient_tol": tol}
        self.offset, self.model = (
            offset,
            glum.GeneralizedLinearRegressor(alpha=alpha, **self.settings),
        )

    def fit(self, table, y):
        self.model.fit(table, y, offset=self.offset)
        return self

    def predict(self, table):
        return self.model.predict(table, offset=self.offset)

    def cross_validate(self, table, y):
        search = glum.GeneralizedLinearRegressorCV(alphas=ALPHAS, cv=FOLDS, **self.settings)
        return search.fit(table, y, offset=self.offset).alpha_


def compare_glms():
    table, targets, offset = policies()
    rows, alpha = [], 1e-4
    for name, power in POWERS.items():
        y = targets[power]

        def objective(fitted, y=y, power=power):
            coef = fitted.model.coef_
            penalty = L1_RATIO * np.abs(coef).sum() + (1 - L1_RATIO) * coef @ coef / 2
            return (
                mean_tweedie_deviance(y, fitted.predict(table), power=power) / 2 + alpha * penalty
            )

        best = objective(Ours(power, offset, alpha, 1e-10).fit(table, y))
        problem = SimpleNamespace(name=name, error=lambda m, best=best: objective(m) / best - 1)
        makers = [partial(kind, power, offset, alpha) for kind in (Glum, Ours)]
        found = [race(problem, make, table, y, accuracy=ACCURACY, rung=5) for make in makers]
        theirs, ours = (each.seconds for each in found)
        solver = solver_of(found[1].model.model)
        rows.append((f"{name}, one fit", solver, ours, theirs, theirs / ours, ""))
        tols = found[0].model.settings["gradient_tol"], found[1].model.model.tol
        searches = [make(tol) for make, tol in zip(makers, tols, strict=True)]
        (theirs, chosen), (ours, own) = (
            harness.best_time(partial(search.cross_validate, table, y), 1) for search in searches
        )
        solver, same = solver_of(searches[1].model), bool(np.isclose(chosen, own))
        rows.append((f"{name}, path", solver, ours, theirs, theirs / ours, same))
    write_table("glm", ("work", "solver", "seconds", "glum", "speed-up", "same alpha"), rows)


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
    row = solver_of(ours.model), ours.seconds, theirs.seconds, theirs.seconds / ours.seconds
    same = bool(np.isclose(theirs.model.C_, ours.model.C_))
    header = "solver", "seconds", "scikit-learn", "speed-up", "same `C`"
    write_table("logistic-cv", header, [(*row, same)])


if __name__ == "__main__":
    run_sections(glum=compare_glms, clicks=compare_logistic)
