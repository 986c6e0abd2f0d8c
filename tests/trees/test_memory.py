"""What a fit keeps in memory stays within its stated bounds."""

import tracemalloc

import dask.array as da

from daskml_cocoa import GBDTRegressor
from daskml_cocoa.trees.boosting import rounds
from daskml_cocoa.trees.growing import histogram
from daskml_cocoa.trees.storage import partition
from tests.trees.helpers import assert_same_forest, table


def test_histograms_stay_in_their_budget_on_many_threads(monkeypatch):
    X, y = table(16_000, 140, decimals=6)
    X = da.from_array(X, (2000, -1))
    options = {"n_estimators": 1, "max_depth": 7}
    expected = GBDTRegressor(n_jobs=1, **options).fit(X, y)
    grow, peaks = rounds.grow, []

    def traced(*args):
        tracemalloc.start()
        try:
            return grow(*args)
        finally:
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()

    monkeypatch.setattr(rounds, "grow", traced)
    monkeypatch.setattr(partition, "PAGE_ROWS", 2000)
    monkeypatch.setattr(histogram, "BUDGET_BYTES", budget := 24 << 20)
    assert_same_forest(GBDTRegressor(n_jobs=8, **options).fit(X, y), expected)
    assert budget / 2 < max(peaks) < 1.1 * budget
