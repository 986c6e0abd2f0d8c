"""All that we use of the private parts of `distributed`.

`tests/runtime/test_distributed.py` checks what it assumes of them.
"""

import asyncio
import socket
from collections.abc import Callable, Coroutine, Hashable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from distributed import Client, Worker
    from distributed.comm import Comm
    from distributed.deploy import Adaptive

T = TypeVar("T")


def event_loop(node: "Client | Worker") -> asyncio.AbstractEventLoop:
    """That of a client or a worker."""
    return node.loop.asyncio_loop


def submit(node: "Client | Worker", coroutine: Coroutine[object, None, T]) -> Future[T]:
    """From another thread, start a coroutine on a client's or a worker's event loop."""
    return asyncio.run_coroutine_threadsafe(coroutine, event_loop(node))


async def ask_scheduler(client: "Client", handler: str, **details: object) -> Any:
    """We use "ncores", "ncores_running", "identity", "events" and "proxy"."""
    return await getattr(client.scheduler, handler)(**details)


def memory_use(worker: "Worker") -> tuple[int, int | None]:
    """The process's bytes and its limit, as Dask compares them to decide on a pause."""
    return worker.monitor.get_process_memory(), worker.memory_manager.memory_limit


def adaptive_of(client: "Client") -> "Adaptive | None":
    """The `Adaptive` that scales the client's cluster, if this process runs one."""
    return getattr(client.cluster, "_adaptive", None)


def address_of(worker: "Worker") -> str:
    """Where others reach it. If that is a host's name, the scheduler lists it by number."""
    return worker.contact_address


def fetching_from(worker: "Worker") -> set[str]:
    """The workers from which Dask is transferring results to this one."""
    return set(worker.state.in_flight_workers)


def restarts(client: "Client") -> int:
    """How often any client has restarted the cluster since this one connected."""
    return client.generation


def holds_task(worker: "Worker", key: Hashable) -> bool:
    return key in worker.state.tasks


def add_handlers(worker: "Worker", **handlers: Callable[..., object]) -> None:
    """A handler whose first argument is `comm` gets the connection that the call came by."""
    worker.handlers.update(handlers)


async def call_handler(worker: "Worker", address: str, handler: str, **arguments: object) -> Any:
    return await getattr(worker.rpc(address), handler)(**arguments)


async def open_socket(
    worker: "Worker", address: str, handler: str, **arguments: object
) -> socket.socket:
    """Call another worker's handler over a new TCP connection, and keep that connection."""
    from distributed.comm import connect

    comm = await connect(address, **worker.connection_args)
    await comm.write({"op": handler, "reply": False, **arguments})
    return detach(comm)


def detach(comm: "Comm") -> socket.socket:
    """The non-blocking socket under one of Dask's TCP connections, which Dask then forgets."""
    own = comm.stream.socket.dup()
    comm.abort()
    # Dask's timeout would end the connection when a slow reader leaves our message in the buffer.
    # The reader's keepalive still notices a host that is gone.
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        own.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 0)
    return own


async def call_actor(
    node: "Client | Worker", address: str, key: str, method: str, *args: object
) -> Any:
    """What `distributed.Actor` sends, without its need for a client on every worker."""
    request = {"actor": key, "function": method, "args": list(args)}
    if not hasattr(node, "handlers"):  # a client, which may have no route to the workers
        message = {"op": "actor_execute", **request}
        return (await ask_scheduler(node, "proxy", worker=address, msg=message))["result"]
    if key in node.state.actors:
        return await getattr(node.state.actors[key], method)(*args)
    return (await call_handler(node, address, "actor_execute", **request))["result"]
