"""The model does not depend on how many workers there are, even none at first."""

import numpy as np
from distributed.comm import tcp

from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Shards
from tests.clusters import start_cluster
from tests.disturbance import MODELS, lazy_data, signature


def test_eight_workers_of_two_threads_give_the_model_that_no_cluster_gives():
    X, y = lazy_data()
    names = ["dual", "primal"]
    twins = [signature(MODELS[name]().fit(X, y)) for name in names]
    with start_cluster(n_workers=8, threads=2):
        assert [signature(MODELS[name]().fit(X, y)) for name in names] == twins


def test_neither_client_nor_scheduler_gets_a_vector_for_each_worker(monkeypatch):
    """Both live in this process, so its reads from sockets are theirs."""
    vector, read, sizes = np.arange(200_000.0), tcp.from_frames, []

    def counting(frames, *args, **kwargs):
        sizes.append(sum(memoryview(frame).nbytes for frame in frames))
        return read(frames, *args, **kwargs)

    def scaled(shard, vector):
        return shard.index * vector

    with (
        start_cluster(n_workers=6),
        Dataset(np.ones((12, 1))) as data,
        Shards(data.row_blocks(12)) as shards,
    ):
        shards.map_reduce(scaled, vector)
        monkeypatch.setattr(tcp, "from_frames", counting)
        total = shards.map_reduce(scaled, vector)
    np.testing.assert_array_equal(total, sum(range(12)) * vector)
    # Into the scheduler on the way down, and into it and then the client on the way up.
    assert 3 <= sum(sizes) / vector.nbytes < 3.5


def test_an_adaptive_cluster_grows_from_nothing_for_data_in_memory(caplog):
    X, y = (part.compute() for part in lazy_data())
    twin = signature(MODELS["dual"]().fit(X, y))
    with start_cluster(n_workers=0) as client:
        caplog.set_level("WARNING")
        client.cluster.adapt(minimum=0, maximum=2, interval="200ms")
        assert signature(MODELS["dual"]().fit(X, y)) == twin
    assert "no running workers: waiting" in caplog.text
