"""Data in the few forms that kernels read."""

from dataclasses import dataclass

from daskml_cocoa._typing import Array, Matrix


@dataclass(frozen=True)
class RowBlock:
    """Some rows, with all their columns. Every array is read-only."""

    X: Matrix  # C-ordered or canonical CSR (int32 indices), float32 or float64
    y: Array | None  # int32 positions in `Dataset.classes`, or float64 with one or two axes
    weight: Array | None  # float64
    start: int  # the first row's number


@dataclass(frozen=True)
class ColumnBlock:
    """Some columns, with all their rows."""

    X: Matrix  # read-only: dense in the layout it came in, or canonical CSC
    start: int  # the first column's number
