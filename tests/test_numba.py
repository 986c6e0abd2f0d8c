"""The disk cache of kernels: never stale, and never needed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import daskml_cocoa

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
print(caller(), pointer.ctypes(0.0), len(caller.stats.cache_hits) + pointer.cache_hits)
"""


@pytest.fixture
def run(tmp_path):
    """Runs a kernel that calls another file's, in a package with only our way to compile."""
    (package := tmp_path / "package").mkdir()
    for name in ("_jit.py", "_numba.py", "_typing.py"):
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
