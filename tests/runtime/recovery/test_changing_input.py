"""Lazy input that gives other rows when Dask computes it again must never reach a model."""

import os
import signal
from collections import Counter

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from daskml_cocoa import GBDTClassifier, Ridge, indexable
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Shards
from daskml_cocoa.runtime.recovery.digest import InputChanged
from tests.clusters import eventually, kill, start_cluster, worker_pids
from tests.disturbance import MODELS, disturbed, lazy_data, signature

X, y = lazy_data()
NAMED = r"does not repeat: chunk \d+ of [Xy] changed"


@pytest.fixture(scope="module")
def shared_client():
    with start_cluster(n_workers=2) as client:
        yield client


@pytest.fixture
def client(shared_client, caplog):
    caplog.set_level("INFO", "daskml_cocoa")
    eventually(lambda: len(shared_client.nthreads()) == 2, 60)
    return shared_client


def kill_one(client):
    """The worker with the most results that no other has."""
    alone = Counter(holders[0] for holders in client.who_has().values() if len(holders) == 1)
    ((address, _),) = alone.most_common(1)
    kill(worker_pids(client)[address])
    eventually(lambda: address not in client.nthreads())


def shuffled(chunk):
    return np.random.default_rng().permutation(chunk)


def sampled(chunk):
    return chunk[np.random.default_rng().random(len(chunk)) < 0.9]


def both(step):
    """X and y, after a step that keeps each row whole."""
    rows = da.concatenate([X, y[:, None]], axis=1).rechunk({1: -1})
    rows = rows.map_blocks(step, chunks=((np.nan,) * 8, (25,)), meta=X._meta)
    return rows[:, :-1], rows[:, -1]


def noisy(array):
    return array.map_blocks(shuffled, meta=array._meta)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        pytest.param("dual", both(shuffled), id="order"),
        pytest.param("trees", both(sampled), id="count"),
        pytest.param("primal", (noisy(X), y), id="only X, by columns"),
        pytest.param("dual", (X, noisy(y)), id="only y", marks=pytest.mark.thorough),
    ],
)
def test_a_chunk_that_changes_after_a_loss_is_named(client, name, data):
    with pytest.raises(InputChanged, match=NAMED):
        disturbed(MODELS[name](), *data, {1: lambda: kill_one(client)})


def test_every_reader_notices_a_loss_before_the_first_block(client):
    rows, labels = both(shuffled)
    with Dataset(rows, labels) as data:
        kill_one(client)
        with pytest.raises(InputChanged, match=NAMED):
            data.targets()
        eventually(lambda: len(client.nthreads()) == 2, 60)  # the newcomer is sent chunks and cuts
        for blocks in (data.row_blocks(8), data.row_blocks(3), data.column_blocks(2)):
            with Shards(blocks) as shards, pytest.raises(InputChanged, match=NAMED):
                shards.map(lambda shard: None)


def test_a_loss_while_loading_does_not_pair_x_with_another_draws_y(client, tmp_path, caplog):
    first, second = worker_pids(client)

    def draw():
        return np.random.default_rng().normal(size=(500, 3))

    def target(rows, _):
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return rows[:, 0]

    def on(worker, function, *args):
        with dask.annotate(workers=[worker], allow_other_workers=True):
            return dask.delayed(function)(*args)

    # X ends on the second worker, and the draw that it came from dies with the first.
    rows = on(first, draw)
    features = on(second, np.copy, on(first, np.copy, rows))
    labels = on(first, target, rows, on(second, len, features))
    model = Ridge(alpha=1e-6).fit(
        da.from_delayed(features, (500, 3), float), da.from_delayed(labels, (500,), float)
    )
    np.testing.assert_allclose(model.coef_, [1, 0, 0], atol=1e-4)
    assert "starting again" in caplog.text


def test_a_table_that_repeats_is_not_refused(client, tmp_path, caplog):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=2000), "count": pd.array(range(2000), "Int64")})
    table["text"] = rng.choice(["a", "b", None], 2000)
    table["level"] = pd.Categorical(rng.choice(["u", "v", "w"], 2000))
    table["label"] = np.where(table.x + (table.text == "a") > 0, "yes", "no")
    dd.from_pandas(table, npartitions=4).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path).sample(frac=0.9, random_state=0)
    data = lazy.drop(columns="label"), lazy.label

    twin = GBDTClassifier(n_estimators=8).fit(*data)
    model = disturbed(GBDTClassifier(n_estimators=8), *data, {1: lambda: kill_one(client)})
    rows = table.drop(columns="label")
    np.testing.assert_array_equal(model.predict_proba(rows), twin.predict_proba(rows))
    assert "Rebuilding" in caplog.text


@pytest.mark.thorough
def test_a_worker_that_joins_is_given_the_same_rows(client, monkeypatch, caplog):
    monkeypatch.setattr("daskml_cocoa.runtime.shards._JOIN_SECONDS", 0)
    monkeypatch.setattr("daskml_cocoa.runtime.shards._JOIN_RATIO", 0)
    data = dask.persist(*both(shuffled))
    twin = MODELS["dual"]().fit(*data)

    def join():
        client.cluster.scale(3)
        client.wait_for_workers(3)
        caplog.set_level("INFO", "daskml_cocoa")  # each new nanny silences the handler

    assert signature(disturbed(MODELS["dual"](), *data, {2: join})) == signature(twin)
    assert "has joined" in caplog.text
    client.cluster.scale(2)


def test_an_indexable_input_is_checked_when_a_lost_chunk_comes_back(client):
    steady, changing = indexable(X, y), indexable(*both(shuffled))
    expected = Ridge().fit(*steady).coef_
    kill_one(client)
    np.testing.assert_array_equal(Ridge().fit(*steady).coef_, expected)
    with pytest.raises(InputChanged, match="of indexable changed"):
        Ridge().fit(*changing)
