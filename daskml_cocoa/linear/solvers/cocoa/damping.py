"""Primal-dual steps that save most of the published algorithm's rounds.

As published, each block allows for the worst: that all K push the same way. Damped, what the
blocks see only moves towards the shared vector, so they can be bolder. Damping has no proof, and
gives way to the published algorithm if the gap stalls.
"""

from typing import Self

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.certificate import StallDetector
from daskml_cocoa.linear.partition.columns import best_intercepts, duals_at
from daskml_cocoa.linear.problem import Problem, Rows
from daskml_cocoa.linear.solver import Run
from daskml_cocoa.runtime import ShardCalls, record

from . import common_mean
from .dual_local import ColumnSizes, set_curvature
from .primal_local import PrimalUpdate
from .settings import CoCoASettings
from .tuning import TUNING


@record
class DualDamping:
    """The model moves by a step τ of each feature's own:  w ← prox(w + τ · (2 v′ - v), τ).

    A frequent feature gets a small τ, so blocks need not fear one another's changes to it. So
    does a large one, which makes τ a preconditioner too.
    """

    active: bool
    tau: Array
    norms: Array  # of each feature, summed over the blocks
    detector: StallDetector | None  # None: it never gives way
    sigma: float = 1.0  # the paper's σ′. Damped, each feature has its own, and this is their mean
    fallback: int | None = None  # the round in which it gave way

    @classmethod
    def start(
        cls, run: Run, shards: ShardCalls, settings: CoCoASettings, sizes: ColumnSizes
    ) -> Self:
        problem, l2 = run.problem, _l2(run.problem)
        norms, squares = np.asarray(sizes.columns)
        typical = problem.loss.curvature_near(sizes.target / sizes.cost)
        stiffness = typical * (squares / l2.min(axis=0))[problem.penalised].sum()
        stiff = stiffness > TUNING.stiff * sizes.n_rows
        # The best τ shrinks as a feature's curvature grows, and more slowly once C is above 1.
        usual = np.median(l2, axis=1, keepdims=True)
        weight = typical / l2 / np.sqrt(np.maximum(sizes.cost / sizes.n_rows / usual, 1))
        curvature = 1 + weight * squares
        # A column adds τ · curvature / rows to a row's stiffness, which none may dominate.
        most = TUNING.column_stiffness * max(run.shape.n_rows, 300)
        tau = np.minimum(curvature**-0.75, most / curvature) / l2
        damping = cls(
            False,
            tau,
            norms,
            None if stiff else StallDetector(TUNING.patience, TUNING.progress),
        )
        damping.switch(settings.damped and bool(len(shards) > 1 or stiff), run, shards, settings)
        return damping

    def switch(self, active: bool, run: Run, shards: ShardCalls, settings: CoCoASettings) -> None:
        """Tell the blocks the curvature of their subproblems. Once off, it stays off."""
        self.active, l2 = active, _l2(run.problem)
        if not active:  # a free intercept still moves by steps
            part = run.problem.penalised
            self.tau[:, part] = np.broadcast_to(1 / l2, self.tau.shape)[:, part]
        scale = self.tau * (self.norms if active else settings.sigma_prime(len(shards)))
        distinct = slice(1 if (l2 == l2[0]).all() else None)
        sigmas = shards.map(set_curvature, settings, scale[distinct], l2[distinct], active)
        self.sigma = float(np.mean(sigmas) if active else settings.sigma_prime(len(shards)))

    def stalled(self, gap: float) -> bool:
        return self.active and self.detector is not None and self.detector.stalled(gap)

    def next_model(
        self, problem: Problem, model: Array, shared: Array, change: Array | float
    ) -> Array:
        model, part = model + self.tau * (shared + change), problem.penalised
        for output, penalty in enumerate(problem.penalties):
            if self.active:
                model[output, part] = penalty.prox(model[output, part], self.tau[output, part])
            else:  # the gradient of the penalty's conjugate, as the limit of an endless step
                model[output, part] = penalty.prox(1e30 * shared[output, part], 1e30)
        return model


def _l2(problem: Problem) -> Array:
    """For each output: one number, or one for each column, where a free intercept's is typical."""
    l2 = np.array([np.atleast_1d(penalty.l2) for penalty in problem.penalties])
    if problem.penalties[0].uniform or problem.penalise_intercept:
        return l2
    return np.column_stack([l2, np.median(l2, axis=1)])


