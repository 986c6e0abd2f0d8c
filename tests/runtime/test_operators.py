"""Clusters as operators set them up: with names, resources, other settings and other releases."""

import os
import resource
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager

import dask
import numpy as np
import pytest
from distributed import Client, get_task_stream

from daskml_cocoa import GBDTClassifier, Lasso, Ridge, TableEncoder, __version__
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Shards
from daskml_cocoa.runtime.storage.disk import DiskBlocks
from tests.clusters import eventually, kill, start_cluster, worker_pids
from tests.disturbance import MODELS, disturbed, lazy_data, signature

X, y = lazy_data()
NAMES = ["dual", "quasi_newton", "trees"]


@pytest.fixture(scope="module")
def undisturbed():
    return {name: signature(MODELS[name]().fit(X, y)) for name in NAMES}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def worker(client, port, *options, **environment):
    """A worker that is started by hand, and advertises a name. Yields its process."""
    address = f"tcp://127.0.0.1:{port}"  # as the scheduler lists it
    command = [sys.executable, "-m", "distributed.cli.dask_worker", client.scheduler.address]
    command += ["--listen-address", address, "--contact-address", f"tcp://localhost:{port}"]
    command += ["--nthreads=1", "--no-nanny", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    with subprocess.Popen([*command, *options], env=os.environ | environment) as process:
        try:
            eventually(lambda: process.poll() is not None or address in client.nthreads(), 120)
            assert process.poll() is None
            yield process
        finally:
            process.kill()
    eventually(lambda: address not in client.nthreads())


def workers_used(client, fit):
    with get_task_stream(client) as stream:
        fit()
    return {task["worker"] for task in stream.data}


def test_workers_that_advertise_a_name_and_restart_on_their_port(undisturbed):
    with start_cluster(1) as client, ExitStack() as first, ExitStack() as later:
        first.enter_context(worker(client, port := free_port()))
        served = Lasso(0.01, solver="parameter_server").fit(X, y)
        np.testing.assert_allclose(served.coef_, Lasso(0.01).fit(X, y).coef_, atol=0.01)

        def restart():
            first.close()
            later.close()
            later.enter_context(worker(client, port))

        for name in NAMES:
            assert signature(disturbed(MODELS[name](), X, y, {2: restart})) == undisturbed[name]


def test_annotations_choose_the_workers(undisturbed, log):
    with start_cluster(1) as client, worker(client, port := free_port(), "--resources=big=1"):
        (other,) = client.nthreads().keys() - {big := f"tcp://127.0.0.1:{port}"}
        for name, annotation, expected in [
            ("dual", {"resources": {"big": 1}}, {big}),
            ("trees", {"workers": [other]}, {other}),
            ("quasi_newton", {"workers": f"tcp://localhost:{port}"}, {big}),
            ("trees", {"workers": ["127.0.0.9"], "allow_other_workers": True}, {big, other}),
        ]:
            with dask.annotate(**annotation):
                model = MODELS[name]()
                assert workers_used(client, lambda model=model: model.fit(X, y)) == expected
            assert signature(model) == undisturbed[name]

        def provide():
            eventually(lambda: "satisfies dask.annotate(resources={'rare': 1})" in log.text)
            client.run(give, workers=[other])

        async def give(dask_worker):
            await dask_worker.set_resources(rare=1)

        threading.Thread(target=provide).start()
        with dask.annotate(resources={"rare": 1}):
            assert workers_used(client, lambda: Ridge().fit(X, y)) == {other}


def test_retries_do_not_hide_the_users_error(client):
    def objective(truth, margin):
        raise ZeroDivisionError("the user's own")

    with dask.annotate(retries=2), pytest.raises(ZeroDivisionError, match="the user's own"):
        GBDTClassifier(objective=objective).fit(X, y)


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ("__version__ = '9.9'", r"9\.9"),
        pytest.param("", r"0\.3\.0 or earlier", marks=pytest.mark.thorough),
        pytest.param("import absent", "missing .*absent", marks=pytest.mark.thorough),
        pytest.param("1 / 0", "broken .*ZeroDivisionError", marks=pytest.mark.thorough),
    ],
)
def test_a_worker_with_another_release_is_refused_before_any_work(client, tmp_path, source, found):
    (tmp_path / "daskml_cocoa.py").write_text(source)
    fitted = Ridge().fit(X, y)
    with worker(client, port := free_port(), PYTHONPATH=str(tmp_path), PYTHONSAFEPATH="1") as other:
        named = f"{__version__} on the client, but {found}.* on worker tcp://127.0.0.1:{port}"
        for estimator in (Ridge(), GBDTClassifier(), TableEncoder()):
            with get_task_stream(client) as stream, pytest.raises(RuntimeError, match=named):
                estimator.fit(X, y)
            assert not stream.data
        with pytest.raises(RuntimeError, match=named):
            fitted.predict(X)
        assert other.poll() is None


