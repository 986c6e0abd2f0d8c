"""Delayed block proximal gradient on the parameter server (Li et al., OSDI 2014)."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from sklearn.utils._param_validation import Interval

from .._typing import Array
from ..paramserver import KKTFilter, Table, TableLost
from ..paramserver.filters import Filter
from ..paramserver.store import sum_by_key
from ..paramserver.worker import Session
from ..runtime import Blocks, Dataset, Shards
from .by_rows import Frame, enter_frame
from .parameter_server_gap import kkt_threshold
from .parameter_server_steps import (
    Outcome,
    Task,
    loss_at,
    split_columns,
    take_steps,
    target_sums,
)
from .parameter_server_update import KeySpace, ProximalUpdate
from .problem import Problem
from .solver import AUTO_OR_COUNT, Round, Run, Shape, Solver

_PASSES_A_ROUND = 3
# Delay costs few extra passes while at most a quarter of the features have a step in flight.
_FEWEST_RANGES, _RANGES_A_DELAY = 8, 4
# A round that raises the objective is undone and steps are halved, until they are this short.
_MOST_CAUTION = 1e12
_RECOVERY = 1.25


class ParameterServer(Solver):
    """Delayed block proximal gradient, for sparse models too wide to send whole.

    The rows stay on the workers and the weights on a `daskml_cocoa.paramserver.Table`. In a step,
    every block of rows pushes the gradient of one range of features, for the keys that its rows
    use, and goes on to the next range without waiting for the result.

    It is repeatable bit for bit only with `staleness=0`, and only if no worker is lost and the fit
    is not resumed. The duality gap is exact in every case.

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
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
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
            return "it needs a penalty"
        return None if problem.loss.smooth else "it needs a smooth loss"

    def blocks(self, problem: Problem, data: Dataset) -> Blocks:
        return data.row_blocks(None if self.n_blocks == "auto" else int(self.n_blocks))

    def iterate(self, run: Run, shards: Shards) -> Iterator[Round]:
        problem, state, space = run.problem, run.state, self._key_space(run)
        # Sparse features are not centred, and the survey that would find their means is dense.
        frame = Frame(problem, None) if run.shape.sparse else enter_frame(run, shards)
        shards.prepare(split_columns, frame, space)
        if "keys" not in state:
            coef = state.pop("coef")
            if problem.free_intercept and not coef.any():
                mean_y = np.divide(*shards.map_reduce(target_sums))
                coef[:, -1] = problem.loss.best_constant(mean_y) / problem.bias
            keys, weights = _entries(problem, space, coef)
            del coef  # of the model's full width
            loss = shards.map_reduce(loss_at, Task(problem, space, 0, 1.0), keys, weights)
            primal = loss + _penalty(problem, space, keys, weights)
            state.update(keys=keys, weights=weights, primal=primal, watched=keys[:0])
            state.update(caution=1.0, streak=0)
        with closing(_Servers(self, run, space)) as servers:
            while state["caution"] < _MOST_CAUTION:
                task = Task(problem, space, _PASSES_A_ROUND * space.n_ranges, state["caution"])
                outcome = shards.visit(take_steps, partial(servers.begin, len(shards), task))
                state.update(keys_offered=outcome.keys_offered, keys_sent=outcome.keys_sent)
                with suppress(TableLost):  # the next round makes another, from the last
                    _accept_or_undo(run, space, servers.table, outcome)
                shards.count_bytes(servers.new_bytes())
                coef = partial(_coefficients, run, frame, space)
                yield Round(state["primal"], outcome.dual, coef)

    def _key_space(self, run: Run) -> KeySpace:
        n_columns = run.shape.n_features + run.problem.penalise_intercept
        auto = max(_FEWEST_RANGES, _RANGES_A_DELAY * self.staleness)
        n_ranges = auto if self.n_ranges == "auto" else int(self.n_ranges)
        return KeySpace(n_columns, min(n_ranges, n_columns), run.problem.n_outputs)