@record
class PrimalDamping:
    """Blocks see the loss's gradient at a running average that looks one update ahead.

    They allow only for the *interference* κ that recent rounds have shown:

        average ← (average + τ · (2 v′ - v)) / (1 + τ)        τ = 1 / √round,  σ′ = τ · κ

    τ falls as momentum grows in Nesterov's method, since what is left of the error is slow.
    """

    active: bool
    average: Array
    interference: Array | float  # for each objective
    n_blocks: int
    detector: StallDetector
    mean_share: Array | None  # for each output, the ρ of `common_mean` if that applies
    rounds: int = 0
    sigma: float = 1.0  # the paper's σ′ in the last round: the greatest of the outputs'
    fallback: int | None = None  # the round in which it gave way

    @classmethod
    def start(cls, run: Run, margins: Array, n_blocks: int, settings: CoCoASettings) -> Self:
        problem = run.problem
        exact = n_blocks == 1 and problem.loss.quadratic  # the subproblem is then the problem
        bounded = bool(np.isfinite(problem.loss.smoothness))  # or a trust region sets σ′
        active = settings.damped and bounded and not exact
        loose = active and common_mean.applies(problem, run.shape, settings)
        return cls(
            active,
            margins,
            max(n_blocks / 2, 1.0),
            n_blocks,
            StallDetector(TUNING.patience, TUNING.progress),
            np.ones(problem.n_outputs) if loose else None,
        )

    @property
    def tau(self) -> float:
        return float(1 + self.rounds) ** -0.5

    def view(
        self, problem: Problem, rows: Rows, duals: Array, settings: CoCoASettings
    ) -> tuple[Array, Array | float]:
        """The duals that the blocks see in place of the present ones, and their σ′."""
        if not self.active:
            return duals, settings.sigma_prime(self.n_blocks)
        return duals_at(problem, rows, self.average), self.tau * self.interference

    def adapt(
        self,
        problem: Problem,
        rows: Rows,
        old: tuple[Array, Array],
        new: tuple[Array, Array],
        update: PrimalUpdate,
        gap: float,
    ) -> None:
        """After a step from the `old` margins and duals to the `new`.

        Interference is the curvature that the blocks' changes met together, over what they
        modelled apart. If it is underrated, the changes that this makes unstable grow, and so
        soon show their own.
        """
        self.rounds += 1
        if self.active and self.detector.stalled(gap):
            self.active, self.fallback, self.mean_share = False, self.rounds, None
        if not self.active:
            return
        (old_margins, old_duals), (margins, duals) = old, new
        change, modelled = margins - old_margins, update.curvature
        met = problem.weigh(rows, (old_duals - duals) * self._felt(rows, change))
        shown = np.divide(met, modelled, out=np.zeros_like(met), where=modelled > 0)
        guessed = self.rounds == 1 and self.n_blocks > 1
        allowed = np.maximum(shown, 0 if guessed else TUNING.memory * self.interference)
        self.interference = np.clip(
            allowed, _least_interference(problem, rows, margins), self.n_blocks
        )

        ahead = margins + change - self.average
        self.average = self.average + self._felt(rows, ahead, self.tau) * self.tau / (1 + self.tau)
        if self.mean_share is not None:
            self.mean_share = common_mean.share_for(np.asarray(update.push), self.n_blocks)
        if not problem.loss.quadratic:  # with squared loss, the intercept is the best already
            zeros = np.zeros((problem.n_outputs, 1))
            self.average += best_intercepts(problem, rows, self.average, zeros)

    def _felt(self, rows: Rows, change: Array, tau: float = 0.0) -> Array:
        """With only the share ρ of its mean, or as much as makes a step `tau` on it one of ρτ."""
        if self.mean_share is None:
            return change
        share = self.mean_share * (1 + tau) / (1 + self.mean_share * tau)
        mean = np.vecdot(rows.cost, change) / rows.cost.sum(axis=1)
        return change - ((1 - share) * mean)[:, None]


def _least_interference(problem: Problem, rows: Rows, margins: Array) -> Array | float:
    """That of a single block: the loss's mean curvature over its greatest."""
    if problem.loss.quadratic:
        return 1.0
    mean = problem.total(problem.step_curvature(rows, margins).sum(axis=1))
    return mean / problem.total(problem.loss.smoothness * rows.cost.sum(axis=1))
