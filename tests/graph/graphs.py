"""Graphs to test on."""

import numpy as np
from hypothesis import strategies as st

from daskml_cocoa import graph


@st.composite
def edge_lists(draw):
    """n, source, target, weight: with loops, repeats, zero weights and isolated vertices."""
    n = draw(st.integers(1, 30))
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    source, target = rng.integers(n, size=(2, draw(st.integers(0, 4 * n))))
    source[: draw(st.integers(0, len(source)))] = 0  # a hub
    return n, source, target, rng.choice([0, 0.1, 1, 2.5], len(source))


def skewed(n=400, n_edges=4000, weighted=True):
    """A directed graph with hubs at both ends of its edges, and dangling vertices."""
    rng = np.random.default_rng(0)
    source, target = (rng.permutation(n)[(n * rng.random(n_edges) ** 4).astype(int)] for _ in "st")
    weight = rng.random(n_edges) if weighted else None
    return graph.from_edges(source, target, weight, n, duplicates="min")
