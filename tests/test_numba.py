"""The disk cache of kernels: never stale, and never needed."""

import gc
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import daskml_cocoa
from daskml_cocoa._jit import kernel
from daskml_cocoa.linear.kernels.lines import sum_squares

CALLER = """
import numba
from ._jit import kernel
from ._numba import c_function
from .callee import value

@kernel
def caller():
    return value()

def pointed_to(x):
    return x + value()

pointer = c_function(pointed_to, numba.float64(numba.float64))
print(caller(), pointer.ctypes(0.0), len(caller.dispatcher.stats.cache_hits) + pointer.cache_hits)
"""
CALLEE = """
from ._jit import kernel
from .constants import MORE

@kernel
def value():
    return {} + MORE

@kernel
def half(x):
    return x / 2
"""


@pytest.fixture
def run(tmp_path):
    """Runs a kernel that calls another file's, in a package with only our way to compile."""
    (package := tmp_path / "package").mkdir()
    for name in ("_files.py", "_jit.py", "_lazy.py", "_numba.py", "_typing.py"):
        source = Path(daskml_cocoa.__file__).with_name(name).read_text()
        (package / name).write_text(source)
    (package / "caller.py").write_text(CALLER)

    def run(value, first="pass", constant=0.0, then="import package.caller"):
        (package / "constants.py").write_text(f"MORE = {constant}\n")
        (package / "callee.py").write_text(CALLEE.format(value))
        command = [sys.executable, "-B", "-c", f"{first}; {then}"]
        environment = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PATH": os.environ["PATH"]}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    return run


def test_an_edit_to_what_a_kernel_imports_renews_the_cache_even_on_a_full_disk(run, tmp_path):
    assert run(1.0) == ["1.0", "1.0", "0"]
    files = len(list(tmp_path.rglob("*.nbc")))
    full = "from resource import *; setrlimit(RLIMIT_FSIZE, (2500, 2500))"
    assert run(2.0, first=full) == ["2.0", "2.0", "0"]
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert run(2.0) == ["2.0", "2.0", "0"]
    (tmp_path / "package/unrelated.py").write_text("print(1)")
    assert run(2.0) == ["2.0", "2.0", "2"]
    assert run(2.0, constant=1.0) == ["3.0", "3.0", "0"]
    assert len(list(tmp_path.rglob("*.nbc"))) == files


def test_a_file_that_is_empty_or_holds_another_signature_is_a_miss(run, tmp_path):
    both = (
        "from package.callee import half as h;"
        "print(h(3), h(0.5), len(h.dispatcher.stats.cache_hits))"
    )
    assert run(1.0, then=both) == ["1.5", "0.25", "0"]
    first, second = tmp_path.rglob("*.nbc")
    first.write_bytes(second.read_bytes())
    second.write_bytes(b"")
    assert run(1.0, then=both) == ["1.5", "0.25", "0"]
    assert run(1.0, then=both) == ["1.5", "0.25", "2"]


def test_an_inlined_kernel_is_not_compiled_by_itself(monkeypatch):
    monkeypatch.setattr("daskml_cocoa._numba.cached", lambda dispatcher, _: dispatcher)
    inlined, called = kernel(inline="always")(lambda x: x + 1), kernel(lambda x: 2 * x)
    assert kernel(lambda x: inlined(called(x)))(3) == 7
    assert [len(each._numba_type_.dispatcher.signatures) for each in (inlined, called)] == [0, 1]


def test_the_collector_is_left_as_it_was_even_if_compiling_fails():
    with pytest.raises(Exception, match="nopython"):
        kernel(lambda: object())()
    assert gc.isenabled()


def test_a_kernel_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(sum_squares)) is sum_squares


def test_every_process_gives_our_kernels_the_same_stamps():
    """A constant that prints an address, or a set, would make each process compile again."""
    script = """
import importlib, pkgutil, daskml_cocoa
from daskml_cocoa._numba import _compiles, _stamp
for each in pkgutil.walk_packages(daskml_cocoa.__path__, "daskml_cocoa."):
    if _compiles(importlib.import_module(each.name)):
        print(_stamp(each.name))
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | seed).split()
        for seed in ({"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2"})
    )
    assert len(first) > 20
    assert first == second