def test_a_scheduler_that_allows_no_failures_still_recovers(undisturbed, tmp_path):
    def dying_once(value, name):
        if not (tmp_path / name).exists():
            (tmp_path / name).touch()
            kill(os.getpid())
        return value

    with dask.config.set({"distributed.scheduler.allowed-failures": 0}), start_cluster(2):
        fragile = X.map_blocks(dying_once, "input", meta=X._meta)
        assert signature(MODELS["trees"]().fit(fragile, y)) == undisturbed["trees"]
        with Dataset(X) as data, Shards(data.row_blocks(1)) as shards:
            assert shards.map_reduce(lambda s: dying_once(len(s.block.X), "call")) == len(X)
    assert {path.name for path in tmp_path.iterdir()} == {"input", "call"}


def test_a_restart_by_another_client_is_named():
    with start_cluster(1) as client, Client(client.cluster, set_as_default=False) as other:
        with pytest.raises(RuntimeError, match="cluster was restarted"):
            disturbed(MODELS["dual"](), X, y, {2: other.restart})
        assert Ridge().fit(X, y).score(X, y) > 0.3


def test_a_worker_that_pauses_while_the_input_is_computed_is_named(log):
    def set_status(name, dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = False  # or Dask would unpause it
        dask_worker.status = type(dask_worker.status)[name]

    def slowly(chunk):
        time.sleep(0.5)
        return chunk

    def pause_until_named():
        time.sleep(0.3)
        client.run(set_status, "paused", workers=[address])
        try:
            eventually(lambda: f"{address} is paused" in log.text)
        finally:
            client.run(set_status, "running", workers=[address])

    with start_cluster(2) as client:
        with dask.annotate(workers=[address := min(client.nthreads())]):
            pinned = X.map_blocks(slowly, meta=X._meta)
        (pausing := threading.Thread(target=pause_until_named)).start()
        Ridge().fit(pinned, y)
        pausing.join()
    assert f"{address} is paused" in log.text


@pytest.mark.parametrize("n_workers", [1, pytest.param(2, marks=pytest.mark.thorough)])
def test_a_fit_recovers_although_the_clients_temporary_folder_is_full(n_workers, monkeypatch, log):
    def add(shard, values):
        shard.state = values + (0 if shard.state is None else shard.state)

    for name in ("_SNAPSHOT_SECONDS", "_SNAPSHOT_REBUILDS", "_SNAPSHOT_RATIO", "_DISK_SECONDS"):
        monkeypatch.setattr(f"daskml_cocoa.runtime.recovery.journal.{name}", 0)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with start_cluster(n_workers) as client, Dataset(X) as data, ExitStack() as stack:
        shards = stack.enter_context(Shards(data.row_blocks(2)))
        stack.callback(resource.setrlimit, resource.RLIMIT_FSIZE, limits)
        resource.setrlimit(resource.RLIMIT_FSIZE, (6 << 20, limits[1]))
        for step in range(5):
            shards.map(add, np.full(600_000, 10.0**step))
        kill(*worker_pids(client).values())
        assert shards.map(lambda shard: shard.state.mean()) == [11111, 11111]
    assert "Cannot keep a snapshot" in log.text


def test_the_limit_on_open_files_is_raised_only_when_files_are_many(client, tmp_path):
    def set_limit(soft):
        before, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        return before

    usual = max(client.run(set_limit, 256).values())
    try:
        Ridge().fit(X, y)
        assert set(client.run(set_limit, 256).values()) == {256}
        many = client.run(lambda: len([DiskBlocks([tmp_path], [0]) for _ in range(300)]))
        assert set(many.values()) == {300}
    finally:
        client.run(set_limit, usual)


@pytest.mark.thorough
def test_a_slow_peer_is_waited_for_although_its_message_fills_the_socket(log):
    def late_sum(team):
        team.allgather(None)  # which opens the sockets
        time.sleep(14 * team.rank)
        return sum(map(len, team.allgather(bytes(40 << 20))))

    shortest = {"distributed.comm.timeouts.tcp": "11s"}
    with (
        dask.config.set(shortest),
        start_cluster(2),
        Dataset(X) as data,
        Shards(data.row_blocks(2)) as shards,
    ):
        assert shards.together(late_sum) == 80 << 20
    assert "Rebuilding" not in log.text
