"""Why a wait is long: a worker is frozen or paused, or two cannot reach each other.

Dask tells the client none of these. It takes minutes to give up on a frozen worker, and retries a
transfer between two workers for ever.
"""

import asyncio
import random
import time
from collections.abc import Collection, Mapping
from concurrent.futures import Future

from distributed import Worker
from distributed.comm import get_address_host_port

from daskml_cocoa.runtime import _distributed

from .connection import Connection, WorkerInfo
from .plugin import awaited_peers

# A worker is reported once the scheduler has not heard from it for this long.
_SILENCE_SECONDS = 10.0
# Even a worker that is frozen or busy accepts a connection at once, since its kernel does that.
_CONNECT_SECONDS = 3.0
# Shorter outages are common, and TCP rides them out. Dask's own connections last this long.
_OUTAGE_SECONDS = 30.0
# How many peers a worker tries at a time, lest a large team flood its network.
_PEERS_PER_PROBE = 8


class Health:
    """Watches the workers for one session. Call `look` while waiting."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._looked = time.monotonic()
        self._heartbeats: dict[str, tuple[float, float]] = {}  # the latest, and when we saw it
        self._probes: dict[str, Future[dict[str, object]]] = {}
        self._outages: dict[tuple[str, str], float] = {}  # from one worker to another, since when

    def look(self, waited: float) -> None:
        """Log what holds the work up, and raise if it cannot go on. The wait has lasted so long."""
        now, interval = time.monotonic(), _SILENCE_SECONDS / 4
        if self._connection.client is None or now - self._looked < interval:
            return
        self._looked = now
        workers = self._connection.describe_workers()
        answering = {at for at, worker in workers.items() if self._answers(at, worker, now)}
        for address in answering:
            if workers[address]["status"] == "paused":
                self._connection.notify(
                    ("paused", address),
                    f"Worker {address} is paused, because it is short of memory. Work that needs "
                    "it waits. Use smaller chunks, or give the workers more memory.",
                )
        self._read_probes(answering, now)
        if waited > interval or self._outages:
            self._send_probes(answering)

    def _answers(self, address: str, worker: WorkerInfo, now: float) -> bool:
        # The scheduler's clock may differ from ours, so only a change of its stamp counts.
        stamp, since = self._heartbeats.get(address, (0.0, now))
        if stamp != worker["last_seen"]:
            self._heartbeats[address] = worker["last_seen"], now
        elif now - since >= _SILENCE_SECONDS:
            self._connection.notify(
                ("silent", address),
                f"Worker {address} has been silent for {now - since:.0f} s, and may be frozen. "
                "Work that needs it waits until it answers, you kill it, or Dask gives up on it "
                "(distributed.scheduler.worker-ttl).",
            )
            return False
        return True

    def _send_probes(self, answering: Collection[str]) -> None:
        for address in answering:
            if address not in self._probes:
                suspects = [peer for source, peer in self._outages if source == address]
                self._probes[address] = self._connection.start_run([address], _probe, suspects)

    def _read_probes(self, answering: Collection[str], now: float) -> None:
        for address in [at for at, probe in self._probes.items() if probe.done()]:
            probe = self._probes.pop(address)
            # A worker that has left, or that lacks this package, has no list to give.
            peers = None if probe.exception() else probe.result().get(address)
            self._update_outages(address, peers if isinstance(peers, list) else [], answering, now)

    def _update_outages(
        self, address: str, peers: list[str], answering: Collection[str], now: float
    ) -> None:
        before: Mapping[tuple[str, str], float] = self._outages
        self._outages = {pair: since for pair, since in before.items() if pair[0] != address}
        for peer in filter(answering.__contains__, peers):  # or else it is the peer that is gone
            since = self._outages[address, peer] = before.get((address, peer), now)
            if now - since >= _OUTAGE_SECONDS:
                raise RuntimeError(
                    f"Worker {address} has not been able to connect to worker {peer} for "
                    f"{now - since:.0f} s, although both reach the scheduler. Workers must reach "
                    "one another at these addresses. Check the firewall, the names and the "
                    "workers' --interface or --contact-address, or stop one of the two."
                )
            self._connection.notify(
                ("outage", address, peer), f"Worker {address} cannot connect to worker {peer}."
            )


async def _probe(suspects: list[str], dask_worker: Worker) -> list[str]:
    """On a worker: those of the peers that it waits for, and of these, that it cannot reach."""
    awaited = list(_distributed.fetching_from(dask_worker) | awaited_peers(dask_worker))
    peers = list({*suspects, *random.sample(awaited, min(len(awaited), _PEERS_PER_PROBE))})
    reached = await asyncio.gather(*map(_can_connect, peers))
    return [peer for peer, can in zip(peers, reached, strict=True) if not can]


async def _can_connect(address: str) -> bool:
    if not address.startswith(("tcp://", "tls://")):
        return True
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            _, line = await asyncio.open_connection(*get_address_host_port(address))
    except OSError:  # which includes timeouts
        return False
    line.close()
    return True
