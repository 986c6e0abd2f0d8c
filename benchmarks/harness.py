"""What every benchmark shares: the cluster, placing data, timing and memory."""

import ctypes
import gc
import logging
import sys
import time
import traceback
import warnings
from contextlib import closing, contextmanager
from itertools import pairwise
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait
from distributed.utils import get_mp_context

CORES = 2
ADELIE_PYTHON = Path(__file__).parents[1] / ".venv/adelie/bin/python"
#: For counting CPU time. Dask's monitors have a cost for each second on the clock, and workers that
#: share a core take more such seconds than they would on a cluster.
NO_MONITORS = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.memory.monitor-interval": "2s",
}

# Workers fork from a process that has done the imports, so that a cluster starts at once.
dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
get_mp_context().set_forkserver_preload(["benchmarks.preload"])


@contextmanager
def cluster(n_workers=CORES, memory_limit="9GB", current=True, **options):
    """A client on single-threaded worker processes, on loopback."""
    with (
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.ERROR,
            **options,
        ) as local,
        # Entering a client would make it the current one.
        closing(Client(local, set_as_default=current)) as client,
    ):
        yield client


def through(client, function, *arguments):
    """Call the function with a client that is not otherwise the current one."""
    with client.as_current(), dask.config.set(scheduler=client):
        return function(*arguments)


def spans(size, parts):
    return [slice(*pair) for pair in pairwise(np.linspace(0, size, parts + 1).astype(int))]


def persist(client, data, axis=0, parts=None):
    """An array or sparse matrix as a dask array, cut along `axis` and dealt out to the workers."""
    workers = sorted(client.nthreads())
    parts = parts or max(len(workers), CORES)
    chunks = []
    for part, span in enumerate(spans(data.shape[axis], parts)):
        piece = data[:, span] if axis else data[span]
        home = workers[part * len(workers) // parts]
        (future,) = client.scatter([piece], workers=[home], hash=False, direct=True)
        chunks.append(da.from_delayed(dask.delayed(future), piece.shape, meta=piece[:0]))
    persisted = da.concatenate(chunks, axis).persist()
    wait(persisted)
    return persisted


def best_time(function, repeats=3):
    """The least of several wall times, which on a noisy machine is the truest, and the result."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - began)
    return min(times), result


def interleaved(functions, repeats=3):
    """Wall times of each named function, run in turns so that all meet the same noise.

    Returns two dictionaries by name: an array of the times, and the last result.
    """
    times, results = {name: [] for name in functions}, {}
    for _ in range(repeats):
        for name, function in functions.items():
            seconds, results[name] = best_time(function, repeats=1)
            times[name].append(seconds)
    return {name: np.array(each) for name, each in times.items()}, results


def status(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def reset_peak():
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return status("VmRSS")


def peak_memory(function, client=None):
    """By how many bytes resident memory peaks above its level now (Linux only).

    With a client it is the sum over workers, and without one it is this process.
    """
    return sum(peak_memory_by_worker(function, client).values())


def peak_memory_by_worker(function, client):
    run = client.run if client else lambda function, *args: {"client": function(*args)}
    before = run(reset_peak)
    function()
    return {name: peak - before[name] for name, peak in run(status, "VmHWM").items()}


def solver_of(model):
    """A linear model's solver and blocks. A fit on one block says nothing about distribution."""
    return f"`{model.solver_}`, {model.n_blocks_} block{'s' * (model.n_blocks_ != 1)}"


def run_sections(*functions, **named):
    """Run those that the command line names, or all. One's failure does not stop the others."""
    sections = named | {function.__name__: function for function in functions}
    if unknown := set(sys.argv[1:]) - set(sections):
        sys.exit(f"There is no section {min(unknown)!r}. Choose from: {' '.join(sections)}")
    warnings.simplefilter("ignore")
    failed = []
    for name in sys.argv[1:] or sections:
        try:
            sections[name]()
        except Exception:
            traceback.print_exc()
            failed.append(name)
    if failed:
        sys.exit(f"These sections failed: {' '.join(failed)}")
