"""`Lasso.path` and `ElasticNet.path`, and the grid of alphas that cross-validation shares."""

import warnings
from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._typing import Array, Data
from ..linear.path import Paths, Step
from ..linear.problem import Problem
from ..objectives import ElasticNetPenalty, Squared
from ._progress import reporting


def elastic_net(alpha: float, l1_ratio: float, positive: bool) -> ElasticNetPenalty:
    return ElasticNetPenalty(alpha * l1_ratio, alpha * (1 - l1_ratio), bool(positive))


def path_problem(model: Any, alphas: Any, l1_ratios: Sequence[float]) -> Problem:
    """A problem with only the terms that every point has, so that its solver can take them all."""
    penalised = isinstance(alphas, Integral) or bool(np.all(alphas))
    l1, l2 = (float(penalised and share > 0) for share in (min(l1_ratios), 1 - max(l1_ratios)))
    penalty = ElasticNetPenalty(l1, l2, bool(model.positive))
    return Problem(Squared(), (penalty,), 1.0, float(model.fit_intercept))


def alpha_grids(
    paths: Paths, alphas: Any, eps: float, l1_ratios: Sequence[float], positive: bool
) -> Array:
    """Falling alphas for each ratio: those given, or so many from where all coefficients are 0."""
    if not isinstance(alphas, Integral):
        given = np.sort(np.ravel(alphas).astype(float))[::-1]
        if not len(given) or not np.isfinite(given).all() or given[-1] < 0:
            raise ValueError(f"alphas must be finite numbers, zero or above. Got {alphas!r}.")
        return np.tile(given, (len(l1_ratios), 1))
    if not all(l1_ratios):
        raise ValueError(
            "A grid of alphas cannot be derived for l1_ratio=0. Give `alphas` yourself."
        )
    correlations = paths.correlations()
    largest = (correlations if positive else np.abs(correlations)).max()
    resolution = np.finfo(float).resolution
    if largest <= resolution:
        return np.full((len(l1_ratios), int(alphas)), resolution)
    return np.array([np.geomspace(largest / r, eps * largest / r, int(alphas)) for r in l1_ratios])


def warn_if_short(steps: Sequence[Step]) -> None:
    if gaps := [step.gap for step in steps if step.short]:
        warnings.warn(
            f"{len(gaps)} of a path's {len(steps)} points stopped short of tol, at duality gaps up "
            f"to {max(gaps):.3g}. Raise max_iter, tol or eps, or scale the features.",
            ConvergenceWarning,
            stacklevel=3,
        )


def enet_path(
    X: Data,
    y: Data,
    *,
    l1_ratio: float = 0.5,
    eps: float = 1e-3,
    alphas: Any = None,
    coef_init: Array | None = None,
    return_n_iter: bool = False,
    sample_weight: Data = None,
    fit_intercept: bool = False,
    return_intercept: bool = False,
    **parameters: Any,
) -> tuple[Any, ...]:
    """Coefficients for a falling series of alphas, each fit starting from the one before.

    Parameters
    ----------
    X, y, sample_weight
        As in `fit`, with one target.
    alphas : int or array-like, default=None
        The values, or how many to spread from the largest useful one down to `eps` times it.
        None is 100.
    coef_init : ndarray of shape (n_features,), default=None
    fit_intercept : bool, default=False
        As in scikit-learn, a path has none by default. True centres the data implicitly.
    return_intercept : bool, default=False
        Also return the intercepts, which are zero unless `fit_intercept` is True.
    **parameters
        Any others of `ElasticNet`, such as `positive`, `tol` and `solver`.

    Returns
    -------
    alphas : ndarray of shape (n_alphas,)
    coefs : ndarray of shape (n_features, n_alphas)
    dual_gaps : ndarray of shape (n_alphas,)
    n_iters : list of int, if `return_n_iter`
    intercepts : ndarray of shape (n_alphas,), if `return_intercept`
    """
    from ._least_squares import ElasticNet  # which has this function as a method

    if parameters.get("checkpoint_dir") is not None:
        raise ValueError("A path keeps no checkpoints. LassoCV and ElasticNetCV do.")
    alphas = parameters.pop("n_alphas", 100) if alphas is None else alphas
    for serial_shortcut in ("check_input", "Xy"):
        parameters.pop(serial_shortcut, None)
    model = ElasticNet(l1_ratio=l1_ratio, fit_intercept=fit_intercept, **parameters)
    with model._fitting(X, y, sample_weight, "regression") as data:
        start = None if coef_init is None else np.append(np.asarray(coef_init, float), 0.0)
        if start is not None and len(start) != data.n_features + 1:
            raise ValueError(f"coef_init must have {data.n_features} entries, one a feature.")
        problem = path_problem(model, alphas, [l1_ratio])
        with model._driver(data, problem) as driver, reporting(model, None) as report:
            paths = Paths.of(driver, problem)
            (grid,) = alpha_grids(paths, alphas, eps, [l1_ratio], model.positive)
            penalties = [elastic_net(alpha, l1_ratio, model.positive) for alpha in grid]
            steps = []
            for alpha, step in zip(grid, paths.trace(penalties, start=start), strict=True):
                steps.append(step)
                report.show({"alpha": alpha, "gap": step.gap})
    warn_if_short(steps)
    coefs, _, gaps, rounds, _ = zip(*steps, strict=True)
    points = np.array(coefs)
    found: list[Any] = [grid, points[:, :-1].T, np.array(gaps)]
    if return_n_iter:
        found.append(list(rounds))
    if return_intercept:
        found.append(problem.bias * points[:, -1])
    return tuple(found)


def lasso_path(X: Data, y: Data, *, l1_ratio: float = 1.0, **options: Any) -> tuple[Any, ...]:
    """`ElasticNet.path`, but with `l1_ratio=1` by default."""
    return enet_path(X, y, l1_ratio=l1_ratio, **options)
