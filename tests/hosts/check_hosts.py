"""Fits on several hosts, which `make test-hosts` runs in a private network.

Each worker has its own name, address and temporary folder. Every fit must end with the bits of an
undisturbed one, or within two minutes with an error that names the cause.
"""

import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import wait

from benchmarks.runtime.network import Switch, isolate
from daskml_cocoa import Lasso, TableEncoder, __version__
from tests.disturbance import MODELS, disturbed, lazy_data, signature

NAMES = ["dual", "quasi_newton", "trees"]
X, y = lazy_data(40_000)  # on fewer rows, quasi-Newton would take one block
TABLE = pd.DataFrame({"town": np.arange(6000) ** 2 % 97, "x": np.arange(6000.0) ** 0.5})
TABLE = TABLE.astype({"town": "category"})


def encoded(table):
    return TableEncoder().fit(table).transform(TABLE[:50]).toarray().tobytes()


@pytest.fixture(scope="module")
def undisturbed():
    fits = {name: signature(MODELS[name]().fit(X, y)) for name in NAMES}
    return fits | {"encoder": encoded(dd.from_pandas(TABLE, 8))}


@pytest.fixture(params=["tcp", "tls"])
def switch(request, undisturbed):
    with Switch(tls=request.param == "tls") as switch:
        switch.add_hosts(3)
        yield switch


def through(fault, log):
    """Each fit's bits or error, if this context begins when all are under way, and their waits."""
    table = dd.from_pandas(TABLE, 8).persist()
    wait(table)
    ready, struck = threading.Barrier(len(NAMES) + 2), threading.Event()

    def pause():
        ready.wait(120)
        struck.wait(120)

    def fit(name):
        try:
            if name == "encoder":
                pause()
                outcome = encoded(table)
            else:
                outcome = signature(disturbed(MODELS[name](), X, y, {2: pause}))
        except Exception as error:
            outcome = error
        said = [each.created for each in log.records if each.thread == threading.get_ident()]
        return outcome, [began, *(moment for moment in said if moment > began), time.time()]

    with ThreadPoolExecutor(len(NAMES) + 1) as pool:
        running = {name: pool.submit(fit, name) for name in [*NAMES, "encoder"]}
        ready.wait(120)
        with fault:
            began = time.time()
            struck.set()
            ended = {name: each.result(120) for name, each in running.items()}
    for name, (_, moments) in ended.items():
        assert max(b - a for a, b in pairwise(moments)) < 30, f"{name} waited in silence"
    return {name: outcome for name, (outcome, _) in ended.items()}


def test_hosts_share_nothing_and_give_the_bits_of_one_process(switch, undisturbed, log):
    def describe():
        import socket
        import tempfile

        return socket.gethostname(), os.stat(tempfile.gettempdir()).st_dev

    found = switch.client.run(describe)
    assert {at: name for at, (name, _) in found.items()} == {
        h.address: h.name for h in switch.hosts
    }
    assert len({device for _, device in found.values()}) == 3
    assert through(ExitStack(), log) == undisturbed
    assert not log.records
    served = Lasso(0.01, solver="parameter_server").fit(X, y)
    np.testing.assert_allclose(served.coef_, Lasso(0.01).fit(X, y).coef_, atol=0.01)


def test_a_cut_link_ends_with_both_workers_named(switch, undisturbed, log):
    outcomes = through(switch.cut(*switch.hosts), log)
    for name, outcome in outcomes.items():
        if name != "encoder" or outcome != undisturbed[name]:  # it may not need that link
            assert "has not been able to connect" in str(outcome), name
            assert sum(host.address in str(outcome) for host in switch.hosts) == 2
    assert signature(MODELS["trees"]().fit(X, y)) == undisturbed["trees"]


def test_a_worker_that_freezes_for_a_minute_is_waited_for(switch, undisturbed, log):
    @contextmanager
    def frozen(pid):
        os.kill(pid, signal.SIGSTOP)
        (thaw := threading.Timer(60, os.kill, (pid, signal.SIGCONT))).start()
        yield
        thaw.join()

    assert through(frozen(switch.hosts[1].pid), log) == undisturbed
    assert f"{switch.hosts[1].address} has been silent" in log.text


def test_a_worker_with_another_release_is_left_out_and_then_refused(
    switch, undisturbed, log, tmp_path
):
    (tmp_path / "daskml_cocoa.py").write_text("__version__ = '9.9'")

    @contextmanager
    def stranger():
        switch.add_hosts(1, PYTHONPATH=str(tmp_path), PYTHONSAFEPATH="1")
        time.sleep(2)  # a fit looks for new workers once a second
        yield

    outcomes = through(stranger(), log)
    named = f"{__version__} on the client, but 9.9 on worker {switch.hosts[-1].address}"
    assert named in str(outcomes.pop("encoder"))  # which begins after it has joined
    assert outcomes == {name: undisturbed[name] for name in NAMES}
    assert named in log.text
    assert len(switch.client.nthreads()) == 4


if __name__ == "__main__":
    isolate()
    sys.exit(pytest.main([__file__, "-q", *sys.argv[1:]]))
