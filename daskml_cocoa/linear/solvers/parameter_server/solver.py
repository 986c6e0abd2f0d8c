"""Delayed block proximal gradient on the parameter server (Li et al., OSDI 2014)."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import field, replace
from functools import partial
from numbers import Integral
from typing import ClassVar

import numpy as np

from daskml_cocoa._sklearn import Interval
from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.linear.certificate import Round
from daskml_cocoa.linear.partition.rows import CentredProblem, centre
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solver import AUTO_OR_COUNT, Run, Shape, Solver
from daskml_cocoa.paramserver import KKTFilter, Table, TableLost
from daskml_cocoa.paramserver.filters import Filter
from daskml_cocoa.paramserver.store import look_up
from daskml_cocoa.paramserver.worker import TableSession
from daskml_cocoa.runtime import Blocks, Footprint, ShardCalls, Shards, record

from .gap import kkt_threshold
from .steps import StepsOutcome, StepsTask, loss_at, split_columns, take_steps, target_sums
from .tuning import TUNING
from .update import KeySpace, ProximalUpdate

_ROUNDING = 1e-12  # relative to the objective: a smaller rise is none


@record
class ParameterServerState:
    """The last round that lowered the objective. The table can be made again from it."""

    space: KeySpace
    origin: Array | None
    keys: Array
    weights: Array
    unfiltered: Array  # the keys that the KKT filter could misjudge
    primal: Array = field(default_factory=lambda: np.empty(0))  # found before the first round
    damping: float = 1.0  # a factor on the curvature
    since_restart: int = 0  # rounds since the last that was undone
    keys_offered: int = 0
    keys_sent: int = 0

    def coefficients(self, run: Run, shards: ShardCalls) -> Array:
        outputs, columns = self.space.locate(self.keys)
        weights = self.weights / np.where(columns < 0, run.problem.bias, 1)
        coef = np.zeros((self.space.n_outputs, run.shape.n_features + 1))
        np.add.at(coef, (outputs, np.maximum(columns, -1)), weights)
        return CentredProblem(run.problem, self.origin).uncentred(coef)


class ParameterServer(Solver[ParameterServerState]):
    """Delayed block proximal gradient, for sparse models too wide to send whole.

    The rows stay on the workers and the weights on a `daskml_cocoa.paramserver.Table`. In a step,
    every block of rows pushes the gradient of one range of features, for the keys that its rows
    use, and goes on to the next range without waiting for the result.

    It is repeatable bit for bit only on like CPUs, with `staleness=0`, and if no worker is lost and
    the fit is not resumed. The duality gap is exact in every case.

    Parameters
    ----------
    staleness : int, default=0
        How many steps a block may be ahead of the slowest: the paper's τ. At most one less than
        the number of ranges is used.
    n_blocks : int or "auto", default="auto"
        How many blocks the rows are split into. "auto" follows the chunks.
    n_ranges : int or "auto", default="auto"
        How many ranges the features are split into, and so the steps in a pass. "auto" is four
        times the staleness, and at least 8.
    kkt_filter : bool, default=True
        Withhold the gradients of zero weights that an L1 penalty will keep at zero.
    cache_keys, drop_zeros : bool, default=True
        As for `Table`.
    filters : sequence of callable, default=()
        Further filters, as for `Table`. The columns pushed are minus the gradient, and two of
        curvature. Each round starts with a fresh copy of them.
    replicas : int, default=1
        Further copies of each range. If all are lost, the fit goes back to its last round.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from daskml_cocoa import Lasso
    >>> from daskml_cocoa.solvers import ParameterServer
    >>> X, y = make_regression(200, 50, n_informative=3, random_state=0)
    >>> solver = ParameterServer(staleness=2, n_blocks=2)
    >>> int((Lasso(solver=solver).fit(X, y).coef_ != 0).sum())
    3
    """

    name = "parameter_server"
    portable = False
    _parameter_constraints: ClassVar[dict[str, Sequence[object]]] = {
        "staleness": [Interval(Integral, 0, None, closed="left")],
        "n_blocks": AUTO_OR_COUNT,
        "n_ranges": AUTO_OR_COUNT,
        "kkt_filter": ["boolean"],
        "cache_keys": ["boolean"],
        "drop_zeros": ["boolean"],
        "filters": [list, tuple],
        "replicas": [Interval(Integral, 0, None, closed="left")],
    }

    def __init__(
        self,
        staleness: int = 0,
        n_blocks: int | str = "auto",
        n_ranges: int | str = "auto",
        kkt_filter: bool = True,
        cache_keys: bool = True,
        drop_zeros: bool = True,
        filters: Sequence[Filter] = (),
        replicas: int = 1,
    ) -> None:
        self.staleness = staleness
        self.n_blocks = n_blocks
        self.n_ranges = n_ranges
        self.kkt_filter = kkt_filter
        self.cache_keys = cache_keys
        self.drop_zeros = drop_zeros
        self.filters = filters
        self.replicas = replicas

    def obstacle(self, problem: Problem, shape: Shape) -> str | None:
        if not problem.has_gap:
            return "it needs a convex loss and a penalty"
        if not all(penalty.uniform for penalty in problem.penalties):
            return "it needs one penalty for all features, without penalty_factor or standardize"
        return None if problem.loss.smooth else "it needs a smooth loss"

    def blocks(self, problem: Problem, data: Dataset) -> Blocks:
        return data.row_blocks(None if self.n_blocks == "auto" else int(self.n_blocks))

    def footprint(self, problem: Problem, shape: Shape, blocks: Blocks) -> Footprint:
        """Each block keeps a copy of its columns, cut by their keys."""
        sizes = [recipe.nbytes for recipe in blocks.recipes]
        copy = Footprint(spillable=sum(sizes), per_thread=max(sizes))
        return super().footprint(problem, shape, blocks) + copy

    def start(self, run: Run, shards: ShardCalls, coef: Array) -> ParameterServerState:
        problem, space = run.problem, self._key_space(run)
        # Sparse features are not centred, since the sums that would find their means are dense.
        means = None if run.shape.sparse else centre(run, shards, coef)
        if problem.free_intercept and not coef.any():
            mean_y = np.divide(*shards.map_reduce(target_sums, problem))
            coef[:, -1] = problem.loss.best_constant(mean_y) / problem.bias
        keys, weights = _entries(problem, space, coef)
        return ParameterServerState(
            space, CentredProblem.of(problem, means).origin, keys, weights, keys[:0]
        )

    def iterate(self, run: Run, shards: ShardCalls, state: ParameterServerState) -> Iterator[Round]:
        assert isinstance(shards, Shards)  # the client's own, as this solver is not portable
        problem, space = run.problem, state.space
        shards.prepare(split_columns, CentredProblem(problem, state.origin), space)
        if not state.primal.size:
            loss = shards.map_reduce(
                loss_at, StepsTask(problem, space, 0, 1.0), state.keys, state.weights
            )
            state.primal = loss + _penalty(problem, space, state.keys, state.weights)
        with closing(_Servers(self, problem, state)) as servers:
            while state.damping < TUNING.most_damping:
                # For each range in turn: w ← prox(w + Σ residual · x / h, 1 / h), where the blocks
                # push both sums, from margins that are at most `staleness` steps old.
                task = StepsTask(problem, space, TUNING.passes * space.n_ranges, state.damping)
                outcome = shards.visit(take_steps, partial(servers.begin, len(shards), task))
                state.keys_offered, state.keys_sent = outcome.keys_offered, outcome.keys_sent
                # Delayed steps may raise the objective, so only a round that lowers it is kept.
                with suppress(TableLost):  # the next round makes another, from the last
                    _accept_or_undo(problem, state, servers.table, outcome)
                shards.count_bytes(servers.new_bytes())
                yield run.certify(state.primal, outcome.dual)

    def _key_space(self, run: Run) -> KeySpace:
        n_columns = run.shape.n_features + run.problem.penalise_intercept
        auto = max(TUNING.fewest_ranges, TUNING.ranges_per_delay * self.staleness)
        n_ranges = auto if self.n_ranges == "auto" else int(self.n_ranges)
        return KeySpace(n_columns, min(n_ranges, n_columns), run.problem.n_outputs)


class _Servers:
    """The table of a run, made again from the run's last round if it is lost."""

    table: Table
    _counted: int

    def __init__(
        self, solver: ParameterServer, problem: Problem, state: ParameterServerState
    ) -> None:
        self._solver, self._problem, self._state = solver, problem, state
        self._open()

    def begin(self, n_workers: int, task: StepsTask) -> tuple[TableSession, StepsTask]:
        try:
            session = self.table.open_session(n_workers)
        except TableLost:
            self.close()
            self._open()
            session = self.table.open_session(n_workers)
        filters, threshold = list(self._solver.filters), kkt_threshold(task.problem)
        if self._solver.kkt_filter and threshold > 0:
            always = np.append(self._state.space.intercept_keys, self._state.unfiltered)
            filters.insert(0, KKTFilter(threshold, always))
        return replace(session, settings=replace(session.settings, filters=filters)), task

    def new_bytes(self) -> int:
        before, self._counted = self._counted, self.table.bytes
        return self._counted - before

    def close(self) -> None:
        self.table.close()

    def _open(self) -> None:
        solver, space = self._solver, self._state.space
        staleness = min(solver.staleness, space.n_ranges - 1)
        self._counted = 0
        self.table = Table(
            space.n_ranges * space.range_size,
            update=ProximalUpdate(self._problem, space, staleness),
            server_state=2,
            staleness=staleness,
            filters=solver.filters,
            cache_keys=solver.cache_keys,
            drop_zeros=solver.drop_zeros,
            replicas=solver.replicas,
            n_ranges=space.n_ranges,
        )
        self.table.assign(self._state.keys, self._state.weights)


