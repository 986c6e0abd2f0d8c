"""State beside the blocks, which survives the workers that hold it.

Every call is a deterministic function of a shard and its arguments. So it is enough to keep a
snapshot of the shards' state and a log of the calls since: after a loss, a new backend builds the
blocks, repeats the `prepare` calls, takes the snapshot's state and repeats the log.
"""

import time
from collections.abc import Callable, Mapping
from typing import IO, TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

from numpy.typing import ArrayLike

from .blocks import Blocks
from .calls import Args, Call, TeamCalls
from .cluster.connection import logger
from .collectives.fold import Node
from .constants import Constants
from .footprint import Footprint
from .leader import Leader, TeamLeader
from .recovery import snapshot
from .recovery.journal import Journal
from .shard import NeedsRoom, StateLost
from .threads import ThreadBackend

if TYPE_CHECKING:
    from .cluster.backend import ClusterBackend

T = TypeVar("T")
File: TypeAlias = IO[bytes]
#: One placement of all the shards. Any method may raise `StateLost`, which ends its use.
Backend: TypeAlias = "ClusterBackend | ThreadBackend"

# Workers that join are looked for this often, and less where a rebuild takes long.
_JOIN_SECONDS = 1.0
_JOIN_RATIO = 4
# A call is given up after so many losses while it runs, or so many with those in its rebuilds.
_MAX_LOSSES_PER_CALL, _MAX_LOSSES = 8, 30


