"""What a user's input is: its conversion, its checks, and its chunks.

`Dataset` turns any input into the runtime's `Blocks`, and `map_rows` predicts on any input.
"""

from typing import TYPE_CHECKING

from daskml_cocoa._lazy import exports

if TYPE_CHECKING:
    from .blocks import ColumnBlock, RowBlock
    from .dataset import Dataset
    from .grid import BLOCK_BYTES
    from .lazy.offsets import Offset
    from .lazy.rowwise import map_rows
    from .schema import Schema
else:
    __getattr__, __dir__ = exports(__name__)

__all__ = ["BLOCK_BYTES", "ColumnBlock", "Dataset", "Offset", "RowBlock", "Schema", "map_rows"]
