"""What a solver is given, and what it yields."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from .._pickles import PicklableEstimator
from .._typing import Array
from ..runtime import Blocks, Dataset, Shards
from .problem import Problem, Rows

AUTO_OR_COUNT = [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")]
# Below this many stored entries, a pass over the data costs less than a round of messages.
SMALL_ENTRIES = 1 << 22
_LARGEST_BLOCK_ENTRIES = 1 << 27
# A block of columns has vectors as long as y, which in a thinner one cost more than its entries.
_ENTRIES_A_ROW, _LARGEST_THIN_BLOCK_ENTRIES = 64, 1 << 30


class Shape(NamedTuple):
    """All that a choice of method may depend on: nothing of the cluster, so results repeat."""

    n_rows: int
    n_features: int
    nnz: int
    sparse: bool
    dtype: np.dtype[Any]
    n_chunks: tuple[int, int]

    @classmethod
    def of(cls, data: Dataset) -> "Shape":
        return cls(*(getattr(data, field) for field in cls._fields))

    def few_blocks(self, axis: int) -> int:
        """For methods whose rounds grow with the blocks: the chunks, unless tiny or huge."""
        largest = _LARGEST_BLOCK_ENTRIES
        if axis and self.n_chunks[0] == 1:  # whole columns, which workers hold as they are
            largest = max(largest, min(_ENTRIES_A_ROW * self.n_rows, _LARGEST_THIN_BLOCK_ENTRIES))
        fewest = max(2, -(-self.nnz // largest))
        most = min(-(-self.nnz // SMALL_ENTRIES), (self.n_rows, self.n_features)[axis])
        return max(min(max(self.n_chunks[axis], fewest), most), 1)


@dataclass
class Run:
    """One solve.

    `state` is all that the solver remembers between rounds, as arrays and numbers. At first it
    holds only the starting `"coef"`. Given it and the shards' state as they were at any `yield`,
    `iterate` must go on exactly as it would have.
    """

    problem: Problem
    shape: Shape
    tol: float
    targets: tuple[Array, Array | None] | None  # y and weights, if the blocks are of columns
    state: dict[str, Any]

    def rows(self) -> Rows:
        assert self.targets is not None
        return self.problem.rows(*self.targets)


class Round(NamedTuple):
    primal: Array  # the objective at `coef()`
    dual: Array  # a lower bound on the optimum; zero is always one
    coef: Callable[[], Array]  # valid until the next round
    # What a gradient step would gain. It stands in for the gap when there is no penalty.
    gain: float = np.inf


class Solver(PicklableEstimator, ABC):
    """A method for a `Problem`. Stopping, history, callbacks and checkpoints are the driver's."""

    name: ClassVar[str]
    #: Whether `iterate` uses nothing but its arguments, and so can run beside a lone block.
    portable: ClassVar[bool] = True

    @abstractmethod
    def obstacle(self, problem: Problem, shape: Shape) -> str | None:
        """Why this solver cannot take this problem, if it cannot: "it needs ..."."""

    def by_columns(self, problem: Problem, shape: Shape) -> bool:
        return False

    def blocks(self, problem: Problem, data: Dataset) -> Blocks:
        return data.row_blocks()

    @abstractmethod
    def iterate(self, run: Run, shards: Shards) -> Iterator[Round]:
        """Yield after each round, for as long as more can be gained."""
