"""Workers are really killed here, and each model must equal its undisturbed twin bit for bit."""

import gc
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
import scipy.sparse as sp
from distributed import wait

from daskml_cocoa import Lasso, LinearSVC
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Shards
from daskml_cocoa.runtime.actors.actor import Actor
from daskml_cocoa.runtime.actors.hosts import Hosts
from daskml_cocoa.runtime.cluster.session import Session
from daskml_cocoa.solvers import CoCoA
from tests.clusters import eventually, kill, start_cluster, worker_pids
from tests.disturbance import MODELS, disturbed, lazy_data, signature
from tests.thresholds import snapshot_often

X, y = lazy_data()


@pytest.fixture(scope="module")
def twins():
    return {name: signature(make().fit(X, y)) for name, make in MODELS.items()}


@pytest.fixture(scope="module")
def mortal_cluster(twins):
    with start_cluster(n_workers=2, threads=2) as client:
        yield client


@pytest.fixture
def mortal(mortal_cluster, caplog):
    mortal_cluster.cluster.scale(2)
    eventually(lambda: len(mortal_cluster.nthreads()) == 2, 60)
    caplog.set_level("INFO", "daskml_cocoa")  # last, as each new nanny silences the handler
    return mortal_cluster


def runs(dask_worker):
    return len(getattr(dask_worker.plugins.get("daskml_cocoa"), "runs", ()))


def kill_holders(client, count):
    pids = worker_pids(client)
    holders = [address for address, held in client.run(runs).items() if held]
    kill(*(pids[address] for address in holders[:count]))


def die_once(marker):
    """Kill the worker that first gets here."""
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return
    os.kill(os.getpid(), signal.SIGKILL)


def tasks(client):
    return client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))


@pytest.mark.parametrize("name", ["dual", "primal", "newton", "working_set"])
def test_a_worker_is_killed_between_rounds(mortal, twins, name, caplog, monkeypatch):
    if name != "dual":  # recover from a snapshot, and not only by repeating everything
        snapshot_often(monkeypatch, ratio=1)
    at = 2 if name == "working_set" else 9
    model = disturbed(MODELS[name](), X, y, {at - 1: lambda: kill_holders(mortal, 1)})
    assert signature(model) == twins[name]
    assert "Rebuilding from the last snapshot" in caplog.text


@pytest.mark.thorough
def test_all_workers_are_killed(mortal, twins, caplog):
    model = disturbed(MODELS["dual"](), X, y, {5: lambda: kill_holders(mortal, 2)})
    assert signature(model) == twins["dual"]
    assert "Rebuilding from the last snapshot" in caplog.text


def test_a_worker_dies_while_loading(mortal, twins, tmp_path):
    dying = X.map_blocks(lambda chunk: die_once(tmp_path / "died") or chunk, meta=X._meta)
    assert signature(MODELS["primal"]().fit(dying, y)) == twins["primal"]
    assert (tmp_path / "died").exists()


def test_a_worker_dies_in_a_reduce(mortal, tmp_path):
    def step(shard):
        shard.state = (0 if shard.state is None else shard.state) + np.ones(50_000)
        return shard.state

    def combine(left, right):
        if left[0] + right[0] == 3 * 13:  # the root of the third round's tree
            die_once(tmp_path / "died")
        return left + right

    with Dataset(X) as data, Shards(data.row_blocks(13)) as shards:
        totals = [shards.map_reduce(step, combine=combine)[0] for _ in range(4)]
    assert totals == [13, 26, 39, 52]
    assert (tmp_path / "died").exists()


@pytest.mark.thorough
def test_one_worker_retires_and_another_joins_and_gets_blocks(mortal, twins, monkeypatch):
    monkeypatch.setattr("daskml_cocoa.runtime.shards._JOIN_SECONDS", 0)
    monkeypatch.setattr("daskml_cocoa.runtime.shards._JOIN_RATIO", 0)

    def resize(size):
        mortal.cluster.scale(size)
        eventually(lambda: len(mortal.nthreads()) == size, 60)

    def both_work():
        assert all(mortal.run(runs).values())

    actions = {2: lambda: resize(1), 4: lambda: resize(2), 7: both_work}
    assert signature(disturbed(MODELS["dual"](), X, y, actions)) == twins["dual"]


