"""How a fit uses a worker's memory. Dask pauses a worker at 80% of its limit."""

import ctypes
import os
import platform

from distributed import Worker

from daskml_cocoa.runtime import _distributed

# Once the whole process uses this much, further chunks of the input go to disk; then blocks do too.
# The rest is for the solver's state and for the blocks in use.
CHUNK_SHARE, BLOCK_SHARE = 0.4, 0.5
# The most that one task's chunks may take, since Dask brings them all into memory before it starts.
LOAD_SHARE = 0.1
# What no spilling can make room for.
MOST_SHARE = 0.7
# What any worker has room for, so that small fits need not ask.
SMALL_BYTES = 32 << 20

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES, _LARGEST_REUSED = 32 << 20, 8 << 20
_GLIBC_MMAP_THRESHOLD = 128 << 10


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
