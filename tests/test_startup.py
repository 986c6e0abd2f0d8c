"""A new process imports only what it needs, and gets the same names and results for it."""

import pickle
import subprocess
import sys
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import daskml_cocoa
from daskml_cocoa import GBDTClassifier, GBDTRegressor

PACKAGES = [
    "",
    ".data",
    ".estimators.gbdt",
    ".graph",
    ".linear.objectives",
    ".paramserver",
    ".runtime",
]

SERVE = """
import pickle, sys
import daskml_cocoa

def heavy():
    return sorted({"dask", "distributed", "llvmlite", "numba"} & set(sys.modules))

with open("jobs", "rb") as file:
    jobs = [(daskml_cocoa.load_model(path), *more) for path, *more in pickle.load(file)]
at_first = heavy()
found = [model.predict(X, output_margin=True, **options) for model, X, options in jobs]
with open("found", "wb") as file:
    pickle.dump((found, at_first, heavy()), file)
"""

THREADS = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
from pkgutil import resolve_name
import daskml_cocoa

names = [f"daskml_cocoa:{name}" for name in daskml_cocoa.__all__] + sys.argv[1:]
barrier = threading.Barrier(len(names))
sys.setswitchinterval(1e-4)
with ThreadPoolExecutor(len(names)) as pool:
    list(pool.map(lambda name: (barrier.wait(), resolve_name(name)), names))
"""


def test_trees_are_loaded_without_numba_and_served_without_dask(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((600, 4)).astype(np.float32)
    y = X @ [1, 2, 3, 0]
    X[rng.random(X.shape) < 0.2], X[::7, 0] = np.nan, 0.1
    table = pd.DataFrame({"x": X[:, 1], "town": rng.choice(list("abcdefg"), len(X))})
    labels = table.town.isin(["a", "d", "f"]) + (y > 0) * 1
    unseen = table[:16].replace({"town": {"b": "new", "c": None}})
    marked = GBDTRegressor(n_estimators=30, missing=0.1).fit(X, y)
    jobs = [
        (marked, X[:1], {}),
        (marked, X[:16], {"iteration_range": (3, 9)}),
        (marked, X[:16].astype(np.float64), {}),
        (GBDTRegressor(n_estimators=2).fit(X, 0 * y), X[:3], {}),  # no tree has a split
        (GBDTClassifier(n_estimators=10).fit(table, labels), unseen, {}),
    ]
    for number, (model, *_) in enumerate(jobs):
        model.save_model(tmp_path / f"{number}.cocoa")
    saved = [(f"{number}.cocoa", *more) for number, (_, *more) in enumerate(jobs)]
    (tmp_path / "jobs").write_bytes(pickle.dumps(saved))

    subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", "-c", SERVE], cwd=tmp_path, check=True
    )
    found, at_first, later = pickle.loads((tmp_path / "found").read_bytes())
    assert (at_first, later) == ([], ["llvmlite", "numba"])
    for margins, (model, rows, options) in zip(found, jobs, strict=True):
        assert_array_equal(margins, model.predict(rows, output_margin=True, **options), strict=True)


def test_threads_can_import_at_once_as_on_a_worker():
    modules = [
        "data.blocks", "data.dataset", "estimators.gbdt.regressor", "graph.engine",
        "linear.objectives.logistic", "paramserver.table", "runtime.cluster.session",
        "runtime.cluster.tasks", "runtime.shards", "_numba",
    ]  # fmt: skip
    names = [f"daskml_cocoa.{module}:" for module in modules]
    subprocess.run([sys.executable, "-c", THREADS, *names], check=True)


@pytest.mark.parametrize("name", PACKAGES)
def test_a_package_lists_and_finds_its_names_and_no_others(name):
    package = import_module(f"daskml_cocoa{name}")
    assert set(package.__all__) <= set(dir(package))
    assert not [each for each in package.__all__ if type(getattr(package, each)) is type(sys)]
    with pytest.raises(AttributeError, match="attribute Lassoo"):
        _ = package.Lassoo


def test_a_subpackage_needs_no_import_of_its_own():
    assert daskml_cocoa.__getattr__("graph") is import_module("daskml_cocoa.graph")
