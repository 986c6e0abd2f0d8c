"""Collective steps on both kinds of link."""

import pickle

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Shards
from tests.clusters import eventually

BIG = 1 << 20  # numbers: more than a socket's buffers hold, so that both ends must take turns


def talk(team):
    sums = []
    for size in (3, BIG, 0, 5):
        array = np.arange(size) * (team.rank + 1)
        team.allreduce_into(array)
        sums.append(np.array_equal(array, np.arange(size) * sum(range(team.size + 1))))
    pieces = [np.full((rank, BIG // 16), team.rank + 1) for rank in range(team.size)]
    team.reduce_scatter(pieces)
    sums.append((pieces[team.rank] == sum(range(team.size + 1))).all())
    inbox = team.exchange({k: np.full(BIG // 8, team.rank) for k in range(len(team.owners))})
    senders = [[int(parcel[-1]) for parcel in parcels] for parcels in inbox.values()]
    return team.allgather((all(sums), senders[0]))


def terms(shard, vector):
    noise = np.random.default_rng(shard.index).lognormal(0, 9, len(vector))
    return (
        shard.index,
        (vector * noise, (vector * noise).reshape(2, -1).astype("f4")),
        [shard.index],
    )


def sums(leader):
    found = [leader.map_reduce(terms, np.arange(float(size))) for size in (2, BIG // 16)]
    return pickle.dumps((found, leader.map(lambda shard: shard.index), leader.together(talk)[0][0]))


def check(n_workers):
    with Dataset(np.ones((30, 1))) as data, Shards(data.row_blocks(2 * n_workers)) as shards:
        for _ in range(2):
            assert shards.together(talk) == [(True, list(range(n_workers)))] * n_workers
        # The client folds whole results by the fixed tree, and the leader must get the same bits.
        np.testing.assert_equal(pickle.loads(shards.lead(sums)), pickle.loads(sums(shards)))
        assert shards.bytes > 8 * BIG


def connections():
    return len(psutil.Process().net_connections())


def test_sockets_carry_collectives_and_are_closed_afterwards(client):
    check(2)
    before = sum(client.run(connections).values())
    for _ in range(5):
        check(2)
    eventually(lambda: sum(client.run(connections).values()) < before + 10)


@pytest.mark.parametrize("protocol", ["inproc", "tcp"])
@pytest.mark.parametrize("n_workers", [3, pytest.param(6, marks=pytest.mark.thorough)])
def test_any_protocol_and_any_number_of_members(protocol, n_workers):
    options = {"processes": False, "threads_per_worker": 1, "dashboard_address": None}
    options |= {"scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"}}
    options |= {"worker_dashboard_address": "127.0.0.1:0", "protocol": protocol}
    host = "127.0.0.1" if protocol == "tcp" else None
    with LocalCluster(n_workers=n_workers, host=host, **options) as cluster, Client(cluster):
        check(n_workers)
