"""What a solver is given, and what it yields."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from daskml_cocoa._pickles import PicklableEstimator
from daskml_cocoa._sklearn import Interval, StrOptions
from daskml_cocoa._typing import Array
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Blocks, Footprint, ShardCalls, TeamCalls

from .certificate import Certificate, Round
from .problem import Problem, Rows, Targets
from .sizes import SIZES

AUTO_OR_COUNT = [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")]
#: What a solver adds to `solver_info_`.
Details: TypeAlias = dict[str, str | float | None]


class Shape(NamedTuple):
    """All that a choice of method may depend on: nothing of the cluster, so results repeat."""

    n_rows: int
    n_features: int
    nnz: int
    sparse: bool
    dtype: np.dtype[np.floating]
    n_chunks: tuple[int, int]
    widened: tuple[int, ...] = ()  # columns of float32 in a table that is read as float64

    @classmethod
    def of(cls, data: Dataset) -> "Shape":
        return cls(*(getattr(data, field) for field in cls._fields))

    def precisions(self, columns: Array | None = None) -> Array:
        """Of those columns, or of all: the epsilon of the type to which each was rounded."""
        eps = float(np.finfo(self.dtype).eps)
        each = np.full(self.n_features if columns is None else len(columns), eps)
        if self.widened:
            single = list(self.widened) if columns is None else np.isin(columns, self.widened)
            each[single] = np.finfo(np.float32).eps
        return each

    @property
    def small(self) -> bool:
        """Whether two blocks are enough."""
        return self.nnz <= 3 * SIZES.block

    def few_blocks(self, axis: int) -> int:
        """For methods whose rounds grow with the blocks: the chunks, unless tiny or huge."""
        largest = SIZES.largest_block
        if axis and self.n_chunks[0] == 1:  # whole columns, which workers hold as they are
            largest = max(largest, min(SIZES.per_row * self.n_rows, SIZES.largest_view))
        fewest = max(2, -(-self.nnz // largest))
        most = min(-(-self.nnz // SIZES.block), (self.n_rows, self.n_features)[axis])
        return max(min(max(self.n_chunks[axis], fewest), most), 1)

    def block_share(self, axis: int, n_outputs: int = 1) -> float:
        """For methods whose rounds do not grow with the blocks: the most of the data in one.

        Chunks are halved until they are within it, so blocks have about `SIZES.block` each.
        """
        vectors = SIZES.per_row * self.n_rows if axis else SIZES.per_column * self.n_features
        entries = 1.5 * max(SIZES.block, self.nnz / SIZES.most_blocks, vectors)
        share = min(entries, SIZES.largest_view) / max(self.nnz, 1)
        return min(share, 0.75) if self.nnz * n_outputs > SIZES.two_threads else share


def many_row_blocks(problem: Problem, data: Dataset) -> Blocks:
    """Enough for a large machine, for a method that sends a model's worth in each round."""
    share = Shape.of(data).block_share(0, problem.n_outputs)
    blocks = data.row_blocks(block_bytes=int(share * data.nbytes) + 1, n_outputs=problem.n_outputs)
    vectors = SIZES.rounds * 8 * problem.n_outputs * data.n_features * len(blocks)
    return replace(blocks, in_runs=vectors > data.nbytes)


class Units(NamedTuple):
    """The bytes of the arrays that footprints are counted in. Each has a line for every output."""

    margins: float  # of all the rows
    model: float
    block: float  # the largest block's margins, or if it is of columns, its part of the model

    @classmethod
    def of(cls, problem: Problem, shape: Shape, blocks: Blocks) -> "Units":
        lengths = shape.n_rows, shape.n_features + 1, blocks.longest
        return cls(*(8.0 * problem.n_outputs * length for length in lengths))


class Run(NamedTuple):
    """One solve."""

    problem: Problem
    shape: Shape
    tol: float
    targets: Targets | None  # of all the rows, if the blocks are of columns
    certificate: Certificate
    keep_duals: bool = False  # if so, more rounds may be asked for after one has converged

    def rows(self) -> Rows:
        assert self.targets is not None
        return self.problem.rows(*self.targets)

    def certify(self, primal: Array, dual: Array, gain: Array | float = np.inf) -> Round:
        """From the objectives at the state's coefficients, and lower bounds on their optima."""
        if len(self.problem.unpenalised):  # a solver's bound skips them; the trainer's does not
            dual = np.zeros_like(dual)
        return self.certificate.update(
            primal, dual if self.problem.has_gap else None, gain, self.tol, self.shape.n_rows
        )


class SolverState(Protocol):
    """A `record` of all that a solver remembers between rounds, beside the shards' state."""

    def coefficients(self, run: Run, shards: ShardCalls) -> Array:
        """The model whose objective the last round reported."""


State = TypeVar("State", bound=SolverState)


class Solver(PicklableEstimator, ABC, Generic[State]):
    """A method for a `Problem`. Stopping, history, callbacks and checkpoints are the driver's."""

    name: ClassVar[str]
    #: Whether `iterate` uses nothing but its arguments, and so can run on a worker.
    portable: ClassVar[bool] = True

    @abstractmethod
    def obstacle(self, problem: Problem, shape: Shape) -> str | None:
        """Why this solver cannot take this problem, if it cannot: "it needs ..."."""

    def by_columns(self, problem: Problem, shape: Shape) -> bool:
        return False

    def blocks(self, problem: Problem, data: Dataset) -> Blocks:
        return data.row_blocks()

    def footprint(self, problem: Problem, shape: Shape, blocks: Blocks) -> Footprint:
        """All that it holds at its peak. `benchmarks/runtime/memory.py` checks that it is true.

        This is for a method that keeps a few vectors, and sends one each way in a round.
        """
        margins, model, block = Units.of(problem, shape, blocks)
        if self.by_columns(problem, shape):
            return Footprint(
                spread=4 * model,
                per_worker=2 * margins,
                per_thread=3 * margins + 3 * block,
                leader=12 * margins + 4 * model,
                term=margins,
            )
        return Footprint(
            spread=2 * margins + 2 * model / problem.n_outputs * len(blocks),
            per_worker=2 * model,
            per_thread=8 * block + 2 * model,
            leader=10 * model,
            term=model,
        )

    def details(self, state: State) -> Details:
        return {}

    @abstractmethod
    def start(self, run: Run, shards: TeamCalls, coef: Array) -> State:
        """The state before the first round. It may keep and change `coef`."""

    @abstractmethod
    def iterate(self, run: Run, shards: TeamCalls, state: State) -> Iterator[Round]:
        """Advance `state` and yield after each round, for as long as more can be gained.

        Given the state as it was at any `yield`, it must go on exactly as it would have.
        """


class SparseSolver(Solver[State]):
    """It works on blocks of columns, most of which an L1 penalty keeps out of the model."""

    def obstacle(self, problem: Problem, shape: Shape) -> str | None:
        if not (problem.kinked and problem.has_gap):
            return "it needs an L1 penalty"
        return None if problem.loss.smooth else "it needs a smooth loss"

    def by_columns(self, problem: Problem, shape: Shape) -> bool:
        return True


class TaskSolver(Solver[State]):
    """Its calls go out through `client.map` and futures, so none may need a team."""

    @abstractmethod
    def start(self, run: Run, shards: ShardCalls, coef: Array) -> State: ...

    @abstractmethod
    def iterate(self, run: Run, shards: ShardCalls, state: State) -> Iterator[Round]: ...
