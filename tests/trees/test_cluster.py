"""Boosting on worker processes: placement, losses, disks and checkpoints."""

import os

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import get_worker
from scipy import sparse
from sklearn.base import clone
from sklearn.callback import FitCallback

from daskml_cocoa import GBDTClassifier, GBDTRanker, GBDTRegressor
from daskml_cocoa.runtime import loop
from daskml_cocoa.trees.boosting import loading
from tests.clusters import eventually, kill, start_cluster, worker_pids
from tests.thresholds import checkpoint_every_round, small_blocks_for_trees, snapshot_often
from tests.trees.helpers import assert_same_forest, frame, labels, table


@pytest.fixture(autouse=True)
def _many_blocks_and_calls(monkeypatch):
    small_blocks_for_trees(monkeypatch)
    monkeypatch.setattr(loading, "_LEAST_COLUMNS", 1)
    monkeypatch.setattr(loop, "_TASK_SECONDS", 0.05)


def cases():
    """Both layouts and every storage, with more values than bins so that sketches are pruned."""
    X, y = table(20_000, decimals=6)
    tall = da.from_array(X, (3000, -1))
    wide, target = table(400, 300, decimals=6)
    df, value = frame()
    large, its_value = frame(50_000)  # enough rows for packed gradients
    queries = dd.from_pandas(df.assign(qid=df.index // 17), 5)
    options = {"n_estimators": 4, "max_depth": 4, "subsample": 0.8, "colsample_bylevel": 0.8}
    return [
        (GBDTClassifier(validation_fraction=0.1, **options), tall, labels(y, 3)),
        (GBDTClassifier(tree_method="approx", **options), tall, labels(y)),
        (
            GBDTRegressor(objective="reg:absoluteerror", **options),
            tall.map_blocks(sparse.csr_array),
            y,
        ),
        (GBDTRegressor(max_leaves=7, grow_policy="lossguide", **options), wide, target),
        (GBDTClassifier(tree_method="approx", **options), sparse.csr_array(wide), labels(target)),
        (GBDTRegressor(**options), dd.from_pandas(df, 5), value),
        (GBDTClassifier(scale_pos_weight=3.2, **options), dd.from_pandas(df, 5), labels(value)),
        (GBDTRegressor(tree_method="exact", **options), dd.from_pandas(df, 5), value),
        (GBDTRegressor(**options), dd.from_pandas(large, 5), its_value),
        (GBDTRanker(validation_fraction=0.2, **options), queries, labels(value, 4)),
        (GBDTRegressor(objective="reg:gamma", **options), tall, np.exp(np.outer(y, [0.1, 0.3]))),
    ]


@pytest.fixture(scope="module")
def on_threads():
    """Filled by the first test that uses it, before any cluster is current."""
    return []


@pytest.fixture
def expected(on_threads):
    if not on_threads:
        on_threads += [model.fit(X, y) for model, X, y in cases()]
    return on_threads


def check_every_case(expected, **options):
    for (model, X, y), twin in zip(cases(), expected, strict=True):
        assert_same_forest(model.set_params(**options).fit(X, y), twin)
        assert model.evals_result_ == twin.evals_result_


def test_the_model_is_identical_on_one_thread_and_on_two_workers(expected, request):
    check_every_case(expected, n_jobs=1)
    request.getfixturevalue("client")
    check_every_case(expected)


@pytest.mark.thorough
@pytest.mark.parametrize(("n_workers", "threads"), [(1, 3), (5, 1)])
def test_the_model_is_identical_on_other_clusters(expected, n_workers, threads):
    with start_cluster(n_workers, threads):
        check_every_case(expected)


@pytest.mark.thorough
def test_workers_with_no_room_keep_the_rows_on_disk_and_recover_from_there(expected, monkeypatch):
    monkeypatch.setattr(loop, "_TASK_SECONDS", 0)
    snapshot_often(monkeypatch)
    with start_cluster(2, preload=[f"import {loading.__name__} as m; m._is_full = bool"]) as client:

        def kill_one(number):
            if number == 2:
                held = client.run(lambda dask_worker: files_open_in(dask_worker.local_directory))
                assert min(map(len, held.values())) >= 2
                kill(min(worker_pids(client).values()))

        for case in (2, 3, 6, 8, 0):
            model, X, y = cases()[case]
            assert_same_forest(
                (model if case else model.set_callbacks(Hook(kill_one))).fit(X, y), expected[case]
            )


def files_open_in(folder):
    links = (os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))
    return [link for link in links if link.startswith(str(folder))]


class Hook(FitCallback):
    """A scikit-learn callback that calls `action(round)`."""

    def __init__(self, action):
        self.action, self.rounds = action, 0

    def setup(self, estimator, context):
        pass

    teardown = on_fit_task_begin = setup

    def on_fit_task_end(self, estimator, context):
        if context.task_name == "round":
            self.rounds += 1
            return self.action(self.rounds)
        return False


def test_external_memory_gives_the_same_model_and_leaves_no_file(expected, client, tmp_path):
    folders = [tmp_path / "one", tmp_path / "two"]
    check_every_case(expected, external_memory=folders)

    def interrupt(_):
        assert all(any(client.run(files_open_in, folder).values()) for folder in folders)
        raise KeyboardInterrupt

    model, X, y = cases()[0]
    with pytest.raises(KeyboardInterrupt):
        model.set_params(external_memory=folders).set_callbacks(Hook(interrupt)).fit(X, y)
    eventually(lambda: not any(client.run(files_open_in, tmp_path).values()))
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_folder_that_cannot_be_written_is_named(backend, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"Cannot write blocks to the folder .*file"):
        GBDTRegressor(external_memory=tmp_path / "file").fit(*table())


def test_an_error_on_one_worker_reaches_the_client(client):
    unlucky = min(client.nthreads())

    def objective(y, margin):
        if get_worker().address == unlucky:
            raise ZeroDivisionError("mine")
        return margin - y, np.ones_like(y)

    X, y = table()
    with pytest.raises(ZeroDivisionError, match="mine"):
        GBDTRegressor(objective=objective).fit(da.from_array(X, (400, -1)), y)
    assert GBDTRegressor(n_estimators=20).fit(X, y).score(X, y) > 0.5


@pytest.mark.parametrize("chosen", [[0], pytest.param([4, 9], marks=pytest.mark.thorough)], ids=str)
def test_killed_workers_change_nothing(expected, chosen, monkeypatch, tmp_path):
    monkeypatch.setattr(loop, "_TASK_SECONDS", 0)
    snapshot_often(monkeypatch)
    X, y = table()
    marker = tmp_path / "killed"

    def dies_once(y, margin):
        if margin.std() > 0.1 and marker.exists():
            marker.unlink()
            kill(os.getpid())
        return margin - y, np.ones_like(y)

    start = np.linspace(0, 0.1, len(y))
    undisturbed = GBDTRegressor(n_estimators=8, objective=dies_once).fit(X, y, base_margin=start)
    with start_cluster(2) as client:

        def kill_one(number):
            if number == 2:
                client.wait_for_workers(2)
                kill(min(worker_pids(client).values()))

        for case in chosen:
            model, features, target = cases()[case]
            model.set_callbacks(Hook(kill_one)).fit(features, target)
            assert_same_forest(model, expected[case])
            assert model.evals_result_ == expected[case].evals_result_
        client.wait_for_workers(2)
        marker.touch()
        assert_same_forest(clone(undisturbed).fit(X, y, base_margin=start), undisturbed)
        assert not marker.exists()


@pytest.mark.parametrize("case", [0, 4, 6, 9])
def test_an_interrupted_fit_resumes(expected, case, monkeypatch, tmp_path):
    monkeypatch.setattr(loop, "_TASK_SECONDS", 0)
    checkpoint_every_round(monkeypatch)

    def interrupt(number):
        if number == 3:
            raise KeyboardInterrupt

    model, X, y = cases()[case]
    model.set_params(checkpoint_dir=tmp_path)
    with pytest.raises(KeyboardInterrupt):
        clone(model).set_callbacks(Hook(interrupt)).fit(X, y)
    other, again = Hook(lambda _: False), Hook(lambda _: False)
    clone(model).set_params(learning_rate=0.2).set_callbacks(other).fit(X, y)
    model.set_callbacks(again).fit(X, y)
    assert (other.rounds, again.rounds) == (4, 2)
    assert_same_forest(model, expected[case])
    assert model.evals_result_ == expected[case].evals_result_
    assert not list(tmp_path.iterdir())


def test_a_callback_stops_the_fit_at_its_round():
    X, y = table()
    stopped = GBDTRegressor().set_callbacks(Hook(lambda number: number == 5)).fit(X, y)
    assert_same_forest(stopped, GBDTRegressor(n_estimators=5).fit(X, y))
