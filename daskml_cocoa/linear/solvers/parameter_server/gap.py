"""The exact duality gap of blocks of rows, with no message as wide as the model."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple, TypeVar, cast

import numpy as np

from daskml_cocoa._typing import Array
from daskml_cocoa.linear.objectives import Balance
from daskml_cocoa.linear.partition.rows import DualCorrection
from daskml_cocoa.linear.problem import Feasibility, Problem, Rows
from daskml_cocoa.paramserver.store import look_up
from daskml_cocoa.paramserver.wire import Packed
from daskml_cocoa.runtime import Team, add

from .tuning import TUNING
from .update import KeySpace

T = TypeVar("T")
R = TypeVar("R")


class BlockView(NamedTuple):
    """A block of rows under the present weights."""

    rows: Rows
    margins: Array
    correlations: Callable[[Array], tuple[Array, Array]]  # duals -> keys, and Σ cost · dual · x


def certify(
    team: Team, views: list[BlockView], problem: Problem, space: KeySpace
) -> tuple[Array, Array, Array]:
    """The loss, a lower bound on the optimum, and the keys that the KKT filter could misjudge."""
    pairs = [(view, problem.loss.dual(view.rows.y, view.margins)) for view in views]
    balance, response = Balance(), problem.loss.response
    if problem.free_intercept:  # the duals must first be made to sum to zero
        sums = [np.vecdot(v.rows.cost, [d, response(v.rows.y), np.ones_like(d)]) for v, d in pairs]
        dual_sum, y_sum, total = _reduce_in_order(team, sums, partial(reduce, add))
        balance = problem.loss.balance((dual_sum / total)[:, None], (y_sum / total)[:, None])
    local = [v.correlations(balance(response(v.rows.y), d)) for v, d in pairs]
    feasibility, unfiltered = _feasibility(team, local, problem, space)

    correction = DualCorrection(balance, feasibility)
    figures = [
        (problem.loss_value(v.rows, v.margins), correction.dual_loss(problem, v.rows, d))
        for v, d in pairs
    ]
    loss, dual_loss = _reduce_in_order(team, figures, partial(reduce, add))
    return loss, problem.dual_objective(dual_loss, feasibility), unfiltered


def kkt_threshold(problem: Problem) -> float:
    """A correlation no larger than this holds a zero at zero, in every output."""
    return -max(float(penalty.excess(np.zeros(1))[0]) for penalty in problem.penalties)


def _feasibility(
    team: Team, local: list[tuple[Array, Array]], problem: Problem, space: KeySpace
) -> tuple[Feasibility, Array]:
    """From each block's keys and correlations. Also returns the keys for the KKT filter to spare.

    Only a correlation past the penalty's threshold matters, and then some block's part of it is
    past its share of the threshold. So the blocks name such keys, and add up their parts of those.
    """
    threshold = kkt_threshold(problem)
    share = threshold / len(team.owners)
    named = [keys[np.abs(values) > share] for keys, values in local]
    candidates = _reduce_in_order(team, named, lambda lists: np.unique(np.concatenate(lists)))

    def add_up(parts: list[Packed]) -> tuple[Feasibility, Array]:
        whole, filtered = np.zeros((2, len(candidates)))
        for part in parts:
            places, rows = part.nonzero(len(candidates))
            whole[places] += rows[:, 0]
            filtered[places] += rows[:, 0] * (np.abs(rows[:, 0]) > share)
        outputs = space.locate(candidates)[0]
        by_output = [whole[outputs == output] for output in range(space.n_outputs)]
        near = np.maximum(np.abs(whole), np.abs(filtered)) > (TUNING.near * threshold or np.inf)
        return problem.feasibility(by_output), candidates[near]

    own = [look_up(keys, values[:, None], candidates) for keys, values in local]
    return _reduce_in_order(team, [Packed.of(rows, drop_zeros=True) for rows in own], add_up)


def _reduce_in_order(team: Team, own: list[T], combine_all: Callable[[list[T]], R]) -> R:
    """Combine every block's value in block order on one worker, and tell all the result."""
    values = team.to_first(own)
    return cast(R, team.allgather(None if values is None else combine_all(values))[0])
