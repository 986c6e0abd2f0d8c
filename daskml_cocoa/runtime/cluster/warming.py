"""Having workers compile while their data loads, and telling the client when they do."""

import os
import socket
import threading
from collections.abc import Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from distributed import Client, Worker

from daskml_cocoa._compiling import notice

from .connection import Connection

_TOPIC = "daskml_cocoa.compiling"


class Coming(NamedTuple):
    """What is known of a fit before its data is read."""

    estimator: str = ""
    has_levels: bool = False


_told: WeakKeyDictionary[Client, set[tuple[str, Coming]]] = WeakKeyDictionary()


def warm_up(connection: Connection, workers: Iterable[str], fit: Coming) -> None:
    """Tell each worker, once, that such a fit is coming. Nothing waits for them."""
    if connection.client not in _told:
        with connection.explaining():
            connection.client.subscribe_topic(_TOPIC, lambda event: notice.announce())
    told = _told.setdefault(connection.client, set())
    if new := [address for address in workers if (address, fit) not in told]:
        told.update((address, fit) for address in new)
        connection.start_run(new, _begin, fit, _process())


def _process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


def _begin(fit: Coming, client: tuple[str, int], dask_worker: Worker) -> None:
    # Compiling changes the filters of warnings, which is not safe beside the user's own thread.
    if client != _process():
        notice.logger.filters = [lambda record: dask_worker.log_event(_TOPIC, {})]
        threading.Thread(target=_compile, args=[fit], name="daskml_cocoa-compile").start()


def _compile(fit: Coming) -> None:
    from daskml_cocoa._compiling.variants import calls_of, needed_by  # these import numba
    from daskml_cocoa._numba import jobs_ahead

    for job in jobs_ahead(needed_by(calls_of(*fit))):
        if threading.main_thread().is_alive():
            job.attempt()