class _Servers:
    """The table of a run, made again from the run's last round if it is lost."""

    table: Table
    _counted: int

    def __init__(self, solver: ParameterServer, run: Run, space: KeySpace) -> None:
        self._solver, self._run, self._space = solver, run, space
        self._open()

    def begin(self, n_workers: int, task: Task) -> tuple[Session, Task]:
        try:
            session = self.table.open_session(n_workers)
        except TableLost:
            self.close()
            self._open()
            session = self.table.open_session(n_workers)
        filters, threshold = list(self._solver.filters), kkt_threshold(task.problem)
        if self._solver.kkt_filter and threshold > 0:
            always = np.append(self._space.intercept_keys, self._run.state["watched"])
            filters.insert(0, KKTFilter(threshold, always))
        return replace(session, rules=replace(session.rules, filters=filters)), task

    def new_bytes(self) -> int:
        before, self._counted = self._counted, self.table.bytes
        return self._counted - before

    def close(self) -> None:
        self.table.close()

    def _open(self) -> None:
        solver, space = self._solver, self._space
        staleness = min(solver.staleness, space.n_ranges - 1)
        self._counted = 0
        self.table = Table(
            space.n_ranges * space.range_size,
            update=ProximalUpdate(self._run.problem, space, staleness),
            server_state=2,
            staleness=staleness,
            filters=solver.filters,
            cache_keys=solver.cache_keys,
            drop_zeros=solver.drop_zeros,
            replicas=solver.replicas,
            n_ranges=space.n_ranges,
        )
        self.table.assign(self._run.state["keys"], self._run.state["weights"])


def _accept_or_undo(run: Run, space: KeySpace, table: Table, outcome: Outcome) -> None:
    state, (keys, weights) = run.state, table.items()
    primal = outcome.loss + _penalty(run.problem, space, keys, weights)
    if primal.sum() <= state["primal"].sum() * (1 + 1e-12):
        table.assign(*_ahead(state, space, keys, weights))
        state.update(keys=keys, weights=weights, primal=primal, watched=outcome.watched)
        state.update(caution=max(state["caution"] / _RECOVERY, 1.0), streak=state["streak"] + 1)
    else:
        table.assign(*_aligned(keys, state["keys"], state["weights"]))
        had_momentum = state["streak"] > 1
        state.update(caution=state["caution"] * (1 if had_momentum else 2), streak=0)


def _aligned(wanted: Array, keys: Array, weights: Array) -> tuple[Array, Array]:
    """These weights, and zeros for those of the `wanted` keys that they lack."""
    every, rows = sum_by_key([(keys, weights[:, None]), (wanted, np.zeros((len(wanted), 1)))])
    return every, rows[:, 0]


def _ahead(
    state: dict[str, Any], space: KeySpace, keys: Array, weights: Array
) -> tuple[Array, Array]:
    """Where the next round starts: Nesterov's momentum, over the rounds since the last failure.

    Steps soon settle all but a slow drift between nearly equal columns, which keeps the gap open.
    """
    known, before = _aligned(keys, state["keys"], state["weights"])
    momentum = state["streak"] / (state["streak"] + 3)
    ahead = weights + momentum * (weights - before[np.searchsorted(known, keys)])
    crosses_zero = (ahead * weights < 0) & (space.locate(keys)[1] >= 0)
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
    return problem.penalty_value(by_output)  # type: ignore[arg-type]


def _coefficients(run: Run, frame: Frame, space: KeySpace) -> Array:
    outputs, columns = space.locate(run.state["keys"])
    weights = run.state["weights"] / np.where(columns < 0, run.problem.bias, 1)
    coef = np.zeros((space.n_outputs, run.shape.n_features + 1))
    np.add.at(coef, (outputs, np.maximum(columns, -1)), weights)
    return coef if frame.origin is None else frame.moved(coef, -1)
