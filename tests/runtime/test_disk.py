import errno
import gc
import os
import resource
import signal
import threading

import numpy as np
import pytest
from scipy import sparse

from daskml_cocoa.runtime.storage.disk import DiskBlocks, prefetched


def files_open_in(folder):
    """The files have no names, so look for them among this process's descriptors."""
    links = (f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd"))
    return [link for link in links if os.path.realpath(link).startswith(str(folder))]


def test_blocks_come_back_equal(tmp_path):
    rng = np.random.default_rng(0)
    blocks = [
        (rng.random((70, 30)), np.zeros(0), "noise"),
        (np.asfortranarray(np.ones((300, 200), np.uint8)), np.arange(5), "constant"),
        (rng.random(10)[::2], np.zeros((0, 3)), "strided"),
    ]
    stored = DiskBlocks([tmp_path / "a", tmp_path / "b"], blocks)
    assert len(stored) == 3
    np.testing.assert_equal(list(stored), blocks)
    np.testing.assert_equal(stored[-1], blocks[-1])


def test_sparse_matrices_come_back_equal(tmp_path):
    matrix = sparse.random_array((50, 40), density=0.1, format="csr", rng=0)
    np.testing.assert_array_equal(DiskBlocks([tmp_path], [matrix])[0].toarray(), matrix.toarray())


def test_only_what_shrinks_is_compressed(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, 100_000, np.uint8)
    plain, packed = (DiskBlocks([tmp_path], [array]) for array in (noise, np.sort(noise)))
    assert plain._files[0].seek(0, os.SEEK_END) == noise.nbytes
    assert packed._files[0].seek(0, os.SEEK_END) < noise.nbytes / 10


def test_every_folder_is_used_and_then_left_empty(tmp_path):
    folders = [tmp_path / name for name in "abc"]
    stored = DiskBlocks(folders, [np.arange(9)] * 2, first_folder=2)
    assert [len(files_open_in(folder)) for folder in folders] == [1, 0, 1]
    del stored
    gc.collect()
    assert not files_open_in(tmp_path)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_failed_write_names_the_folder_and_frees_the_space(tmp_path):
    noise = np.random.default_rng(0).random(100_000)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(OSError, match="more free space") as caught:
            DiskBlocks([tmp_path], [noise, noise])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert caught.value.errno == errno.EFBIG
    assert str(tmp_path) in str(caught.value)
    assert not files_open_in(tmp_path)


def test_the_next_block_is_read_while_this_one_is_in_use():
    second_was_read = threading.Event()

    def blocks():
        yield "first"
        second_was_read.set()
        yield "second"

    reader = prefetched(blocks())
    assert next(reader) == "first"
    assert second_was_read.wait(30)
    assert list(reader) == ["second"]


def test_a_reading_error_reaches_the_consumer():
    with pytest.raises(ZeroDivisionError):
        list(prefetched(1 / n for n in (1, 0)))


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    DiskBlocks(["~/spill"], [np.ones(3)])
    assert (tmp_path / "spill").is_dir()
