"""The workers' side of delayed block proximal gradient: a round's steps.

Nothing here has the model's width: a block keeps, pushes and pulls only the columns that it uses.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import repeat
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array, Matrix
from daskml_cocoa.linear.kernels.lines import combine, dot_squares, multiply, rows_of, shift_for
from daskml_cocoa.linear.partition.columns import stack
from daskml_cocoa.linear.partition.rows import CentredProblem
from daskml_cocoa.linear.problem import Problem, Rows
from daskml_cocoa.paramserver import TableLost, Worker
from daskml_cocoa.paramserver.store import look_up
from daskml_cocoa.paramserver.worker import TableSession
from daskml_cocoa.runtime import Shard, StateLost, Team

from .gap import BlockView, certify
from .update import KeySpace


class StepsTask(NamedTuple):
    problem: Problem
    space: KeySpace
    n_steps: int
    damping: float  # a factor on the curvature


class StepsOutcome(NamedTuple):
    loss: Array
    dual: Array
    unfiltered: Array  # the keys that the KKT filter could misjudge
    keys_offered: int
    keys_sent: int


class _Part(NamedTuple):
    """The columns of one feature block that a row block uses."""

    columns: Array
    matrix: Callable[[], Matrix]  # with a row for each, perhaps from disk


def split_columns(shard: Shard, centred: CentredProblem, space: KeySpace) -> None:
    X = shard.block.X
    if sp.issparse(X):
        used, indices = np.unique(X.indices, return_inverse=True)
        matrix = sp.csr_array((X.data, indices, X.indptr), (X.shape[0], len(used))).T.tocsr()
    else:
        used, matrix = np.arange(X.shape[1]), X.T
    if centred.problem.penalise_intercept:
        used = np.append(used, X.shape[1])
        matrix = stack([matrix, np.full((1, X.shape[0]), centred.problem.bias)])
    parts = []
    for block in range(space.n_blocks):
        own = np.flatnonzero(used % space.n_blocks == block)
        taken = matrix[own]
        if centred.origin is not None:
            taken = taken - centred.origin[own, None]
        if sp.issparse(taken):  # once, rather than by `rows_of` at every step
            taken.indices, taken.indptr = sp.safely_cast_index_arrays(taken, np.int32)
        shard.keep(block, taken if sp.issparse(taken) else np.ascontiguousarray(taken))
        parts.append(_Part(used[own], partial(shard.kept, block)))
    shard.cache.update(parts=parts, rows=centred.rows(shard.block))


class _Learner:
    """One row block's copy of the weights that it uses, and its margins under them."""

    def __init__(self, shard: Shard, task: StepsTask, pull: Callable[[Array], Array]) -> None:
        self._task = task
        self.rows: Rows = shard.cache["rows"]
        self._parts: list[_Part] = shard.cache["parts"]
        self.margins = np.zeros(self.rows.y.shape)
        self._keys = [
            np.append(first, task.space.keys(output, part.columns))
            for first, (output, part) in zip(task.space.intercept_keys, self._ranges(), strict=True)
        ]
        self._weights = [np.zeros(len(keys)) for keys in self._keys]
        cuts = np.cumsum([len(keys) for keys in self._keys])[:-1]
        for index, weights in enumerate(np.split(pull(np.concatenate(self._keys)), cuts)):
            self._receive(index, weights)

    def step(self, worker: Worker, index: int) -> None:
        """Push the gradient of one range, at margins that are as fresh as the staleness demands."""
        worker.wait()
        problem = self._task.problem
        output, block = divmod(index, len(self._parts))
        span = slice(None) if problem.loss.coupled else slice(output, output + 1)
        rows, margins = Rows(self.rows.y[span], self.rows.cost[span]), self.margins[span]
        own = output if problem.loss.coupled else 0
        residual = rows.cost[own] * problem.loss.dual(rows.y, margins)[own]
        curvature = self._task.damping * problem.step_curvature(rows, margins)[own]

        matrix = self._parts[block].matrix()
        lines, pushed = rows_of(matrix), np.zeros((1 + matrix.shape[0], 3))
        pushed[1:, 1] = dot_squares(lines, shift_for(lines, None), curvature)
        if problem.free_intercept:
            pushed[0, :2] = residual.sum(), curvature.sum()
        pushed[1:, ::2] = multiply(matrix, np.array([residual, curvature])).T
        then = partial(self._receive, index)
        worker.push(self._keys[index], pushed, ranges=[index], then=then)

    def correlations(self, duals: Array) -> tuple[Array, Array]:
        """The keys of all the columns in use, and Σ cost · dual · x for each."""
        weights = self.rows.cost * duals
        products = [
            multiply(part.matrix(), weights[[output]])[0] for output, part in self._ranges()
        ]
        return np.concatenate([keys[1:] for keys in self._keys]), np.concatenate(products)

    def _ranges(self) -> list[tuple[int, _Part]]:
        return [(output, part) for output in range(len(self.margins)) for part in self._parts]

    def _receive(self, index: int, weights: Array) -> None:
        output, block = divmod(index, len(self._parts))
        change, self._weights[index] = weights - self._weights[index], weights
        self.margins[output] += (
            combine(self._parts[block].matrix(), change[None, 1:])[0] + change[0]
        )


def target_sums(shard: Shard, problem: Problem) -> Array:
    rows = CentredProblem(problem).rows(shard.block)
    return np.array([np.vecdot(rows.cost, problem.loss.response(rows.y)), rows.cost.sum(axis=1)])


def loss_at(shard: Shard, task: StepsTask, keys: Array, weights: Array) -> Array:
    learner = _Learner(shard, task, partial(look_up, keys, weights))
    return task.problem.loss_value(learner.rows, learner.margins)


def take_steps(team: Team, session: TableSession, task: StepsTask) -> StepsOutcome:
    try:
        with ExitStack() as exits:
            workers = [exits.enter_context(Worker(session, shard.index)) for shard in team.shards]
            learners = [
                _Learner(shard, task, worker.pull)
                for shard, worker in zip(team.shards, workers, strict=True)
            ]
            # A push does not block, so blocks that share a thread can take turns without deadlock.
            for step in range(task.n_steps):
                index = step % task.space.n_ranges
                turns = zip(learners, workers, repeat(index), strict=False)
                team.spread(lambda turn: _Learner.step(*turn), list(turns))
            for worker in workers:
                worker.flush()
    except TableLost as loss:
        raise StateLost(str(loss)) from loss
    views = [BlockView(each.rows, each.margins, each.correlations) for each in learners]
    keys = np.sum([(worker.keys_offered, worker.keys_sent) for worker in workers], axis=0)
    return StepsOutcome(
        *certify(team, views, task.problem, task.space), *team.allreduce(keys).tolist()
    )
