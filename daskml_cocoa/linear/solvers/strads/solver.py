"""STRADS and Shotgun: coordinate descent on many coordinates at once."""

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
import scipy.sparse as sp

from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.linear.certificate import Round
from daskml_cocoa.linear.partition.columns import Margins, duals_at
from daskml_cocoa.linear.problem import Problem
from daskml_cocoa.linear.solver import AUTO_OR_COUNT, Run, Shape, SparseSolver
from daskml_cocoa.runtime import Blocks, Footprint, TeamCalls

from .steps import Schedule, StradsState, load_columns, receive_start, take_steps
from .tuning import TUNING


class Shotgun(SparseSolver[StradsState]):
    """Parallel coordinate descent on uniformly drawn features (Bradley et al., ICML 2011).

    Correlated features overshoot when they move at once. A step that fails to lower the objective
    is undone and the batch halved; it grows again while steps succeed.

    Parameters
    ----------
    batch_size : int or "auto", default="auto"
        The most features updated in a step, over all blocks: the paper's P. "auto" makes a step's
        work about as long as its message, from the data's size.
    n_blocks : int or "auto", default="auto"
        How many blocks the features are split into.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from daskml_cocoa import Lasso
    >>> from daskml_cocoa.solvers import Shotgun
    >>> X, y = make_regression(50, 500, n_informative=3, random_state=0)
    >>> int((Lasso(alpha=5, solver=Shotgun(batch_size=100)).fit(X, y).coef_ != 0).sum())
    3
    """

    name: ClassVar[str] = "shotgun"
    priority = interference_control = False
    _parameter_constraints: ClassVar[dict[str, Sequence[object]]] = {
        "batch_size": AUTO_OR_COUNT,
        "n_blocks": AUTO_OR_COUNT,
    }

    def __init__(self, batch_size: int | str = "auto", n_blocks: int | str = "auto") -> None:
        self.batch_size = batch_size
        self.n_blocks = n_blocks

    def blocks(self, problem: Problem, data: Dataset) -> Blocks:
        auto = self.n_blocks == "auto"
        return data.column_blocks(Shape.of(data).few_blocks(1) if auto else int(self.n_blocks))

    def footprint(self, problem: Problem, shape: Shape, blocks: Blocks) -> Footprint:
        """Each block keeps a copy of its columns, one after another."""
        sizes = [recipe.nbytes for recipe in blocks.recipes]
        copy = Footprint(spillable=sum(sizes), per_thread=max(sizes))
        return super().footprint(problem, shape, blocks) + copy

    def start(self, run: Run, shards: TeamCalls, coef: Array) -> StradsState:
        margins = Margins.start(run, shards, coef)
        shards.map(receive_start, run.problem, sp.csc_array(coef))
        share = self._schedule(run.shape, len(shards)).largest_share
        return StradsState(margins.total(), margins.offsets, share)

    def iterate(self, run: Run, shards: TeamCalls, state: StradsState) -> Iterator[Round]:
        problem, rows, schedule = run.problem, run.rows(), self._schedule(run.shape, len(shards))
        assert run.targets is not None  # the blocks are of columns
        shards.prepare(load_columns, problem, run.shape.n_features)
        while True:
            now, penalty, feasibility = shards.together(
                take_steps, problem, run.targets, schedule, state
            )
            vars(state).update(vars(now))
            primal = problem.loss_value(rows, now.margins) + penalty
            dual = problem.bound(rows, duals_at(problem, rows, now.margins), feasibility)
            yield run.certify(primal, dual)

    def _schedule(self, shape: Shape, n_blocks: int) -> Schedule:
        if self.batch_size == "auto":
            entries = n_blocks * max(TUNING.step_entries, TUNING.step_columns * shape.n_rows)
            share = min(entries / max(shape.nnz, 1), 1.0)
        else:
            share = min(int(self.batch_size) / shape.n_features, 1.0)
        # The duality gap costs a pass over the data, so a round makes about one too.
        n_steps = int(np.clip(math.ceil(1 / share), *TUNING.steps))
        least = min(n_blocks / shape.n_features, share)
        return Schedule(self.priority, self.interference_control, share, least, n_steps)


class Strads(Shotgun):
    """Parallel coordinate descent that schedules its updates (Kim, Lee, Xing and Gibson's STRADS).

    For a smooth loss with an L1 penalty, with the features spread over the workers. With both
    policies off it is `Shotgun`.

    Parameters
    ----------
    batch_size : int or "auto", default="auto"
        The most features updated in a step, over all blocks. "auto" makes a step's work about as
        long as its message, from the data's size.
    n_blocks : int or "auto", default="auto"
        How many blocks the features are split into.
    priority : bool, default=True
        Draw features in proportion to their last change, above a floor, instead of uniformly.
    interference_control : bool, default=True
        Drop from a batch each move that would lose over half of its gain to the others.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from daskml_cocoa import Lasso
    >>> from daskml_cocoa.solvers import Strads
    >>> X, y = make_regression(50, 500, n_informative=3, random_state=0)
    >>> int((Lasso(alpha=5, solver=Strads(n_blocks=2)).fit(X, y).coef_ != 0).sum())
    3
    """

    name = "strads"
    _parameter_constraints: ClassVar[dict[str, Sequence[object]]] = {
        **Shotgun._parameter_constraints,
        "priority": ["boolean"],
        "interference_control": ["boolean"],
    }

    def __init__(
        self,
        batch_size: int | str = "auto",
        n_blocks: int | str = "auto",
        priority: bool = True,
        interference_control: bool = True,
    ) -> None:
        super().__init__(batch_size, n_blocks)
        self.priority = priority
        self.interference_control = interference_control
