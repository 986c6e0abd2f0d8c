import bz2
import gzip
import io
import itertools
import lzma
import subprocess
import sys
import zipfile

import dask
import lz4.frame
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file, load_svmlight_file, load_svmlight_files

from daskml_cocoa import read_svmlight

CLEAN = b"1 1:0.5 3:-2\n-1 2:1e-3\n1\n-1 1:7 4:0.125\n"
DENSE = [[0.5, 0, -2, 0], [0, 1e-3, 0, 0], [0, 0, 0, 0], [7, 0, 0, 0.125]]
FORMS = {
    "clean": CLEAN,
    "zero-based": b"1 0:0.5 2:-2\n-1 1:1e-3\n1\n-1 0:7 3:0.125\n",
    "qid": CLEAN.replace(b"1 ", b"1 qid:12 "),
    "comments": b"# 9:9\n" + CLEAN.replace(b"\n", "# é 9:9\n".encode()),
    "blank lines": b"\n" + CLEAN.replace(b"\n", b" \n \t\n\n"),
    "CRLF": CLEAN.replace(b"\n", b"\r\n"),
    "CR": CLEAN.replace(b"\n", b" # note\r"),
    "tabs": CLEAN.replace(b" ", b"\t"),
    "plus": b"+" + CLEAN.replace(b"\n1", b"\n+1"),
    "signed indices": b"1 +1:0.5 +3:-2\n-1 +2:1e-3\n1\n-1 1:7 +4:0.125\n",
    "no final newline": CLEAN.rstrip(),
    "byte-order mark": b"\xef\xbb\xbf" + CLEAN,
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "data[1].svm"


def read_dense(*args, **kwargs):
    X, y = dask.compute(*read_svmlight(*args, **kwargs))
    return X.toarray(), y


@pytest.mark.parametrize("form", FORMS)
def test_each_form_reads_the_same_wherever_the_file_is_cut(file, form):
    file.write_bytes(FORMS[form])
    for blocksize in [None, 1, 2, 7, 13, "1 kB"]:
        X, y = read_dense(file, blocksize=blocksize)
        assert_array_equal(X, DENSE)
        assert_array_equal(y, [1, -1, 1, -1])


def test_a_glob_of_plain_and_compressed_files_has_one_width_and_base(tmp_path, backend):
    rng = np.random.default_rng(0)
    paths = [tmp_path / name for name in ("part-0.svm", "part-1.svm.gz", "part-2.svm.bz2")]
    for path, opener, width in zip(paths, [open, gzip.open, bz2.open], [9, 30, 4], strict=True):
        X = sp.random_array((200, width), density=0.3, rng=rng, format="csr")
        with opener(path, "wb") as file:
            dump_svmlight_file(X, rng.normal(size=200), file, zero_based=width == 4)
    expected = load_svmlight_files(paths)
    for source in (tmp_path / "part-*", paths):
        X, y = read_svmlight(source, blocksize=2000)
        assert X.numblocks[0] > 3
        assert X.chunks[0] == y.chunks[0]
        assert X.blocks[0].compute().format == "csr"
        assert_array_equal(X.compute().toarray(), sp.vstack(expected[::2]).toarray())
        assert_array_equal(y.compute(), np.concatenate(expected[1::2]))


@pytest.mark.parametrize(
    "options", [{"n_features": 9, "zero_based": False}, {"zero_based": True}, {"n_features": 4}]
)
def test_options_mean_what_they_do_in_scikit_learn(file, options):
    file.write_bytes(CLEAN)
    expected, _ = load_svmlight_file(file, **options)
    assert_array_equal(read_dense(file, **options)[0], expected.toarray())


@pytest.mark.parametrize("zero_based", [True, False])
@pytest.mark.parametrize("row", list(itertools.product([0, 7], repeat=3)))
def test_a_test_file_keeps_its_columns_or_asks_where_they_start(file, row, zero_based):
    dump_svmlight_file([[0, 0, 0], row], [0, 1], str(file), zero_based=zero_based)
    if any(row) and not row[0 if zero_based else -1]:
        with pytest.raises(ValueError, match=r"zero_based=False.*zero_based=True"):
            read_svmlight(file, n_features=3, blocksize=4)
    else:
        assert_array_equal(read_dense(file, n_features=3, blocksize=4)[0][1], row)
    assert_array_equal(read_dense(file, n_features=3, zero_based=zero_based)[0][1], row)


def test_sparks_other_files_do_not_disturb_the_data(tmp_path):
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".part-0.crc").write_bytes(b"crc\0\0\0\2\0")
    (tmp_path / "part-0").write_bytes(CLEAN)
    assert_array_equal(read_dense(tmp_path / "*")[0], DENSE)


@pytest.mark.parametrize(
    ("line", "options", "cause"),
    [
        (b"1 2:x", {}, "'x' is not a number"),
        (b"1 2: 3:1", {}, "'' is not a number"),
        (b"1 2:1,5", {}, "'1,5' is not a number"),
        (b"1,2 2:1", {}, "one numeric label"),
        (b"2:1 3:1", {}, "one numeric label"),
        (b"1 2", {}, "not index:value"),
        (b"1 -2:1", {}, "not index:value"),
        (b"1 +:1", {}, "not index:value"),
        (b"+1:2", {}, "one numeric label"),
        (b"1 3:1 2:1", {}, "'2:1' is out of order"),
        (b"1 2:1 2:1", {}, "not repeat"),
        (b"1 0:1", {"zero_based": False}, "zero_based=True"),
        (b"1 5:1", {"n_features": 4}, "above 4, the highest that n_features allows"),
        (b"1 0:1 5:1", {"n_features": 5}, "above 4"),
        (b"1 99999999999999999999:1", {}, "above 2147483646"),
    ],
)
def test_a_bad_line_is_refused_by_file_and_line(tmp_path, line, options, cause):
    (tmp_path / "a.svm").write_bytes(CLEAN)
    (tmp_path / "b.svm").write_bytes(FORMS["CRLF"] * 2 + b"\n# note\n" + line + b"\n" + CLEAN)
    for blocksize in (None, 5, 40):
        with pytest.raises(ValueError, match=rf"b\.svm, line 11: .*{cause}"):
            read_svmlight(tmp_path / "*.svm", blocksize=blocksize, **options)


