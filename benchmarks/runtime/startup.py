"""What a new process costs: to serve one row, and to fit for the first time after installing.

python -m benchmarks.runtime.startup [serve] [fit]
"""

import argparse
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
from benchmarks.pages import write_table
from benchmarks.tables.one_row import TREES, events

FIT = """
import numpy as np, scipy.sparse as sp
from daskml_cocoa import *
rng = np.random.default_rng(0)
X = {data}
y = X @ rng.standard_normal(X.shape[1])
model = {model}.fit(X, (y > 0) * 1.0)
with open("solver", "w") as file:
    if hasattr(model, "solver_"):
        file.write(f"`{{model.solver_}}`, {{model.n_blocks_}} block" + "s" * (model.n_blocks_ > 1))
"""
DATA = {
    "dense": "rng.standard_normal((2000, 50))",
    "sparse": "sp.random_array((2000, 5000), density=0.01, format='csr', rng=rng)",
}
MODELS = ["Lasso(alpha=0.001)", "LogisticRegression()", "LinearSVC()", "GBDTClassifier()"]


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
    """Import the library, load 100 trees and predict one NumPy row. The least of seven turns."""
    X, y, _ = events()
    scripts = [
        "import daskml_cocoa; model = daskml_cocoa.load_model('model.cocoa')",
        "import xgboost; model = xgboost.XGBClassifier(); model.load_model('model.ubj')",
    ]
    predict = f"import numpy; model.predict_proba(numpy.ones((1, {X.shape[1]}), 'float32'))"
    with tempfile.TemporaryDirectory() as folder:
        daskml_cocoa.GBDTClassifier(**TREES).fit(X, y).save_model(f"{folder}/model.cocoa")
        xgboost.XGBClassifier(**TREES, n_jobs=1).fit(X, y).save_model(f"{folder}/model.ubj")
        turns = [[seconds(f"{each}; {predict}", folder) for each in scripts] for _ in range(7)]
    write_table(
        "serve",
        ["time", "seconds", "XGBoost", "speed-up"],
        [
            (name, ours, theirs, theirs / ours)
            for name, (ours, theirs) in zip(["clock", "CPU"], np.min(turns, 0).T, strict=True)
        ],
    )


def first_fit(model, data):
    script, turns = FIT.format(model=model, data=DATA[data]), []
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder:
            turns.append([seconds(script, folder) for _ in ("first", "later")])
            solver = Path(folder, "solver").read_text()
    first, later = np.min(turns, 0)
    return f"`{model.partition('(')[0]}`", data, solver, first[0], later[0], first[1], later[1]


def fit():
    """Import and fit 2,000 rows, with an empty cache of kernels and then with a full one."""
    write_table(
        "first-fit",
        ["model", "data", "solver", "first process", "later ones", "first, CPU", "later, CPU"],
        (first_fit(model, data) for model in MODELS for data in DATA),
    )


if __name__ == "__main__":
    groups = {"serve": serve, "fit": fit}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {list(groups)}; all by default")
    compileall.compile_dir(daskml_cocoa.__path__[0], quiet=1)  # as pip does when it installs
    for name in parser.parse_args().groups or groups:
        groups[name]()
