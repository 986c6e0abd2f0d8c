"""An algorithm that runs beside block 0, so that its vectors never pass through the client.

Only that one worker takes its steps. So no decision rests on two machines rounding alike.
"""

from collections.abc import Callable
from typing import Any

from .calls import Call, ShardCalls, T, TeamCalls
from .collectives.fold import Node
from .collectives.reduction import reduce_to_first
from .collectives.team import Team
from .shard import NeedsRoom, Shard


class Leader(ShardCalls):
    """Makes the calls of an algorithm that `Shards` leads. It counts rounds as `Shards` would."""

    def __init__(
        self, first: Shard, n_blocks: int, send: Callable[[Call], dict[Node, Any]]
    ) -> None:
        self._first, self._n_blocks, self._send = first, n_blocks, send

    def __len__(self) -> int:
        return self._n_blocks

    @property
    def block(self) -> Any:
        return self._first.block

    @property
    def state(self) -> Any:
        """A record that lasts from one `lead` to the next, and is saved with block 0's."""
        return self._first.leader_state

    @state.setter
    def state(self, state: Any) -> None:
        self._first.leader_state = state

    def ask_for(self, nbytes: float) -> None:
        if nbytes > self._first.spare_bytes:
            raise NeedsRoom(nbytes)

    def run(self, call: Call[T]) -> tuple[T, int]:
        """The result of a `lead` call, and the round after it."""
        self.round = call.round
        return call.function(self, *call.args), self.round

    def _run(self, call: Call[T]) -> dict[Node, T]:
        return self._send(call)


class TeamLeader(Leader, TeamCalls):
    """A leader whose calls travel over the team's own links."""


def run_in_team(team: Team, call: Call | None) -> Any:
    """One member's part in a call over the team's own links. Without one, it serves the leader."""
    if call is None:
        request: Call | None
        while (request := team.broadcast(None)) is not None:
            _serve(team, request)
        return None
    if call.kind == "together":
        return _together(team, call)
    leader = TeamLeader(team.shards[0], len(team.owners), lambda c: _serve(team, team.broadcast(c)))
    result = leader.run(call)
    team.broadcast(None)
    return result


def _together(team: Team, call: Call[T]) -> T:
    for shard in team.shards:
        shard.round = call.round
    return call.function(team, *call.args)


def _serve(team: Team, call: Call[T]) -> dict[Node, T]:
    if call.kind == "together":
        return {(0, 0): _together(team, call)}
    own = call.collect(team.stream(call.on), len(team.owners))
    return reduce_to_first(team, own, call.combine)
