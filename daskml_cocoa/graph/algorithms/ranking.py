"""PageRank, to a certified error."""

import numbers
import warnings
from collections.abc import Mapping
from typing import ClassVar, Unpack

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from daskml_cocoa._jit import REORDER, kernel, readonly
from daskml_cocoa._typing import Array, Data
from daskml_cocoa.graph.adjacency import check_vertex, opened
from daskml_cocoa.graph.engine import Options, check_count, per_vertex, run
from daskml_cocoa.graph.program import Totals, VertexProgram, Vertices

# Momentum is tried once supersteps shrink the residual by no more than this,
_SLOW_RATE = 0.7
# and dropped for good if the residual is this many times what it would have been without.
_MAX_RESIDUAL_GROWTH = 2.0
# A vertex waits while its residual is below this much of its share, by cost, of the whole.
_THRESHOLD_SHARE = 0.5
_EDGES_PER_VERTEX = 8  # updating a vertex costs as much as visiting these
_LARGE_COST = 4e6  # below this cost the graph is in the cache, and a superstep is faster in full

_TOL, _MAX_ITER = 1e-8, 10_000  # which is enough for any graph up to alpha = 0.997


class PageRank(VertexProgram):
    """Solves `rank = α · inflow + jump · teleport`, where inflow is the rank that edges bring.

    Any `jump` gives PageRank up to scale, so the residual over `1 - α` bounds the error. It is
    set to the rank that follows no edge, which makes a superstep one step of power iteration.
    Vertices send only the change in their rank, so that one which sends nothing still counts.

    A dynamic schedule wakes only vertices whose residual is worth their edges. `accelerate` is for
    supersteps: on a large graph it skips the others too. Where convergence is slow it tries
    Chebyshev's momentum instead, which is optimal for real eigenvalues (an undirected graph).
    """

    negative_weights = False
    # These are the same on every partition, and only pass from one superstep to the next.
    aggregators: ClassVar = {"last_residual": np.maximum, "allowance": np.maximum}

    def __init__(self, n_vertices: int, alpha: float, tol: float, accelerate: bool = False) -> None:
        self.n_vertices, self.alpha, self.tol = n_vertices, float(alpha), tol
        self.accelerate = accelerate

    def initial(self, v: Vertices) -> Mapping[str, Array]:
        zeros = {name: np.zeros(len(v)) for name in ("rank", "_inflow", "_sent")}
        return {**zeros, "_cost": (v.out_degree + _EDGES_PER_VERTEX).astype(np.float32)}

    def apply(self, v: Vertices, inbox: Array) -> Array:
        momentum = threshold = 0.0
        if 0 < self._residual_limit(v) < np.inf:
            momentum = 2 / (1 + np.sqrt(1 - self.alpha**2)) - 1
        elif self.accelerate and v.totals["cost"] > _LARGE_COST:
            threshold = self._threshold(v)
        _update(v["_sent"], v["_cost"], threshold, momentum, *self._terms(v, inbox))
        # Picking out the few that happen not to move would cost more than it saves.
        return v["_sent"] if threshold else np.ones(len(v), bool)

    def scatter(self, v: Vertices, change: Array) -> Array:
        return v["_sent"]

    def wakes(self, v: Vertices, inbox: Array) -> Array:
        target = self.alpha * (v["_inflow"] + inbox) + self._jump(v) * self._teleport(v)
        return np.abs(target - v["rank"]) >= np.float64(self._threshold(v)) * v["_cost"]

    def aggregate(self, v: Vertices, inbox: Array) -> Totals:
        rank, dangling, residual = _measure(*self._terms(v, inbox))
        return {
            "residual": residual,
            "rank": rank,
            "dangling": dangling,
            "cost": v["_cost"].sum(),
            "last_residual": v.totals.get("residual", 0),
            "allowance": self._residual_limit(v),
        }

    def finished(self, totals: Totals) -> bool:
        return self.error(totals) <= self.tol

    def error(self, totals: Totals) -> float:
        """Bound the L1 error of the ranks. Scaling them to sum to one can double it."""
        if not totals["rank"] > 0:
            return np.inf
        return 2 * totals["residual"] / ((1 - self.alpha) * totals["rank"])

    def _residual_limit(self, v: Vertices) -> float:
        """The residual that momentum must stay under: infinite before its trial, and 0 after."""
        if not self.accelerate or v.superstep < 3:
            return np.inf
        residual, allowance = v.totals["residual"], v.totals["allowance"]
        if allowance < np.inf:
            return self.alpha * allowance if residual <= allowance else 0.0
        return (
            _MAX_RESIDUAL_GROWTH * residual
            if residual > _SLOW_RATE * v.totals["last_residual"]
            else np.inf
        )

    def _threshold(self, v: Vertices) -> float:
        """The residual, per unit of cost, below which a vertex is not updated."""
        return _THRESHOLD_SHARE * v.totals["residual"] / v.totals["cost"] if v.superstep else 0.0

    def _terms(
        self, v: Vertices, inbox: Array
    ) -> tuple[Array, Array, Array, Array, Array, float, float]:
        arrays = v["rank"], v["_inflow"], inbox, self._teleport(v), readonly(v.out_weight, float)
        return *arrays, self.alpha, self._jump(v)

    def _jump(self, v: Vertices) -> float:
        if not v.totals.get("rank"):
            return 1.0
        return (1 - self.alpha) * v.totals["rank"] + self.alpha * v.totals["dangling"]

    def _teleport(self, v: Vertices) -> Array:
        return v["_teleport"] if "_teleport" in v else np.full(1, 1 / self.n_vertices)


