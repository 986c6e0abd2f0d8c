"""Let a worker reuse the memory that it frees, for as long as a fit is on it.

Dask's nanny sets MALLOC_TRIM_THRESHOLD_, after which glibc maps every array above 128 kB afresh
and unmaps it when freed. A round makes many such temporaries, and faulting their pages in again
can take a third of its time.
"""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_KEPT_BYTES, _LARGEST_REUSED = 32 << 20, 8 << 20
_GLIBC_MMAP_THRESHOLD = 128 << 10


def reuse_freed_memory(reuse: bool) -> None:
    """Switch reuse on, or go back to what the environment asked for."""
    trim = os.environ.get("MALLOC_TRIM_THRESHOLD_")
    if not trim or platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    mmap = os.environ.get("MALLOC_MMAP_THRESHOLD_", _GLIBC_MMAP_THRESHOLD)
    libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES if reuse else int(trim))
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_REUSED if reuse else int(mmap))
    if not reuse:
        libc.malloc_trim(0)
