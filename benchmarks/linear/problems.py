"""The seven linear problems that speed is judged on, and their objectives in plain NumPy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

import daskml_cocoa
from benchmarks import workloads


@dataclass
class Problem:
    """`model` is "lasso", "squared_hinge", "hinge" or "logistic"; C is 1."""

    model: str
    workload: str
    optimum: float
    alpha_share: float = 0.0  # of the least alpha that gives all zeros

    @property
    def name(self):
        return f"{self.model.replace('_', ' ')}, {self.workload}"

    @cached_property
    def data(self):
        X, y, _, _ = workloads.load(self.workload)
        if self.workload in ("fashion", "glosses"):
            y = workloads.binary(self.workload, y)
        return X, y.astype(float) if self.model == "lasso" else y

    @cached_property
    def alpha(self):
        X, y = self.data
        largest = np.abs((y - y.mean()).astype(X.dtype) @ X).max() / len(y)
        return float(self.alpha_share * largest)

    @property
    def wide_lasso(self):
        """Such a problem is best kept by columns, by every solver here."""
        return self.model == "lasso" and self.data[0].shape[1] > self.data[0].shape[0]

    def by_columns(self):
        X = self.data[0]
        return X.tocsc() if sp.issparse(X) else np.asfortranarray(X)

    def ours(self, **settings):
        if self.model == "lasso":
            return daskml_cocoa.Lasso(self.alpha, **settings)
        if self.model == "logistic":
            return daskml_cocoa.LogisticRegression(**settings)
        return daskml_cocoa.LinearSVC(loss=self.model, **settings)

    def objective(self, coef, intercept):
        X, y = self.data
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
        if self.model == "logistic":
            return coef @ coef / 2 + np.logaddexp(0, -signed).sum()
        losses = np.maximum(1 - signed, 0) ** (2 if self.model == "squared_hinge" else 1)
        return (coef @ coef + intercept**2) / 2 + losses.sum()

    def error(self, model):
        """How far a fitted model's objective is above the optimum, relative to it."""
        return self.objective(model.coef_, model.intercept_) / self.optimum - 1


def problems(*wanted):
    """Those whose names contain any of the words, one at a time so that their data is freed."""
    for row in (
        ("lasso", "tall", 2.133852, 1 / 100),
        ("lasso", "genotype", 0.4768882, 1 / 20),
        ("lasso", "glosses", 0.06158109, 1 / 100),
        ("squared_hinge", "fashion", 7796.62),
        ("hinge", "glosses", 13429.63),
        ("logistic", "fashion", 6414.259),
        ("logistic", "glosses", 24472.72),
    ):
        problem = Problem(*row)
        if not wanted or any(word in problem.name for word in wanted):
            yield problem
