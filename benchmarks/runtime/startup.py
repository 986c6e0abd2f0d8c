"""What a new process costs: to serve one row, and to fit for the first time after installing.

python -m benchmarks.runtime.startup [serve] [fit]
"""

import compileall
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import xgboost

import daskml_cocoa
from benchmarks.harness import run_sections
from benchmarks.pages import ROOT, ratio, write_table
from benchmarks.tables.one_row import TREES, events
from benchmarks.workloads import click_log

RELEASE = "a632e5a"  # 0.3.0, in which each worker compiled every kernel when it was first called
TURNS = 7  # a wait is the difference of two noisy times, so three give no steady median
FIT = """
import time, dask.dataframe as dd
from distributed import Client
from sklearn.pipeline import make_pipeline
from daskml_cocoa import GBDTClassifier, LogisticRegression, TableEncoder

if __name__ == "__main__":
    local = dict(host="127.0.0.1", dashboard_address=None, worker_dashboard_address="127.0.0.1:0")
    local["scheduler_kwargs"] = dict(dashboard=False, dashboard_address="127.0.0.1:0")
    with Client(n_workers=2, threads_per_worker=1, **local):
        table, began = dd.read_parquet({files!r}), time.perf_counter()
        {model}.fit(table.drop(columns="click"), table.click)
        print(time.perf_counter() - began)
"""
MODELS = {
    "100 trees": "GBDTClassifier()",
    "a logistic pipeline": "make_pipeline(TableEncoder(), LogisticRegression())",
}


def seconds(script, folder):
    """On the clock and of CPU, for a new process that keeps its compiled kernels in `folder`."""

    def now():
        return np.array(
            [time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])]
        )

    began, environment = now(), os.environ | {"NUMBA_CACHE_DIR": folder}
    subprocess.run([sys.executable, "-c", script], cwd=folder, env=environment, check=True)
    return now() - began


def serve():
    """Import the library, load 100 trees and predict one row. The first turn fills the cache."""
    X, y, _ = events()
    scripts = [
        "import daskml_cocoa; model = daskml_cocoa.load_model('model.cocoa')",
        "import xgboost; model = xgboost.XGBClassifier(); model.load_model('model.ubj')",
    ]
    predict = f"import numpy; model.predict_proba(numpy.ones((1, {X.shape[1]}), 'float32'))"
    with tempfile.TemporaryDirectory() as folder:
        daskml_cocoa.GBDTClassifier(**TREES).fit(X, y).save_model(f"{folder}/model.cocoa")
        xgboost.XGBClassifier(**TREES, n_jobs=1).fit(X, y).save_model(f"{folder}/model.ubj")
        turns = [[seconds(f"{each}; {predict}", folder) for each in scripts] for _ in range(6)]
    write_table(
        "serve",
        ["time", "seconds", "XGBoost", "speed-up"],
        [
            (name, np.median(ours), np.median(theirs), ratio(theirs, ours))
            for name, (ours, theirs) in zip(["clock", "CPU"], np.transpose(turns[1:]), strict=True)
        ],
    )


def python(source, cache, *arguments):
    """What a new process prints, with the package from `source` and its kernels in `cache`."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": str(source)}
    command = [sys.executable, *arguments]
    return subprocess.check_output(command, cwd=source, env=environment, text=True)


def count_kernels(cache):
    return len(list(Path(cache).rglob("*.nbc")))


def first_and_later(source, script):
    with tempfile.TemporaryDirectory() as cache:
        return [float(python(source, cache, script)) for _ in range(2)]


def fit():
    """A million rows of Parquet on two new workers. The wait is what an empty cache adds."""
    files, rows = sorted(map(str, click_log(10).glob("*.parquet")))[:2], []
    with tempfile.TemporaryDirectory() as folder:
        release, warm, script = (Path(folder, name) for name in ("release", "warm", "fit.py"))
        release.mkdir()
        archive = subprocess.check_output(["git", "archive", RELEASE, "daskml_cocoa"], cwd=ROOT)
        subprocess.run(["tar", "-x"], cwd=release, input=archive, check=True)
        compileall.compile_dir(release, quiet=1)
        print(python(ROOT, warm, "-m", "daskml_cocoa.warm"))
        for name, model in MODELS.items():
            script.write_text(FIT.format(files=files, model=model))
            sources = ROOT, release
            turns = [[first_and_later(each, script) for each in sources] for _ in range(TURNS)]
            (first, earlier), (later, earlier_later) = np.transpose(turns, (2, 1, 0))
            waits = first - later, earlier - earlier_later
            before, warmed = count_kernels(warm), float(python(ROOT, warm, script))
            medians = map(np.median, (first, *waits))
            rows.append([name, *medians, ratio(*waits[::-1]), warmed, count_kernels(warm) - before])
    header = ["model", "first fit", "its wait", "the wait in 0.3.0", "speed-up"]
    write_table("first-fit", [*header, "first fit after `warm`", "kernels that it compiled"], rows)


if __name__ == "__main__":
    compileall.compile_dir(daskml_cocoa.__path__[0], quiet=1)  # as pip does when it installs
    run_sections(serve, fit)
