"""A penalised least-squares problem, solved by QR so that its condition number is not squared."""

import numpy as np
from scipy import linalg

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.kernels.compensated import EPS

_MOST_STEPS = 200  # each is a factorisation; a start near the optimum needs a handful


def best_step(
    matrix: Array, target: Array, start: Array, l1: Array, lowest: Array
) -> tuple[Array, bool]:
    """The d that minimises ½ ‖matrix · d - target‖² + l1 · |start + d|, and whether it was found.

    `lowest` bounds start + d by 0 or -inf. With the signs fixed the problem is a quadratic, so each
    step solves one, stops where a sign would change, and lets in the coefficients that are pulled
    from zero (Lee, Battle, Raina and Ng, 2007).
    """
    kinked, norms = (l1 > 0) | (lowest == 0), np.linalg.norm(matrix, axis=0)
    step, signs = np.zeros(len(start)), np.sign(start) * kinked
    entered = np.zeros(len(start), bool)
    for _ in range(_MOST_STEPS):
        active = (~kinked | (signs != 0)) & (norms > 0)
        aim = -start
        left = target - matrix[:, ~active] @ aim[~active]
        aim[active], residual = _solve(matrix[:, active], left, (l1 * signs)[active])
        now, then = signs * (start + step), signs * (start + aim)
        crossing = active & (then < 0)
        if crossing.any():
            reach = np.divide(now, now - then, out=np.full(len(now), np.inf), where=crossing)
            stopped = reach <= max(reach.min(), 0)
            step = np.where(stopped, -start, step + max(reach.min(), 0) * (aim - step))
            signs[stopped] = 0
            continue
        if entered.any() and not active[entered].any():
            return aim, True  # only rounding had pulled them
        step, pull = aim, residual @ matrix
        excess = np.where(lowest == 0, pull, np.abs(pull)) - l1
        entered = ~active & (excess > EPS * norms * np.linalg.norm(residual))
        if not entered.any():
            return step, True
        signs[entered] = np.sign(pull[entered])
    return step, False


def _solve(matrix: Array, target: Array, slope: Array) -> tuple[Array, Array]:
    """The d that minimises ½ ‖matrix · d - target‖² + slope · d, and target - matrix · d."""
    if not matrix.size:
        return slope, target
    norms = np.linalg.norm(matrix, axis=0)
    # Collinear columns leave a zero pivot. With a tiny one, the step runs until a sign stops it.
    padded = np.vstack([matrix / norms, EPS**2 * np.eye(len(norms))])
    basis, upper = linalg.qr(padded, mode="economic", check_finite=False)
    basis = basis[: len(target)]
    along = target @ basis
    held = linalg.solve_triangular(upper, slope / norms, trans="T")
    rest = target - basis @ along
    rest -= basis @ (rest @ basis)  # twice is enough to make it orthogonal
    return linalg.solve_triangular(upper, along - held) / norms, rest + basis @ held
