"""Coordinate descent over columns: CoCoA's default local solver in the primal form."""

from typing import NamedTuple

import numpy as np

from daskml_cocoa._jit import REORDER, kernel
from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.linear.objectives import Penalty
from daskml_cocoa.linear.objectives.penalty import prox_at
from daskml_cocoa.linear.objectives.pointer import address

from .lines import Lines, extent, multiply, position, rows_of

_HISTORY = 5  # passes between Anderson extrapolations


class Centring(NamedTuple):
    """Each column's weighted mean, taken off in one of two ways, and its squared norm after that.

    A full column is shifted entry by entry, which loses no digits however far from zero it is.
    Another cannot be, so its mean enters through the residual's sum.
    """

    shifts: Array
    means: Array
    norms: Array
    total: float  # of the weights


class _Anchors(NamedTuple):
    """A term ½ stiffness · (w - start)² for each coefficient."""

    start: Array
    stiffness: Array


def descend(
    columns: Matrix,
    coef: Array,
    residual: Array,
    curvature: Array,
    penalty: Penalty,
    *,
    centre: bool,
    steps: int,
    decrease: float,
    rng: np.random.Generator | None = None,
    reach: float = np.inf,
) -> Array:
    """Approximately minimise `-residual·u + ½ curvature·u² + penalty(w)`, for u = (w - coef) @ A.

    `columns` is A, with a row for each coefficient. With `centre`, u is minimised over an added
    constant too. It stops after `steps` coordinate steps, or once a pass gains no more than
    `decrease` times what the first did. With `rng`, the columns are visited in a shuffled order.

    The curvature may hold only within a `reach` of the margins. Each coefficient is then tied to
    its start, just enough that the pull it feels there cannot move a margin further.
    """
    lines = rows_of(columns)
    centring = Centring(*measure(lines, curvature, centre))
    anchors = _Anchors(coef.copy(), np.zeros(len(coef)))
    if reach < np.inf:
        correlations = multiply(columns, residual[None])[0]
        correlations -= (centring.shifts + centring.means) * residual.sum()
        pull = np.where(
            coef == 0, penalty.excess(correlations), abs(correlations - penalty.slope(coef))
        )
        anchors.stiffness[:] = np.maximum(
            pull * _largest(lines, centring) / reach - centring.norms, 0
        )
    coef, residual = coef.copy(), residual.copy()
    # The order is the same in each pass, or extrapolation would fail.
    order = rng.permutation(len(coef)) if rng else np.arange(len(coef))
    prox, parameters = address(type(penalty).prox_step), penalty.parameters
    iterates = np.empty((_HISTORY + 1, len(coef)))
    enough, uniform = -1.0, bool(curvature.min() == curvature.max())
    while steps > 0:
        passes = min(_HISTORY, -(-steps // len(coef)))
        enough, finished = _sweep(
            lines, centring, anchors, curvature, uniform, order[:steps], prox, parameters,
            decrease, enough, coef, residual, iterates[: passes + 1],
        )  # fmt: skip
        if finished:
            break
        steps -= passes * len(coef)
        if passes == _HISTORY:
            _extrapolate(lines, centring, anchors, curvature, penalty, iterates, coef, residual)
    return coef


def _extrapolate(
    lines: Lines,
    centring: Centring,
    anchors: _Anchors,
    curvature: Array,
    penalty: Penalty,
    iterates: Array,
    coef: Array,
    residual: Array,
) -> None:
    """Jump to the limit that the last passes point at (Anderson), if that is downhill."""
    changes = np.diff(iterates, axis=0)
    products = changes @ changes.T
    if not products[-1, -1]:
        return
    products += 1e-13 * np.trace(products) * np.eye(_HISTORY)
    mix = np.linalg.solve(products, np.ones(_HISTORY))
    guess = (mix / mix.sum()) @ iterates[1:]
    guess[(guess * coef <= 0) & penalty.kinks] = 0
    jump = guess - coef
    u = _margins(lines, centring, jump)
    offset = centring.means @ jump
    pushed = curvature * u
    rise = 0.5 * (pushed @ u - centring.total * offset**2) - residual @ u + offset * residual.sum()
    rise += anchors.stiffness @ (jump * (0.5 * jump + coef - anchors.start))
    if rise + penalty.value(guess) < penalty.value(coef):
        coef[:] = guess
        residual -= pushed


@kernel(fastmath=REORDER)
def measure(lines: Lines, weights: Array, centre: bool) -> tuple[Array, Array, Array, float]:
    shifts, means, norms = np.zeros(lines.n_lines), np.zeros(lines.n_lines), np.zeros(lines.n_lines)
    total = weights.sum()
    for i in range(lines.n_lines):
        start, stop = extent(lines, i)
        mean = covered = spread = 0.0
        if centre:
            for k in range(start, stop):
                mean += weights[position(lines, k, start)] * lines.values[k]
            mean /= total
        for k in range(start, stop):
            weight = weights[position(lines, k, start)]
            covered += weight
            spread += weight * (lines.values[k] - mean) ** 2
        if stop - start == lines.length:
            shifts[i] = mean
        else:
            means[i] = mean
            spread += (total - covered) * mean**2
        # What is left of a constant column is rounding, which no step should follow.
        norms[i] = spread if spread > 1e-26 * total * mean**2 else 0.0
    return shifts, means, norms, total


@kernel(fastmath=REORDER)
def _sweep(
    lines: Lines,
    centring: Centring,
    anchors: _Anchors,
    curvature: Array,
    uniform: bool,
    order: Array,
    prox: int,
    parameters: Array,
    decrease: float,
    enough: float,
    coef: Array,
    residual: Array,
    iterates: Array,
) -> tuple[float, bool]:
    """Make passes, recording the coefficients around each, until one gains no more than `enough`.

    If that is negative, the first pass sets it. Returns it, and whether such a pass came.
    """
    residual_sum = residual.sum()
    for done in range(len(iterates) - 1):
        gain = 0.0
        for i in range(len(coef)):
            iterates[done, i] = coef[i]
        for i in order:
            norm, shift = centring.norms[i], centring.shifts[i]
            if norm == 0.0:
                coef[i] = 0.0
                continue
            start, stop = extent(lines, i)
            norm += anchors.stiffness[i]
            correlation = anchors.stiffness[i] * (anchors.start[i] - coef[i])
            correlation -= centring.means[i] * residual_sum
            for k in range(start, stop):
                correlation += (lines.values[k] - shift) * residual[position(lines, k, start)]
            new = prox_at(prox, parameters, i, coef[i] + correlation / norm, 1.0 / norm)
            if new != coef[i]:
                change = new - coef[i]
                coef[i] = new
                gain += norm * change**2
                residual_sum -= change * centring.means[i] * centring.total
                if uniform:  # as for unweighted least squares: half the cache misses
                    change *= curvature[0]
                    for k in range(start, stop):
                        residual[position(lines, k, start)] -= change * (lines.values[k] - shift)
                else:
                    for k in range(start, stop):
                        j = position(lines, k, start)
                        residual[j] -= change * curvature[j] * (lines.values[k] - shift)
        enough = decrease * gain if enough < 0 else enough
        if gain <= enough:
            return enough, True
    for i in range(len(coef)):
        iterates[-1, i] = coef[i]
    return enough, False


@kernel(fastmath=REORDER)
def _largest(lines: Lines, centring: Centring) -> Array:
    largest = np.zeros(lines.n_lines)
    for i in range(lines.n_lines):
        start, stop = extent(lines, i)
        size = 0.0
        for k in range(start, stop):
            size = max(size, abs(lines.values[k] - centring.shifts[i]))
        largest[i] = size
    return largest


@kernel(fastmath=REORDER)
def _margins(lines: Lines, centring: Centring, coef: Array) -> Array:
    total = np.zeros(lines.length)
    for i in range(lines.n_lines):
        if coef[i] != 0.0:
            start, stop = extent(lines, i)
            weight, shift = coef[i], centring.shifts[i]
            for k in range(start, stop):
                total[position(lines, k, start)] += weight * (lines.values[k] - shift)
    return total
