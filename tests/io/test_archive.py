"""An archive that would unpack to too much is refused before any of it is unpacked."""

import io
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from daskml_cocoa import Ridge, load_model, save_model
from daskml_cocoa.io import archive
from daskml_cocoa.runtime import Checkpoint
from tests.catalogue import clean_fit

MEGABYTE = 1 << 20


@pytest.fixture(autouse=True)
def _a_limit_that_is_quick_to_reach(monkeypatch):
    monkeypatch.setattr(archive, "FREE_BYTES", 4 * MEGABYTE)


def repacked(model, changes, method=zipfile.ZIP_DEFLATED):
    save_model(model, file := io.BytesIO())
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(result := io.BytesIO(), "w", method) as new:
        for name in old.namelist():
            if (content := changes.get(name, bytes)(old.read(name))) is not None:
                new.writestr(name, content)
    return result.getvalue()


def assert_refused_in_little_memory(load, message):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            load()
        assert tracemalloc.get_traced_memory()[1] < MEGABYTE
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("entry", "megabytes"), [("0.npy", 8), ("model.json", 2)])
def test_a_model_file_past_the_limit(entry, megabytes):
    content = repacked(clean_fit("Ridge"), {entry: lambda old: old + b" " * megabytes * MEGABYTE})
    assert_refused_in_little_memory(
        lambda: load_model(io.BytesIO(content)), "limit is 100 times its size.*max_bytes"
    )


def test_an_entry_that_understates_its_size():
    content = bytearray(repacked(clean_fit("Ridge"), {"model.json": lambda _: b" " * 8 * MEGABYTE}))
    struct.pack_into("<I", content, content.index(b"PK\x01\x02") + 24, 100)
    assert_refused_in_little_memory(lambda: load_model(io.BytesIO(content)), "damaged")


def test_an_array_that_overstates_its_shape():
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**8,)}
    np.lib.format.write_array_header_1_0(entry := io.BytesIO(), header)
    content = repacked(clean_fit("Ridge"), {"0.npy": lambda _: entry.getvalue()})
    assert_refused_in_little_memory(lambda: load_model(io.BytesIO(content)), "its length")


def test_a_method_that_unpacks_without_bound():
    with pytest.raises(ValueError, match="another method"):
        load_model(io.BytesIO(repacked(clean_fit("Ridge"), {}, zipfile.ZIP_BZIP2)))


def test_a_checkpoint_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("daskml_cocoa.runtime.recovery.checkpoint._SAVE_SECONDS", 0)
    Checkpoint(tmp_path, "a fit").offer(None, lambda: ({}, None))
    (path,) = tmp_path.iterdir()
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as entries:
        entries.writestr("model/coef.npy", bytes(8 * MEGABYTE))
    assert_refused_in_little_memory(Checkpoint(tmp_path, "a fit").load, "100 times.*Delete it")


def test_a_wide_model_of_zeros_loads_as_saved_and_without_its_padding_on_request():
    model = Ridge()
    model.coef_, model.intercept_ = np.eye(1, MEGABYTE)[0], 0.0
    save_model(model, file := io.BytesIO())
    assert len(file.getvalue()) < model.coef_.nbytes / 90
    assert_array_equal(load_model(io.BytesIO(file.getvalue())).coef_, model.coef_)

    bare = repacked(model, {"padding": lambda _: None})
    for max_bytes in (None, 8 * MEGABYTE):
        with pytest.raises(ValueError, match="too large"):
            load_model(io.BytesIO(bare), max_bytes=max_bytes)
    assert_array_equal(load_model(io.BytesIO(bare), max_bytes=9 * MEGABYTE).coef_, model.coef_)
