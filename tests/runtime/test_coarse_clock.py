"""On Windows the clock ticks every 16 ms, so a short step takes no time at all."""

from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp

from daskml_cocoa import graph
from daskml_cocoa.graph.algorithms.ranking import PageRank


def test_steps_that_take_no_time_give_the_same_result(backend, monkeypatch, tmp_path):
    def ranks():
        return graph.run(PageRank(50, 0.85, 1e-8), edges, checkpoint_dir=tmp_path).data

    edges = sp.random_array((50, 50), density=0.1, format="csr", rng=0)
    expected = ranks()
    stopped = SimpleNamespace(monotonic=lambda: 1.0, perf_counter=lambda: 1.0)
    for module in ("loop", "shards", "cluster.backend", "recovery.checkpoint"):
        monkeypatch.setattr(f"daskml_cocoa.runtime.{module}.time", stopped)
    np.testing.assert_equal(ranks(), expected)
