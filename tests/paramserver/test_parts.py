import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daskml_cocoa.paramserver import KKTFilter, Push, ThresholdFilter
from daskml_cocoa.paramserver.ring import Ring
from daskml_cocoa.paramserver.store import Store, sum_by_key
from daskml_cocoa.paramserver.wire import KeyCache, KeyList, Packed, UnknownKeys

updates = st.lists(st.dictionaries(st.integers(0, 30), st.integers(-2, 2)), min_size=1, max_size=6)


def as_arrays(update):
    keys = np.array(sorted(update), np.int64)
    return keys, np.array([update[key] for key in keys], float).reshape(-1, 1)


@given(updates)
def test_store_reads_like_a_dense_array(updates):
    store, dense = Store(1), np.zeros((31, 1))
    for keys, rows in map(as_arrays, updates):
        np.testing.assert_array_equal(store.read(keys), dense[keys])
        store.write(keys, rows)
        dense[keys] = rows
    np.testing.assert_array_equal(store.read(np.arange(31)), dense)
    np.testing.assert_array_equal(store.nonzero(1)[0], np.flatnonzero(dense))


@given(updates)
def test_sum_by_key_matches_a_dense_sum(updates):
    parts, dense = list(map(as_arrays, updates)), np.zeros((31, 1))
    for keys, rows in parts:
        dense[keys] += rows
    keys, total = sum_by_key(parts)
    assert keys.tolist() == sorted(set().union(*updates))
    np.testing.assert_array_equal(total, dense[keys])


@given(st.lists(st.tuples(*[st.sampled_from([0.0, 0.0, 1.5, np.nan])] * 2)), st.booleans())
def test_zero_removal_loses_nothing(rows, drop_zeros):
    rows = np.array(rows).reshape(-1, 2)
    positions, nonzero = Packed.of(rows, drop_zeros).nonzero(len(rows))
    restored = np.zeros_like(rows)
    restored[positions] = nonzero
    np.testing.assert_array_equal(restored, rows)


def test_key_cache_forgets_the_list_used_longest_ago():
    first, second, third = (KeyList.of(np.arange(100) + shift, True) for shift in range(3))
    cache = KeyCache(capacity=250)
    for message in first, second, first.abridged(), third:
        cache.resolve(message)
    np.testing.assert_array_equal(cache.resolve(first.abridged()), first.keys)
    with pytest.raises(UnknownKeys):
        cache.resolve(second.abridged())


@pytest.mark.parametrize("n_servers", [2, 7])
def test_a_new_server_takes_about_its_share_and_nothing_else_moves(n_servers):
    before, after = (
        np.array([ring.holders(index, 1)[0] for index in range(2000)])
        for ring in (Ring(range(n_servers)), Ring(range(n_servers + 1)))
    )
    assert set(after[before != after]) == {n_servers}
    assert np.mean(before != after) == pytest.approx(1 / (n_servers + 1), rel=0.3)


def test_a_lost_primary_is_succeeded_by_its_first_replica():
    ring, without = Ring(range(5)), Ring([0, 1, 3, 4])
    for index in range(200):
        survivors = tuple(server for server in ring.holders(index, 3) if server != 2)
        assert without.holders(index, 2) == survivors[:2]
    assert sorted(Ring([3, 8]).holders(0, 5)) == [3, 8]


def test_kkt_filter_silences_only_keys_that_satisfy_the_condition():
    gradients = np.random.default_rng(0).normal(scale=0.3, size=(3, 500))
    keys, weights = np.arange(500), np.where(np.arange(500) < 20, 1.0, 0.0)
    kkt = KKTFilter(1.0, always=[40, 30, 9999])
    sent = np.array([kkt(Push(keys, g, weights, k, 3, 0)) for k, g in enumerate(gradients)])
    silent = ~sent.any(axis=0)
    assert silent.sum() > 100
    assert (np.abs(gradients.sum(axis=0))[silent] <= 1).all()
    exempt = [*range(20), 30, 40]
    np.testing.assert_array_equal(sent[:, exempt], gradients[:, exempt])


def test_threshold_filter_never_owes_as_much_as_its_threshold():
    rng, threshold = np.random.default_rng(0), ThresholdFilter(2.0)
    owed, n_sent = np.zeros((50, 2)), 0
    for step in range(100):
        keys, values = np.sort(rng.choice(50, 20, replace=False)), rng.normal(size=(20, 2)) / 2
        sent = threshold(Push(keys, values, np.zeros(20), 0, 1, step))
        owed[keys] += values - sent
        n_sent += sent.any(axis=1).sum()
        assert np.abs(owed).max() < 2
    assert 0 < n_sent < 400


def test_an_empty_push_has_no_say_in_the_width():
    keys, total = sum_by_key([as_arrays({}), (np.array([7]), np.ones((1, 2)))])
    assert (keys.tolist(), total.tolist()) == ([7], [[1, 1]])
