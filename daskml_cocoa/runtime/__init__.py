"""Where work runs: on a Dask cluster, or on local threads.

`Shards` puts state beside each of some `Blocks`, runs functions on it, and rebuilds it when workers
come and go. `drive` runs an `Algorithm` on them. This is the only package that imports
`distributed`.
"""

from typing import TYPE_CHECKING

from daskml_cocoa._lazy import exports

if TYPE_CHECKING:
    from .blocks import Blocks
    from .calls import ShardCalls, TeamCalls
    from .collectives.fold import add
    from .collectives.team import Team
    from .driver import Algorithm, Observer, Report, drive
    from .leader import Leader, TeamLeader
    from .recovery.checkpoint import Checkpoint
    from .recovery.records import record
    from .shard import Shard, StateLost
    from .shards import Shards
else:
    __getattr__, __dir__ = exports(__name__)

__all__ = [
    "Algorithm",
    "Blocks",
    "Checkpoint",
    "Leader",
    "Observer",
    "Report",
    "Shard",
    "ShardCalls",
    "Shards",
    "StateLost",
    "Team",
    "TeamCalls",
    "TeamLeader",
    "add",
    "drive",
    "record",
]
