"""The methods that CoCoA's paper compares with, on this library's runtime and compiled kernels.

Each is `method(shards, problem, report, **settings)`, for the Lasso or the hinge SVM, and goes on
until `report` stops it. Both objectives are taken as `Σ loss + penalty`, with the intercept last.
"""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from daskml_cocoa.linear.kernels.ascent import ascend
from daskml_cocoa.linear.kernels.lines import dot_squares, rows_of, shift_for
from daskml_cocoa.linear.objectives import ElasticNetPenalty, Hinge, Squared
from daskml_cocoa.linear.objectives.pointer import address
from daskml_cocoa.runtime import record


@record
class CoordinateState:
    values: np.ndarray  # coefficients, or duals
    norms: np.ndarray


@record
class AdmmState:
    inverse: np.ndarray  # of ρ
    stiffness: np.ndarray
    duals: np.ndarray
    moved: np.ndarray
    sent: np.ndarray


class Model(NamedTuple):
    lasso: bool
    penalty: ElasticNetPenalty

    @classmethod
    def of(cls, problem):
        if problem.model == "lasso":
            return cls(True, ElasticNetPenalty(l1=problem.alpha * len(problem.data[1])))
        return cls(False, ElasticNetPenalty(l2=1.0))

    @property
    def loss(self):
        return Squared() if self.lasso else Hinge()

    def targets(self, block):
        return block.y if self.lasso else 2.0 * block.y - 1

    def prox(self, coef, step):
        new = self.penalty.prox(coef, step)
        new[-1] = coef[-1] if self.lasso else new[-1]
        return new


def _report(report, problem, coef):
    report(lambda: problem.objective(coef[:-1], coef[-1]))


def _correlations(X, weights):
    return np.append(weights @ X, weights.sum())


def _squares(shard):
    X = shard.block.X
    return _correlations(X.multiply(X), np.ones(X.shape[0]))


def _batch(shard, size, share):
    return shard.rng().choice(size, max(int(share * size), 1), replace=False)


def _descent(shard, model, coef, share):
    X, y = shard.block.X, model.targets(shard.block)
    if share < 1:
        rows = _batch(shard, len(y), share)
        X, y = X[rows], y[rows]
    return _correlations(X, model.loss.dual(y, X @ coef[:-1] + coef[-1])) / share


def sgd(shards, problem, report, share, step):
    """Mini-batch proximal SGD, with AdaGrad's steps, which suit sparse features."""
    model, coef, squares = Model.of(problem), np.zeros(problem.data[0].shape[1] + 1), 1e-8
    while True:
        descent = shards.map_reduce(_descent, model, coef, share)
        squares = squares + descent**2
        steps = step / np.sqrt(squares)
        coef = model.prox(coef + steps * descent, steps)
        _report(report, problem, coef)


def proximal_gradient(shards, problem, report, step):
    """Accelerated (FISTA), with restarts, and with steps scaled by the features' norms."""
    model, steps = Model.of(problem), step / np.maximum(shards.map_reduce(_squares), 1e-8)
    coef = ahead = np.zeros(len(steps))
    age = 0
    while True:
        descent = shards.map_reduce(_descent, model, ahead, 1.0)
        new = model.prox(ahead + steps * descent, steps)
        uphill = ((ahead - new) / steps) @ (new - coef) > 0
        age = 1 if uphill else age + 1
        coef, ahead = new, new + (age - 1) / (age + 2) * (new - coef)
        _report(report, problem, coef)


def _coordinate_steps(shard, penalty, residual, share, scale):
    X, state = shard.block.X, shard.state
    if not state:
        state = shard.state = CoordinateState(np.zeros(X.shape[1]), _squares(shard)[:-1] + 1e-12)
    chosen = _batch(shard, X.shape[1], share) if share < 1 else slice(None)
    columns, old, norms = X[:, chosen] if share < 1 else X, state.values[chosen], state.norms
    steps = scale / norms[chosen]
    change = penalty.prox(old + steps * (residual @ columns), steps) - old
    state.values[chosen] += change
    return columns @ change, penalty.value(state.values)


def coordinate_descent(shards, problem, report, share, scale):
    """Mini-batch: each block steps on some of its features at once, all from the same residual."""
    y, penalty = problem.data[1], Model.of(problem).penalty
    residual = y - y.mean()
    while True:
        change, cost = shards.map_reduce(_coordinate_steps, penalty, residual, share, scale)
        residual = residual - (change - change.mean())
        report(partial(float, (residual @ residual / 2 + cost) / len(y)))


