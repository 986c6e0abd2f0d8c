"""Clients and workers in unusual states, large messages, and TLS."""

import asyncio
import os
import signal
import sys
import threading
import time

import dask
import numpy as np
import pytest
from distributed import Client

from daskml_cocoa import GBDTClassifier, Lasso, LinearSVC, LogisticRegression, Ridge
from daskml_cocoa.data import Dataset
from daskml_cocoa.paramserver import Table
from daskml_cocoa.runtime import Shards
from daskml_cocoa.solvers import CoCoA
from tests.clusters import eventually, start_cluster, worker_pids
from tests.disturbance import MODELS, disturbed, lazy_data, signature

X, y = lazy_data()


@pytest.fixture(autouse=True)
def _restore_the_default_scheduler():
    """A client that is closed from another thread may leave Dask's configuration naming it."""
    with dask.config.set(scheduler=dask.config.get("scheduler", None)):
        yield


def test_an_asynchronous_client_is_refused_with_a_remedy_that_works(cluster):
    async def main():
        async with Client(cluster.scheduler_address, asynchronous=True):
            with pytest.raises(RuntimeError, match=r"asynchronous.*asyncio\.to_thread"):
                Ridge().fit(X, y)
            return await asyncio.to_thread(Ridge().fit, X, y)

    assert signature(asyncio.run(main())) == signature(Ridge().fit(X, y))


@pytest.mark.parametrize("when", ["between rounds", "while loading", "in a round"])
def test_a_client_that_closes_in_mid_fit_is_named(cluster, when):
    def slowly(value):
        time.sleep(0.6)
        return value

    with Client(cluster.scheduler_address) as client:  # with an event loop of its own, which stops
        closing = threading.Timer(0.3, client.close)
        with pytest.raises(RuntimeError, match="client was closed"):  # noqa: PT012
            if when == "between rounds":
                disturbed(MODELS["dual"](), X, y, {2: client.close})
            elif when == "while loading":
                closing.start()
                Ridge().fit(X[:500].map_blocks(slowly, meta=X._meta), y[:500])
            else:
                with Dataset(X) as data, Shards(data.row_blocks(1)) as shards:
                    closing.start()
                    shards.map(slowly)
        if closing.is_alive():  # or it would restore Dask's configuration under the next test
            closing.join()


def test_a_table_whose_client_is_closed_says_so(client):
    with Table(n_keys=10) as table:
        client.close()
        with pytest.raises(RuntimeError, match="client was closed"):
            table.pull([1])


def test_a_frozen_worker_is_named_and_the_fit_goes_on_when_it_thaws(client, monkeypatch, caplog):
    monkeypatch.setattr("daskml_cocoa.runtime.cluster.health._SILENCE_SECONDS", 1.5)
    caplog.set_level("WARNING", "daskml_cocoa")
    twin = MODELS["dual"]().fit(X, y)
    address, pid = worker_pids(client).popitem()

    def thaw():
        try:
            eventually(lambda: f"{address} has been silent" in caplog.text)
        finally:
            os.kill(pid, signal.SIGCONT)

    def freeze():
        os.kill(pid, signal.SIGSTOP)
        threading.Thread(target=thaw).start()

    assert signature(disturbed(MODELS["dual"](), X, y, {1: freeze})) == signature(twin)
    assert caplog.text.count(f"{address} has been silent") == 1


@pytest.mark.filterwarnings("error:Sending large graph", "ignore:.*stopped after")
@pytest.mark.parametrize(
    "model",
    [
        Ridge(),
        LinearSVC(solver=CoCoA(n_blocks=16), max_iter=2),
        pytest.param(Lasso(solver=CoCoA(n_blocks=16), max_iter=2), marks=pytest.mark.thorough),
        pytest.param(LogisticRegression(max_iter=2), marks=pytest.mark.thorough),
        pytest.param(GBDTClassifier(n_estimators=2), marks=pytest.mark.thorough),
    ],
    ids=lambda model: type(model).__name__,
)
def test_data_in_memory_makes_no_large_graph(client, model):
    rows = np.random.default_rng(0).normal(size=(100_000, 32))
    assert model.fit(rows, rows[:, 0] > 0).n_features_in_ == 32


@pytest.mark.filterwarnings("error:Sending large graph")
@pytest.mark.parametrize("megabytes", [4, pytest.param(12, marks=pytest.mark.thorough)])
def test_large_arguments_and_states_make_no_large_graph(client, megabytes, tmp_path):
    def keep(shard, values):
        shard.state = values

    values = np.ones(megabytes * 125_000)
    with Dataset(np.ones((250_000, 8))) as data, Shards(data.row_blocks(2)) as shards:
        shards.map(keep, values)
        assert shards.together(lambda team, values: values.sum(), values) == len(values)
        with (tmp_path / "states").open("w+b") as file:
            shards.save(file, {})
            shards.load(file)
            assert shards.map_reduce(lambda shard: shard.state.sum()) == 2 * len(values)


@pytest.mark.skipif(
    sys.version_info >= (3, 15),
    reason="Python's ssl module reports one socket's errors on another, which breaks Dask's own",
)
def test_fits_over_tls():
    def link(team):
        return team.allgather(type(team._link).__name__)

    twins = {name: signature(MODELS[name]().fit(X, y)) for name in ("working_set", "trees")}
    with start_cluster(n_workers=2, security=True) as client:
        assert all(address.startswith("tls://") for address in client.nthreads())
        assert {name: signature(MODELS[name]().fit(X, y)) for name in twins} == twins
        with Dataset(X) as data, Shards(data.row_blocks(2)) as shards:
            assert shards.together(link) == ["CallLink", "CallLink"]
