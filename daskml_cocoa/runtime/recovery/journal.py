"""What a rebuild starts from: the newest whole snapshot, and the calls since.

Snapshots go to peers, which costs the client nothing. Now and then one also streams to the client's
disk, because a cluster's jobs often expire together.
"""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import IO, TYPE_CHECKING, Protocol

from daskml_cocoa._files import spool
from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.calls import Call
from daskml_cocoa.runtime.constants import Constants

from .log import Log

if TYPE_CHECKING:
    from distributed import Future

logger = logging.getLogger("daskml_cocoa")


# A loss repeats at most this much work, or as much as its rebuild takes anyway, or as much as keeps
# snapshots under 1/40 of the time.
_SNAPSHOT_SECONDS = 5.0
_SNAPSHOT_REBUILDS = 1
_SNAPSHOT_RATIO = 40
# The loss of a worker together with its peer repeats this much.
_DISK_SECONDS = 60.0


class Replayable(Protocol):
    """What a replay needs of a backend."""

    def run(self, call: Call) -> object: ...

    def restore(self, file: IO[bytes]) -> None: ...

    def restore_replicas(self, saved: "list[Future]") -> None: ...


@dataclass
class _Mark:
    """Where a snapshot stands among the calls."""

    position: int = 0  # in the log
    prepares: int = 0
    seconds_since: float = 0.0  # of work
    cost: float = 0.0  # in seconds


class Journal:
    def __init__(self, constants: Constants) -> None:
        self.rebuild_seconds = 0.0
        self._constants = constants
        self._prepares: list[Array] = []
        self._log = Log()  # since the snapshot on disk
        self._file: IO[bytes] | None = None
        self._replicas: list[list[Future]] = []
        self._disk, self._peers = _Mark(), _Mark()

    def record(self, call: Call, seconds: float, loading: bool) -> None:
        self._log.append((payload := self._constants.payload(call)).tobytes())
        if call.kind == "prepare":
            self._prepares.append(payload)
        if loading:
            self.rebuild_seconds += seconds
        else:
            self._disk.seconds_since += seconds
            self._peers.seconds_since += seconds

    def note_loss(self) -> None:
        """Losses come in runs, so snapshot soon."""
        self._peers.seconds_since = math.inf

    def keep_short(
        self,
        replicate: Callable[[], "list[list[Future]] | None"],
        save: Callable[[IO[bytes]], None],
        now: bool,
    ) -> None:
        """Take a snapshot, if one is due or wanted `now`."""
        least = max(_SNAPSHOT_SECONDS, _SNAPSHOT_REBUILDS * self.rebuild_seconds)
        if not now and self._peers.seconds_since <= max(least, _SNAPSHOT_RATIO * self._peers.cost):
            return
        began = time.monotonic()
        disk_due = self._disk.seconds_since > max(_DISK_SECONDS, _SNAPSHOT_RATIO * self._disk.cost)
        on_disk, on_peers = partial(self._save, save), partial(self._replicate, replicate)
        first, otherwise = (on_disk, on_peers) if disk_due else (on_peers, on_disk)
        if not (first() or otherwise()):  # then the log goes on growing
            self._peers.seconds_since = 0.0
        self._peers.cost = time.monotonic() - began

    def _replicate(self, replicate: Callable[[], "list[list[Future]] | None"]) -> bool:
        if replicas := replicate():
            self._drop_replicas()
            self._replicas = replicas
            self._peers = _Mark(len(self._log), len(self._prepares))
        return bool(replicas)

    def _save(self, save: Callable[[IO[bytes]], None]) -> bool:
        began, file = time.monotonic(), spool()
        try:
            save(file)
            file.flush()
        except OSError as error:
            logger.warning(
                "Cannot keep a snapshot in the client's temporary folder: %s. The fit goes on, but "
                "losing all its workers at once would repeat more of it.",
                error,
            )
            with suppress(OSError):  # it has bytes left to write
                file.close()
            self._disk.seconds_since = 0.0
            return False
        self.start_from(file)
        self._disk.cost = time.monotonic() - began
        return True

    def start_from(self, file: IO[bytes]) -> None:
        """Make this the snapshot on disk. The file is the journal's from now on."""
        self._drop_replicas()
        if self._file:
            self._file.close()
        self._file = file
        self._log.close()
        self._log = Log()
        self._disk, self._peers = (_Mark(0, len(self._prepares)) for _ in range(2))

    def replay(self, backend: Replayable) -> None:
        """Bring a new backend to where the last one was."""
        saved = [next((f for f in own if f.status == "finished"), None) for own in self._replicas]
        on_peers = bool(saved) and all(future is not None for future in saved)
        mark = self._peers if on_peers else self._disk
        for payload in self._prepares[: mark.prepares]:
            backend.run(self._constants.read_payload(payload))
        if on_peers:
            backend.restore_replicas(saved)
        elif self._file:
            backend.restore(self._file)
        if self._replicas and not on_peers:  # peers go together here, so do not count on them
            self._disk.seconds_since = math.inf
        for entry in self._log.since(mark.position):
            backend.run(self._constants.read_payload(entry))

    def close(self) -> None:
        self._drop_replicas()
        self._log.close()
        if self._file:
            self._file.close()

    def _drop_replicas(self) -> None:
        for future in chain.from_iterable(self._replicas):
            future.release()
        self._replicas = []
