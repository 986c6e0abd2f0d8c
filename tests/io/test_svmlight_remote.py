"""LIBSVM files from an HTTP server on loopback, against scikit-learn on the same bytes."""

import gzip
import io
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import dask
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from daskml_cocoa import read_svmlight

rng = np.random.default_rng(0)
dump_svmlight_file(sp.random(60, 9, 0.4, "csr", rng=rng), rng.normal(size=60), out := io.BytesIO())
TEXT = out.getvalue()
THIRD = len(TEXT) // 3 + 1
FILES = {"a.svm": TEXT, "a.svm.gz": gzip.compress(TEXT), "bad.svm": TEXT + b"1 2:x\n" + TEXT}
KEY = {"Authorization": "Bearer test"}


class Handler(BaseHTTPRequestHandler):
    """Serves /kind/file, where the kind says what sort of server to be."""

    def do_GET(self):
        _, kind, name = self.path.partition("?")[0].split("/")
        if name not in FILES:
            self.send_error(404)
            return
        if kind == "private" and self.headers["Authorization"] != KEY["Authorization"]:
            self.send_error(401)
            return
        body, status, headers = FILES[name], 200, {}
        if kind in ("ranges", "private") and self.headers["Range"]:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            headers["Content-Range"] = f"bytes {first}-{last}/{len(body)}"
            body, status = body[first : last + 1], 206
        if kind == "denies-ranges":
            headers["Accept-Ranges"] = "none"
        if kind != "no-size":
            headers["Content-Length"] = len(body) + (kind == "cut-off")
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        with suppress(ConnectionError):  # a client may want the headers alone
            self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def check(path, n_blocks, **options):
    X, y = read_svmlight(path, **{"blocksize": THIRD} | options)
    assert X.numblocks == (n_blocks, 1)
    (X, y), expected = dask.compute(X, y), load_svmlight_file(io.BytesIO(TEXT))
    assert_array_equal(X.toarray(), expected[0].toarray())
    assert_array_equal(y, expected[1])


@pytest.mark.parametrize("kind", ["ranges", "ignores-ranges", "denies-ranges", "no-size"])
def test_any_server_gives_what_scikit_learn_reads(url, kind):
    check(f"{url}/{kind}/a.svm", 3 if kind == "ranges" else 1)
    check(f"{url}/{kind}/a.svm", 1, blocksize="1 MB")
    check(f"{url}/{kind}/a.svm.gz", 1)
    check(f"{url}/{kind}/a.svm.gz?signature=1.2", 1)
    with pytest.raises(ValueError, match=r"bad\.svm, line 61: 'x' is not a number"):
        read_svmlight(f"{url}/{kind}/bad.svm", blocksize=THIRD)


def test_lines_may_be_longer_than_what_is_fetched_at_once(url):
    check(f"{url}/ranges/a.svm", 3, storage_options={"block_size": 16})


def test_storage_options_reach_the_workers(url, client):
    check(f"{url}/private/a.svm", 3, storage_options={"headers": KEY})
    with pytest.raises(FileNotFoundError, match="storage_options"):
        read_svmlight(f"{url}/private/a.svm")


def test_a_missing_file_and_a_broken_download_are_refused(url, backend):
    with pytest.raises(FileNotFoundError, match=r"No file matches .*other\.svm"):
        read_svmlight(f"{url}/ranges/other.svm")
    with pytest.raises(ValueError, match=r"a\.svm cannot be read"):
        read_svmlight(f"{url}/cut-off/a.svm")
