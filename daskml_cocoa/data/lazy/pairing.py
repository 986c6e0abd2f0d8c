"""Pairing the rows of an offset with those of a lazy X."""

import warnings
from typing import Any

import dask
import dask.array as da
import numpy as np

from daskml_cocoa._typing import Data
from daskml_cocoa.data import checks
from daskml_cocoa.data._dask import shuffles
from daskml_cocoa.data.convert import is_frame

from .offsets import Offset, OffsetFormat, width_of
from .predictions import Predictions, plain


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
