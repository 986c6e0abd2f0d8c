"""Local and remote text files as spans of whole lines, which any worker can read."""

import codecs
import io
import os
import posixpath
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import dask  # noqa: F401  (a package before its modules: see `_lazy`)
import fsspec
from dask.base import tokenize
from dask.utils import parse_bytes
from fsspec.compression import compr
from fsspec.utils import infer_compression

from daskml_cocoa._files import Location, StorageOptions, shown


@dataclass(frozen=True)
class Span:
    """The lines of a file that begin in `start..stop`. `stop=None` is the whole file."""

    filesystem: fsspec.AbstractFileSystem
    path: str
    version: str  # changes with what the filesystem says of the file
    start: int
    stop: int | None

    def read(self) -> bytes:
        text = self._whole() if self.stop is None else self._lines(self.stop)
        return text if self.start else text.removeprefix(codecs.BOM_UTF8)

    def _whole(self) -> bytes:
        stored: bytes = self.filesystem.cat_file(self.path)  # asks no server for a size or range
        compression = _compression(self.path)
        if compression == "zip":
            return _only_member(stored)
        with compr[compression](io.BytesIO(stored), mode="rb") as file:
            return bytes(file.read())

    def _lines(self, stop: int) -> bytes:
        before = max(self.start - 1, 0)
        with self.filesystem.open(self.path, "rb") as file:
            file.seek(before)
            text = file.read(stop - before)
            first = text.find(b"\n", 0, -1) + 1 if self.start else 0
            if self.start and not first:
                return b""
            rest = b"" if text.endswith(b"\n") else file.readline()
        return b"".join([memoryview(text)[first:], rest])


def find_spans(
    path: Location | Sequence[Location],
    blocksize: int | str | None,
    storage_options: StorageOptions,
) -> list[Span]:
    limit = None if blocksize is None else _in_bytes(blocksize)
    patterns = (
        [path]
        if isinstance(path, str | io.IOBase) or not isinstance(path, Iterable)
        else list(path)
    )
    if not all(isinstance(pattern, str | os.PathLike) for pattern in patterns):
        raise ValueError(
            f"path must be a path, a glob, a URL or a list of them, not {path!r:.80}. Workers "
            "cannot share an open file."
        )
    spans: list[Span] = []
    for pattern in patterns:
        filesystem, name = fsspec.url_to_fs(os.fspath(pattern), **storage_options or {})
        names = [name] if filesystem.isfile(name) else _visible_matches(filesystem, name)
        if not names:
            # Over HTTP, fsspec reports a refusal or a failed connection as absence.
            advice = " Check the address, and the credentials in storage_options."
            raise FileNotFoundError(
                f"No file matches {shown(pattern)}.{advice * ('://' in str(pattern))}"
            )
        for name in names:
            spans += _cut(filesystem, name, limit)
    if not spans:
        raise ValueError("The list of files is empty. Give at least one path.")
    return spans


def _in_bytes(blocksize: int | str) -> int:
    with suppress(ValueError, TypeError, AttributeError, OverflowError):
        if (size := parse_bytes(blocksize if isinstance(blocksize, str) else int(blocksize))) >= 1:
            return int(size)
    raise ValueError(
        f"blocksize must be at least one byte, as in '32 MiB', or None, not {blocksize!r}."
    )


def _visible_matches(filesystem: fsspec.AbstractFileSystem, pattern: str) -> list[str]:
    """As in a shell. Spark and macOS leave hidden files, such as `.part-0.crc`, beside the data."""

    def is_hidden(name: str) -> bool:
        return posixpath.basename(name).startswith(".")

    return sorted(n for n in filesystem.glob(pattern) if is_hidden(pattern) or not is_hidden(n))


def _cut(filesystem: fsspec.AbstractFileSystem, name: str, limit: int | None) -> Iterator[Span]:
    info = filesystem.info(name)
    if info["type"] == "directory":
        raise ValueError(f"{name} is a folder. Name its files, as in '{name}/*'.")
    size, version = info["size"] or 0, tokenize(filesystem.ukey(name), str(info))
    if limit is None or size <= limit or _compression(name) or not _seeks(filesystem, name, size):
        yield Span(filesystem, name, version, 0, None)
        return
    count = -(-size // limit)
    for start, stop in pairwise(size * k // count for k in range(count + 1)):
        yield Span(filesystem, name, version, start, stop)


def _seeks(filesystem: fsspec.AbstractFileSystem, name: str, size: int) -> bool:
    """Whether a read may begin anywhere. A server shows that only when asked for a range."""
    try:
        with filesystem.open(name, "rb") as file:
            file.seek(size - 1)
            return len(file.read(1)) == 1
    except (ValueError, OSError):
        return False


def _compression(name: str) -> str | None:
    is_url = name.startswith(("http://", "https://"))
    compression: str | None = infer_compression(name.partition("?")[0] if is_url else name)
    return compression


def _only_member(stored: bytes) -> bytes:
    """fsspec would read an archive's first file, and drop the others in silence."""
    with zipfile.ZipFile(io.BytesIO(stored)) as archive:
        names = [n for n in archive.namelist() if not (n.endswith("/") or "__MACOSX/" in n)]
        if len(names) != 1:
            raise ValueError(f"it holds {len(names)} files: choose as in 'zip://*.svm::data.zip'")
        return archive.read(names[0])
