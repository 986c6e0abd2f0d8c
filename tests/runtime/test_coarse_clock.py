"""On Windows the clock ticks every 16 ms, so a short step takes no time at all."""

from unittest import mock

import numpy as np
import scipy.sparse as sp

from daskml_cocoa import graph
from daskml_cocoa.graph.algorithms.ranking import PageRank


def test_steps_that_take_no_time_give_the_same_result(backend, monkeypatch, tmp_path):
    def ranks():
        return graph.run(PageRank(50, 0.85, 1e-8), edges, checkpoint_dir=tmp_path).data

    edges = sp.random_array((50, 50), density=0.1, format="csr", rng=0)
    expected = ranks()
    stopped = {"monotonic.return_value": 1.0, "perf_counter.return_value": 1.0}
    clocks = {module: mock.Mock(**stopped) for module in ("loop", "shards", "recovery.checkpoint")}
    for module, clock in clocks.items():
        monkeypatch.setattr(f"daskml_cocoa.runtime.{module}.time", clock)
    np.testing.assert_equal(ranks(), expected)
    assert all(clock.method_calls for clock in clocks.values())
