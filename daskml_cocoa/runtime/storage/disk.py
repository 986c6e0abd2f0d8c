"""Blocks kept on local disk, for data that does not fit in memory."""

import errno
import mmap
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from typing import IO, Generic, NamedTuple, TypeVar

import cloudpickle
import lz4.frame
import numpy as np

T = TypeVar("T")
Folder = str | os.PathLike[str]

# Bytes stored as they are can be mapped at no cost, so compression has to save this much.
_WORTH_COMPRESSING = 0.75
# A pickle is larger than this, apart from its arrays, only if it holds data too, such as strings.
_SKELETON_BYTES = 1 << 14


def as_folders(external_memory: object) -> tuple[str, ...]:
    """What a user gave as `external_memory`. None is no folders."""
    if external_memory is None:
        return ()
    folders = external_memory if isinstance(external_memory, list | tuple) else [external_memory]
    paths = tuple(os.fspath(each) for each in folders if isinstance(each, str | os.PathLike))
    if not paths or len(paths) < len(folders) or any("://" in path for path in paths):
        raise ValueError(
            f"external_memory must be a folder or a list of folders on the workers' own disks, not "
            f"{external_memory!r}."
        )
    return paths


class _Extent(NamedTuple):
    file: IO[bytes]
    offset: int
    size: int
    compressed: bool = False


class _Mapping(mmap.mmap):
    """Remembers where it starts, so that views of it need never be written again."""

    origin: _Extent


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
    compress : bool
        If not, reading is mapping, and an array that is already mapped from another such list is
        not written at all. That list must then stay open.
    """

    def __init__(
        self,
        folders: Sequence[Folder],
        blocks: Iterable[T] = (),
        first_folder: int = 0,
        compress: bool = True,
    ) -> None:
        turn = first_folder % len(folders)
        self._folders = [os.path.expanduser(each) for each in (*folders[turn:], *folders[:turn])]
        self._files: list[IO[bytes]] = []
        self._index: list[tuple[bytes | _Extent, list[_Extent]]] = []
        self._compress, self._writing = compress, threading.Lock()
        self._cleanup = ExitStack()
        weakref.finalize(self, self._cleanup.close)
        try:
            for block in blocks:
                self.append(block)
        except BaseException:
            self.close()
            raise

    def append(self, block: T) -> int:
        """Write a block, and return its position."""
        skeleton, buffers = _split(block)
        with self._writing:
            turn = len(self) % len(self._folders)
            with _explaining(self._folders[turn]):
                if turn == len(self._files):
                    os.makedirs(self._folders[turn], exist_ok=True)
                    file = tempfile.TemporaryFile(dir=self._folders[turn], buffering=0)  # noqa: SIM115
                    self._files.append(self._cleanup.enter_context(file))
                    _allow_more_files(file.fileno())
                write = partial(_write, self._files[turn], self._compress)
                extents = [
                    (not self._compress and _find_on_disk(buffer)) or write(buffer.raw())
                    for buffer in buffers
                ]
                large = len(skeleton) > _SKELETON_BYTES
                self._index.append((write(memoryview(skeleton)) if large else skeleton, extents))
            return len(self) - 1

    def __len__(self) -> int:
        return len(self._index)

    def __getitem__(self, position: int) -> T:
        return self._load(position, _read)

    def lazily(self, position: int) -> T:
        """A block whose pages are read only when they are touched."""
        return self._load(position, _map)

    def in_place(self, position: int) -> T:
        """Like `lazily`, but writing to its arrays changes the file. It must not be compressed."""
        return self._load(position, partial(_map, access=mmap.ACCESS_WRITE))

    def __iter__(self) -> Iterator[T]:
        """Read the blocks in order. Wrap this in `prefetched` to overlap reading with work."""
        return (self[position] for position in range(len(self)))

    def close(self) -> None:
        self._cleanup.close()

    def _load(self, position: int, read: Callable[[_Extent], bytes | memoryview]) -> T:
        skeleton, extents = self._index[position]
        pickled = read(skeleton) if isinstance(skeleton, _Extent) else skeleton
        return pickle.loads(pickled, buffers=[read(extent) for extent in extents])


def is_mapped(matrix: object) -> bool:
    """Whether a dense or sparse matrix is a view of a `DiskBlocks` file."""
    return isinstance(_owner(getattr(matrix, "data", None)), _Mapping)


def prefetched(blocks: Iterable[T]) -> Iterator[T]:
    """Iterate while another thread is already reading the next block."""
    source = iter(blocks)

    def take() -> list[T]:
        return list(islice(source, 1))

    with ThreadPoolExecutor(1, thread_name_prefix="prefetch") as reader:
        ahead = reader.submit(take)
        while taken := ahead.result():
            ahead = reader.submit(take)
            yield taken[0]


def _allow_more_files(descriptor: int) -> None:
    """Each list keeps its files open, and the usual soft limit would end at a thousand blocks.

    A new descriptor is the lowest that is free. Half of the limit is left for mappings and sockets.
    """
    with suppress(ImportError, ValueError):  # Windows has no such limit, and macOS a hidden one
        import resource

        allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 2 * descriptor > allowed > 0:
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


def _split(block: object) -> tuple[bytes, list[pickle.PickleBuffer]]:
    buffers: list[pickle.PickleBuffer] = []
    return cloudpickle.dumps(block, protocol=5, buffer_callback=buffers.append), buffers


def _owner(view: object) -> object:
    while isinstance(view, memoryview | np.ndarray):
        view = view.obj if isinstance(view, memoryview) else view.base
    return view


def drop_pages(array: object) -> None:
    """If it is mapped from a file, have it stop counting as memory until it is touched again."""
    if isinstance(owner := _owner(array), _Mapping) and hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)


def _find_on_disk(buffer: pickle.PickleBuffer) -> _Extent | None:
    owner = _owner(memoryview(buffer))
    if not isinstance(owner, _Mapping):
        return None
    part, whole = (np.frombuffer(each, np.uint8) for each in (buffer.raw(), owner))
    offset = owner.origin.offset + part.ctypes.data - whole.ctypes.data
    return _Extent(owner.origin.file, offset, len(part))


def _write(file: IO[bytes], compress: bool, raw: memoryview) -> _Extent:
    packed = lz4.frame.compress(raw) if compress else raw
    compressed = len(packed) < _WORTH_COMPRESSING * len(raw)
    data = memoryview(packed) if compressed else raw
    end = file.seek(0, os.SEEK_END)
    offset = file.seek(end + -end % mmap.ALLOCATIONGRANULARITY)
    extent = _Extent(file, offset, len(data), compressed)
    while data:  # an unbuffered write may be partial
        data = data[file.write(data) :]
    return extent


def _map(extent: _Extent, access: int = mmap.ACCESS_READ) -> bytes | memoryview:
    if extent.size == 0:
        return b""
    lead = extent.offset % mmap.ALLOCATIONGRANULARITY
    origin = _Extent(extent.file, extent.offset - lead, extent.size + lead)
    mapped = _Mapping(origin.file.fileno(), origin.size, access=access, offset=origin.offset)
    mapped.origin = origin
    return lz4.frame.decompress(mapped) if extent.compressed else memoryview(mapped)[lead:]


def _read(extent: _Extent) -> bytes | memoryview:
    data = _map(extent)
    if isinstance(data, memoryview):  # so that it is the reading thread that waits for the disk
        np.frombuffer(data, np.uint8)[:: mmap.PAGESIZE].max()
    return data
