"""Checks the end of a solve against rounding, and has it refined if need be.

Nearly every fit is cleared by the sizes of its columns alone, which limit what rounding can hide.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.linear.certificate import Round, StallDetector
from daskml_cocoa.linear.numerics.hessians import blocks_for_products, products_footprint
from daskml_cocoa.linear.scales import ColumnScales
from daskml_cocoa.linear.solver import Run, Shape
from daskml_cocoa.runtime import Shards

from .allowance import Errors, dual_mass
from .basis import CLEAR, Basis, RowColumns, faint_share, pivots
from .refinement import Refinement, exact_loss

#: Coefficients that a refinement can factorise in seconds: with a penalty by QR, and without one.
_MOST_PENALISED, _MOST_PLAIN = 2600, 4200
#: A refinement may take so many past `max_iter`, and ends when as many have not halved its gap.
REFINING_ROUNDS = 60
# Newton's method needs fewer rounds than this, unless its Hessians lack some digits.
_PATIENCE = 20
# Noise is fitted to about 1/√rows of the residuals. A small part of that is negligible.
_BY_CHANCE = 0.1
_HEAVIEST = 256  # the columns that are checked for relations, if there are too many for all
_SLIGHT = 0.1  # of `tol`: so small an allowance is reported, but does not undo convergence
# A first-order method's small steps mean a small error only if no pivot is below this.
_ROUND = 1e-3
_SAMPLE_ROWS, _LEAST_SHARE = 8, 1 / 32  # for each column, and of all the rows


class Verdict(NamedTuple):
    coef: Array
    rounds: list[Round]  # of a refinement
    settled: bool
    columns: Array  # those to blame, if it is not


class Audit:
    """Of the solves on one trainer's shards."""

    def __init__(
        self, data: Dataset, shards: Shards, by_columns: bool, threads: int | None
    ) -> None:
        self._data, self._shards, self._by_columns = data, shards, by_columns
        self._threads, self.scales = threads, ColumnScales(shards, Shape.of(data))
        self._basis: Basis | None = None

    def review(self, run: Run, coef: Array, solver: str, converged: bool, rounds: int) -> Verdict:
        """Lowers the certificate's bounds to true ones. A refinement may take so many `rounds`."""
        problem, none = run.problem, np.empty(0, int)
        if solver == "gram" and not len(problem.unpenalised):
            settled = converged  # it has allowed for rounding itself
        elif problem.has_gap:
            settled = self.passes(run, coef) and converged
        else:
            settled = converged and self._well_conditioned(run, coef, solver)
        if settled and self._fits_noise(run, coef):
            settled, run.certificate.dual = False, np.zeros(1)  # it holds, but for a useless model
        if settled:
            return Verdict(coef, [], True, none)
        if not (rounds and _can_refine(run)):
            blamed = self._suspects(run, coef) if rounds or converged else none
            return Verdict(coef, [], converged and not problem.has_gap and not len(blamed), blamed)
        joint = problem.n_outputs if problem.loss.coupled else 1
        with self._row_shards(joint * coef.shape[1], kept=problem.n_outputs // joint) as shards:
            refinement = Refinement(run, shards, coef)
            found = list(islice(_until_stalled(refinement.rounds()), rounds))
        return Verdict(refinement.coef, found, refinement.settled, refinement.basis.involved())

    def passes(self, run: Run, coef: Array) -> bool:
        """Lower the certificate's bounds by what rounding may hide. Do they still meet `tol`?"""
        certificate, errors = run.certificate, self._errors(run, coef)
        hidden = errors.hidden(run, coef)
        # An inspection costs passes, and cannot help a gap that is wide open anyway.
        gap = np.maximum(certificate.primal - certificate.dual, run.tol * certificate.sizes())
        if (hidden > _SLIGHT * gap).any():
            hidden = np.minimum(hidden, self._hidden_on_inspection(run, coef, errors))
        certificate.dual = np.maximum(np.minimum(certificate.dual, certificate.primal) - hidden, 0)
        return certificate.relative_gap() <= (1 + _SLIGHT) * run.tol

    def allowed(self, run: Run, solver: str, objectives: list[float], left: int) -> int:
        """The rounds that a solver may take before it asks again. With 0, a refinement is due."""
        if solver != "newton":  # a look at the products would cost any other many rounds
            return left
        if (done := len(objectives)) and not done % _PATIENCE:
            falling = objectives[-1] < objectives[-_PATIENCE] / 2  # as on separable classes
            if not falling and self._is_futile(run):
                return 0
        return min(left, _PATIENCE - done % _PATIENCE)

    def _is_futile(self, run: Run) -> bool:
        """Whether only a refinement can end a solve that has been slow with Hessians."""
        problem = run.problem
        if self._by_columns or not _can_refine(run):
            return False
        if self._basis is None:
            self._basis = RowColumns(problem).basis(self._shards, run.shape, bool(problem.bias))
        held = problem.has_gap and not len(problem.unpenalised)  # a penalty tames a faint relation
        return bool(self._basis.real.any() if held else len(self._basis.remainders))

    def _hidden_on_inspection(self, run: Run, coef: Array, errors: Errors) -> Array:
        """A large column, such as a timestamp, is harmless unless other large ones cancel it."""
        problem, primal = run.problem, run.certificate.primal
        if not problem.loss.smooth and problem.classes is not None:
            # A hinge's duals add up to at most twice the objective, however steep the loss is.
            errors = errors._replace(mass=np.minimum(errors.mass, 2 * primal))
        heavy = np.sort(errors.heavy(run)[: min(_HEAVIEST, run.shape.n_rows // 2)])
        with self._row_shards(len(heavy)) as shards:
            exact = shards.map_reduce(exact_loss, problem, coef)
            exact = exact + problem.penalty_value(coef[:, problem.penalised])
            hidden = errors.hidden(run, coef, heavy) + np.maximum(exact - primal, 0)
            if not len(heavy):
                return hidden
            basis = RowColumns(problem, heavy).basis(shards, run.shape, bool(problem.bias))
        # The errors tilt the flattest direction of those columns by this much.
        means, deviations = self.scales.of(heavy[basis.clear])
        off_centre = np.abs(means / np.where(deviations > 0, deviations, np.inf)).max(initial=0)
        flattest = min(basis.remainders.min(initial=1), np.sqrt(CLEAR) / (1 + off_centre))
        tilt = 4 * np.finfo(float).eps / flattest
        gap = np.maximum(primal - run.certificate.dual, 0)
        return hidden + tilt * (np.sqrt(gap * primal) + tilt * primal)

    def _fits_noise(self, run: Run, coef: Array) -> bool:
        """Whether unpenalised columns have a faint relation, and huge coefficients along it."""
        problem = run.problem
        if not (problem.has_gap and len(free := problem.unpenalised)):
            return False
        shares = faint_share(run.shape.precisions(free))
        moved = np.abs(coef[:, free]) @ (np.hypot(*self.scales.of(free)) * shares)
        worth = problem.total(moved * dual_mass(run, self._shards, self._data.total_weight))
        if (worth * np.sqrt(run.shape.n_rows) <= _BY_CHANCE * run.certificate.sizes()).all():
            return False
        with self._row_shards(len(free)) as shards:
            basis = RowColumns(problem, free).basis(shards, run.shape, problem.free_intercept)
        return not basis.real.all()

    def _errors(self, run: Run, coef: Array) -> Errors:
        # An unused column with large errors would be pulled in by them, unless used ones that are
        # as large explain it. So of very many, the used ones are enough.
        few = run.shape.n_features <= _MOST_PLAIN
        columns = np.flatnonzero(coef[:, :-1].any(axis=0) | few)
        means, deviations = self.scales.of(columns, exact=not run.problem.has_gap)
        sizes, spreads = np.zeros((2, coef.shape[1]))
        sizes[columns], sizes[-1] = np.hypot(means, deviations), run.problem.bias
        spreads[:] = sizes
        if run.problem.free_intercept and not self._by_columns and not run.shape.sparse:
            spreads[columns] = np.where(deviations > 0, deviations, sizes[columns])
        return Errors(dual_mass(run, self._shards, self._data.total_weight), sizes, spreads)

    def _well_conditioned(self, run: Run, coef: Array, solver: str) -> bool:
        """Whether a small step means a small error, as far as a sample of the rows can show."""
        if not _can_refine(run):
            return False  # so the heaviest columns are looked at
        problem, (n, p) = run.problem, run.shape[:2]
        means, deviations = self.scales.of(np.arange(p), exact=True)
        sizes = np.hypot(means, deviations)
        spreads = deviations if problem.bias else sizes
        share = 1.0 if run.shape.sparse else max((_SAMPLE_ROWS * p + 64) / n, _LEAST_SHARE)
        least = CLEAR if solver == "newton" else _ROUND
        columns = RowColumns(problem)
        with self._row_shards(p) as shards:
            moments = columns.moments(shards, share)
            own = moments if problem.bias else moments.about_origin()
            faint = 2 * faint_share(run.shape.precisions()) * sizes / np.sqrt(least)
            scales = np.maximum(spreads, faint) * np.sqrt(moments.weight)
            if len(pivots(own.scatter, scales, least)[0]) == np.count_nonzero(sizes):
                return True
            if solver != "newton":
                return False
            whole = moments if share >= 1 else None
            return not len(columns.basis(shards, run.shape, bool(problem.bias), whole).remainders)

    def _suspects(self, run: Run, coef: Array) -> Array:
        """The columns whose rounding may be what keeps a fit from its optimum, or from a proof."""
        problem, p = run.problem, run.shape.n_features
        means, deviations = self.scales.of(np.arange(p), exact=True)
        sizes = np.hypot(means, deviations)
        heaviest = np.sort(np.argsort(-sizes, kind="stable")[:_HEAVIEST])
        flat = np.flatnonzero((deviations == 0) & coef[:, :-1].any(axis=0))[:_HEAVIEST]
        chosen = np.union1d(
            np.union1d(heaviest, flat), problem.unpenalised if problem.has_gap else flat
        )
        with self._row_shards(len(chosen)) as shards:
            basis = RowColumns(problem, chosen).basis(shards, run.shape, bool(problem.bias))
        errors, room = self._errors(run, coef), run.tol * run.certificate.sizes()
        if not problem.has_gap:
            # A faint relation does no harm unless the solver has followed it.
            followed = (errors.drift(problem, coef) > room).any()
            return chosen[basis.involved()] if basis.real.any() or followed else chosen[:0]
        if not (errors.hidden(run, coef) > _SLIGHT * room).any():
            return chosen[basis.involved()]
        spreads = errors.spreads[:-1]
        return np.union1d(chosen[basis.involved()], np.flatnonzero(spreads > spreads.max() / 10))

    @contextmanager
    def _row_shards(self, side: int, kept: int = 0) -> Iterator[Shards]:
        """With room for the products of so many columns, and `kept` copies on the leader."""
        blocks = blocks_for_products(self._data, side) if self._by_columns else self._shards.blocks
        products = products_footprint(side, blocks, kept)
        if not self._by_columns:
            self._shards.require(products)
            yield self._shards
            return
        with Shards(blocks.holding(products), threads=self._threads) as shards:
            yield shards


def _until_stalled(rounds: Iterator[Round]) -> Iterator[Round]:
    detector = StallDetector(REFINING_ROUNDS, progress=0.5)
    for found in rounds:
        yield found
        if detector.stalled(found.primal - np.nan_to_num(found.dual)):
            return


def _can_refine(run: Run) -> bool:
    problem = run.problem
    most = _MOST_PENALISED if problem.has_gap or problem.kinked else _MOST_PLAIN
    side = run.shape.n_features * (problem.n_outputs if problem.loss.coupled else 1)
    matrices = 1 if problem.loss.coupled else problem.n_outputs
    return problem.loss.smooth and side <= most and matrices * side**2 <= 4 * most**2
