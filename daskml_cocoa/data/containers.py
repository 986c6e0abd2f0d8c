"""Polars and Arrow objects as pandas ones, so that the rest of the package knows one library."""

from importlib.util import find_spec
from typing import Any

from daskml_cocoa._typing import Data

_LIBRARIES = ("polars", "pyarrow")


def as_pandas(data: Data) -> Any:
    """A Polars or Arrow table or column as pandas holds it. Anything else as it is."""
    if type(data).__module__.partition(".")[0] not in _LIBRARIES:
        return data
    import narwhals.stable.v2 as nw

    if (arrow := nw.dependencies.get_pyarrow()) is not None:  # narwhals wants them chunked
        if isinstance(data, arrow.RecordBatch):
            data = arrow.table(data)
        elif isinstance(data, arrow.Array):
            data = arrow.chunked_array([data])
    found = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(found, nw.LazyFrame):
        raise ValueError(
            "A Polars LazyFrame cannot be read. Call .collect() on it or, if it does not fit in "
            "memory, write it with .sink_parquet() and read that with dask.dataframe.read_parquet."
        )
    if not isinstance(found, nw.DataFrame | nw.Series):
        return data
    if find_spec("pandas") and find_spec("pyarrow"):
        return found.to_pandas()
    if isinstance(found, nw.Series) or all(
        dtype.is_numeric() or dtype == nw.Boolean for dtype in found.schema.values()
    ):
        return found.to_numpy()
    raise ImportError(
        "A Polars or Arrow table of anything but numbers needs pandas and pyarrow: pip install "
        "pandas pyarrow."
    )
