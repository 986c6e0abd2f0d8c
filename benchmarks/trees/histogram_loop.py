"""Cycles for each cell of the histogram loop: python -m benchmarks.trees.histogram_loop"""

import time

import numba
import numpy as np

from benchmarks.pages import write_table
from daskml_cocoa.trees.growing.cells import PACKED, WIDE
from daskml_cocoa.trees.growing.sapling import Sapling
from daskml_cocoa.trees.storage.binning import Bins
from daskml_cocoa.trees.storage.pages import make_pages
from daskml_cocoa.trees.storage.partition import AHEAD, PAGE_ROWS, Selection
from daskml_cocoa.trees.storage.parts import sketch_matrix

N_PAGES, N_FEATURES = 32, 28


@numba.njit
def _four_cycles_each(count):
    """A chain of multiplications and exclusive ors, whose latencies are three cycles and one."""
    value = 3
    for i in range(count):
        value = (value * value) ^ i
    return value


def cpu_time(function, *args):
    def once():
        began = time.thread_time()
        function(*args)
        return time.thread_time() - began

    return min(once() for _ in range(6))


def selection(n_nodes, share, n_words):
    """A random `share` of a page's rows, in so many nodes."""
    node = (np.random.default_rng(0).random(PAGE_ROWS) * n_nodes / share).astype(int)
    rows = np.pad(node.argsort(kind="stable"), (0, AHEAD)).astype(np.uint32)
    bounds = np.r_[0, np.bincount(node)[:n_nodes].cumsum()].astype(np.uint64)
    return Selection(rows, np.ones((PAGE_ROWS, n_words), np.int64).squeeze(), bounds)


def main():
    X = np.random.default_rng(0).random((N_PAGES * PAGE_ROWS, N_FEATURES), np.float32)
    sketch = sketch_matrix(X[:PAGE_ROWS], None, np.nan, 2048)
    bins = Bins.of(sketch, np.zeros(N_FEATURES, np.int64), 256)
    pages, rows = list(make_pages(X, bins, 0.0, {})), []
    hertz = 4e8 / cpu_time(_four_cycles_each, 10**8)

    def fill(chosen, histograms):
        tree = Sapling.empty(0, 0, (0, 0))
        tree.level["n_built"] = len(histograms)
        for page in pages:
            page.accumulate(tree, chosen, histograms)()

    for n_nodes, share in ((1, 1.0), (4, 0.35), (16, 0.35), (64, 0.25)):
        cycles = []
        for n_words in (PACKED, WIDE):
            chosen = selection(n_nodes, share, n_words)
            seconds = cpu_time(fill, chosen, np.zeros((n_nodes, len(bins.upper), n_words), int))
            cycles.append(seconds * hertz / (int(chosen.bounds[-1]) * N_PAGES * N_FEATURES))
        rows.append((n_nodes, share, *cycles))
    write_table(
        "histogram-loop",
        ("nodes", "share of rows read", "cycles per packed cell", "per wide cell"),
        rows,
    )


if __name__ == "__main__":
    main()
