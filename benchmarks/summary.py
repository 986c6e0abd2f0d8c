"""What the benchmarks ran on, and the README's table, which is derived from the pages' tables.

python -m benchmarks.summary [setup] [headline]
"""

import os
import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path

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


def _span(texts):
    """From the least to the greatest of cells such as "1.3 (1.2 to 1.5)" and "over 60"."""
    texts = (text.partition(" (")[0] for text in texts)
    texts = sorted(texts, key=lambda text: float(text.removeprefix("over ").replace(",", "")))
    return " to ".join(dict.fromkeys([texts[0], texts[-1]]))


def _solvers(rows):
    blocks = {}
    for row in rows:
        if found := re.fullmatch(r"(.*), ([\d,]+) blocks?", row.get("solver", "")):
            blocks.setdefault(found[1], []).append(found[2])
    return ", ".join(f"{solver} ({_span(counts)})" for solver, counts in blocks.items())


def headline():
    def starting(table, *words, column="problem"):
        return [row for row in read_table(table) if row[column].startswith(words)]

    def linear(work, against, *words):
        column = "speed-up, two workers"
        finished = [row for row in starting("linear-speed", *words) if "over" not in row[column]]
        return work, against, finished, column

    def published(peer):
        rows = starting("published-linear", peer, column="peer")
        fastest = {}  # of a peer's methods, on each problem
        for row in rows:
            fastest.setdefault(row["problem"], []).append(row)
        least = {name: _span(r["speed-up"] for r in own) for name, own in fastest.items()}
        return [row for row in rows if row["speed-up"] == least[row["problem"]].split(" to ")[0]]

    pipeline = starting("pipeline", "ours, from Dask on two", column="pipeline")
    lines = [
        ("Parquet to a fitted logistic pipeline", "scikit-learn", pipeline, "speed-up"),
        linear("logistic regression", "scikit-learn", "logistic"),
        linear("the same with a weak L1 penalty", "scikit-learn", "L1 logistic"),
        linear("the same with many classes", "scikit-learn", "multinomial"),
        linear("Lasso", "scikit-learn, celer, skglm", "lasso"),
        linear("linear SVM", "scikit-learn, Snap ML", "hinge", "squared hinge"),
        ("linear models, to 1e-3", "Spark MLlib", published("MLlib"), "speed-up"),
        ("linear models, to 1e-3", "dask-ml", published("dask-ml"), "speed-up"),
        ("boosted trees", "`xgboost.dask`, `lightgbm.dask`", read_table("trees"), "speed-up"),
        (
            "boosted trees, with no cluster",
            "LightGBM, XGBoost, CatBoost, scikit-learn",
            read_table("trees-in-memory"),
            "speed-up",
        ),
    ]
    table = []
    for work, against, rows, column in lines:
        if rows:
            count = len({next(iter(row.values())) for row in rows})
            table.append((work, count, against, _span(r[column] for r in rows), _solvers(rows)))
    write_table("headline", ("work", "problems", "against", "speed-up", "solver (blocks)"), table)


if __name__ == "__main__":
    run_sections(setup, headline)
