"""The penalties along a path."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.objectives import ElasticNetPenalty, Loss, elastic_net
from daskml_cocoa.linear.problem import Problem

from .fitters import PathFitter
from .folds import ALL, Folds

MOST_POINTS = 10_000  # a hundred times the usual path, whose neighbours are already alike
MOST_FITS = 10**7  # on folds, which would take a day even at 10 ms each
_OVERWHELMING = 1e100
_RESOLUTION = float(np.finfo(float).resolution)
_CRUSHING_L2 = 10  # times a coefficient's curvature, which leaves a tenth of it
# Over √n, these bias a coefficient by a small part of its standard error. The L1 term's is lower,
# since that error is judged by the null model's deviance, which may be far above the fitted one's.
_FAINT_L1, _FAINT_L2 = 0.01, 0.1


def read_grid(given: ArrayLike, name: str) -> Array:
    """The user's values for a parameter that is searched over."""
    try:
        values = np.ravel(given).astype(float)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold numbers: {error}.") from None
    check_length(len(values), name)
    return values


def check_length(n_points: int, name: str) -> None:
    if not 1 <= n_points <= MOST_POINTS:
        raise ValueError(
            f"{name} asks for {n_points:,} values, but a search takes from 1 to {MOST_POINTS:,}."
        )


def check_size(n_settings: int, folds: Folds, names: str) -> None:
    if (n_fits := n_settings * len(folds.splits)) > MOST_FITS:
        raise ValueError(f"{names} and cv ask for {n_fits:,} fits, and the limit is {MOST_FITS:,}.")


def read_alphas(given: int | ArrayLike) -> int | Array:
    """How many there are to be, or their values in falling order."""
    if isinstance(given, Integral):
        check_length(int(given), "alphas")
        return int(given)
    alphas = np.sort(read_grid(given, "alphas"))[::-1]
    if not np.isfinite(alphas).all() or alphas[-1] < 0:
        raise ValueError(f"alphas must be finite numbers, zero or above. Got {given!r}.")
    return alphas


def path_problem(
    alphas: int | Array, l1_ratios: Sequence[float], positive: bool, intercept: bool, loss: Loss
) -> Problem:
    """A problem with only the terms that every point has, so that its solver can take them all."""
    penalised = bool(np.all(alphas))
    l1, l2 = (float(penalised and share > 0) for share in (min(l1_ratios), 1 - max(l1_ratios)))
    penalty = ElasticNetPenalty(l1, l2, bool(positive))
    return Problem(loss, (penalty,), 1.0, float(intercept))


def elastic_path(
    problem: Problem, alphas: Iterable[float], l1_ratio: float, positive: bool
) -> list[Problem]:
    return [replace(problem, penalties=(elastic_net(a, l1_ratio, positive),)) for a in alphas]


def alpha_grids(
    fitter: PathFitter, alphas: int | Array, eps: float, l1_ratios: Sequence[float], positive: bool
) -> Array:
    """Falling alphas for each ratio: those given, or so many from where all coefficients are 0."""
    if not isinstance(alphas, int):
        return np.tile(alphas, (len(l1_ratios), 1))
    if not all(l1_ratios):
        raise ValueError(
            "A grid of alphas cannot be derived for l1_ratio=0. Give `alphas` yourself."
        )
    if not 0 < eps <= 1:
        raise ValueError(f"eps is the last alpha over the first, so must be in (0, 1]. Got {eps}.")
    largest = _largest_pull(fitter, _null_model(fitter, positive), positive)
    if largest <= _RESOLUTION:
        return np.full((len(l1_ratios), alphas), _RESOLUTION)
    return np.array([np.geomspace(largest / r, eps * largest / r, alphas) for r in l1_ratios])


def spanning_grids(
    fitter: PathFitter, count: int, l1_ratios: Sequence[float], positive: bool
) -> Array:
    """Falling alphas for each ratio, over the whole range in which a penalty changes the model.

    Where the loss has a curvature h in a coefficient, an L2 term shrinks it by alpha / h of itself.
    An L1 term moves it by alpha / h, and its standard error is about √(deviance / (h n)).
    """
    null, factors, shape = _null_model(fitter, positive), fitter.factors, fitter.trainer.shape
    deviance, curvature, n_rows = fitter.expansion(null)
    means, deviations = fitter.trainer.audit.scales.of(np.arange(shape.n_features), exact=True)
    h = curvature * (deviations**2 + (0 if fitter.problem.bias else means**2))
    l1, l2 = (np.ones(len(h)),) * 2 if factors is None else (factors.l1, factors.l2)
    largest, counted = _largest_pull(fitter, null, positive), (h > 0) & (l1 > 0)
    if largest <= _RESOLUTION or not deviance or not counted.any():  # nothing is left to explain
        return np.ones((len(l1_ratios), count))
    stiffness, error = h[counted] / l2[counted], np.sqrt(deviance * h[counted]) / l1[counted]
    ends = np.array([_FAINT_L1 * error.min(), _FAINT_L2 * stiffness.min()]) / np.sqrt(n_rows)
    grids = []
    for ratio in l1_ratios:
        first = largest / ratio if ratio else _CRUSHING_L2 * stiffness.max()
        last = min(
            end / share for end, share in zip(ends, (ratio, 1 - ratio), strict=True) if share
        )
        grids.append(np.geomspace(first, min(last, first / 10), count))
    return np.array(grids)


def _null_model(fitter: PathFitter, positive: bool) -> Array:
    """Where a path begins: with only the intercept and the unpenalised columns fitted."""
    if fitter.factors is None or fitter.factors.l1.all():
        return fitter.best_constant()
    (penalty,) = fitter.problem.penalties
    first = elastic_path(fitter.problem, [_OVERWHELMING], 0.5 * bool(penalty.l1), positive)
    return next(fitter.trace(first, [ALL])).coefs[0]


def _largest_pull(fitter: PathFitter, null: Array, positive: bool) -> float:
    """The least L1 penalty at which the null model is the optimum."""
    correlations = fitter.correlations(null)
    if fitter.factors is not None:
        correlations = correlations / np.where(fitter.factors.l1 > 0, fitter.factors.l1, np.inf)
    return float((correlations if positive else np.abs(correlations)).max())
