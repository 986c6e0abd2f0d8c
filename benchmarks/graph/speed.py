"""Vertex programs against networkx and SciPy: python -m benchmarks.graph.speed [section ...]"""

from functools import partial

import networkx as nx
import numpy as np
from scipy.sparse import csgraph

from benchmarks.graph.workloads import load
from benchmarks.harness import cluster, interleaved, persist, run_sections
from benchmarks.pages import ratio, write_table
from daskml_cocoa import graph

GRAPHS = "wordnet", "power_law"
ALPHA, TOL = 0.85, 1e-8  # the defaults of pagerank


def power_iteration(A, n_steps, transpose=False):
    """Yield SciPy's iterates. It scales the vector, so the matrix is neither copied nor changed."""
    n = A.shape[0]
    out_weight = A @ np.ones(n)
    scale = np.divide(ALPHA, out_weight, out=np.zeros(n), where=out_weight > 0)
    incoming = A.T.tocsr() if transpose else A.T
    rank = np.full(n, 1 / n)
    for _ in range(n_steps):
        rank = incoming @ (rank * scale)
        rank += (1 - rank.sum()) / n
        yield rank


def last(iterates):
    for rank in iterates:  # noqa: B007
        pass
    return rank


def distance(a, b):
    return float(np.abs(a - b).sum())


def exact_pagerank(A):
    previous = 0
    for rank in power_iteration(A, 1000):
        if distance(rank, previous) < 1e-14:
            return rank
        previous = rank
    raise RuntimeError("power iteration did not converge")


def pagerank_peers(name, A, exact, error):
    """Each takes just the steps that it needs to be as accurate as we are."""
    previous, steps = 0, 0
    for rank in power_iteration(A, 1000):
        steps, change, previous = steps + 1, distance(rank, previous), rank
        if distance(rank, exact) <= error:
            break
    peers = {
        "SciPy, as given": lambda: last(power_iteration(A, steps)),
        "SciPy, transposed": lambda: last(power_iteration(A, steps, transpose=True)),
    }
    if name == "wordnet":
        G = nx.from_scipy_sparse_array(A, create_using=nx.DiGraph)
        run = partial(nx.pagerank, G, ALPHA, max_iter=1000, tol=1.001 * change / len(G))
        peers["networkx"] = lambda: np.array(list(run().values()))
    return peers


def speed(client):
    rows = []
    for name in GRAPHS:
        A = load(name)
        ours, exact = partial(graph.pagerank, persist(client, A)), exact_pagerank(A)
        peers = pagerank_peers(name, A, exact, distance(ours(), exact))
        times, ranks = interleaved({"ours": ours} | peers)
        for library, each in times.items():
            speed_up = ratio(each, times["ours"]) if library in peers else ""
            rows.append([name, library, np.median(each), distance(ranks[library], exact), speed_up])
    write_table("pagerank", ["graph", "library", "seconds", "summed error", "our speed-up"], rows)


def others(client):
    rows = []
    for name in GRAPHS:
        A = load(name)
        placed, source = persist(client, A), int(np.diff(A.indptr).argmax())
        jobs = {
            "connected_components": (
                partial(graph.connected_components, placed),
                lambda A=A: csgraph.connected_components(A, connection="weak")[1],
            ),
            "shortest_paths": (
                partial(graph.shortest_paths, placed, source),
                partial(csgraph.dijkstra, A, indices=source),
            ),
        }
        for job, (ours, theirs) in jobs.items():
            ours()  # which loads the kernels
            times, results = interleaved({ours: ours, theirs: theirs})
            figures = *map(np.median, times.values()), ratio(times[theirs], times[ours])
            rows.append([name, f"`{job}`", *figures, np.array_equal(*results.values())])
    write_table(
        "graph-others", ["graph", "function", "seconds", "SciPy", "speed-up", "equal"], rows
    )


if __name__ == "__main__":
    sections = (speed, others)
    with cluster() as client:
        run_sections(**{section.__name__: partial(section, client) for section in sections})
