"""A worker's memory: the shares of its limit that a fit keeps to, and its allocator."""

import ctypes
import os
import platform
from typing import NamedTuple

from distributed import Worker

from daskml_cocoa.runtime import _distributed

# What a fit plans for. Dask pauses a worker at 0.8, and allocators waste a little.
CEILING = 0.72
# Past this, chunks go to disk as they are computed. The fit has not yet said what it needs.
CHUNK_SHARE = 0.4
# Past this, blocks do, however little the fit needs. It is where Dask starts its own spilling.
DATA_SHARE = 0.6
# The most that one task's chunks may take, since Dask brings them all into memory before it starts.
WAVE_SHARE = 0.1
# A worker that Dask has spawned, once it has imported our libraries and loaded the kernels. To
# compile them takes about 60 MB more, for which `CEILING` leaves room.
PROCESS_BYTES = 384 << 20
# What any worker has room for, so that small fits need not ask.
SMALL_BYTES = 32 << 20

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES, _LARGEST_REUSED = 32 << 20, 8 << 20
_GLIBC_MMAP_THRESHOLD = 128 << 10


class Room(NamedTuple):
    """What the account allows a fit on one worker. Shares are of its limit, for the process."""

    threads: int
    for_data: float  # past this share, blocks go to disk
    for_state: float  # and past this one, so does the state that can
    buffers: float  # in bytes
    spare: float  # bytes that a leader may ask for, without a new placement
    reuse: bool  # whether the allocator may keep freed memory


def has_room(worker: Worker, share: float) -> bool:
    used, limit = _distributed.memory_use(worker)
    return not limit or used < share * limit


def reuse_freed_memory(reuse: bool) -> None:
    """Switch reuse on, or go back to what the environment asked for.

    Dask's nanny sets MALLOC_TRIM_THRESHOLD_, after which glibc maps every array above 128 kB afresh
    and unmaps it when freed. A round makes many such temporaries, and faulting their pages in again
    can take a third of its time.
    """
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_")
    if not trim or platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    mmap = os.environ.get("MALLOC_MMAP_THRESHOLD_", _GLIBC_MMAP_THRESHOLD)
    libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES if reuse else int(trim))
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED if reuse else int(mmap))
    if not reuse:
        libc.malloc_trim(0)
