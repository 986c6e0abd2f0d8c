"""Every estimator on every form of the same data, on one block and on several."""

import tempfile
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
import sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import dump_svmlight_file

from daskml_cocoa import read_svmlight
from tests.catalogue import ALL, COLUMNS, assert_same, clean_fit, make, response, table
from tests.data.several_blocks import FAMILIES, Fit, every_fit

pytestmark = [
    pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning"),
    pytest.mark.filterwarnings("ignore:X does not have valid feature names"),
]


def frame(X):
    return pd.DataFrame(X, columns=COLUMNS)


def split(df):
    return df.drop(columns="y"), df.y


def lazy_parquet(X, y, folder):
    dd.from_pandas(frame(X).assign(y=y), npartitions=4).to_parquet(folder)
    return split(dd.read_parquet(folder))


def lazy_csv_after_several_steps(X, y, folder):
    rows = frame(X).assign(y=y, note="unused").replace({"b": {0: np.nan}})
    rows[:35].to_csv(folder / "first.csv", index=False)
    rows[35:].to_csv(folder / "second.csv", index=False)
    df = dd.concat([dd.read_csv(folder / f"{part}.csv") for part in ("first", "second")])
    df = df.fillna({"b": 0}).astype({"c": "int32"}).assign(d=lambda df: 2 * df.d / 2)
    return df[COLUMNS], df.y


def filtered_with_empty_partitions(X, y, folder):
    rows = frame(X).assign(y=y)
    junk = rows[:15].assign(a=-1.0, b=np.nan)
    padded = pd.concat([junk, rows[:20], junk, junk, rows[20:], junk], ignore_index=True)
    df = dd.from_pandas(padded, chunksize=15)
    return split(df[df.a >= 0])


def values_of_unknown_size(X, y, folder):
    X, y = filtered_with_empty_partitions(X, y, folder)
    return X.values, y.values


def nullable_and_arrow_columns(X, y, folder):
    kinds = {"a": "Int64", "b": "Float32", "c": "int16[pyarrow]", "d": "double[pyarrow]"}
    df = frame(X).astype(kinds).assign(y=pd.Series(y).convert_dtypes(dtype_backend="pyarrow"))
    return split(dd.from_pandas(df, npartitions=3).persist())


def untidy(block, form, index_type):
    """Each entry split in two, in falling order of index."""
    tidy = form(block)
    order = np.concatenate([np.tile(np.arange(a, b)[::-1], 2) for a, b in pairwise(tidy.indptr)])
    result = form((tidy.data[order] / 2, tidy.indices[order], 2 * tidy.indptr), tidy.shape)
    result.indices, result.indptr = (a.astype(index_type) for a in (result.indices, result.indptr))
    return result


def blocks(X, chunks, convert, *args):
    return da.from_array(X, chunks).map_blocks(convert, *args, meta=np.empty((0, 0)))


def read_only_fortran(X):
    X = np.asfortranarray(X)
    X.flags.writeable = False
    return X


def libsvm_file(X, y, folder):
    dump_svmlight_file(X, y, str(folder / "rows.svm"))
    X, _ = read_svmlight(folder / "rows.svm", blocksize=600)
    return X, y  # the file has labels to 16 digits only


def chunked(X_chunks, y_chunks):
    def case(X, y, folder):
        pairs = (X, X_chunks), (y, y_chunks)
        return [a if chunks is None else da.from_array(a, chunks) for a, chunks in pairs]

    return case


def converted(convert):
    return lambda X, y, folder: (convert(X), y)


LAZY = {
    "lazy Parquet": lazy_parquet,
    "lazy CSV, after several steps": lazy_csv_after_several_steps,
    "filtered, with empty partitions": filtered_with_empty_partitions,
    "values of unknown size": values_of_unknown_size,
    "persisted nullable and Arrow columns": nullable_and_arrow_columns,
    "LIBSVM file": libsvm_file,
    "one persisted block": lambda X, y, folder: dask.persist(da.from_array(X), da.from_array(y)),
    "both axes, and y differently": chunked(((0, 1, 35, 0, 24), (2, 3)), 17),
    "columns only, NumPy y": chunked((-1, 2), None),
    "NumPy X, dask y": chunked(None, 25),
    "untidy CSR": converted(lambda X: blocks(X, (25, -1), untidy, sp.csr_matrix, np.int64)),
    "untidy CSC": converted(lambda X: blocks(X, (25, 3), untidy, sp.csc_array, np.int32)),
    "read-only Fortran float32": converted(
        lambda X: blocks(X.astype(np.float32), (25, -1), read_only_fortran)
    ),
}
# These differ from the cases above only in how a chunk is converted, wherever that happens.
CONVERSIONS = {
    "lists": lambda X, y, folder: (X.tolist(), y.tolist()),
    "shuffled index": lambda X, y, folder: (frame(X).set_axis(range(60, 0, -1)), pd.Series(y)),
    "uint8": converted(lambda X: da.from_array(X.astype(np.uint8), 25)),
    "int64": converted(lambda X: X.astype(np.int64)),
    "float16": converted(lambda X: X.astype(np.float16)),
    "decimal": converted(lambda X: frame(X).map(Decimal)),
    "Arrow decimal": converted(
        lambda X: frame(X).map(Decimal).astype(pd.ArrowDtype(pa.decimal128(5, 2)))
    ),
    "big-endian": converted(lambda X: X.astype(">f8")),
    "strided": converted(lambda X: np.repeat(X, 2, axis=1)[:, ::2]),
    "objects": converted(lambda X: dd.from_pandas(frame(X).astype("Int64"), 2).values),
    "COO": converted(sp.coo_array),
    "untidy CSR in memory": converted(lambda X: untidy(X, sp.csr_array, np.int64)),
    "pydata/sparse": converted(lambda X: blocks(X, (25, 3), sparse.COO)),
    "sparse table": converted(lambda X: frame(X).astype(pd.SparseDtype(float, 0))),
    "dense and sparse blocks": converted(
        lambda X: blocks(X, (25, 3), lambda b: sp.csr_array(b) if len(b) == 25 else b)
    ),
    "sorted and merged lazily": lambda X, y, folder: split(
        dd.from_pandas(frame(X).assign(row=range(60)), 3)
        .merge(dd.from_pandas(pd.DataFrame({"row": range(60), "y": y})[::-1], 2), on="row")
        .set_index("row")
    ),
}