def test_a_bad_line_is_refused_on_the_client(file, client):
    file.write_bytes(CLEAN * 50 + b"oops\n")
    with pytest.raises(ValueError, match="line 201: 'oops'"):
        read_svmlight(file, blocksize=300)


def zipped(text, names=("data.svm",)):
    with zipfile.ZipFile(stored := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, text)
    return stored.getvalue()


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "lzma": lambda text: lzma.compress(text, lzma.FORMAT_ALONE),
    "lz4": lambda text: lz4.frame.compress(text, content_checksum=True),
    "zip": zipped,
}


@pytest.mark.parametrize("ending", COMPRESSORS)
def test_a_compressed_file_is_read_whole_or_refused_by_name(tmp_path, ending):
    file, stored = tmp_path / f"data.{ending}", COMPRESSORS[ending](CLEAN)
    file.write_bytes(stored)
    assert_array_equal(read_dense(file, blocksize=5)[0], DENSE)
    third = len(stored) // 3
    for damaged in (stored[:-12], stored[:third] + b"\xff" * third + stored[2 * third :], CLEAN):
        file.write_bytes(damaged)
        with pytest.raises(ValueError, match=rf"data\.{ending} cannot be read"):
            read_svmlight(file)


def test_no_file_of_an_archive_is_dropped_in_silence(tmp_path):
    file = tmp_path / "data.zip"
    file.write_bytes(zipped(CLEAN, ["d/", "d/a.svm", "__MACOSX/d/._a.svm"]))
    assert_array_equal(read_dense(file)[0], DENSE)
    file.write_bytes(zipped(CLEAN, ["a.svm", "b.svm"]))
    with pytest.raises(ValueError, match="holds 2 files"):
        read_svmlight(file)
    assert_array_equal(read_dense(f"zip://*.svm::{file}", blocksize=15)[0], DENSE * 2)


def test_unreadable_sources_are_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match="No file matches"):
        read_svmlight(tmp_path / "*.svm")
    with pytest.raises(ValueError, match="is a folder"):
        read_svmlight(tmp_path)
    with pytest.raises(ValueError, match="path must be"):
        read_svmlight(io.BytesIO(CLEAN))
    with pytest.raises(ValueError, match="list of files is empty"):
        read_svmlight([])
    (tmp_path / "cut.gz").write_bytes(gzip.compress(CLEAN)[:-12])
    with pytest.raises(ValueError, match=r"cut\.gz cannot be read"):
        read_svmlight(tmp_path / "cut.gz")
    (tmp_path / "empty").write_bytes(b"# nothing\n")
    with pytest.raises(ValueError, match="no rows"):
        read_svmlight(tmp_path / "empty")


@pytest.mark.parametrize(
    "option",
    [
        {"n_features": 0},
        {"n_features": 2.5},
        {"zero_based": "yes"},
        {"blocksize": 0},
        {"blocksize": "big"},
        {"blocksize": [1]},
    ],
)
def test_bad_options_are_refused(file, option):
    file.write_bytes(CLEAN)
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        read_svmlight(file, **option)


def test_a_file_that_changes_cannot_give_indices_past_the_width(file):
    file.write_bytes(CLEAN)
    X, _ = read_svmlight(file)
    file.write_bytes(CLEAN.replace(b"4:", b"9:"))
    with pytest.raises(ValueError, match="changed after"):
        X.compute()


@pytest.mark.thorough
def test_dasks_array_expressions_are_refused_by_their_setting(monkeypatch):
    monkeypatch.setenv("DASK_ARRAY__QUERY_PLANNING", "True")
    script = "import daskml_cocoa; daskml_cocoa.read_svmlight('data.svm')"
    stopped = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "DASK_ARRAY__QUERY_PLANNING=False" in stopped.stderr.splitlines()[-1]


def test_query_ids_are_scikit_learns(tmp_path):
    ids = [7, 7, -3, 0, 2**63 - 1, 2**53 + 1] * 20
    path = tmp_path / "queries.svm"
    path.write_text("".join(f"{n % 3} qid:{q} {n + 1}:1 # qid:9\n\n" for n, q in enumerate(ids)))
    X, y, qid = read_svmlight(path, blocksize=300, query_id=True)
    expected = load_svmlight_files([path], query_id=True)
    assert X.chunks[0] == y.chunks[0] == qid.chunks[0]
    assert len(qid.chunks[0]) > 5
    assert qid.compute().tolist() == expected[2].tolist() == ids
    assert (X.compute() != expected[0]).nnz == 0


@pytest.mark.parametrize("line", ["1", "1 1:2", "1 qid:", "1 qid:1.5", f"1 qid:{2**63}", "1 q"])
def test_a_line_without_a_query_id_is_named(tmp_path, line):
    (tmp_path / "queries.svm").write_text(f"1 qid:1 1:2\n{line}")
    with pytest.raises(ValueError, match=r"queries\.svm, line 2: query_id=True needs qid:n"):
        read_svmlight(tmp_path / "queries.svm", query_id=True)
