"""Which fitter suits a trainer's solver."""

from daskml_cocoa.linear.objectives import PenaltyFactors
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solvers import gram
from daskml_cocoa.linear.solvers.working_set.solver import WorkingSet
from daskml_cocoa.linear.trainer import Trainer

from .by_moments import ByMoments, ByOwnMoments, moments_bytes
from .fitters import InBatches, PathFitter
from .folds import Folds

_KEPT_BYTES = 1 << 30  # of all the folds' moments, which the client keeps if it can


def path_fitter(
    trainer: Trainer,
    problem: Problem,
    factors: PenaltyFactors | None,
    folds: Folds | None = None,
    *,
    averaged: bool,
    together: bool,
) -> PathFitter:
    kind = PathFitter
    if isinstance(trainer.solver, gram.Gram):
        n_matrices = 2 * len(folds.splits) if folds else 0
        together = n_matrices * moments_bytes(trainer, problem) <= _KEPT_BYTES
        kind = ByMoments if together else ByOwnMoments
    elif isinstance(trainer.solver, WorkingSet) and problem.loss.quadratic and not together:
        kind = PathFitter if len(problem.times(factors).unpenalised) else InBatches
    return kind(trainer, problem, factors, folds or Folds([], False), averaged, together)