def test_a_paused_worker_is_left_out(mortal, twins, caplog, monkeypatch):
    monkeypatch.setattr("daskml_cocoa.runtime.cluster.backend._PATIENCE_SECONDS", 0.5)
    chosen = list(mortal.nthreads())[:1]

    def pause_at(fraction):
        def apply(dask_worker):
            dask_worker.memory_manager.memory_pause_fraction = fraction

        mortal.run(apply, workers=chosen)
        eventually(
            lambda: len(mortal.sync(mortal.scheduler.ncores_running)) == 1 + (fraction > 0.1)
        )

    model = disturbed(MODELS["dual"](), X, y, {3: lambda: pause_at(1e-9), 6: lambda: pause_at(0.8)})
    assert signature(model) == twins["dual"]
    assert "paused or retiring" in caplog.text


@pytest.mark.thorough
def test_a_peer_that_freezes_in_a_collective_is_replaced(tmp_path):
    def count(team):
        if team.rank == 1 and not (tmp_path / "frozen").exists():
            (tmp_path / "frozen").touch()
            os.kill(os.getpid(), signal.SIGSTOP)
        return team.allreduce(sum(len(shard.block.X) for shard in team.shards))

    with (
        dask.config.set({"distributed.scheduler.worker-ttl": "5s"}),
        start_cluster(),
        Dataset(X) as data,
        Shards(data.row_blocks(4)) as shards,
    ):
        assert shards.together(count) == len(X)
    assert (tmp_path / "frozen").exists()


def test_scattered_data_that_is_lost_gives_a_clear_error(mortal):
    rows, labels = dask.compute(X, y)
    (future,) = mortal.scatter([rows], hash=False)
    fragile = da.from_delayed(dask.delayed(future), rows.shape, rows.dtype)
    with pytest.raises(RuntimeError, match="cannot be rebuilt"):
        disturbed(MODELS["dual"](), fragile, labels, {2: lambda: kill_holders(mortal, 2)})


@pytest.mark.thorough
def test_in_memory_data_outlives_the_workers_it_was_sent_to(mortal, monkeypatch):
    monkeypatch.setattr("daskml_cocoa.runtime.cluster.dispatcher._INLINE_BYTES", 1000)
    rows, labels = dask.compute(X, y)
    twin = MODELS["dual"]().fit(rows, labels)
    model = disturbed(MODELS["dual"](), rows, labels, {3: lambda: kill_holders(mortal, 1)})
    assert signature(model) == signature(twin)


@pytest.mark.filterwarnings("ignore:.*stopped after")
@pytest.mark.parametrize(
    ("fate", "before_scatter"),
    [
        ("retires", 2),  # the second worker's block
        pytest.param("dies", 1, marks=pytest.mark.thorough),
        pytest.param("dies", 2, marks=pytest.mark.thorough),
        pytest.param("retires", 1, marks=pytest.mark.thorough),
        pytest.param("dies with the data", 2, marks=pytest.mark.thorough),
    ],
)
def test_a_worker_goes_just_before_a_scatter(mortal, fate, before_scatter, monkeypatch, caplog):
    rows = sp.random_array((400, 1_200_000), density=4e-4, format="csr", rng=0)
    labels = np.arange(400) % 2
    model = LinearSVC(solver=CoCoA(n_blocks=2), max_iter=3, tol=0, random_state=0)
    twin = model.fit(rows, labels).coef_
    scatter, addresses, pids = Session.scatter, [], worker_pids(mortal)

    def disturbed_scatter(session, values, address):
        addresses.append(address)
        if len(addresses) != before_scatter:
            return scatter(session, values, address)
        futures = scatter(session, values, address) if fate == "dies with the data" else None
        if fate == "retires":
            name = mortal.scheduler_info()["workers"][address]["name"]
            mortal.sync(mortal.cluster.scale_down, [name])
        else:
            kill(pids[address])
        return futures or scatter(session, values, address)

    monkeypatch.setattr(Session, "scatter", disturbed_scatter)
    np.testing.assert_array_equal(model.fit(rows, labels).coef_, twin)
    assert "Rebuilding" in caplog.text


