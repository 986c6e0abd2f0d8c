"""What crosses each process's sockets in a round, counted in copies of the shared vector."""

from collections import Counter

import numpy as np
import pytest
import scipy.sparse as sp
from distributed import Client, get_task_stream
from distributed.comm import tcp
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.model_selection import KFold

from daskml_cocoa import ElasticNetCV, Lasso, LinearSVC, LogisticRegression
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Shards
from daskml_cocoa.runtime.cluster.placement import place_in_runs
from daskml_cocoa.runtime.cluster.session import Session
from daskml_cocoa.runtime.collectives.topology import broadcast_parents, merges
from daskml_cocoa.solvers import CoCoA
from tests.clusters import start_cluster
from tests.disturbance import AtRound, disturbed, lazy_data
from tests.linear.sizes import resized
from tests.thresholds import snapshot_often

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
WORKERS, LENGTH = 6, 100_000


@pytest.fixture(scope="module")
def six():
    with start_cluster(n_workers=WORKERS) as client:
        yield client


@pytest.fixture
def received(monkeypatch):
    """The client and the scheduler live in this process, so its reads from sockets are theirs."""
    read, sizes = tcp.from_frames, []

    def counting(frames, *args, **kwargs):
        sizes.append(sum(memoryview(frame).nbytes for frame in frames))
        return read(frames, *args, **kwargs)

    monkeypatch.setattr(tcp, "from_frames", counting)
    return sizes


@given(st.integers(1, 70))
def test_no_member_of_the_trees_moves_more_than_three_copies(size):
    sent, got = np.zeros((2, size), int)
    holders = {range(rank, rank + 1): rank for rank in range(size)}
    edges = [(parent, rank) for rank, parent in broadcast_parents(size).items()]
    for left, right, host in merges(range(size)):
        span = range(left.start, right.stop)
        holders[span] = 0 if len(span) == size else host
        edges += [(holders.pop(left), holders[span]), (holders.pop(right), holders[span])]
    for source, target in edges:
        sent[source] += source != target
        got[target] += source != target
    assert holders == {range(size): 0}
    assert max(sent.max(), got.max()) <= 3


def test_blocks_in_runs_stay_with_most_of_their_bytes():
    held = [{worker: 9} for worker in "cbccaabababb"]
    assert place_in_runs([9] * 12, held, dict.fromkeys("abc", 1)) == list("ccccaaaabbbb")


def test_a_led_sum_costs_each_worker_two_copies(six):
    def count(team):
        return team.allgather(team._link.bytes)

    def lead(leader):
        before = leader.together(count)
        total = leader.map_reduce(lambda shard, v: shard.index * v, np.arange(float(LENGTH)))
        return total[-1], np.subtract(leader.together(count), before)

    with Dataset(np.ones((WORKERS, 1))) as data, Shards(data.row_blocks(WORKERS)) as shards:
        last, sent = shards.lead(lead)
    assert last == sum(range(WORKERS)) * (LENGTH - 1)
    assert 1.5 < sent.max() / (8 * LENGTH) < 2.05


@pytest.mark.parametrize("form", ["dual", "primal"])
def test_cocoa_maps_and_reduces_on_the_workers_and_the_client_hears_scalars(six, received, form):
    shape = (600, LENGTH) if form == "dual" else (LENGTH, 600)
    X = sp.random_array(shape, density=2e-3, format="csr", rng=0)
    model = (LogisticRegression if form == "dual" else Lasso)(tol=0, max_iter=6)
    model.set_params(solver=CoCoA(form, WORKERS), **({} if form == "dual" else {"alpha": 1e-6}))
    heard = []
    with get_task_stream() as stream:
        actions = {2: received.clear, 5: lambda: heard.append(sum(received))}
        disturbed(model, X, np.arange(shape[0]) % 2, actions)
    assert 0 < heard[0] / 3 < 0.2 * 8 * LENGTH
    names = [task["key"].rsplit("-", 1)[0] for task in stream.data]
    assert names.count("local-solve") >= 6 * WORKERS
    assert {"combine-results", "leader-step", "relay-message"} <= set(names)


