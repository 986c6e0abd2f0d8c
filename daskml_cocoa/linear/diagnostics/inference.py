"""The variances of a fitted model's coefficients, or the reason that they have none."""

from typing import Literal, NamedTuple

import numpy as np

from daskml_cocoa._typing import Array, Sparse
from daskml_cocoa.linear.objectives.tweedie import Poisson
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.runtime import Leader, Shard

from .clusters import clusters
from .covariance import bread_at, curvature_at, meat_of_rows, ridge_of
from .likelihood import Statistics, statistics
from .separation import runaway

FAR = 0.5  # standard errors from the optimum, at which a 95% interval covers only 92%
_ALIKE = 1.1  # the ratio of standard errors that costs an interval about as much

Covariance = Literal["robust", "model", "cluster"]
WeightType = Literal["frequency", "precision"]


class Estimates(NamedTuple):
    """They hold only if nothing is `singular` or a `runaway`."""

    singular: Array
    runaway: Array | None
    variances: Array = np.empty(0)  # of the contrasts, and NaN for one that rests on one group
    statistics: Statistics | None = None  # None if the fit leaves no residuals
    n_groups: int | None = None
    far: bool = False  # whether the optimum for these rows is elsewhere
    undecided: bool = False  # whether the variances depend on a `weight_type` that was not given


def estimate(
    leader: Leader,
    problem: Problem,
    coef: Array,
    contrasts: Sparse,
    cov: Covariance,
    dispersed: bool,
    weight_type: WeightType | None,
) -> Estimates:
    """Each row of `contrasts` weighs the coefficients, of which the intercept is the last."""
    at = curvature_at(leader, problem, coef)
    if (away := runaway(leader, problem, coef, at)) is not None or len(at.singular):
        return Estimates(at.singular, away)
    n_rows, total, fractions = leader.map_reduce(count_weights, isinstance(problem.loss, Poisson))
    bread = at.inverse if cov == "model" else bread_at(leader, problem, coef, at)
    groups = clusters(leader, problem, coef, at.origin) if cov == "cluster" else None

    def covariance_if(repeats: bool) -> tuple[Array, float]:
        """About the origin, and the dispersion."""
        size = total if repeats else n_rows
        spare = size - at.parameters
        pearson = at.pearson / spare if spare > 1e-6 else np.nan
        dispersion = pearson if dispersed else 1.0
        if cov == "model":
            return bread * dispersion, dispersion
        if np.isnan(pearson):
            return bread * np.nan, np.nan
        if groups is None:
            meat = meat_of_rows(leader, problem, coef, at, pearson, repeats)
        else:  # with the correction for small samples of Stata and statsmodels
            meat = groups.meat * (
                groups.n_groups / max(groups.n_groups - 1, 1) * (size - 1) / spare
            )
        return bread @ meat @ bread.T, dispersion

    repeats = weight_type == "frequency" if weight_type else not fractions
    covariance, dispersion = covariance_if(repeats)
    variances = at.variances(covariance)
    if not (weight_type or fractions or total == n_rows):
        other = at.variances(covariance_if(repeats=False)[0])
        if not np.allclose(variances, other, rtol=1 - _ALIKE**-2, atol=0, equal_nan=True):
            return Estimates(at.singular, None, undecided=True)
    if np.isnan(dispersion):
        return Estimates(at.singular, None)

    step = at.step(at.gradient - ridge_of(problem, len(coef) - 1) * coef)
    largest = np.maximum(variances, dispersion * at.variances(at.inverse))
    far = (np.abs(step) > FAR * np.sqrt(largest) + 1e-7 * np.abs(coef).max()).any()
    variances = at.variances(covariance, contrasts)
    if groups is not None:
        variances[abs(contrasts) @ groups.confined > 0] = np.nan
    found = statistics(leader, problem, coef, at.parameters, dispersion, repeats)
    return Estimates(at.singular, None, variances, found, groups and groups.n_groups, bool(far))


def count_weights(shard: Shard, counts: bool) -> Array:
    """The rows that have weight, their total, and how many show that it is no number of rows."""
    y, weight = shard.block.y, shard.block.weight
    weight = np.ones(len(y)) if weight is None else weight
    fractions = (weight % 1 != 0) | (counts & (weight > 0) & (y.ravel() % 1 != 0))
    return np.array([np.count_nonzero(weight), weight.sum(), np.count_nonzero(fractions)])
