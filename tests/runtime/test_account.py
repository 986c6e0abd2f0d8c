"""Fits and predictions that would fill a worker: each ends, or is refused before any worker pauses.

The workers have about 250 MB to spare, and each case would take more if it held all at once.
"""

import pickle
import re
from contextlib import contextmanager

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model

from daskml_cocoa import (
    GBDTClassifier,
    GBDTRegressor,
    Lasso,
    LogisticRegression,
    LogisticRegressionCV,
    Ridge,
    RidgeCV,
)
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Footprint, Shards
from daskml_cocoa.runtime.cluster.memory import PROCESS_BYTES
from daskml_cocoa.solvers import CoCoA
from tests.clusters import eventually, start_cluster, worker_pids

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
LIMIT = 900_000_000
FEW_TREES = {"n_estimators": 1, "max_depth": 1}


@pytest.fixture(scope="module")
def small_cluster():
    with start_cluster(threads=2, memory_limit=LIMIT) as client:
        yield client


@contextmanager
def unharmed(client):
    pids = worker_pids(client)
    before = {address: len(client.get_events(address)) for address in pids}
    yield client
    assert worker_pids(client) == pids
    for address, count in before.items():
        events = client.get_events(address)[count:]
        assert "paused" not in [event.get("status") for _, event in events]


@pytest.fixture
def small(small_cluster):
    with unharmed(small_cluster):
        yield small_cluster
    eventually(lambda: not small_cluster.who_has())


@pytest.fixture
def grown(small):
    """Workers as large as those that have compiled the kernels. Forked ones are much smaller."""

    def grow(dask_worker):
        missing = PROCESS_BYTES + 40_000_000 - psutil.Process().memory_info().rss
        dask_worker.ballast = np.ones(max(missing, 0), np.uint8)

    small.run(grow)
    yield small
    small.run(lambda dask_worker: delattr(dask_worker, "ballast"))


def uniform(n_rows, n_features, height):
    return da.random.default_rng(0).random((n_rows, n_features), chunks=(height, -1))


def one_hot(n_rows, n_features, per_row):
    width = n_features // per_row
    columns = np.random.default_rng(0).integers(width, size=(n_rows, per_row))
    columns = (columns + width * np.arange(per_row)).astype(np.int32).ravel()
    parts = np.ones(len(columns)), columns, np.arange(0, len(columns) + 1, per_row)
    return sp.csr_array(parts, (n_rows, n_features))


def limit_asked_for(error):
    return int(re.search(r"at least ([\d,]+) MB", str(error.value))[1].replace(",", "")) * 10**6


def test_large_sums_of_scattered_blocks_do_not_pile_up(small):
    def large_term(shard):
        return np.full(2_000_000, shard.block.X[0, 0])

    X = uniform(6400, 2, 100)
    with Dataset(X) as data:
        blocks = data.row_blocks(64).holding(Footprint(term=16e6))
        with Shards(blocks) as shards:
            assert_allclose(shards.map_reduce(large_term)[0], X[::100, 0].sum().compute())


@pytest.mark.thorough
def test_products_of_many_features_on_short_chunks(small):
    X = uniform(20_000, 1100, 200)
    assert_allclose(Ridge(1e-6).fit(X, X[:, 7]).coef_, np.arange(1100) == 7, atol=1e-6)


def test_a_fit_by_columns_is_audited_in_row_blocks_that_fit(small):
    """A timestamp's rounding has the rows inspected, which in one block would not fit."""
    rng, n = np.random.default_rng(0), 4000
    stamps = 1.7e12 + 1e10 * rng.random((n, 1))
    X = da.hstack([stamps, da.random.default_rng(0).random((n, 6000), chunks=(-1, 500))])
    y = (X[:, 0] * 1e-10 + X[:, 1]).compute()
    model = Lasso(0.01, solver="working_set", tol=1e-8).fit(X, y)
    peer = linear_model.Lasso(0.01, tol=1e-12).fit(X[:, :2].compute(), y)
    assert np.flatnonzero(model.coef_).tolist() == [0, 1]
    assert_allclose(model.coef_[:2], peer.coef_, rtol=1e-5)


def test_a_worker_with_no_room_for_two_calls_makes_one_at_a_time(small):
    def greedy(shard):
        return np.ones(20_000_000).sum()

    with Dataset(uniform(800, 2, 100)) as data:
        blocks = data.row_blocks(8).holding(Footprint(per_thread=160e6))
        with Shards(blocks) as shards:
            assert shards.together(lambda team: team.threads) == 1
            assert shards.map_reduce(greedy) == 8 * 20_000_000


def test_a_later_phase_moves_the_data_to_disk_and_keeps_the_state(grown):
    def remember(shard):
        shard.state = shard.block.X.sum(axis=0)
        return shard.block.on_disk

    X = np.random.default_rng(0).random((20_000, 200))
    with Dataset(X) as data, Shards(data.row_blocks(4)) as shards:
        assert not all(shards.map(remember))
        with pytest.raises(MemoryError, match="for the model"):
            Shards(data.row_blocks().holding(Footprint(per_worker=LIMIT))).map(remember)
        shards.require(Footprint(per_worker=200e6))
        assert all(shards.peek(lambda shard: shard.block.on_disk))
        assert all(shards.peek(lambda shard: (shard.state == shard.block.X.sum(axis=0)).all()))


