"""The files that users name: paths, fsspec URLs and open files.

A write leaves the old file or the new one, whatever fails, and gives nobody access who had none.
"""

import io
import os
import re
import shutil
import stat
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import IO, TYPE_CHECKING, TypeAlias

from ._lazy import deferred

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

fsspec = deferred("fsspec")  # which a process that only loads a local model does without

Location: TypeAlias = str | os.PathLike[str]
File: TypeAlias = Location | IO[bytes]
StorageOptions: TypeAlias = Mapping[str, object] | None

_SPOOL_BYTES = 8 << 20
_SECRETS = re.compile(r"(?<=://)[^/@:]*:[^/]*@|\?.*")  # a password, and a signed URL's query


def spool() -> IO[bytes]:
    """A temporary file that only its owner can read, and that stays in memory while it is small."""
    return tempfile.SpooledTemporaryFile(_SPOOL_BYTES)


def shown(file: File) -> str:
    """A file's name for a message, without any credentials."""
    if not isinstance(file, str | os.PathLike):
        name = getattr(file, "name", None)
        return shown(name) if isinstance(name, str) else "The open file"
    name = os.fspath(file)
    return _SECRETS.sub("", name) if _is_url(name) else name


def locate(
    location: Location, storage_options: StorageOptions = None
) -> tuple["AbstractFileSystem", str]:
    """The filesystem of a path or URL, and the path within it."""
    name = os.fspath(location)
    if _is_url(name):
        filesystem, path = fsspec.url_to_fs(name, **storage_options or {})
        filesystem.invalidate_cache(path)  # or an old listing hides what another process wrote
        return filesystem, path
    protocol, colon, _ = name.partition(":/")
    if colon and protocol in fsspec.available_protocols() and not os.path.exists(f"{protocol}:"):
        raise ValueError(
            f"{name} looks like a URL that has lost a slash, as it does in a pathlib.Path. Give "
            f"it as a string that begins with '{protocol}://'."
        )
    return fsspec.filesystem("file"), os.path.abspath(os.path.expanduser(name))


@contextmanager
def reading(file: File, storage_options: StorageOptions = None) -> Iterator[IO[bytes]]:
    """Open a path or URL. A file that is open already is read from where it is, and left open."""
    if not isinstance(file, str | os.PathLike):
        yield _checked(file, "read")
    elif _is_url(os.fspath(file)):
        filesystem, path = locate(file, storage_options)
        with filesystem.open(path, "rb", block_size=0 if "://" in path else None) as opened:
            yield opened  # HTTP keeps its "://", and with no block size needs no byte ranges
    else:
        with open(os.path.expanduser(file), "rb") as opened:
            yield opened


@contextmanager
def replacing(
    file: File, storage_options: StorageOptions = None, private: bool = False
) -> Iterator[IO[bytes]]:
    """Replace a path or URL, or write to an open file, once the block has ended without error."""
    if isinstance(file, str | os.PathLike):
        with replacing_in(*locate(file, storage_options), private=private) as draft:
            yield draft
    else:
        with _copying_to(_checked(file, "write")) as draft:
            yield draft


def replacing_in(
    filesystem: "AbstractFileSystem", path: str, private: bool = False, prefix: str = ""
) -> AbstractContextManager[IO[bytes]]:
    """Until it is whole, a file that is not on S3 is beside its target, named `{prefix}.*.partial`.

    A `private` file holds users' data, and so is never left readable by everyone.
    """
    name = f"{prefix}.{uuid.uuid4().hex}.partial"
    if isinstance(filesystem, fsspec.get_filesystem_class("file")):
        return _replacing_here(path, name, private)
    if is_s3(filesystem):
        return _uploading(filesystem, path)
    folder, slash, _ = path.rpartition("/")
    return _replacing_there(filesystem, path, folder + slash + name)


def is_s3(filesystem: "AbstractFileSystem") -> bool:
    return "s3" in filesystem.protocol


@contextmanager
def _uploading(filesystem: "AbstractFileSystem", path: str) -> Iterator[IO[bytes]]:
    """S3 shows an object only once it is whole. With no draft, the right to put it is enough."""
    with tempfile.TemporaryDirectory() as folder:
        with open(whole := os.path.join(folder, "upload"), "wb") as file:
            yield file
        with as_os_errors():
            filesystem.put_file(whole, path)


@contextmanager
def _replacing_here(path: str, draft_name: str, private: bool) -> Iterator[IO[bytes]]:
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must stay one
        with open(path, "wb") as stream, _copying_to(stream) as spooled:
            yield spooled
        return
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), draft_name)
    mode = 0o600 if private or os.path.exists(target) else 0o666
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            _keep_access(target, draft, private)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.filename != draft:
            raise
        raise OSError(error.errno, error.strerror, path) from error  # the name that the user gave
    finally:
        with suppress(OSError):
            os.unlink(draft)


def _keep_access(target: str, draft: str, private: bool) -> None:
    """Give the draft the owner, group, mode and access list of the file that it will replace."""
    try:
        old = os.stat(target)
    except FileNotFoundError:
        return
    if os.name != "posix" or (private and old.st_mode & stat.S_IROTH):
        return
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):
        with suppress(OSError):  # only root may give a file away
            os.chown(draft, owner, group)
    with suppress(OSError):  # some filesystems have no modes
        shutil.copystat(target, draft)
        if os.stat(draft).st_gid != old.st_gid:  # another group's rights are not this one's
            os.chmod(draft, stat.S_IMODE(old.st_mode) & ~stat.S_IRWXG)


@contextmanager
def _replacing_there(
    filesystem: "AbstractFileSystem", path: str, draft: str
) -> Iterator[IO[bytes]]:
    """A store commits whatever was written when a file is closed, hence the draft there too."""
    with spool() as file:
        yield file
        file.seek(0)
        try:
            with as_os_errors():
                with filesystem.open(draft, "wb") as upload:
                    shutil.copyfileobj(file, upload)
                filesystem.mv(draft, path)
        except BaseException:
            with suppress(Exception):
                filesystem.rm_file(draft)
            raise


@contextmanager
def as_os_errors() -> Iterator[None]:
    """Each store's client has errors of its own, which callers cannot name."""
    try:
        yield
    except (OSError, MemoryError):
        raise
    except Exception as error:
        raise OSError(f"{type(error).__name__}: {error}") from error


@contextmanager
def _copying_to(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    with spool() as file:
        yield file
        file.seek(0)
        shutil.copyfileobj(file, stream)
    stream.flush()


def _is_url(name: str) -> bool:
    return "://" in name


def _checked(file: IO[bytes], method: str) -> IO[bytes]:
    if isinstance(file, io.TextIOBase) or not hasattr(file, method):
        raise ValueError(
            f"path must be a path, a URL or a file that is open in mode '{method[0]}b', not a "
            f"{type(file).__name__}."
        )
    return file
