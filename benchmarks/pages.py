"""Writes the benchmarks' tables into the manual, each between the two comments that bear its name.

<!-- table: linear-speed -->
<!-- end: linear-speed -->
"""

import math
import re
from numbers import Integral, Real
from pathlib import Path
from statistics import median

ROOT = Path(__file__).parents[1]


def all_pages():
    return sorted((ROOT / "docs/benchmarks").glob("*.md"))


def cell(value):
    """A measurement gets two or three figures, and a count all of its own."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if not isinstance(value, Real):
        return "" if value is None else str(value)
    if not math.isfinite(value):
        return "" if math.isnan(value) else "not reached"
    if value == 0:
        return "0"
    digits, power = f"{value:.1e}".split("e")
    if int(power) < -3:
        return f"{digits}e{int(power)}"
    if int(power) < 1:
        return f"{value:.{1 - int(power)}f}"
    return f"{float(f'{value:.3g}') if abs(value) >= 100 else value:,.0f}"


def ratio(theirs, ours):
    """The median of interleaved runs' ratios, with their range."""
    ratios = sorted(their / our for their, our in zip(theirs, ours, strict=True))
    return f"{cell(median(ratios))} ({cell(ratios[0])} to {cell(ratios[-1])})"


def _lines(header, rows):
    lines = ["| " + " | ".join(map(cell, row)) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])


def _find(name):
    """The page with this table, and its text before, between and after the comments."""
    pattern = f"(.*<!-- table: {name} -->\n)(.*)(<!-- end: {name} -->.*)"
    for page in all_pages():
        if found := re.fullmatch(pattern, page.read_text(encoding="utf-8"), re.DOTALL):
            return page, *found.groups()
    raise LookupError(f"No page has a place for the table {name!r}.")


def read_table(name):
    """Each row as a dictionary from heading to text."""
    lines = _find(name)[2].strip().splitlines()
    cells = [[text.strip() for text in line.split("|")[1:-1]] for line in lines]
    return [dict(zip(cells[0], row, strict=True)) for row in cells[2:]]


def print_table(header, rows):
    print("\n" + _lines(header, rows), flush=True)


def write_table(name, header, rows, update=False):
    """Print the table, and replace its page's copy.

    With `update`, the page keeps those of its rows whose first cell is not among the new ones.
    """
    rows = [[cell(value) for value in row] for row in rows]
    print_table(header, rows)
    if update:
        old = [list(row.values()) for row in read_table(name) if list(row) == list(header)]
        kept = [row for row in old if row[0] not in {new[0] for new in rows}]
        order = list(dict.fromkeys(row[0] for row in old + rows))
        rows = sorted(kept + rows, key=lambda row: order.index(row[0]))
    page, before, _, after = _find(name)
    page.write_text(f"{before}\n{_lines(header, rows)}\n\n{after}", encoding="utf-8")
