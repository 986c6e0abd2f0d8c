"""What Dask's dashboard calls the tasks of a fit, and what a long wait says about them."""

import time
from collections import Counter
from unittest import mock

import pytest
from dask.utils import key_split
from distributed import get_task_stream

from daskml_cocoa import LogisticRegression, Ridge
from daskml_cocoa.data import Dataset
from daskml_cocoa.runtime import Shards
from tests.disturbance import MODELS, lazy_data

X, y = lazy_data()
EVERY_FIT = {"describe-chunk", "hold-fit-state"}


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (MODELS["dual"], {"local-solve", "leader-step", "report-step"}),
        (lambda: LogisticRegression(solver="newton"), {"newton-rounds"}),
        (MODELS["trees"], {"merged-sketch", "boost-rounds"}),
    ],
    ids=["cocoa", "newton", "trees"],
)
def test_tasks_say_what_they_do(client, make, expected):
    held = client.persist([X, y])
    with get_task_stream() as stream:
        make().fit(*held).predict(held[0]).compute()
    names = {key_split(task["key"]) for task in stream.data}
    assert names >= EVERY_FIT | expected | {"predict"}
    assert not names & {"lambda", "partial", "map", "lead", "together", "run-rounds", "call"}


def test_a_long_wait_with_nothing_wrong_is_not_silent(client, log, monkeypatch):
    monkeypatch.setattr("daskml_cocoa.runtime.cluster.dispatcher._LONG_WAIT_SECONDS", 0.3)

    def slowly(chunk, block_id):
        time.sleep(1.5 * (block_id[0] == 0))
        return chunk

    Ridge().fit(X.map_blocks(slowly, meta=X._meta), y)
    assert "Still waiting after" in log.text
    assert "describe-chunk tasks" in log.text


@pytest.mark.parametrize(("guess", "wasted"), [(3, 0), (2, 1), (4, 1)])
def test_a_leader_whose_calls_are_foreseen_has_no_idle_solves(client, guess, wasted):
    def lead(leader):
        return [leader.map_reduce(lambda shard: len(shard.block.X)) for _ in range(3)]

    solves = Counter()

    def counting(function, *columns, key, **options):
        solves.update(map(key_split, key))
        return type(client).map(client, function, *columns, key=key, **options)

    with Dataset(X) as data, Shards(data.row_blocks(2)) as shards:
        shards.map(id)
        with mock.patch.object(client, "map", counting):
            assert shards.lead_by_tasks(lead, likely_calls=guess) == [len(X)] * 3
    assert solves["local-solve"] == 2 * (3 + wasted)
