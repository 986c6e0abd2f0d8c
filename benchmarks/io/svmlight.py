"""`read_svmlight` against scikit-learn's reader, on 100 MB files in the page cache.

python -m benchmarks.io.svmlight
"""

import io
import tempfile
from functools import partial
from pathlib import Path

import dask
import numpy as np
import scipy.sparse as sp
from distributed import wait
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from benchmarks import harness, workloads
from benchmarks.pages import ratio, write_table
from daskml_cocoa import read_svmlight

FILE_BYTES = 100_000_000


def write(path, X, y):
    """Repeat the rows, as scikit-learn writes them, up to the last whole line in 100 MB."""
    buffer = io.BytesIO()
    dump_svmlight_file(X, y, buffer, zero_based=False)
    text = (buffer.getvalue() * (FILE_BYTES // buffer.tell() + 1))[:FILE_BYTES]
    path.write_bytes(text[: text.rindex(b"\n") + 1])


def read_here(path, scheduler):
    with dask.config.set(scheduler=scheduler):
        return dask.compute(*read_svmlight(path))


def read_onto_workers(path):
    wait(dask.persist(*read_svmlight(path)))


def compare(client, path):
    readers = {
        "peer": partial(load_svmlight_file, path),
        "sync": partial(read_here, path, "sync"),
        "threads": partial(read_here, path, "threads"),
        "workers": partial(harness.through, client, read_onto_workers, path),
    }
    readers["workers"](), readers["sync"]()  # which loads the kernels
    times, found = harness.interleaved(readers)
    (X, y), (X_ours, y_ours) = found["peer"], found["threads"]
    if (X_ours != X).nnz or not np.array_equal(y_ours, y):
        raise AssertionError(f"the readers disagree on {path.name}")
    theirs = times.pop("peer")
    return [np.median(theirs), *(ratio(theirs, ours) for ours in times.values())]


def main():
    text, topics = workloads.load("glosses")[:2]
    pixels, garments = workloads.load("fashion")[:2]
    files = {
        "tf-idf, 16 digits": (text, topics),
        "indicators, all 1": (sp.csr_array(text > 0, dtype=np.int64), topics),
        "pixels, 0 to 255": (np.rint(255 * pixels[:3000]).astype(np.int64), garments[:3000]),
    }
    rows = []
    with tempfile.TemporaryDirectory() as folder, harness.cluster(current=False) as client:
        for number, (name, (X, y)) in enumerate(files.items()):
            path = Path(folder, f"{number}.svm")
            write(path, X, y)
            rows.append([name, *compare(client, path)])
    header = ["values", "scikit-learn's seconds", "one thread", "two threads", "two workers"]
    write_table("svmlight", header, rows)


if __name__ == "__main__":
    main()
