"""What the benchmarks ran on, and the README's chart, which is derived from the pages' tables.

python -m benchmarks.summary [setup] [headline]
"""

import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks import pages
from benchmarks.harness import ADELIE_PYTHON, run_sections
from benchmarks.pages import read_table, write_table

STACK = ["dask", "numba", "numpy", "scipy"]
PEERS = ["catboost", "celer", "dask-ml", "glum", "lightgbm", "networkx", "pyspark"]
PEERS += ["scikit-learn", "skglm", "snapml", "xgboost-cpu"]


def _output(*command):
    return subprocess.check_output(command, cwd=pages.ROOT, text=True).strip()


def setup():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    commit = _output("git", "rev-parse", "--short", "HEAD")
    edited = _output("git", "status", "--porcelain", "daskml_cocoa", "benchmarks")
    stack, peers = (
        [f"{name} {metadata.version(name)}" for name in each] for each in (STACK, PEERS)
    )
    if ADELIE_PYTHON.exists():
        ask = "from importlib.metadata import version; print(version('adelie'))"
        peers.insert(0, f"adelie {_output(ADELIE_PYTHON, '-c', ask)}")
    rows = [
        ("processor", processor[1] if processor else platform.machine()),
        ("cores and memory", f"{len(os.sched_getaffinity(0))} cores, {memory:.0f} GB"),
        ("commit", f"`{commit}`" + ", with edits" * bool(edited)),
        ("software", ", ".join([f"Python {platform.python_version()}", *stack])),
        ("peers", ", ".join(peers)),
    ]
    write_table("setup", ("item", "value"), rows)


#: The largest job of each kind: its label, its peer if the row does not say, its table and its row.
HEADLINE = [
    ("Hinge SVM, 1.5M × 1M, sparse", None, "large-default", "hinge, posts"),
    ("Logistic regression, 1.5M × 1M, sparse", None, "large-default", "logistic, posts"),
    ("Hinge SVM, 100,000 × 2,000", None, "large-default", "hinge, factors"),
    ("Lasso, 300,000 × 3M, sparse", None, "large-default", "lasso, pages"),
    ("Ten classes, logistic, 60,000 × 784", "scikit-learn", "linear-speed", "multinomial, fashion"),
    ("Cross-validated Poisson GLM, 1M rows", "glum", "glm", "Poisson, cross-validated path"),
    ("100 trees, 2M × 28", "the faster of xgboost.dask and lightgbm.dask", "trees", "events"),
    ("50 trees, 5M rows of Parquet with strings", "lightgbm.dask", "trees-clicks", ""),
    ("Six metrics of 100 trees, 20M rows", "scikit-learn", "evaluate", "100 trees"),
]


def _bars():
    """Each job's label, and the median, least and greatest of its speed-ups."""
    for label, peer, table, start in HEADLINE:
        (row,) = (row for row in read_table(table) if next(iter(row.values())).startswith(start))
        text = row.get("speed-up") or row["speed-up, two workers"]
        if found := re.fullmatch(r"(\S+) \((\S+) to (\S+)\)", text):  # and not a mere bound
            yield f"{label}\nagainst {peer or row['peer']}", *map(float, found.groups())


def headline():
    labels, medians, least, greatest = zip(*_bars(), strict=True)
    figure, ax = plt.subplots(figsize=(8, 0.8 + 0.48 * len(labels)), layout="constrained")
    ax.barh(labels, medians, height=0.6, color="#8c5a3c")
    ax.hlines(labels, least, greatest, color="black")
    for label, median, end in zip(labels, medians, greatest, strict=True):
        ax.annotate(
            f"{pages.cell(median)}×", (end, label), (6, 0), textcoords="offset points", va="center"
        )
    ax.axvline(1, color="grey", linestyle=":")
    ax.set(xlabel="times as fast, on the same two cores", xlim=(0, 1.12 * max(greatest)))
    ax.invert_yaxis()
    ax.tick_params(axis="y", length=0, labelsize=9)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(pages.ROOT / "docs/benchmarks/figures/headline.png", dpi=110)


if __name__ == "__main__":
    run_sections(setup, headline)
