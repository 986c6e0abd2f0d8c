"""What a user writes: a vertex program, and the batch of vertices that it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from daskml_cocoa._typing import Array
from daskml_cocoa.runtime import record

from .edges import COMBINERS, IDENTITY
from .packets import has_mail
from .partition import Partition

Totals = dict[str, float]


@record
class VertexState:
    """All that changes on a partition."""

    data: dict[str, Array]  # the program's, by name
    mail: Array  # a row per vertex, then a row per mirror
    active: Array


def pick(array: Array, rows: Array | slice) -> Array:
    """Return `array[rows]`, by the faster route for an index array."""
    return array[rows] if isinstance(rows, slice) else array.take(rows, axis=0)


class Vertices:
    """Some vertices of one partition. `v[name]` reads and writes their data, one row per vertex.

    Attributes
    ----------
    id : ndarray
        Their row numbers in the adjacency matrix.
    out_degree, out_weight : ndarray
        The number of edges that leave each, and their total weight.
    superstep : int
        The number of supersteps, or sweeps of a dynamic schedule, that have finished.
    totals : dict of float
        What `VertexProgram.aggregate` found over the whole graph after the last of them.
    """

    def __init__(
        self,
        partition: Partition,
        state: VertexState,
        rows: Array | slice,
        superstep: int,
        totals: Totals,
    ) -> None:
        self.superstep, self.totals = superstep, totals
        self._partition, self._state, self._rows = partition, state, rows
        self._taken: dict[str, Array] = {}

    @property
    def id(self) -> Array:
        own = self._partition.vertices
        if isinstance(self._rows, slice):
            return np.arange(own.start, own.stop)
        return own.start + self._rows

    @property
    def out_degree(self) -> Array:
        return pick(self._partition.out_degree, self._rows)

    @property
    def out_weight(self) -> Array:
        return pick(self._partition.out_weight, self._rows)

    def __len__(self) -> int:
        return len(self._partition.vertices if isinstance(self._rows, slice) else self._rows)

    def __contains__(self, name: str) -> bool:
        return name in self._state.data

    def __getitem__(self, name: str) -> Array:
        if name not in self._taken:
            if name not in self:
                raise KeyError(f"The vertices have no {name!r}. Return it from `initial`.")
            self._taken[name] = pick(self._state.data[name], self._rows)
        return self._taken[name]

    def __setitem__(self, name: str, values: ArrayLike) -> None:
        np.copyto(self[name], values, casting="same_kind")

    def vote_to_halt(self, where: Array | bool = True) -> None:
        """Leave these vertices out of later supersteps, each until a message reaches it."""
        self._state.active[self._rows] &= np.logical_not(where)

    def _write_back(self) -> None:
        if not isinstance(self._rows, slice):  # a slice gave views, which need none
            for name, values in self._taken.items():
                self._state.data[name][self._rows] = values


class VertexProgram(ABC):
    """A computation as each vertex sees it, written on arrays. `run` runs it on a graph.

    A vertex *applies* its inbox to its data. If that changed it, it *scatters* one value along
    its out-edges. Each edge *gathers* that value and its own weight into a message, and the
    messages to a vertex are combined into its next inbox.

    Every method must treat each row by itself, and depend on nothing but its arguments and the
    program's attributes, which must not change: a lost worker's steps are run again.

    Attributes
    ----------
    combine : {np.add, np.minimum, np.maximum}, default=np.add
        Merges two messages. An inbox without any holds 0, inf or -inf, in that order.
    gather : callable (sent, weight) -> messages, default=np.multiply
        A method on arrays with one row per edge, or one of `np.multiply`, `np.add`, `np.minimum`
        and `np.maximum`, which run compiled.
    message_shape : tuple, default=()
        `(k,)` makes each message k numbers. Messages are float64.
    aggregators : dict, default={}
        By name, the ufunc that merges a figure of `aggregate`, if it is not `np.add`.
    edit : method (v, message), optional
        Receives each message singly, as it is sent and in place of the inbox, and may change
        the receiver's data in any way. It needs ``consistency="full"``.
    reverse : bool, default=False
        Send along edges backwards, from column to row.
    self_loops : bool, default=True
        False ignores the matrix's diagonal.
    negative_weights : bool, default=True
        False refuses a graph that has one.

    Examples
    --------
    The widest path from vertex 0, whose width is that of its narrowest edge:

    >>> import numpy as np
    >>> from daskml_cocoa import graph
    >>> class WidestPath(graph.VertexProgram):
    ...     gather, combine = np.minimum, np.maximum
    ...
    ...     def initial(self, v):
    ...         return {"width": np.zeros(len(v))}
    ...
    ...     def apply(self, v, inbox):
    ...         offered = np.where(v.id == 0, np.inf, inbox)
    ...         wider = offered > v["width"]
    ...         v["width"] = np.maximum(v["width"], offered)
    ...         v.vote_to_halt()
    ...         return wider
    ...
    ...     def scatter(self, v, change):
    ...         return v["width"]
    >>> A = graph.from_edges([0, 0, 1], [1, 2, 2], [5.0, 1.0, 3.0])
    >>> graph.run(WidestPath(), A).data["width"]
    array([inf,  5.,  3.])
    """

    combine: np.ufunc = np.add
    gather: Callable[..., Array] = np.multiply
    message_shape: tuple[int, ...] = ()
    aggregators: ClassVar[Mapping[str, np.ufunc]] = {}
    edit: Callable[[Vertices, Array], None] | None = None
    reverse = False
    self_loops = True
    negative_weights = True

    def initial(self, v: Vertices) -> Mapping[str, Array]:
        """Return the vertices' first data by name. Names that start with _ stay on the workers."""
        return {}

    @abstractmethod
    def apply(self, v: Vertices, inbox: Array) -> Array:
        """Update the vertices, and return each one's change: those false or zero send nothing."""

    @abstractmethod
    def scatter(self, v: Vertices, change: Array) -> Array:
        """Return the value that each vertex would send. `change` is what `apply` returned."""

    def wakes(self, v: Vertices, inbox: Array) -> Array:
        """Return which vertices a dynamic schedule should update: by default, those with mail.

        The others keep their mail, so a program can wait until enough has gathered. This must
        change nothing.
        """
        return has_mail(inbox, IDENTITY[COMBINERS[self.combine]])

    def aggregate(self, v: Vertices, inbox: Array) -> Totals:
        """Return figures of these vertices, to be merged over the graph into `Vertices.totals`.

        It runs before the first superstep and after each, on every vertex and its unread mail.
        It must change nothing.
        """
        return {}

    def finished(self, totals: Totals) -> bool:
        """Return whether to stop here, although some vertices are still active."""
        return False
