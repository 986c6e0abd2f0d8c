"""All that we use of the private parts of `distributed`.

`tests/runtime/test_distributed.py` checks what it assumes of them.
"""

import asyncio
import socket
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


def event_loop(node: Any) -> asyncio.AbstractEventLoop:
    """That of a client or a worker."""
    return node.loop.asyncio_loop


def submit(node: Any, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """From another thread, start a coroutine on a client's or a worker's event loop."""
    return asyncio.run_coroutine_threadsafe(coroutine, event_loop(node))


async def ask_scheduler(client: Any, handler: str, **details: Any) -> Any:
    """We use "ncores", "ncores_running", "identity", "events" and "proxy"."""
    return await getattr(client.scheduler, handler)(**details)


def count_threads(worker: Any) -> int:
    return worker.state.nthreads


def memory_use(worker: Any) -> tuple[int, int | None]:
    """The process's bytes and its limit, as Dask compares them to decide on a pause."""
    return worker.monitor.get_process_memory(), worker.memory_manager.memory_limit


def adaptive_of(client: Any) -> Any:
    """The `Adaptive` that scales the client's cluster, if this process runs one."""
    return getattr(client.cluster, "_adaptive", None)


def holds_task(worker: Any, key: str) -> bool:
    return key in worker.state.tasks


def add_handlers(worker: Any, **handlers: Callable[..., Any]) -> None:
    """A handler whose first argument is `comm` gets the connection that the call came by."""
    worker.handlers.update(handlers)


async def call_handler(worker: Any, address: str, handler: str, **arguments: Any) -> Any:
    return await getattr(worker.rpc(address), handler)(**arguments)


async def open_socket(worker: Any, address: str, handler: str, **arguments: Any) -> socket.socket:
    """Call another worker's handler over a new TCP connection, and keep that connection."""
    from distributed.comm import connect

    comm = await connect(address, **worker.connection_args)
    await comm.write({"op": handler, "reply": False, **arguments})
    return detach(comm)


def detach(comm: Any) -> socket.socket:
    """The non-blocking socket under one of Dask's TCP connections, which Dask then forgets."""
    own = comm.stream.socket.dup()
    comm.abort()
    return own


def actor_home(actor: Any) -> str:
    return actor._address


async def call_actor(node: Any, address: str, key: str, method: str, *args: Any) -> Any:
    """What `distributed.Actor` sends, without its need for a client on every worker."""
    request = {"actor": key, "function": method, "args": list(args)}
    if not hasattr(node, "handlers"):  # a client, which may have no route to the workers
        message = {"op": "actor_execute", **request}
        return (await ask_scheduler(node, "proxy", worker=address, msg=message))["result"]
    if address == node.address:
        return await getattr(node.state.actors[key], method)(*args)
    return (await call_handler(node, address, "actor_execute", **request))["result"]
