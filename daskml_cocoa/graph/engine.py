"""The client's side: lays a graph out, has the workers run supersteps, and collects the result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, TypeAlias, TypedDict

import numpy as np

from daskml_cocoa._typing import Array, Data
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Algorithm, Checkpoint, Observer, Report, Shards, drive
from daskml_cocoa.runtime.loop import worker_loop
from daskml_cocoa.runtime.progress import progress_bar
from daskml_cocoa.runtime.storage.disk import Folder, as_folders

from . import layout
from .adjacency import PARTITION_BYTES, opened
from .colouring import DISTANCE
from .edges import COMBINERS
from .program import Totals, VertexProgram
from .superstep import SuperstepState, collect, supersteps

# By default a run may take these and two more for each vertex, which lets news cross the longest
# path and come back. A program that needs more is likelier never to halt.
_SPARE_SUPERSTEPS = 10_000

Callback: TypeAlias = Callable[[dict[str, float]], bool | None]


class Options(TypedDict, total=False):
    """The arguments of `run` that the built-in algorithms pass on."""

    consistency: Literal["vertex", "edge", "full"] | None
    n_partitions: int | None
    external_memory: Folder | Sequence[Folder] | None
    checkpoint_dir: Folder | None
    verbose: bool
    callback: "Callback | Observer[Result] | None"


@dataclass(frozen=True)
class Result:
    """What `run` returns. Its docstring describes the fields."""

    data: dict[str, Array]
    totals: Totals
    converged: bool
    n_supersteps: int
    n_updates: int
    n_edge_visits: int
    bytes: int
    replication: float
    colour: Array | None


def run(
    program: VertexProgram,
    A: Data,
    data: Mapping[str, Data] | None = None,
    *,
    consistency: Literal["vertex", "edge", "full"] | None = None,
    max_supersteps: int | Literal["auto"] | None = "auto",
    n_partitions: int | None = None,
    external_memory: Folder | Sequence[Folder] | None = None,
    checkpoint_dir: Folder | None = None,
    verbose: bool = False,
    callback: Callback | Observer[Result] | None = None,
) -> Result:
    """Run a vertex program until no vertex is active, or its `finished` says so.

    The same chunks and `n_partitions` give the same result on threads, on any number of workers,
    and after losing some. On like CPUs it is the same bit for bit.

    Parameters
    ----------
    program : VertexProgram
    A : sparse matrix or dask array of shape (n_vertices, n_vertices)
        Each stored entry `A[i, j]` is an edge from i to j, with that weight.
    data : dict of array-like, optional
        Vertex data to start from, one row per vertex, beside what `program.initial` adds.
    consistency : {None, "vertex", "edge", "full"}
        None runs synchronous supersteps. The others schedule dynamically: after a first sweep
        over all vertices, only those that `program.wakes` picks run, on fresh mail. Under "edge"
        no two neighbours run at once. Under "full" nor do two with an edge to the same vertex,
        and a graph that then needs more than 256 colours is refused.
    max_supersteps : int, "auto" or None, default="auto"
        Stop here, with `converged` false. A sweep of a dynamic schedule counts as one. "auto"
        raises a `RuntimeError` after 10,000 and two for each vertex, and None sets no limit.
    n_partitions : int, optional
        By default one a chunk of A, after merging tiny chunks and halving those above 128 MB.
    external_memory : path or list of paths, optional
        Folders on each worker from which to stream the edges. Vertex data stays in memory.
    checkpoint_dir : path or URL, optional
        Where to save progress, so that the same call resumes. The file is named by the graph,
        the data, these options and the program's attributes and code.
    verbose : bool, default=False
        Show a progress bar.
    callback : callable, optional
        Gets the totals and the number of `updates` after each superstep; True stops the run.
        Each superstep then costs a round through the scheduler.

    Returns
    -------
    result
        With the fields `data` (a dict of arrays, one row per vertex), `totals`, `converged`,
        `n_supersteps`, `n_updates` (of vertices), `n_edge_visits`, `bytes` (of messages between
        partitions), `replication` (partitions that a vertex is on, on average) and `colour`
        (under a dynamic schedule: vertices run in the order of their colours).

    See Also
    --------
    VertexProgram : Has an example.
    """
    _check_program(program, consistency)
    chosen = None if max_supersteps == "auto" else max_supersteps
    check_count("max_supersteps", chosen)
    check_count("n_partitions", n_partitions)
    with ExitStack() as stack:
        additive = program.combine is np.add or program.gather is not np.add
        graph = A if isinstance(A, Dataset) else stack.enter_context(opened(A, additive))
        n_vertices = graph.n_rows
        data = {name: per_vertex(name, values, n_vertices) for name, values in (data or {}).items()}
        cut = graph.column_blocks if program.reverse else graph.row_blocks
        blocks = cut(n_partitions and min(n_partitions, n_vertices), PARTITION_BYTES)
        bounds = np.array([span.start for span in blocks.spans] + [n_vertices])
        folders = as_folders(external_memory)
        plan = layout.Partitioning(
            bounds, program.reverse, program.self_loops, consistency, folders
        )
        checkpoint = None
        if checkpoint_dir is not None:
            identity = graph.fingerprint(), program, data, bounds, consistency, max_supersteps
            checkpoint = Checkpoint(checkpoint_dir, identity)
        shards, show = stack.enter_context(Shards(blocks)), None
        if verbose:
            show = stack.enter_context(progress_bar(type(program).__name__, chosen))
        _check_weights(np.min(shards.prepare(layout.cut, plan)), program)
        limit = _SPARE_SUPERSTEPS + 2 * n_vertices if max_supersteps == "auto" else chosen or np.inf
        algorithm = _Supersteps(shards, SuperstepState(data), program, limit, graph)
        result = drive(algorithm, _observer(callback, show), checkpoint)
    if max_supersteps == "auto" and not result.converged and result.n_supersteps >= limit:
        raise RuntimeError(
            f"{type(program).__name__} was still active after {limit:,} supersteps. Have it call "
            "`v.vote_to_halt` or define `finished`, or set max_supersteps: to a number at which "
            "to stop, or to None for no limit."
        )
    return result


def _observer(
    callback: Callback | Observer[Result] | None, show: Callback | None
) -> Observer[Result]:
    """An estimator brings its own observer."""
    if isinstance(callback, Observer):
        return callback

    def on_round(figures: dict[str, float], _: object) -> bool:
        if show:
            show(figures)
        return bool(callback and callback(figures))

    return Observer(on_round, bool(callback))


@dataclass
class _Supersteps(Algorithm[Result]):
    """Its checkpoint has no model: only the same release can use a program's data."""

    shards: Shards = field()
    state: SuperstepState = field()
    program: VertexProgram
    limit: float
    graph: Dataset

    def batches(self, singly: bool) -> Iterator[list[Report]]:
        rounds, entries = partial(supersteps, self.program), self.graph.nnz + self.graph.n_rows
        limit = self.limit - self.state.superstep
        for batch in worker_loop(self.shards.together, rounds, self.state, limit, entries, singly):
            self.state = batch.state
            yield list(map(Report, batch.reports))
            if self.state.converged:
                return

    def result(self) -> Result:
        data, colours, replicas = zip(*self.state.parts or self.shards.peek(collect), strict=True)
        return Result(
            data={name: np.concatenate([part[name] for part in data]) for name in data[0]},
            totals=self.state.totals,
            converged=self.state.converged,
            n_supersteps=self.state.superstep,
            n_updates=self.state.updates,
            n_edge_visits=self.state.edge_visits,
            bytes=self.state.bytes,
            replication=sum(replicas) / self.graph.n_rows,
            colour=None if colours[0] is None else np.concatenate(colours),
        )


