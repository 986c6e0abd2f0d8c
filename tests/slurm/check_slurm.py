"""Fits on a real SLURM controller. `make test-slurm` starts one, and runs this file."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import dask
import psutil
import pytest
from dask_jobqueue import SLURMCluster
from distributed import Client

from tests.clusters import eventually
from tests.disturbance import MODELS, disturbed, lazy_data, signature

X, y = lazy_data(200_000)
NAMES = ["dual", "trees"]


@pytest.fixture(scope="module")
def twins():
    return {name: signature(MODELS[name]().fit(X, y)) for name in NAMES}


@contextmanager
def slurm(logs, *worker_options):
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    cluster = SLURMCluster(
        queue="debug",
        cores=1,
        processes=1,
        memory="2GB",
        walltime="00:05:00",
        log_directory=str(logs),
        scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=[*loopback, *worker_options],
    )
    # A job is replaced this long after its worker leaves. `tests.clusters` makes that an hour.
    prompt = dask.config.set({"distributed.deploy.lost-worker-timeout": "2s"})
    with prompt, cluster, Client(cluster) as client:
        yield client


def listening():
    return {c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"}


def test_a_job_is_cancelled_in_the_middle_of_each_fit(twins, tmp_path, caplog):
    with slurm(tmp_path) as client:
        caplog.set_level("WARNING")  # the cluster has silenced the handler
        client.cluster.scale(jobs=3)
        client.wait_for_workers(3, timeout=120)
        ports = client.run(listening)

        def cancel_a_job():
            assert all(now == ports[address] for address, now in client.run(listening).items())
            busy = client.run(lambda dask_worker: "daskml_cocoa" in dask_worker.plugins)
            jobs = client.run(lambda: os.environ["SLURM_JOB_ID"])
            subprocess.run(["scancel", next(jobs[a] for a in jobs if busy[a])], check=True)
            eventually(lambda: len(client.nthreads()) < len(jobs))

        for name in NAMES:
            assert signature(disturbed(MODELS[name](), X, y, {3: cancel_a_job})) == twins[name]
    assert "Rebuilding" in caplog.text


def test_workers_rotate_by_lifetime(twins, tmp_path):
    with slurm(tmp_path, "--lifetime", "15s", "--lifetime-stagger", "3s") as client:
        client.cluster.adapt(minimum_jobs=2, maximum_jobs=2)

        def outlive_a_worker():
            present = set(client.nthreads())
            while present <= set(client.nthreads()):
                time.sleep(0.2)

        for name in NAMES:
            assert signature(disturbed(MODELS[name](), X, y, {3: outlive_a_worker})) == twins[name]


def test_the_example(tmp_path):
    script = Path(__file__).parents[2] / "examples" / "slurm.py"
    options = "--queue debug --jobs 2 --cores 1 --memory 2GB --rows 40000 --checkpoints fits"
    options += " --interface lo"
    done = subprocess.run(
        [sys.executable, script, *options.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.partition("GBDTClassifier: accuracy ")[2]) > 0.9
