"""One BLAS thread per block: blocks are the parallelism, and sums must not depend on core count.

Some libraries have one limit for the process, which the last holder out must lift. Others have a
limit for each thread, which every thread that computes must set.
"""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

Limits = list[tuple[LibController, int]]

_lock = threading.Lock()
_holders = 0
_lifted: Limits = []  # the process's limits before the first holder came


@cache
def _libraries(per_thread: bool) -> list[LibController]:
    def limits_each_thread(library: LibController) -> bool:
        if isinstance(library, OpenBLASController):
            return library.threading_layer == "openmp"
        return library.internal_api == "mkl"

    loaded = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in loaded if limits_each_thread(library) == per_thread]


def _set(limits: Limits) -> None:
    """threadpoolctl obeys only the thread that set OpenBLAS's limit last, unless it is told to
    forget that thread. Our first holder and our last are often different threads."""
    for library, threads in limits:
        OpenBLASController.clear_controlling_thread(force=True)
        library.set_num_threads(threads)
        OpenBLASController.clear_controlling_thread()


def _make_serial(per_thread: bool) -> Limits:
    """Returns the limits that it replaced."""
    before = [(library, library.num_threads) for library in _libraries(per_thread)]
    _set([(library, 1) for library, _ in before])
    return before


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, on this thread and on those of any `serial_pool`."""
    global _holders, _lifted
    with _lock:
        own = _make_serial(per_thread=True)
        if _holders == 0:
            _lifted = _make_serial(per_thread=False)
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            _set(own if _holders else own + _lifted)


def _start_serial() -> None:
    with _lock:
        _make_serial(per_thread=True)


def serial_pool(threads: int) -> ThreadPoolExecutor:
    """Threads to compute on, while another holds `serial_blas`."""
    return ThreadPoolExecutor(threads, initializer=_start_serial)
