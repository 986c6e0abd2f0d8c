"""Newton's method in a well-conditioned basis, for a fit that rounding has kept from its optimum.

Margins are computed with twice the digits, so an objective is that of the model as it is stored.
The bound comes from the duals that the step would lead to. Their correlations are the penalty's
slopes at the step's end, so they are feasible without a sum that could cancel.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.certificate import Round
from daskml_cocoa.linear.kernels.compensated import EPS, multiply_exactly
from daskml_cocoa.linear.kernels.lines import combine, stored_counts
from daskml_cocoa.linear.numerics.line_search import Search, penalty_slopes, step_lengths
from daskml_cocoa.linear.numerics.moments import Moments
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem, Rows
from daskml_cocoa.linear.solver import Run
from daskml_cocoa.runtime import Shard, ShardCalls

from .allowance import allowances
from .basis import Basis, RowColumns, faint_share
from .expansion import Expansion, Terms, stacked_root
from .quadratic_model import Coordinates, QuadraticModel, Step, Strengths

_LENGTHS = 0.5 ** np.array([0, 1, 2, 4, 6, 9, 13, 20, 30])  # to try, if rounding spoils a step
# A large row that the Hessian knew nothing of can stop a step at any tiny length.
_SEARCH = Search(near=0.1, most_probes=16, opening=(1 / 64, 0.25, 0.5, 1, 2, 4), width=7)
_CHANCE = 16  # a χ² that noise passes once in ten thousand times
_IDLE = 0.1  # a χ² that is a tenth of what a column of pure noise would gain
_DISPENSABLE = 1e-12  # a remainder of which rounded coefficients keep under four digits
_HESSIAN = 1e-4  # of a gap: over the error of a Hessian whose pivots are all clear
_FUTILE = 1e-4  # of `tol`: a gain so small leaves the gap as it is
_CLIPPED = 1e-12  # of a column's Σ |dual · x|: so little may be cut off at the duals' bounds


class Design(NamedTuple):
    """What a block needs to expand the loss."""

    problem: Problem
    basis: Basis
    origin: Array | None


class Refinement:
    """On blocks of rows. `coef` is always the model whose objective was reported last.

    A *faint* relation is so small that the rounding of the entries may be all there is to it, as
    when one column is the sum of two others. It counts as exact, unless it explains more than noise
    could. The bound covers it either way.
    """

    def __init__(self, run: Run, shards: ShardCalls, coef: Array) -> None:
        self._run, self._shards, problem = run, shards, run.problem
        moments, intercept = RowColumns(problem).moments(shards), bool(problem.bias)
        basis, self._redundant = _basis(run, shards, moments)
        spreads = np.sqrt(np.abs(np.diagonal(moments.scatter)))
        flat = spreads <= 2 * faint_share(basis.precisions) * basis.norms
        self._constant = np.flatnonzero(flat & problem.free_intercept)
        stored, y_sums, costs = shards.map_reduce(row_totals, problem)
        origin = moments.mean * (stored == run.shape.n_rows) if intercept else None
        self._use(basis, origin)

        self._first = len(self._coordinates.places) - len(basis.remainders)  # of the relations
        self._kept, self._visible = int(basis.real.sum()), int(basis.visible.sum())
        self._needed = 0  # the first so many relations may not be given up

        # Adding to all the classes alike changes no loss, and in these columns no penalty either.
        free = np.append(problem.unpenalised, [-1] * problem.free_intercept).astype(int)
        self._shiftable = free if problem.loss.coupled else free[:0]

        coef, null = self._shortest(coef), np.zeros_like(coef)
        if intercept:
            null[:, -1] = problem.loss.best_constant(y_sums / costs) / problem.bias
        given, plain = self._objectives(coef), self._objectives(null)
        # A solver may have fitted the noise in a faint relation, with huge coefficients.
        trusted = (given <= plain) & (self._kept == len(basis.remainders))
        self.coef = np.where((trusted | np.isinf(plain))[:, None], coef, null)
        self._null, self.settled = null, False

    def _use(self, basis: Basis, origin: Array | None) -> None:
        self.basis, self._design = basis, Design(self._run.problem, basis, origin)
        self._coordinates = Coordinates.of(basis, origin, self._run.problem.bias)

    def rounds(self) -> Iterator[Round]:
        """Until the gap meets `tol`, or no step lowers the objective."""
        run, problem = self._run, self._run.problem
        while True:
            terms = self._shards.map_reduce(basis_terms, self._design, self.coef)
            primal = terms.loss + problem.penalty_value(self.coef[:, problem.penalised])
            outputs = problem.n_outputs // len(primal)
            models = [
                QuadraticModel(
                    self._coordinates, hessian, gradient, outputs, partial(self._root, k)
                )
                for k, (gradient, hessian, _) in enumerate(zip(*terms, strict=True))
            ]
            if self._admit(models, terms.loss):
                continue
            owns = zip(models, self._by_objective(self.coef), self._strengths(), strict=True)
            steps = [model.step(coef, own, self._first + self._kept) for model, coef, own in owns]
            gains = np.array([step.gain if step.optimal else np.inf for step in steps])
            dual = self._bound(models, steps, primal) if problem.has_gap else None
            found = run.certificate.update(primal, dual, gains, run.tol, run.shape.n_rows)
            self.settled = found.converged
            yield found
            room = run.tol * run.certificate.sizes()
            if found.converged or (problem.has_gap and (gains <= _FUTILE * room).all()):
                return
            if not self._descend(self._by_output([step.change for step in steps]), primal):
                # What is left to gain is below the rounding of the coefficients.
                room = np.maximum(room, _IDLE * terms.loss / run.shape.n_rows)
                self.settled = bool((gains <= room).all()) and not problem.has_gap
                if self.settled or not self._give_up_faintest():
                    return

    def _root(self, objective: int) -> Array:
        at = self._design, self.coef, objective, self._coordinates.places
        return self._shards.map_reduce(basis_root, *at, combine=stacked_root)

    def _admit(self, models: list[QuadraticModel], loss: Array) -> bool:
        """Keep the fewest faint relations that leave the others no more than chance, if any."""
        first, last = self._first + self._kept, self._first + self._visible
        gains = np.array([model.gains(first, last) for model in models]) * self._run.shape.n_rows
        scores = np.divide(gains, loss[:, None], out=0 * gains, where=loss[:, None] > 0)  # as χ²
        worst_first = np.argsort(scores.max(axis=0), kind="stable")
        chance = _CHANCE + 2 * np.arange(1, last - first + 1) * len(self.coef) / len(models)
        idle = (scores[:, worst_first].cumsum(axis=1) <= chance).all(axis=0)
        if not (count := int(np.logical_and.accumulate(~idle[::-1]).sum())):
            return False
        order = np.arange(len(self.basis.remainders))
        order[self._kept : self._visible] = self._kept + worst_first[::-1]
        self._use(self.basis.reordered(order), self._design.origin)
        self._kept = self._needed = self._kept + count
        return True

    def _give_up_faintest(self) -> bool:
        """Start again without it, if the coefficients lack the digits to follow it.

        Should it explain more than chance, `_admit` brings it back, and the fit then falls short.
        """
        if self._run.problem.has_gap or self._kept <= self._needed:
            return False
        if self.basis.remainders[self._kept - 1] > _DISPENSABLE:
            return False
        self._kept, self.coef = self._kept - 1, self._null
        return True

    def _strengths(self) -> list[Strengths]:
        problem = self._run.problem
        l1, l2, lowest = np.zeros((3, *self.coef.shape))
        lowest -= np.inf
        for k, penalty in enumerate(problem.penalties):
            own = k, problem.penalised
            l1[own], l2[own], lowest[own] = penalty.l1, penalty.l2, penalty.bounds[0]
        frozen, kept = np.zeros(self.coef.shape, bool), self.basis.replaced[: self._kept]
        frozen[:, np.setdiff1d(self._redundant, kept)] = frozen[-1, self._shiftable] = True
        frozen &= np.isinf(lowest)  # or the others might not be able to stand in
        frozen[:, np.setdiff1d(self._constant, kept)] = True  # the intercept always can
        frozen &= l1 + l2 == 0
        parts = map(self._by_objective, (l1, l2, lowest, frozen))
        return [Strengths(*own) for own in zip(*parts, strict=True)]

    def _bound(self, models: list[QuadraticModel], steps: list[Step], primal: Array) -> Array:
        used, basis = self._first + self._kept, self.basis
        ends = zip(self._strengths(), self._by_objective(self.coef), steps, strict=True)
        rest = np.array([own.value(coef + step.change) - step.pull for own, coef, step in ends])

        def bound_after(moves: list[Array]) -> tuple[Array, Array]:
            move = np.reshape(moves, (len(self.coef), -1))
            value, left = self._shards.map_reduce(lagrangian, self._design, self.coef, move)
            return value + rest, left

        bound, left = bound_after([step.move for step in steps])
        if self._kept < len(basis.remainders):
            # These duals still correlate with the faint relations. The penalty may limit what that
            # can be worth, and if not, the duals must be made orthogonal to them too.
            errors = np.zeros_like(self.coef)
            errors[:, basis.replaced[self._kept : len(basis.remainders)]] = left[:, self._kept :]
            whole = [model.completed(step, used) for model, step in zip(models, steps, strict=True)]
            bound -= allowances(
                self._run.problem, self.coef, np.abs(errors), primal, primal - bound
            )
            bound = np.maximum(bound, bound_after(whole)[0])
        # The factor is rounded column by column, which tilts the smallest relation so far.
        tilt = 2 * EPS / basis.remainders[: self._kept].min(initial=1.0)
        blur = 2 * EPS * np.array([step.terms for step in steps])  # and blurs the step so far
        bound -= primal * (tilt**2 + 16 * EPS) + blur * (np.sqrt(2 * primal) + blur)
        bound -= _HESSIAN * np.abs(primal - bound)
        return np.where([step.optimal for step in steps] & np.isfinite(bound), bound, 0.0)

    def _descend(self, change: Array, primal: Array) -> bool:
        """Take a step that lowers each objective, and tell whether there is any."""
        problem, start, waiting = self._run.problem, self.coef, np.ones(len(primal), bool)
        if not problem.loss.quadratic:
            change = self._best_lengths(change)[:, None] * change
        for length in _LENGTHS:
            trial = self._shortest(start + length * change)
            better = waiting & (self._objectives(trial) < primal * (1 - 4 * EPS))
            self.coef, waiting = np.where(better[:, None], trial, self.coef), waiting & ~better
            if not waiting.any() or (better.any() and problem.loss.quadratic):
                break
        return not waiting.all()

    def _best_lengths(self, change: Array) -> Array:
        problem, coef, part = self._run.problem, self.coef, self._run.problem.penalised

        def slopes_at(trials: Array) -> Array:
            lengths = np.broadcast_to(trials, (len(trials), len(coef)))
            own = map(penalty_slopes, problem.penalties, coef[:, part], change[:, part], lengths.T)
            slopes = self._shards.map_reduce(exact_slopes, problem, coef, change, lengths)
            return slopes + problem.total(np.transpose(list(own)))

        most = 1.0 if problem.kinked else _SEARCH.opening[-1]
        opening = np.array([0.0, *(length for length in _SEARCH.opening if length <= most)])
        with np.errstate(all="ignore"):  # a step that overflows counts as too long
            slopes = slopes_at(opening[:, None])
        lengths = step_lengths(slopes_at, slopes[0], slopes[1:], most, _SEARCH)
        return np.where(lengths > 0, lengths, 1.0)  # rounding may have hidden the first slope

    def _shortest(self, coef: Array) -> Array:
        """Of the models with the same objective."""
        problem = self._run.problem
        if problem.has_gap or problem.kinked:
            coef = coef.copy()
            coef[:, self._shiftable] -= coef[:, self._shiftable].mean(axis=0)
            return coef
        coef = coef - problem.loss.coupled * coef.mean(axis=0)
        units = np.append(np.ones(coef.shape[1] - 1), problem.bias or 1)
        return self.basis.shortest(coef * units, self._kept) / units

    def _objectives(self, coef: Array) -> Array:
        problem = self._run.problem
        loss = self._shards.map_reduce(exact_loss, problem, coef)
        return loss + problem.penalty_value(coef[:, problem.penalised])

    def _by_objective(self, by_output: Array) -> Array:
        """Coupled outputs share one line, in which they take turns."""
        return by_output.T.reshape(1, -1) if self._run.problem.loss.coupled else by_output

    def _by_output(self, lines: list[Array]) -> Array:
        coupled = self._run.problem.loss.coupled
        return lines[0].reshape(-1, len(self.coef)).T if coupled else np.array(lines)


def _basis(run: Run, shards: ShardCalls, moments: Moments) -> tuple[Basis, Array]:
    """Of all the columns, and the unpenalised ones that other unpenalised ones make redundant.

    Nothing would hold those in a step. They can stay as they are if their relations lean on no
    penalised column, so those relations are found first.
    """
    problem, columns = run.problem, RowColumns(run.problem)
    if not (problem.has_gap and len(free := problem.unpenalised)):
        return columns.basis(shards, run.shape, bool(problem.bias), moments), np.empty(0, int)
    own = RowColumns(problem, free).basis(shards, run.shape, problem.free_intercept)
    first = int(own.real.sum())
    redundant, keep = free[own.replaced[first:]], np.ones(run.shape.n_features)
    keep[redundant] = 0
    rest = Moments(moments.weight, keep * moments.mean, np.outer(keep, keep) * moments.scatter)
    basis = columns.basis(shards, run.shape, bool(problem.bias), rest)
    return basis.joined(own, free, first), redundant


def row_totals(shard: Shard, problem: Problem) -> tuple[Array, Array, Array]:
    y, cost = CentredProblem(problem).rows(shard.block)
    return stored_counts(shard.block.X), np.vecdot(cost, problem.loss.response(y)), cost.sum(axis=1)


def _exact_margins(shard: Shard, problem: Problem, coef: Array) -> tuple[Rows, Array]:
    margins = multiply_exactly(shard.block.X, coef[:, :-1], problem.bias * coef[:, -1])
    return CentredProblem(problem).rows(shard.block), margins


def exact_loss(shard: Shard, problem: Problem, coef: Array) -> Array:
    return problem.loss_value(*_exact_margins(shard, problem, coef))


def exact_slopes(
    shard: Shard, problem: Problem, coef: Array, change: Array, lengths: Array
) -> Array:
    """Of the loss along a `change`, with a row for each row of `lengths`."""
    (rows, margins), (_, move) = (_exact_margins(shard, problem, each) for each in (coef, change))
    duals = (problem.loss.dual(rows.y, margins + own[:, None] * move) for own in lengths)
    return np.array([-problem.weigh(rows, own * move) for own in duals])


def _expansion(shard: Shard, design: Design, coef: Array) -> Expansion:
    (problem, basis, origin), X = design, shard.block.X
    extra = np.vstack([np.full(X.shape[0], float(problem.bias)), basis.values(X)])
    return Expansion(problem, *_exact_margins(shard, problem, coef), X, origin, extra)


def basis_terms(shard: Shard, design: Design, coef: Array) -> Terms:
    return _expansion(shard, design, coef).terms()


def basis_root(shard: Shard, design: Design, coef: Array, objective: int, places: Array) -> Array:
    return _expansion(shard, design, coef).root(objective, places)


def lagrangian(shard: Shard, design: Design, coef: Array, move: Array) -> tuple[Array, Array]:
    """Σ cost · (dual value - dual · margin) after a move, and the relations' correlations."""
    at, problem = _expansion(shard, design, coef), design.problem
    (y, cost), moved = at.rows, at.duals_after(move)
    duals = np.clip(moved, *problem.loss.dual_bounds(y))
    pulls = duals * at.margins
    values = problem.loss.dual_value(y, duals) - pulls
    rounding = 4 * EPS * problem.total(np.linalg.norm(cost * pulls, axis=1))  # apart in each row
    value = problem.weigh(at.rows, values) - rounding
    if (moved != duals).any():
        # A tiny dual matters if its row is huge, so each column is weighed by itself.
        sizes, weights = abs(shard.block.X), (cost * np.abs(a) for a in (moved - duals, duals))
        clipped, whole = (np.c_[combine(sizes, own), own.sum(axis=1)] for own in weights)
        value[problem.total((~(clipped <= _CLIPPED * whole)).sum(axis=1)) > 0] = -np.inf
    return value, (cost * duals) @ at.extra[1:].T
