"""Data that workers have no room for goes to their disks once, and changes no model."""

import errno
import os
import time
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse as sp
from distributed import Future

from daskml_cocoa import GBDTClassifier, Lasso, LinearSVC, Ridge
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Shards
from daskml_cocoa.runtime.recovery.digest import InputChanged
from daskml_cocoa.runtime.storage import disk
from daskml_cocoa.solvers import CoCoA, ParameterServer, Strads
from tests.clusters import eventually, kill, patched_everywhere, start_cluster, worker_pids
from tests.disturbance import MODELS, disturbed, lazy_data, signature

X, y = lazy_data()
SPILLING = {
    **MODELS,
    "strads": lambda: Lasso(alpha=0.01, solver=Strads(n_blocks=3)),
    "parameter_server": lambda: Lasso(alpha=0.01, solver=ParameterServer(n_blocks=3)),
}
NO_ROOM = """
from daskml_cocoa.runtime.cluster import chunks, plugin
chunks.has_room = plugin.has_room = lambda worker, share: False
"""


@pytest.fixture(scope="module")
def twins():
    return {name: signature(make().fit(X, y)) for name, make in SPILLING.items()}


@pytest.fixture(scope="module")
def full_cluster(twins):
    with start_cluster(threads=2, preload=[NO_ROOM]) as client:
        yield client


@pytest.fixture
def full(full_cluster, monkeypatch):
    """A cluster on which nothing has room, and blocks are built a few at a time."""
    full_cluster.cluster.scale(2)
    eventually(lambda: len(full_cluster.nthreads()) == 2, 60)
    monkeypatch.setattr("daskml_cocoa.data.lazy.evaluation.SMALL_BYTES", 0)
    monkeypatch.setattr("daskml_cocoa.runtime.cluster.account.SMALL_BYTES", 0)
    monkeypatch.setattr("daskml_cocoa.runtime.cluster.account.WAVE_SHARE", 0)
    return full_cluster


def bytes_in_files(dask_worker):
    """The size of the nameless files that a worker has open in its folder."""
    links = [link for link in Path("/proc/self/fd").iterdir() if link.exists()]
    ours = [link for link in links if os.readlink(link).startswith(dask_worker.local_directory)]
    stats = [link.stat() for link in ours]
    return sum({stat.st_ino: stat.st_size for stat in stats if not stat.st_nlink}.values())


def on_disk(client):
    return sum(client.run(bytes_in_files).values())


linux = pytest.mark.skipif(not psutil.LINUX, reason="it reads /proc")


@pytest.mark.grid
@pytest.mark.parametrize("name", SPILLING)
def test_every_solver_gives_the_same_bits_from_disk(full, twins, name):
    assert signature(SPILLING[name]().fit(X, y)) == twins[name]


@pytest.mark.parametrize("form", ["sparse", "table", "in memory"])
def test_every_form_of_input_is_read_back_whole(full, form):
    dense = sp.random_array((900, 7), density=0.5, rng=0).toarray()
    expected = dense
    if form == "table":
        table = pd.DataFrame(dense).rename(columns=str).assign(town=np.tile(list("abc"), 300))
        given = dd.from_pandas(table, npartitions=4)
        expected = np.column_stack([dense, np.arange(900) % 3])
    else:
        lazy = da.from_array(dense, (250, 4)).map_blocks(sp.csr_array)
        given = lazy if form == "sparse" else dense

    def read(shard):
        assert shard.block.on_disk
        return sp.csr_array(shard.block.X).toarray()

    with Dataset(given, raw=True) as data:
        for blocks, stack in ((data.row_blocks(7), np.vstack), (data.column_blocks(2), np.hstack)):
            with Shards(blocks) as shards:
                np.testing.assert_array_equal(stack(shards.map(read)), expected)


@linux
def test_each_byte_is_written_once_and_the_files_are_removed(full):
    wide = da.random.default_rng(0).standard_normal((4000, 500), chunks=(1000, 500))
    seen = []
    model = LinearSVC(solver=CoCoA(n_blocks=4))
    disturbed(model, wide, wide[:, 0] > 0, {3: lambda: seen.append(on_disk(full)) or True})
    assert wide.nbytes <= seen[0] < 1.02 * wide.nbytes
    eventually(lambda: on_disk(full) == 0)


@pytest.mark.thorough
@pytest.mark.parametrize("fate", ["dies", "retires"])
def test_chunks_on_the_disk_of_a_worker_that_leaves_are_computed_again(full, twins, fate):
    def leave():
        if fate == "dies":
            kill(worker_pids(full).popitem()[1])
        else:
            full.cluster.scale(1)
            eventually(lambda: len(full.nthreads()) == 1)

    assert signature(disturbed(MODELS["dual"](), X, y, {3: leave})) == twins["dual"]


def test_a_spilled_chunk_that_comes_back_different_is_named(full):
    noisy = X.map_blocks(lambda chunk: chunk + np.random.default_rng().random(), meta=X)
    with pytest.raises(InputChanged, match=r"chunk \d+ of X changed"):
        disturbed(MODELS["dual"](), noisy, y, {3: lambda: kill(*worker_pids(full).values())})


@linux
def test_a_full_disk_is_named_and_the_files_are_removed(full):
    def no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with (
        patched_everywhere(full, f"{disk.__name__}._write", no_space),
        pytest.raises(OSError, match=r"Cannot write blocks to the folder .* No space left"),
    ):
        GBDTClassifier().fit(X, y)
    eventually(lambda: on_disk(full) == 0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_data_larger_than_the_workers_pauses_none_and_what_cannot_fit_is_refused():
    big = da.random.default_rng(0).random((400_000, 500), np.float32, chunks=(10_000, 500))
    with start_cluster(n_workers=1, memory_limit="700MB") as client:
        pids = worker_pids(client)
        model = Ridge(solver=CoCoA(n_blocks=40), max_iter=3).fit(big, big[:, 0])
        assert model.coef_.argmax() == 0
        with pytest.raises(MemoryError, match=r"memory_limit of at least 2,8\d0 MB"):
            Ridge(solver=CoCoA(n_blocks=1)).fit(big, big[:, 0])
        (address,) = pids
        events = [event for _, event in client.get_events(address)]
        assert worker_pids(client) == pids
        assert "paused" not in [event.get("status") for event in events]


def test_blocks_outlive_their_workers_copy_of_a_chunks_handle(full, request):
    full.amm.stop()  # which might drop the other copy first
    request.addfinalizer(full.amm.start)

    def total(shard):
        return shard.block.X.sum()

    def drop_originals(homes, dask_scheduler):
        for key, home in homes.items():
            dask_scheduler.request_remove_replicas(home, [key], stimulus_id="test")

    # Each block is a view of its chunk, and they are too many to stay mapped.
    with (
        Dataset(lazy_data(rows=6400)[0].rechunk((200, -1))) as data,
        Shards(data.row_blocks(32)) as shards,
    ):
        expected = shards.map(total)
        handles = [
            Future(key, full) for key in full.who_has() if str(key).startswith("hold-chunk-")
        ]
        homes = {handle.key: handle.result().address for handle in handles}
        assert len(homes) == 32
        full.replicate(handles)
        full.run_on_scheduler(drop_originals, homes)
        eventually(lambda: all(at not in full.who_has()[key] for key, at in homes.items()))
        time.sleep(0.5)  # in which a worker would close the file
        assert shards.map(total) == expected
