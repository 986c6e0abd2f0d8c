"""A vertex program of your own: the k-core, in which every vertex has k neighbours or more.

Run it with `python examples/vertex_program.py`.
"""

import numpy as np
from distributed import Client

from daskml_cocoa import graph


class Core(graph.VertexProgram):
    """A vertex with too few neighbours leaves, and tells them. The graph must be symmetric."""

    self_loops = False

    def __init__(self, k):
        self.k = k

    def initial(self, v):
        return {"inside": np.ones(len(v), bool), "_neighbours": v.out_degree.astype(float)}

    def gather(self, sent, weight):
        return sent  # a neighbour counts once, whatever its edge weighs

    def apply(self, v, inbox):
        v["_neighbours"] -= inbox  # messages add up, so the inbox counts those that left
        leaves = v["inside"] & (v["_neighbours"] < self.k)
        v["inside"] &= ~leaves
        v.vote_to_halt()
        return leaves

    def scatter(self, v, change):
        return np.ones(len(v))

    def aggregate(self, v, inbox):
        return {"size": v["inside"].sum()}


if __name__ == "__main__":
    source, target = np.random.default_rng(0).integers(100_000, size=(2, 400_000))
    A = graph.from_edges(source, target)
    with Client(n_workers=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"):
        for consistency in (None, "edge"):
            result = graph.run(Core(k=5), A + A.T, consistency=consistency, n_partitions=2)
            print(
                f"consistency={consistency}: the 5-core has {result.totals['size']:,.0f} vertices, "
                f"after {result.n_supersteps} supersteps and {result.n_updates:,} updates"
            )
