"""Data as blocks, and state beside them, on a Dask cluster or on local threads.

`Dataset` turns any input into `Blocks`. `Shards` puts state beside each block, runs functions on
it, and rebuilds it when workers come and go. This is the only package that imports `distributed`.
"""

from .blocks import Blocks, ColumnBlock, RowBlock
from .checkpoint import Checkpoint
from .dataset import Dataset
from .rowwise import map_rows
from .schema import Schema
from .shard import Shard, StateLost
from .shards import Shards
from .team import Team

__all__ = [
    "Blocks",
    "Checkpoint",
    "ColumnBlock",
    "Dataset",
    "RowBlock",
    "Schema",
    "Shard",
    "Shards",
    "StateLost",
    "Team",
    "map_rows",
]
