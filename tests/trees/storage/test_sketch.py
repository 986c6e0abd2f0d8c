from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from daskml_cocoa.data.quantiles.sketch import BELOW, THROUGH, VALUE, Sketch
from daskml_cocoa.data.quantiles.sorting import sort_columns
from daskml_cocoa.trees.storage.binning import Bins, threshold_between

seeds = st.integers(0, 2**32)


def sketch_of(X, weight, size):
    return Sketch.of(sort_columns(X, np.nan), weight, X.shape[0], size)


def awkward(seed, n_rows=600):
    """Continuous, tied, mostly zero and ascending columns, with gaps and very uneven weights."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    X[:, 1] = X[:, 1].round(1)
    X[rng.random(n_rows) < 0.8, 2] = 0
    X[:, 3].sort()
    X[rng.random(X.shape) < 0.05] = np.nan
    return X, rng.lognormal(0, 2, n_rows) * (rng.random(n_rows) < 0.9)


def check(sketch, X, weight, error):
    for j, column in enumerate(X.T):
        entries = sketch.entries[sketch.starts[j] : sketch.starts[j + 1]]
        values, total = entries[:, VALUE], weight[~np.isnan(column)].sum()
        below, through = (column < values[:, None]) @ weight, (column <= values[:, None]) @ weight
        slack = 1e-9 * total
        assert (np.diff(values) > 0).all()
        assert (below <= entries[:, BELOW] + slack).all()
        assert (through >= entries[:, THROUGH] - slack).all()
        assert (entries[1:, BELOW] - entries[:-1, THROUGH] <= error * total + slack).all()
        assert values[[0, -1]].tolist() == [f(column[weight > 0]) for f in (np.nanmin, np.nanmax)]


@given(seeds, st.integers(2, 60), st.booleans())
def test_pruning_adds_one_over_size_to_the_rank_error(seed, size, as_sparse):
    X, weight = awkward(seed)
    given = sparse.csr_array(X) if as_sparse else X
    for sketch in sketch_of(given, weight, size), sketch_of(given, weight, len(X)).prune(size):
        assert np.diff(sketch.starts).max() <= size + 4
        check(sketch, X, weight, 1 / size)


@given(seeds, st.integers(4, 60), st.integers(2, 7))
def test_merging_adds_nothing_to_the_rank_error(seed, size, n_parts):
    X, weight = awkward(seed)
    parts = [sketch_of(X[i], weight[i], size) for i in np.array_split(range(len(X)), n_parts)]
    merged = reduce(Sketch.merge, parts)
    check(merged, X, weight, 1 / size)
    check(merged.prune(size), X, weight, 2 / size)


def test_bins_hold_equal_weight_to_within_the_rank_error():
    rng = np.random.default_rng(0)
    X, weight = rng.lognormal(size=(20_000, 1)), rng.exponential(size=20_000)
    halves = [sketch_of(X[i::2], weight[i::2], 256) for i in range(2)]
    edges = Bins.of(Sketch.merge(*halves).prune(256), np.zeros(1, int), 32).upper
    ranks = (X[:, 0] < edges[:, None]) @ weight / weight.sum()
    np.testing.assert_allclose(ranks, np.arange(1, 33) / 32, atol=2 / 256)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_heavy_value_takes_only_one_bin(sign):
    X = np.zeros((50_000, 1))
    X[:500, 0] = sign * np.arange(1, 501)
    assert len(Bins.of(sketch_of(X, None, 256), np.zeros(1, int), 32).upper) == 32


@given(seeds, st.sampled_from([2, 3, 17, 256, 400]))
def test_codes_are_what_searchsorted_gives(seed, max_bin):
    X, weight = awkward(seed)
    bins = Bins.of(sketch_of(X, weight, 8 * max_bin), np.zeros(4, int), max_bin)
    codes = bins.encode_dense(X).T.copy().view(np.uint8).astype(int)
    for j, column in enumerate(X.T):
        upper = bins.upper[bins.offsets[j] : bins.offsets[j + 1]]
        expected = np.minimum(upper.searchsorted(column, "right"), len(upper) - 1)
        assert len(upper) <= max_bin
        high = codes[:, bins.place[j] + 1] if len(upper) > 256 else 0
        np.testing.assert_array_equal(codes[:, bins.place[j]] + 256 * high, expected)
        np.testing.assert_array_equal(bins.cells([j] * len(X), column), bins.offsets[j] + expected)


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, unique=True))
def test_a_threshold_separates_its_neighbours(values):
    low, high = sorted(values[:2])
    assert low < threshold_between(low, high) <= high
    assert threshold_between(low, np.nextafter(low, high)) == np.nextafter(low, high)
