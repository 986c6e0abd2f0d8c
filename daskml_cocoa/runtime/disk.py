"""Blocks kept on local disk, for data that does not fit in memory."""

import errno
import mmap
import os
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import IO, Any, Generic, NamedTuple, TypeVar

import lz4.frame
import numpy as np

T = TypeVar("T")
Folder = str | os.PathLike[str]

# Bytes stored as they are can be mapped at no cost, so compression has to save this much.
_WORTH_COMPRESSING = 0.75


def as_folders(external_memory: Any) -> tuple[str, ...]:
    """What a user gave as `external_memory`. None is no folders."""
    if external_memory is None:
        return ()
    folders = external_memory if isinstance(external_memory, list | tuple) else [external_memory]
    if not folders or not all(isinstance(folder, str | os.PathLike) for folder in folders):
        raise ValueError(
            f"external_memory must be a folder or a list of folders, not {external_memory!r}."
        )
    return tuple(map(os.fspath, folders))


class _Extent(NamedTuple):
    offset: int
    size: int
    compressed: bool


class DiskBlocks(Generic[T]):
    """A list of objects whose arrays are compressed on disk, dealt in turn to several folders.

    The files have no names, so the operating system removes them when this object is closed or
    collected, and also when its process is killed. Arrays come back read-only.

    Parameters
    ----------
    folders : sequence of paths
        Where to write, ideally one folder a disk. Those that do not exist are created.
    blocks : iterable
        The first blocks: any picklable objects. Only one is in memory at a time.
    first_folder : int
        The folder that gets block 0, so that many short lists also use every disk.
    """

    def __init__(
        self, folders: Sequence[Folder], blocks: Iterable[T] = (), first_folder: int = 0
    ) -> None:
        turn = first_folder % len(folders)
        self._folders = [os.path.expanduser(each) for each in (*folders[turn:], *folders[:turn])]
        _allow_many_files()
        self._files: list[IO[bytes]] = []
        self._index: list[tuple[bytes, list[_Extent]]] = []
        self._cleanup = ExitStack()
        weakref.finalize(self, self._cleanup.close)
        try:
            for block in blocks:
                self.append(block)
        except BaseException:
            self.close()
            raise

    def append(self, block: T) -> None:
        buffers: list[pickle.PickleBuffer] = []
        skeleton = pickle.dumps(block, protocol=5, buffer_callback=buffers.append)
        turn = len(self) % len(self._folders)
        folder = self._folders[turn]
        with _explaining(folder):
            if turn == len(self._files):
                os.makedirs(folder, exist_ok=True)
                file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
                self._files.append(self._cleanup.enter_context(file))
            extents = [_write(self._files[turn], buffer.raw()) for buffer in buffers]
        self._index.append((skeleton, extents))

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, position: int) -> T:
        skeleton, extents = self._index[position]
        file = self._files[position % len(self) % len(self._folders)]
        return pickle.loads(skeleton, buffers=[_read(file, extent) for extent in extents])

    def __iter__(self) -> Iterator[T]:
        """Read the blocks in order. Wrap this in `prefetched` to overlap reading with work."""
        return (self[position] for position in range(len(self)))

    @property
    def nbytes(self) -> int:
        """The size of the stored arrays, after compression."""
        return sum(extent.size for _, extents in self._index for extent in extents)

    def close(self) -> None:
        self._cleanup.close()


def prefetched(blocks: Iterable[T]) -> Iterator[T]:
    """Iterate while another thread is already reading the next block."""
    source, end = iter(blocks), object()
    with ThreadPoolExecutor(1, thread_name_prefix="prefetch") as reader:
        ahead: Any = reader.submit(next, source, end)
        while (block := ahead.result()) is not end:
            ahead = reader.submit(next, source, end)
            yield block


@cache
def _allow_many_files() -> None:
    """Each list keeps its files open, and the usual soft limit would end at a thousand blocks."""
    with suppress(ImportError, ValueError):  # Windows has no such limit, and macOS a hidden one
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@contextmanager
def _explaining(folder: Folder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "Give writable folders with more free space, or more folders."
        if error.errno == errno.EMFILE:
            remedy = "Raise the workers' limit (ulimit -Hn), or use larger chunks or more workers."
        raise OSError(
            error.errno,
            f"Cannot write blocks to the folder {os.fspath(folder)!r}: {error.strerror}. {remedy}",
        ) from error


def _write(file: IO[bytes], raw: memoryview) -> _Extent:
    packed = lz4.frame.compress(raw)
    compressed = len(packed) < _WORTH_COMPRESSING * len(raw)
    data = memoryview(packed) if compressed else raw
    end = file.seek(0, os.SEEK_END)
    extent = _Extent(file.seek(end + -end % mmap.ALLOCATIONGRANULARITY), len(data), compressed)
    while data:  # an unbuffered write may be partial
        data = data[file.write(data) :]
    return extent


def _read(file: IO[bytes], extent: _Extent) -> Any:
    if extent.size == 0:
        return b""
    mapped = mmap.mmap(file.fileno(), extent.size, access=mmap.ACCESS_READ, offset=extent.offset)
    if extent.compressed:
        return lz4.frame.decompress(mapped)
    # Touch every page, so that it is the reading thread that waits for the disk.
    np.frombuffer(mapped, np.uint8)[:: mmap.PAGESIZE].max()
    return mapped
