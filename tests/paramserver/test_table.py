import os
import threading
import time

import dask
import numpy as np
import pytest

from daskml_cocoa.paramserver import KKTFilter, Table, TableLost, ThresholdFilter
from tests.clusters import eventually, kill, start_cluster, worker_pids

KEYS = np.arange(0, 1000, 5)


def add_ones(worker, n_steps):
    for _ in range(n_steps):
        worker.push(KEYS, np.ones(len(KEYS)))


@pytest.mark.parametrize("staleness", [0, 3, None])
def test_pushes_add_up_as_in_numpy(backend, staleness):
    rng = np.random.default_rng(0)
    # Workers of unequal length, one of them with nothing to push.
    scripts = [
        [(np.unique(rng.integers(0, 500, n)), rng.integers(-3, 4, 2)) for n in sizes]
        for sizes in ([300, 0, 5, 300, 80], [300, 1], [])
    ]
    expected = np.zeros((500, 2))
    for keys, row in (push for script in scripts for push in script):
        expected[keys] += row

    def play(worker, script):
        for keys, row in script:
            worker.push(keys, np.tile(row, (len(keys), 1)))
        return worker.rank, worker.step

    with Table(500, width=2, staleness=staleness, n_servers=3, n_ranges=7) as table:
        assert table.run(play, scripts) == [(0, 5), (1, 2), (2, 0)]
        table.run(play, [dask.delayed(list)(script) for script in scripts])
        np.testing.assert_array_equal(table.pull(np.arange(500)), 2 * expected)
        keys, values = table.items()
    np.testing.assert_array_equal(keys, np.flatnonzero(expected.any(axis=1)))
    np.testing.assert_array_equal(values, 2 * expected[keys])


@pytest.mark.parametrize("staleness", [0, 1, 4])
def test_the_lead_over_the_slowest_reaches_the_bound_and_never_passes_it(backend, staleness):
    def race(worker, pause):
        """Key k counts the steps of worker k, so a pull shows how far behind each one is."""
        leads = []
        for step in range(12):
            time.sleep(pause * (step % 4 == 1))
            leads.append(step - worker.pull([0, 1, 2]).min())
            worker.push([worker.rank], [1.0])
        return max(leads)

    with Table(3, staleness=staleness, n_servers=2) as table:
        assert max(table.run(race, [0, 0, 0.15])) == staleness


def test_with_eventual_consistency_nobody_waits_for_a_slow_worker(backend):
    def run_ahead(worker, is_fast):
        if is_fast:
            return add_ones(worker, 40)
        while worker.pull([0]) < 40:  # under any bound, this would wait for ever
            time.sleep(0.01)
        return add_ones(worker, 1)

    with Table(1000, staleness=None, n_ranges=2) as table:
        table.run(run_ahead, [True, False])
        assert table.pull([0]) == 41


