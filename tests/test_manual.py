"""The documentation's code runs, its links lead somewhere, and it lists what is public."""

import importlib
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from tests.catalogue import ALL

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted([*ROOT.glob("estimators/*.md"), *ROOT.glob("docs/**/*.md")])]
CODE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PUBLIC = ["", ".solvers", ".graph", ".paramserver", ".plot"]


def text(page):
    return page.read_text(encoding="utf-8")


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if CODE.search(text(page))], ids=name)
def test_the_code_of_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, scope = text(page), {"__name__": "__main__"}
    try:
        for block in CODE.finditer(source):
            if "import onnxruntime" in block[1]:
                pytest.importorskip("onnxruntime")  # which has no wheels for the newest Python
            padding = "\n" * source.count("\n", 0, block.start(1))  # for true line numbers
            exec(compile(padding + block[1], str(page), "exec"), scope)
    finally:
        plt.close("all")
        for variable in ("client", "cluster"):
            if variable in scope:
                scope[variable].close()


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_relative_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!\w+:|#)([^)#\s]+)[^)]*\)", CODE.sub("", text(page)))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("estimator", ALL)
def test_each_estimator_has_a_page_that_fits_it(estimator):
    code = ["".join(CODE.findall(text(page))) for page in ROOT.glob("estimators/*.md")]
    assert any(f"{estimator}(" in blocks for blocks in code)


@pytest.mark.parametrize("module", [f"daskml_cocoa{suffix}" for suffix in PUBLIC])
def test_the_api_page_lists_exactly_what_is_exported(module):
    section = text(ROOT / "docs/api.md").split(f"\n## `{module}`\n")[1].split("\n## ")[0]
    listed = re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)
    assert sorted(listed) == sorted(importlib.import_module(module).__all__)