@pytest.mark.thorough
def test_blocks_that_are_too_large_are_refused_with_a_remedy_that_works(small):
    X = uniform(3_000_000, 20, 125_000)
    with pytest.raises(MemoryError, match="a larger n_blocks"):
        Ridge(solver=CoCoA(n_blocks=2), max_iter=2).fit(X, X[:, 3])
    assert Ridge(solver=CoCoA(n_blocks=24), max_iter=2).fit(X, X[:, 3]).coef_.argmax() == 3


def test_a_leader_gets_the_room_that_it_asks_for_or_a_refusal(grown):
    def asking(leader, nbytes):
        leader.ask_for(nbytes)
        return leader.block.on_disk, np.ones(int(nbytes) // 8).sum()

    with Dataset(uniform(40_000, 200, 5000)) as data, Shards(data.row_blocks()) as shards:
        assert shards.lead(asking, 200e6) == (True, 25e6)
        with pytest.raises(MemoryError, match="for the model"):
            shards.lead(asking, 400e6)


def test_coefficients_and_their_history_are_counted(small):
    X, y = one_hot(20_000, 80_000, 8), np.arange(20_000) % 60
    with pytest.raises(MemoryError, match="memory_limit of at least"):
        LogisticRegression().fit(X, y)


@pytest.mark.thorough
def test_the_limit_that_a_refusal_asks_for_is_enough(small):
    X, y = one_hot(20_000, 80_000, 8), np.arange(20_000) % 60
    with pytest.raises(MemoryError) as error:
        (model := LogisticRegression(max_iter=6)).fit(X, y)
    with start_cluster(threads=2, memory_limit=limit_asked_for(error)) as larger, unharmed(larger):
        model.fit(X, y)
    assert model.score(X[:1000], y[:1000]) > 0.9


@pytest.mark.thorough
def test_trees_on_many_column_blocks_keep_one_set_of_rows(small):
    X = one_hot(300_000, 4000, 4)
    model = GBDTClassifier(**FEW_TREES).fit(X, X.indices[::4] % 20)
    assert (model.apply(X[:10]).shape) == (10, 20)


@pytest.mark.thorough
def test_validation_margins_of_many_classes_go_to_disk(small):
    X, held = uniform(2000, 2, 1000), uniform(300_000, 2, 150_000)
    y, labels = ((200 * each[:, 0]).astype(int) for each in (X, held))
    model = GBDTClassifier(**FEW_TREES).fit(X, y, eval_set=[(held, labels)], verbose=False)
    (loss,) = model.evals_result_["validation_0"]["mlogloss"]
    assert 3 < loss < np.log(200)


def test_a_wide_lazy_result_is_cut_into_shorter_chunks(small):
    X = one_hot(2000, 50_000, 2)
    model = GBDTRegressor(**FEW_TREES).fit(X[:200], X.indices[:400:2] < 10_000)
    parts = model.predict_contributions(da.from_array(X, (2000, -1), asarray=False))
    assert_allclose(parts.sum(axis=1).compute(), model.predict(X), atol=1e-9)


def many_classes():
    rng = np.random.default_rng(0)
    model = LogisticRegression()
    model.coef_, model.intercept_ = rng.normal(size=(300, 3)), np.zeros(300)
    model.classes_, model.n_features_in_ = np.arange(300), 3
    return model, rng.normal(size=(200_000, 3))


def test_labels_of_many_classes_need_no_margins_for_a_whole_chunk(small):
    model, X = many_classes()
    labels = model.predict(lazy := da.from_array(X, -1)).compute()
    assert_array_equal(labels[::97], (X[::97] @ model.coef_.T).argmax(axis=1))
    assert model.score(lazy, labels) == 1


def test_a_partition_whose_result_cannot_fit_is_refused(small):
    model, X = many_classes()
    table = dd.from_pandas(pd.DataFrame(X), npartitions=1)
    with pytest.raises(MemoryError, match=r"repartition X to at most 13,981 rows"):
        model.predict_proba(table).sum().compute()


@pytest.mark.thorough
def test_the_moments_of_many_folds_are_summed_a_few_at_a_time(small):
    X = uniform(2400, 1100, 1200)
    y = X[:, 0] + X[:, 1] ** 2
    assert RidgeCV([1, 1e6], cv=24).fit(X, y).alpha_ == 1


@pytest.mark.parametrize("kept", [0, 1 << 30], ids=["a pass for each fold", "all kept"])
def test_folds_score_alike_whether_or_not_their_moments_are_kept(monkeypatch, kept):
    monkeypatch.setattr("daskml_cocoa.linear.selection.choice._KEPT_BYTES", kept)
    monkeypatch.setattr("daskml_cocoa.linear.selection.by_moments._PASS_BYTES", 2000)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(70, 9))
    y = X[:, 0] + rng.normal(size=70)
    ours, theirs = (kind([1, 10, 99], cv=7).fit(X, y) for kind in (RidgeCV, linear_model.RidgeCV))
    assert ours.alpha_ == theirs.alpha_
    assert_allclose(ours.best_score_, theirs.best_score_)


def test_the_folds_coefficients_take_room_only_for_columns_in_use():
    X, y = one_hot(60, 30_000, 3), np.arange(60) % 3
    model = LogisticRegressionCV(Cs=[0.1, 1], cv=4, use_legacy_attributes=False).fit(X, y)
    dense = model.coefs_paths_
    assert dense.shape == (4, 1, 2, 3, 30_001)
    assert len(pickle.dumps(model)) < dense.nbytes / 5