def _accept_or_undo(
    problem: Problem, state: ParameterServerState, table: Table, outcome: StepsOutcome
) -> None:
    keys, weights = table.items()
    primal = outcome.loss + _penalty(problem, state.space, keys, weights)
    if primal.sum() <= state.primal.sum() * (1 + _ROUNDING):
        table.assign(*_extrapolated(state, keys, weights))
        state.keys, state.weights = keys, weights
        state.primal, state.unfiltered = primal, outcome.unfiltered
        state.damping = max(state.damping / TUNING.recovery, 1.0)
        state.since_restart += 1
    else:
        touched = np.union1d(keys, state.keys)
        table.assign(touched, look_up(state.keys, state.weights, touched))
        if state.since_restart <= 1:  # otherwise momentum may be to blame, and is dropped first
            state.damping *= 2
        state.since_restart = 0


def _extrapolated(state: ParameterServerState, keys: Array, weights: Array) -> tuple[Array, Array]:
    """Where the next round starts: Nesterov's momentum, over the rounds since the last failure.

    Steps soon settle all but a slow drift between nearly equal columns, which keeps the gap open.
    """
    momentum = state.since_restart / (state.since_restart + 3)
    ahead = weights + momentum * (weights - look_up(state.keys, state.weights, keys))
    crosses_zero = (ahead * weights < 0) & (state.space.locate(keys)[1] >= 0)
    return keys, np.where(crosses_zero, 0, ahead)


def _entries(problem: Problem, space: KeySpace, coef: Array) -> tuple[Array, Array]:
    """The table's keys and values for these coefficients."""
    outputs, columns = np.nonzero(coef[:, problem.penalised])
    keys, weights = space.keys(outputs, columns), coef[outputs, columns]
    if problem.free_intercept:
        keys = np.append(keys, space.intercept_keys[:: space.n_blocks])
        weights = np.append(weights, problem.bias * coef[:, -1])
    order = np.argsort(keys)
    return keys[order], weights[order]


def _penalty(problem: Problem, space: KeySpace, keys: Array, weights: Array) -> Array:
    outputs, columns = space.locate(keys)
    by_output = [weights[(outputs == each) & (columns >= 0)] for each in range(space.n_outputs)]
    return problem.penalty_value(by_output)
