"""The disk cache of kernels: never stale, and never needed."""

import gc
import json
import os
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import daskml_cocoa
from daskml_cocoa._compiling.variants import Variant, listed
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
LIST = [
    ["a fit"],
    ["package.callee:half", ["i8"], [0]],
    ["package.callee:half", ["f8"], [0]],
    ["package.callee:value", [], [0]],
]


@pytest.fixture
def run(tmp_path):
    """Runs a kernel that calls another file's, in a package with only our way to compile."""
    (package := tmp_path / "package").mkdir()
    (package / "_compiling").mkdir()
    ours = Path(daskml_cocoa.__file__).parent
    names = ("_files.py", "_jit.py", "_lazy.py", "_numba.py", "_typing.py", "warm.py")
    for path in [*map(ours.joinpath, names), *ours.glob("_compiling/*.py")]:
        source = path.read_text().replace("from daskml_cocoa", "from package")
        (package / path.relative_to(ours)).write_text(source)
    (package / "_compiling/variants.jsonl").write_text("".join(f"{json.dumps(v)}\n" for v in LIST))
    (package / "caller.py").write_text(CALLER)

    def run(value, first="pass", constant=0.0, then="import package.caller"):
        (package / "constants.py").write_text(f"MORE = {constant}\n")
        (package / "callee.py").write_text(CALLEE.format(value))
        command = [sys.executable, "-B", "-c", f"{first}; {then}"]
        environment = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PATH": os.environ["PATH"]}
        environment["HOME"] = str(tmp_path / "home")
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


SAY = "import logging, sys; logging.basicConfig(stream=sys.stdout)"
HALVES = "from package.callee import half as h; h(3), h(0.5)"
# As another process leaves it while it compiles half(3).
CLAIM = (
    "from package.callee import half as h; import numba;"
    "claim = h.dispatcher._cache.claiming((numba.int64,)); claim.__enter__()"
)


def test_compiling_is_announced_once_and_only_what_is_called_is_compiled(run, tmp_path):
    assert run(1.0, first=SAY, then=HALVES).count("compiling") == 1
    assert len(list(tmp_path.rglob("*.nbc"))) == 2
    assert run(1.0, first=SAY, then=HALVES) == []


def test_the_command_fills_a_cache_that_is_read_where_nothing_can_be_written(run, tmp_path):
    assert "3" in run(1.0, then="from package.warm import main; main()")
    read_only = f"{SAY}; import os; os.access = lambda *_: False"  # modes do not bind root
    assert run(1.0, first=read_only, then=HALVES) == []


def test_a_process_compiles_ahead_while_it_waits_and_outlives_a_dead_ones_claim(run, tmp_path):
    impatient = "from package._compiling import cache; cache.CLAIM_SECONDS = 3"
    assert run(1.0, first=f"{impatient}; {CLAIM}", then="print(h(3))") == ["1.5"]
    assert len(list(tmp_path.rglob("*.nbc"))) == 3
    assert not list(tmp_path.rglob("*.claim"))


@pytest.mark.thorough
@pytest.mark.timeout(900)
def test_the_list_of_variants_is_current(tmp_path):
    """If not, run `python -m tests.variants`."""
    command = [sys.executable, "-m", "tests.variants", tmp_path / "list"]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
    _, *lines = map(json.loads, (tmp_path / "list").read_text().splitlines())
    assert {Variant(name, json.dumps(kinds)) for name, kinds, _ in lines} == set(listed())


def test_a_listed_signature_reads_back_as_it_was_spelt():
    for variant in listed():
        assert Variant.of(pkgutil.resolve_name(variant.kernel), variant.signature) == variant


def test_an_inlined_kernel_is_not_compiled_by_itself(monkeypatch):
    monkeypatch.setattr("daskml_cocoa._numba._keep_on_disk", lambda *_: None)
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
from daskml_cocoa._compiling.cache import _compiles, _stamp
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
