"""Where work runs: on a Dask cluster, or on local threads.

`Shards` puts state beside each of some `Blocks`, runs functions on it, and rebuilds it when workers
come and go. `drive` runs an `Algorithm` on them. This is the only package that imports
`distributed`.
"""

from .blocks import Blocks
from .collectives.fold import add
from .collectives.team import Team
from .driver import Algorithm, Observer, Report, drive
from .recovery.checkpoint import Checkpoint
from .recovery.records import record
from .shard import Shard, StateLost
from .shards import Shards

__all__ = [
    "Algorithm",
    "Blocks",
    "Checkpoint",
    "Observer",
    "Report",
    "Shard",
    "Shards",
    "StateLost",
    "Team",
    "add",
    "drive",
    "record",
]
