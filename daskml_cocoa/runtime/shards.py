"""State beside the blocks, which survives the workers that hold it.

Every call is a deterministic function of a shard and its arguments. So it is enough to keep a
snapshot of the shards' state and a log of the calls since: after a loss, a new backend builds the
blocks, repeats the `prepare` calls, takes the snapshot's state and repeats the log.
"""

import io
import math
import time
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any, Self, TypeVar

from .blocks import Blocks
from .cluster.backend import ClusterBackend
from .cluster.connection import logger
from .collectives.fold import Combine, Node, add
from .constants import Constants
from .recovery import snapshot
from .shard import Backend, Call, StateLost
from .threads import ThreadBackend

T = TypeVar("T")

# A loss repeats at most this much work, or as much as its rebuild takes anyway, or as much as keeps
# snapshots under 1/40 of the time.
_SNAPSHOT_SECONDS = 5.0
_SNAPSHOT_REBUILDS = 1
_SNAPSHOT_RATIO = 40
# Workers that join are looked for this often, and less where a rebuild takes long.
_JOIN_SECONDS = 1.0
_JOIN_RATIO = 4
# A call is given up after so many losses while it runs, or so many with those in its rebuilds.
_MAX_LOSSES_PER_CALL, _MAX_LOSSES = 8, 30