def test_a_server_whose_worker_dies_while_others_start_is_started_again(mortal):
    (first, pid), (second, _) = worker_pids(mortal).items()

    def build_after_the_other_dies():
        time.sleep(0.3)
        if psutil.pid_exists(pid):
            os.kill(pid, signal.SIGKILL)
            time.sleep(0.3)
        return Actor()

    hosts = Hosts()
    try:
        started = hosts.start([(first, Actor), (second, build_after_the_other_dies)])
        assert first not in mortal.nthreads()
        assert [hosts.is_lost(address) for address in started] == [False, False]
    finally:
        hosts.close()


def test_a_step_that_keeps_killing_workers_gives_a_clear_error(mortal, monkeypatch):
    monkeypatch.setattr("daskml_cocoa.runtime.shards._MAX_LOSSES_PER_CALL", 2)
    deadly = CoCoA(n_blocks=1, local_solver=lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(RuntimeError, match="keeps killing workers"):
        Lasso(solver=deadly).fit(X, y)


def test_ctrl_c_and_twenty_fits_leave_nothing_behind(mortal):
    def interrupt():
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()

    def endless():
        return LinearSVC(loss="hinge", tol=0, max_iter=10**6, solver=CoCoA(n_blocks=2))

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    gc.collect()
    eventually(lambda: tasks(mortal) == 0)
    with pytest.raises(KeyboardInterrupt):
        disturbed(endless(), X, y, {2: interrupt})
    persisted = dask.persist(X, y)
    wait(persisted)
    eventually(lambda: not any(mortal.run(runs).values()))
    before = tasks(mortal), sum(mortal.run(lambda dask_worker: len(dask_worker.data)).values())
    for _ in range(20):
        Lasso(alpha=0.1).fit(*persisted)
    eventually(lambda: tasks(mortal) == before[0] and not any(mortal.run(runs).values()))
    assert len({key for keys in mortal.has_what().values() for key in keys}) == 16 <= before[1]


def test_fits_at_once_on_one_client_all_finish(mortal, twins):
    names = ["dual", "working_set", "trees", "folds"]
    with ThreadPoolExecutor(len(names)) as pool:
        models = pool.map(lambda name: MODELS[name]().fit(X, y), names)
    assert [signature(model) for model in models] == [twins[name] for name in names]


def count_calls(shard, folder):
    """Counts in its state, and leaves a mark for each time that it really runs."""
    shard.state = (shard.state or 0) + 1
    with (folder / str(shard.index)).open("a") as marks:
        marks.write(".")
    return shard.state


@pytest.mark.parametrize(
    ("killed", "disk_seconds", "runs_of_block_0"),
    [(1, 1e9, 6), (2, 1e9, 9), (2, 0, 6)],
    ids=["from a peer", "from the start", "from the client's disk"],
)
def test_a_rebuild_takes_the_newest_snapshot_that_is_left(
    mortal, killed, disk_seconds, runs_of_block_0, tmp_path, monkeypatch
):
    snapshot_often(monkeypatch)
    monkeypatch.setattr("daskml_cocoa.runtime.recovery.journal._DISK_SECONDS", disk_seconds)
    with Dataset(X) as data, Shards(data.row_blocks(2)) as shards:
        for _ in range(4):
            shards.map(count_calls, tmp_path)
        kill_holders(mortal, killed)
        assert shards.map(count_calls, tmp_path) == [5, 5]
    assert len((tmp_path / "0").read_text()) == runs_of_block_0


@pytest.mark.parametrize("victim", [0, 1], ids=["the leader", "a follower"])
@pytest.mark.parametrize("by_tasks", [False, True], ids=["in a collective", "by tasks"])
def test_a_worker_dies_in_a_led_call(mortal, victim, by_tasks, tmp_path):
    def step(shard, vector):
        shard.state = (shard.state or 0) + 1
        if shard.state == 5 and shard.index == victim:
            die_once(tmp_path / "died")
        return shard.state * vector

    def lead(leader):
        for _ in range(3):
            total = leader.map_reduce(step, np.ones(50_000))
            leader.state = (leader.state or 0) + total[-1]
        return leader.state

    with Dataset(X) as data, Shards(data.row_blocks(2)) as shards:
        launch = shards.lead_by_tasks if by_tasks else shards.lead
        assert [launch(lead) for _ in range(3)] == [12, 42, 90]
    assert (tmp_path / "died").exists()
