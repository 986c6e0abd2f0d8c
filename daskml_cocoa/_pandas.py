"""All that we use of pandas' private parts. `tests/test_pandas.py` checks what it assumes."""

from typing import Any

from daskml_cocoa._typing import Frame


def column_arrays(frame: Frame) -> list[Any]:
    """Each column's NumPy or extension array, not to be written to.

    `items` would wrap each in a Series, which costs more than predicting one row does.
    """
    return list(frame._iter_column_arrays())