def check_count(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, int | np.integer) and value > 0):
        raise ValueError(f"{name} must be a positive integer or None, not {value!r}.")


def per_vertex(name: str, values: Data, n_vertices: int) -> Array:
    array = np.asarray(values)
    if array.shape[:1] != (n_vertices,) or array.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must hold numbers, one row for each of the {n_vertices} vertices, but has "
            f"shape {array.shape} and type {array.dtype}."
        )
    return array


def _check_program(program: VertexProgram, consistency: str | None) -> None:
    if not isinstance(program, VertexProgram):
        raise ValueError(f"program must be an instance of a VertexProgram, not {program!r}.")
    if consistency is not None and consistency not in DISTANCE:
        raise ValueError(
            f'consistency must be None, "vertex", "edge" or "full", not {consistency!r}.'
        )
    if program.combine not in COMBINERS:
        raise ValueError(
            f"combine must be np.add, np.minimum or np.maximum, not {program.combine!r}. For any "
            'other rule, define `edit` and run with consistency="full".'
        )
    if program.edit and consistency != "full":
        raise ValueError('A program that edits its neighbours needs consistency="full".')


def _check_weights(min_weight: float, program: VertexProgram) -> None:
    if np.isnan(min_weight):
        raise ValueError("The graph has an edge whose weight is NaN. Fix or drop it.")
    if min_weight < 0 and not program.negative_weights:
        raise ValueError(
            f"Negative values in data: the graph has a negative weight ({min_weight:g}), which "
            "this algorithm cannot use. Make all weights zero or more."
        )
