"""One objective's Newton step, from a Hessian in a well-conditioned basis."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.kernels.quadratic import factorise

from .active_set import best_step
from .basis import Basis
from .expansion import stacked_root

_LEAST_PIVOT = 1e-5  # of a factor with unit columns, for a Hessian to give its square five digits
_RIDGE = 1e-15  # on such a factor: about its rounding error, and enough to make it invertible


class Coordinates(NamedTuple):
    """Of one output: the constant, the clear columns less their origin, and the inexact relations.

    A model in the original columns has the intercept last.
    """

    places: Array  # of each in an `Expansion`
    vectors: Array  # each as a model
    columns: Array  # the original columns, in these coordinates

    @classmethod
    def of(cls, basis: Basis, origin: Array | None, bias: float) -> "Coordinates":
        p, inexact = len(basis.norms), len(basis.remainders)
        own = np.append(p, basis.clear) if bias else basis.clear
        vectors = np.zeros((len(own), p + 1))
        vectors[range(len(own)), own] = 1
        if origin is not None:
            vectors[1:, p] = -origin[basis.clear] / bias
        relations = basis.relations / np.append(np.ones(p), bias or 1)
        columns = np.zeros((len(own) + inexact, p + 1))
        columns[: len(own), own] = 2 * np.eye(len(own)) - vectors[:, own].T  # its inverse
        # Each relation sums the replaced columns and the others, so solve for the replaced ones.
        sums = -columns[:, own] @ relations[:, own].T
        sums[len(own) :, :inexact] += np.eye(inexact)
        columns[:, basis.replaced] = _solve_unit(relations[:, basis.replaced], sums.T).T
        places = np.append(own, p + 1 + np.arange(inexact))
        return cls(places, np.vstack([vectors, relations[:inexact]]), columns)


def _solve_unit(mix: Array, sums: Array) -> Array:
    """With a permuted triangular matrix, whose scales may be too far apart for `linalg.solve`."""
    return linalg.lu_solve(linalg.lu_factor(mix), sums) if len(mix) else sums


class Strengths(NamedTuple):
    """The penalty on each coefficient of a model."""

    l1: Array
    l2: Array
    lowest: Array
    frozen: Array  # unpenalised, and redundant beside other unpenalised ones

    def value(self, coef: Array) -> float:
        return float(self.l1 @ np.abs(coef) + self.l2 @ coef**2 / 2)


class Step(NamedTuple):
    change: Array  # of the model
    move: Array  # the same, in the coordinates
    fitted: Array  # and times the factor
    gain: float
    pull: float  # the change, times the correlations that are left after it
    terms: float  # the size of what cancels in the change of the margins
    optimal: bool


class QuadraticModel:
    """½ ‖factor · move - target‖², which is the loss to second order but for a constant.

    Coupled outputs take turns within each coordinate, so the leading rows and columns of the
    factor are those of a model that leaves out the last relations.

    The basis suits rows of equal curvature. If a few large rows have most of it, the Hessian loses
    what the others say, and the factor comes from `root`, which reads the rows again.
    """

    def __init__(
        self,
        coordinates: Coordinates,
        hessian: Array,
        gradient: Array,
        n_outputs: int,
        root: Callable[[], Array],
    ) -> None:
        self._coordinates, self._n_outputs, self._width = coordinates, n_outputs, len(gradient)
        starts = np.arange(n_outputs) * (len(gradient) // n_outputs)
        self._places = (coordinates.places[:, None] + starts).ravel()
        hessian, self._mix = hessian[np.ix_(self._places, self._places)], np.eye(n_outputs)
        if n_outputs > 1:
            # Adding to all outputs alike changes no loss, but would change a rounded Hessian's
            # model of it. So the others are measured from the last.
            last = slice(n_outputs - 1, None, n_outputs)
            hessian[last] = hessian[:, last] = 0
            self._mix[:, -1] -= 1
        lower, self._scale = factorise(hessian)
        self._upper = np.tril(lower).T
        if (np.diagonal(lower) < _LEAST_PIVOT).any():
            ridge = np.diag(np.where(self._scale > 0, _RIDGE, 1.0))
            self._upper = stacked_root(root() * self._scale, ridge)
        scaled = self._scale * gradient[self._places]
        self._target = linalg.solve_triangular(self._upper, scaled, trans="T")

    def gains(self, first: int, last: int) -> Array:
        """Of the loss, from each of those coordinates once the ones before it are fitted."""
        part = self._target[first * self._n_outputs : last * self._n_outputs]
        return (part.reshape(-1, self._n_outputs) ** 2).sum(axis=1) / 2

    def step(self, coef: Array, strengths: Strengths, used: int) -> Step:
        """In the first `used` coordinates. Arrays go by column, and then by output."""
        size = used * self._n_outputs
        target, (l1, l2, lowest, frozen) = self._target[:size], strengths
        if not (l1.any() or l2.any() or (lowest == 0).any()):
            move = self._move(target)
            in_order = move[self._places[:size]].reshape(used, -1)
            change = (self._coordinates.vectors[:used].T @ in_order).ravel()
            return Step(change, move, target, float(target @ target / 2), 0.0, 0.0, True)
        scale = self._scale[:size]
        norms = np.divide(1, scale, out=0 * scale, where=scale > 0)
        columns = np.kron(self._coordinates.columns[:used], self._mix)
        factor = self._upper[:size, :size] * norms @ columns
        roots = np.diag(np.sqrt(l2))[l2 > 0]
        free = np.roll(np.arange(len(coef)), self._n_outputs)  # the constant first, as it centres
        free, change = free[~frozen[free]], np.zeros(len(coef))
        change[free], optimal = best_step(
            np.vstack([factor, roots])[:, free],
            np.append(target, -roots @ coef),
            coef[free],
            l1[free],
            lowest[free],
        )
        fitted = factor @ change
        gain = fitted @ (target - fitted / 2) + strengths.value(coef)
        gain -= strengths.value(coef + change)
        pull, terms = fitted @ (target - fitted), norms @ np.abs(columns) @ np.abs(change)
        return Step(change, self._move(fitted), fitted, gain, pull, terms, optimal)

    def completed(self, step: Step, used: int) -> Array:
        """The step's move, with the one in the unused coordinates that leaves them no gradient."""
        size, upper, rest = used * self._n_outputs, self._upper, np.zeros(len(self._target))
        pull = (self._target[:size] - step.fitted) @ upper[:size, size:]
        rest[size:] = linalg.solve_triangular(upper[size:, size:], pull, trans="T")
        rest[size:] += self._target[size:]
        return step.move + self._move(rest)

    def _move(self, fitted: Array) -> Array:
        """In the places of an `Expansion`."""
        move, size = np.zeros(self._width), len(fitted)
        solved = linalg.solve_triangular(self._upper[:size, :size], fitted)
        move[self._places[:size]] = self._scale[:size] * solved
        return move