@kernel
def _update(
    sent: Array,
    cost: Array,
    threshold: float,
    momentum: float,
    rank: Array,
    inflow: Array,
    inbox: Array,
    teleport: Array,
    out_weight: Array,
    alpha: float,
    jump: float,
) -> None:
    """Take in the inbox. `sent` is each rank's latest change, for a unit of its out-weight."""
    personal, uniform = len(teleport) > 1, teleport[0]
    for i in range(len(rank)):
        inflow[i] += inbox[i]
        residual = alpha * inflow[i] + jump * (teleport[i] if personal else uniform) - rank[i]
        units = out_weight[i] if out_weight[i] > 0 else 1.0
        change = (1 + momentum) * residual + momentum * sent[i] * units
        change *= abs(residual) >= threshold * cost[i]
        rank[i] += change
        sent[i] = change / units


@kernel(fastmath=REORDER)
def _measure(
    rank: Array,
    inflow: Array,
    inbox: Array,
    teleport: Array,
    out_weight: Array,
    alpha: float,
    jump: float,
) -> tuple[float, float, float]:
    personal, uniform = len(teleport) > 1, teleport[0]
    total = dangling = residual = 0.0
    for i in range(len(rank)):
        total += rank[i]
        dangling += rank[i] if out_weight[i] == 0 else 0.0
        teleported = jump * (teleport[i] if personal else uniform)
        residual += abs(alpha * (inflow[i] + inbox[i]) + teleported - rank[i])
    return total, dangling, residual


def pagerank(
    A: Data,
    alpha: float = 0.85,
    personalization: Data | None = None,
    *,
    tol: float = _TOL,
    max_iter: int | None = _MAX_ITER,
    **options: Unpack[Options],
) -> Array:
    """The share of its time that a random walk spends at each vertex.

    At each step the walk follows an out-edge with probability `alpha`, choosing by weight.
    Otherwise, and always from a vertex without out-edges, it jumps to a random vertex.

    Parameters
    ----------
    A : sparse matrix or dask array of shape (n_vertices, n_vertices)
        `A[i, j]` is the weight of the edge from i to j. None may be negative.
    alpha : float in [0, 1), default=0.85
    personalization : array-like of shape (n_vertices,) or dict, optional
        How likely each vertex is to be jumped to, on any scale. Uniform by default. Vertices
        that a dict leaves out get 0.
    tol : float, default=1e-8
        A proven bound on the summed absolute error of the result.
    max_iter : int, default=10000
        The most supersteps. Reaching the default raises a `RuntimeError`, and reaching a limit of
        your own gives a `ConvergenceWarning`.
    **options
        `consistency`, `n_partitions`, `external_memory`, `checkpoint_dir`, `verbose` and
        `callback`, as in `run`.

    Returns
    -------
    ndarray of shape (n_vertices,)
        Sums to one.

    Examples
    --------
    >>> from daskml_cocoa import graph
    >>> graph.pagerank(graph.from_edges([0, 1, 2], [2, 2, 0])).round(3)
    array([0.464, 0.05 , 0.486])
    """
    if not (isinstance(alpha, numbers.Real) and 0 <= float(alpha) < 1):
        raise ValueError(f"alpha must be at least 0 and below 1, not {alpha!r}.")
    if not (isinstance(tol, numbers.Real) and float(tol) >= 0):
        raise ValueError(f"tol must be zero or more, not {tol!r}.")
    check_count("max_iter", max_iter)
    with opened(A) as graph:
        data = {}
        if personalization is not None:
            data["_teleport"] = _distribution(personalization, graph.n_rows)
        program = PageRank(graph.n_rows, alpha, tol, accelerate=not options.get("consistency"))
        result = run(program, graph, data, max_supersteps=max_iter, **options)
    if (error := program.error(result.totals)) > tol:
        message = (
            f"pagerank stopped after {result.n_supersteps} supersteps with an error of at most "
            f"{error:.3g}, above tol={tol:g}. Raise max_iter or tol."
        )
        if result.n_supersteps == max_iter == _MAX_ITER and error > _TOL:
            raise RuntimeError(message)
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    rank = np.maximum(result.data["rank"], 0)  # changes that should cancel may leave rounding
    return rank / rank.sum()


def _distribution(personalization: Data, n_vertices: int) -> Array:
    if isinstance(personalization, Mapping):
        vertices = [check_vertex("personalization", key, n_vertices) for key in personalization]
        personalization = np.bincount(vertices, list(personalization.values()), n_vertices)
    shares = per_vertex("personalization", personalization, n_vertices).astype(np.float64)
    if shares.ndim != 1 or not (shares.min() >= 0 and 0 < shares.sum() < np.inf):
        raise ValueError(
            "personalization needs one finite number per vertex, none negative and not all zero."
        )
    return shares / shares.sum()
