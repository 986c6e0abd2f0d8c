"""The graphs that vertex programs are measured on, cached like the other workloads.

Credit: WordNet 3.0 by Princeton University (WordNet licence).
"""

import tempfile

import numpy as np
import scipy.sparse as sp

from benchmarks.workloads import CACHE, _debian
from daskml_cocoa.graph import from_edges


def load(name):
    """Return the adjacency matrix of "wordnet" or "power_law"."""
    path = CACHE / f"{name}.graph.npz"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial.npz")
        sp.save_npz(partial, BUILDERS[name](), compressed=False)
        partial.rename(path)
    return sp.load_npz(path)


def wordnet():
    """A vertex for each synset, and an edge for each pointer. Repeated pointers add up."""
    number, pointers = {}, []
    with tempfile.TemporaryDirectory() as tmp:
        folder = _debian("wordnet-base", tmp) / "usr/share/wordnet"
        for part, letter in (("noun", "n"), ("verb", "v"), ("adj", "a"), ("adv", "r")):
            for line in (folder / f"data.{part}").read_text().splitlines():
                if line.startswith(" "):
                    continue
                fields = line.split()
                source = number.setdefault((fields[0], letter), len(number))
                count_at = 4 + 2 * int(fields[3], 16)
                for at in range(count_at + 1, count_at + 1 + 4 * int(fields[count_at]), 4):
                    pointers.append((source, (fields[at + 1], fields[at + 2].replace("s", "a"))))
    sources, targets = zip(*pointers, strict=True)
    return from_edges(sources, [number[target] for target in targets], n_vertices=len(number))


def power_law(n_vertices=2_000_000, n_edges=20_000_000, exponent=2.2):
    """Chung and Lu's model: in- and out-degrees follow independent power laws, in random order.

    Repeated draws of an edge add up to its weight, and draws go on until `n_edges` are distinct.
    """
    rng = np.random.default_rng(0)
    share = (np.arange(n_vertices) + 10.0) ** (-1 / (exponent - 1))
    shares = [rng.permutation(share / share.sum()) for _ in range(2)]
    A = sp.csr_array((n_vertices, n_vertices))
    while missing := n_edges - A.nnz:
        source, target = (
            np.repeat(np.arange(n_vertices), rng.multinomial(missing, p)) for p in shares
        )
        A += from_edges(source, rng.permutation(target), n_vertices=n_vertices)
    return A


BUILDERS = {"wordnet": wordnet, "power_law": power_law}
