"""Objectives and their optima in 100-digit arithmetic, for a few rows and columns."""

from itertools import product

import mpmath
import numpy as np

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
