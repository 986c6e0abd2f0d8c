"""Having workers compile while their data loads, and telling the client when they do."""

import os
import socket
import threading
from collections.abc import Iterable
from weakref import WeakKeyDictionary

from distributed import Client, Worker

from daskml_cocoa._compiling import notice

from .connection import Connection

_TOPIC = "daskml_cocoa.compiling"
_told: WeakKeyDictionary[Client, set[tuple[str, str]]] = WeakKeyDictionary()


def warm_up(connection: Connection, workers: Iterable[str], estimator: str) -> None:
    """Tell each worker, once, that a fit of this class is coming. Nothing waits for them."""
    if connection.client not in _told:
        with connection.explaining():
            connection.client.subscribe_topic(_TOPIC, lambda event: notice.announce())
    told = _told.setdefault(connection.client, set())
    if new := [address for address in workers if (address, estimator) not in told]:
        told.update((address, estimator) for address in new)
        connection.start_run(new, _begin, estimator, _process())


def _process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


def _begin(estimator: str, client: tuple[str, int], dask_worker: Worker) -> None:
    # Compiling changes the filters of warnings, which is not safe beside the user's own thread.
    if client != _process():
        notice.logger.filters = [lambda record: dask_worker.log_event(_TOPIC, {})]
        threading.Thread(target=_compile, args=[estimator], name="daskml_cocoa-compile").start()


def _compile(estimator: str) -> None:
    from daskml_cocoa._compiling.variants import calls_of, needed_by  # these import numba
    from daskml_cocoa._numba import jobs_ahead

    for job in jobs_ahead(needed_by(calls_of(estimator))):
        if threading.main_thread().is_alive():
            job.attempt()
