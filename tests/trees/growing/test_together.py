"""Several outputs' trees share their passes and messages, and come out as they would alone."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

from daskml_cocoa import GBDTClassifier, GBDTRegressor
from daskml_cocoa.trees.layouts.by_rows import RowLayout
from tests.clusters import patched_everywhere
from tests.thresholds import small_blocks_for_trees
from tests.trees.helpers import assert_same_forest, table

SPARE_BYTES = "daskml_cocoa.trees.growing.histogram.SPARE_BYTES"
N_ROWS = 3000
X, signal = table(N_ROWS, 6)
CLASSES = np.digitize(signal, np.quantile(signal, [0.002, 0.3, 0.5, 0.8]))
TARGETS = np.column_stack([signal, signal**2, np.ones(N_ROWS)])


def alone(model, X, y):
    with patched_everywhere(None, SPARE_BYTES, 0):
        return clone(model).fit(X, y)


@pytest.mark.parametrize("spare_trees", [1, 10])
@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (GBDTClassifier(subsample=0.7, colsample_bynode=0.5), X, CLASSES),
        (GBDTClassifier(grow_policy="lossguide", max_leaves=9), sparse.csr_array(X), CLASSES),
        (GBDTRegressor(min_child_samples=20), X, TARGETS),
        (GBDTRegressor(objective="reg:quantileerror", quantile_alpha=[0.1, 0.5, 0.9]), X, signal),
    ],
    ids=["sampled", "sparse", "targets", "quantiles"],
)
def test_any_group_size_gives_the_same_forest(model, X, y, spare_trees, monkeypatch):
    small_blocks_for_trees(monkeypatch)  # one thread would have nothing to share
    expected = alone(model.set_params(n_estimators=3, n_jobs=2), X, y)
    monkeypatch.setattr(SPARE_BYTES, 30 * N_ROWS * spare_trees)
    assert_same_forest(model.fit(X, y), expected)


def test_a_level_takes_one_pass_for_all_classes(monkeypatch):
    search, passes = RowLayout._search_batch, []
    monkeypatch.setattr(RowLayout, "_search_batch", lambda *args: passes.append(search(*args)))
    small_blocks_for_trees(monkeypatch)
    GBDTClassifier(n_estimators=2, max_depth=3, n_jobs=2).fit(X, CLASSES)
    assert len(passes) == 2 * 3


def test_workers_exchange_packed_and_wide_trees_in_small_batches(client):
    """The first target's outliers keep its trees from being packed."""
    y = np.column_stack([signal, signal**2, -signal, np.sin(signal)])
    y[:2, 0] = 1e12, -1e12
    model, lazy = GBDTRegressor(n_estimators=3, max_depth=3), da.from_array(X, (800, -1))
    growing = "daskml_cocoa.trees.growing"
    with (
        patched_everywhere(client, f"{growing}.packing.LEAST_ROWS", 0),
        patched_everywhere(client, "daskml_cocoa.trees.boosting.loading._LEAST_BYTES", 1),
    ):
        with patched_everywhere(client, SPARE_BYTES, 0):
            expected = clone(model).fit(lazy, y)
        with patched_everywhere(client, f"{growing}.histogram.BUDGET_BYTES", 110_000):
            assert_same_forest(model.fit(lazy, y), expected)
