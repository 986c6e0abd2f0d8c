"""What a fit keeps in memory stays within its stated bounds."""

import tracemalloc

import dask.array as da
import numpy as np
import psutil
import pytest

from daskml_cocoa import GBDTClassifier, GBDTRegressor
from daskml_cocoa.trees.growing import histogram
from daskml_cocoa.trees.layouts.by_rows import RowLayout
from daskml_cocoa.trees.storage import partition
from tests.clusters import start_cluster, worker_pids
from tests.trees.helpers import assert_same_forest, table


def test_histograms_stay_in_their_budget_on_many_threads(monkeypatch):
    X, y = table(16_000, 140, decimals=6)
    X = da.from_array(X, (2000, -1))
    options = {"n_estimators": 1, "max_depth": 7}
    expected = GBDTRegressor(n_jobs=1, **options).fit(X, y)
    grow, peaks = RowLayout.grow, []

    def traced(*args):
        tracemalloc.start()
        try:
            return grow(*args)
        finally:
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()

    monkeypatch.setattr(RowLayout, "grow", traced)
    monkeypatch.setattr(partition, "PAGE_ROWS", 2000)
    monkeypatch.setattr(histogram, "BUDGET_BYTES", budget := 24 << 20)
    assert_same_forest(GBDTRegressor(n_jobs=8, **options).fit(X, y), expected)
    assert budget / 2 < max(peaks) < 1.1 * budget


def resident():
    return psutil.Process().memory_info().rss


def limit_memory(limit, dask_worker):
    dask_worker.memory_manager.memory_limit = limit


@pytest.mark.parametrize(
    ("shape", "n_chunks", "external"),
    [
        pytest.param((10_000_000, 2), 100, True, id="rows' state"),
        pytest.param((10_000_000, 2), 100, False, id="no folder", marks=pytest.mark.thorough),
        pytest.param((150_000, 128), 64, True, id="sketches", marks=pytest.mark.thorough),
    ],
)
def test_what_would_fill_the_workers_pauses_none(shape, n_chunks, external, tmp_path):
    """Each would pause 220 MB above where it begins, which the state or sketches would take."""
    X = da.random.default_rng(0).random(shape, np.float32, chunks=(shape[0] // n_chunks, -1))
    y = X[:, 0] > X[:, 1]
    model = GBDTClassifier(n_estimators=2, max_depth=2, learning_rate=1)
    model.set_params(external_memory=tmp_path if external else None)
    with start_cluster() as client:
        model.fit(X[:80_000, :2].rechunk((40_000, -1)), y[:80_000])
        client.run(limit_memory, int((max(client.run(resident).values()) + 220e6) / 0.8))
        pids = worker_pids(client)
        model.fit(X, y)
        assert worker_pids(client) == pids
        for address in pids:
            assert "paused" not in [event.get("status") for _, event in client.get_events(address)]
    assert model.score(X[:10_000], y[:10_000]) > 0.85
