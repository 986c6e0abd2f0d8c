"""The benchmarks write their own tables into the manual."""

import re

import numpy as np
import pytest

from benchmarks import pages

EMPTY = "Before.\n\n<!-- table: speed -->\n<!-- end: speed -->\n\nAfter.\n"


@pytest.fixture
def page(tmp_path, monkeypatch):
    path = tmp_path / "page.md"
    path.write_text(EMPTY)
    monkeypatch.setattr(pages, "all_pages", lambda: [path])
    return path


def test_a_table_replaces_what_is_between_its_comments_and_is_printed(page, capsys):
    pages.write_table("speed", ("fit", "seconds"), [("old", 1.0)])
    pages.write_table("speed", ("fit", "seconds"), [("new", 2.0)])
    table = "| fit | seconds |\n|---|---|\n| new | 2.0 |\n"
    assert page.read_text() == EMPTY.replace("<!-- end", f"\n{table}\n<!-- end")
    assert capsys.readouterr().out.endswith(table)


def test_an_update_replaces_only_the_rows_measured(page):
    pages.write_table("speed", ("fit", "n"), [("a", 1), ("a", 2), ("b", None)])
    pages.write_table("speed", ("fit", "n"), [("c", 4), ("a", 5)], update=True)
    rows = [tuple(row.values()) for row in pages.read_table("speed")]
    assert rows == [("a", "5"), ("b", ""), ("c", "4")]


def test_an_update_drops_rows_with_other_headings(page):
    pages.write_table("speed", ("fit", "seconds"), [("a", 1)])
    pages.write_table("speed", ("fit", "rounds"), [("b", 2)], update=True)
    assert pages.read_table("speed") == [{"fit": "b", "rounds": "2"}]


def test_a_table_with_no_place_is_an_error(page):
    with pytest.raises(LookupError, match="other"):
        pages.write_table("other", ("fit",), [])


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1234.5, "1,230"),
        (123.4, "123"),
        (9.97, "10"),
        (np.float32(4.26), "4.3"),
        (0.2, "0.20"),
        (-0.00123, "-0.0012"),
        (3.71e-10, "3.7e-10"),
        (0.0, "0"),
        (np.int64(261876), "261,876"),
        (True, "yes"),
        (np.nan, ""),
        (np.inf, "not reached"),
    ],
)
def test_numbers_are_written_for_reading(value, text):
    assert pages.cell(value) == text


def test_each_table_has_one_place_and_one_script():
    manual = "".join(page.read_text(encoding="utf-8") for page in pages.all_pages())
    scripts = (pages.ROOT / "benchmarks").rglob("*.py")
    code = "".join(path.read_text(encoding="utf-8") for path in scripts)
    written = sorted(re.findall(r'write_table\(\s*"(.+?)"', code))
    assert len(written) == len(set(written))
    for comment in ("table", "end"):
        assert sorted(re.findall(f"<!-- {comment}: (.+) -->", manual)) == written


def test_make_bench_runs_every_script_that_writes_a_table():
    makefile = (pages.ROOT / "Makefile").read_text(encoding="utf-8")
    folder = pages.ROOT / "benchmarks"
    for path in folder.rglob("*.py"):
        if re.search(r'write_table\(\s*"', path.read_text(encoding="utf-8")):
            assert ".".join(path.relative_to(folder).with_suffix("").parts) in makefile
