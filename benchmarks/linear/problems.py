"""The linear problems that speed is judged on, and their objectives in plain NumPy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.special import logsumexp

import daskml_cocoa
from benchmarks import workloads

WEAK_L1 = {"C": 10.0, "l1_ratio": 1.0, "fit_intercept": False}  # the others have C = 1


@dataclass
class Problem:
    """`model` is "lasso", "squared_hinge", "hinge", "logistic", "L1 logistic" or "multinomial"."""

    model: str
    workload: str
    optimum: float
    alpha_share: float = 0.0  # of the least alpha that gives all zeros
    with_cocoa: bool = False  # whether CoCoA on two blocks is timed too
    intercept: bool = True

    @property
    def name(self):
        return f"{self.model.replace('_', ' ')}, {self.workload}"

    @cached_property
    def data(self):
        X, y, _, _ = workloads.load(self.workload)
        if self.workload in ("fashion", "glosses") and self.model != "multinomial":
            y = workloads.binary(self.workload, y)
        return X, y.astype(float) if self.model == "lasso" else y

    @cached_property
    def alpha(self):
        X, y = self.data
        largest = np.abs((y - self.intercept * y.mean()).astype(X.dtype) @ X).max() / len(y)
        return float(self.alpha_share * largest)

    @property
    def wide_lasso(self):
        """Such a problem is best kept by columns, by every solver here."""
        return (
            self.model in ("lasso", "L1 logistic") and self.data[0].shape[1] > self.data[0].shape[0]
        )

    def by_columns(self):
        X = self.data[0]
        return X.tocsc() if sp.issparse(X) else np.asfortranarray(X)

    def ours(self, **settings):
        settings |= {} if self.intercept else {"fit_intercept": False}
        if self.model == "lasso":
            return daskml_cocoa.Lasso(self.alpha, **settings)
        if self.model == "L1 logistic":
            return daskml_cocoa.LogisticRegression(**WEAK_L1, **settings)
        if self.model in ("logistic", "multinomial"):
            return daskml_cocoa.LogisticRegression(**settings)
        return daskml_cocoa.LinearSVC(loss=self.model, **settings)

    def objective(self, coef, intercept):
        X, y = self.data
        if self.model == "multinomial":
            coef = coef.astype(float)
            margins = X @ coef.T + intercept
            losses = logsumexp(margins, axis=1) - margins[np.arange(len(y)), y]
            return (coef**2).sum() / 2 + losses.sum()
        coef, intercept = np.ravel(coef).astype(float), float(np.ravel(intercept)[0])
        if sp.issparse(X):
            margins = X @ coef
        else:  # in float64, a few columns at a time
            used = np.flatnonzero(coef)
            parts = np.array_split(np.arange(len(y)), 1 + len(y) * len(used) // 10**7)
            margins = np.concatenate([X[p[0] : p[-1] + 1][:, used] @ coef[used] for p in parts])
        margins += intercept
        if self.model == "lasso":
            return np.mean((y - margins) ** 2) / 2 + self.alpha * np.abs(coef).sum()
        signed = (2 * y - 1) * margins
        if self.model == "L1 logistic":
            return np.abs(coef).sum() + WEAK_L1["C"] * np.logaddexp(0, -signed).sum()
        if self.model == "logistic":
            return coef @ coef / 2 + np.logaddexp(0, -signed).sum()
        losses = np.maximum(1 - signed, 0) ** (2 if self.model == "squared_hinge" else 1)
        return (coef @ coef + intercept**2) / 2 + losses.sum()

    def error(self, model):
        """How far a fitted model's objective is above the optimum, relative to it."""
        return self.objective(model.coef_, model.intercept_) / self.optimum - 1


def problems(*wanted, hard=False):
    """Those whose names contain any of the words, one at a time so that their data is freed.

    The `hard` ones, which are badly conditioned or have many classes, come only if asked for.
    """
    plain = [
        ("lasso", "tall", 2.133852, 1 / 100),
        ("lasso", "genotype", 0.4768882, 1 / 20, True),
        ("lasso", "glosses", 0.06158109, 1 / 100, True),
        ("squared_hinge", "fashion", 7796.62),
        ("hinge", "glosses", 13429.63, 0, True),
        ("logistic", "fashion", 6414.259),
        ("logistic", "glosses", 24472.72, 0, True),
    ]
    harder = [
        ("logistic", "clicks", 123672.24),
        ("logistic", "embed", 710.309),
        ("L1 logistic", "glosses", 94313.84),
        ("multinomial", "glosses", 138396.2),
        ("multinomial", "fashion", 20993.57),
    ]
    for row in plain + harder * hard:
        problem = Problem(*row)
        if not wanted or any(word in problem.name for word in wanted):
            yield problem
