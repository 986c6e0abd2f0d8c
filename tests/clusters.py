"""Real worker processes on loopback."""

import logging
import os
import pkgutil
import signal
import time
from contextlib import contextmanager

import dask
from distributed import Client, LocalCluster
from distributed.utils import get_mp_context

# A fresh worker takes seconds to start, and an idle one keeps a tenth of a core busy.
dask.config.set(
    {
        "distributed.worker.multiprocessing-method": "forkserver",
        "distributed.worker.profile.enabled": False,
        "distributed.admin.tick.interval": "1s",
        "distributed.admin.system-monitor.interval": "2s",
        "distributed.admin.system-monitor.gil.enabled": False,
        # This long after a worker dies, LocalCluster closes its nanny for good if it is absent. A
        # test that kills it again just then would leave the cluster a worker short.
        "distributed.deploy.lost-worker-timeout": "1h",
    }
)
get_mp_context().set_forkserver_preload(["tests.warm"])


def local_cluster(n_workers, threads=1, **options):
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=threads,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
        **{"memory_limit": "6GB", **options},
    )


@contextmanager
def start_cluster(n_workers=2, threads=1, **options):
    """A current client on a cluster of its own, whose nannies restart workers that are killed."""
    with local_cluster(n_workers, threads, **options) as cluster, Client(cluster) as client:
        yield client


def _override(name, value):
    """Each process keeps its own original, as a function would travel by its patched name."""
    module, _, attribute = name.rpartition(".")
    module = pkgutil.resolve_name(module)
    vars(module).setdefault(f"_originals_of_{attribute}", []).append(getattr(module, attribute))
    setattr(module, attribute, value)


def _restore(name):
    module, _, attribute = name.rpartition(".")
    module = pkgutil.resolve_name(module)
    if originals := vars(module).get(f"_originals_of_{attribute}"):  # a new worker has none
        setattr(module, attribute, originals.pop())


@contextmanager
def patched_everywhere(client, name, value):
    """Set a module's attribute here, and on the workers of the client if there is one."""
    _override(name, value)
    try:
        if client:
            client.run(_override, name, value)
        yield
    finally:
        _restore(name)
        if client:
            client.run(_restore, name)


def worker_pids(client):
    return dict(sorted(client.run(os.getpid).items()))


def kill(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGKILL)


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
