"""What Dask's dashboard calls the tasks of a fit, and what a long wait says about them."""

import time

import pytest
from dask.utils import key_split
from distributed import get_task_stream

from daskml_cocoa import LogisticRegression, Ridge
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
