"""Objectives and their optima in 100-digit arithmetic, for a few rows and columns."""

from itertools import product

import mpmath
import numpy as np
from scipy import optimize, special

mp = mpmath.mp.clone()
mp.dps = 100
exactly = np.vectorize(lambda value: mp.mpf(float(value)), otypes=[object])
exp, log = np.frompyfunc(mp.exp, 1, 1), np.frompyfunc(mp.log, 1, 1)


def squares(y, m):
    return (y - m) ** 2 / 2, m - y, 1 + 0 * m


def logistic(y, m):
    odds = exp(m)
    return log(1 + odds) - y * m, odds / (1 + odds) - y, odds / (1 + odds) ** 2


def poisson(y, m):
    mean = exp(m)
    return y * log(np.maximum(y, 1)) - y * m - y + mean, mean - y, mean


def gamma(y, m):
    ratio = y * exp(-m)
    return ratio - log(ratio) - 1, 1 - ratio, ratio


def squared_hinge(y, m):
    short = np.maximum(1 - (2 * y - 1) * m, 0)
    return short**2, -2 * (2 * y - 1) * short, 2 * (short > 0)


class Objective:
    """cost · Σ loss + l1 · |w| + l2 · w² / 2, with the intercept last."""

    def __init__(self, loss, X, y, cost, l1, l2):
        self.X, self.y = exactly(np.column_stack([X, np.ones(len(y))])), exactly(y)
        self.loss, self.cost, self.l1, self.l2 = loss, cost, exactly(l1), exactly(l2)

    def at(self, w):
        values = self.loss(self.y, self.X @ w)[0]
        return self.cost * values.sum() + self.l1 @ abs(w) + self.l2 @ w**2 / 2

    def of(self, model):
        return self.at(exactly(np.append(model.coef_, model.intercept_)))

    def optimum(self):
        """By Newton's method, each step of which tries every pattern of signs."""
        w = exactly(np.zeros(self.X.shape[1]))
        for _ in range(60):
            _, slopes, curvatures = self.loss(self.y, self.X @ w)
            hessian = self.cost * (self.X.T * curvatures) @ self.X
            pull = hessian @ w - self.cost * slopes @ self.X
            step, before = self._minimum(hessian + np.diag(self.l2), pull) - w, self.at(w)
            while (after := self.at(w + step)) > before and abs(step).max() > 1e-60:
                step = step / 2
            w = w + step
            if before - after <= 1e-24 * before:
                break
        return self.at(w)

    def _minimum(self, hessian, pull):
        def candidate(signs):
            z, used = 0 * pull, np.flatnonzero((np.array(signs) != 0) | (self.l1 == 0))
            # Columns that have become equal in float64 make the system singular.
            system = hessian[np.ix_(used, used)] * (1 + mp.mpf(1e-70) * np.eye(len(used)))
            system = mp.matrix((system + 1e-70 * np.eye(len(used))).tolist())
            z[used] = list(mp.lu_solve(system, list((pull - self.l1 * signs)[used])))
            return z

        patterns = product(*[(-1, 0, 1) if l1 else (0,) for l1 in self.l1])
        return min(
            map(candidate, patterns), key=lambda z: z @ (hessian @ z / 2 - pull) + self.l1 @ abs(z)
        )


class Whitened:
    """cost · Σ loss + l2 · w² / 2, for the losses that `Objective.optimum` cannot minimise.

    Its `optimum` is the exact objective of a model that SciPy finds in orthonormal coordinates,
    where float64 is enough. No true lower bound is above it.
    """

    def __init__(self, X, cost, l2):
        self.X, self.cost, self.l2 = exactly(np.c_[X, np.ones(len(X))]), cost, exactly(l2)
        squares = self.X.T @ self.X + np.diag(self.l2) / cost
        squares = squares * (1 + mp.mpf(1e-70) * np.eye(len(l2)))
        self.back = np.array(mp.inverse(mp.cholesky(mp.matrix(squares.tolist()))).tolist()).T
        self.Z = (self.X @ self.back).astype(float)
        self.ridge = ((self.back.T * self.l2) @ self.back / cost).astype(float)

    def at(self, w):
        return self.cost * self.values(self.X @ w).sum() + np.sum(self.l2 @ w**2) / 2

    def of(self, model):
        return self.at(exactly(np.c_[np.atleast_2d(model.coef_), model.intercept_].T))

    def optimum(self):
        return self.at(self.back @ exactly(self.minimiser().reshape(len(self.back), -1)))


class Kinked(Whitened):
    """Each row's loss is the greatest of 0 and some lines, slope · margin + height."""

    def __init__(self, lines, *problem):
        super().__init__(*problem)
        self.lines = lines

    def values(self, margins):
        return np.max([a * margins[:, 0] + b for a, b in self.lines], axis=0).clip(0)

    def minimiser(self):
        n, p = self.Z.shape  # the unknowns are the model, and then each row's loss
        lines = [(np.zeros(n), np.zeros(n)), *self.lines]
        above = np.vstack([np.c_[-a[:, None] * self.Z, np.eye(n)] for a, _ in lines])
        heights = np.concatenate([b.astype(float) for _, b in lines])
        return optimize.minimize(
            lambda v: v[p:].sum() + v[:p] @ self.ridge @ v[:p] / 2,
            np.r_[np.zeros(p), np.full(n, heights.max())],
            jac=lambda v: np.r_[self.ridge @ v[:p], np.ones(n)],
            method="SLSQP",
            constraints=optimize.LinearConstraint(above, heights),
            options={"ftol": 1e-14, "maxiter": 500},
        ).x[:p]


class Softmax(Whitened):
    def __init__(self, y, *problem):
        super().__init__(*problem)
        self.own = y[:, None] == np.unique(y)

    def values(self, margins):
        return log(exp(margins).sum(axis=1)) - margins[self.own]

    def minimiser(self):
        def value_and_slope(flat):
            v = flat.reshape(len(self.back), -1)
            logs, held = special.log_softmax(self.Z @ v, axis=1), self.ridge @ v
            slope = self.Z.T @ (np.exp(logs) - self.own) + held
            return np.vdot(v, held) / 2 - logs[self.own].sum(), slope.ravel()

        start = np.zeros(len(self.back) * self.own.shape[1])
        return optimize.minimize(value_and_slope, start, jac=True, tol=1e-10).x