class Shards:
    """A context in which functions run on every block, beside state of their own.

    A function must give the same result, and leave the same state, wherever and however often it
    runs. It must not change its arguments.

    Parameters
    ----------
    blocks : Blocks
    seed : int
        The root of every `Shard.rng()`.
    threads : int, optional
        How many local threads to use when there is no client. All cores by default.

    Attributes
    ----------
    round : int
        The number of calls so far, not counting `prepare` and `peek`.
    remote : bool
        Whether the shards are on a cluster.
    """

    def __init__(self, blocks: Blocks, seed: int = 0, threads: int | None = None) -> None:
        self.blocks = blocks
        self.round = 0
        self._seed, self._threads = seed, threads
        self.remote = blocks.session.client is not None
        self._backend: Backend | None = None
        self._past_bytes = 0
        self._prepares: list[bytes] = []
        self._prepared_before = 0  # how many of them came before the snapshot
        self._constants = Constants()
        self._log = snapshot.spool()
        self._snapshot: IO[bytes] | None = None
        self._logged_seconds = self._snapshot_seconds = self._rebuild_seconds = 0.0
        self._looked_for_joiners = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._dismiss()
        self._log.close()
        if self._snapshot:
            self._snapshot.close()

    def __len__(self) -> int:
        return len(self.blocks)

    @property
    def bytes(self) -> int:
        """The size of all arguments, results and messages so far. On local threads, none move."""
        return self._past_bytes + (self._backend.bytes if self._backend else 0)

    def prepare(self, function: Callable[..., T], *args: Any) -> list[T]:
        """Like `map`, for a function that fills `shard.cache`.

        After a loss it runs again before state is restored, so it must not read `shard.state`.
        """
        return self._by_block(self._call(Call("prepare", function, args, self.round)))

    def map(self, function: Callable[..., T], *args: Any) -> list[T]:
        """`function(shard, *args)` for every shard, in block order."""
        return self._by_block(self._call(Call("map", function, args, self.round)))

    def peek(self, function: Callable[..., T], *args: Any) -> list[T]:
        """Like `map`, for a function that changes nothing. Later rounds do not feel it."""
        call = Call("map", function, args, self.round)
        return self._by_block(self._surviving(lambda backend: backend.run(call)))

    def map_reduce(self, function: Callable[..., T], *args: Any, combine: Combine = add) -> T:
        """The results of `map`, combined pairwise in an order that placement cannot change."""
        (result,) = self._call(Call("map", function, args, self.round, combine)).values()
        return result

    def together(self, function: Callable[..., T], *args: Any) -> T:
        """Run `function(team, *args)` once on each worker, and return the first one's result."""
        (result,) = self._call(Call("together", function, args, self.round)).values()
        return result

    def visit(self, function: Callable[..., T], make_args: Callable[[], tuple[Any, ...]]) -> T:
        """Like `together`, for a function whose state is kept elsewhere than in the shards.

        It is not repeated after a later loss, and each attempt gets arguments of its own.
        """
        if self.remote:
            self._stay_ready()
        (result,) = self._surviving(
            lambda backend: backend.run(Call("together", function, make_args(), self.round))
        ).values()
        return result

    def send_once(self, *values: Any) -> None:
        """Have the workers keep these arguments between calls. They must not change."""
        self._constants.add(*values)

    def count_bytes(self, nbytes: int) -> None:
        """Add to `bytes` the messages that a function sent by other means."""
        if self.remote:
            self._past_bytes += nbytes

    def save(self, file: IO[Any], arrays: Mapping[str, Any]) -> None:
        """Write every shard's state, and these arrays."""

        def write(backend: Backend) -> None:
            file.seek(0)
            file.truncate()
            snapshot.write(file, backend.states(), {**arrays, "shards/round": self.round})

        self._surviving(write)

    def load(self, file: IO[Any]) -> None:
        """Go back to what `save` wrote. The file is this object's from now on."""
        self.round = int(snapshot.read(file, "shards/")["round"])
        self._adopt(file)
        self._surviving(lambda backend: backend.restore(file))

    def _by_block(self, results: dict[Node, T]) -> list[T]:
        return [results[0, index] for index in range(len(self))]

    def _call(self, call: Call) -> dict[Node, Any]:
        if self.remote:
            self._stay_ready()
        fresh, began = self._backend is None, time.monotonic()
        results = self._surviving(lambda backend: backend.run(call))
        seconds = time.monotonic() - began
        if call.kind != "prepare":
            self.round += 1
        if self.remote:
            self._record(call, seconds, fresh)
        return results

    def _record(self, call: Call, seconds: float, fresh: bool) -> None:
        if call.kind == "prepare":
            self._constants.dump(call, copy := io.BytesIO())
            self._prepares.append(copy.getvalue())
        self._constants.dump(call, self._log)
        if call.kind == "prepare" or fresh:
            self._rebuild_seconds += seconds
        else:
            self._logged_seconds += seconds

    def _stay_ready(self) -> None:
        """Between calls: keep the log short, and share the work with workers that have joined."""
        grow, now = False, time.monotonic()
        if now - self._looked_for_joiners > max(_JOIN_SECONDS, _JOIN_RATIO * self._rebuild_seconds):
            self._looked_for_joiners = now
            grow = self._backend is not None and self._backend.could_grow()
        rebuilds = _SNAPSHOT_REBUILDS * self._rebuild_seconds
        due = max(_SNAPSHOT_SECONDS, rebuilds, _SNAPSHOT_RATIO * self._snapshot_seconds)
        if grow or self._logged_seconds > due:
            file = snapshot.spool()
            self.save(file, {})
            self._adopt(file)
            self._snapshot_seconds = time.monotonic() - now
        if grow:
            logger.info("A worker has joined: spreading the blocks again.")
            self._dismiss()

    def _adopt(self, file: IO[Any]) -> None:
        """Make this the snapshot that recovery starts from."""
        if self._snapshot:
            self._snapshot.close()
        self._snapshot = file
        self._log.seek(0)
        self._log.truncate()
        self._prepared_before = len(self._prepares)
        self._logged_seconds = 0.0

    def _surviving(self, action: Callable[[Backend], T]) -> T:
        losses = suspicious = 0
        while losses < _MAX_LOSSES and suspicious < _MAX_LOSSES_PER_CALL:
            backend = None
            try:
                with self.blocks.session.connection.explaining():
                    backend = self._backend or self._assemble()
                    return action(backend)
            except StateLost as loss:
                # What a rebuild repeats has run before without harm, so it is hardly to blame.
                suspicious += backend is not None
                losses, cause = losses + 1, str(loss)
                logger.warning(
                    "Round %d: %s. Rebuilding from the last snapshot.", self.round, cause
                )
                self._dismiss()
                self._logged_seconds = math.inf  # losses come in runs, so snapshot soon
        raise RuntimeError(
            f"One step of the fit failed {losses} times in a row ({cause}): it keeps "
            "killing workers, or outlasts them. If they run out of memory, use smaller chunks or "
            "give them more."
        )

    def _assemble(self) -> Backend:
        if not self.remote:
            self._backend = ThreadBackend(self.blocks, self._seed, self._threads)
            return self._backend
        self._backend = backend = ClusterBackend(self.blocks, self._seed, self._constants)
        if self._snapshot:
            for prepare in self._prepares[: self._prepared_before]:
                backend.run(self._constants.load(io.BytesIO(prepare)))
            backend.restore(self._snapshot)
        for call in self._logged():
            backend.run(call)
        self._looked_for_joiners = time.monotonic()
        return backend

    def _logged(self) -> Iterator[Call]:
        end = self._log.seek(0, 2)
        self._log.seek(0)
        while self._log.tell() < end:
            yield self._constants.load(self._log)

    def _dismiss(self) -> None:
        if self._backend:
            self._past_bytes += self._backend.bytes
            self._backend.close()
            self._backend = None