def test_each_range_has_its_own_clock():
    def push_to_one(worker, _):
        seen = []
        for key in 0, 0, 9, 0:
            worker.push([key], [1.0], ranges=[key // 5], then=seen.extend)
        worker.flush()
        return seen

    with Table(10, n_ranges=2, n_servers=2) as table:
        assert table.run(push_to_one, range(2)) == [[2, 4, 2, 6]] * 2


def test_the_update_function_sees_each_steps_sum_and_keeps_state(backend):
    def adagrad(keys, values, gradient):
        squares = values[:, 1] + gradient**2
        return np.column_stack([values[:, 0] - gradient / np.sqrt(squares), squares])

    def descend(worker, target):
        for _ in range(5):
            worker.push(np.arange(6), worker.pull(np.arange(6)) - target)

    targets = np.random.default_rng(0).normal(size=(3, 6))
    expected = np.column_stack([np.full(6, 0.5), np.zeros(6)])
    for _ in range(5):
        expected = adagrad(None, expected, sum(expected[:, 0] - target for target in targets))
    with Table(6, update=adagrad, server_state=1, n_ranges=2) as table:
        table.assign(np.arange(6), np.full(6, 0.5))
        table.run(descend, targets)
        np.testing.assert_array_equal(table.pull(np.arange(6)), expected[:, 0])


def test_key_caching_and_zero_removal_each_save_bytes_and_change_nothing():
    keys = np.arange(5000) * 2**40
    values = np.where(np.arange(5000) % 50, 0.0, 1.0)

    def repeat(worker, _):
        for _ in range(20):
            worker.push(keys, values)
        return worker.pull(keys)

    def cost(**options):
        with Table(2**62, **options) as table:
            np.testing.assert_array_equal(table.run(repeat, [0])[0], 20 * values)
            return table.bytes

    neither = cost(cache_keys=False, drop_zeros=False, n_ranges=1)
    assert neither > 21 * 5000 * 16
    assert cost(cache_keys=False, n_ranges=1) < 0.6 * neither
    assert cost(drop_zeros=False, n_ranges=1) < 0.6 * neither
    assert cost(n_ranges=1) < 0.1 * neither


def test_filters_run_in_turn_and_each_worker_has_its_own(backend):
    def only_even_keys(push):
        return push.values * (push.keys % 2 == 0)

    def trickle(worker, _):
        for _ in range(7):
            worker.push([0, 1], [0.25, 5.0])
        return worker.keys_offered, worker.keys_sent

    with Table(2, filters=[only_even_keys, ThresholdFilter(1.0)]) as table:
        assert table.run(trickle, range(3)) == [(14, 1)] * 3
        assert table.pull([0, 1]).tolist() == [3, 0]


def test_kkt_filter_knows_the_weights_that_the_worker_pulled():
    def push_small(worker, _):
        worker.pull([0, 1])
        worker.push([0, 1], [0.25, 0.25])

    with Table(2, filters=[KKTFilter(1.0)]) as table:
        table.assign([1], [4.0])
        table.run(push_small, range(2))
        assert table.pull([0, 1]).tolist() == [0, 4.5]


@pytest.mark.parametrize("replicas", [0, 1])
def test_servers_come_and_go_during_a_run(backend, replicas):
    with Table(1000, staleness=2, replicas=replicas, n_servers=2, n_ranges=12) as table:
        runner = threading.Thread(target=table.run, args=(add_ones, [25, 25]))
        runner.start()
        eventually(lambda: table.pull([0]) > 0)
        before = table.holders
        new = table.add_server()
        moved = [now[0] for old, now in zip(before, table.holders, strict=True) if old[0] != now[0]]
        assert set(moved) == {new}
        table.remove_server(0)
        runner.join()
        assert list(table.servers) == [1, new]
        np.testing.assert_array_equal(table.pull(KEYS), 50)


def test_killing_servers_loses_no_push_and_applies_none_twice():
    with (
        start_cluster(3) as client,
        Table(1000, staleness=2, n_ranges=6) as table,
        Table(1000, replicas=0) as fragile,
    ):
        for nanny in client.cluster.workers.values():
            nanny.close_gracefully()  # which only means: do not restart the worker
        pids = list(worker_pids(client).values())
        runner = threading.Thread(target=table.run, args=(add_ones, [60] * 3))
        runner.start()
        for pid, n_pushes, n_left in (pids[0], 20, 2), (pids[1], 90, 1):
            eventually(lambda n=n_pushes: table.pull([0]) > n)
            acknowledged = table.pull(KEYS)
            assert runner.is_alive()
            kill(pid)
            eventually(lambda n=n_left: len(table.servers) == n)
            assert (table.pull(KEYS) >= acknowledged).all()
        runner.join()
        np.testing.assert_array_equal(table.pull(KEYS), 180)

        with pytest.raises(TableLost, match="more replicas"):
            fragile.pull(KEYS)


def tally(worker, marker):
    """It carries what it has pulled from step to step, and dies unless the marker exists."""
    seen = []
    for step in range(5):
        seen.append(worker.pull([0]).item())
        if worker.rank == 1 and step == 3 and not marker.exists():
            marker.touch()
            kill(os.getpid())
        worker.push([0, 999], [1.0, sum(seen)])
    return seen


def test_a_function_that_is_started_again_gives_what_it_would_have(tmp_path):
    with start_cluster(3) as client, Table(1000, n_ranges=4, replicas=2) as table:
        for nanny in client.cluster.workers.values():
            nanny.close_gracefully()  # which only means: do not restart the worker
        table.assign([0], [10.0])
        seen = [10, 12, 14, 16, 18]
        assert table.run(tally, [tmp_path / "first"] * 2) == [seen] * 2
        assert table.pull([0, 999]).tolist() == [20, 2 * np.cumsum(seen).sum()]
        assert len(client.nthreads()) == 2

        # With the promise, it catches up from the values that the others have reached.
        survivor, restarted = table.run(tally, [tmp_path / "second"] * 2, stateless=True)
        assert survivor == [20, 22, 24, 26, 28]
        assert restarted == [26, 26, 26, 26, 28]
        assert table.pull([0]) == 30


def test_a_worker_that_joins_gets_a_server_at_the_next_run():
    with start_cluster(1, processes=False, protocol="tcp") as client, Table(1000) as table:
        table.run(add_ones, [1])
        client.cluster.scale(2)
        client.wait_for_workers(2)
        table.run(add_ones, [1])
        assert set(table.servers.values()) == set(client.nthreads())
        table.remove_server(0)
        np.testing.assert_array_equal(table.pull(KEYS), 2)


def test_an_error_in_a_worker_or_an_update_ends_the_run_and_not_the_table(backend):
    def positive_only(keys, values, pushed):
        if (pushed < 0).any():
            raise ArithmeticError("negative")
        return values + pushed

    def push_inverse(worker, number):
        worker.push([3], [1 / number])

    with Table(10, update=positive_only) as table:
        with pytest.raises(ZeroDivisionError):
            table.run(push_inverse, [1, 0])
        with pytest.raises(ArithmeticError, match="negative"):
            table.run(push_inverse, [-1, -1])
        table.run(push_inverse, [1, 2])
        assert table.pull([3]) == 1.5
    with pytest.raises(ValueError, match="closed"):
        table.pull([3])
    if backend:
        eventually(
            lambda: not any(backend.run(lambda dask_worker: len(dask_worker.state.actors)).values())
        )


def test_workers_that_disagree_on_ranges_time_out():
    def own_range(worker, _):
        worker.push([], [], ranges=[worker.rank])

    with Table(2, timeout=0.1) as table, pytest.raises(TimeoutError, match="same ranges"):
        table.run(own_range, range(2))


@pytest.mark.parametrize(
    ("options", "push", "message"),
    [
        ({}, ([2, 1], [1, 1]), "increasing"),
        ({}, ([1, 1], [1, 1]), "increasing"),
        ({}, ([0.5], [1]), "integers"),
        ({}, ([-1], [1]), "must be in 0..9"),
        ({}, ([10], [1]), "larger n_keys"),
        ({}, ([1], [1, 2]), "one row per key"),
        ({"width": 2}, ([1], [1]), r"\(1, 2\)"),
        ({"n_ranges": 2}, ([7], [1]), "range 1"),
        ({"filters": [lambda push: []]}, ([0], [1]), "A filter must return"),
        ({"update": lambda *_: None}, ([0], [1]), "update must return"),
        ({"staleness": -1}, (), "staleness"),
        ({"n_servers": 0}, (), "n_servers"),
        ({"server_state": 1}, (), "server_state needs"),
        ({"filters": KKTFilter(1)}, (), "list of callables"),
    ],
)
def test_mistakes_are_named(options, push, message):
    with pytest.raises(ValueError, match=message), Table(10, **options) as table:
        table.run(lambda worker, _: worker.push(*push, ranges=[0]), [0])
