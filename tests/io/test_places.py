"""Where model files go: paths, URLs and open files, and who can then read them."""

import errno
import gzip
import io
import os
import stat
import threading
import uuid
from pathlib import Path

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline

from daskml_cocoa import load_model, save_model
from tests.catalogue import clean_fit, make, table


class GuardedStore(MemoryFileSystem):
    """Wants a key. Like a real store, it keeps what it was sent before an upload broke."""

    protocol = "guarded"
    cachable = False

    def __init__(self, key=None, breaks=False):
        super().__init__()
        self.breaks = breaks
        if key != "secret":
            raise PermissionError("wrong key")

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("guarded://"))

    def _open(self, path, mode="rb", **options):
        file = super()._open(path, mode, **options)
        if self.breaks and "w" in mode:
            file.write(b"PK")
            raise RuntimeError("the upload broke")
        return file


@pytest.fixture(autouse=True)
def _in_an_empty_folder_with_the_usual_umask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def bucket():
    fsspec.register_implementation("guarded", GuardedStore, clobber=True)
    return uuid.uuid4().hex


def assert_is_ridge(loaded):
    assert_array_equal(loaded.coef_, clean_fit("Ridge").coef_)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def test_a_url_goes_to_its_store(bucket):
    for name in ("Lasso", "Ridge"):
        clean_fit(name).save_model(f"memory://{bucket}/m[1]")
    assert_is_ridge(load_model(f"memory://{bucket}/m[1]"))
    assert fsspec.filesystem("memory").ls(bucket, detail=False) == [f"/{bucket}/m[1]"]
    assert not os.listdir()


def test_a_file_url_and_a_home_folder_are_local(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    save_model(clean_fit("Ridge"), f"file://{tmp_path}/a")
    save_model(load_model("~/a"), "~/b")
    assert_is_ridge(load_model(f"file://{tmp_path}/b"))
    assert sorted(os.listdir()) == ["a", "b"]


def test_storage_options_reach_the_store_and_a_broken_upload_leaves_the_old_file(bucket):
    url, key = f"guarded://{bucket}/m", {"key": "secret"}
    with pytest.raises(PermissionError):
        clean_fit("Ridge").save_model(url)
    clean_fit("Ridge").save_model(url, storage_options=key)
    with pytest.raises(OSError, match="upload broke"):
        clean_fit("Lasso").save_model(url, storage_options=key | {"breaks": True})
    assert_is_ridge(load_model(url, storage_options=key))
    assert fsspec.filesystem("memory").ls(bucket, detail=False) == [f"/{bucket}/m"]


def test_an_open_file_is_used_from_where_it_is_and_left_open():
    (file := io.BytesIO()).write(b"my header")
    clean_fit("Ridge").save_model(file)
    file.seek(len(b"my header"))
    assert_is_ridge(load_model(file))
    assert not file.closed
    with gzip.open("m.gz", "wb") as packing:
        save_model(clean_fit("Ridge"), packing)
    with gzip.open("m.gz") as unpacking:
        assert_is_ridge(load_model(unpacking))


def test_a_pipe_carries_a_model_and_stays_a_pipe():
    os.mkfifo("pipe")
    saving = threading.Thread(target=clean_fit("Ridge").save_model, args=["pipe"], daemon=True)
    saving.start()
    assert_is_ridge(load_model("pipe"))
    saving.join()
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)


@pytest.mark.parametrize(
    ("path", "error", "message"),
    [
        (io.StringIO(), ValueError, "path must be .* 'wb'"),
        (None, ValueError, "path must be"),
        (Path("memory://bucket/m"), ValueError, "string that begins with 'memory://'"),
        ("absent/m.cocoa", FileNotFoundError, "absent/m.cocoa'$"),
        (".", IsADirectoryError, "Is a directory"),
    ],
)
def test_a_place_that_cannot_hold_a_model_is_named(path, error, message):
    with pytest.raises(error, match=message):
        clean_fit("Ridge").save_model(path)
    assert not os.listdir()


def test_swapped_arguments_are_refused():
    with pytest.raises(ValueError, match=r"save_model\(estimator, path\)"):
        save_model("m.cocoa", clean_fit("Ridge"))


def test_a_full_disk_leaves_the_old_file(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    clean_fit("Ridge").save_model("m")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        clean_fit("Lasso").save_model("m")
    assert_is_ridge(load_model("m"))
    assert os.listdir() == ["m"]


@pytest.mark.parametrize("chosen", [0o600, 0o640, 0o664])
def test_saving_over_a_file_keeps_its_mode_and_its_links(chosen):
    clean_fit("Lasso").save_model("m")
    assert mode("m") == 0o644
    os.chmod("m", chosen)
    os.symlink("m", "latest")
    clean_fit("Ridge").save_model("latest")
    assert mode("m") == chosen
    assert os.path.islink("latest")
    assert_is_ridge(load_model("m"))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_saving_over_a_file_keeps_its_owner():
    clean_fit("Lasso").save_model("m")
    os.chown("m", 1234, 5678)
    clean_fit("Ridge").save_model("m")
    assert (os.stat("m").st_uid, os.stat("m").st_gid) == (1234, 5678)


@pytest.mark.parametrize(("before", "after"), [(None, 0o600), (0o644, 0o600), (0o640, 0o640)])
@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline], ids=["alone", "step"])
def test_a_file_of_training_rows_is_not_for_everyone(wrap, before, after):
    if before:
        Path("m").touch(before)
    save_model(wrap(clean_fit("LabelSpreading")), "m")
    assert mode("m") == after


def test_the_credentials_in_a_checkpoint_url_are_not_saved():
    model = make("Ridge").fit(*table("Ridge"))
    model.set_params(checkpoint_dir="memory://ann:secret@bucket/fits?token=secret").save_model("m")
    loaded = load_model("m")
    assert "secret" not in repr(loaded.get_params())
    with pytest.raises(ValueError, match=r"memory://bucket/fits.*set_params\(checkpoint_dir="):
        loaded.fit(*table("Ridge"))
