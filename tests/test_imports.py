"""No module imports itself through others, even for types alone or inside a function.

import-linter does not read the stubs that hold a package's exports, so it would miss some circles.
"""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import daskml_cocoa


def check_for_circles(root):
    files = {
        path: ".".join(path.relative_to(root.parent).with_suffix("").parts)
        for path in root.rglob("*")
        if path.suffix in (".py", ".pyi")
    }
    imports = {name.removesuffix(".__init__"): set() for name in files.values()}
    for path, name in files.items():
        found = imports[name.removesuffix(".__init__")]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                found.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                home = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                names = (f"{home}.{alias.name}" for alias in node.names)
                found.update(each if each in imports else home for each in names)
    TopologicalSorter(imports).prepare()


def test_the_package_has_no_circle():
    check_for_circles(Path(daskml_cocoa.__file__).parent)


@pytest.mark.parametrize(
    "back", ["from top import A", "if False:\n from . import a", "def f():\n import top.a"]
)
def test_a_hidden_circle_is_found(back, tmp_path):
    (root := tmp_path / "top").mkdir()
    (root / "__init__.pyi").write_text("from .a import A")
    (root / "a.py").write_text("from .b import B")
    (root / "b.py").write_text(back)
    with pytest.raises(CycleError):
        check_for_circles(root)


@pytest.mark.parametrize(
    "library", ["dask", "dask.array", "dask.dataframe", "distributed", "numba"]
)
def test_a_library_is_imported_before_any_module_in_it(library):
    """Or two threads that import at once can deadlock, and Python hands one a partial module."""
    late = []
    for path in Path(daskml_cocoa.__file__).parent.rglob("*.py"):
        names = []
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.append(node.module)
        if next((n for n in names if f"{n}.".startswith(f"{library}.")), library) != library:
            late.append(path.name)
    assert not late
