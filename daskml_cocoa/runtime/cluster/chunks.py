"""The user's chunks on the workers: in memory while there is room, and then on local disk.

Dask's own spilling writes a chunk again after every read. Here it is written once, and its future
holds only its place.
"""

import pickle
from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass
from typing import TypeVar, cast

import cloudpickle
import numpy as np
from distributed import get_worker

from daskml_cocoa._typing import Shaped
from daskml_cocoa.runtime import _distributed
from daskml_cocoa.runtime.recovery.digest import Expected, digest
from daskml_cocoa.runtime.shard import StateLost

from .memory import has_room
from .plugin import ShardsPlugin, current_plugin

T = TypeVar("T")


@dataclass(frozen=True)
class SpilledChunk:
    worker: Hashable  # its name, which unlike its address is the same to the scheduler
    address: str
    file: str
    position: int
    digest: bytes


def hold_chunk(session_id: str, share: float, chunk: T) -> T | SpilledChunk:
    """The task that takes over from the last one of the user's graph.

    The chunk stays in memory while the worker uses less than that `share` of its limit.
    """
    worker = get_worker()
    if is_spilled(chunk) or has_room(worker, share):
        return chunk
    name, file = current_plugin().chunk_file(session_id, worker.get_current_task())
    home = worker.name, _distributed.address_of(worker)
    return SpilledChunk(*home, name, file.append(chunk), digest(chunk))


def is_spilled(held: object) -> bool:
    return isinstance(held, SpilledChunk)


def digest_of(held: object) -> bytes:
    return held.digest if isinstance(held, SpilledChunk) else digest(held)


def read_chunk(
    function: Callable[[Shaped], T],
    expected: Expected | None,
    held: object,
    plugin: ShardsPlugin | None = None,
) -> T:
    """`function` of a chunk, unless it has changed. One on disk is read by the worker there.

    The plugin is needed only outside the task's own thread.
    """
    if expected:
        expected.compare(digest_of(held))
    if not isinstance(held, SpilledChunk):
        return function(held)
    plugin = plugin or current_plugin()
    if held.address == _distributed.address_of(worker := plugin.worker):
        return _read_here(function, held, plugin)
    request = cloudpickle.dumps((_read_here, function, held))
    try:
        call = _distributed.call_handler(worker, held.address, "cocoa_read", request=request)
        return pickle.loads(_distributed.submit(worker, call).result())
    except OSError as error:
        raise StateLost(f"cannot read a chunk from worker {held.address}") from error


def is_readable(names: Container[Hashable], held: object) -> bool:
    """Dask keeps a future alive when its worker retires, but the file that it names is gone."""
    if not isinstance(held, SpilledChunk):
        return True
    try:
        return held.worker in names and read_chunk(lambda _: True, None, held)
    except StateLost:
        return False


def _read_here(function: Callable[[Shaped], T], held: SpilledChunk, plugin: ShardsPlugin) -> T:
    file = plugin.chunk_files.get(held.file)
    if file is None:
        raise StateLost(f"a chunk is no longer on the disk of worker {held.address}")
    result = function(file.lazily(held.position))
    # A few columns of each row would keep every page of the chunk mapped.
    if isinstance(result, np.ndarray) and not result.flags.forc:
        return cast(T, result.copy("K"))
    return result