class Shards(TeamCalls):
    """A context in which the client makes calls on the blocks.

    Parameters
    ----------
    blocks : Blocks
    seed : int
        The root of every `Shard.rng()`.
    threads : int, optional
        How many local threads to use when there is no client. All cores by default.

    Attributes
    ----------
    remote : bool
        Whether the shards are on a cluster.
    """

    def __init__(self, blocks: Blocks, seed: int = 0, threads: int | None = None) -> None:
        self.blocks = blocks
        self.round = 0
        self._seed, self._threads = seed, threads
        self.remote = blocks.session.client is not None
        self._backend: Backend | None = None
        self._past_bytes, self._lost = 0, False
        self._constants = Constants()
        self._journal = Journal(self._constants)
        self._looked_for_joiners = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._dismiss()
        self._journal.close()

    def __len__(self) -> int:
        return len(self.blocks)

    @property
    def bytes(self) -> int:
        """The size of all arguments, results and messages so far. On local threads, none move."""
        return self._past_bytes + (self._backend.bytes if self._backend else 0)

    def lead(
        self, function: Callable[[TeamLeader, *Args], T], *args: *Args, peek: bool = False
    ) -> T:
        """Run `function(leader, *args)` beside block 0, where it makes calls as the client would.

        They travel over the workers' own links. A function that only peeks can say so, and is
        then not repeated after a loss.
        """
        return self._lead(Call("lead", function, args, self.round), logged=not peek)

    def lead_by_tasks(
        self, function: Callable[[Leader, *Args], T], *args: *Args, likely_calls: int | None = None
    ) -> T:
        """Like `lead`, but each call goes out through `client.map`, and comes back in futures.

        A right guess at the number of calls saves the scheduler one call's tasks.
        """
        call = Call("lead", function, args, self.round, by_tasks=True, likely_calls=likely_calls)
        return self._lead(call, logged=True)

    def visit(self, function: Callable[..., T], make_args: Callable[[], tuple[object, ...]]) -> T:
        """Like `together`, for a function whose state is kept elsewhere than in the shards.

        It is not repeated after a later loss, and each attempt gets arguments of its own.
        """
        if self.remote:
            self._stay_ready()
        (result,) = self._surviving(
            lambda backend: backend.run(Call("together", function, make_args(), self.round))
        ).values()
        return result

    def require(self, footprint: Footprint) -> None:
        """Make room for a later phase that holds this much, or raise MemoryError before it starts.

        If the blocks must go to disk or to other workers for that, they are built again.
        """
        larger = self.blocks.footprint | footprint
        if larger == self.blocks.footprint:
            return
        self.blocks = self.blocks.holding(larger)
        placed = self.remote and self._backend
        if placed and not self._surviving(lambda backend: backend.allows(self.blocks)):
            self._keep_log_short(now=True)
            self._dismiss()

    def ask_for(self, nbytes: float) -> None:
        self.require(Footprint(asked=nbytes))

    def send_once(self, *values: object) -> None:
        """Have the workers keep these arguments between calls. They must not change."""
        self._constants.add(*values)

    def count_bytes(self, nbytes: int) -> None:
        """Add to `bytes` the messages that a function sent by other means."""
        if self.remote:
            self._past_bytes += nbytes

    def save(self, file: File, arrays: Mapping[str, ArrayLike]) -> None:
        """Write every shard's state, and these arrays."""

        def write(backend: Backend) -> None:
            file.seek(0)
            file.truncate()
            snapshot.write(file, backend.states(), {**arrays, "shards/round": self.round})

        self._surviving(write)

    def load(self, file: File) -> None:
        """Go back to what `save` wrote. The file is this object's from now on."""
        self.round = int(snapshot.read(file, "shards/")["round"])
        self._journal.start_from(file)
        self._surviving(lambda backend: backend.restore(file))

    def _lead(self, call: Call, logged: bool) -> Any:
        ((result, self.round),) = self._run(call, logged).values()
        return result

    def _run(self, call: Call[T], logged: bool = True) -> dict[Node, T]:
        if not (logged and self.remote) or call.kind == "peek":
            return self._surviving(lambda backend: backend.run(call))
        self._stay_ready()
        fresh, began = self._backend is None, time.monotonic()
        results = self._surviving(lambda backend: backend.run(call))
        self._journal.record(call, time.monotonic() - began, fresh or call.kind == "prepare")
        return results

    def _stay_ready(self) -> None:
        """Between calls: keep the log short, and share the work with workers that have joined."""
        grow, now = False, time.monotonic()
        interval = max(_JOIN_SECONDS, _JOIN_RATIO * self._journal.rebuild_seconds)
        if now - self._looked_for_joiners > interval:
            self._looked_for_joiners = now
            grow = self._backend is not None and self._backend.could_grow()
        self._keep_log_short(now=grow)
        if grow:
            logger.info("A worker has joined: spreading the blocks again.")
            self._dismiss()

    def _keep_log_short(self, now: bool) -> None:
        self._journal.keep_short(
            lambda: self._surviving(lambda backend: backend.replicate()),
            lambda file: self.save(file, {}),
            now,
        )

    def _surviving(self, action: Callable[[Any], T]) -> T:
        losses = suspicious = 0
        while losses < _MAX_LOSSES and suspicious < _MAX_LOSSES_PER_CALL:
            backend = None
            try:
                with self.blocks.session.connection.explaining():
                    backend = self._backend or self._assemble()
                    return action(backend)
            except NeedsRoom as need:
                asked = Footprint(asked=need.args[0])
                self.blocks = self.blocks.holding(self.blocks.footprint | asked)
                self._dismiss()
            except StateLost as loss:
                # What a rebuild repeats has run before without harm, so it is hardly to blame.
                suspicious += backend is not None
                losses, cause = losses + 1, str(loss)
                logger.warning(
                    "Round %d: %s. Rebuilding from the last snapshot.", self.round, cause
                )
                self._dismiss()
                self._journal.note_loss()
                self._lost = True
        raise RuntimeError(
            f"One step of the fit failed {losses} times in a row ({cause}): it keeps "
            "killing workers, or outlasts them. If they run out of memory, use smaller chunks or "
            "give them more."
        )

    def _assemble(self) -> Backend:
        if not self.remote:
            self._backend = ThreadBackend(self.blocks, self._seed, self._threads)
            return self._backend
        from .cluster.backend import ClusterBackend  # imports distributed

        if self._lost:
            self.blocks.session.recover_input()
        self._backend = backend = ClusterBackend(self.blocks, self._seed, self._constants)
        self._journal.replay(backend)
        self._looked_for_joiners = time.monotonic()
        return backend

    def _dismiss(self) -> None:
        if self._backend:
            self._past_bytes += self._backend.bytes
            self._backend.close()
            self._backend = None