BRIEF = {"tol": 0, "max_iter": 4}
PATHS_TO_COCOA = {
    "by name, dual": (LinearSVC(solver="cocoa", **BRIEF), ["cocoa"]),
    "by name, primal": (Lasso(1e-3, solver="cocoa", **BRIEF), ["cocoa"]),
    "a hinge loss": (LinearSVC(loss="hinge", **BRIEF), ["cocoa"]),
    "text": (LogisticRegression(**BRIEF), ["cocoa"]),
    "text that stalls": (LogisticRegression(C=1e4, max_iter=25), ["cocoa", "quasi_newton"]),
    "a full working set": (Lasso(1e-3, **BRIEF), ["working_set", "cocoa"]),
    "the same by name": (Lasso(1e-3, solver="working_set", **BRIEF), ["working_set", "cocoa"]),
}


@pytest.mark.parametrize("path", PATHS_TO_COCOA)
def test_each_round_of_cocoa_and_of_no_other_solver_maps_local_solves(path, client, monkeypatch):
    model, stages = PATHS_TO_COCOA[path]
    X = sp.random_array((150, 5000), density=0.02, format="csr", rng=0)
    X, y = sp.vstack([X, X]), np.random.default_rng(0).integers(2, size=300)
    names, totals, real_map = Counter(), [], Client.map

    def counting(self, function, *columns, key, **options):
        names[key[0].rsplit("-", 1)[0]] += 1
        return real_map(self, function, *columns, key=key, **options)

    monkeypatch.setattr(Client, "map", counting)
    rounds = range(1, model.max_iter + 1)
    note = AtRound(dict.fromkeys(rounds, lambda: totals.append(names["local-solve"])))
    with resized(client, block=X.nnz // 2, gathered=10, working_set=10):
        model = clone(model).set_callbacks(note).fit(X, y)
    assert (model.solver_info_["stages"], model.solver_) == (stages, stages[-1])
    assert model.n_blocks_ == 2
    by_stage = np.split(np.diff(totals, prepend=0), np.cumsum(model.solver_info_["rounds"])[:-1])
    for stage, maps in zip(stages, by_stage, strict=True):
        if stage == "cocoa":
            assert maps[0] >= 1  # the first round also has the calls that start the stage
            assert set(maps[1:]) == {1}
        else:
            assert not maps.any()


def test_a_snapshot_goes_to_peers_and_not_to_the_client(six, received, monkeypatch):
    def fill(shard):
        shard.state = np.full(LENGTH, shard.index)

    snapshot_often(monkeypatch)
    monkeypatch.setattr("daskml_cocoa.runtime.recovery.journal._DISK_SECONDS", 1e9)
    with Dataset(np.ones((WORKERS, 1))) as data, Shards(data.row_blocks(WORKERS)) as shards:
        for _ in range(3):
            shards.map(fill)
        # A result that two workers have does not count, since Dask soon drops it from either.
        holders = [own for key, own in six.who_has().items() if key.startswith(("save", "relay"))]
        held = Counter(own[0] for own in holders if len(own) == 1)
    assert min(held[worker] for worker in six.nthreads()) >= 2
    assert 0 < sum(received) < 8 * LENGTH


def test_the_masks_of_shuffled_folds_are_sent_once(six, monkeypatch):
    X, y = lazy_data(40_000)
    shipped, ship = [], Session.ship
    monkeypatch.setattr(Session, "ship", lambda *args: shipped.append(args[2]) or ship(*args))
    ElasticNetCV(alphas=4, cv=KFold(3, shuffle=True), solver=CoCoA("dual", 2), max_iter=3).fit(X, y)
    assert len(shipped) > 12
    assert sum(size >= len(y) / 8 for size in shipped) == 1
