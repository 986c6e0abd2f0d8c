"""Telling an adaptive cluster how many workers the fits on it can use.

Dask goes by the tasks that wait. A fit has one task for each thread that it already has, so left
alone the cluster would never grow, nor replace a worker that leaves.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import distributed  # noqa: F401  (a package before its modules: see `_lazy`)
from distributed.deploy import Adaptive

_lock = threading.Lock()
# For each `Adaptive` in use: the user's minimum, and then what each fit has asked for.
_minimums: dict[Adaptive, list[int]] = {}


@contextmanager
def raised_minimum(adaptive: Adaptive, n_workers: int) -> Iterator[None]:
    wanted = min(n_workers, adaptive.maximum)
    with _lock:
        asked = _minimums.setdefault(adaptive, [adaptive.minimum])
        asked.append(wanted)
        adaptive.minimum = max(asked)
    try:
        yield
    finally:
        with _lock:
            del asked[asked.index(wanted, 1)]
            adaptive.minimum = max(asked)
            if len(asked) == 1:
                del _minimums[adaptive]
