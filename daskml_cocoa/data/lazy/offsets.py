"""Numbers that a prediction adds to each row, such as `offset` and `base_margin`."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from daskml_cocoa._lazy import deferred
from daskml_cocoa._typing import Array, Data
from daskml_cocoa.data import checks
from daskml_cocoa.data.convert import is_frame, to_matrix
from daskml_cocoa.data.describe import describe_numbers

dask = deferred("dask")


class Offset(NamedTuple):
    """Values for each row of X, in any container, with the fields of their `OffsetFormat`."""

    values: Data
    name: str
    width: int = 1

    def in_memory(self, n_rows: int) -> Array:
        """The checked values, of shape (n_rows, width)."""
        form = OffsetFormat(self.name, self.width)
        values = form.checked(self.values)
        return form.read(values.compute() if dask.is_dask_collection(values) else values, n_rows)


@dataclass(frozen=True)
class OffsetFormat:
    """The user's name for the argument, and how many numbers a row must have."""

    name: str
    width: int = 1

    def check_width(self, width: int) -> None:
        if width != self.width:
            expected = "(n_rows,)" if self.width == 1 else f"(n_rows, {self.width})"
            raise ValueError(
                f"{self.name} has {width} column(s), but must have the shape {expected}: one "
                "number for each of the model's outputs."
            )

    def checked(self, values: Data) -> Data:
        values = checks.as_values(values, self.name)
        self.check_width(width_of(values))
        return values

    def read(self, chunk: Any, n_rows: int) -> Array:
        """Finite numbers of shape (n_rows, width)."""
        checks.check_values([describe_numbers(chunk)], self.name, n_rows, len(chunk))
        return to_matrix(chunk, np.float64, {}).reshape(n_rows, self.width)


def width_of(values: Data) -> int:
    """The number of columns, without counting a lazy frame's rows."""
    if values.ndim == 1:
        return 1
    return len(values.columns) if is_frame(values) else values.shape[1]
