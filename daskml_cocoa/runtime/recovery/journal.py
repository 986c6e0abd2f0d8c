"""What a rebuild starts from: the newest whole snapshot, and the calls since.

Snapshots go to peers, which costs the client nothing. Now and then one also streams to the client's
disk, because a cluster's jobs often expire together.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING

from daskml_cocoa._files import spool
from daskml_cocoa._typing import Array
from daskml_cocoa.runtime.calls import Call
from daskml_cocoa.runtime.constants import Constants

if TYPE_CHECKING:
    from distributed import Future

    from daskml_cocoa.runtime.cluster.backend import ClusterBackend


# A loss repeats at most this much work, or as much as its rebuild takes anyway, or as much as keeps
# snapshots under 1/40 of the time.
_SNAPSHOT_SECONDS = 5.0
_SNAPSHOT_REBUILDS = 1
_SNAPSHOT_RATIO = 40
# The loss of a worker together with its peer repeats this much.
_DISK_SECONDS = 60.0


@dataclass
class _Mark:
    """Where a snapshot stands among the calls."""

    offset: int = 0  # in the log
    prepares: int = 0
    seconds_since: float = 0.0  # of work
    cost: float = 0.0  # in seconds


class Journal:
    def __init__(self, constants: Constants) -> None:
        self.rebuild_seconds = 0.0
        self._constants = constants
        self._prepares: list[Array] = []
        self._log = spool()  # since the snapshot on disk
        self._file: IO[bytes] | None = None
        self._replicas: list[list[Future]] = []
        self._disk, self._peers = _Mark(), _Mark()

    def record(self, call: Call, seconds: float, loading: bool) -> None:
        if call.kind == "prepare":
            self._prepares.append(self._constants.payload(call))
        self._log.seek(0, 2)
        self._constants.dump(call, self._log)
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
        if not disk_due and (replicas := replicate()):
            self._drop_replicas()
            self._replicas = replicas
            self._peers = _Mark(self._log.seek(0, 2), len(self._prepares))
        else:
            save(file := spool())
            self.start_from(file)
            self._disk.cost = time.monotonic() - began
        self._peers.cost = time.monotonic() - began

    def start_from(self, file: IO[bytes]) -> None:
        """Make this the snapshot on disk. The file is the journal's from now on."""
        self._drop_replicas()
        if self._file:
            self._file.close()
        self._file = file
        self._log.seek(0)
        self._log.truncate()
        self._disk, self._peers = (_Mark(0, len(self._prepares)) for _ in range(2))

    def replay(self, backend: "ClusterBackend") -> None:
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
        for call in self._calls(mark.offset):
            backend.run(call)

    def close(self) -> None:
        self._drop_replicas()
        self._log.close()
        if self._file:
            self._file.close()

    def _calls(self, offset: int) -> Iterator[Call]:
        end = self._log.seek(0, 2)
        self._log.seek(offset)
        while self._log.tell() < end:
            yield self._constants.load(self._log)

    def _drop_replicas(self) -> None:
        from daskml_cocoa.runtime.cluster.session import release  # imports distributed

        release(future for own in self._replicas for future in own)
        self._replicas = []
