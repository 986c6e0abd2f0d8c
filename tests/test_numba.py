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


@pytest.fixture
def run(tmp_path):
    """Runs a kernel that calls another file's, in a package with only our way to compile."""
    (package := tmp_path / "package").mkdir()
    for name in ("_jit.py", "_lazy.py", "_numba.py", "_typing.py"):
        source = Path(daskml_cocoa.__file__).with_name(name).read_text()
        (package / name).write_text(source)
    (package / "caller.py").write_text(CALLER)

    def run(value, first="pass"):
        callee = f"from ._jit import kernel\n\n@kernel\ndef value():\n    return {value}\n"
        (package / "callee.py").write_text(callee)
        command = [sys.executable, "-B", "-c", f"{first}; import package.caller"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    return run


def test_an_edit_to_any_source_renews_the_cache_even_on_a_full_disk(run, tmp_path):
    assert run(1.0) == ["1.0", "1.0", "0"]
    files = len(list(tmp_path.rglob("*.nb?")))
    # An index fits under this limit, and the code that it lists does not.
    full = "from resource import *; setrlimit(RLIMIT_FSIZE, (2500, 2500))"
    assert run(2.0, first=full) == ["2.0", "2.0", "0"]
    assert not list(tmp_path.rglob("*.nbc"))
    assert run(2.0) == ["2.0", "2.0", "0"]
    assert run(2.0) == ["2.0", "2.0", "2"]
    assert len(list(tmp_path.rglob("*.nb?"))) == files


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