def check_same_model(fit, X_given, y_given):
    X, y = table(fit.name)
    # Rows of whole numbers tie as neighbours, and each block breaks its own ties.
    clean = fit(X, y) if fit.family == "graph" else clean_fit(fit.name)
    output = response(fit(X_given, y_given), X_given)
    assert isinstance(output, da.Array if dask.is_dask_collection(X_given) else np.ndarray)
    assert_same(fit.name, dask.compute(output)[0], response(clean, X))


@every_fit(cases=LAZY)
def test_lazy_input_gives_the_same_model(fit, case, backend, tmp_path):
    check_same_model(fit, *LAZY[case](*table(fit.name), tmp_path))


@every_fit(cases=CONVERSIONS, cluster=False)
def test_any_container_and_dtype_gives_the_same_model(fit, case, backend, tmp_path):
    check_same_model(fit, *CONVERSIONS[case](*table(fit.name), tmp_path))


def test_without_ties_blocks_do_not_change_the_neighbours():
    X, y = table("LabelSpreading")
    X += np.random.default_rng(0).normal(size=X.shape)
    one, several = (Fit("LabelSpreading", family)(X, y) for family in (None, "graph"))
    assert_same("LabelSpreading", response(several, X), response(one, X))


@pytest.mark.parametrize(
    ("fit", "backend"),
    [
        *((Fit(name, None), "threads") for name in ALL),
        (Fit("Lasso", "gram"), "cluster"),
        pytest.param(Fit("GBDTClassifier", "trees"), "cluster", marks=pytest.mark.thorough),
        *(
            pytest.param(Fit(names[0], family), "threads", marks=pytest.mark.thorough)
            for family, (_, names) in FAMILIES.items()
            if family != "graph"
        ),
    ],
    indirect=["backend"],
    ids=str,
)
def test_five_hundred_chunks_of_one_row_give_the_same_model(fit, backend):
    X, y = table(fit.name, 500)
    model = fit(da.from_array(X, (1, -1)), y)
    assert_same(fit.name, response(model, X), response(clean_fit(fit.name, 500), X))


FORMS = [np.asarray, sp.csr_array, sp.csc_array]


def chunkings(length):
    """Any cuts of an axis. Equal cuts make empty chunks."""
    cuts = st.lists(st.integers(0, length), max_size=5).map(sorted)
    return cuts.map(lambda inner: tuple(np.diff([0, *inner, length]).tolist()))


@every_fit(cluster=False)
@settings(max_examples=8)
@given(chunkings(60), chunkings(5), chunkings(60), st.sampled_from(FORMS))
def test_no_chunking_changes_the_model(fit, backend, rows, columns, y_rows, form):
    X, y = table(fit.name)
    check_same_model(fit, blocks(X, (rows, columns), form), da.from_array(y, (y_rows,)))


def leave_a_mark(part, folder):
    tempfile.NamedTemporaryFile(dir=folder, delete=False).close()
    return part


@pytest.mark.grid
@pytest.mark.parametrize("kind", ["frame", "array"])
@pytest.mark.parametrize("name", ALL)
def test_a_fit_evaluates_the_graph_once(name, kind, backend, tmp_path):
    X, y = table(name)
    rows = frame(X).assign(y=y, weight=1.0)
    if kind == "frame":
        df = dd.from_pandas(rows, 3).map_partitions(leave_a_mark, str(tmp_path), meta=rows[:0])
        df = df[df.a >= 0]
        X, y, weight = df[COLUMNS], df.y, df.weight
    else:
        array = blocks(rows.to_numpy(), (20, -1), leave_a_mark, str(tmp_path))
        X, y, weight = array[:, :5], array[:, 5], array[:, 6]
    make(name).fit(X, y, *([] if name == "LabelSpreading" else [weight]))
    assert len(list(Path(tmp_path).iterdir())) == 3
