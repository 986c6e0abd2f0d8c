"""The penalties along a path."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.objectives import ElasticNetPenalty, Squared, elastic_net
from daskml_cocoa.linear.problem import Problem

from .fitters import PathFitter
from .folds import ALL, Folds

MOST_POINTS = 10_000  # a hundred times the usual path, whose neighbours are already alike
MOST_FITS = 10**7  # on folds, which would take a day even at 10 ms each
_OVERWHELMING = 1e100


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
    alphas: int | Array, l1_ratios: Sequence[float], positive: bool, intercept: bool
) -> Problem:
    """A problem with only the terms that every point has, so that its solver can take them all."""
    penalised = bool(np.all(alphas))
    l1, l2 = (float(penalised and share > 0) for share in (min(l1_ratios), 1 - max(l1_ratios)))
    penalty = ElasticNetPenalty(l1, l2, bool(positive))
    return Problem(Squared(), (penalty,), 1.0, float(intercept))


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
    coef, factors = np.zeros((1, fitter.trainer.shape.n_features + 1)), np.ones(1)
    if fitter.factors is not None:
        factors = np.where(fitter.factors.l1 > 0, fitter.factors.l1, np.inf)
        if not fitter.factors.l1.all():  # the path begins with the unpenalised columns fitted
            first = elastic_path(fitter.problem, [_OVERWHELMING], max(l1_ratios), positive)
            coef = next(fitter.trace(first, [ALL])).coefs[0]
    correlations = fitter.correlations(coef) / factors
    largest = (correlations if positive else np.abs(correlations)).max()
    resolution = np.finfo(float).resolution
    if largest <= resolution:
        return np.full((len(l1_ratios), alphas), resolution)
    return np.array([np.geomspace(largest / r, eps * largest / r, alphas) for r in l1_ratios])
