from .blocks import ColumnBlock as ColumnBlock
from .blocks import RowBlock as RowBlock
from .dataset import Dataset as Dataset
from .grid import BLOCK_BYTES as BLOCK_BYTES
from .lazy.offsets import Offset as Offset
from .lazy.rowwise import map_rows as map_rows
from .schema import Schema as Schema
