"""Numbers that a prediction adds to each row, such as `offset` and `base_margin`."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np

from daskml_cocoa._typing import Array, Data
from daskml_cocoa.data import checks
from daskml_cocoa.data._dask import shuffles
from daskml_cocoa.data.convert import is_frame, to_matrix
from daskml_cocoa.data.describe import describe_numbers

from .predictions import Predictions, plain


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


def as_last_columns(X: Data, values: Data) -> Data | None:
    """A lazy frame with the values appended, if they come from the same partitions.

    Dask then optimises and shuffles them together, and no rows need counting.
    """
    if not (is_frame(X) and dask.is_dask_collection(values)):
        return None
    from daskml_cocoa.data._dask import expressions

    if isinstance(values, Predictions) and values.follows(X):
        width = range(width_of(values))
        columns = [values(X)] if values.ndim == 1 else [values[:, j](X) for j in width]
    elif hasattr(values, "expr") and not isinstance(values, da.Array):
        if not expressions.same_partitions(X, values):
            return None
        columns = [values] if values.ndim == 1 else [values[name] for name in values.columns]
    else:
        return None
    return X.assign(**{f"__offset_{j}": column for j, column in enumerate(columns)})


def chunked_like(bands: list[list[Any]], heights: Any, X: Data, offset: Offset) -> list[Any]:
    """The values as one Delayed for each band of X. Rows are counted if their number is unknown."""
    values, name, width = offset
    if shuffles.pending(X) or (dask.is_dask_collection(values) and shuffles.pending(plain(values))):
        warnings.warn(
            f"The rows of X may be paired with the wrong rows of {name}, because they do not come "
            f"from the same shuffle. {shuffles.REMEDY}, or give both as lazy columns of df.",
            stacklevel=2,
        )
    if np.isnan(heights).any():
        heights = dask.compute(*(band[0].shape[0] for band in bands), optimize_graph=False)
    if not dask.is_dask_collection(values):
        values = da.from_array(OffsetFormat(name, width).read(values, sum(heights)))
    elif isinstance(values, da.Array):
        values = plain(values).copy()
        values = values.compute_chunk_sizes() if np.isnan(values.shape[0]) else values
    else:
        # `lengths=True` fails where Dask fuses Parquet partitions, so the chunks are counted after.
        values = values.to_dask_array().compute_chunk_sizes()
    checks.check_values([], name, sum(heights), len(values))
    chunks = values.rechunk((tuple(heights), -1)[: values.ndim])
    return chunks.to_delayed(optimize_graph=False).ravel().tolist()
