"""A checkpoint belongs to the code that made it, in whatever process that code runs."""

import importlib
import os
import subprocess
import sys

import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from daskml_cocoa import GBDTRegressor, Ridge, graph
from daskml_cocoa.runtime.recovery.code import code_hash
from daskml_cocoa.solvers import CoCoA
from tests.catalogue import table
from tests.disturbance import disturbed
from tests.thresholds import checkpoint_every_round

# Each defines `f`, which depends on the number that is put for EDIT, here or in `helpers`.
HELPERS = "def helper(x): return x * EDIT\nSCALE = EDIT"
FORMS = {
    "body": "def f(x): return x * EDIT",
    "lambda": "f = lambda x: [x * EDIT for _ in 'a']",
    "default": "def f(x, *, k=EDIT): return x * k",
    "constant": "K = {'k': [EDIT]}\ndef f(x): return x * K['k'][0]",
    "array": "import numpy as np\nK = np.full(3, EDIT)\ndef f(x): return np.dot(x, K)",
    "table": "import pandas as pd\nK = pd.DataFrame({'k': [EDIT]})\ndef f(x): return x * K.k",
    "set": "K = {'a', 'b', 'EDIT'}\ndef f(x): return x in K or x in {'c', 'd', 'e'}",
    "closure": "def make(k): return lambda x: x * k\nf = make(EDIT)",
    "recursion": "def f(x): return g(x)\ndef g(x): return f(x - EDIT)",
    "imported name": "from helpers import helper\ndef f(x): return helper(x)",
    "imported module": "import helpers\ndef f(x): return helpers.SCALE",
    "import in the body": "def f(x):\n from helpers import helper\n return helper(x)",
    "getattr": "import helpers\ndef f(x): return getattr(helpers, 'helper')(x)",
    "partial": "import functools, helpers\nf = functools.partial(helpers.helper)",
    "cache": "import functools\n@functools.cache\ndef f(x): return x * EDIT",
    "numba": "import numba\n@numba.njit\ndef g(x): return x * EDIT\ndef f(x): return g(x)",
    "vectorize": "import numpy as np\nf = np.vectorize(lambda x: x * EDIT)",
    "instance": "class F:\n def __call__(self, x): return x * EDIT\nf = F()",
    "base class": "class A:\n k = property(lambda self: EDIT)\nclass F(A): pass\nf = F()",
    "method": "class F:\n @staticmethod\n def g(): return EDIT\n def h(self): pass\nf = F().h",
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass F:\n k: int\nf = F(EDIT)",
    "enum": "import enum\nclass K(enum.Enum):\n A = EDIT\ndef f(x): return K.A.value",
    "lock and logger": (
        "import logging, threading\nlock, log = threading.Lock(), logging.getLogger('mine')\n"
        "def f(x):\n with lock: log.info(x * EDIT)"
    ),
}
HASH_ALL = """
import sys
from daskml_cocoa.runtime.recovery.code import code_hash
for name in sys.argv[1:]:
    print(code_hash(__import__(name).f))
"""


@pytest.fixture
def written(tmp_path, monkeypatch):
    """Writes and imports a user's module afresh, with `helpers` beside it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    names = {"helpers"}

    def forget():
        for name in names:
            sys.modules.pop(name, None)

    def write(source, edit, name="mine"):
        names.add(name)
        forget()
        for module, text in {name: source, "helpers": HELPERS}.items():
            (tmp_path / f"{module}.py").write_text(text.replace("EDIT", str(edit)))
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield write
    forget()


@pytest.mark.parametrize("form", FORMS)
def test_an_edit_changes_the_hash_and_a_move_or_an_unused_neighbour_does_not(form, written):
    first = code_hash(written(FORMS[form], 2).f)
    assert code_hash(written(FORMS[form], 3).f) != first
    moved = "# a comment\n\n" + FORMS[form] + "\nunused = 5" * (form != "getattr")
    assert code_hash(written(moved, 2).f) == first


def test_another_process_finds_the_same_hashes(written, tmp_path):
    names = [f"form{number}" for number in range(len(FORMS))]
    here = [code_hash(written(form, 2, n).f) for n, form in zip(names, FORMS.values(), strict=True)]
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    command = [sys.executable, "-c", f"import sys; sys.path += [{str(tmp_path)!r}]{HASH_ALL}"]
    assert subprocess.check_output([*command, *names], env=environment, text=True).split() == here


def test_an_installed_package_counts_by_all_its_sources(written, tmp_path):
    script = f"import site, sys; site.getsitepackages = lambda: [{str(tmp_path)!r}]\n"
    script += f"sys.path += site.getsitepackages(){HASH_ALL}"
    (package := tmp_path / "installed").mkdir()
    (package / "__init__.py").write_text("def f(): from . import other")
    hashes = set()
    for edit in ("k = 2", "k = 3"):
        (package / "other.py").write_text(edit)
        hashes.add(subprocess.check_output([sys.executable, "-B", "-c", script, "installed"]))
    assert len(hashes) == 2


CALLABLES = """
import numpy as np
from daskml_cocoa.graph import VertexProgram
from helpers import helper

def objective(y, margin):
    return margin - helper(y), np.ones_like(margin)

def metric(y, predicted):
    return float(np.abs(helper(y) - predicted).mean())

def local_solver(subproblem, rng):
    return helper(np.zeros_like(subproblem.variables))

class Count(VertexProgram):
    def initial(self, v):
        return {"total": np.zeros(len(v))}

    def apply(self, v, inbox):
        v["total"] = v["total"] + helper(1)
        return np.ones(len(v), bool)

    def scatter(self, v, change):
        return v["total"]
"""
FITS = {
    "objective": lambda mine: GBDTRegressor(objective=mine.objective, n_estimators=8),
    "metric": lambda mine: GBDTRegressor(
        eval_metric=mine.metric, validation_fraction=0.3, n_estimators=8
    ),
    "local_solver": lambda mine: Ridge(
        solver=CoCoA(form="dual", local_solver=mine.local_solver), max_iter=8
    ),
}


def crash(*_):
    raise KeyboardInterrupt


@pytest.fixture
def folder(tmp_path, monkeypatch, caplog):
    caplog.set_level("WARNING")  # an open cluster may have silenced the handler
    checkpoint_every_round(monkeypatch)
    return tmp_path / "checkpoints"


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", FITS)
def test_a_fit_resumes_only_with_the_code_that_began_it(name, written, folder, caplog):
    def model(edit, **settings):
        return FITS[name](written(CALLABLES, edit)).set_params(**settings)

    X, y = table("Ridge")
    with pytest.raises(KeyboardInterrupt):
        disturbed(model(2, checkpoint_dir=folder), X, y, {5: crash})
    for edit in (3, 2):
        found = model(edit, checkpoint_dir=folder).fit(X, y).predict(X)
        assert ("Resuming" in caplog.text) == (edit == 2)
        assert_array_equal(found, model(edit).fit(X, y).predict(X))


def test_a_vertex_program_resumes_only_with_the_code_that_began_it(written, folder, caplog):
    def run(edit, **options):
        program, A = written(CALLABLES, edit).Count(), sp.eye_array(3, format="csr")
        return graph.run(program, A, max_supersteps=6, checkpoint_dir=folder, **options)

    supersteps = iter(range(3, -1, -1))
    with pytest.raises(KeyboardInterrupt):
        run(2, callback=lambda _: not next(supersteps) and crash())
    for edit in (3, 2):
        assert_array_equal(run(edit).data["total"], [6 * edit] * 3)
        assert ("Resuming" in caplog.text) == (edit == 2)