def _dual_steps(shard, model, coef, share, scale):
    X, y, state = shard.block.X, model.targets(shard.block), shard.state
    if not state:
        norms = X.multiply(X) @ np.ones(X.shape[1]) + 1
        state = shard.state = CoordinateState(np.zeros(len(y)), norms)
    rows = _batch(shard, len(y), share) if share < 1 else slice(None)
    X, old = X[rows] if share < 1 else X, state.values[rows]
    new = model.loss.step(old, y[rows], X @ coef[:-1] + coef[-1], state.norms[rows] / scale)
    change = _correlations(X, new - old)
    state.values[rows] = new
    return change


def sdca(shards, problem, report, share, aggregation):
    """Mini-batch: each block steps on some of its rows' duals at once, all from the same model.

    An `aggregation` of 1 averages the batch's steps, which is always safe.
    """
    model, coef = Model.of(problem), np.zeros(problem.data[0].shape[1] + 1)
    scale = aggregation / (share * len(problem.data[1]))
    while True:
        coef = coef + shards.map_reduce(_dual_steps, model, coef, share, scale)
        _report(report, problem, coef)


def _begin_admm(shard, rho):
    lines = rows_of(shard.block.X)
    stiffness = dot_squares(lines, shift_for(lines, None), 1 / rho) + 1 / rho[-1]
    shard.state = AdmmState(1 / rho, stiffness, 0 * stiffness, moved=0 * rho, sent=0 * rho)


def _local_model(shard, model, consensus, relax):
    """Minimise `loss + ρ/2 · (w - consensus + multiplier)²` by a warm pass of dual ascent.

    More passes save no rounds.
    """
    X, y, state = shard.block.X, model.targets(shard.block), shard.state
    lines = rows_of(X)
    shift = shift_for(lines, None)
    multiplier = state.sent - consensus
    centre = consensus - multiplier
    ascend(
        lines, shift, 1.0, address(type(model.loss).dual_step), 0.0, np.array(y), np.ones(len(y)),
        X @ centre[:-1] + centre[-1], state.inverse, state.stiffness, state.duals, state.moved,
        shard.rng().permutation(len(y)),
    )  # fmt: skip
    state.sent = consensus + relax * (centre + state.moved - consensus) + multiplier
    return state.sent


def admm(shards, problem, report, rho, relax, scaled):
    """Consensus ADMM over blocks of rows, over-relaxed if `relax` is above 1.

    If `scaled`, a feature's ρ grows with its norm. With one ρ for all, an SVM's objective levels
    off short of its optimum.
    """
    model, consensus = Model.of(problem), np.zeros(problem.data[0].shape[1] + 1)
    rho = rho * (np.sqrt(1 + shards.map_reduce(_squares)) if scaled else np.ones(len(consensus)))
    steps = 1 / (rho * len(shards))
    shards.map(_begin_admm, rho)
    while True:
        total = shards.map_reduce(_local_model, model, consensus, relax)
        consensus = model.prox(total / len(shards), steps)
        _report(report, problem, consensus)


def _grid(**choices):
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


_SGD = _grid(share=[0.1, 0.5], step=[0.1, 0.3, 1])
_ADMM = _grid(rho=[0.03, 0.1, 0.3, 1, 3], relax=[1, 1.6], scaled=[False, True])
# By model and name: the method, whether its blocks are of columns, and the settings to try.
BASELINES = {
    "lasso": {
        "mini-batch SGD": (sgd, False, _SGD),
        "proximal gradient": (proximal_gradient, False, _grid(step=[0.05, 0.1, 0.2, 0.4])),
        "mini-batch CD": (
            coordinate_descent,
            True,
            _grid(share=[0.2, 1], scale=[0.1, 0.25, 0.5, 1]),
        ),
        "ADMM": (admm, False, _ADMM),
    },
    "hinge": {
        "mini-batch SGD": (sgd, False, _SGD),
        "mini-batch SDCA": (sdca, False, _grid(share=[0.1, 1], aggregation=[1, 4, 16, 64])),
        "ADMM": (admm, False, _ADMM),
    },
}
